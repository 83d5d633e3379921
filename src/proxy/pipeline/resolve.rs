//! Resolving a permitted name once, and guarding the answers; or leaving both to the parent proxy.

use std::net::IpAddr;
use std::sync::Arc;

use super::identify::RequestContext;
use super::limits::Admitted;
use crate::policy::{Denial, Permit, Route};
use crate::wire::{Name, Reason};

pub(super) async fn route(admitted: &Admitted<'_>, permit: Permit) -> Result<Route, Denial> {
    let snapshot = &admitted.context.snapshot;
    let permit = match admitted.judge(|judge| judge.route_by_name(permit)) {
        Ok(route) => {
            Box::pin(charge_name(admitted, route.permit())).await?;
            return Ok(route);
        }
        Err(permit) => permit,
    };
    let answers = match snapshot.resolver.known(&permit) {
        Some(answers) => answers,
        None => Box::pin(look_up(admitted, &permit)).await?,
    };
    let parent = snapshot.connector.parent_addresses(permit.target()).await?;
    admitted
        .judge(|judge| judge.with_parent_at(parent.as_deref().unwrap_or_default()).route(permit, &answers))
}

async fn look_up(admitted: &Admitted<'_>, permit: &Permit) -> Result<Arc<[IpAddr]>, Reason> {
    let RequestContext { client, snapshot, account, .. } = admitted.context;
    let target = permit.target();
    let turn = tokio::time::timeout(snapshot.config.dns.timeout, account.lookup_permit());
    let _turn = turn.await.map_err(|_| Reason::DnsFailed)?;
    client.proxy.check_log()?;
    charge_name(admitted, permit).await?;
    snapshot.resolver.resolve(permit).await.inspect_err(|_| snapshot.connector.note_unresolved(target))
}

/// A name can carry data to whoever resolves it.
async fn charge_name(admitted: &Admitted<'_>, permit: &Permit) -> Result<(), Reason> {
    let target = permit.target();
    admitted.charge_upload(target, target.host.name().map_or("", Name::as_str)).await
}
