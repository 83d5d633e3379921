//! Records as OpenTelemetry logs, in OTLP's JSON encoding. No I/O.

use serde_json::{Map, Value, json};

use crate::audit::read::{Entry, EventKind};
use crate::wire::Verdict;

/// A record's fields that have a name in the semantic conventions. Any other plain one becomes `outgate.NAME`.
const CONVENTIONS: [(&str, &str); 4] = [
    ("host", "server.address"),
    ("port", "server.port"),
    ("method", "http.request.method"),
    ("address", "network.peer.address"),
];
/// These say nothing without the body, or have a field of their own.
const LEFT_OUT: [&str; 6] = ["v", "time", "event", "prev", "sig", "client"];

/// The body is the record's own line, so that what a collector has kept can be verified.
pub fn log_record(entry: &Entry<'_>) -> Value {
    let record = entry.record;
    let fields: Map<_, _> = serde_json::from_str(entry.line).unwrap_or_default();
    let mut attributes = vec![attribute(
        "log.record.uid",
        &json!(format!("{}/{}/{}", &*record.run, &*record.chain, record.seq)),
    )];
    if let Some(client) =
        record.client.as_deref().and_then(|client| client.parse::<std::net::SocketAddr>().ok())
    {
        attributes.extend([
            attribute("client.address", &json!(client.ip())),
            attribute("client.port", &json!(client.port())),
        ]);
    }
    for (name, value) in fields.iter().filter(|(name, _)| !LEFT_OUT.contains(&name.as_str())) {
        let convention = CONVENTIONS.iter().find(|(own, _)| own == name);
        attributes.push(attribute(
            &convention.map_or_else(|| format!("outgate.{name}"), |(_, key)| (*key).into()),
            value,
        ));
    }
    let (severity, severity_text) = match (record.verdict, record.event) {
        (Some(Verdict::Error), _) => (17, "ERROR"),
        (Some(Verdict::Deny), _) | (_, EventKind::Suppressed) => (13, "WARN"),
        _ => (9, "INFO"),
    };
    json!({
        "timeUnixNano": record.time.as_nanosecond().max(0).to_string(),
        "severityNumber": severity,
        "severityText": severity_text,
        "eventName": format!("outgate.{}", fields.get("event").and_then(Value::as_str).unwrap_or_default()),
        "body": {"stringValue": entry.line},
        "attributes": Vec::from_iter(attributes.into_iter().flatten()),
    })
}

/// Builds an `ExportLogsServiceRequest`.
pub fn request(records: &[&Value]) -> String {
    let resource = json!({"attributes": [attribute("service.name", &json!("outgate"))]});
    let scope = json!({"name": "outgate", "version": env!("CARGO_PKG_VERSION")});
    json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"scope": scope, "logRecords": records}]}]})
        .to_string()
}

/// Converts a field to an attribute. Returns `None` for a list or a map, which only the body holds.
fn attribute(key: &str, value: &Value) -> Option<Value> {
    let value = match value {
        Value::String(text) => json!({"stringValue": text}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) => json!({"intValue": number.as_i64()?.to_string()}),
        _ => return None,
    };
    Some(json!({"key": key, "value": value}))
}
