//! Opening the sealed token that a request brings, and having those in its reply sealed.

use async_trait::async_trait;
use percent_encoding::percent_decode_str;

use super::case::{Case, RequestJudge};
use crate::policy::Denial;
use crate::policy::inspect::Ruling;
use crate::proxy::inspect::filters::ask_for_a_readable_reply;
use crate::proxy::inspect::tokens::{IssuedToken, Kind, Sealer};
use crate::wire::git::Service;
use crate::wire::path;

pub struct Tokens;

#[async_trait]
impl RequestJudge for Tokens {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Some((kind, issues_tokens)) = tokens_of(case) else { return Ok(()) };
        if issues_tokens {
            // Only a whole document can be sealed.
            case.head.headers.remove("range");
            case.filters.push(Sealer { kind, run: case.asker.run.clone(), host: case.asker.host.clone() });
        }
        ask_for_a_readable_reply(&mut case.head.headers);
        let token = IssuedToken::in_request(case.sent.headers, case.asker.run);
        case.token = token.filter(|token| token.is_for(kind, case.asker.host));
        Ok(())
    }
}

/// The kind of token that the request can take, and whether its reply issues some that the sandbox may not have.
fn tokens_of(case: &Case<'_, '_>) -> Option<(Kind, bool)> {
    let keeps_tokens = case.inspection.credential.is_some() || case.inspection.is_strict();
    match case.ruling {
        Ruling::Git { endpoint, .. }
            if keeps_tokens && matches!(endpoint.service, Service::LfsBatch | Service::Lfs(_)) =>
        {
            Some((Kind::Lfs, endpoint.service == Service::LfsBatch))
        }
        _ if case.inspection.is_container_registry() => {
            Some((Kind::Registry, keeps_tokens && is_login(case.sent.target)))
        }
        _ => None,
    }
}

/// Registries name their login `/token`, `/v2/auth`, `/proxy_auth` and the like.
fn is_login(target: &str) -> bool {
    let path = percent_decode_str(path::split(target).0).decode_utf8_lossy().to_ascii_lowercase();
    let path = path.split(';').next().unwrap_or_default().trim_end_matches('/');
    path.ends_with("token") || path.ends_with("auth")
}
