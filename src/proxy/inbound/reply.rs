//! What outgate itself says to a client. No I/O.

use std::fmt::Write;

use crate::policy::Denial;
use crate::wire::http::{Framing, Headers, ResponseHead};
use crate::wire::{Limit, Reason, Target, Verdict};

/// In one write and with no other field: some clients fail on anything else.
pub(super) const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

#[derive(Clone, Copy)]
pub(super) struct Manner {
    pub keep_alive: bool,
    /// The request was a HEAD.
    pub head_only: bool,
    /// It has no Content-Length, so the close ends it.
    pub ends_at_close: bool,
}

impl Manner {
    pub const CLOSING: Self = Self { keep_alive: false, head_only: false, ends_at_close: false };
}

/// The response that tells of a denial, in any version of HTTP. Its code is in the phrase too, since most clients of
/// HTTP/1 show nothing else.
pub(super) fn refusal(denial: &Denial, target: Option<&Target>) -> (ResponseHead, Vec<u8>) {
    let reason = denial.reason;
    let (status, content_type, body) = match &denial.reply {
        Some(canned) => (canned.status, canned.content_type, canned.body.clone()),
        None => (reason.status(), "text/plain; charset=utf-8", explain(denial, target).into()),
    };
    let mut proxy_status = format!("outgate; error={}; details=\"{reason}\"", error_type(reason));
    if let Some(limit) = reason.limit() {
        proxy_status.extend(["; limit=", limit.as_str()]);
    }
    // A pod's gate tries this address directly.
    if let Some(address) = denial.address.filter(|_| reason == Reason::ProofPending) {
        proxy_status += &format!("; next-hop=\"{address}\"");
    }
    let mut fields = Headers::with_capacity(6, 256);
    fields.push("Proxy-Status", proxy_status.as_bytes());
    if status == 407 {
        fields.push("Proxy-Authenticate", b"Basic realm=\"outgate\"");
    }
    if matches!(reason.limit(), Some(Limit::Connections | Limit::RequestsPerSecond | Limit::Descriptors)) {
        fields.push("Retry-After", b"1");
    }
    fields.push("Content-Type", content_type.as_bytes());
    fields.push("Cache-Control", b"no-store");
    (ResponseHead::new(status, if status == 200 { "OK" } else { reason.code() }, fields), body)
}

/// The same response, written whole in HTTP/1.
pub(super) fn http1_refusal(denial: &Denial, target: Option<&Target>, manner: Manner) -> Vec<u8> {
    let (mut head, body) = refusal(denial, target);
    head.headers.push("Connection", if manner.keep_alive { b"keep-alive" } else { b"close" });
    let has_length = manner.keep_alive || !manner.ends_at_close;
    let mut whole = Vec::with_capacity(320 + body.len());
    head.encode(
        if has_length { Framing::Length(body.len() as u64) } else { Framing::UntilClose },
        &mut whole,
    );
    if !manner.head_only {
        whole.extend_from_slice(&body);
    }
    whole
}

/// A fatal TLS alert (RFC 8446 §6), for a client whose tunnel is already open.
pub(super) fn alert(reason: Reason) -> Vec<u8> {
    let description = match reason {
        Reason::SniMismatch => 112,       // unrecognized_name
        Reason::SniMissing => 109,        // missing_extension
        Reason::ProtocolNotAllowed => 50, // decode_error
        _ => 49,                          // access_denied
    };
    vec![21, 3, 3, 0, 2, 2, description]
}

/// For a client that waits to be greeted. This is how SMTP refuses (RFC 5321 §3.1), and clients of the other
/// protocols that are made of lines show it as an error too.
pub(super) fn greeting(reason: Reason, target: &Target) -> Vec<u8> {
    format!("554 outgate refused {target}: {reason}; the operator can add --allow-raw {target}\r\n").into()
}

/// A server's version line and SSH_MSG_DISCONNECT (RFC 4253 §4.2, §6 and §11.1), whose text ssh prints. It
/// would skip any other reply, and wait on for that line.
pub(super) fn ssh_disconnect(reason: Reason, target: &Target) -> Vec<u8> {
    const DISCONNECT: u8 = 1;
    const HOST_NOT_ALLOWED_TO_CONNECT: u32 = 1;
    let mut text = format!("outgate refused {target}: {reason}");
    if matches!(
        reason,
        Reason::HostNotAllowed
            | Reason::PortNotAllowed
            | Reason::IpLiteralNotAllowed
            | Reason::ProtocolNotAllowed
    ) {
        text += &format!("; the operator can add --allow-raw {target}");
    }
    let string = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let code = HOST_NOT_ALLOWED_TO_CONNECT.to_be_bytes();
    let language = string(b"");
    let payload = [&[DISCONNECT][..], &code, &string(text.as_bytes()), &language].concat();
    // At least four bytes, and the packet with its two lengths must fill blocks of eight.
    let padding = (payload.len() + 9).next_multiple_of(8) - payload.len() - 5;
    let packet = [vec![padding as u8], payload, vec![0; padding]].concat();
    [crate::wire::SSH_REFUSAL_BANNER.to_vec(), string(&packet)].concat()
}

/// RFC 9209 §2.3.
fn error_type(reason: Reason) -> &'static str {
    match reason {
        _ if reason.is_address() => "destination_ip_prohibited",
        Reason::RequestInvalid | Reason::HostInvalid | Reason::ClientTimeout | Reason::RequestTooLarge => {
            "http_request_error"
        }
        _ if reason.verdict() == Verdict::Deny => "http_request_denied",
        Reason::DnsFailed => "dns_error",
        Reason::UpstreamFailed | Reason::ParentFailed | Reason::ParentGaveUp | Reason::ParentChanged => {
            "destination_unavailable"
        }
        Reason::ParentRefused => "http_request_denied",
        Reason::UpstreamTimeout => "connection_timeout",
        Reason::UpstreamInvalid => "http_protocol_error",
        Reason::UpstreamUnreadable => "http_response_content_coding",
        Reason::UpstreamTlsFailed => "tls_protocol_error",
        Reason::UpstreamUntrusted => "tls_certificate_error",
        Reason::UpstreamReset => "connection_terminated",
        Reason::IdleTimeout => "http_response_timeout",
        _ => "proxy_internal_error",
    }
}

/// For a person or an agent. It names no resolved address and no rule.
fn explain(denial: &Denial, target: Option<&Target>) -> String {
    let reason = denial.reason;
    let (what, kind) = match reason.status() {
        400 | 408 | 431 => ("refused", "The fault is in the request, so sending it again will not help."),
        ..500 => ("refused", "This is the sandbox's network policy, not an outage."),
        _ if reason == Reason::ParentRefused => ("could not serve", "Trying again is unlikely to help."),
        _ => (
            "could not serve",
            "This is a failure, not a refusal by policy. It may pass if you try again later.",
        ),
    };
    let mut text = String::with_capacity(320);
    // Writing to a `String` cannot fail.
    let _ = match target {
        Some(target) => writeln!(text, "outgate {what} the request for {target}: {reason}"),
        None => writeln!(text, "outgate {what} the request: {reason}"),
    };
    let (why, remedy) = reason.limit().map_or_else(|| advice(reason), limit_advice);
    for sentence in [why, &denial.detail, kind, remedy] {
        if !sentence.is_empty() {
            text.extend([sentence, "\n"]);
        }
    }
    text
}

/// What happened, and what to do about it.
fn advice(reason: Reason) -> (&'static str, &'static str) {
    const NEW_RUN: &str = "Ask the operator for the proxy URL of a live run.";
    const EXCEPTION: &str = "If the task needs this host, ask the operator for an exception for it.";
    const TELL: &str = "If it goes on, tell the operator.";
    match reason {
        Reason::RequestInvalid => ("The request is not one that a proxy can pass on.", ""),
        Reason::HostInvalid => {
            ("The target is not a valid host and port. A user name or password may not stand in it.", "")
        }
        Reason::ClientTimeout => ("The request did not arrive in time.", ""),
        Reason::RequestTooLarge => ("The request's head is too large.", ""),
        Reason::AuthRequired => {
            ("This proxy needs a run's token, as in http://RUN:TOKEN@proxy:8888.", NEW_RUN)
        }
        Reason::AuthFailed => ("The run or the token in the proxy URL is wrong.", NEW_RUN),
        Reason::RunEnded => ("This run has been stopped, or its time is up.", NEW_RUN),
        Reason::ClientUnknown => (
            "No environment serves this client.",
            "Ask the operator to add its address to an environment's `clients`.",
        ),
        Reason::ClientBound => ("This client's address has just been bound to a run.", "Connect again."),
        Reason::ProofPending => (
            "This pod has not proven its boundary yet.",
            "Let `outgate run join` finish before the job starts.",
        ),
        Reason::EnvironmentSuspended => ("This environment is suspended.", "Ask the operator to resume it."),
        Reason::HostNotAllowed => (
            "This host is not on the allow-list.",
            "If the task needs it, ask the operator to allow this host.",
        ),
        Reason::HostDenied => {
            ("This host is on the deny-list.", "If the task needs it, ask the operator why it is denied.")
        }
        Reason::PortNotAllowed => (
            "This port is not allowed for this host.",
            "If the task needs it, ask the operator to allow this host and port.",
        ),
        Reason::IpLiteralNotAllowed => (
            "Hosts are allowed by name, and this is an address.",
            "Use the host's name, or ask the operator to allow this address.",
        ),
        Reason::ApprovalDenied => ("The operator was asked about this host, and said no.", ""),
        Reason::ApprovalTimeout => (
            "The operator was asked about this host, and has not answered.",
            "If the task needs it, try again, which asks again.",
        ),
        Reason::ExceptionExpired => {
            ("The exception for this host has expired.", "Ask the operator to renew it.")
        }
        Reason::AddressMetadata | Reason::AddressSelf | Reason::AddressBlocked => (
            "This host leads to an address that a sandbox may not reach.",
            "If the task needs this service, ask the operator for another way to it.",
        ),
        _ if reason.is_address() => {
            ("This host leads to an address that is not on the public internet.", EXCEPTION)
        }
        Reason::HostMismatch => (
            "Inside a tunnel, each request's Host must be the host of the CONNECT.",
            "Open a tunnel for each host; the operator must allow each one.",
        ),
        Reason::ProtocolNotAllowed => (
            "A tunnel may carry only TLS or HTTP.",
            "For another protocol, ask the operator for a rule with `raw: true`.",
        ),
        Reason::RequestNotAllowed => (
            "Only some requests are allowed on this host, and this is not one.",
            "If the task needs it, ask the operator to allow it.",
        ),
        Reason::BackgroundCall => (
            "This is not allowed, and the policy takes it for a call that the program can do without.",
            "If the task needs it, ask the operator to allow it.",
        ),
        Reason::ForeignCredential => (
            "On this host, only the credential that the operator provides may be used.",
            "Send the stand-in that the sandbox was given, or ask the operator for it.",
        ),
        Reason::PackageTooNew => {
            ("Only packages that are old enough may come in.", "An older version may do.")
        }
        Reason::PackageDenied => ("This package may not come in.", "Another version or package may do."),
        Reason::DnsFailed => ("The name did not resolve.", "Check its spelling."),
        Reason::UpstreamFailed => ("The origin did not accept the connection.", ""),
        Reason::UpstreamInvalid => ("The origin's answer was not valid HTTP.", ""),
        Reason::UpstreamUnreadable => {
            ("The origin's answer was in a form that the proxy cannot check.", TELL)
        }
        Reason::UpstreamTimeout | Reason::IdleTimeout => ("The origin did not answer in time.", ""),
        Reason::UpstreamReset => ("The origin closed the connection before it answered.", ""),
        Reason::UpstreamTlsFailed => ("The TLS handshake with the origin failed.", TELL),
        Reason::UpstreamUntrusted => (
            "The origin's certificate could not be verified.",
            "If a private authority issued it, ask the operator to add that to `tls.trust`.",
        ),
        Reason::ParentFailed => ("The parent proxy that outgate goes through did not answer properly.", TELL),
        Reason::ParentRefused => (
            "outgate allows this, but the parent proxy that it goes through refused it.",
            "Tell the operator, who finds the likely cause among outgate's messages.",
        ),
        Reason::ParentGaveUp => {
            ("The parent proxy that outgate goes through could not reach the origin.", "")
        }
        Reason::ParentChanged => ("The way to this host has just been changed.", "Connect again."),
        Reason::CredentialUnavailable => ("The proxy could not get the credential for this host.", TELL),
        Reason::LogUnavailable => ("The proxy cannot write its log, and nothing may leave unrecorded.", TELL),
        Reason::Shutdown => ("The proxy is shutting down.", ""),
        _ => ("", TELL),
    }
}

fn limit_advice(limit: Limit) -> (&'static str, &'static str) {
    const RAISE: &str = "If the task needs more, ask the operator to raise that limit.";
    match limit {
        Limit::Connections => ("The `connections` limit is reached. Close some, and try again.", RAISE),
        Limit::RequestsPerSecond => {
            ("The `requests_per_second` limit is reached. Slow down, and try again.", RAISE)
        }
        Limit::Log => ("The `log` limit is used up.", RAISE),
        Limit::Upload => ("The `upload` budget is used up.", RAISE),
        Limit::UploadPerHost => ("The `upload_per_host` budget for this host is used up.", RAISE),
        Limit::Download => ("The `download` budget is used up.", RAISE),
        Limit::Misses => {
            ("The `misses` budget, for queries and for paths that name no file, is used up.", RAISE)
        }
        Limit::Questions => {
            ("Too many of this run's questions wait for the operator.", "Try again once some are answered.")
        }
        Limit::Descriptors => {
            ("The proxy has reached its limit on open files (`descriptors`). Try again.", RAISE)
        }
    }
}
