//! Taking the client's own credentials out of a request that will carry the entry's.

use async_trait::async_trait;

use super::case::{Case, RequestJudge};
use crate::policy::Denial;
use crate::proxy::inspect::filters::DropCookies;

pub struct OwnCredentials;

#[async_trait]
impl RequestJudge for OwnCredentials {
    async fn judge(&self, case: &mut Case<'_, '_>) -> Result<(), Denial> {
        let Some(credential) = &case.inspection.credential else { return Ok(()) };
        case.head.headers.retain(|name| !credential.is_key_field(name));
        // A session cookie is a credential too, but SDKs return cookies unasked, so it is dropped and not refused.
        case.head.headers.remove("cookie");
        case.filters.push(DropCookies);
        Ok(())
    }
}
