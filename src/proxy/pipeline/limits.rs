//! The limits, and then the rules.

use std::sync::Arc;
use std::time::Instant;

use super::identify::RequestContext;
use crate::policy::{Denial, Environment, Judge, Mode, Permit, Route};
use crate::proxy::conn::Party;
use crate::store::Budgets;
use crate::wire::{Limit, Reason, Target};

/// A request that is within its limits, from a client whose environment is open.
pub(super) struct Admitted<'a> {
    pub context: &'a RequestContext<'a>,
    pub environment: &'a Arc<Environment>,
    /// Only [`admit`] can set this.
    _within_limits: (),
}

/// The limits come before any other refusal, so that no kind of bad request can flood the log.
pub(super) fn admit<'a>(context: &'a RequestContext<'a>) -> Result<Admitted<'a>, Reason> {
    let RequestContext { client, snapshot, account, .. } = context;
    // A bad token is no way round the limits of the environment that the address is in.
    let of_address = || client.proxy.environment_of_address(snapshot, &client.connection).ok();
    let limits = snapshot.limits_of(context.environment.as_ref().ok().or_else(of_address));

    client.proxy.check_log()?;
    if !account.quota.has_log_room(limits.log) {
        return Err(Limit::Log.into());
    }
    let mut slot = client.slot.lock();
    if !slot.is_in(account) {
        *slot = account.slot(limits.connections).ok_or(Limit::Connections)?;
    }
    if !account.take_request(limits.requests_per_second, Instant::now()) {
        return Err(Limit::RequestsPerSecond.into());
    }
    let environment = context.open_environment()?;

    let mut state = client.connection.state.lock();
    let party = Party::of(&context.identity, client.connection.peer.ip());
    client.proxy.connections.set_party(&client.connection, &mut state, party);
    state.identity = Some(context.identity.clone());
    state.idle_limit = limits.idle;
    state.watch(context.epoch, None);
    Ok(Admitted { context, environment, _within_limits: () })
}

impl Admitted<'_> {
    /// The name and port rules, and then the budgets.
    pub async fn permit(&self, target: &Target) -> Result<Permit, Denial> {
        let permit = self.judge(|judge| judge.permit(target))?;
        let quota = &self.context.account.quota;
        let budgets = Budgets::of(&self.environment.limits, target);
        quota.admit(&budgets)?;
        quota.admit_by_lease(&budgets).await?;
        Ok(permit)
    }

    /// A pod is not served before it has proven its boundary. This comes after the rules and the guard, so that its
    /// gate can test those, and learns of a public address to try directly.
    pub fn check_proven(&self, route: &Route) -> Result<(), Denial> {
        if !self.context.client.proxy.run_of(&self.context.identity).awaits_proof() {
            return Ok(());
        }
        let hop = route.first();
        let is_inside = matches!(hop.reason(), Reason::AllowedByException | Reason::AllowedByOpening);
        let address = hop.address().filter(|_| !is_inside).map(|address| address.ip());
        Err(Denial { address, ..Reason::ProofPending.into() })
    }

    /// Charges text of the client's that leaves before the decision, such as a name on its way to DNS.
    pub async fn charge_upload(&self, target: &Target, text: &str) -> Result<(), Reason> {
        let budgets = Budgets::of(&self.environment.limits, target);
        self.context.account.quota.upload_whole(&budgets, text.len() as u64).await
    }

    pub fn judge<T>(&self, ask: impl FnOnce(Judge<'_>) -> T) -> T {
        self.context.judge(self.environment, ask)
    }

    /// Whether an operator's yes is all that the request lacks.
    pub fn lacks_answer(&self, target: &Target) -> bool {
        let Self { context, environment, .. } = self;
        environment.mode == Mode::Ask
            && context.client.proxy.takes_grants(context.client.proxy.run_of(&context.identity))
            && self.judge(|judge| judge.would_ask(target))
            && context.account.quota.admit(&Budgets::of(&environment.limits, target)).is_ok()
    }
}
