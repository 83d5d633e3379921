//! Judging a request on an inspected host, with as much of its body as that takes, and making it fit to send.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::body::{Preview, read_json};
use super::download::PendingDownload;
use super::git;
use super::reply::Reply;
use super::tokens::{IssuedToken, Kind, Sealer};
use crate::policy::inspect::{
    Credential, GraphqlRules, Inspection, ModelBody, Request, Ruling, Strictly, keep_parameters,
};
use crate::policy::{Denial, Limits};
use crate::state::{Account, Budgets};
use crate::wire::git::{Access, Service};
use crate::wire::http::{Headers, RequestHead};
use crate::wire::{Host, RunId, path};

/// As much as the providers take.
const MAX_MODEL_BODY: usize = 32 << 20;
const MAX_GRAPHQL_BODY: usize = 4 << 20;

/// Who asks which host.
pub struct Asker<'a> {
    pub run: &'a RunId,
    pub account: &'a Arc<Account>,
    pub limits: &'a Limits,
    pub host: &'a Host,
}

/// What the request rules found.
pub struct Screened {
    pub rule: Arc<str>,
    pub repository: Option<String>,
    pub writes: bool,
    /// It goes up in place of the entry's credential.
    pub token: Option<IssuedToken>,
}

/// `sent` is the request as the client sent it, and `head` becomes what the origin gets, without a credential.
pub async fn screen(
    inspection: &Inspection,
    sent: &Request<'_>,
    head: &mut RequestHead,
    body: &mut impl Preview,
    asker: &Asker<'_>,
    reply: &mut Reply,
) -> Result<Screened, Denial> {
    let ruling = inspection.judge(sent)?;
    limit_upgrade(&mut head.headers, matches!(ruling, Ruling::Allowed { websocket: true, .. }));
    let keeps_tokens = inspection.credential.is_some() || inspection.is_strict();
    let mut tokens =
        inspection.is_container_registry().then(|| (Kind::Registry, keeps_tokens && is_login(sent.target)));
    match inspection.strictly(sent, &ruling) {
        Some(Strictly::Model(shape)) => {
            head.target = keep_parameters(sent.target, ModelBody::PARAMETERS).0;
            let place = read_json(head, body, MAX_MODEL_BODY, asker.account).await;
            let place = place.and_then(|place| shape.check(body.seen()).map(|()| place));
            reply.filters().body_place = Some(place.map_err(|denial| shape.in_own_form(denial))?);
        }
        Some(Strictly::Download(download)) => {
            let misses = Budgets::of_misses(asker.limits);
            reply.filters().download =
                Some(PendingDownload::begin(&download, head, asker.host, asker.account, &misses).await?);
        }
        None => {}
    }

    let (rule, repository, writes) = match ruling {
        Ruling::Allowed { rule, only_reads, .. } => (rule.clone(), None, !only_reads),
        Ruling::Git { rules, endpoint } => {
            let (rule, access) = git::screen(rules, &endpoint, &mut head.headers, body).await?;
            if let (Service::LfsBatch | Service::Lfs(_), true) = (endpoint.service, keeps_tokens) {
                tokens = Some((Kind::Lfs, endpoint.service == Service::LfsBatch));
            }
            (rule, Some(endpoint.repository), access == Access::Push)
        }
        Ruling::Graphql(rules) => {
            let place = read_json(head, body, MAX_GRAPHQL_BODY, asker.account).await;
            let checked = place.and_then(|place| Ok((place, rules.check_body(body.seen())?)));
            let (place, writes) = checked.map_err(GraphqlRules::in_own_form)?;
            reply.filters().body_place = Some(place);
            (rules.source.clone(), None, writes)
        }
    };

    if let Some(credential) = &inspection.credential {
        remove_credentials(&mut head.headers, credential);
        reply.filters().drops_cookies = true;
    }
    if let Some((kind, true)) = tokens {
        reply.filters().sealer = Some(Sealer { kind, run: asker.run.clone(), host: asker.host.clone() });
    }
    if inspection.credential.is_some() || tokens.is_some() {
        ask_for_a_readable_reply(&mut head.headers);
    }
    let token = tokens.and_then(|(kind, _)| {
        IssuedToken::in_request(sent.headers, asker.run).filter(|token| token.is_for(kind, asker.host))
    });
    Ok(Screened { rule, repository, writes, token })
}

/// Registries name their login `/token`, `/v2/auth`, `/proxy_auth` and the like.
fn is_login(target: &str) -> bool {
    let path = percent_decode_str(path::split(target).0).decode_utf8_lossy().to_ascii_lowercase();
    let path = path.split(';').next().unwrap_or_default().trim_end_matches('/');
    path.ends_with("token") || path.ends_with("auth")
}

/// What follows an upgrade is not judged, so the origin is offered an allowed WebSocket and nothing else.
fn limit_upgrade(headers: &mut Headers, websocket: bool) {
    if !headers.contains("upgrade") {
        return;
    }
    headers.remove("upgrade");
    if websocket {
        headers.push("Upgrade", b"websocket");
    } else {
        headers.remove("connection");
    }
}

/// A session cookie is a credential too, but SDKs return cookies unasked, so it is dropped and not refused.
fn remove_credentials(headers: &mut Headers, credential: &Credential) {
    let names = headers.iter().map(|(name, _)| name).filter(|name| credential.is_key_field(name));
    for name in names.map(|name| String::from_utf8_lossy(name).into_owned()).collect::<Vec<_>>() {
        headers.remove(&name);
    }
    headers.remove("cookie");
}

/// The client must not choose a compression in which a secret would pass unseen.
fn ask_for_a_readable_reply(headers: &mut Headers) {
    let may_pack = headers.accepts_gzip() && !headers.contains("range");
    headers.set("Accept-Encoding", if may_pack { b"gzip" } else { b"identity" });
    headers.remove("sec-websocket-extensions");
    for name in ["grpc-accept-encoding", "connect-accept-encoding"] {
        if headers.contains(name) {
            headers.set(name, b"identity");
        }
    }
}
