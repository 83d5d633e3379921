//! Writing the decision, which is what lets bytes through.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::connect::Origin;
use super::identify::RequestContext;
use super::payload::Observed;
use super::repeats;
use super::tripwire::Tripped;
use crate::audit::record::{Decision, Grounds, PackageNote, RunKind};
use crate::audit::{self, ChainEnded, Receipt};
use crate::net::{self, Direction, Link, Meter, Moved, Upstream};
use crate::policy::{Denial, Hop};
use crate::proxy::Proxy;
use crate::proxy::conn::{ConnectionHandle, Flow, Passage};
use crate::state::{Account, Identity, Repeated};
use crate::wire::handshake::Watch;
use crate::wire::http::Method;
use crate::wire::{Limit, Reason, Target, Verdict};

/// A request whose decision is written, with its connection to the origin.
pub struct Allowed {
    pub flow: OpenFlow,
    pub origin: Origin,
    pub(super) identity: Identity,
}

/// A flow whose decision is written. It is the only [`Meter`] on the request path, so nothing reaches
/// an origin without one. Dropping it writes the close record, so that a panic cannot lose that.
pub struct OpenFlow {
    proxy: Arc<Proxy>,
    connection: Arc<ConnectionHandle>,
    flow: Arc<Flow>,
    ending: Reason,
    hellos: Mutex<Watch>,
    has_client_ended: AtomicBool,
    /// Bytes have come for the client since it ended its own side, so it may have closed only that.
    is_receiving: AtomicBool,
    /// The origin sent a secret, which was kept from the client.
    pub scrubbed: bool,
    pub packages: Option<Arc<Mutex<PackageNote>>>,
}

/// A request that has passed every check.
pub(super) struct Passed {
    pub origin: Origin,
    pub passage: Passage,
}

/// What a decision is about.
pub(super) struct Subject<'a> {
    pub method: Option<Method>,
    pub target: Option<&'a Target>,
    pub observed: Observed,
}

pub(super) async fn allow(
    mut context: RequestContext<'_>,
    subject: Subject<'_>,
    Passed { origin, passage }: Passed,
) -> Result<Allowed, Denial> {
    let queued = confirm(&mut context, &passage, origin.route().first()).and_then(|hop| {
        let grounds = Grounds {
            rule: subject.observed.rule.as_ref().or(hop.rule()).map(|rule| &**rule),
            address: hop.address().map(|address| address.ip()),
            would_deny: hop.would_deny(),
            brokered: subject.observed.brokered,
            ..Grounds::default()
        };
        let environment = context.environment.clone()?;
        let (id, receipt) =
            queue(&context, &subject, hop.reason(), grounds).map_err(|ChainEnded| Reason::RunEnded)?;
        Ok((
            Flow::new(id, passage, context.chain().clone(), context.account.clone(), &environment.limits),
            receipt,
        ))
    });
    let (flow, receipt) = match queued {
        Ok(queued) => queued,
        Err(denial) => return Err(deny(context, subject, denial).await),
    };
    let flow = OpenFlow::new(&context, flow);
    if context.chain().commit(receipt).await.is_err() {
        flow.close(&Err::<(), _>(Reason::LogUnavailable));
        return Err(Reason::LogUnavailable.into());
    }
    Ok(Allowed { flow, origin, identity: context.identity })
}

pub(super) async fn deny(mut context: RequestContext<'_>, subject: Subject<'_>, denial: Denial) -> Denial {
    if let Some((snapshot, environment)) = context.client.connection.state.lock().denied_by.take() {
        context.snapshot = snapshot;
        context.environment = Ok(environment);
    }
    if let Some(tripped) = Tripped::by(&context, subject.target, &denial) {
        let receipt = queue_denial(&context, &subject, &denial);
        tripped.cut_off(&context);
        commit_denial(&context, receipt).await;
        return denial;
    }
    let repeat = repeats::note(&context, subject.method, subject.target, &denial);
    // A failure had the policy's leave, and a name that went to the parent has left unguarded.
    let needs_record =
        denial.reason.verdict() != Verdict::Deny || context.left_to_parent.load(Ordering::Relaxed);
    if repeat.is_none() || needs_record {
        commit_denial(&context, queue_denial(&context, &subject, &denial)).await;
    } else {
        let env = context.environment.as_ref().ok().map(|environment| environment.name.clone());
        let repeated = Repeated { env, method: subject.method, target: subject.target.cloned() };
        context.client.proxy.suppress_repeat(&context.account, denial.reason, repeated);
    }
    match repeat {
        Some(repeat) => Box::pin(repeats::slow_down(context, subject.target, denial, repeat)).await,
        None => denial,
    }
}

fn queue_denial(context: &RequestContext<'_>, subject: &Subject<'_>, denial: &Denial) -> Option<Receipt> {
    let grounds = Grounds {
        rule: denial.rule.as_deref(),
        pattern: denial.pattern.as_deref(),
        address: denial.address,
        offered: denial.offered.as_ref(),
        limit: denial.reason.limit(),
        ended_run: context.identity.run_id().filter(|_| context.hold.is_none()),
        ..Grounds::default()
    };
    queue(context, subject, denial.reason, grounds).ok().map(|(_, receipt)| receipt)
}

async fn commit_denial(context: &RequestContext<'_>, receipt: Option<Receipt>) {
    if let Some(receipt) = receipt {
        // If this fails the line stays queued, and the request is refused all the same.
        let _ = context.chain().commit(receipt).await;
    }
}

/// Denies a request that was not admitted. Nothing of it has left, so in a flood it may be only counted.
pub(super) async fn turn_away(context: RequestContext<'_>, subject: Subject<'_>, reason: Reason) -> Denial {
    let recorded = match reason {
        Reason::LogUnavailable | Reason::OverLimit(Limit::Log) => false,
        Reason::OverLimit(_) => context.account.may_record_excess(),
        _ => true,
    };
    if recorded {
        return deny(context, subject, reason.into()).await;
    }
    context.client.proxy.suppress(&context.account, reason);
    reason.into()
}

/// Connecting and the first bytes take time. If the policy or the run has changed meanwhile, the request
/// is judged again, wholly by the policy of the moment.
fn confirm(context: &mut RequestContext<'_>, passage: &Passage, hop: &Hop) -> Result<Hop, Denial> {
    let proxy = &context.client.proxy;
    proxy.check_log()?;
    if context.epoch == proxy.epoch() && hop.expires().is_none_or(|expires| audit::now() < expires) {
        return Ok(hop.clone());
    }
    context.refresh()?;
    context.judge(context.open_environment()?, |judge| passage.revalidate(&judge))
}

fn queue(
    context: &RequestContext<'_>,
    subject: &Subject<'_>,
    reason: Reason,
    grounds: Grounds<'_>,
) -> Result<(u64, Receipt), ChainEnded> {
    let Observed { protocol, ech, inspected, .. } = subject.observed;
    let guarded = context.left_to_parent.load(Ordering::Relaxed).then_some(false);
    let env = context.environment.as_ref().ok().map(|environment| &*environment.name);
    // A started run's chain knows only its own part of the policy.
    let in_force = match context.run().kind {
        RunKind::Run => context.snapshot.in_force_for(env.unwrap_or_default()),
        RunKind::Process | RunKind::Exec => &context.snapshot.in_force,
    };
    let (id, receipt) = context.chain().decide(&Decision {
        env,
        phase: context.environment.as_ref().ok().and_then(|environment| environment.phase.as_deref()),
        client: context.client.connection.peer,
        method: subject.method,
        host: subject.target.map(|target| &target.host),
        port: subject.target.map(|target| target.port),
        verdict: reason.verdict(),
        reason,
        grounds: Grounds { via: context.client.via, protocol, ech, inspected, guarded, ..grounds },
        policy: &in_force.name,
    })?;
    context.client.proxy.counters.decided(reason);
    context.account.quota.add_log(receipt.len);
    Ok((id, receipt))
}

impl OpenFlow {
    pub fn unless_cut<T>(
        &self,
        work: Pin<&mut impl Future<Output = Result<T, Reason>>>,
    ) -> impl Future<Output = Result<T, Reason>> {
        self.flow.switch.unless_cut(work)
    }

    /// Moves bytes both ways until both sides have ended, or the flow is cut.
    pub async fn relay(&self, client: &mut Link, upstream: &mut Upstream) -> Result<(), Reason> {
        self.set_relayed();
        let outcome = self.unless_cut(pin!(net::relay(client, upstream, self, &self.hellos))).await;
        // A harness stops a run as soon as its last program exits, and the origin's close may still be on its way.
        let has_left = || client.has_hung_up() && !self.is_receiving.load(Ordering::Relaxed);
        outcome.or_else(|reason| if reason == Reason::RunEnded && has_left() { Ok(()) } else { Err(reason) })
    }

    /// Has the relay hold every ClientHello to the tunnel's host, as the first one was.
    pub(super) fn watch_hellos(&mut self) {
        *self.hellos.get_mut() = Watch::new(self.flow.passage.target.host.clone());
    }

    /// Why the relay has refused the client's handshake, if it has.
    pub fn refused_handshake(&self) -> Option<Reason> {
        self.hellos.lock().refusal()
    }

    /// From here on, nobody knows whether an answer is due.
    pub fn set_relayed(&self) {
        self.flow.set_relayed();
    }

    pub fn account(&self) -> &Account {
        &self.flow.account
    }

    pub fn has_heard_from_origin(&self) -> bool {
        self.flow.has_heard_from_origin()
    }

    pub fn close<T>(mut self, outcome: &Result<T, Reason>) {
        self.ending = outcome.as_ref().err().copied().unwrap_or(Reason::Closed);
    }

    fn new(context: &RequestContext<'_>, flow: Flow) -> Self {
        let client = context.client;
        let flow = Arc::new(flow);
        client.connection.add_flow(&flow, context.epoch, client.switch());
        Self {
            proxy: client.proxy.clone(),
            connection: client.connection.clone(),
            flow,
            ending: Reason::InternalError,
            hellos: Mutex::default(),
            has_client_ended: false.into(),
            is_receiving: false.into(),
            scrubbed: false,
            packages: None,
        }
    }
}

impl Meter for OpenFlow {
    fn pass(
        &self,
        waker: &Waker,
        direction: Direction,
        wanted: usize,
        transfer: &mut dyn FnMut(usize) -> Moved,
    ) -> Moved {
        let moved = self.flow.pass(waker, direction, wanted, transfer);
        if direction == Direction::Down && matches!(moved, Poll::Ready(Ok(1..))) {
            self.is_receiving.store(self.has_client_ended.load(Ordering::Relaxed), Ordering::Relaxed);
        }
        moved
    }

    fn client_ended(&self) {
        self.has_client_ended.store(true, Ordering::Relaxed);
    }
}

impl Drop for OpenFlow {
    fn drop(&mut self) {
        // It leaves the sweep's sight first, so that no `progress` can follow the close.
        self.connection.remove_flow(&self.flow);
        self.flow.count(&self.proxy.counters);
        self.proxy.counters.closed(self.ending);
        let packages = self.packages.as_ref().map(|note| note.lock());
        self.flow.report_close(
            self.ending,
            self.hellos.get_mut().offered(),
            self.scrubbed,
            packages.as_deref(),
        );
    }
}
