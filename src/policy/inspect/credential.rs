//! A host's credential: where its secret goes in a request, and what counts as someone else's.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::request::{Request, is_one_of};
use super::spec::{CredentialSpec, HeldSecret, Problems, SecretPlace, Source};
use crate::wire::path;

pub const DEFAULT_STAND_IN: &str = "outgate-stand-in";
/// Begins a token that an origin has issued, in the form in which the sandbox holds it.
pub const SEALED: &str = "outgate-sealed.";
pub(super) const PLACEHOLDER: &str = "{secret}";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Header fields that carry a key. `docs/reference/inspection.md` lists them.
pub const KEY_FIELDS: &[&str] = &[
    "authorization",
    "x-authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-api-token",
    "x-auth-token",
    "x-auth-key",
    "x-access-token",
    "x-goog-api-key",
    "x-amz-security-token",
    "ocp-apim-subscription-key",
    "private-token",
    "job-token",
    "deploy-token",
    "x-jfrog-art-api",
    "x-nuget-apikey",
    "x-vault-token",
];

/// Query parameters that carry a key. `docs/reference/inspection.md` lists them.
pub const KEY_PARAMETERS: &[&str] = &[
    "key",
    "api_key",
    "apikey",
    "x-api-key",
    "token",
    "access_token",
    "auth_token",
    "oauth_token",
    "bearer_token",
    "private_token",
    "job_token",
    "authorization",
    "client_secret",
    "password",
    "subscription-key",
    "sig",
    "signature",
    "x-amz-signature",
    "x-goog-signature",
];

/// Fields that frame or route a request, or that outgate removes.
const RESERVED_FIELDS: &[&str] = &[
    "host",
    "connection",
    "keep-alive",
    "content-length",
    "content-type",
    "content-encoding",
    "transfer-encoding",
    "te",
    "trailer",
    "upgrade",
    "expect",
    "cookie",
    "proxy-authorization",
];

/// How a secret is brokered. It does not hold the secret.
#[derive(Clone, Debug)]
pub struct Credential {
    /// The sandbox's variable that holds the stand-in.
    pub variable: Option<String>,
    pub stand_in: String,
    pub from: Source,
    /// The field's name, in lower case.
    pub header: String,
    pub form: Form,
    /// How long a command may take.
    pub timeout: Duration,
}

/// How the secret is written in its field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Template { before: String, after: String },
    Basic { user: String },
}

impl Credential {
    pub(super) fn new(spec: CredentialSpec, problems: &mut Problems) -> Option<Self> {
        let header = spec.header.as_deref().unwrap_or("authorization").to_ascii_lowercase();
        if !is_made_of(&header, b"-_.") {
            problems.add("credential.header", "write a field's name alone, such as x-api-key");
        } else if RESERVED_FIELDS.contains(&header.as_str()) {
            problems.add("credential.header", format_args!("{header} cannot carry a credential"));
        }
        let form = Form::new(&header, spec.value, spec.basic, problems);

        let stand_in = spec.stand_in.unwrap_or_else(|| DEFAULT_STAND_IN.into());
        if stand_in.is_empty() || !stand_in.bytes().all(|byte| byte.is_ascii_graphic()) {
            problems.add("credential.stand_in", "a stand-in is printable ASCII without spaces");
        }
        if spec.variable.as_deref().is_some_and(|name| !is_variable(name)) {
            problems.add("credential.variable", "write a variable's name, such as API_KEY");
        }
        match (&spec.from, spec.timeout) {
            (_, Some(Duration::ZERO)) => problems.add("credential.timeout", "it must be more than zero"),
            (Some(Source::Env(_) | Source::File(_) | Source::Held(_)), Some(_)) => {
                problems.add("credential.timeout", "only `from: {command: …}` has a timeout");
            }
            _ => {}
        }
        let from = check_source(spec.from).map_err(|message| problems.add("credential.from", message)).ok();
        let timeout = spec.timeout.unwrap_or(DEFAULT_TIMEOUT);
        Some(Self { variable: spec.variable, stand_in, from: from?, header, form: form?, timeout })
    }

    /// Whether a field of this name may hold a key. None of them reaches the origin as it was sent.
    pub fn is_key_field(&self, name: &[u8]) -> bool {
        is_one_of(name, KEY_FIELDS) || is_one_of(name, &[&self.header])
    }

    pub(super) fn sends_the_same_as(&self, other: &Self) -> bool {
        (&self.from, &self.header, &self.form) == (&other.from, &other.header, &other.form)
    }

    /// Whether the request brings a key other than the stand-in.
    pub(super) fn finds_foreign(&self, request: &Request<'_>) -> bool {
        let in_field = |(name, value): (&[u8], &[u8])| self.is_key_field(name) && !self.is_stand_in(value);
        // Browsers cannot set fields on a WebSocket, so some APIs take `…api-key.KEY` as a subprotocol.
        let in_protocol = |protocol: &[u8]| {
            let protocol = String::from_utf8_lossy(protocol).to_ascii_lowercase();
            protocol.contains("api-key.") || protocol.contains("bearer")
        };
        let in_query = path::parameters(request.query()).any(|(name, value)| {
            is_one_of(&name, KEY_PARAMETERS) && !value.is_empty() && *value != *self.stand_in.as_bytes()
        });
        request.headers.iter().any(in_field)
            || request.headers.list("sec-websocket-protocol").any(in_protocol)
            || (in_query && !request.is_own_link)
    }

    /// Clients wrap one variable in different ways. The wrapping is dropped with the field.
    fn is_stand_in(&self, value: &[u8]) -> bool {
        let Ok(value) = str::from_utf8(value.trim_ascii()) else { return false };
        if let Form::Template { before, after } = &self.form
            && value.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)) == Some(&self.stand_in)
        {
            return true;
        }
        match value.split_once(' ').map(|(scheme, rest)| (scheme, rest.trim_start())) {
            None => value.is_empty() || value == self.stand_in,
            Some((_, rest)) if rest == self.stand_in || rest.starts_with(SEALED) => true,
            Some((scheme, rest)) => scheme.eq_ignore_ascii_case("basic") && self.is_basic_stand_in(rest),
        }
    }

    /// Forges take a token as the password, or as the user with no password or a fixed one.
    fn is_basic_stand_in(&self, encoded: &str) -> bool {
        let pair = STANDARD.decode(encoded).ok().and_then(|pair| String::from_utf8(pair).ok());
        pair.as_deref().and_then(|pair| pair.split_once(':')).is_some_and(|(user, password)| {
            password == self.stand_in || (user == self.stand_in && matches!(password, "" | "x-oauth-basic"))
        })
    }
}

impl Form {
    fn new(
        header: &str,
        value: Option<String>,
        basic: Option<String>,
        problems: &mut Problems,
    ) -> Option<Self> {
        let (key, message) = match (value, basic) {
            (Some(_), Some(_)) => ("credential.basic", "give `value` or `basic`, not both"),
            (None, Some(user))
                if user.contains(|character: char| character == ':' || character.is_control()) =>
            {
                ("credential.basic", "write the user name alone; the secret is the password")
            }
            (None, Some(user)) => return Some(Self::Basic { user }),
            (None, None) => {
                let before = if header == "authorization" { "Bearer " } else { "" };
                return Some(Self::Template { before: before.into(), after: String::new() });
            }
            (Some(value), None) if value.contains(char::is_control) => {
                ("credential.value", "a field's value may not have a line break or a control character")
            }
            (Some(value), None) => match value.trim().split_once(PLACEHOLDER) {
                Some((before, after)) if !after.contains(PLACEHOLDER) => {
                    return Some(Self::Template { before: before.into(), after: after.into() });
                }
                _ => (
                    "credential.value",
                    "it must have {secret} once, as in 'Bearer {secret}'; the secret itself comes by `from`",
                ),
            },
        };
        problems.add(key, message);
        None
    }
}

impl Source {
    pub fn passed_variable(&self) -> Option<&str> {
        match self {
            Self::Held(HeldSecret { place: SecretPlace::Passed(name), .. }) => Some(name),
            _ => None,
        }
    }

    /// Itself, or what is wrong with it.
    pub fn checked(self) -> Result<Self, &'static str> {
        match self {
            Self::Env(name) if !is_variable(&name) => Err("`env` takes a variable's name, such as API_KEY"),
            Self::File(path) if path.as_os_str().is_empty() => Err("`file` takes a path"),
            Self::Command(words) if words.first().is_none_or(String::is_empty) => {
                Err("`command` takes a program and its arguments, as a list")
            }
            source => Ok(source),
        }
    }
}

fn check_source(source: Option<Source>) -> Result<Source, &'static str> {
    source.ok_or("say where the secret is: {env: NAME}, {file: PATH} or {command: [PROGRAM, …]}")?.checked()
}

fn is_variable(name: &str) -> bool {
    is_made_of(name, b"_") && !name.starts_with(|first: char| first.is_ascii_digit())
}

fn is_made_of(text: &str, punctuation: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}
