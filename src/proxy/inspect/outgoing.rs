//! From a screened request to the one that the origin gets, with its credential.

use std::sync::Arc;

use super::Inspector;
use super::filters::{Filters, Ranges, Scrub, ask_for_a_readable_reply};
use super::mint::Order;
use super::needles::Needles;
use super::screen::{Inspected, Screened};
use super::secret::Secret;
use crate::policy::Route;
use crate::policy::inspect::{Credential, DEFAULT_STAND_IN, Form, Source};
use crate::proxy::conn::{InspectedRequest, Scrutiny};
use crate::wire::Reason;
use crate::wire::http::RequestHead;

/// A request that is ready for its origin, with the filters that its reply must pass. Only
/// [`Screened::authorize`] makes one, so no secret goes up without the filter that keeps it from coming back.
pub struct Outgoing {
    head: RequestHead,
    filters: Filters,
    is_brokered: bool,
    as_sent: Option<Box<InspectedRequest>>,
}

impl Screened {
    /// It takes a [`Route`], so no secret is fetched for an address that the guard refuses. A secret travels only if
    /// the request `is_secure`. `order` gives what a credential command is asked for, by the repository and whether the
    /// request writes.
    pub async fn authorize<'a>(
        self,
        _: &Route,
        is_secure: bool,
        inspector: &Inspector,
        order: impl FnOnce(Option<String>, bool) -> Order<'a>,
    ) -> Result<Outgoing, Reason> {
        let Self { mut head, inspected } = self;
        let Some(Inspected { as_sent, finding, token, mut filters }) = inspected else {
            return Ok(Outgoing { head, filters: Filters::default(), is_brokered: false, as_sent: None });
        };
        let token = token.filter(|_| is_secure);
        let sends_credential = is_secure && token.is_none();
        let credential = as_sent.by.credential.as_ref();
        let mut brokered = None;
        // No token is minted for a request that will not carry it.
        if let Some(credential) =
            credential.filter(|credential| sends_credential || !matches!(credential.from, Source::Command(_)))
        {
            let order = || order(finding.repository, finding.writes);
            brokered = Some((credential, inspector.broker.secret(credential, order).await?));
        }

        let of_credential = brokered.as_ref().map(|(credential, secret)| needles_of(credential, secret));
        let needles = match (&token, of_credential) {
            (Some(token), needles) => {
                Some(Arc::new(needles.as_deref().cloned().unwrap_or_default().with(token.secret())))
            }
            (None, needles) => needles,
        };
        if let Some(needles) = needles {
            let stand_in = brokered.as_ref().map_or(DEFAULT_STAND_IN, |(credential, _)| &credential.stand_in);
            let ranges = Ranges::widen(&mut head, needles.longest());
            ask_for_a_readable_reply(&mut head.headers);
            let scrub = Scrub::new(needles, stand_in, filters.scrub_report());
            filters.push(scrub);
            filters.push(ranges);
        }

        // The credential comes last, so that it sees the head as the origin will.
        let is_brokered = match (&token, &brokered) {
            (Some(token), _) => {
                head.headers.set(&token.field, token.value.as_bytes());
                true
            }
            (None, Some((credential, secret))) if sends_credential => {
                attach(credential, secret, &mut head);
                true
            }
            _ => false,
        };
        Ok(Outgoing { head, filters, is_brokered, as_sent: Some(as_sent) })
    }
}

impl Outgoing {
    pub fn is_brokered(&self) -> bool {
        self.is_brokered
    }

    /// Takes out what is needed to judge the request again while it is under way.
    pub fn take_scrutiny(&mut self) -> Scrutiny {
        self.as_sent.take().map_or(Scrutiny::FirstBytes, Scrutiny::InspectedRequest)
    }

    /// From here on the request counts as sent.
    pub fn send(mut self) -> (RequestHead, Filters) {
        self.filters.set_sent();
        (self.head, self.filters)
    }
}

/// Sets the fields that carry the secret.
fn attach(credential: &Credential, secret: &Secret, head: &mut RequestHead) {
    head.headers.push(&credential.header, secret.field_value(credential).as_bytes());
}

fn needles_of(credential: &Credential, secret: &Secret) -> Arc<Needles> {
    let Form::Basic { user } = &credential.form else { return secret.needles().clone() };
    let value = secret.as_password_of(user);
    let pair = value.trim_start_matches("Basic ").trim_end_matches('=');
    Arc::new(Needles::clone(secret.needles()).with(pair))
}
