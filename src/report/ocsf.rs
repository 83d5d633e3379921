//! Records as events of the Open Cybersecurity Schema Framework. `docs/reference/log-commands.md` has the mapping.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};

use serde_json::{Map, Value, json};

use super::format::Style;
use super::show;
use crate::audit::read::{Entry, EventKind, Record};
use crate::wire::{Reason, Verdict};

/// The newest version that the common SIEMs all take.
const VERSION: &str = "1.3.0";

type Named = (u32, &'static str);

const BASE_EVENT: Named = (0, "Base Event");
const NETWORK_ACTIVITY: Named = (4001, "Network Activity");
const HTTP_ACTIVITY: Named = (4002, "HTTP Activity");
const APPLICATION_LIFECYCLE: Named = (6002, "Application Lifecycle");
/// The methods are in the order of their OCSF activity ids, which start at 1.
const METHODS: [&str; 8] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE"];
const OTHER: u32 = 99;

#[derive(Default)]
pub struct Export {
    /// The client of each request that is open, by its chain and its id. A `close` does not name it.
    clients: HashMap<(usize, u64), Value>,
}

impl Export {
    /// Writes a record as one line. A seal is left out: it is no event, and signs nothing that is written
    /// here.
    pub fn write(&mut self, entry: &Entry<'_>, out: &mut impl Write) -> io::Result<()> {
        let record = entry.record;
        let product = json!({"name": "outgate", "vendor_name": "outgate"});
        let (class, activity, mut event) = match record.event {
            EventKind::Seal => return Ok(()),
            EventKind::Decision => self.decision(entry),
            EventKind::Progress => (NETWORK_ACTIVITY, 6, self.transfer(entry)),
            EventKind::Close => (NETWORK_ACTIVITY, 2, self.transfer(entry)),
            EventKind::RunStart => (APPLICATION_LIFECYCLE, 3, json!({"app": product})),
            _ if entry.ends_its_run() => (APPLICATION_LIFECYCLE, 4, json!({"app": product})),
            _ => (BASE_EVENT, OTHER, json!({})),
        };
        let is_refusal = record.verdict.is_some_and(|verdict| verdict != Verdict::Allow)
            || record.event == EventKind::Suppressed;
        let profiles = if record.event == EventKind::Decision { &["security_control"][..] } else { &[] };
        let fields: Map<_, _> = serde_json::from_str(entry.line)?;
        let action = fields.get("action").filter(|_| class == BASE_EVENT);
        let own_name = action.or(fields.get("method")).or(fields.get("event"));
        let common = json!({
            "class_uid": class.0,
            "class_name": class.1,
            "category_uid": class.0 / 1000,
            "activity_id": activity,
            "activity_name": (activity == OTHER).then_some(own_name),
            "type_uid": class.0 * 100 + activity,
            "time": record.time.as_millisecond(),
            "severity_id": if is_refusal { 2 } else { 1 },
            "status_detail": record.reason.as_deref(),
            "message": show::line(entry, Style { colour: false }),
            "metadata": {
                "version": VERSION,
                "product": product,
                "profiles": profiles,
                "uid": format!("{}/{}/{}", &*record.run, &*record.chain, record.seq),
                "correlation_uid": &*record.run,
                "sequence": record.seq,
            },
            "unmapped": unmapped(record, &fields),
            "raw_data": entry.line,
        });
        if let (Value::Object(event), Value::Object(common)) = (&mut event, common) {
            event.extend(common);
        }
        drop_nulls(&mut event);
        writeln!(out, "{event}")
    }

    fn decision(&mut self, entry: &Entry<'_>) -> (Named, u32, Value) {
        let record = entry.record;
        let client = record.client.as_deref().and_then(|client| client.parse::<SocketAddr>().ok());
        let client =
            client.map_or_else(unknown_endpoint, |client| json!({"ip": client.ip(), "port": client.port()}));
        if let (Some(id), Some(Verdict::Allow)) = (record.id, record.verdict) {
            self.clients.insert((entry.chain, id), client.clone());
        }
        // Activity, action, disposition and status.
        let (activity, action, disposition, status) = match record.verdict {
            Some(Verdict::Allow) if record.code() == Some(Reason::ReportOnly) => (1, 1, 17, 1),
            Some(Verdict::Allow) => (1, 1, 1, 1),
            Some(Verdict::Deny) => (5, 2, 2, 2),
            _ => (4, 2, 27, 2),
        };
        let mut event = json!({
            "src_endpoint": client,
            "dst_endpoint": destination(record),
            "action_id": action,
            "disposition_id": disposition,
            "status_id": status,
            "firewall_rule": record.rule.as_deref().map(|rule| json!({"name": rule, "version": record.policy.as_deref()})),
        });
        let Some(method) = record.method.as_deref().filter(|method| *method != "CONNECT") else {
            return (NETWORK_ACTIVITY, activity, event);
        };
        // The log has no path and no status, so there is no `url`, and the response is of outgate's own making.
        let known = METHODS.iter().zip(1..).find(|(known, _)| **known == method);
        event["http_request"] = json!({"http_method": known.map(|(method, _)| method)});
        event["http_response"] =
            json!({"code": record.code().filter(|_| action == 2).map_or(0, Reason::status)});
        (HTTP_ACTIVITY, known.map_or(OTHER, |(_, activity)| activity), event)
    }

    fn transfer(&mut self, entry: &Entry<'_>) -> Value {
        let record = entry.record;
        let key = (entry.chain, entry.record.id.unwrap_or_default());
        let client = if record.event == EventKind::Close {
            self.clients.remove(&key)
        } else {
            self.clients.get(&key).cloned()
        };
        json!({
            "src_endpoint": client.unwrap_or_else(unknown_endpoint),
            "dst_endpoint": destination(record),
            "traffic": {"bytes_out": record.bytes_up, "bytes_in": record.bytes_down},
            "duration": record.duration_ms,
        })
    }
}

/// The network classes have no attribute for these fields of traffic.
fn unmapped(record: &Record<'_>, fields: &Map<String, Value>) -> Option<Map<String, Value>> {
    let names: &[&str] = match record.event {
        EventKind::Decision => &["via"],
        EventKind::Close => &["purl", "sha256", "partial", "withheld", "undated"],
        _ => &[],
    };
    let found = names.iter().filter_map(|&name| Some((name.to_owned(), fields.get(name)?.clone())));
    Some(found.collect::<Map<_, _>>()).filter(|found| !found.is_empty())
}

/// OCSF's `hostname` is stricter than DNS, so a name that it would not take stands in `name` alone.
fn destination(record: &Record<'_>) -> Value {
    let Some(host) = record.host.as_deref() else { return unknown_endpoint() };
    let literal = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let is_label = |label: &str| !label.contains('_') && !label.starts_with('-') && !label.ends_with('-');
    json!({
        "name": host,
        "hostname": (literal.is_none() && host.split('.').all(is_label)).then_some(host),
        "ip": record.address.as_deref().and_then(|address| address.parse().ok()).or(literal),
        "port": record.port,
    })
}

/// An endpoint must have at least one of its names.
fn unknown_endpoint() -> Value {
    json!({"name": "unknown"})
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}
