//! Noting where a container registry sends its clients to log in.

use std::sync::Arc;

use async_trait::async_trait;
use url::Url;

use super::Filter;
use crate::net::http::Response;
use crate::proxy::inspect::tokens::NamedLogin;
use crate::state::Account;
use crate::wire::{Host, Reason};

pub struct NoteLogin {
    pub account: Arc<Account>,
    pub registry: Host,
}

#[async_trait]
impl Filter for NoteLogin {
    async fn apply(self: Box<Self>, Response { head, .. }: &mut Response<'_>) -> Result<(), Reason> {
        for realm in head.headers.all("www-authenticate").filter_map(realm_of) {
            let login = realm.host_str().unwrap_or_default();
            self.account.issued.remember(NamedLogin { registry: &self.registry, login });
        }
        Ok(())
    }
}

fn realm_of(challenge: &[u8]) -> Option<Url> {
    let challenge = str::from_utf8(challenge).ok()?.to_ascii_lowercase();
    let (_, realm) = challenge.split_once("realm=")?;
    Url::parse(realm.trim_start_matches('"').split(['"', ',']).next()?).ok()
}
