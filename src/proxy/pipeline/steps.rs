//! The order of the steps.

use std::pin::pin;

use super::connect::{self, Pooled};
use super::identify::{Claim, RequestContext};
use super::limits::{self, Admitted};
use super::payload::{Observed, Payload};
use super::pool::Pool;
use super::record::{self, Allowed, Passed, Subject};
use super::{Client, ask, resolve};
use crate::policy::Denial;
use crate::wire::Target;
use crate::wire::http::{Destination, Method};

/// Who asks, as an inbound protocol has read it.
pub struct Caller<'a> {
    pub client: &'a Client,
    pub claim: Claim,
    pub method: Option<Method>,
}

/// Takes a request to its decision. Whichever way that goes, it is on record when this returns.
pub(super) async fn run<P: Payload>(
    Caller { client, claim, method }: Caller<'_>,
    destination: &Destination,
    pool: &Pool,
    payload: &mut P,
    incoming: P::Incoming,
) -> Result<(Allowed, P::Checked), Denial> {
    let subject =
        |payload: &P| Subject { method, target: Some(&destination.target), observed: payload.observed() };
    let target = &destination.target;
    let mut context = RequestContext::identify(client, claim);
    let mut admitted = limits::admit(&context);
    if admitted.as_ref().is_ok_and(|admitted| admitted.lacks_answer(target)) {
        let answer = Box::pin(ask::wait(&mut context, target, payload.client_left())).await;
        admitted = answer.and_then(|()| limits::admit(&context));
    }
    let admitted = match admitted {
        Ok(admitted) => admitted,
        Err(reason) => return Err(record::turn_away(context, subject(payload), reason).await),
    };
    let outcome =
        client.switch().unless_cut(pin!(check(&admitted, destination, pool, payload, incoming))).await;
    match outcome {
        Ok((passed, checked)) => Ok((record::allow(context, subject(payload), passed).await?, checked)),
        Err(denial) => Err(record::deny(context, subject(payload), denial).await),
    }
}

async fn check<P: Payload>(
    admitted: &Admitted<'_>,
    destination: &Destination,
    pool: &Pool,
    payload: &mut P,
    incoming: P::Incoming,
) -> Result<(Passed, P::Checked), Denial> {
    let permit = admitted.permit(&destination.target).await?;
    let screened = payload.screen(incoming, admitted, &permit).await?;
    let mut pooled = Pooled::take(pool, admitted, destination).await;
    let route = match pooled.route(admitted, &permit) {
        Some(route) => route,
        None => resolve::route(admitted, permit).await?,
    };
    admitted.check_proven(&route)?;
    let (outgoing, traffic) = payload.add_credential(screened, admitted, &route).await?;
    let mut origin = connect::connect(admitted, route, pooled, traffic).await?;
    let (passage, checked) = payload.check_first_bytes(outgoing, admitted, &mut origin).await?;
    Ok((Passed { origin, passage }, checked))
}

/// Records a request that is too malformed to be judged. It still meets the limits, so that bad
/// requests are no way to flood the log. Gives the denial that the client is to be told of.
pub async fn reject(caller: Caller<'_>, target: Option<&Target>, fault: Denial) -> Denial {
    reject_observed(caller, target, Observed::default(), fault).await
}

pub(super) async fn reject_observed(
    Caller { client, claim, method }: Caller<'_>,
    target: Option<&Target>,
    observed: Observed,
    fault: Denial,
) -> Denial {
    let subject = Subject { method, target, observed };
    let unread = matches!(claim, Claim::Unread);
    let context = RequestContext::identify(client, claim);
    match limits::admit(&context).err() {
        // A token may have been in what could not be read, so only a limit says more than the fault does.
        Some(reason) if !unread || reason.status() > 407 => record::turn_away(context, subject, reason).await,
        _ => record::deny(context, subject, fault).await,
    }
}
