//! The URL of an HTTP proxy, as the proxy variables hold one.

use std::fmt;

use super::Target;

/// Where a proxy is. It holds no login.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProxyAddress {
    pub address: Target,
    pub tls: bool,
}

impl ProxyAddress {
    /// Reads `[SCHEME://][USERINFO@]HOST[:PORT][/]`, and gives the userinfo apart, still encoded.
    /// An error completes "the URL …", and never quotes it.
    pub fn parse(url: &str) -> Result<(Self, Option<&str>), &'static str> {
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (tls, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err("is not that of an HTTP proxy; start it with http:// or https://"),
        };
        let (userinfo, authority) =
            rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let address = Target::parse(authority.trim_end_matches('/'), Some(default_port)).map_err(
            |_| "is not a proxy's host and port; write it as http://proxy.example:3128, with no path",
        )?;
        Ok((Self { address, tls }, userinfo))
    }
}

impl fmt::Display for ProxyAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.address)
    }
}
