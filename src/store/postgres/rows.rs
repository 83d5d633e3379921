//! Runs, changes and batches as the statements take and give them. No I/O.
//!
//! A run's spec and answers travel as text inside the JSON, since PostgreSQL cannot read JSON that holds a NUL,
//! which a label can.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::audit::Why;
use crate::audit::outbox::About;
use crate::store::fleet::database::{BegunChain, News, Peer};
use crate::store::{Change, RunRow, StoredRun, Suspension, Version};
use crate::wire::RunId;

#[derive(Deserialize)]
pub(super) struct RunColumns {
    revision: Version,
    version: Version,
    first_version: Version,
    spec: String,
    env: Arc<str>,
    answers: String,
    why: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct NewsColumns {
    view: String,
    revision: Version,
    gap: Version,
    time: f64,
    runs: Vec<RunColumns>,
    suspensions: Vec<Suspension>,
    chains: Vec<BegunChain>,
    chains_cursor: String,
    replicas: Vec<Peer>,
}

impl RunColumns {
    pub fn read(self) -> serde_json::Result<RunRow> {
        let Self { version, first_version, spec, env, answers, why, .. } = self;
        let run =
            StoredRun { spec: serde_json::from_str(&spec)?, env, answers: serde_json::from_str(&answers)? };
        Ok(RunRow { run, version, first_version, ended: why.as_deref().map(Why::named) })
    }
}

impl NewsColumns {
    pub fn read(self, page: usize) -> serde_json::Result<News> {
        let Self { view, revision, gap, time, runs, suspensions, chains, chains_cursor, replicas } = self;
        Ok(News {
            continues_after: runs.last().filter(|_| runs.len() >= page).map(|last| last.revision),
            runs: runs.into_iter().map(RunColumns::read).collect::<Result<_, _>>()?,
            time: Duration::try_from_secs_f64(time).unwrap_or_default(),
            view,
            revision,
            gap,
            suspensions,
            chains,
            chains_cursor,
            replicas,
        })
    }
}

pub(super) fn change(change: &Change) -> Value {
    match change {
        Change::Start(run) => of_run(run, json!({"kind": "start"})),
        Change::Update(run, version) => of_run(run, json!({"kind": "update", "version": version})),
        Change::End(StoredRun { spec, .. }, why) => {
            json!({"kind": "end", "id": spec.id, "token": spec.token_sha256, "why": why})
        }
        Change::Suspend(env, by) => json!({"kind": "suspend", "env": env, "by": by}),
        Change::Resume(env, by) => json!({"kind": "resume", "env": env, "by": by}),
    }
}

pub(super) fn repair(RunRow { run, version, first_version, ended }: &RunRow) -> Value {
    of_run(run, json!({"version": version, "first_version": first_version, "why": ended}))
}

pub(super) fn about(About { kind, env, labels }: &About) -> String {
    let words: String =
        labels.iter().map(|(key, value)| format!("{key}={value}\n").replace('\0', "")).collect();
    json!([kind, env, json!(labels).to_string(), words.to_lowercase()]).to_string()
}

pub(super) fn run_id(text: &str) -> serde_json::Result<RunId> {
    serde_json::from_value(json!(text))
}

fn of_run(StoredRun { spec, env, answers }: &StoredRun, mut fields: Value) -> Value {
    fields["id"] = json!(spec.id);
    fields["token"] = json!(spec.token_sha256);
    fields["client"] = json!(spec.client);
    fields["env"] = json!(env);
    fields["spec"] = json!(spec).to_string().into();
    fields["answers"] = json!(answers).to_string().into();
    fields
}
