//! Judging a git request, with as much of its body as that takes.

use std::sync::Arc;

use async_trait::async_trait;

use super::case::{Case, Finding, RequestJudge};
use super::coding::BodyCoding;
use super::preview::Preview;
use crate::policy::Denial;
use crate::policy::inspect::{GitRules, Ruling};
use crate::wire::git::{self, Access, Endpoint, Malformed, Push, Service};
use crate::wire::http::Headers;

/// This bounds a push's list of refs (some 9,000 of them) and an LFS batch, both as sent and unpacked.
const MAX_PREVIEW: usize = 1 << 20;
/// After this many tries a list is parsed again only once it has doubled, so that a client that
/// sends it byte by byte cannot make the work quadratic.
const EAGER_TRIES: usize = 16;

const PROTECTED: &str = "REQUEST_NOT_ALLOWED: outgate protects this branch; push to another";
const BESIDE_PROTECTED: &str =
    "REQUEST_NOT_ALLOWED: outgate refused the whole push, for a protected branch in it";

pub struct Git;

#[async_trait]
impl RequestJudge for Git {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Ruling::Git { rules, endpoint } = case.ruling else { return Ok(()) };
        let mut body = Preview::new(case.requester, case.asker, MAX_PREVIEW);
        let allowed = find_rule(rules, endpoint, &case.head.headers, &mut body).await;
        let (rule, access) = allowed.map_err(|denial| match endpoint.service {
            Service::LfsBatch | Service::Lfs(_) => in_lfs_form(denial),
            _ => denial,
        })?;
        body.put_back();
        if let Some(media_type) = endpoint.service.media_type() {
            // Sent as a form, the same bytes could hold other fields than the ones that were judged.
            case.head.headers.set("Content-Type", media_type.as_bytes());
        }
        let repository = Some(endpoint.repository.clone());
        case.finding = Some(Finding { rule, repository, writes: access == Access::Push });
        Ok(())
    }
}

/// The rule that allows the request, and the access that it needs.
async fn find_rule(
    rules: &GitRules,
    endpoint: &Endpoint,
    headers: &Headers,
    body: &mut Preview<'_, '_>,
) -> Result<(Arc<str>, Access), Denial> {
    let access = match endpoint.service {
        Service::LfsBatch | Service::Lfs(_) if !rules.lfs => {
            return Err(Denial::request("Git LFS is not allowed on this host."));
        }
        Service::Discovery(access) | Service::Lfs(access) => access,
        Service::UploadPack | Service::UploadArchive => Access::Fetch,
        Service::ReceivePack => Access::Push,
        Service::LfsBatch => read_batch(BodyCoding::of(headers)?, body).await?,
    };
    let rule = rules.allowing(&endpoint.repository, access).ok_or(Denial::request(match access {
        Access::Fetch => "Fetching from this repository is not allowed.",
        Access::Push => "Pushing to this repository is not allowed.",
    }))?;
    if endpoint.service == Service::ReceivePack && rules.protects_any() {
        check_push(rules, &read_push(BodyCoding::of(headers)?, body).await?)?;
    }
    Ok((rule.clone(), access))
}

fn check_push(rules: &GitRules, push: &Push) -> Result<(), Denial> {
    let Some(rule) = push.refs().find_map(|name| rules.protecting(name)) else { return Ok(()) };
    let denial =
        Denial::request("The push would change a protected branch. Push to another branch.").by_rule(rule);
    // Of an error status git shows only the number, but it prints a report's reasons.
    Err(match push.rejection(|name| rules.protecting(name).map_or(BESIDE_PROTECTED, |_| PROTECTED)) {
        Some(report) => denial.with_reply(200, git::PUSH_RESULT_MEDIA_TYPE, report),
        None => denial,
    })
}

fn in_lfs_form(denial: Denial) -> Denial {
    let reason = denial.reason;
    let body = git::lfs_error(&format!("outgate: {reason}. {}", denial.detail));
    denial.with_reply(reason.status(), git::LFS_MEDIA_TYPE, body)
}

async fn read_push(coding: BodyCoding, body: &mut Preview<'_, '_>) -> Result<Push, Denial> {
    let mut tries = 0;
    let mut more = true;
    loop {
        let start = coding.decode(body.seen(), MAX_PREVIEW)?;
        if let Some(push) = Push::parse(&start)? {
            return Ok(push);
        }
        let seen = body.seen().len();
        if !more || seen.max(start.len()) > MAX_PREVIEW {
            return Err(Malformed.into());
        }
        tries += 1;
        more = body.read_past(if tries < EAGER_TRIES { seen } else { MAX_PREVIEW.min(seen * 2) }).await?;
    }
}

async fn read_batch(coding: BodyCoding, body: &mut Preview<'_, '_>) -> Result<Access, Denial> {
    let more = body.read_past(MAX_PREVIEW).await?;
    let batch = coding.decode(body.seen(), MAX_PREVIEW)?;
    if more || batch.len() > MAX_PREVIEW {
        return Err(Malformed.into());
    }
    Ok(git::batch_access(&batch)?)
}
