//! Who a request comes from, and whether it may be served. No I/O.
//!
//! The page sends its token in a field that it sets itself. There is no cookie: a browser would send one to
//! every port of the host, and so to a server that a sandbox has published there.

use std::collections::VecDeque;

use hyper::header::{HOST, ORIGIN};
use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use crate::audit::Actor;
use crate::config::console::{NamedToken, Role};
use crate::server::http::bearer;
use crate::store::{Token, TokenHash};
use crate::wire::{Host, Target};

/// At most this many unused links are kept, and as many sessions. Past this, the oldest ends.
const MAX_KEPT: usize = 64;

pub(super) type Refusal = (StatusCode, &'static str);

pub(super) struct Viewer {
    pub name: Actor,
    pub role: Role,
}

/// The one-time logins of a console on loopback, and the sessions that they have opened.
pub(super) struct Logins {
    /// Every session acts as the user who runs outgate, since whoever has a link got it from that user.
    user: Actor,
    links: Mutex<VecDeque<TokenHash>>,
    sessions: Mutex<VecDeque<TokenHash>>,
}

impl Logins {
    pub fn new(user: Actor) -> Self {
        Self { user, links: Mutex::default(), sessions: Mutex::default() }
    }

    pub fn new_code(&self) -> Token {
        issue(&self.links)
    }

    /// Trades a link's code for a session's token, once.
    pub fn redeem(&self, code: &str) -> Option<Token> {
        let code = TokenHash::of(code);
        let mut links = self.links.lock();
        let position = links.iter().position(|link| link.is(code.as_str()))?;
        links.remove(position).map(|_| issue(&self.sessions))
    }

    fn viewer(&self, token: &TokenHash) -> Option<Viewer> {
        let is_open = self.sessions.lock().iter().any(|session| session.is(token.as_str()));
        is_open.then(|| Viewer { name: self.user.clone(), role: Role::Operator })
    }
}

/// Refuses a name that was made to lead to loopback, and a request that another site's page has made.
pub(super) fn check_site(fields: &HeaderMap, is_local: bool, is_page: bool) -> Result<(), Refusal> {
    let text = |name| fields.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = text(HOST.as_str()).unwrap_or_default();
    let is_loopback = |target: Target| match target.host {
        Host::Address(address) => address.is_loopback(),
        Host::Name(name) => name.as_str() == "localhost",
    };
    if is_local && !Target::parse(host, Some(80)).is_ok_and(is_loopback) {
        return Err((StatusCode::FORBIDDEN, "this console answers only as localhost or a loopback address"));
    }
    let is_own = match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        // A reverse proxy may rewrite Host, so the browser's own Sec-Fetch-Site counts first.
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, authority)| authority == host),
        (None, None) => true,
    };
    // The page holds no data, and links to it are meant to be shared.
    if is_own || is_page {
        Ok(())
    } else {
        Err((StatusCode::FORBIDDEN, "another site's page may not use the console"))
    }
}

pub(super) fn identify(
    fields: &HeaderMap,
    tokens: &[NamedToken],
    logins: Option<&Logins>,
) -> Result<Viewer, Refusal> {
    let token =
        bearer(fields).ok_or((StatusCode::UNAUTHORIZED, "send a token, as `Authorization: Bearer TOKEN`"))?;
    let token = TokenHash::of(token);
    let named = tokens.iter().find(|named| token.is(&named.sha256));
    let named = named.map(|NamedToken { name, role, .. }| Viewer { name: Actor::named(name), role: *role });
    named
        .or_else(|| logins?.viewer(&token))
        .ok_or((StatusCode::UNAUTHORIZED, "this console knows no such token"))
}

fn issue(kept: &Mutex<VecDeque<TokenHash>>) -> Token {
    let token = Token::generate();
    let mut kept = kept.lock();
    if kept.len() >= MAX_KEPT {
        kept.pop_front();
    }
    kept.push_back(token.hash());
    token
}
