//! Where a fleet's PostgreSQL is, and how to log in to it.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use crate::policy::inspect::Source;

/// It has no `Debug`, and its `Display` has no password.
#[derive(Clone, PartialEq)]
pub struct StoreSettings {
    /// Each host of the URL has settings of its own, so that they can be tried side by side. There is at least one.
    pub hosts: Vec<Config>,
    pub password: Option<Source>,
    /// Root certificates, beside the system's.
    pub roots: Vec<PathBuf>,
    /// This is false for `sslmode=verify-ca`.
    pub checks_name: bool,
    pub certificate: Option<ClientCertificate>,
}

#[derive(Clone, PartialEq)]
pub struct ClientCertificate {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// The parameters of a URL that tokio-postgres does not know, or knows only in part.
#[derive(Default)]
struct Parameters<'a> {
    mode: Option<&'a str>,
    session: Option<&'a str>,
    password: Option<Source>,
    roots: Vec<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    others: Vec<&'a str>,
}

impl StoreSettings {
    pub fn is_url(text: &str) -> bool {
        text.starts_with("postgres://") || text.starts_with("postgresql://")
    }

    /// An error completes "the store's URL …", and never quotes it.
    pub fn parse(url: &str) -> Result<Self, String> {
        const FORM: &str = "is not PostgreSQL's; write it as postgres://USER@HOST:5432/DATABASE";
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let Parameters { mode, session, password, roots, cert, key, others } = Parameters::parse(query);
        if base.matches('@').count() > 1 {
            return Err("has more than one `@`; write one in a user's name or a password as %40".into());
        }
        let is_accepted = |query: &str| format!("postgres://localhost?{query}").parse::<Config>().is_ok();
        // What follows a `?` in a password is no parameter, and must not be named.
        if let Some(other) = others.iter().find(|other| !query.contains('@') && !is_accepted(other)) {
            let name =
                other.split(|character: char| !character.is_ascii_lowercase() && character != '_').next();
            return Err(format!(
                "has the parameter `{}`, which is unknown or has a bad value",
                name.unwrap_or_default()
            ));
        }
        let parse = |base: String| {
            let parsed = format!("{base}?{}", others.join("&")).parse::<Config>();
            parsed.ok().filter(|parsed| Self::is_url(url) && !parsed.get_hosts().is_empty()).ok_or(FORM)
        };
        let mut hosts = one_for_each_host(base).into_iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let certificate = match (cert, key) {
            (Some(cert), Some(key)) => Some(ClientCertificate { cert, key }),
            (None, None) => None,
            _ => return Err("needs both `sslcert` and `sslkey`, or neither".into()),
        };
        let needs_no_tls = roots.is_empty()
            && certificate.is_none()
            && hosts.iter().flat_map(Config::get_hosts).all(is_local);
        // TLS that is not verified keeps nobody out, so every mode that asks for TLS verifies.
        let ssl_mode = match mode {
            Some("disable") if certificate.is_some() => {
                return Err("has `sslcert`, which `sslmode=disable` would not use".into());
            }
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if needs_no_tls => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err("has an unknown `sslmode`; write verify-full, verify-ca or disable".into()),
        };
        let session = match session {
            None | Some("any" | "prefer-standby") => TargetSessionAttrs::Any,
            Some("primary" | "read-write") => TargetSessionAttrs::ReadWrite,
            Some("standby" | "read-only") => TargetSessionAttrs::ReadOnly,
            Some(_) => {
                return Err("has an unknown `target_session_attrs`; write primary, standby or any".into());
            }
        };
        for host in &mut hosts {
            host.ssl_mode(ssl_mode).target_session_attrs(session);
        }
        // Anyone can get a certificate from one of the system's roots, so with those the name must be checked.
        let checks_name = mode != Some("verify-ca") || roots.is_empty();
        Ok(Self { hosts, password, roots, checks_name, certificate })
    }

    /// Names the store by its first host, so that the name stays when standbys are added to the URL.
    pub fn short_name(&self) -> String {
        url_of(&self.hosts[..1])
    }

    pub fn uses_tls(&self) -> bool {
        self.hosts.iter().any(|host| host.get_ssl_mode() != SslMode::Disable)
    }

    pub fn has_password_in_url(&self) -> bool {
        self.hosts.iter().any(|host| host.get_password().is_some())
    }

    /// Lists the paths that the URL names.
    pub fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::from_iter(&mut self.roots);
        if let Some(ClientCertificate { cert, key }) = &mut self.certificate {
            paths.extend([cert, key]);
        }
        if let Some(Source::File(path)) = &mut self.password {
            paths.push(path);
        }
        paths
    }
}

impl<'a> Parameters<'a> {
    fn parse(query: &'a str) -> Self {
        let mut parameters = Self::default();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let path = |text| PathBuf::from(&*percent_decode_str(text).decode_utf8_lossy());
            match parameter.split_once('=') {
                Some(("sslmode", value)) => parameters.mode = Some(value),
                Some(("target_session_attrs", value)) => parameters.session = Some(value),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", value)) => parameters.roots.push(path(value)),
                Some(("sslcert", value)) => parameters.cert = Some(path(value)),
                Some(("sslkey", value)) => parameters.key = Some(path(value)),
                Some(("password_file", value)) => parameters.password = Some(Source::File(path(value))),
                _ => parameters.others.push(parameter),
            }
        }
        parameters
    }
}

impl fmt::Display for StoreSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&url_of(&self.hosts))
    }
}

fn url_of(hosts: &[Config]) -> String {
    let address = |connection: &Config| {
        let host = connection.get_hosts().first().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        });
        format!("{}:{}", host.unwrap_or_default(), connection.get_ports().first().unwrap_or(&5432))
    };
    let user = hosts.first().and_then(Config::get_user).map(|user| format!("{user}@")).unwrap_or_default();
    let database = hosts.first().and_then(Config::get_dbname).unwrap_or_default();
    format!("postgres://{user}{}/{database}", Vec::from_iter(hosts.iter().map(address)).join(","))
}

/// Turns `postgres://user@a,b/db` into `postgres://user@a/db` and `postgres://user@b/db`.
fn one_for_each_host(base: &str) -> Vec<String> {
    let start = base.find('@').map(|at| at + 1).or_else(|| base.find("://").map(|at| at + 3)).unwrap_or(0);
    let (before, rest) = base.split_at(start);
    let (hosts, after) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    hosts.split(',').map(|host| format!("{before}{host}{after}")).collect()
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}
