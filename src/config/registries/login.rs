//! The logins that a user's settings have for registries. outgate adds them to requests, so the sandbox needs none.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;
use zeroize::Zeroizing;

use super::document::{Kind, target_of};
use super::settings::{Settings, Syntax};
use crate::policy::inspect::{CredentialSpec, HeldSecret, SecretPlace, Source};
use crate::wire::Target;

#[derive(Clone)]
pub struct Login {
    pub target: Target,
    /// It is for everything below this path, which has no final slash.
    pub path: String,
    secret: Secret,
    /// Cargo asks a private registry for nothing unless this variable holds a token.
    variable: Option<String>,
}

#[derive(Clone)]
struct Secret {
    /// This stands before it in the `Authorization` field.
    scheme: &'static str,
    text: Arc<Zeroizing<String>>,
}

pub struct Logins {
    kind: Kind,
    pub all: Vec<Login>,
}

impl Logins {
    pub fn of(settings: &Settings) -> Self {
        let mut all: Vec<_> = settings.texts(Syntax::Netrc).flat_map(in_netrc).collect();
        match settings.kind {
            Kind::Npm => all.extend(in_npmrc(settings)),
            Kind::Cargo => all.extend(of_cargo(settings)),
            Kind::Pypi | Kind::Apt => {}
        }
        all.extend(settings.index_urls().iter().filter_map(in_url));
        Self { kind: settings.kind, all }
    }

    pub fn none(kind: Kind) -> Self {
        Self { kind, all: Vec::new() }
    }

    /// Gives the login with the closest path above `base`, or else one for a path below it, as an index often is.
    pub fn find(&self, target: &Target, base: &str) -> Option<&Login> {
        let mut own = self.all.iter().filter(|login| login.target == *target);
        let above =
            own.clone().filter(|login| is_within(base, &login.path)).max_by_key(|login| login.path.len());
        above.or_else(|| own.find(|login| is_within(&login.path, base)))
    }

    /// Fills in where the secret is, and its form unless `written` has one.
    pub fn credential(&self, target: &Target, base: &str, written: CredentialSpec) -> CredentialSpec {
        let login = self.find(target, base);
        let place =
            SecretPlace::Settings { manager: self.kind.manager(), registry: format!("{target}{base}") };
        let form = login
            .filter(|_| written.basic.is_none())
            .map(|login| format!("{}{{secret}}", login.secret.scheme));
        CredentialSpec {
            from: Some(Source::Held(HeldSecret {
                place,
                text: login.map(|login| login.secret.text.clone()),
            })),
            value: written.value.or(form),
            variable: written.variable.or(login.and_then(|login| login.variable.clone())),
            ..written
        }
    }
}

impl Login {
    /// A login never travels in the clear.
    fn new(url: &Url, secret: Secret) -> Option<Self> {
        let target = target_of(url).filter(|_| url.scheme() == "https" && !secret.text.is_empty())?;
        Some(Self { target, path: url.path().trim_end_matches('/').into(), secret, variable: None })
    }
}

impl Secret {
    fn new(scheme: &'static str, text: &str) -> Self {
        Self { scheme, text: Arc::new(Zeroizing::new(text.into())) }
    }

    fn basic(user: &[u8], password: &[u8]) -> Self {
        Self::new("Basic ", &STANDARD.encode([user, b":", password].concat()))
    }
}

pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn in_url(url: &Url) -> Option<Login> {
    let [user, password] = [url.username(), url.password().unwrap_or_default()]
        .map(|part| Vec::from_iter(percent_decode_str(part)));
    Login::new(url, Secret::basic(&user, &password)).filter(|_| !user.is_empty() || !password.is_empty())
}

fn in_npmrc(settings: &Settings) -> Vec<Login> {
    let npmrc = settings.npmrc(Syntax::Pnpm);
    let login = |(key, value): (&String, &String)| {
        let (place, name) = key.rsplit_once(':').filter(|_| key.starts_with("//"))?;
        let secret = match name {
            "_authToken" => Secret::new("Bearer ", value),
            "_auth" => Secret::new("Basic ", value),
            "_password" => Secret::basic(
                npmrc.get(&format!("{place}:username"))?.as_bytes(),
                &STANDARD.decode(value).ok()?,
            ),
            _ => return None,
        };
        Login::new(&Url::parse(&format!("https:{place}")).ok()?, secret)
    };
    let mut logins: Vec<_> = npmrc.iter().filter_map(login).collect();
    // npm prefers a token, and the last of equal paths is taken.
    logins.sort_by_key(|login| login.secret.scheme == "Bearer ");
    logins
}

fn of_cargo(settings: &Settings) -> Vec<Login> {
    let tokens = settings.cargo_values("registries", "token");
    let login = |(name, index): (String, String)| {
        let login = Login::new(&Url::parse(&index).ok()?, Secret::new("", tokens.get(&name)?))?;
        Some(Login { variable: Some(format!("CARGO_REGISTRIES_{name}_TOKEN")), ..login })
    };
    settings.cargo_indexes().into_iter().filter_map(login).collect()
}

/// A `default` entry is left out, since it would go to every registry. apt lets a machine have a scheme and a path.
fn in_netrc(text: &str) -> Vec<Login> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
    let mut entries: Vec<[Option<&str>; 3]> = Vec::new();
    while let Some(key) = words.next() {
        match (key, entries.last_mut()) {
            ("machine", _) => entries.push([words.next(), None, None]),
            ("default", _) => entries.push([None; 3]),
            ("login", Some([_, user, _])) => *user = words.next(),
            ("password", Some([_, _, password])) => *password = words.next(),
            _ => {}
        }
    }
    let login = |[machine, user, password]: [Option<&str>; 3]| {
        let url = Url::parse(&format!("https://{}", machine?.trim_start_matches("https://"))).ok()?;
        Login::new(&url, Secret::basic(user.unwrap_or_default().as_bytes(), password?.as_bytes()))
    };
    entries.into_iter().rev().filter_map(login).collect()
}
