//! tinyproxy's configuration file.
//!
//! Indented and trailing comments are read, although tinyproxy would not start with them: their
//! meaning is plain. No message quotes an argument, since some hold passwords.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;

use super::clients::Access;
use super::dialect::{Dialect, Syntax};
use super::findings::{Findings, Kind};
use crate::config::diagnostic::{closest, quoted};
use crate::config::{DEFAULT_LISTENER, bounds, values};
use crate::wire::Host;

/// The directives that decide who may go where. A misspelling of one stops the import.
const DECIDING: [&str; 15] = [
    "port",
    "listen",
    "allow",
    "deny",
    "connectport",
    "basicauth",
    "upstream",
    "reverseonly",
    "timeout",
    "filter",
    "filtertype",
    "filterextended",
    "filterurls",
    "filtercasesensitive",
    "filterdefaultdeny",
];

/// The others, with what outgate has in their place.
const LEFT_BEHIND: [(&[&str], &str); 9] = [
    (&["user", "group", "pidfile"], "outgate stays in the foreground, as the user who starts it"),
    (&["logfile", "syslog", "loglevel"], "outgate records every request, on standard output or in `log.dir`"),
    (&["errorfile", "defaulterrorfile"], "outgate writes its own replies, each with a reason code"),
    (&["stathost", "statfile"], "set `metrics` for statistics"),
    (
        &["maxclients"],
        "tinyproxy queued the rest, while `limits.connections` (1024 for each client) refuses them",
    ),
    (
        &["minspareservers", "maxspareservers", "startservers", "maxrequestsperchild"],
        "outgate is one process, and uses every core",
    ),
    (
        &["anonymous", "addheader", "xtinyproxy", "viaproxyname", "disableviaheader"],
        "outgate has no settings for header fields",
    ),
    (&["bind", "bindsame"], "the host's routes choose the address that outgate connects from"),
    (&["reversepath", "reversemagic", "reversebaseurl"], "outgate is not a reverse proxy"),
];

/// Ports whose tunnels usually carry TLS or HTTP.
const WEB_PORTS: [u16; 5] = [80, 443, 563, 8080, 8443];

/// The configuration in outgate's terms.
#[derive(Default)]
pub struct Settings {
    pub filter: Option<String>,
    pub syntax: Syntax,
    pub listen: Vec<SocketAddr>,
    pub clients: Option<Vec<IpNet>>,
    pub needs_tokens: bool,
    pub ports: BTreeSet<u16>,
    pub idle: Option<Duration>,
    /// Rules for the sites that an `Upstream` to nowhere blocked.
    pub denied: Vec<String>,
}

/// What has to wait for the end of the file.
#[derive(Default)]
struct Reader {
    settings: Settings,
    port: Option<u16>,
    addresses: BTreeSet<IpAddr>,
    access: Access,
    /// The line of the first `ConnectPort`.
    connect_ports: Option<usize>,
    default_deny: bool,
}

impl Settings {
    pub fn parse(text: &str, findings: &mut Findings) -> Self {
        let mut reader = Reader::default();
        let lines = text
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        for (count, (line, number)) in lines.enumerate() {
            if count == bounds::DIRECTIVES {
                findings.refuse(
                    number,
                    format_args!(
                        "the file passes the limit of {count} directives here; is it the configuration?"
                    ),
                );
                break;
            }
            let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            if let Err(expected) = reader.directive(name, without_comment(rest).trim(), number, findings) {
                findings.refuse(number, format_args!("`{name}` takes {expected}; correct this line"));
            }
        }
        reader.finish(findings)
    }
}

impl Reader {
    /// The error says what the directive takes.
    fn directive(
        &mut self,
        name: &str,
        argument: &str,
        line: usize,
        findings: &mut Findings,
    ) -> Result<(), &'static str> {
        let settings = &mut self.settings;
        // tinyproxy ORs its filter flags together, so a later `No` undoes nothing.
        match name.to_ascii_lowercase().as_str() {
            "port" => self.port = Some(number(argument).filter(|&port| port != 0).ok_or("a port from 1 to 65535")?),
            "listen" => drop(self.addresses.insert(argument.parse().map_err(|_| "an IP address")?)),
            "allow" => self.access.allow(argument, line, findings)?,
            "deny" => self.access.deny(argument, line)?,
            "connectport" => self.connect_port(number(argument).ok_or("a port from 0 to 65535")?, line, findings),
            "timeout" => {
                let seconds = number(argument).ok_or("a number of seconds")?;
                settings.idle = Some(Duration::from_secs(if seconds == 0 { 600 } else { seconds }).min(bounds::DURATION));
            }
            "filter" => settings.filter = Some(string(argument).ok_or("a path in double quotes")?.into()),
            "filtertype" => settings.syntax.choose(Dialect::named(argument).ok_or("bre, ere or fnmatch")?),
            "filterextended" if switch(argument)? => settings.syntax.choose(Dialect::Extended),
            "filtercasesensitive" => settings.syntax.case_sensitive |= switch(argument)?,
            "filterdefaultdeny" => self.default_deny |= switch(argument)?,
            "filterurls" if switch(argument)? => findings.refuse(
                line,
                "with `FilterURLs` the patterns match whole URLs, and a rule for their hosts would allow more; \
                 write the hosts under `allow`, and limit paths with `inspect`",
            ),
            "reverseonly" if switch(argument)? => {
                findings.refuse(line, "with `ReverseOnly` tinyproxy was no forward proxy, so there is nothing to import");
            }
            "filterextended" | "filterurls" | "reverseonly" => {}
            "basicauth" => {
                settings.needs_tokens = true;
                let instead = "outgate has tokens, not passwords, so the policy says `clients: []`; \
                               `outgate run start --env default --control control.sock` gives a proxy URL with a token";
                findings.note(Kind::NotCarriedOver, line, format_args!("`{name}`: {instead}"));
            }
            "upstream" | "no" => self.upstream(argument, line, findings),
            other => left_behind(name, other, line, findings),
        }
        Ok(())
    }

    fn connect_port(&mut self, port: u16, line: usize, findings: &mut Findings) {
        self.connect_ports.get_or_insert(line);
        if port != 0 && self.settings.ports.insert(port) && !WEB_PORTS.contains(&port) {
            let message = format!(
                "`ConnectPort {port}`: a tunnel must carry TLS or HTTP; for anything else, such as SSH, \
                 add {{host: NAME, ports: [{port}], raw: true}}"
            );
            findings.note(Kind::Changed, line, message);
        }
    }

    /// An upstream of `0.0.0.0:0` leads nowhere, and is tinyproxy's other way to block a site.
    fn upstream(&mut self, argument: &str, line: usize, findings: &mut Findings) {
        if !argument.split_whitespace().any(|word| word.ends_with("0.0.0.0:0")) {
            let message =
                "`Upstream`: outgate uses no parent proxy, and connects to each allowed host itself";
            return findings.note(Kind::NotCarriedOver, line, message);
        }
        let site = argument.split('"').nth(1).unwrap_or_default();
        let (dot, host) = site.strip_prefix('.').map_or(("", site), |domain| (".", domain));
        match (dot, host.parse()) {
            (_, Ok(host @ Host::Name(_))) | ("", Ok(host)) => self.settings.denied.push(format!("{dot}{host}")),
            _ => findings.refuse(line, "this `Upstream` blocks more than one named site; remove it, and put those hosts under `deny`"),
        }
    }

    fn finish(mut self, findings: &mut Findings) -> Settings {
        let advice = "outgate works from an allow-list, and will not guess one. To learn it, run the workload \
                      with `outgate exec --learn allow.txt`, or serve with `mode: report` and use `outgate log suggest`";
        if self.settings.filter.is_none() {
            findings.refuse(
                None,
                format_args!("there is no `Filter` line, so tinyproxy allowed every host; {advice}"),
            );
        } else if !self.default_deny {
            findings.refuse(
                None,
                format_args!("without `FilterDefaultDeny Yes` the filter is a deny-list; {advice}"),
            );
        }
        self.listeners(findings);
        self.ports(findings);
        let clients = self.access.finish(findings);
        if clients.is_none() && !self.settings.needs_tokens {
            let message = "with no `Allow` line tinyproxy served any client; outgate serves loopback and private \
                           addresses, unless you add `clients`";
            findings.note(Kind::Changed, None, message);
        }
        Settings {
            clients: if self.settings.needs_tokens { Some(Vec::new()) } else { clients },
            ..self.settings
        }
    }

    fn listeners(&mut self, findings: &mut Findings) {
        let port = self.port.unwrap_or_else(|| {
            findings.note(
                Kind::Changed,
                None,
                format_args!("there is no `Port` line, so the policy has {}", DEFAULT_LISTENER.port()),
            );
            DEFAULT_LISTENER.port()
        });
        if self.addresses.is_empty() {
            self.addresses.insert(Ipv4Addr::UNSPECIFIED.into());
        }
        let wildcards: Vec<_> = self.addresses.iter().copied().filter(IpAddr::is_unspecified).collect();
        self.addresses.retain(|own| wildcards.iter().all(|any| any == own || any.is_ipv4() != own.is_ipv4()));
        if self.addresses.len() > bounds::LISTENERS {
            findings.refuse(
                None,
                format_args!(
                    "there are more than the limit of {} `Listen` lines; use `Listen 0.0.0.0`",
                    bounds::LISTENERS
                ),
            );
        }
        self.settings.listen = self.addresses.iter().map(|&address| SocketAddr::new(address, port)).collect();
    }

    /// tinyproxy limits the ports of CONNECT only, and outgate has one list for that and plain HTTP.
    fn ports(&mut self, findings: &mut Findings) {
        let ports = &mut self.settings.ports;
        let message = match self.connect_ports {
            None => {
                ports.extend([80, 443]);
                "with no `ConnectPort` line tinyproxy opened every port; the policy opens 80 and 443"
            }
            Some(_) if ports.insert(80) => {
                "`ConnectPort` never limited plain HTTP, while `ports` holds for that and CONNECT alike; \
                 80 was added, so remove it if nothing needs it"
            }
            Some(_) => {
                "`ConnectPort` never limited plain HTTP, while `ports` holds for that and CONNECT alike"
            }
        };
        findings.note(Kind::Changed, self.connect_ports, message);
    }
}

fn left_behind(name: &str, lower_case: &str, line: usize, findings: &mut Findings) {
    if let Some((_, instead)) = LEFT_BEHIND.iter().find(|(names, _)| names.contains(&lower_case)) {
        return findings.note(Kind::NotCarriedOver, line, format_args!("`{name}`: {instead}"));
    }
    match closest(name, DECIDING) {
        Some(meant) => {
            findings.refuse(line, format_args!("unknown directive {}; did you mean `{meant}`?", quoted(name)))
        }
        None => findings.note(
            Kind::NotCarriedOver,
            line,
            format_args!("{} is no directive of tinyproxy 1.11", quoted(name)),
        ),
    }
}

fn without_comment(arguments: &str) -> &str {
    let mut in_string = false;
    let is_comment = |character| {
        in_string ^= character == '"';
        character == '#' && !in_string
    };
    arguments.split(is_comment).next().unwrap_or_default()
}

/// As C's `strtol` reads it: a leading zero makes it octal.
fn number<T: TryFrom<u64>>(argument: &str) -> Option<T> {
    let radix = if argument.starts_with('0') { 8 } else { 10 };
    u64::from_str_radix(argument, radix).ok()?.try_into().ok()
}

fn switch(argument: &str) -> Result<bool, &'static str> {
    values::boolean(argument).map_err(|_| "Yes or No")
}

fn string(argument: &str) -> Option<&str> {
    let inner = argument.strip_prefix('"').map_or(Some(argument), |rest| rest.strip_suffix('"'))?;
    (!inner.is_empty() && !inner.contains('"')).then_some(inner)
}
