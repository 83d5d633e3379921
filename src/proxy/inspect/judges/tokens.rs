//! Opening the sealed token that a request brings, and having those in its reply sealed.

use async_trait::async_trait;

use super::case::{Case, RequestJudge};
use crate::policy::Denial;
use crate::policy::inspect::{RegistryPath, Ruling};
use crate::proxy::inspect::filters::{NoteLogin, ask_for_a_readable_reply};
use crate::proxy::inspect::tokens::{Audience, IssuedToken, Issuer, NamedLogin, Sealer, fingerprint};
use crate::wire::git::Service;
use crate::wire::{Reason, path, spelling};

pub struct Tokens;

#[async_trait]
impl RequestJudge for Tokens {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let registry_path = case.inspection.registry_path(case.sent.target);
        if registry_path.is_some() {
            case.filters
                .push(NoteLogin { account: case.asker.account.clone(), registry: case.asker.host.clone() });
        }
        if let Some(sealer) = sealer_for(case, registry_path) {
            // Only a whole document can be sealed.
            if sealer.is_expected {
                case.head.headers.remove("range");
            }
            ask_for_a_readable_reply(&mut case.head.headers);
            case.filters.push(sealer);
        }
        let Some(token) = IssuedToken::in_request(case.sent.headers, case.asker.run) else { return Ok(()) };
        if opens(&token.audience, case, registry_path.is_some()) {
            case.token = Some(token);
        } else if matches!(token.audience, Audience::Registry { .. })
            && registry_path == Some(RegistryPath::Content)
        {
            return Err(Denial::new(
                Reason::ForeignCredential,
                "This token is not for this registry. If the registry logs in at another host, the operator must give \
                 both entries the same `credential`, or neither one.",
            ));
        }
        Ok(())
    }
}

/// `None` unless the reply may issue tokens that the sandbox may not have.
fn sealer_for(case: &Case<'_, '_>, registry_path: Option<RegistryPath>) -> Option<Sealer> {
    let credential = case.inspection.credential.as_ref();
    if credential.is_none() && !case.inspection.is_strict() {
        return None;
    }
    let (issuer, is_expected) = match (case.ruling, registry_path) {
        (Ruling::Git { endpoint, .. }, _) if endpoint.service == Service::LfsBatch => (Issuer::Lfs, true),
        (_, Some(path @ (RegistryPath::Login | RegistryPath::Unknown))) => {
            (Issuer::Registry { credential: credential.map(fingerprint) }, path == RegistryPath::Login)
        }
        _ => return None,
    };
    Some(Sealer { issuer, is_expected, run: case.asker.run.clone(), host: case.asker.host.to_string() })
}

fn opens(audience: &Audience, case: &Case<'_, '_>, is_registry: bool) -> bool {
    let here = case.asker.host.to_string();
    match audience {
        Audience::Transfer { host, path } => {
            *host == here && *path == spelling::canonical(path::split(case.sent.target).0)
        }
        // Any registry could name another's login, so its word alone is not enough.
        Audience::Registry { login, credential } => {
            let is_named =
                || case.asker.account.issued.knows(NamedLogin { registry: case.asker.host, login });
            is_registry
                && *credential == case.inspection.credential.as_ref().map(fingerprint)
                && (*login == here || is_named())
        }
    }
}
