//! What each `acl` matches.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::rc::Rc;

use ipnet::{IpNet, IpSubnets, Ipv4Net, Ipv4Subnets, Ipv6Net, Ipv6Subnets};

use super::hosts::{Entry, Hosts};
use super::syntax::{Directive, Open, Value};
use crate::config::diagnostic::quoted;
use crate::config::import::findings::{Findings, Kind, Note};
use crate::config::import::posix::{self, Dialect, PATTERN_BYTES, Syntax, Translator};
use crate::config::{Place, values};
use crate::policy::{Pattern, Rule};

/// Squid defines these ACLs itself. The guard does the work of the last two, and `manager` names no origin.
const PREDEFINED: [(&str, &str, &str); 6] = [
    ("all", "src", "all"),
    ("localhost", "src", "127.0.0.1/32 ::1"),
    ("connect", "method", "CONNECT"),
    ("manager", "proto", "cache_object"),
    ("to_localhost", "dst", ""),
    ("to_linklocal", "dst", ""),
];

pub enum Acl {
    Clients(Clients),
    Hosts(HostAcl),
    Ports(Vec<RangeInclusive<u16>>),
    /// Whether it matches a CONNECT and a plain HTTP request, where that does not depend on the request.
    Request {
        connect: Option<bool>,
        plain: Option<bool>,
    },
    /// The addresses that a host resolves to.
    Destinations(Vec<IpNet>),
    /// With `anyone`, every login matches.
    Login {
        anyone: bool,
    },
    /// The steps of `ssl_bump`, from 1 to 3.
    Steps(Vec<u8>),
    /// Something that a policy cannot tell, such as a path or the time of day.
    Unknown,
}

#[derive(Default)]
pub struct Clients {
    pub certain: Vec<IpNet>,
    /// Squid 5 drops a range that holds an earlier one, and later versions keep it.
    pub doubtful: Vec<IpNet>,
}

pub struct HostAcl {
    /// Hosts that surely match, for allowing.
    pub least: Hosts,
    /// Every host that may match, for denying, if that can be told.
    pub most: Option<Hosts>,
    /// How `least` falls short, which matters only if it is used.
    pub notes: Vec<Note>,
}

/// The `acl` lines by name. Each ACL is read when it is first used, so one that is not used costs nothing.
pub struct Definitions<'a> {
    lines: HashMap<String, Vec<&'a Directive>>,
    read: HashMap<String, Rc<Acl>>,
    open: Open<'a>,
}

impl<'a> Definitions<'a> {
    pub fn new(directives: &'a [Directive], open: Open<'a>, findings: &mut Findings) -> Self {
        let mut lines: HashMap<_, Vec<&Directive>> = HashMap::new();
        for directive in directives.iter().filter(|directive| directive.name == "acl") {
            let [name, kind, ..] = directive.words()[..] else {
                findings
                    .refuse_at(&directive.place, "`acl` takes a name, a type and values; correct this line");
                continue;
            };
            let earlier = lines.entry(name.to_ascii_lowercase()).or_default();
            if earlier.first().is_some_and(|first| first.arguments[1] != kind) {
                findings
                    .refuse_at(&directive.place, "an earlier ACL has this name and another type; rename one");
            }
            earlier.push(directive);
        }
        Self { lines, read: HashMap::new(), open }
    }

    /// The ACL that the line at `place` calls `name`.
    pub fn get(&mut self, name: &str, place: &Place, findings: &mut Findings) -> Rc<Acl> {
        let key = name.to_ascii_lowercase();
        if let Some(acl) = self.read.get(&key) {
            return acl.clone();
        }
        let lines = self.lines.get(&key).map_or(&[][..], Vec::as_slice);
        let predefined = PREDEFINED.iter().find(|(own, ..)| *own == key);
        let Some(kind) =
            predefined.map(|(_, kind, _)| *kind).or(lines.first().map(|line| &*line.arguments[1]))
        else {
            findings.refuse_at(place, format_args!("no `acl` line defines {}; add one", quoted(name)));
            return Rc::new(Acl::Unknown);
        };
        let own = predefined.iter().flat_map(|(.., values)| values.split_whitespace());
        let mut groups = vec![own.map(|text| Value { place: place.clone(), text: text.into() }).collect()];
        let lines = lines.iter().filter(|line| line.arguments[1] == kind);
        let read_values = || {
            groups.extend(lines.map(|line| line.values(2, self.open, findings)));
            groups
        };
        let acl = Rc::new(Acl::read(kind, read_values).unwrap_or(Acl::Unknown));
        if let Acl::Hosts(hosts) = &*acl {
            findings.notes.extend(hosts.notes.iter().filter(|note| note.kind == Kind::Dead).cloned());
        }
        self.read.insert(key, acl.clone());
        acl
    }
}

impl Acl {
    /// Reads an ACL of this `kind`. `values` gives the values of each line that defines it.
    fn read(kind: &str, values: impl FnOnce() -> Vec<Vec<Value>>) -> Option<Self> {
        let known = [
            "dstdomain",
            "dstdom_regex",
            "src",
            "dst",
            "port",
            "method",
            "proto",
            "proxy_auth",
            "at_step",
            "ssl::server_name",
            "ssl::server_name_regex",
        ];
        if !known.contains(&kind) {
            return kind.starts_with("proxy_auth").then_some(Self::Login { anyone: false });
        }
        let lines = values();
        let is_option =
            |value: &&Value| ["-i", "+i", "-n", "--", "--client-requested"].contains(&&*value.text);
        let values = || lines.iter().flatten().filter(|value| !is_option(value));
        let has = |word: &str| values().any(|value| value.text.eq_ignore_ascii_case(word));
        let networks = || values().map(|value| networks(&value.text)).collect::<Option<Vec<_>>>();
        Some(match kind {
            // These options ask about the origin's certificate.
            "ssl::server_name" | "ssl::server_name_regex"
                if values().any(|value| value.text.starts_with("--")) =>
            {
                return None;
            }
            "at_step" => Self::Steps(
                values()
                    .map(|value| value.text.strip_prefix("SslBump")?.parse().ok())
                    .collect::<Option<_>>()?,
            ),
            "dstdomain" | "ssl::server_name" => Self::Hosts(domains(values())),
            "dstdom_regex" | "ssl::server_name_regex" => Self::Hosts(regexes(&lines)),
            "src" => Self::Clients(Clients::new(networks()?)),
            "dst" if networks()?.concat().contains(&Ipv4Net::default().into()) => {
                Self::Request { connect: Some(true), plain: Some(true) }
            }
            "dst" => Self::Destinations(networks()?.concat()),
            "port" => Self::Ports(values().map(|value| ports(&value.text)).collect::<Option<_>>()?),
            "method" => {
                let has_plain = values().any(|value| !value.text.eq_ignore_ascii_case("CONNECT"));
                Self::Request { connect: Some(has("CONNECT")), plain: (!has_plain).then_some(false) }
            }
            // A CONNECT has no scheme, so not even `proto HTTPS` matches it.
            "proto" => Self::Request { connect: (!has("NONE")).then_some(false), plain: Some(has("HTTP")) },
            _ => Self::Login { anyone: values().any(|value| value.text == "REQUIRED") },
        })
    }
}

impl Clients {
    fn new(values: Vec<Vec<IpNet>>) -> Self {
        let mut clients = Self::default();
        for ranges in values {
            let holds_earlier = |range: &IpNet| clients.certain.iter().any(|earlier| range.contains(earlier));
            let is_everyone = ranges.iter().any(|range| range.prefix_len() == 0);
            let is_doubtful = !is_everyone && ranges.iter().any(holds_earlier);
            if is_doubtful { &mut clients.doubtful } else { &mut clients.certain }.extend(ranges);
        }
        clients
    }

    /// Tells whether the ACL holds `range`, which none of its own ranges may split. Returns `None` if that is
    /// in doubt.
    pub fn hold(&self, range: &IpNet) -> Option<bool> {
        let [certain, doubtful] =
            [&self.certain, &self.doubtful].map(|all| all.iter().any(|own| own.contains(range)));
        (certain || !doubtful).then_some(certain)
    }
}

fn domains<'a>(values: impl Iterator<Item = &'a Value>) -> HostAcl {
    let mut hosts = Hosts::default();
    let mut findings = Findings::new("Squid", "");
    for Value { place, text } in values {
        let rule = Rule::parse(text, "".into()).ok().map(|(rule, _)| rule.pattern);
        match rule
            .filter(|pattern| matches!(pattern, Pattern::Exact(_) | Pattern::Domain(_) | Pattern::Address(_)))
        {
            // Squid compares the text itself, so a port, a final dot or a Unicode name matches nothing.
            Some(pattern) if pattern.to_string().eq_ignore_ascii_case(text) => {
                hosts.extend([Entry { pattern, place: place.clone(), narrowed: false }]);
            }
            _ => {
                let shown = posix::shown(text.as_bytes());
                let offer = posix::offer(posix::as_rule(text.as_bytes()));
                findings.note_at(Kind::Dead, place, format_args!("{shown} matched no host in Squid{offer}"));
            }
        }
    }
    HostAcl { least: hosts.clone(), most: Some(hosts), notes: findings.notes }
}

fn regexes(lines: &[Vec<Value>]) -> HostAcl {
    let mut least = Hosts::default();
    let mut most = Some(Hosts::default());
    let mut findings = Findings::new("Squid", "");
    for line in lines {
        let mut syntax = Syntax { dialect: Dialect::Extended, case_sensitive: true };
        for Value { place, text } in
            line.iter().filter(|value| !["-n", "--", "--client-requested"].contains(&&*value.text))
        {
            if text == "-i" || text == "+i" {
                syntax.case_sensitive = text == "+i";
                continue;
            }
            if text.len() > PATTERN_BYTES {
                findings.note_at(Kind::NotCarriedOver, place, "this regex is too long to import; split it");
                most = None;
                continue;
            }
            let pattern = text.as_bytes();
            if has_lazy_start(text) {
                let shown = posix::shown(pattern);
                findings.note_at(
                    Kind::Dead,
                    place,
                    format_args!("Squid could not compile {shown}; left out"),
                );
                continue;
            }
            let entry = |pattern, narrowed| Entry { pattern, place: place.clone(), narrowed };
            let mut translator =
                Translator { syntax, dialect_name: "a regex", place, findings: &mut findings };
            least.extend(
                translator.rules(pattern).into_iter().map(|each| entry(each.rule.pattern, each.narrowed)),
            );
            most = most.zip(posix::widened(pattern, syntax)).map(|(mut most, patterns)| {
                most.extend(patterns.into_iter().map(|pattern| entry(pattern, false)));
                most
            });
        }
    }
    HostAcl { least, most, notes: findings.notes }
}

/// Squid drops a leading `.*` or `^.*` before it compiles a regex, which leaves `.*?x` invalid.
fn has_lazy_start(regex: &str) -> bool {
    let rest = regex.strip_prefix('^').unwrap_or(regex);
    rest.starts_with(".*") && rest.trim_start_matches(".*").starts_with(['?', '+', '*', '{'])
}

fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// `ADDRESS`, or `FIRST-LAST`, with an optional length or netmask. `None` for a name.
fn networks(text: &str) -> Option<Vec<IpNet>> {
    let everyone = vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
    match text {
        "all" | "0/0" | "0.0.0.0/0" | "0.0.0.0/0.0.0.0" | "0.0.0.0-255.255.255.255" | "::/0" => {
            return Some(everyone);
        }
        "ipv4" => return Some(vec![Ipv4Net::default().into()]),
        _ => {}
    }
    let (addresses, mask) =
        text.split_once('/').map_or((text, None), |(addresses, mask)| (addresses, Some(mask)));
    let length = mask.map(|mask| match mask.parse::<Ipv4Addr>() {
        Ok(netmask) => ipnet::ipv4_mask_to_prefix(netmask).ok(),
        Err(_) => mask.parse().ok(),
    });
    // Squid ignores the bits past the mask, and holds IPv4 addresses as mapped IPv6 ones.
    let mapped = IpAddr::from(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped());
    let masked = |address: &str| {
        let address: IpAddr = address.parse().ok()?;
        let range = length.map_or(Some(address.into()), |length| IpNet::new(address, length?).ok())?;
        values::network(&range.trunc().to_string()).ok().filter(|range| !range.contains(&mapped))
    };
    let (first, last) = addresses.split_once('-').unwrap_or((addresses, addresses));
    let subnets: IpSubnets = match (masked(first)?.network(), masked(last)?.broadcast()) {
        (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).into(),
        (IpAddr::V6(first), IpAddr::V6(last)) => Ipv6Subnets::new(first, last, 0).into(),
        _ => return None,
    };
    Some(subnets.collect())
}
