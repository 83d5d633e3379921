//! A connection whose client takes outgate for the origin. The listener knows the target.

use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;

use super::tunnel::{self, Next};
use crate::net::Link;
use crate::proxy::pipeline::{Caller, Claim, Client};
use crate::wire::Target;
use crate::wire::http::Method;

/// How long a refused client has to show its protocol. One that waits for the server to speak is then reset.
const OPENING_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn serve(client: &Client, link: &mut Link, target: &Target) -> Next {
    let caller = Caller { client, claim: Claim::Nothing, method: Some(Method::CONNECT) };
    let denial = match tunnel::open(caller, target, link, &[]).await {
        Ok(next) => return next,
        Err(denial) => denial,
    };
    if link.unread().is_empty() {
        let mut from = link.split().0;
        let spoke = timeout(OPENING_WAIT, client.switch().unless_cut(pin!(from.fill()))).await;
        if spoke != Ok(Ok(true)) {
            return Next::Reset;
        }
    }
    tunnel::refuse_inside(client, link, &denial, Some(target)).await
}
