//! `Upstream`: a parent proxy, the sites that go past it, and those that lead nowhere.

use crate::config::import::draft::{Imported, Parent};
use crate::config::import::findings::{Findings, Kind};
use crate::wire::{Host, Target};

#[derive(Default)]
pub struct Upstreams {
    parent: Option<Parent>,
    bypass: Vec<String>,
    denied: Vec<Imported>,
}

impl Upstreams {
    /// `argument` is `TYPE [USER:PASSWORD@]HOST:PORT ["SITE"]` or `none "SITE"`. Old versions have no type,
    /// and write `No Upstream "SITE"`.
    pub fn add(&mut self, argument: &str, line: usize, findings: &mut Findings) {
        let (route, site) = match argument.strip_suffix('"').and_then(|rest| rest.rsplit_once('"')) {
            Some((route, site)) => (route, Some(site)),
            None => (argument, None),
        };
        let words: Vec<_> = route.split_whitespace().collect();
        let is_kind = |word: &str, kinds: &[&str]| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(word));
        match (&words[..], site) {
            // This leads nowhere, and is tinyproxy's other way to block a site.
            (words, _) if words.iter().any(|word| word.ends_with("0.0.0.0:0")) => {
                match site.and_then(|site| rule(site, ".")) {
                    Some(rule) => {
                        self.denied.push(Imported { rule, ports: None, comment: format!("from line {line}") })
                    }
                    None => findings.refuse(
                        line,
                        "this `Upstream` blocks more than one named site; remove it, \
                     and put those hosts under `deny`",
                    ),
                }
            }
            ([kind], Some(site)) if is_kind(kind, &["none", "upstream"]) => match rule(site, "*.") {
                Some(rule) => self.bypass.push(rule),
                None => findings.note(
                    Kind::NotCarriedOver,
                    line,
                    "`Upstream`: `bypass` takes hosts, so add these by name",
                ),
            },
            ([kind @ .., server], None)
                if self.parent.is_none() && kind.iter().all(|kind| is_kind(kind, &["http"])) =>
            {
                let (login, address) =
                    server.rsplit_once('@').map_or((None, *server), |(login, rest)| (Some(login), rest));
                let user = login.and_then(|login| login.split(':').next());
                let place = findings.file.at(line);
                match Target::parse(address, None) {
                    Ok(address) => {
                        self.parent = Some(Parent::new(address, user, "`Upstream`", &place, findings))
                    }
                    Err(_) => findings
                        .refuse(line, "`Upstream` takes a type, and a host with its port; correct this line"),
                }
            }
            _ => {
                let message = "`Upstream`: a policy has one parent proxy, which speaks HTTP and serves every host \
                               but those under `bypass`";
                findings.note(Kind::NotCarriedOver, line, message);
            }
        }
    }

    /// The parent, and the rules for `deny`.
    pub fn finish(self) -> (Option<Parent>, Vec<Imported>) {
        (self.parent.map(|parent| Parent { bypass: self.bypass, ..parent }), self.denied)
    }
}

/// The rule for one host, or for the names below a domain, which it writes with `wildcard`.
fn rule(site: &str, wildcard: &str) -> Option<String> {
    let (prefix, host) = site.strip_prefix('.').map_or(("", site), |domain| (wildcard, domain));
    match (prefix, host.parse()) {
        (_, Ok(host @ Host::Name(_))) | ("", Ok(host)) => Some(format!("{prefix}{host}")),
        _ => None,
    }
}
