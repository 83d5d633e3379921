//! Resolving a permitted name once, and guarding the answers.

use std::net::IpAddr;
use std::sync::Arc;

use super::identify::RequestContext;
use super::limits::Admitted;
use crate::policy::{Denial, Permit, Route};
use crate::wire::{Name, Reason};

pub(super) async fn route(admitted: &Admitted<'_>, permit: Permit) -> Result<Route, Denial> {
    let answers = match admitted.context.snapshot.resolver.known(&permit) {
        Some(answers) => answers,
        None => Box::pin(look_up(admitted, &permit)).await?,
    };
    admitted.guard(permit, &answers)
}

async fn look_up(admitted: &Admitted<'_>, permit: &Permit) -> Result<Arc<[IpAddr]>, Reason> {
    let (RequestContext { client, snapshot, account, .. }, target) = (admitted.context, permit.target());
    let turn = tokio::time::timeout(snapshot.config.dns.timeout, account.lookup_permit());
    let _turn = turn.await.map_err(|_| Reason::DnsFailed)?;
    client.proxy.check_log()?;
    admitted.charge_upload(target, target.host.name().map_or("", Name::as_str)).await?;
    snapshot.resolver.resolve(permit).await
}
