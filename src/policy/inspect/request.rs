//! Request rules, and the tricks that would make a request mean something that its rule does not.

use std::sync::Arc;

use super::pattern::PathPattern;
use super::spec::Sourced;
use crate::policy::Denial;
use crate::wire::http::Headers;
use crate::wire::path::{self, Path};

/// Fields with which a framework replaces the request's method.
const METHOD_FIELDS: &[&str] = &["x-http-method-override", "x-http-method", "x-method-override"];
const METHOD_PARAMETERS: &[&str] = &["_method", "_httpmethod", "$httpmethod"];
/// Fields with which a front end replaces the request's path or host.
const TARGET_FIELDS: &[&str] = &[
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-forwarded-uri",
    "x-forwarded-host",
    "x-original-host",
    "x-http-host-override",
    "x-host",
];
const METHODS: &[&str] = &[
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "QUERY",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    "PURGE",
];

/// The head of a request on an inspected host.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub method: &'a str,
    /// The path and the query.
    pub target: &'a str,
    pub headers: &'a Headers,
    pub has_body: bool,
    /// This very host has given the target to the client, in a redirect or as a package's file.
    pub is_own_link: bool,
}

/// Such as `GET,HEAD /v1/models/**`.
#[derive(Clone, Debug)]
pub(super) struct RequestRule {
    pub text: String,
    pub source: Arc<str>,
    /// A profile's downloads do not stretch to a WebSocket, which carries anything both ways.
    pub from_profile: bool,
    /// `None` is any method.
    methods: Option<Vec<&'static str>>,
    path: PathPattern,
}

impl Request<'_> {
    /// The checks that hold on every inspected host, whatever its rules.
    pub(super) fn check(&self) -> Result<(), Denial> {
        let is = |method: &str| self.method.eq_ignore_ascii_case(method);
        let has_field = |names| self.headers.iter().any(|(name, _)| is_one_of(name, names));
        let overrides = |name: &[u8]| is_one_of(name, METHOD_PARAMETERS) || is_one_of(name, METHOD_FIELDS);

        if is("TRACE") || is("TRACK") || is("CONNECT") {
            Err(Denial::request("TRACE, TRACK and CONNECT are never passed on to this host."))
        } else if self.has_body && self.only_reads() {
            Err(Denial::request("A GET or HEAD request to this host may not have a body."))
        } else if has_field(METHOD_FIELDS) || path::parameters(self.query()).any(|(name, _)| overrides(&name))
        {
            Err(Denial::request("The request overrides its own method, in a header field or its query."))
        } else if has_field(TARGET_FIELDS) {
            Err(Denial::request("The request overrides its own path or host in a header field."))
        } else {
            Ok(())
        }
    }

    pub(super) fn query(&self) -> &str {
        path::split(self.target).1
    }

    pub(super) fn only_reads(&self) -> bool {
        self.method.eq_ignore_ascii_case("GET") || self.method.eq_ignore_ascii_case("HEAD")
    }

    pub(super) fn asks_for_websocket(&self) -> bool {
        self.method == "GET" && self.headers.lists("upgrade", "websocket")
    }
}

impl RequestRule {
    pub fn parse(line: &Sourced) -> Result<Self, String> {
        let text = line.text.trim();
        let Some((methods, pattern)) = text.rsplit_once(char::is_whitespace) else {
            return Err("a request rule is a method and a path, such as 'GET /v1/models/**'".into());
        };
        if pattern.contains("://") {
            return Err(
                "write the path alone, such as 'GET /v1/models': the entry's `host` names the host".into()
            );
        }
        if pattern.contains('?') {
            return Err(
                "a rule matches the path without its query: remove the '?' and what follows it".into()
            );
        }
        let path = PathPattern::parse(pattern).map_err(|error| error.to_string())?;
        let methods = match methods.trim() {
            "*" => None,
            list => Some(list.split([',', '|']).map(parse_method).collect::<Result<Vec<_>, _>>()?),
        };
        let text = format!("{} {pattern}", methods.as_ref().map_or("*".into(), |methods| methods.join(",")));
        Ok(Self { text, source: line.source.clone(), from_profile: false, methods, path })
    }

    pub fn of_profile(self) -> Self {
        Self { from_profile: true, ..self }
    }

    pub fn matches(&self, method: &str, path: &Path<'_>) -> bool {
        self.takes(method) && self.path.matches(path)
    }

    /// Whether some server could take the request for one that matches. The answer to HEAD tells much of that to GET.
    pub fn may_match(&self, method: &str, folders: &[Vec<u8>]) -> bool {
        (self.takes(method) || method == "HEAD" && self.takes("GET")) && self.path.may_match(folders)
    }

    pub fn takes(&self, method: &str) -> bool {
        self.methods.as_ref().is_none_or(|methods| methods.contains(&method))
    }

    pub fn takes_a_body(&self) -> bool {
        METHODS.iter().any(|method| !matches!(*method, "GET" | "HEAD") && self.takes(method))
    }
}

/// Compares a field's or parameter's name as the laxest server does. CGI reads `_` as `-`, PHP reads
/// `.` and a space as `_` and skips leading spaces, and `name[]` is a list called `name`.
pub(super) fn is_one_of(name: &[u8], names: &[&str]) -> bool {
    let start = name.iter().take_while(|byte| b" +".contains(byte)).count();
    let name = name.get(start..).and_then(|name| name.split(|byte| b"[\0".contains(byte)).next());
    let name = name.unwrap_or_default();
    let fold = |byte: &u8| if b"_. +".contains(byte) { b'-' } else { byte.to_ascii_lowercase() };
    let same = |known: &&str| {
        known.len() == name.len() && known.as_bytes().iter().map(fold).eq(name.iter().map(fold))
    };
    names.iter().any(same)
}

fn parse_method(text: &str) -> Result<&'static str, String> {
    let text = text.trim().to_ascii_uppercase();
    METHODS.iter().copied().find(|method| *method == text).ok_or_else(|| match text.as_str() {
        "TRACE" | "TRACK" | "CONNECT" => format!("{text} is never passed on to an inspected host"),
        _ => format!("{text:?} is not a method; write one such as GET, a list such as GET,HEAD, or '*'"),
    })
}
