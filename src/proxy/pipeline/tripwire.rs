//! Ending a run in the step that refuses what its `stop_on` names.

use std::sync::Arc;

use super::identify::RequestContext;
use crate::audit::{Action, Event};
use crate::policy::{Denial, Tripwire};
use crate::proxy::{DrainState, sweep_run};
use crate::state::{Identity, Run};
use crate::wire::Target;

/// A run that is refused already, and whose connections are still open.
#[must_use]
pub(super) struct Tripped {
    run: Arc<Run>,
    tripwire: Tripwire,
}

impl Tripped {
    /// A pod's gate has refusals made on purpose, to prove its boundary. They trip nothing.
    pub fn by(context: &RequestContext<'_>, target: Option<&Target>, denial: &Denial) -> Option<Self> {
        let stop_on = &context.environment.as_ref().ok()?.stop_on;
        let Identity::Run(run) = &context.identity else { return None };
        if stop_on.is_empty() || run.awaits_proof() || !run.is_live(crate::audit::now()) {
            return None;
        }
        let tripwire = stop_on.tripped_by(target, denial, || run.count_refusal())?;
        let is_first = run.trip(&tripwire);
        context.client.proxy.next_epoch();
        is_first.then(|| Self { run: run.clone(), tripwire })
    }

    /// It does not wait, since cutting a connection may end the very task that calls it.
    pub fn cut_off(self, context: &RequestContext<'_>) {
        let Self { run, tripwire } = self;
        let proxy = &context.client.proxy;
        // The request keeps the chain open.
        let _ = run.chain.append(Event::Control(&Action::Tripwire { tripwire: &tripwire }));
        sweep_run(proxy, DrainState::Serving, &run);
        proxy.counters.tripped(&tripwire.key);
        proxy.note_tripped(run);
    }
}
