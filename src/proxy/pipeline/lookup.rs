//! A sandbox's question about records other than addresses, which only real DNS can answer.
//!
//! It takes a request's steps as far as they go: limits, rules, record, and then the resolver.

use std::pin::pin;
use std::sync::Arc;

use hickory_resolver::proto::rr::RData;
use hickory_resolver::proto::serialize::binary::BinEncodable;

use super::Client;
use super::identify::{Claim, RequestContext};
use super::limits::{self, Admitted};
use crate::audit::{Action, Event};
use crate::policy::{LookupPermit, RecordKind};
use crate::proxy::Proxy;
use crate::proxy::conn::Listener;
use crate::store::Budgets;
use crate::wire::{Limit, Name, Reason};

/// For the process's own run. `None` if no rule allows the question, which then goes nowhere.
pub async fn look_up_records(
    proxy: &Arc<Proxy>,
    name: &Name,
    kind: RecordKind,
) -> Result<Option<Vec<RData>>, Reason> {
    let listener = Listener::unbound(proxy.process.clone());
    let client = Client::accept(proxy, listener.address, listener).ok_or(Limit::Connections)?;
    let context = RequestContext::identify(&client, Claim::Nothing);
    let steps = async {
        let admitted = limits::admit(&context)?;
        match admitted.judge(|judge| judge.permit_lookup(name, kind)) {
            Some(permit) if !context.snapshot.config.pins(&permit) => ask(&admitted, &permit).await.map(Some),
            _ => Ok(None),
        }
    };
    let outcome = client.switch().unless_cut(pin!(steps)).await;
    // A question that DNS failed to answer was not refused, and has its record.
    if let Err(reason) = outcome
        && reason != Reason::DnsFailed
    {
        proxy.suppress(&context.account, reason);
    }
    outcome
}

async fn ask(admitted: &Admitted<'_>, permit: &LookupPermit) -> Result<Vec<RData>, Reason> {
    let RequestContext { snapshot, account, .. } = admitted.context;
    let target = permit.host().target();
    let budgets = Budgets::of(&admitted.environment.limits, target);
    account.quota.admit(&budgets)?;
    admitted.charge_upload(target, permit.name().as_str()).await?;

    let chain = admitted.context.chain();
    let rule = permit.host().rule().map(|rule| &**rule);
    let query = Action::DnsQuery {
        env: &admitted.environment.name,
        host: permit.name(),
        r#type: permit.kind(),
        port: target.port,
        reason: permit.host().reason(),
        would_deny: permit.host().would_deny(),
        rule,
    };
    let receipt = chain.append(Event::Control(&query)).map_err(|_| Reason::RunEnded)?;
    account.quota.add_log(receipt.len);
    chain.commit(receipt).await.map_err(|_| Reason::LogUnavailable)?;

    let records = snapshot.resolver.records(permit).await?;
    let length: usize = records.iter().map(|record| record.to_bytes().map_or(0, |bytes| bytes.len())).sum();
    account.quota.download_whole(&budgets, length as u64).await?;
    Ok(records)
}
