//! Holding a download to its entry's package rules.

use async_trait::async_trait;
use url::Url;

use super::case::{Asker, Case, RequestJudge};
use crate::audit;
use crate::policy::Denial;
use crate::policy::inspect::{Inspection, Strictly};
use crate::policy::packages::{Date, Ecosystem, Package, PackageFile, Subject, Terms};
use crate::proxy::inspect::filters::{DATED_JSON, PackageRequest, location};
use crate::state::{Lead, Withheld};
use crate::wire::{Reason, path};

const MAX_REDIRECTS: usize = 4;
const PEP_691: &str = "application/vnd.pypi.simple.v1+json";

/// It comes before the judge of downloads, whose stake a fetch of outgate's own could wait for.
pub struct Packages;

#[async_trait]
impl RequestJudge for Packages {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Some(mut lead) = find_lead(case) else { return Ok(()) };
        let entry = case.inspection;
        let rules = &entry.packages;
        // A file server has no rules of its own, and serves what a registry has sent the client on to.
        if rules.has_effect() {
            lead.is_recorded |= rules.records();
            if let Subject::Tag { name, .. } = &lead.subject {
                let Some(resolved) = resolve_tag(case, name).await? else { return Ok(()) };
                lead = resolved;
            }
            match &lead.subject {
                Subject::Listing { name } => judge_listing(case, lead.ecosystem, name.as_deref()).await?,
                Subject::File(file) | Subject::Metadata(file) => {
                    lead.date = judge_file(case, file, &lead).await?
                }
                Subject::Unnamed if rules.refuses_any() => return Err(unnamed(rules.has_cut_off())),
                Subject::Unnamed | Subject::Tag { .. } => {}
            }
        }
        case.package = Some(PackageRequest {
            lead,
            entry: case.inspection.clone(),
            is_own: case.asker.fetcher.is_none(),
        });
        Ok(())
    }
}

fn find_lead(case: &Case<'_, '_>) -> Option<Lead> {
    let Some(Strictly::Download(download)) = case.strictly else { return None };
    let path = path::split(case.sent.target).0;
    let entry = case.inspection;
    let ecosystem =
        entry.ecosystem().filter(|_| entry.packages.has_effect() && download.git_service().is_none());
    let handed_on =
        case.link.and_then(|_| case.asker.account.packages.lead(&case.asker.host.to_string(), path));
    match handed_on.filter(|lead| ecosystem.is_none_or(|own| own == lead.ecosystem)) {
        Some(lead) => Some(Lead::clone(&lead)),
        None => Some(Lead {
            ecosystem: ecosystem?,
            subject: entry.subject(path)?,
            date: None,
            is_recorded: false,
        }),
    }
}

async fn judge_listing(
    case: &mut Case<'_, '_>,
    ecosystem: Ecosystem,
    name: Option<&str>,
) -> Result<(), Denial> {
    let entry = case.inspection;
    let rules = &entry.packages;
    if let Some(name) = name.filter(|name| rules.terms(ecosystem, name).denies_every_version()) {
        let package = Package { ecosystem, name: name.into(), version: "*".into() };
        return Err(refuse(case, &package, Reason::PackageDenied, Date::Missing, None));
    }
    // Python's pages have no dates, so the same listing is read as JSON first.
    let takes_json = case
        .sent
        .headers
        .all("accept")
        .any(|types| memchr::memmem::find(types, PEP_691.as_bytes()).is_some());
    if ecosystem == Ecosystem::Pypi && rules.has_cut_off() && !takes_json {
        fetch_listing(case.asker, case.asker.url_of(case.sent.target)?).await?;
    }
    Ok(())
}

/// Has the request ask for the version that the tag points to in the sifted listing. `None` if it points to none.
async fn resolve_tag(case: &mut Case<'_, '_>, name: &str) -> Result<Option<Lead>, Denial> {
    judge_listing(case, Ecosystem::Npm, Some(name)).await?;
    let path = path::split(case.sent.target).0;
    let Some((listing, tag)) = path.rsplit_once('/').filter(|_| case.inspection.packages.refuses_any())
    else {
        return Ok(None);
    };
    let listing =
        listing.strip_suffix(name).map_or(listing.into(), |root| root.to_owned() + &name.replace('/', "%2f"));
    fetch_listing(case.asker, case.asker.url_of(&listing)?).await?;
    let lead = case.asker.account.packages.lead(&case.asker.host.to_string(), &format!("{listing}/{tag}"));
    let Some(Lead { subject: Subject::Metadata(file), .. }) = lead.as_deref() else {
        return Err(Denial::new(
            Reason::PackageTooNew,
            "The tag points to no version that the package rules allow.",
        ));
    };
    case.head.target = format!("{listing}/{}", file.package.version);
    Ok(lead.as_deref().cloned())
}

/// Gives the file's date, if a listing has the file.
async fn judge_file(
    case: &mut Case<'_, '_>,
    file: &PackageFile,
    lead: &Lead,
) -> Result<Option<Date>, Denial> {
    let package = &file.package;
    let terms = case.inspection.packages.terms(package.ecosystem, &package.name);
    let needs_date = terms.cut_off_for(&package.version).is_some() && !terms.denies(&package.version);
    let mut date = lead.date.or_else(|| case.asker.account.packages.date(&case.asker.host.to_string(), file));
    // The client chooses which listings it reads, so one without dates proves nothing until the indexes have been asked.
    if needs_date && !matches!(date, Some(Date::Known(_))) {
        date = look_up(case.asker, case.inspection, file).await?.or(date);
    }
    let known = date.unwrap_or(Date::Missing);
    if let Err(reason) = terms.judge(&package.version, known, audit::now()) {
        return Err(refuse(case, package, reason, known, Some(&terms)));
    }
    // Without a listing the file is still served, and its record has no name.
    if lead.is_recorded && date.is_none() && package.ecosystem.has_dates() {
        date = look_up(case.asker, case.inspection, file).await.unwrap_or_default();
    }
    Ok(date)
}

/// Asks one index after the other for the file's listing. It fails if none has it and one could not be asked.
async fn look_up(asker: Asker<'_>, entry: &Inspection, file: &PackageFile) -> Result<Option<Date>, Denial> {
    let Package { ecosystem, name, .. } = &file.package;
    let facts = &asker.account.packages;
    let host = asker.host.to_string();
    let mut failure = None;
    for index in entry.indexes(asker.destination, asker.environment, facts.index(*ecosystem)) {
        let listing = format!("{}{}", index.as_str().trim_end_matches('/'), ecosystem.listing_path(name));
        let Some(url) = Url::parse(&listing).ok().filter(|_| file.package.is_plain()) else { continue };
        let is_own_host = url.host_str() == Some(&host);
        if !facts.has_no_dates(&url) {
            failure = failure.or(fetch_listing(asker, url.clone()).await.err());
        }
        match facts.date(&host, file) {
            Some(Date::NeverGiven) if !(is_own_host && facts.has_no_dates(&url)) => {}
            Some(date) => return Ok(Some(date)),
            None => {}
        }
    }
    failure.map_or(Ok(facts.date(&host, file)), Err)
}

/// The listing's filter notes what is in it. A listing that the registry lacks is no failure.
async fn fetch_listing(asker: Asker<'_>, mut url: Url) -> Result<(), Denial> {
    let Some(fetcher) = asker.fetcher else { return Ok(()) };
    for _ in 0..=MAX_REDIRECTS {
        let head = fetcher.get(&url, DATED_JSON).await.map_err(|denial| {
            Denial::new(denial.reason, "This befell outgate's own request for the package's listing.")
        })?;
        match (head.status, location(&head, &url)) {
            (300..400, Some(next)) => url = next,
            // The client tries again after a failure, and not after a refusal.
            (status @ (429 | 500..), _) => {
                let detail =
                    format!("The registry answered {status} when outgate asked for the package's listing.");
                return Err(Denial::new(Reason::UpstreamFailed, detail));
            }
            _ => break,
        }
        url.set_fragment(None);
    }
    Ok(())
}

fn refuse(
    case: &Case<'_, '_>,
    package: &Package,
    reason: Reason,
    date: Date,
    terms: Option<&Terms<'_>>,
) -> Denial {
    let withheld = Withheld { refused: true, ..Withheld::new(package, reason, date) };
    case.asker.account.packages.withhold(package, withheld);
    let named = if package.is_plain() { package.to_string() } else { "NAME@VERSION".into() };
    let detail = match terms.and_then(|terms| terms.cut_off_for(&package.version)) {
        Some(cut_off) if reason == Reason::PackageTooNew => {
            let fact = match date {
                Date::Known(time) => format!("{named} was published at {time:.0}"),
                Date::Missing | Date::NeverGiven => format!("The registry has no listing that dates {named}"),
            };
            format!(
                "{fact}, and a version must be {}. The operator can allow it with `--allow-package '{named}'`, or under \
                 `packages.except`.",
                cut_off.describe()
            )
        }
        _ => format!("The operator has denied {named}."),
    };
    Denial::new(reason, detail).by_rule(&case.inspection.rule.source)
}

fn unnamed(has_cut_off: bool) -> Denial {
    let reason = if has_cut_off { Reason::PackageTooNew } else { Reason::PackageDenied };
    Denial::new(
        reason,
        "The path does not say which version of which package this is, so the rules cannot allow it.",
    )
}
