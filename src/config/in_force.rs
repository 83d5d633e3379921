//! The policy in force, as the log records it: shaped like a policy file, with every default and
//! every rule written out. The same policy always gives the same bytes, which are hashed to name it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Config;
use super::values::format_size;
use crate::policy::inspect::Inspection;
use crate::policy::{
    Ask, Ceiling, Environment, Exception, Limits, Mark, Mode, Pattern, Pods, RuleSet, StopOn,
};

impl Config {
    /// The global keys, and one environment or all. It holds no secret.
    pub fn in_force(&self, environment: Option<&str>) -> Box<RawValue> {
        let environments = self.policy.environments.iter();
        let chosen = environments.filter(|each| environment.is_none_or(|name| *each.name == *name));
        let document = Document {
            globals: self.globals(),
            environments: chosen.map(|each| (&*each.name, EnvironmentView::new(each))).collect(),
        };
        to_raw_value(&document).expect("every key is a string, and no value fails to format")
    }

    /// Gives the settings that decide requests. Replicas should agree on them, though each may have its own
    /// addresses and paths.
    pub fn rules_in_force(&self) -> Box<RawValue> {
        let globals = self.globals();
        let document = Document {
            globals: ["dns", "parent", "block", "proxy_protocol"]
                .into_iter()
                .map(|key| (key, globals[key].clone()))
                .collect(),
            environments: (self.policy.environments.iter())
                .map(|each| (&*each.name, EnvironmentView { listen: &[], ..EnvironmentView::new(each) }))
                .collect(),
        };
        to_raw_value(&document).expect("every key is a string, and no value fails to format")
    }

    fn globals(&self) -> Value {
        let Self { log, dns, tls, timeouts, .. } = self;
        without_nulls(json!({
            "version": 1,
            "listen": self.listen,
            "transparent": self.transparent,
            "advertise": self.advertise,
            "metrics": self.metrics,
            "control": path(self.control.as_deref()),
            "console": self.console,
            "store": self.store.as_ref().map(|store| json!({"url": store.to_string(), "tls": store.uses_tls()})),
            "proxy_protocol": (!self.balancers.is_empty()).then(|| json!({"from": self.balancers})),
            "kubernetes": self.kubernetes,
            "log": {
                "dir": path(log.dir.as_deref()),
                "stdout": log.stdout,
                "key": path(log.key.as_deref()),
                "sync": log.sync,
                "segment": format_size(log.segment),
                "retain": log.retain.map(retention),
            },
            "dns": {
                "servers": dns.servers.iter().map(ToString::to_string).collect::<Vec<_>>(),
                "hosts": dns.hosts,
                "timeout": duration(dns.timeout),
            },
            "tls": {
                "trust": tls.trust.iter().map(|root| root.to_string_lossy()).collect::<Vec<_>>(),
                "ca": path(tls.ca.as_deref()),
            },
            "parent": self.policy.parent.as_deref().map(super::parent::describe),
            "timeouts": {
                "head": duration(timeouts.head),
                "connect": duration(timeouts.connect),
                "drain": duration(timeouts.drain),
                "drain_idle": (timeouts.drain_idle != super::Timeouts::default().drain_idle).then(|| duration(timeouts.drain_idle)),
            },
            "block": self.policy.block,
        }))
    }
}

/// The command's arguments may hold a secret, such as a webhook's URL, so only its program is named.
fn ask(ask: &Ask) -> Value {
    without_nulls(json!({"timeout": duration(ask.timeout), "notify": ask.notify.get(..1)}))
}

fn pods(pods: &Pods) -> Value {
    without_nulls(json!({"service_accounts": pods.service_accounts, "ttl": pods.ttl.map(duration)}))
}

/// An environment's `limits`, as a policy file spells them.
pub(super) fn limits(limits: &Limits) -> Value {
    let per_host = limits.upload_per_host.iter().map(|budget| (&*budget.key, format_size(budget.bytes)));
    let per_host = Some(per_host.collect::<BTreeMap<_, _>>()).filter(|budgets| !budgets.is_empty());
    without_nulls(json!({
        "connections": limits.connections,
        "requests_per_second": limits.requests_per_second,
        "idle": duration(limits.idle),
        "log": format_size(limits.log),
        "upload": limits.upload.map(format_size),
        "upload_per_host": per_host,
        "download": limits.download.map(format_size),
        "misses": (limits.misses != Limits::default().misses).then(|| format_size(limits.misses)),
    }))
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    globals: Value,
    environments: BTreeMap<&'a str, EnvironmentView<'a>>,
}

/// Borrows the rules, where `json!` would copy each one: there may be very many, and each run that
/// starts records them.
#[derive(Serialize)]
struct EnvironmentView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    clients: Option<&'a [IpNet]>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    listen: &'a [SocketAddr],
    mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    ask: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grants: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ceiling: Option<&'a Ceiling>,
    #[serde(skip_serializing_if = "StopOn::is_empty")]
    stop_on: &'a StopOn,
    ports: &'a [u16],
    #[serde(serialize_with = "rules")]
    allow: &'a RuleSet,
    #[serde(serialize_with = "rules")]
    deny: &'a RuleSet,
    #[serde(serialize_with = "rules", skip_serializing_if = "RuleSet::is_empty")]
    background: &'a RuleSet,
    exceptions: Vec<Value>,
    limits: Value,
    inspect: &'a [Arc<Inspection>],
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes: Option<Value>,
}

#[derive(Serialize)]
struct RuleView<'a> {
    #[serde(serialize_with = "as_text")]
    rule: &'a Pattern,
    source: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ports: Option<&'a [u16]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    raw: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    marks: &'a [Mark],
}

impl<'a> EnvironmentView<'a> {
    fn new(environment: &'a Environment) -> Self {
        Self {
            clients: environment.clients.as_deref(),
            listen: &environment.listen,
            mode: environment.mode,
            ask: (environment.mode == Mode::Ask).then(|| ask(&environment.ask)),
            grants: (!environment.grants).then_some(false),
            ceiling: environment.ceiling.as_ref(),
            stop_on: &environment.stop_on,
            ports: &environment.ports,
            allow: &environment.allow,
            deny: &environment.deny,
            background: &environment.background,
            exceptions: environment.exceptions.iter().map(exception).collect(),
            limits: limits(&environment.limits),
            inspect: &environment.inspect,
            kubernetes: environment.pods.as_ref().map(pods),
        }
    }
}

fn rules<S: Serializer>(rules: &RuleSet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rules.rules().map(|rule| RuleView {
        rule: &rule.pattern,
        source: &rule.source,
        ports: rule.ports.as_deref(),
        raw: rule.raw,
        marks: &rule.marks,
    }))
}

pub(super) fn exception(exception: &Exception) -> Value {
    let Exception { rule, addresses, owner, reason, expires } = exception;
    without_nulls(json!({
        "host": rule.pattern.to_string(),
        "source": rule.source,
        "addresses": addresses,
        "ports": rule.ports,
        "raw": rule.raw.then_some(true),
        "owner": owner,
        "reason": reason,
        "expires": expires,
    }))
}

fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn path(path: Option<&Path>) -> Option<Cow<'_, str>> {
    path.map(Path::to_string_lossy)
}

fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Writes a duration in days where it can, since humantime would write 90 days as months and a remainder.
fn retention(retain: Duration) -> String {
    const DAY: u64 = 24 * 60 * 60;
    let seconds = retain.as_secs();
    if seconds.is_multiple_of(DAY) { format!("{}d", seconds / DAY) } else { format!("{seconds}s") }
}

/// The log leaves out a field that does not apply.
fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, without_nulls(value)))
        .collect()
}
