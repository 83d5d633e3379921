//! tinyproxy's configuration file.
//!
//! Indented and trailing comments are read, although tinyproxy would not start with them: their
//! meaning is plain. No message quotes an argument, since some hold passwords.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::clients::Access;
use super::upstream::Upstreams;
use crate::config::diagnostic::{closest, quoted};
use crate::config::import::draft::{Draft, Environment, LEARN_A_LIST, USE_TOKENS, raw_advice};
use crate::config::import::findings::{Findings, Kind};
use crate::config::import::posix::{Dialect, Syntax};
use crate::config::{DEFAULT_ENVIRONMENT, DEFAULT_LISTENER, bounds, values};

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

/// The configuration in outgate's terms.
#[derive(Default)]
pub struct Settings {
    pub filter: Option<String>,
    pub syntax: Syntax,
    pub draft: Draft,
    /// The filter's rules are not in this environment yet.
    pub environment: Environment,
}

/// What has to wait for the end of the file.
#[derive(Default)]
struct Reader {
    settings: Settings,
    port: Option<u16>,
    addresses: BTreeSet<IpAddr>,
    access: Access,
    upstreams: Upstreams,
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
                settings.draft.idle = Some(Duration::from_secs(if seconds == 0 { 600 } else { seconds }).min(bounds::DURATION));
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
                settings.draft.needs_tokens = true;
                findings.note(Kind::NotCarriedOver, line, format_args!("`{name}`: {USE_TOKENS}"));
            }
            "upstream" | "no" => self.upstreams.add(argument, line, findings),
            other => left_behind(name, other, line, findings),
        }
        Ok(())
    }

    fn connect_port(&mut self, port: u16, line: usize, findings: &mut Findings) {
        self.connect_ports.get_or_insert(line);
        if port != 0
            && self.settings.environment.ports.insert(port)
            && let Some(advice) = raw_advice(port)
        {
            findings.note(Kind::Changed, line, format_args!("`ConnectPort {port}`: {advice}"));
        }
    }

    fn finish(mut self, findings: &mut Findings) -> Settings {
        if self.settings.filter.is_none() {
            findings.refuse(
                None,
                format_args!("there is no `Filter` line, so tinyproxy allowed every host; {LEARN_A_LIST}"),
            );
        } else if !self.default_deny {
            findings.refuse(
                None,
                format_args!("without `FilterDefaultDeny Yes` the filter is a deny-list; {LEARN_A_LIST}"),
            );
        }
        self.listeners(findings);
        self.ports(findings);
        let clients = self.access.finish(findings);
        if clients.is_none() && !self.settings.draft.needs_tokens {
            let message = "with no `Allow` line tinyproxy served any client; outgate serves loopback and private \
                           addresses, unless you add `clients`";
            findings.note(Kind::Changed, None, message);
        }
        let (parent, deny) = self.upstreams.finish();
        self.settings.draft.parent = parent;
        let name = DEFAULT_ENVIRONMENT.into();
        Settings {
            environment: Environment { name, clients, deny, ..self.settings.environment },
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
        self.settings.draft.listen =
            self.addresses.iter().map(|&address| SocketAddr::new(address, port)).collect();
    }

    /// tinyproxy limits the ports of CONNECT only, and outgate has one list for that and plain HTTP.
    fn ports(&mut self, findings: &mut Findings) {
        let ports = &mut self.settings.environment.ports;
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

/// Reads a number as C's `strtol` does, where a leading zero makes it octal.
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
