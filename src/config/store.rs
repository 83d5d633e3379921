//! Where a fleet's PostgreSQL is, and how to log in to it.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode};

use crate::policy::inspect::Source;

/// It has no `Debug`, and its `Display` has no password.
#[derive(Clone, PartialEq)]
pub struct StoreSettings {
    pub connection: tokio_postgres::Config,
    pub password: Option<Source>,
    /// Root certificates, beside the system's.
    pub roots: Vec<PathBuf>,
}

impl StoreSettings {
    pub fn is_url(text: &str) -> bool {
        text.starts_with("postgres://") || text.starts_with("postgresql://")
    }

    /// An error completes "the store's URL …", and never quotes it.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        const FORM: &str = "is not PostgreSQL's; write it as postgres://USER@HOST:5432/DATABASE";
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let mut mode = None;
        let mut password = None;
        let mut roots = Vec::new();
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let path = |text| PathBuf::from(&*percent_decode_str(text).decode_utf8_lossy());
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", value)) => roots.push(path(value)),
                Some(("password_file", value)) => password = Some(Source::File(path(value))),
                _ => others.push(parameter),
            }
        }
        let parsed = format!("{base}?{}", others.join("&")).parse::<tokio_postgres::Config>();
        let mut connection =
            parsed.ok().filter(|parsed| Self::is_url(url) && !parsed.get_hosts().is_empty()).ok_or(FORM)?;
        // TLS that is not verified keeps nobody out, so every mode that asks for TLS verifies.
        connection.ssl_mode(match mode {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer")
                if roots.is_empty() && connection.get_hosts().iter().all(is_local) =>
            {
                SslMode::Disable
            }
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err("has an unknown `sslmode`; write verify-full or disable"),
        });
        Ok(Self { connection, password, roots })
    }

    pub fn uses_tls(&self) -> bool {
        self.connection.get_ssl_mode() != SslMode::Disable
    }
}

impl fmt::Display for StoreSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connection = &self.connection;
        let host = connection.get_hosts().first().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        });
        let port = connection.get_ports().first().unwrap_or(&5432);
        let user = connection.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        write!(
            f,
            "postgres://{user}{}:{port}/{}",
            host.unwrap_or_default(),
            connection.get_dbname().unwrap_or_default()
        )
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}
