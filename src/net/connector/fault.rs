//! What goes wrong behind a parent proxy, and what the operator is told of it.

use std::collections::HashMap;
use std::io;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::direct::is_out_of_descriptors;
use crate::net::stream::is_untrusted;
use crate::policy::Parent;
use crate::wire::http::ResponseHead;
use crate::wire::{Limit, Reason, Target};

/// A client can cause a fault as often as it likes, but not fill standard error.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// It keeps none of the parent's text, which could quote a request or the login.
pub(super) enum Fault {
    /// The parent's own name.
    Unresolved,
    Unreachable(io::Error),
    Tls(io::Error),
    Silent,
    /// It left, or said something that is not HTTP.
    NoAnswer,
    WantsLogin(Challenge),
    Refused(u16),
    /// It could not reach the origin.
    GaveUp(u16),
    OriginUnresolved,
    OriginUntrusted,
    /// An origin gave this status to a request that was forwarded by address. The client gets that answer.
    HostMayBeLost(u16),
}

/// The kinds of login that the parent offers.
pub(super) enum Challenge {
    Basic,
    NtlmOrKerberos { basic_too: bool },
    Other,
}

/// When each kind of fault was last told of.
#[derive(Default)]
pub(super) struct Warnings(Mutex<HashMap<Discriminant<Fault>, Instant>>);

impl Fault {
    /// The fault that the parent reports with an error response of its own.
    pub fn of_answer(head: &ResponseHead) -> Self {
        match head.status {
            // tinyproxy says 401 to a wrong password.
            401 | 407 => Self::WantsLogin(Challenge::of(head)),
            status @ 500.. => Self::GaveUp(status),
            status => Self::Refused(status),
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Unreachable(error) if is_out_of_descriptors(error) => Limit::Descriptors.into(),
            Self::Unresolved | Self::Unreachable(_) | Self::Tls(_) | Self::Silent | Self::NoAnswer => {
                Reason::ParentFailed
            }
            Self::WantsLogin(_) | Self::Refused(_) => Reason::ParentRefused,
            Self::GaveUp(_) => Reason::ParentGaveUp,
            Self::OriginUnresolved => Reason::DnsFailed,
            Self::OriginUntrusted => Reason::UpstreamUntrusted,
            Self::HostMayBeLost(_) => Reason::UpstreamFailed,
        }
    }

    /// Completes "the parent proxy URL …".
    fn explain(&self, parent: &Parent, target: &Target) -> String {
        const BY_NAME: &str = "set `resolve: parent` under `parent`, or pass --parent-resolve parent";
        match self {
            Self::Unresolved => {
                "has a name that does not resolve; check it, or give its address in dns.hosts".into()
            }
            Self::Unreachable(error) => format!("cannot be reached: {error}; check its host and port"),
            Self::Tls(error) if is_untrusted(error) => {
                format!("has a certificate that cannot be verified ({error}); add its root to tls.trust")
            }
            Self::Tls(error) => {
                format!("failed the TLS handshake ({error}); most proxies take an http:// URL")
            }
            Self::Silent => format!("did not answer for {target} within timeouts.connect"),
            Self::NoAnswer => {
                "gave no HTTP answer; check its port, and whether its URL needs https://".into()
            }
            Self::WantsLogin(challenge) => challenge.explain(parent),
            Self::Refused(status) => {
                let mut text =
                    format!("refused {target} with status {status}; ask its operator to allow that");
                if target.port != 443 {
                    text += ". Many parents open tunnels to port 443 only";
                }
                if target.host.name().is_some() && !parent.resolves(target) {
                    text += &format!(". It was asked for an address; if it filters by name, {BY_NAME}");
                }
                text
            }
            Self::GaveUp(status) => format!("could not reach {target} (status {status})"),
            Self::OriginUnresolved => format!(
                "was not asked for {target}, whose name did not resolve here; if this network has no DNS for \
                 outside names, {BY_NAME}"
            ),
            Self::OriginUntrusted => format!(
                "gave a certificate for {target} that cannot be verified; if the parent opens TLS, add its root \
                 to tls.trust"
            ),
            Self::HostMayBeLost(status) => format!(
                "brought status {status} for plain HTTP to {target}, which was asked for by address. Many parents \
                 then put the address in Host; if the site needs its name, list {target} under parent.by_name"
            ),
        }
    }
}

impl Challenge {
    fn of(head: &ResponseHead) -> Self {
        let schemes =
            || head.headers.list("proxy-authenticate").filter_map(|each| each.split(|&b| b == b' ').next());
        let offers = |wanted: &str| schemes().any(|scheme| scheme.eq_ignore_ascii_case(wanted.as_bytes()));
        match offers("basic") {
            basic_too if ["ntlm", "negotiate", "kerberos"].into_iter().any(offers) => {
                Self::NtlmOrKerberos { basic_too }
            }
            false if schemes().next().is_some() => Self::Other,
            _ => Self::Basic,
        }
    }

    fn explain(&self, parent: &Parent) -> String {
        const HELPER: &str = "run a local helper such as px or cntlm, and make that the parent";
        let basic = match &parent.login {
            Some(login) => {
                format!("did not accept the login; check the user, and the password in {}", login.source)
            }
            None => "wants a login; give `user` and `password` under `parent`".into(),
        };
        match self {
            Self::Basic => basic,
            Self::NtlmOrKerberos { basic_too: true } => format!("{basic}. For NTLM or Kerberos, {HELPER}"),
            Self::NtlmOrKerberos { basic_too: false } => {
                format!("wants an NTLM or Kerberos login, and outgate has only Basic; {HELPER}")
            }
            Self::Other => {
                "wants a kind of login that outgate does not have; ask its operator for Basic".into()
            }
        }
    }
}

impl Warnings {
    pub fn give(&self, fault: &Fault, parent: &Parent, target: &Target) {
        let mut given = self.0.lock();
        if given.get(&discriminant(fault)).is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            given.insert(discriminant(fault), Instant::now());
            tracing::warn!("the parent proxy {} {}", parent.url, fault.explain(parent, target));
        }
    }
}
