//! `log replay`: what another policy would have made of the same requests.
//!
//! The live code judges each decision again, at the time of its record. The log has no paths and no
//! addresses for refused names, so some decisions cannot be settled, and are listed as such.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use serde::Serialize;
use serde::de::IgnoredAny;

use super::format::{Style, Tone, columns, is_zero};
use super::groups::{Destination, Groups, Key, condensed_note};
use super::inside::parse_address;
use super::lookup::Lookup;
use super::summary::add_to;
use crate::audit::read::{Entry, EventKind, Record, count, thousands};
use crate::config::{Allowed, Config, Offline};
use crate::policy::{Denial, Environment, RunRules};
use crate::wire::{Host, Reason, Target, Verdict};

pub const NOT_REPLAYED: &str = "Limits and budgets are not replayed, nor what a client would have done next.";

pub struct Replayer<'a> {
    offline: Offline<'a>,
    /// Judges every decision, if the user named one.
    environment: Option<&'a Environment>,
    /// The runs of processes, whose clients were known by their address.
    by_address: HashSet<String>,
    /// These are by chain, for the runs that have rules of their own just now.
    own_rules: HashMap<usize, OwnRules>,
    groups: Groups<Change>,
    totals: Totals,
}

struct OwnRules {
    rules: RunRules,
    /// This is `None` inside if the rules cannot be read.
    environment: OnceCell<Option<Environment>>,
}

#[derive(Serialize)]
pub struct Replay {
    pub totals: Totals,
    pub changed: Vec<Change>,
    pub unsettled: Vec<Change>,
    pub condensed: bool,
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub decisions: u64,
    pub unchanged: u64,
    pub changed: u64,
    pub unsettled: u64,
    /// Requests that the log only counted. They are not among the decisions.
    pub suppressed: u64,
    /// Requests that outgate made itself, to check packages. Another policy would make others, so they are
    /// not among the decisions either.
    #[serde(skip_serializing_if = "is_zero")]
    pub by_outgate: u64,
}

#[derive(Serialize)]
pub struct Change {
    pub count: u64,
    #[serde(flatten)]
    pub destination: Destination,
    /// They were SRV, TXT or MX look-ups, and no requests.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dns_query: bool,
    pub was: Ruling,
    /// For an unsettled request, this is the ruling as far as the log lets the policy be applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<Ruling>,
    /// This names what the log lacks for a verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<&'static str>,
}

#[derive(Clone, Serialize)]
pub struct Ruling {
    pub verdict: Verdict,
    pub reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

enum Outcome {
    Same,
    Changed(Ruling),
    Unsettled(Option<Ruling>, &'static str),
}

impl<'a> Replayer<'a> {
    pub fn new(config: &'a Config, environment: Option<&'a Environment>) -> Self {
        let offline = Offline::new(config, Vec::new());
        Self {
            offline,
            environment,
            by_address: HashSet::new(),
            own_rules: HashMap::new(),
            groups: Default::default(),
            totals: Default::default(),
        }
    }

    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        match record.event {
            // A first line is a `run_start`, or the `prune` record that stands for one.
            _ if record.seq == 1 && entry.fields().text("kind").as_deref() == Some("process") => {
                self.by_address.insert(record.run.to_string());
            }
            EventKind::Suppressed => add_to(&mut self.totals.suppressed, record.count),
            EventKind::Decision if record.is_by_outgate() => self.totals.by_outgate += 1,
            EventKind::Decision => self.decide(entry),
            _ if record.is_lookup() => self.decide(entry),
            EventKind::RunStart | EventKind::Policy | EventKind::Control => self.follow_own_rules(entry),
            EventKind::RunEnd => drop(self.own_rules.remove(&entry.chain)),
            _ => {}
        }
    }

    pub fn finish(self) -> Replay {
        let mut rows = self.groups.rows;
        rows.sort_by_key(|change| (change.was.verdict, Reverse(change.count)));
        let (changed, unsettled) = rows.into_iter().partition(|change| change.why.is_none());
        Replay { totals: self.totals, changed, unsettled, condensed: self.groups.condensed }
    }

    /// Each record that has the policy in force has the run's own rules too, if there are any.
    fn follow_own_rules(&mut self, entry: &Entry<'_>) {
        let fields = entry.fields();
        if fields.get::<IgnoredAny>("in_force").is_some() {
            self.own_rules.remove(&entry.chain);
            let own = fields.get("rules").map(|rules| OwnRules { rules, environment: OnceCell::new() });
            self.own_rules.extend(own.map(|own| (entry.chain, own)));
        }
    }

    /// A rule that the other policy's ceiling lacks is left out, as it would be after a reload.
    fn with_own_rules<'s>(&'s self, entry: &Entry<'_>, base: &'s Environment) -> Option<&'s Environment> {
        let Some(OwnRules { rules, environment }) = self.own_rules.get(&entry.chain) else {
            return Some(base);
        };
        let config = self.offline.config;
        let extend = || {
            Some(config.blueprints.extend(config.policy.environment(&base.name)?, rules).ok()?.environment)
        };
        environment.get_or_init(extend).as_ref()
    }

    fn decide(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        self.totals.decisions += 1;
        let Some(was) = record.code() else {
            self.totals.unsettled += 1;
            return;
        };
        let (total, now, why) = match self.judge(entry, was) {
            Outcome::Same => return self.totals.unchanged += 1,
            Outcome::Changed(now) => (&mut self.totals.changed, Some(now), None),
            Outcome::Unsettled(now, why) => (&mut self.totals.unsettled, now, Some(why)),
        };
        *total += 1;
        let outcome = why.or(now.as_ref().map(|now| now.reason.code())).unwrap_or("");
        let class = u8::from(why.is_some());
        let kind = [was.code(), outcome];
        let dns_query = record.is_lookup();
        let key = Key { class, kind, host: record.host.as_deref(), port: record.port.filter(|_| !dns_query) };
        let was = Ruling::new(was, record.rule.as_deref());
        self.groups
            .row(key, |destination| Change { count: 0, destination, dns_query, was, now, why })
            .count += 1;
    }

    fn judge(&self, entry: &Entry<'_>, was: Reason) -> Outcome {
        use Reason::*;
        let record = entry.record;
        let host = record.host.as_deref().and_then(|host| host.parse::<Host>().ok());
        let Some(target) = host.zip(record.port).map(|(host, port)| Target { host, port }) else {
            return Outcome::Same;
        };
        if matches!(
            was,
            AllowedByOpening
                | RequestInvalid
                | RequestTooLarge
                | AuthRequired
                | AuthFailed
                | RunEnded
                | EnvironmentSuspended
                | ProofPending
        ) {
            return Outcome::Same;
        }
        let refused = |denial: Denial| match was.verdict() {
            // The grant was the run's, and would have held under the other policy too.
            _ if was == AllowedByGrant
                && matches!(denial.reason, HostNotAllowed | PortNotAllowed | IpLiteralNotAllowed) =>
            {
                Outcome::Same
            }
            Verdict::Deny => Outcome::Same,
            _ => Outcome::Changed(Ruling::new(denial.reason, denial.rule.as_deref())),
        };
        let environment = match self.environment_of(entry) {
            Some(Ok(environment)) => environment,
            Some(Err(reason)) => return refused(reason.into()),
            None => {
                return Outcome::Unsettled(
                    None,
                    "the policy has no environment of that name; choose one with --env",
                );
            }
        };
        let Some(environment) = self.with_own_rules(entry, environment) else {
            return Outcome::Unsettled(None, "this release cannot read the run's own rules");
        };
        if let Some(Lookup { name, kind, target }) = Lookup::of(entry) {
            let Some(permit) = self.offline.permit_lookup(environment, &name, kind, record.time) else {
                return match self.offline.judge(environment, &target, record.time, |_, _| None) {
                    Ok(_) => {
                        Outcome::Unsettled(None, "the policy allows the host, but keeps this name from DNS")
                    }
                    Err(denial) => refused(denial),
                };
            };
            let now = Ruling::new(permit.host().reason(), permit.host().rule().map(|rule| &**rule));
            return if now.reason == was { Outcome::Same } else { Outcome::Changed(now) };
        }
        let logged = || record.address.as_deref().and_then(parse_address).map(|address| vec![address]);
        match self.offline.judge(environment, &target, record.time, |_, fixed| fixed.or_else(logged)) {
            Ok(allowed) => after_the_rules(record, was, &allowed),
            Err(denial) => refused(denial),
        }
    }

    /// Finds the environment that would serve the client, or gives `None` if there is no telling.
    fn environment_of(&self, entry: &Entry<'_>) -> Option<Result<&'a Environment, Reason>> {
        let policy = &self.offline.config.policy;
        let lone = self.offline.config.environment(None).ok().map(|lone| &**lone);
        if let Some(environment) = self.environment.or(lone.filter(|lone| lone.clients.is_none())) {
            return Some(Ok(environment));
        }
        let named =
            entry.record.env.as_deref().and_then(|name| policy.environment(name)).map(|named| &**named);
        match entry.record.client.as_deref().and_then(|client| client.parse::<SocketAddr>().ok()) {
            Some(client) if self.by_address.contains(&*entry.record.run) => {
                let listener_of = named.filter(|named| !named.listen.is_empty()).map(|named| &*named.name);
                Some(policy.identify(client.ip(), listener_of).map(|found| &**found))
            }
            _ => named.or(lone).map(Ok),
        }
    }
}

/// Gives the outcome of a request that the new rules allow, and that the guard passes if its address is
/// known.
fn after_the_rules(record: &Record<'_>, was: Reason, allowed: &Allowed) -> Outcome {
    use Reason::*;
    let permit = &allowed.permit;
    let now = Ruling::new(allowed.reason(), allowed.rule().map(|rule| &**rule));
    let unsettled = |why| Outcome::Unsettled(Some(now.clone()), why);
    let first_bytes =
        matches!(was, SniMismatch | SniMissing | HostMismatch | ProtocolNotAllowed | ClientTimeout);
    let is_tunnel = record.method.as_deref() == Some("CONNECT");
    match was {
        _ if was.verdict() == Verdict::Error => Outcome::Same,
        _ if first_bytes && !(permit.raw() && is_tunnel) => Outcome::Same,
        ResourceLimitExceeded => unsettled("limits are not replayed"),
        AddressSelf => unsettled("the address may still be the proxy's own"),
        PackageTooNew | PackageDenied if permit.inspection().is_some() => {
            Outcome::Unsettled(None, "the log does not name a refused package")
        }
        // The tunnel to an inspected host is allowed as such; the requests in it have their own records.
        _ if permit.inspection().is_some()
            && !(is_tunnel && record.inspected && was.verdict() == Verdict::Allow) =>
        {
            Outcome::Unsettled(None, "the host is inspected, and the log holds no paths or headers")
        }
        _ if record.protocol.as_deref() == Some("raw") && !permit.raw() => {
            Outcome::Unsettled(None, "it was relayed raw, so nobody saw whether it was TLS or HTTP")
        }
        _ if was == now.reason => Outcome::Same,
        _ if allowed.hop.is_some() => Outcome::Changed(now),
        _ => unsettled("the rules allow it, but the log holds no address for the guard to judge"),
    }
}

impl Ruling {
    fn new(reason: Reason, rule: Option<&str>) -> Self {
        Self { verdict: reason.verdict(), reason, rule: rule.map(str::to_owned) }
    }

    fn text(&self, style: Style) -> String {
        format!("{} {}", style.paint(self.verdict.into(), self.verdict.as_str()), self.reason)
    }
}

impl Replay {
    pub fn text(&self, style: Style) -> String {
        let Totals { decisions, unchanged, changed, unsettled, suppressed, by_outgate } = self.totals;
        let [unchanged, changed, unsettled] = [unchanged, changed, unsettled].map(thousands);
        let decisions = count(decisions, "decision");
        let mut text =
            format!("{decisions}: {changed} would change, {unsettled} unsettled, {unchanged} unchanged\n");
        for (title, changes) in [("Would change", &self.changed), ("The log cannot settle", &self.unsettled)]
        {
            if !changes.is_empty() {
                text += &format!("\n{}\n", style.paint(Tone::Heading, title));
                text += &columns(changes.iter().map(|change| change.cells(style)));
            }
        }
        text += "\n";
        if suppressed > 0 {
            text += &format!(
                "The log only counted {}, which cannot be replayed.\n",
                count(suppressed, "more request")
            );
        }
        if by_outgate > 0 {
            let requests = count(by_outgate, "more request");
            text += &format!("Not replayed: {requests} that outgate made itself, to check packages.\n");
        }
        if self.condensed {
            text += &format!("{}\n", condensed_note());
        }
        text + &style.paint(Tone::Quiet, NOT_REPLAYED) + "\n"
    }
}

impl Change {
    fn cells(&self, style: Style) -> (String, String) {
        let now = self.now.as_ref().map_or("?".into(), |now| {
            let rule = now.rule.as_ref().map(|rule| format!(" ({rule})")).unwrap_or_default();
            format!("{}{rule}{}", now.text(style), if self.why.is_some() { "?" } else { "" })
        });
        let why = self.why.map(|why| format!("  {why}")).unwrap_or_default();
        let what = if self.dns_query { "DNS look-up of " } else { "" };
        (
            format!("{}x {what}{}", self.count, self.destination),
            format!("{} -> {now}{why}", self.was.text(style)),
        )
    }
}
