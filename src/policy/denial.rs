//! Why a request goes no further.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use crate::wire::git::Malformed;
use crate::wire::http::Invalid;
use crate::wire::{Host, Limit, Reason};

/// A reason, with whatever else the log and the client should be told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub reason: Reason,
    /// Where the rule stands that refused, or that came closest to allowing.
    pub rule: Option<Arc<str>>,
    /// The text of the `deny` rule that refused, since several rules can share a line.
    pub pattern: Option<Arc<str>>,
    /// The address that the guard refused, or the public one that a pod would have reached after its proof.
    pub address: Option<IpAddr>,
    /// The name that the client offered in place of its target's.
    pub offered: Option<Host>,
    /// A sentence for the client. It names no rule, and repeats no more of the request than a name in its body.
    pub detail: Cow<'static, str>,
    /// Takes the place of the usual reply, for a client that would not show that one.
    pub reply: Option<Box<CustomReply>>,
    /// The client has had this very denial too often in a row.
    pub is_repeated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CustomReply {
    pub status: u16,
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

impl Denial {
    pub fn new(reason: Reason, detail: impl Into<Cow<'static, str>>) -> Self {
        Self {
            reason,
            rule: None,
            pattern: None,
            address: None,
            offered: None,
            detail: detail.into(),
            reply: None,
            is_repeated: false,
        }
    }

    /// Refuses one request to a host that is allowed.
    pub fn request(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::RequestNotAllowed, detail)
    }

    pub fn by_rule(self, source: &Arc<str>) -> Self {
        Self { rule: Some(source.clone()), ..self }
    }

    /// Words the refusal as JSON, for a client that shows only its own API's errors. `form` wraps the
    /// message.
    pub fn in_json(self, form: impl FnOnce(String) -> serde_json::Value) -> Self {
        let status = self.reason.status();
        let body = form(format!("outgate: {}. {}", self.reason, self.detail));
        self.with_reply(status, "application/json", body.to_string().into())
    }

    pub fn with_reply(self, status: u16, content_type: &'static str, body: Vec<u8>) -> Self {
        Self { reply: Some(Box::new(CustomReply { status, content_type, body })), ..self }
    }
}

impl From<Reason> for Denial {
    fn from(reason: Reason) -> Self {
        Self::new(reason, "")
    }
}

impl From<Limit> for Denial {
    fn from(limit: Limit) -> Self {
        Reason::from(limit).into()
    }
}

impl From<Invalid> for Denial {
    fn from(invalid: Invalid) -> Self {
        Self::new(invalid.reason(), format!("The cause: {invalid}."))
    }
}

impl From<Malformed> for Denial {
    fn from(Malformed: Malformed) -> Self {
        Self::request("This git request is malformed or too large to judge.")
    }
}
