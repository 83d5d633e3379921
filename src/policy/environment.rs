//! One kind of sandbox: whom it serves, where they may go, and how much they may send.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::inspect::Inspection;
use super::{Ceiling, Rule, RuleSet, StopOn};
use crate::wire::Target;

#[derive(Clone, Debug)]
pub struct Environment {
    pub name: Arc<str>,
    /// An empty list serves tokens only. For `None`, see [`Policy::identify`](super::Policy::identify).
    pub clients: Option<Vec<IpNet>>,
    pub listen: Vec<SocketAddr>,
    pub mode: Mode,
    pub ask: Ask,
    /// Whether operators may add rules for one run.
    pub grants: bool,
    /// Without one, a run's own rules may only narrow, and a grant may be for any host.
    pub ceiling: Option<Ceiling>,
    pub stop_on: StopOn,
    /// The ports of each rule that names none.
    pub ports: Vec<u16>,
    pub allow: RuleSet,
    pub deny: RuleSet,
    /// Hosts whose refusal is expected. It allows and denies nothing.
    pub background: RuleSet,
    pub exceptions: Vec<Exception>,
    /// On these ports, which `exec --host-port` names, `localhost` leads to this host's loopback.
    pub host_ports: Vec<u16>,
    pub limits: Limits,
    pub inspect: Vec<Arc<Inspection>>,
    /// These entries are for the hosts that an operator may open for downloads only, when asked.
    pub offered: Vec<Arc<Inspection>>,
    /// These entries allow nothing. They hold a forge's other hosts to `git.deny`, whatever opens those.
    pub forge_hosts: Vec<Arc<Inspection>>,
    pub pods: Option<Pods>,
    /// This is set once a run's own rules have been added, if they name a phase.
    pub phase: Option<Arc<str>>,
    /// A run's own rules have closed every other host, unless a grant opens it.
    pub only: Option<RuleSet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Unlisted names pass, and the log says so. Every other check stays on.
    Report,
    /// A request that only lacks a rule waits for an operator's answer.
    Ask,
}

/// The Kubernetes pods that may join.
#[derive(Clone, Debug)]
pub struct Pods {
    /// Each account is written as `NAMESPACE/NAME`.
    pub service_accounts: Vec<String>,
    pub ttl: Option<Duration>,
}

/// How an operator is asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub timeout: Duration,
    /// A program and its arguments, run for each new question.
    pub notify: Vec<String>,
}

/// Opens non-public addresses to one rule's hosts and ports, for a time. It also allows those hosts.
#[derive(Clone, Debug)]
pub struct Exception {
    pub rule: Rule,
    pub addresses: Vec<IpNet>,
    pub owner: String,
    pub reason: String,
    /// The first instant at which it no longer holds.
    pub expires: Timestamp,
}

/// The limits of each run or, outside a started run, of each client address and day. Sizes are in bytes.
#[derive(Clone, Debug)]
pub struct Limits {
    pub connections: u32,
    pub requests_per_second: u32,
    pub idle: Duration,
    pub log: u64,
    pub upload: Option<u64>,
    pub upload_per_host: Vec<HostBudget>,
    pub download: Option<u64>,
    /// This is the budget for the paths of strict downloads that their origin does not have.
    pub misses: u64,
}

/// An upload budget that all the hosts of one rule share.
#[derive(Clone, Debug)]
pub struct HostBudget {
    /// The rule in its normal spelling, which names the budget across reloads and restarts.
    pub key: Arc<str>,
    pub bytes: u64,
    pub rule: Rule,
    /// A preset's budget leaves alone what the operator's own rules name.
    pub spared: Vec<Rule>,
}

impl Environment {
    pub const DEFAULT_PORTS: [u16; 2] = [80, 443];

    /// An environment with every default, which allows nothing.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            clients: None,
            listen: Vec::new(),
            mode: Mode::default(),
            ask: Ask::default(),
            grants: true,
            ceiling: None,
            stop_on: StopOn::default(),
            ports: Self::DEFAULT_PORTS.to_vec(),
            allow: RuleSet::default(),
            deny: RuleSet::default(),
            background: RuleSet::default(),
            exceptions: Vec::new(),
            host_ports: Vec::new(),
            limits: Limits::default(),
            inspect: Vec::new(),
            offered: Vec::new(),
            forge_hosts: Vec::new(),
            pods: None,
            phase: None,
            only: None,
        }
    }

    /// Whether the rules allow `target`, and hold no request to it to a shape.
    pub fn leaves_open(&self, target: &Target) -> bool {
        let host = &target.host;
        let opens = |rule: &Rule| (!rule.raw && self.ports_of(rule).contains(&target.port)).then_some(());
        let is_listed = self.allow.best(host, opens).is_some();
        let entries = self.inspect.iter().filter(|entry| entry.rule.matches_host(host));
        let mut entries = entries.filter(|entry| !(entry.is_preset && is_listed));
        let is_allowed = self.mode == Mode::Report
            || is_listed
            || self.exceptions.iter().any(|exception| exception.rule.matches_host(host))
            || entries.clone().next().is_some();
        is_allowed && self.deny.find(host).is_none() && !entries.any(|entry| entry.is_strict())
    }

    /// Gives every entry that a request may come under.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Arc<Inspection>> + Clone {
        self.inspect.iter().chain(&self.offered)
    }

    /// Whether its clients may meet a certificate of outgate's.
    pub fn inspects(&self) -> bool {
        self.entries().chain(&self.forge_hosts).next().is_some()
    }

    /// Lists the programs that outgate may run to tell people of something, each with its arguments.
    pub fn notifiers(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.ask.notify, &self.stop_on.notify].into_iter().filter(|words| !words.is_empty())
    }

    /// Whether a grant of this rule could hold here.
    pub fn takes_grant(&self, rule: &Rule) -> bool {
        self.grants && self.ceiling.as_ref().is_none_or(|ceiling| ceiling.covers(rule, &self.ports))
    }

    /// Gives the entry under which a grant for downloads only would put the target.
    pub fn offer_for(&self, target: &Target) -> Option<&Arc<Inspection>> {
        let is_for_target = |entry: &&Arc<Inspection>| {
            entry.rule.matches_host(&target.host) && self.ports_of(&entry.rule).contains(&target.port)
        };
        self.offered.iter().find(is_for_target)
    }

    /// The ports that an allowing `rule` opens here.
    pub fn ports_of<'a>(&'a self, rule: &'a Rule) -> &'a [u16] {
        rule.ports.as_deref().unwrap_or(&self.ports)
    }
}

impl Default for Ask {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(60), notify: Vec::new() }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 1024,
            requests_per_second: 1000,
            idle: Duration::from_mins(30),
            log: 1 << 30,
            upload: None,
            upload_per_host: Vec::new(),
            download: None,
            misses: 8 << 10,
        }
    }
}

impl HostBudget {
    pub fn new(rule: Rule, bytes: u64) -> Self {
        Self { key: rule.to_string().into(), bytes, rule, spared: Vec::new() }
    }

    /// A budget holds on every port, unless its rule names one.
    pub fn covers(&self, target: &Target) -> bool {
        let has_target = |rule: &Rule| rule.restricts_port(target.port) && rule.matches_host(&target.host);
        has_target(&self.rule) && !self.spared.iter().any(has_target)
    }
}
