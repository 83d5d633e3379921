//! Subscribers, which may lose lines, beside the sinks, which may not.

use std::collections::BTreeMap;

use outgate::audit::record::{NewPolicy, RunKind, RunStart};
use outgate::audit::{Action, Actor, Event, Journal, StartMode, Why};
use outgate::config::LogSettings;
use tokio::sync::broadcast::error::TryRecvError;

use crate::Desk;

#[tokio::test]
async fn a_subscriber_that_falls_behind_loses_lines_and_the_log_loses_none() {
    let desk = Desk::new();
    let settings = LogSettings { dir: Some(desk.path("log")), stdout: false, ..LogSettings::default() };
    let journal = Journal::open(&settings).unwrap();
    let mut subscriber = journal.subscribe();
    let start = RunStart {
        version: "0.1.0",
        kind: RunKind::Process,
        labels: &BTreeMap::new(),
        terms: NewPolicy {
            policy: "3f1c07d2a9be",
            in_force: &serde_json::from_str("{}").unwrap(),
            tokenless: false,
            rules: None,
        },
        env: None,
        expires: None,
        client: None,
        listen: None,
    };
    let (chain, _) = journal.begin(&"r".parse().unwrap(), StartMode::Fresh, &start).unwrap();
    for _ in 0..3000 {
        let receipt = chain
            .append(Event::Control(&Action::EnvResume { env: "build", by: &Actor::named("ops") }))
            .unwrap();
        chain.commit(receipt).await.unwrap();
    }
    chain.end(Why::Stopped, None).await.unwrap();

    desk.run("log verify log").success().says("3,002 records");
    let Err(TryRecvError::Lagged(lost)) = subscriber.try_recv() else { panic!("it was not told of a loss") };
    let received: Vec<u8> =
        std::iter::from_fn(|| subscriber.try_recv().ok()).flat_map(|line| line.to_vec()).collect();
    let rest: String = desk.read("log/r.jsonl").split_inclusive('\n').skip(lost as usize).collect();
    assert_eq!(String::from_utf8(received).unwrap(), rest);
}
