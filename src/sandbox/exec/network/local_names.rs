//! The names and addresses that mean the sandbox itself, and the files that tell programs so.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::options::RESOLVER;
use crate::wire::Name;

pub const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const HOSTS: &str = "/etc/hosts";
pub const CONTAINER_HOSTNAME: &str = "sandbox";

/// This is `no_proxy` when connections are not captured. Clients take a name there for a suffix too, so a
/// host that is called `dev` would keep them from sending `pub.dev` to the proxy. Under capture such a
/// request reaches the proxy all the same.
pub const LOOPBACK: &str = "localhost,127.0.0.1,::1";
/// Clients differ in the forms that they read. Several know no ranges, and httpx fails on brackets.
const OTHER_FORMS: &str = ".localhost,127.0.0.0/8,127.0.0.2,127.0.1.1,0.0.0.0,::";
/// A hosts file that blocks advertisers gives thousands of names to 127.0.0.1, and a variable has a limit.
const MAX_NAMES: usize = 64;

/// The names, other than `localhost`, of the sandbox's loopback.
pub struct LocalNames(BTreeSet<Name>);

impl LocalNames {
    pub fn of_container() -> Self {
        Self(CONTAINER_HOSTNAME.parse().into_iter().collect())
    }

    /// The host's own name, and those that its hosts file gives to its loopback.
    pub fn of_host() -> Self {
        let hosts = std::fs::read(HOSTS).unwrap_or_default();
        Self::parse(&rustix::system::uname().nodename().to_string_lossy(), &String::from_utf8_lossy(&hosts))
    }

    pub fn no_proxy(&self) -> String {
        [LOOPBACK, OTHER_FORMS]
            .into_iter()
            .chain(self.0.iter().map(Name::as_str))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Each file that capture replaces, with its text. The host's other entries are left out: they would turn a
    /// name that the rules allow into a bare address.
    pub fn files(&self) -> [(&'static str, String); 2] {
        let names = ["localhost"].into_iter().chain(self.0.iter().map(Name::as_str));
        [
            // With `ndots:0`, a name is asked for as it is, and not below the host's own domain.
            (RESOLV_CONF, format!("nameserver {}\noptions ndots:0\n", RESOLVER.ip())),
            (HOSTS, names.map(|name| format!("127.0.0.1 {name}\n::1 {name}\n")).collect()),
        ]
    }

    fn parse(hostname: &str, hosts: &str) -> Self {
        let of_loopback = hosts.lines().filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            words.next()?.parse::<IpAddr>().ok()?.is_loopback().then_some(words)
        });
        let names = [hostname].into_iter().chain(of_loopback.flatten()).filter_map(|name| name.parse().ok());
        Self(names.filter(|name: &Name| !is_localhost(name.as_str())).take(MAX_NAMES).collect())
    }
}

/// Tells whether a name always means loopback (RFC 6761 §6.3).
pub(super) fn is_localhost(name: &str) -> bool {
    name == "localhost" || name.ends_with(".localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_the_loopback_are_local() {
        let hosts = "127.0.0.1 localhost App.Test # old.test\r\n10.0.0.5 db.corp\n#127.0.0.1 no.test\n::1 ip6-loopback";
        assert_eq!(
            LocalNames::parse("box", hosts).no_proxy(),
            format!("{LOOPBACK},{OTHER_FORMS},app.test,box,ip6-loopback")
        );
    }
}
