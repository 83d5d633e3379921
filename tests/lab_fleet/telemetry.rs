//! What goes out to other systems, read by those systems' own schemas and tools.

use std::fs;
use std::process::Command;

use crate::cluster::TOOLS;
use crate::fixtures::*;
use crate::fleet::*;
use crate::shipped;

const MONITORING: &str = "deploy/helm/outgate/monitoring";

fn check(format: &str, lines: &str) -> Ran {
    Command::new(shipped("target/lab-python/bin/python"))
        .arg(shipped("tests/lab_fleet/telemetry.py"))
        .arg(format)
        .run_with_input(lines)
}

fn promtool() -> Command {
    Command::new(shipped(TOOLS).join("usr/bin/promtool"))
}

/// The run `varied` has records of most kinds.
fn varied(fleet: &Fleet) -> Proxy {
    let (site, echo) = (website(), Origin::echo());
    let [mut replica] =
        fleet.replicas(&policy_for(&[(OK, &echo), (OK2, &site)], "clients: [], allow: [unknown.test]"));
    let run = start(&replica, "varied");
    tunnel(&replica, &echo, &run);
    for request in [
        format!("GET {}", site.url(OK2, "/")),
        format!("PATCH {}", site.url(OK2, "/")),
        format!("POST http://{NO}/"),
        "CONNECT _odd.example.test:443".into(),
        "CONNECT [2001:db8::1]:443".into(),
        "CONNECT unknown.test:443".into(),
        "CONNECT nonsense".into(),
    ] {
        replica.client().exchange(format!("{request} HTTP/1.1\r\n{}\r\n", run.authorization()));
    }
    replica.control(&["grant", "add", NO, "--run", "varied", "--reason", "a test"]).success();
    replica.control(&["run", "stop", "varied"]).success();
    replica.stop();
    replica
}

#[test]
#[ignore = "lab"]
fn every_ocsf_event_fits_its_class_in_the_published_schema() {
    let fleet = Fleet::new();
    varied(&fleet);
    let events = fleet.log(&["export", "--run", "varied", "--format", "ocsf"]).success().stdout;
    let checked = check("ocsf", &events).success();
    for kind in [
        "network_activity 1",
        "network_activity 2",
        "network_activity 4",
        "network_activity 5",
        "http_activity 3",
        "http_activity 99",
        "application_lifecycle 4",
        "base_event 99",
    ] {
        assert!(checked.stdout.lines().any(|line| line == kind), "no {kind} in {checked}");
    }
    let refusal =
        log::parse(&events).into_iter().find(|event| event["dst_endpoint"]["hostname"] == NO).unwrap();
    assert_has(
        &refusal,
        json!({"action_id": 2, "status_detail": "HOST_NOT_ALLOWED", "metadata": {"correlation_uid": "varied"}}),
    );
    check("ocsf", &events.replace("\"severity_id\"", "\"gravity_id\"")).failure();
}

#[test]
#[ignore = "lab"]
fn what_is_shipped_from_a_store_is_otlp_and_still_verifies() {
    let (fleet, collector) = (Fleet::new(), Origin::http(|_| Response::ok("{}")));
    let replica = varied(&fleet);
    let (url, position) = (format!("http://{}", collector.address()), replica.path("position"));
    let ship = || fleet.log(&["ship", "--otlp", &url, "--position", position.to_str().unwrap()]).success();
    ship();
    ship().says("sent 0 records");

    let requests: String = collector
        .requests()
        .iter()
        .map(|request| format!("{}\n", str::from_utf8(&request.body).unwrap()))
        .collect();
    let lines = check("otlp", &requests).success().stdout;
    assert_eq!(lines.lines().count(), fleet.store.log_text().lines().count());
    fleet.verify(&lines).success();
    check("otlp", &requests.replace("severityText", "gravityText")).failure();
}

#[test]
#[ignore = "lab"]
fn the_alerts_fire_and_they_and_the_dashboard_ask_only_for_metrics_that_exist() {
    promtool().args(["test", "rules"]).arg(shipped("tests/lab_fleet/alerts.yaml")).run().success();

    let (fleet, origin) = (Fleet::new(), website());
    let [replica] = fleet.replicas(&policy(&origin, ""));
    let metrics = replica.scrape("/metrics").text();
    promtool().args(["check", "metrics"]).run_with_input(&metrics).success();
    // An increase shows only in a series that was there before.
    assert_eq!(replica.metric("outgate_decisions_total", &["ADDRESS_METADATA"]), 0.0);

    let [alerts, dashboard] = ["alerts.yaml", "dashboard.json"]
        .map(|name| fs::read_to_string(shipped(MONITORING).join(name)).unwrap());
    for name in regex::Regex::new(r"outgate_\w+").unwrap().find_iter(&(alerts + &dashboard)) {
        assert!(metrics.contains(&format!("# TYPE {} ", name.as_str())), "{}", name.as_str());
    }
    let panels: Value = serde_json::from_str(&dashboard.replace("$__rate_interval", "5m")).unwrap();
    let rules = Vec::from_iter(panels["panels"].as_array().unwrap().iter().map(
        |panel| json!({"record": format!("panel:{}", panel["id"]), "expr": panel["targets"][0]["expr"]}),
    ));
    let file = write(
        replica.path("panels.yaml"),
        json!({"groups": [{"name": "panels", "rules": rules}]}).to_string(),
    );
    promtool().args(["check", "rules"]).arg(file).run().success().says("12 rules found");
}

#[test]
#[ignore = "lab"]
fn the_chart_renders_what_the_prometheus_operator_reads_and_names_what_is_missing() {
    let helm = |values: &str| {
        let mut command = Command::new(shipped(TOOLS).join("kubernetes/bin/helm"));
        command.args(["template", "outgate", "--set", values]).arg(shipped("deploy/helm/outgate")).run()
    };
    helm("image.name=i").failure().says("set store.url");
    helm("image.name=i,store.url=postgres://db/o,store.caSecret=c,monitoring.serviceMonitor=true,monitoring.rules=true")
        .success()
        .says("kind: ServiceMonitor")
        .says("\"alert\":\"OutgateLogFailing\"")
        .says("postgres://db/o?sslrootcert=");
}
