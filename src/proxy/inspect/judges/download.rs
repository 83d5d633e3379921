//! A download on a strict host: what of it goes up, and what that costs.

use async_trait::async_trait;

use super::case::{Case, RequestJudge};
use super::fetch;
use crate::policy::Denial;
use crate::policy::inspect::{Fields, Strictly};
use crate::proxy::inspect::filters::{Fact, PendingDownload};
use crate::wire::git::Service;
use crate::wire::path;

pub struct Download;

#[async_trait]
impl RequestJudge for Download {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Some(Strictly::Download(download)) = case.strictly else { return Ok(()) };
        let service = download.git_service();
        if service == Some(Service::LfsBatch) && case.finding.as_ref().is_some_and(|finding| finding.writes) {
            return Ok(());
        }
        let account = case.asker.account;
        let host = case.asker.host;
        let target = match case.link {
            Some(link) => link.target.clone(),
            None => download.target(&case.head.target)?,
        };
        let (path, query) = path::split(&target);
        let Fields { headers, mut texts } = download.fields(case.sent.headers, |field, value| {
            account.issued.knows(Fact::Validator { host, path, field, value })
        });
        case.head.headers = headers;
        let mut objects = Vec::new();
        match service {
            Some(Service::UploadPack | Service::UploadArchive) => texts.extend(fetch::rewrite(case).await?),
            Some(Service::LfsBatch) => objects = fetch::rewrite_batch(case).await?,
            _ => {}
        }
        if case.link.is_none() {
            texts.push(query.to_owned());
        }

        let url = case.asker.url_of(&target)?;
        let mut pending =
            PendingDownload::new(account, case.asker.environment, host, url, &target, case.link.is_some());
        pending.add_texts(texts);
        pending.add_objects(objects);
        if let Some((module, version)) = download.relayed() {
            pending.add_relayed(module, version);
        }
        pending.listing = download.listing();
        // A container registry answers 401 to every client at first.
        let needs_hint =
            case.inspection.credential.is_none() && case.inspection.registry_path(&target).is_none();
        pending.entry_without_login = needs_hint.then(|| case.inspection.rule.source.clone());
        // There is one stake for all of it, since two could wait for each other.
        pending.stake = Some(case.asker.stake(pending.most_cost()).await?);
        case.head.target = target;
        match case.package.take() {
            Some(package) => package.attach(pending, case.head, &mut case.filters),
            None => case.filters.push(pending),
        }
        Ok(())
    }
}
