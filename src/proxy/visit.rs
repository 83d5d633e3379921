//! The steps that every request takes, in their order: admit, permit, dial, and then open or refuse.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Proxy;
use super::attempt::Attempt;
use super::first_bytes::Checked;
use super::flow::{Cleared, Closer, Flow};
use super::line::{Line, Owner};
use super::standing::Passage;
use crate::audit::record::Grounds;
use crate::audit::{self, ChainEnded, Hold};
use crate::net::{self, Upstream};
use crate::policy::Denial;
use crate::policy::{Environment, Hop, Judge, Permit, Route};
use crate::runs::{Account, Allowance, Credentials, Identity, Seat};
use crate::wire::http::{Method, RequestHead};
use crate::wire::{Limit, Reason, Target};

/// One client connection's standing with the proxy.
pub(super) struct Visit {
    pub proxy: Arc<Proxy>,
    pub line: Arc<Line>,
    key: usize,
    /// The account of the client's address.
    home: Arc<Account>,
    seat: Seat,
}

impl Visit {
    /// `None` if the connection is so far over a limit that it is closed at once, and only counted.
    pub fn begin(proxy: &Arc<Proxy>, client: SocketAddr, listener: Arc<Owner>) -> Option<Self> {
        let (epoch, setup) = (proxy.epoch(), proxy.setup.load());
        let line = Line::new(client, listener, epoch, setup.config.timeouts.head);
        let home = proxy.clients.account(client.ip());
        let environment = proxy.environment_of_address(&setup, &line);
        let limit = environment.map_or(&setup.stranger_limits, |environment| &environment.limits).connections;
        let seat = match proxy.connections() < proxy.capacity.load(Ordering::Relaxed) {
            true => home.seat(limit).or_else(|| home.waiting_seat()).ok_or(Limit::Connections),
            false => Err(Limit::Descriptors),
        };
        let seat = seat.inspect_err(|&limit| proxy.count_only(&home, limit.into())).ok()?;
        Some(Self { proxy: proxy.clone(), key: proxy.lines.insert(&line), line, home, seat })
    }

    /// Whether the connection is over its limit, and is kept only to be told so.
    pub fn is_waiting(&self) -> bool {
        self.seat.is_waiting()
    }

    pub fn attempt(&self, head: Option<&RequestHead>, target: Option<Target>) -> Attempt {
        Attempt {
            epoch: self.proxy.epoch(),
            setup: self.proxy.setup(),
            identity: Identity::Address,
            environment: None,
            environment_of_address: None,
            account: self.home.clone(),
            hold: None,
            method: head.map(Method::of),
            target,
            protocol: None,
            reached_out: false,
            decided: false,
            ech: false,
            inspected: false,
            brokered: false,
            request_rule: None,
        }
    }

    /// By the head's token if it has one, and else by the client's address.
    pub fn identify(&self, head: Option<&RequestHead>) -> Result<Identity, Reason> {
        let mut fields = head.into_iter().flat_map(|head| head.headers.all("proxy-authorization"));
        let credentials = match (fields.next(), fields.next()) {
            (None, _) => None,
            (Some(field), None) => Some(Credentials::parse(field).ok_or(Reason::AuthFailed)?),
            (Some(_), Some(_)) => return Err(Reason::AuthFailed),
        };
        self.proxy.runs.identify(credentials.as_ref(), self.line.client.ip())
    }

    /// Finds the environment, and applies the limits. Those come before any other refusal, so that
    /// no kind of bad request is a way to flood the log.
    pub fn admit(&mut self, attempt: &mut Attempt, identity: Result<Identity, Reason>) -> Result<(), Denial> {
        let standing = identity.and_then(|identity| {
            let environment = self.proxy.environment_of(&attempt.setup, &self.line, &identity, audit::now());
            if let Identity::Run(run) = &identity
                && !matches!(environment, Err(Reason::RunEnded))
            {
                attempt.hold = Some(run.chain.hold().map_err(|ChainEnded| Reason::RunEnded)?);
                attempt.account = run.account.clone();
            }
            attempt.identity = identity;
            self.proxy.check_not_suspended(attempt.environment.insert(environment?.clone()))
        });
        if attempt.environment.is_none() {
            attempt.environment_of_address =
                self.proxy.environment_of_address(&attempt.setup, &self.line).ok().cloned();
        }
        self.apply_limits(attempt)?;
        standing?;
        let mut state = self.line.state.lock();
        state.identity = Some(attempt.identity.clone());
        state.epoch = state.epoch.min(attempt.epoch);
        state.idle_limit = attempt.limits().idle;
        Ok(())
    }

    /// The name and port rules, and then the budgets.
    pub fn permit(&self, attempt: &Attempt, target: &Target) -> Result<Permit, Denial> {
        let permit = self.judge(attempt, |judge| judge.permit(target))?;
        attempt.account.ledger.admit(&Allowance::of(attempt.limits(), target))?;
        Ok(permit)
    }

    /// The address guard.
    pub fn route(&self, attempt: &Attempt, permit: &Permit, answers: &[IpAddr]) -> Result<Route, Denial> {
        self.judge(attempt, |judge| judge.route(permit.clone(), answers))
    }

    /// Resolves once, guards the answers, and connects to one that passed.
    pub async fn dial(&self, attempt: &mut Attempt, permit: &Permit) -> Result<Upstream, Denial> {
        attempt.reached_out = true;
        let answers = match attempt.setup.resolver.known(permit) {
            Some(answers) => answers,
            None => Box::pin(self.look_up(attempt, permit)).await?,
        };
        let route = self.route(attempt, permit, &answers)?;
        self.check_log()?;
        Ok(net::dial(&route, attempt.setup.config.timeouts.connect).await?)
    }

    /// Writes the decision that allows a request.
    pub async fn open(
        &self,
        attempt: &mut Attempt,
        mut passage: Passage,
        hop: &Hop,
        checked: Checked,
    ) -> Result<Cleared, Denial> {
        // Dialling and the first bytes take time, in which the policy or the run may have changed.
        let stale = attempt.epoch != self.proxy.epoch()
            || hop.expires().is_some_and(|expires| expires <= audit::now());
        let reviewed = stale.then(|| self.review(attempt, &mut passage)).transpose()?;
        let hop = reviewed.as_ref().unwrap_or(hop);
        self.check_log()?;
        // From its decision on, the request itself keeps the chain open.
        let hold = attempt.hold.take();

        let grounds = Grounds {
            rule: attempt.request_rule.as_ref().or(hop.rule()).map(|rule| &**rule),
            address: Some(hop.address().ip()),
            would_deny: hop.would_deny(),
            brokered: attempt.brokered,
            ..Grounds::default()
        };
        let decision = attempt.decision(self.line.client, hop.reason(), grounds, hold.is_some());
        let chain = hold.as_ref().map_or(&self.proxy.process.chain, Hold::chain);
        let allowance = Allowance::of(attempt.limits(), &passage.target);
        let (id, receipt) = chain.decide(&decision).map_err(|ChainEnded| Reason::RunEnded)?;
        let flow = Flow::new(id, passage.target.clone(), chain.clone(), attempt.account.clone(), allowance);
        let closer = Closer::new(&self.proxy, &self.line, flow);
        attempt.decided = true;
        self.line.watch(passage, attempt.epoch);
        self.proxy.counters.decided(hop.reason());
        attempt.account.ledger.add_log(receipt.len);

        match chain.commit(receipt).await {
            Ok(recorded) => Ok(closer.clear(checked, recorded)),
            Err(_) => {
                closer.close(Reason::LogUnavailable);
                Err(Reason::LogUnavailable.into())
            }
        }
    }

    /// Writes the decision that refuses a request, or counts it if it may have none.
    pub async fn refuse(&self, attempt: &mut Attempt, denial: &Denial) {
        let reason = &denial.reason;
        let hold = attempt.hold.take();
        if attempt.decided {
            return;
        }
        if let Some((setup, environment)) = self.line.state.lock().refused_by.take() {
            (attempt.setup, attempt.environment) = (setup, Some(environment));
        }
        let counted_only = match reason.limit() {
            _ if attempt.reached_out => false,
            _ if self.proxy.journal.is_failing() || *reason == Reason::LogUnavailable => true,
            Some(Limit::Log) => true,
            Some(Limit::Connections | Limit::RequestsPerSecond) => !attempt.account.may_record_excess(),
            _ => false,
        };
        if counted_only {
            return self.proxy.count_only(&attempt.account, *reason);
        }
        let grounds = Grounds {
            rule: denial.rule.as_deref(),
            address: denial.address,
            offered: denial.offered.as_ref(),
            limit: reason.limit(),
            ended_run: attempt.identity.run_id().filter(|_| hold.is_none()),
            ..Grounds::default()
        };
        self.proxy.counters.decided(*reason);
        let chain = hold.as_ref().map_or(&self.proxy.process.chain, Hold::chain);
        if let Ok((_, receipt)) =
            chain.decide(&attempt.decision(self.line.client, *reason, grounds, hold.is_some()))
        {
            attempt.account.ledger.add_log(receipt.len);
            let _refused_either_way = chain.commit(receipt).await;
        }
    }

    fn apply_limits(&mut self, attempt: &Attempt) -> Result<(), Denial> {
        let (account, limits) = (&attempt.account, attempt.limits());
        self.check_log()?;
        if !account.ledger.has_log_room(limits.log) {
            return Err(Limit::Log.into());
        }
        if !self.seat.is_in(account) {
            self.seat = account.seat(limits.connections).ok_or(Limit::Connections)?;
        }
        if !account.take_request(limits.requests_per_second, Instant::now()) {
            return Err(Limit::RequestsPerSecond.into());
        }
        Ok(())
    }

    fn check_log(&self) -> Result<(), Reason> {
        if self.proxy.journal.is_failing() { Err(Reason::LogUnavailable) } else { Ok(()) }
    }

    /// A name on its way to DNS is data that leaves, so it counts as upload.
    async fn look_up(&self, attempt: &Attempt, permit: &Permit) -> Result<Arc<[IpAddr]>, Denial> {
        let (resolver, target) = (&attempt.setup.resolver, permit.target());
        let turn = tokio::time::timeout(attempt.setup.config.dns.timeout, attempt.account.lookup_turn());
        let _turn = turn.await.map_err(|_| Reason::DnsFailed)?;
        self.check_log()?;
        let len = target.host.name().map_or(0, |name| name.as_str().len());
        attempt.account.ledger.upload_whole(&Allowance::of(attempt.limits(), target), len as u64)?;
        Ok(resolver.resolve(permit).await?)
    }

    /// Judges the request again, wholly by the policy of the moment.
    fn review(&self, attempt: &mut Attempt, passage: &mut Passage) -> Result<Hop, Denial> {
        (attempt.epoch, attempt.setup) = (self.proxy.epoch(), self.proxy.setup());
        let environment =
            self.proxy.environment_of(&attempt.setup, &self.line, &attempt.identity, audit::now())?;
        self.proxy.check_not_suspended(attempt.environment.insert(environment.clone()))?;
        self.judge(attempt, |judge| passage.review(&judge))
    }

    fn judge<T>(
        &self,
        attempt: &Attempt,
        ask: impl FnOnce(Judge<'_>) -> Result<T, Denial>,
    ) -> Result<T, Denial> {
        let environment: &Environment = attempt.environment.as_ref().ok_or(Reason::ClientUnknown)?;
        ask(attempt.setup.config.policy.judge(environment, &self.proxy.local.load(), audit::now()))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.proxy.lines.remove(&self.line, self.key);
    }
}

impl Proxy {
    fn count_only(&self, account: &Account, reason: Reason) {
        account.suppress(reason);
        self.counters.decided(reason);
        self.counters.suppressed.inc();
    }
}
