//! The order of the steps.

use std::pin::pin;

use super::connect::{self, IdleUpstream};
use super::identify::{Claim, RequestContext};
use super::limits::{self, Admitted};
use super::payload::{Observed, Payload};
use super::record::{self, Allowed, Passed, Subject};
use super::{Client, ask, resolve};
use crate::policy::Denial;
use crate::wire::Target;
use crate::wire::http::{Destination, Method};

/// Who asks, as an inbound protocol has read it.
pub struct Request<'a> {
    pub client: &'a Client,
    pub claim: Claim,
    pub method: Option<Method>,
}

/// Takes a request to its decision. Whichever way that goes, it is on record when this returns.
pub(super) async fn run<P: Payload>(
    Request { client, claim, method }: Request<'_>,
    destination: &Destination,
    idle: Option<IdleUpstream>,
    payload: &mut P,
) -> Result<(Allowed, P::Checked), Denial> {
    let subject =
        |payload: &P| Subject { method, target: Some(&destination.target), observed: payload.observed() };
    let (mut context, target) = (RequestContext::identify(client, claim), &destination.target);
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
        client.connection.switch.unless_cut(pin!(check(&admitted, destination, idle, payload))).await;
    match outcome {
        Ok((passed, checked)) => Ok((record::allow(context, subject(payload), passed).await?, checked)),
        Err(denial) => Err(record::deny(context, subject(payload), denial).await),
    }
}

async fn check<P: Payload>(
    admitted: &Admitted<'_>,
    destination: &Destination,
    idle: Option<IdleUpstream>,
    payload: &mut P,
) -> Result<(Passed, P::Checked), Denial> {
    let permit = admitted.permit(&destination.target).await?;
    payload.screen(admitted, &permit).await?;
    let (route, idle) = match idle.and_then(|idle| idle.route(admitted, &permit, destination)) {
        Some((route, idle)) => (route, Some(idle)),
        None => (resolve::route(admitted, permit).await?, None),
    };
    payload.add_credential(admitted, &route).await?;
    let traffic = payload.traffic(route.permit());
    let mut origin = connect::connect(admitted, route, idle, destination, traffic).await?;
    let (passage, checked) = payload.check_first_bytes(admitted, &mut origin).await?;
    origin.adapt_to(payload.traffic(origin.route().permit())).await?;
    Ok((Passed { origin, passage }, checked))
}

/// Records a request that is too malformed to be judged. It still meets the limits, so that bad
/// requests are no way to flood the log. Gives the denial that the client is to be told of.
pub async fn reject(request: Request<'_>, target: Option<&Target>, fault: Denial) -> Denial {
    reject_observed(request, target, Observed::default(), fault).await
}

pub(super) async fn reject_observed(
    Request { client, claim, method }: Request<'_>,
    target: Option<&Target>,
    observed: Observed,
    fault: Denial,
) -> Denial {
    let (subject, unread) = (Subject { method, target, observed }, matches!(claim, Claim::Unread));
    let context = RequestContext::identify(client, claim);
    match limits::admit(&context).err() {
        // A token may have been in what could not be read, so only a limit says more than the fault does.
        Some(reason) if !unread || reason.status() > 407 => record::turn_away(context, subject, reason).await,
        _ => record::deny(context, subject, fault).await,
    }
}
