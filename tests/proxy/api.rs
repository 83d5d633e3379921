//! What a harness needs of the API: filters, leases, repeatable starts, ended runs, and a true description.

use std::collections::BTreeSet;

use crate::fixtures::*;
use crate::grants::{Behind, TARGET, behind, connect, start, tunnel};
use crate::run_rules::start_with;

const KEYS: &str = "clients: [], allow: [no.example.test]";

fn ids(list: Response) -> Vec<String> {
    let list = list.assert_status(200).json();
    let mut ids: Vec<_> =
        list["runs"].as_array().unwrap().iter().map(|run| run["run"].as_str().unwrap().to_owned()).collect();
    ids.sort();
    ids
}

#[test]
fn a_label_finds_and_stops_only_its_own_runs() {
    let Behind { proxy, parent: _parent } = &behind(KEYS);
    start_with(proxy, "a", json!({"labels": {"job": "x=1 &", "task": "t"}, "phase": "agent"}));
    start_with(proxy, "b", json!({"labels": {"job": "x=1 &"}}));
    start_with(proxy, "c", json!({"labels": {"job": "other"}}));
    let list = |query: &str| ids(proxy.api("GET", &format!("/v1/runs?{query}"), ""));
    assert_eq!(list("label=job=x%3D1+%26"), ["a", "b"]);
    assert_eq!(list("label=job=x%3D1+%26&label=task=t"), ["a"]);
    assert_eq!(list("phase=agent&env=default"), ["a"]);
    assert_eq!(list("env=another"), [""; 0]);

    for query in ["", "?labels=job=other", "?label=", "?label=job", "?env=default"] {
        let refusal = proxy.api("DELETE", &format!("/v1/runs{query}"), "");
        assert_eq!((refusal.status, &refusal.json()["code"]), (400, &json!("invalid")), "{query}");
    }
    proxy.api("DELETE", "/v1/runs/c?dry_run=true", "").assert_status(400);
    proxy
        .control(&["run", "stop", "--label", "job=x=1 &"])
        .success()
        .says("a is stopped")
        .says("b is stopped");
    assert_eq!(list(""), ["c"]);
}

#[test]
fn a_run_ends_when_its_lease_is_not_renewed() {
    let Behind { proxy, parent: _parent } = &behind(KEYS);
    start_with(proxy, "kept", json!({"lease": "1h", "labels": {"job": "x"}}));
    let ends = || {
        proxy.api("GET", "/v1/runs/kept", "").json()["lease_ends"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    for renewal in [&["kept"][..], &["--label", "job=x"]] {
        let before = ends();
        proxy.control(&[&["run", "renew"], renewal].concat()).success();
        assert!(ends() > before);
    }

    let lost = start_with(proxy, "lost", json!({"lease": "1s"}));
    proxy.record(json!({"run": "lost", "event": "run_end", "why": "expired"}));
    connect(proxy, &lost, TARGET).assert_refused(403, "RUN_ENDED");
    assert_eq!(proxy.api("POST", "/v1/runs/lost/renew", "").json()["code"], "run_ended");
    assert_eq!(ids(proxy.api("GET", "/v1/runs", "")), ["kept"]);
}

#[test]
fn a_start_with_the_callers_token_can_be_repeated() {
    let Behind { proxy, parent: _parent } = &behind(KEYS);
    let start =
        |token: &str| proxy.api("POST", "/v1/runs", json!({"env": "default", "id": "a", "token": token}));
    let token = "made-up-token-".repeat(3);
    let first = start(&token).assert_status(201).json();
    assert_eq!(start(&token).assert_status(200).json(), first);
    assert_eq!(start(&"another-token-".repeat(3)).assert_status(409).json()["code"], "run_id_used");
    let narrower = json!({"env": "default", "id": "a", "token": token, "only": true});
    proxy.api("POST", "/v1/runs", narrower).assert_status(409);
    start("short").assert_status(400);
    assert!(first["proxy_url"].as_str().unwrap().contains(&token) && !proxy.log_text().contains(&token));
}

#[test]
fn an_ended_run_has_a_summary_and_an_export_that_verifies() {
    let Behind { proxy, parent: _parent } = &behind(KEYS);
    let run = start(proxy, "a");
    connect(proxy, &run, "other.test:443").assert_status(403);
    let summary = || proxy.api("GET", "/v1/runs/a/summary", "").assert_status(200).json();
    assert_has(&summary(), json!({"ended": null, "totals": {"denied": 1}}));
    proxy.api("DELETE", "/v1/runs/a", "").assert_status(200);

    assert_has(&summary(), json!({"run": "a", "ended": "stopped", "totals": {"denied": 1}}));
    assert_has(&summary()["rows"][0], json!({"host": "other.test", "verdict": "deny"}));
    write(proxy.path("a.jsonl"), proxy.api("GET", "/v1/runs/a/export", "").assert_status(200).text());
    proxy.command(&["log", "verify", "a.jsonl"]).success();
    assert!(proxy.api("GET", "/v1/runs/a/export?format=html", "").text().contains("other.test"));
    proxy.api("GET", "/v1/runs/b/summary", "").assert_status(404);
}

#[test]
fn a_tunnel_that_its_client_has_closed_is_not_cut_by_the_stop() {
    let parent = Origin::raw(|mut conn| {
        conn.request();
        conn.send("HTTP/1.1 200 OK\r\n\r\n");
        let mut socket = conn.socket().try_clone().unwrap();
        drop(std::io::copy(&mut conn, &mut socket));
        // Its own close does not come before the stop.
        std::mem::forget(socket);
    });
    let proxy = setup(&crate::grants::policy_behind(&parent, KEYS)).start();
    let run = start(&proxy, "a");
    drop(tunnel(&proxy, &run));
    let _open = tunnel(&proxy, &run);
    proxy.control(&["run", "stop", "a"]).success();
    let closes = proxy.await_records(2, json!({"run": "a", "event": "close"}));
    let reasons: BTreeSet<_> = closes.iter().map(|close| close["reason"].as_str().unwrap()).collect();
    assert_eq!(reasons, ["CLOSED", "RUN_ENDED"].into());
}

#[test]
fn a_download_is_cut_by_the_stop_though_its_client_has_ended_its_own_side() {
    let parent = Origin::raw(|mut conn| {
        conn.request();
        conn.send("HTTP/1.1 200 OK\r\n\r\n");
        let mut socket = conn.socket().try_clone().unwrap();
        drop(std::io::copy(&mut conn, &mut socket));
        conn.send("the first part");
        std::mem::forget(socket);
    });
    let proxy = setup(&crate::grants::policy_behind(&parent, KEYS)).start();
    let mut client = tunnel(&proxy, &start(&proxy, "a"));
    client.close_write().receive(1);
    proxy.control(&["run", "stop", "a"]).success();
    proxy.record(json!({"run": "a", "event": "close", "reason": "RUN_ENDED"}));
}

/// The router reads the description, so it has no other route. This shows that each one there is served as it says.
#[test]
fn every_operation_of_the_description_answers_as_described() {
    let Behind { proxy, parent: _parent } = &behind("clients: [], ceiling: any, limits: {upload: 1MiB}");
    let description = proxy.api("GET", "/v1/openapi.json", "").assert_status(200).json();
    let resolve =
        |schema: &Value| description.pointer(schema["$ref"].as_str()?.trim_start_matches('#')).cloned();
    for (number, (template, methods)) in description["paths"].as_object().unwrap().iter().enumerate() {
        for (method, operation) in methods.as_object().unwrap() {
            let id = format!("{method}{number}");
            start_with(proxy, &id, json!({"lease": "1h", "phase": "p", "labels": {"id": id}}));
            let grant = json!({"run": id, "rule": "^.*$", "reason": "why"});
            let grant_id = proxy.api("POST", "/v1/grants", &grant).json()["id"].as_str().unwrap().to_owned();
            let path = template.replace("{run}", &id).replace("{env}", "default").replace("{id}", &grant_id);
            let (query, body) = match operation["operationId"].as_str().unwrap() {
                "stopRuns" | "renewLeases" => (format!("?label=id={id}"), Value::Null),
                "startRun" | "moveRun" => (String::new(), json!({"env": "default", "allow": [NO]})),
                "addGrant" => (String::new(), grant),
                _ => (String::new(), json!({})),
            };
            let answer = proxy.api(&method.to_uppercase(), &(path + &query), body);
            proxy.api("POST", "/v1/environments/default/resume", "");

            let described = match &operation["responses"][answer.status.to_string()] {
                // These need a question, a fleet, a console or a CA.
                Value::Null if answer.status == 404 && !template.contains("runs") => {
                    resolve(&operation["responses"]["default"]).unwrap()
                }
                described => described.clone(),
            };
            assert!(described.is_object(), "{method} {template}: {}", answer.text());
            if let Some(schema) = resolve(&described["content"]["application/json"]["schema"]) {
                assert_fits(&answer.json(), &schema, &resolve);
            }
        }
    }
}

/// Each field must be described, and each required one must be there.
fn assert_fits(value: &Value, schema: &Value, resolve: &dyn Fn(&Value) -> Option<Value>) {
    let schema = &resolve(schema).unwrap_or_else(|| schema.clone());
    for name in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(name.as_str().unwrap()).is_some(), "{value} lacks {name}");
    }
    value.as_array().into_iter().flatten().for_each(|item| assert_fits(item, &schema["items"], resolve));
    for (name, field) in value.as_object().filter(|_| schema["properties"].is_object()).into_iter().flatten()
    {
        let own = &schema["properties"][name];
        assert!(
            own.is_object() || schema["additionalProperties"] == true,
            "{name} of {value} is not described"
        );
        assert_fits(field, own, resolve);
    }
}
