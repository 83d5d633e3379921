//! Writes logs from `docs/reference/log-format.md` alone, for traffic that no test could make for real and
//! for what a forger would write.
#![allow(dead_code, clippy::unwrap_used, reason = "tests and a benchmark each use a part")]

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::{SignedDuration, Timestamp};
use outgate::audit::keys::SigningKey;
use serde_json::{Value, json};

/// One chain.
#[derive(Clone)]
pub struct Log {
    pub lines: Vec<String>,
    pub time: Timestamp,
    pub key: Option<Arc<SigningKey>>,
    run: String,
    chain: String,
    seq: u64,
    prev: String,
    id: u64,
}

impl Log {
    pub fn new(run: &str) -> Self {
        Self::start(run, "5f0c9a1e", None, json!({}))
    }

    pub fn signed(run: &str, key: &Arc<SigningKey>) -> Self {
        Self::start(run, "5f0c9a1e", Some(key), json!({}))
    }

    /// `fields` are added to `run_start`, or replace its own.
    pub fn start(run: &str, chain: &str, key: Option<&Arc<SigningKey>>, fields: Value) -> Self {
        let mut log = Self {
            lines: Vec::new(),
            time: "2026-12-25T04:00:00Z".parse().unwrap(),
            key: key.cloned(),
            run: run.into(),
            chain: chain.into(),
            seq: 0,
            prev: "0".repeat(64),
            id: 0,
        };
        let rules = json!([{"rule": "github.com", "source": "allow.txt:1"},
                           {"rule": "(^|\\.)anthropic\\.com$", "source": "allow.txt:2"}]);
        let start = json!({
            "version": "0.1.0", "kind": "run", "labels": {}, "env": "analysis",
            "key": key.map(|key| key.public_base64()), "policy": "3f1c07d2a9be",
            "in_force": {"version": 1, "environments": {"analysis": {"mode": "enforce", "allow": rules}}},
        });
        log.push("run_start", merge(start, fields));
        if key.is_some() {
            log.seal();
        }
        log
    }

    /// Each record comes a millisecond after the last.
    pub fn push(&mut self, event: &str, fields: Value) -> &mut Self {
        self.seq += 1;
        self.time += SignedDuration::from_millis(1);
        let time = format!("{:.6}", self.time);
        let head = json!({"v": 1, "time": time, "run": self.run, "chain": self.chain, "seq": self.seq, "event": event});
        let mut line = merge(merge(head, fields), json!({"prev": self.prev})).to_string();
        if let (Some(key), "seal" | "run_end") = (&self.key, event) {
            let signature = BASE64.encode(key.sign(line.as_bytes()));
            line.replace_range(line.len() - 1.., &format!(",\"sig\":\"{signature}\"}}"));
        }
        self.prev = hash(&line);
        self.lines.push(line);
        self
    }

    /// A decision for `host:port`, with the verdict that `reason` has.
    pub fn decide(&mut self, target: &str, reason: &str, fields: Value) -> &mut Self {
        self.id += 1;
        let verdict = reason.parse::<outgate::wire::Reason>().unwrap().verdict();
        let who =
            json!({"id": self.id, "env": "analysis", "client": "10.89.77.3:41522", "method": "CONNECT"});
        let ruling = json!({"verdict": verdict, "reason": reason});
        let decision = merge(merge(merge(who, host_and_port(target)), ruling), fields);
        self.push("decision", merge(decision, json!({"policy": "3f1c07d2a9be"})))
    }

    pub fn refuse(&mut self, target: &str) -> &mut Self {
        self.decide(target, "HOST_NOT_ALLOWED", json!({}))
    }

    /// An allowed tunnel that stays open.
    pub fn open(&mut self, target: &str) -> &mut Self {
        self.decide(
            target,
            "ALLOWED",
            json!({"rule": "allow.txt:1", "address": "11.1.0.1", "protocol": "tls"}),
        )
    }

    /// A `progress` or `close` of the latest decision, unless `fields` has another `id`.
    pub fn transfer(&mut self, event: &str, target: &str, [up, down]: [u64; 2], fields: Value) -> &mut Self {
        let request = merge(json!({"id": self.id}), host_and_port(target));
        self.push(event, merge(merge(request, json!({"bytes_up": up, "bytes_down": down})), fields))
    }

    pub fn tunnel(&mut self, target: &str, up: u64, down: u64) -> &mut Self {
        self.open(target).transfer(
            "close",
            target,
            [up, down],
            json!({"duration_ms": 40, "reason": "CLOSED"}),
        )
    }

    pub fn seal(&mut self) -> &mut Self {
        self.push("seal", json!({}))
    }

    pub fn wait(&mut self, seconds: i64) -> &mut Self {
        self.time += SignedDuration::from_secs(seconds);
        self
    }

    pub fn end(&mut self) -> &mut Self {
        self.push("run_end", json!({"why": "stopped"}))
    }

    pub fn head(&self) -> String {
        self.prev.clone()
    }

    pub fn text(&self) -> String {
        join(&self.lines)
    }
}

pub fn join(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

pub fn hash(line: &str) -> String {
    hex::encode(digest(&SHA256, line.as_bytes()))
}

/// What anyone can do without the key: make every `seq` and `prev` agree again.
pub fn rechain(lines: &[String]) -> Vec<String> {
    let mut prev = "0".repeat(64);
    let relink = |(line, seq): (&String, u64)| {
        let line = merge(serde_json::from_str(line).unwrap(), json!({"seq": seq, "prev": prev})).to_string();
        prev = hash(&line);
        line
    };
    lines.iter().zip(1..).map(relink).collect()
}

/// A `null` takes a field out.
pub fn merge(mut base: Value, more: Value) -> Value {
    let (Some(fields), Value::Object(more)) = (base.as_object_mut(), more) else { panic!("not objects") };
    fields.extend(more);
    fields.retain(|_, value| !value.is_null());
    base
}

fn host_and_port(target: &str) -> Value {
    let (host, port) = target.rsplit_once(':').unwrap();
    json!({"host": host, "port": port.parse::<u16>().unwrap()})
}
