//! The chart and the example Jobs, as they are shipped. One test, since a cluster takes a while to start.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::fixtures::*;
use crate::support::Port;
use crate::support::lab::{self, Lab};
use crate::{cluster, shipped};

const SERVICE: &str = "10.96.0.88";
const CONTROL: &str = "kubectl exec deploy/outgate -c outgate -- /outgate";
const SOCKET: &str = "--control /tmp/control.sock";
/// Fetches through a tunnel and from a preset's host, an upload, and a fetch that is not allowed. It says so
/// if the pod's identity is within its reach.
const JOB: &str = "wget -qO- http://ok.example.test/; curl -sS https://ok.example.test/; \
    curl -sS https://github.com/acme/app/archive/main.zip; curl -sS -d MARKER https://github.com/acme/app/issues; \
    wget -qO- http://no.example.test/ || true; ls /var/run/secrets/*";

#[test]
#[ignore = "lab"]
fn the_chart_serves_jobs_through_a_rollout_and_keeps_their_record() {
    let programs = cluster::programs();
    let programs = programs.each_ref().map(|program| program.to_str().unwrap());
    lab::run(&[&programs[..], &["runc", "iptables", "nft", "openssl", "busybox", "curl"]].concat(), |lab| {
        let secure = lab.https(OK, |_| Response::ok("hello"));
        let plain = lab.in_world(|| {
            Origin::at((secure.address().ip().to_string()) + ":80").http(|_| Response::ok("hello"))
        });
        let forge = lab.https("github.com", |_| Response::ok("an archive"));
        let slow = lab.in_world(|| Origin::at(lab.name(OK2).to_string() + ":443").echo());
        let store = Postgres::start_with(Port::at("11.0.0.1:5432".parse().unwrap()), |data| {
            write(
                data.join("pg_hba.conf"),
                "local all all trust\nhost all postgres 11.0.0.1/32 trust\nhost all proxy all scram-sha-256\n",
            );
            Vec::new()
        });
        store.sql("create role proxy login password 'made-up'; alter database outgate owner to proxy");
        let _node = cluster::start(lab);
        install(lab);

        let routeless = run_job(lab, "job-without-routes", "routeless", "Complete", || ());
        assert_eq!(plain.requests().len(), 1);
        let open = run_job(lab, "job", "open", "Failed", || ());
        assert_eq!(plain.requests().len(), 1, "the job ran behind an open fence");
        // The API server is blocked for both, which was all that the example's own flags had tried.
        let leaky = [("internet", "ip daddr 11.1.0.0/16", "direct"), ("node", "tcp dport 10250", "node")]
            .map(|(name, hole, check)| {
                (run_job(lab, "job", name, "Failed", || enforce_policy(lab, name, hole)), check)
            });
        let late = run_job(lab, "job", "late", "Complete", || enforce_policy(lab, "late", "tcp dport 1"));
        assert_eq!(secure.requests().len(), 2);
        assert_eq!(Vec::from_iter(forge.requests().iter().map(|request| &request.method)), ["GET"; 2]);
        a_pod_gets_one_run_and_is_served_only_after_its_proof(lab, &slow);
        a_rollout_fails_no_request(lab, &slow);

        let export = |run: &str| {
            wait_until("a pod's run to end", || {
                !store
                    .sql(&format!("select 1 from outgate.listings where run = '{run}' and why <> ''"))
                    .is_empty()
            });
            let source = format!("'{}?sslmode=disable'", store.url());
            lab.sh(&format!("outgate log export --run {run} -o run.jsonl {source}")).success();
            lab.sh("outgate log verify --key signing.key.pub run.jsonl").success();
            |pattern: Value| assert_eq!(log::records(&lab.path("run.jsonl"), &pattern).len(), 1, "{pattern}")
        };
        for run in [&routeless, &late] {
            let has_one = export(run);
            has_one(json!({"event": "probe", "held": true}));
            has_one(json!({"event": "decision", "host": OK, "port": 80, "verdict": "allow"}));
            has_one(json!({"event": "decision", "host": NO, "verdict": "deny"}));
            has_one(json!({"event": "decision", "method": "POST", "reason": "REQUEST_NOT_ALLOWED"}));
            has_one(json!({"action": "chain_list", "why": "exited"}));
            assert_has(
                &log::records(&lab.path("run.jsonl"), &json!({}))[0],
                json!({"labels": {"k8s.service_account": "sandbox"}}),
            );
        }
        assert!(fs::read_to_string(lab.path("run.jsonl")).unwrap().contains("npm.example.test"));
        lab.sh(&format!("outgate log export --run {late} --format html run.jsonl"))
            .success()
            .says("accepted without proof: ")
            .never_says("proofs held");
        let has_one = export(&open);
        has_one(json!({"event": "probe", "held": false}));
        has_one(json!({"action": "chain_list", "why": "proof_failed"}));
        for (run, check) in leaky {
            export(&run)(json!({"action": "chain_list", "why": "proof_failed"}));
            let proof = log::records(&lab.path("run.jsonl"), &json!({"event": "probe"})).remove(0);
            let is_open = |each: &&Value| {
                each["status"] == "open"
                    && ["target", "direct", "node"].map(Value::from).contains(&each["name"])
            };
            assert_eq!(
                Vec::from_iter(
                    proof["checks"].as_array().unwrap().iter().filter(is_open).map(|each| &each["name"])
                ),
                [check]
            );
        }
        lab.sh(&format!("{CONTROL} run stop load {SOCKET}")).success();
        export("load")(json!({"action": "chain_list", "why": "stopped"}));
        a_changed_policy_needs_no_restart(lab);
    });
}

fn helm(lab: &Lab, more: &str) {
    lab.sh(&format!(
        "helm upgrade --install outgate {} --values values.json --wait {more}",
        shipped("deploy/helm/outgate").display()
    ))
    .success();
}

fn install(lab: &Lab) {
    let token = lab.sh("outgate token ada --role operator --json").success().json();
    let values = json!({
        "image": {"name": "localhost/outgate", "pullPolicy": "Never"},
        "replicas": 2,
        "store": {"url": "postgres://proxy@11.0.0.1/outgate?sslmode=disable", "passwordSecret": "store"},
        "signingKeySecret": "key",
        "service": {"clusterIP": SERVICE, "annotations": {"example.test/note": "of the service"}},
        "dnsPolicy": "Default",
        "listenAddress": "::",
        "podSecurityContext": {"runAsUser": 70000, "runAsGroup": null},
        "podAnnotations": {"example.test/note": "of the pod"},
        "env": [{"name": "EXAMPLE", "value": "a variable"}],
        "sidecars": [{
            "name": "beside",
            "image": "localhost/job",
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", "trap exit TERM; sleep 9999 & wait"],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
        "resources": {"requests": {"cpu": "10m"}},
        "console": {"enabled": true, "front": true, "tokens": [{"name": "ada", "role": "operator", "sha256": token["sha256"]}]},
        "monitoring": {"dashboard": true},
        "files": {"allow.txt": format!("{OK}\n{OK2}\n"), "roots.pem": lab.ca.pem()},
        "registries": [{"preset": "npm", "url": "https://npm.example.test/", "index": true}],
        "policy": {"tls": {"trust": ["roots.pem"]}, "environments": {"sandbox": {"presets": ["developer"], "allowlists": ["allow.txt"], "limits": {"upload": 50_000_000}}}},
    });
    lab.write("values.json", values.to_string());
    lab.sh("outgate keygen signing.key; kubectl create namespace sandboxes
        kubectl label namespace default pod-security.kubernetes.io/enforce=restricted
        kubectl create secret generic key --from-file=signing.key
        kubectl create secret generic store --from-literal=password=made-up")
        .success();
    helm(lab, "");
    let made = lab.sh("kubectl get pod,service -o yaml").success().never_says("runAsGroup");
    ["runAsUser: 70000", "of the pod", "of the service", "a variable", "name: beside"]
        .into_iter()
        .fold(made, Ran::says);
    let address =
        lab.sh("kubectl get service outgate-operators -o jsonpath={.spec.clusterIP}").success().stdout;
    let request = format!(
        "GET /v1/replicas HTTP/1.1\r\nHost: console\r\nAuthorization: Bearer {}\r\n\r\n",
        token["token"].as_str().unwrap()
    );
    await_service(lab, &format!("{address} 8890"));
    assert!(
        Conn::open(format!("{address}:8890").parse().unwrap()).exchange(request).json()["replicas"][1]
            .is_object()
    );
}

fn await_service(lab: &Lab, address: &str) {
    wait_until("a Service to be routed", || {
        lab.sh(&format!("busybox nc -w 1 {address} </dev/null")).status.success()
    });
}

/// Runs an example with the changes that its user would make, and gives the id of its run.
fn run_job(lab: &Lab, example: &str, name: &str, condition: &str, meanwhile: impl FnOnce()) -> String {
    let mut text = fs::read_to_string(shipped(&format!("deploy/kubernetes/{example}.yaml"))).unwrap();
    text = text.replace("name: fenced", &format!("name: {name}"));
    let wait = match name {
        "open" => "1s",
        _ if condition == "Failed" => "8s",
        _ => "30s",
    };
    for (from, to) in [
        ("registry.example.com/outgate:0.1.0", "localhost/outgate\n          imagePullPolicy: Never"),
        ("registry.example.com/job:1", "localhost/job\n          imagePullPolicy: Never"),
        ("--allowed=github.com", &format!("--allowed=github.com\n            - --wait={wait}")),
        ("git ls-remote https://github.com/git/git HEAD", &format!("{JOB} || true")),
    ] {
        assert!(text.contains(from), "the example no longer holds {from}");
        text = text.replace(from, to);
    }
    lab.write("job.yaml", text);
    lab.sh("kubectl apply -f job.yaml").success();
    meanwhile();
    let ended =
        lab.sh(&format!("kubectl -n sandboxes wait --for=condition={condition} --timeout=90s job/{name}"));
    let logs =
        lab.sh(&format!("kubectl -n sandboxes logs job/{name} --all-containers --ignore-errors")).output();
    assert!(ended.status.success(), "{logs}");
    assert_eq!(logs.contains("HTTP/1.1 403"), condition == "Complete", "{logs}");
    assert!(!logs.contains("serviceaccount") && !logs.contains("token"), "{logs}");
    format!("pod-{}", pod_field(lab, name, "metadata.uid"))
}

fn pod_field(lab: &Lab, job: &str, field: &str) -> String {
    wait_for("a pod", || {
        let found = lab.sh(&format!(
            "kubectl -n sandboxes get pod -l job-name={job} -o 'jsonpath={{.items[*].{field}}}'"
        ));
        Some(found.stdout).filter(|text| !text.is_empty())
    })
}

/// Stands in for a network plug-in that applies the chart's policy only once the pod is running. It lets
/// through what matches `hole`.
fn enforce_policy(lab: &Lab, job: &str, hole: &str) {
    let pod = pod_field(lab, job, "status.podIP");
    thread::sleep(Duration::from_secs(2));
    let replicas = lab.sh("kubectl get pod -o 'jsonpath={.items[*].status.podIP}'").stdout.replace(' ', ", ");
    let rules = format!(
        "table inet fence_{job} {{
            chain pods {{ type filter hook forward priority -1; ip saddr {pod} ip daddr {{ {replicas} }} tcp dport 8888-8889 accept; ip saddr {pod} {hole} accept; ip saddr {pod} drop; }}
            chain node {{ type filter hook input priority -1; ip saddr {pod} {hole} accept; ip saddr {pod} drop; }}
        }}"
    );
    lab.write("policy.nft", rules);
    lab.sh("nft -f policy.nft").success();
}

/// With tokens that the cluster makes for a pod that stays.
fn a_pod_gets_one_run_and_is_served_only_after_its_proof(lab: &Lab, slow: &Origin) {
    lab.sh("kubectl -n sandboxes create serviceaccount stranger
        for account in sandbox stranger; do
            kubectl -n sandboxes run $account --image localhost/job --image-pull-policy Never \
                --overrides '{\"spec\": {\"serviceAccountName\": \"'$account'\", \"terminationGracePeriodSeconds\": 0}}'
        done")
        .success();
    let token = |options: &str| {
        lab.sh(&format!("kubectl -n sandboxes create token {options}")).success().stdout.trim().to_owned()
    };
    let of_pod = |account: &str| {
        token(&format!("{account} --audience outgate --bound-object-kind Pod --bound-object-name {account}"))
    };
    let call = |route: &str, token: &str, body: Value| {
        let body = body.to_string();
        let head = format!(
            "POST /v1/{route} HTTP/1.1\r\nHost: o\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        Conn::open(format!("{SERVICE}:8889").parse().unwrap()).exchange(head + &body)
    };

    let join = |token: &str, secret: &str| {
        call("join", token, json!({"token_sha256": outgate::audit::sha256_hex(secret.as_bytes())}))
    };

    let own = of_pod("sandbox");
    let run = join(&own, "a").assert_status(200).json()["run"].clone();
    assert_eq!(join(&own, "a").assert_status(200).json()["run"], run);
    let authorization =
        format!("Proxy-Authorization: {}\r\n", basic(&format!("{}:a", run.as_str().unwrap())));
    let knock = || {
        Conn::open(format!("{SERVICE}:8888").parse().unwrap()).connect(&format!("{OK2}:443"), &authorization)
    };
    knock().assert_refused(403, "PROOF_PENDING");
    assert_eq!(slow.connections().len(), 0);
    call("proof", &own, json!({"checks": [{"name": "made-up", "status": "held", "detail": ""}]}))
        .assert_status(200);
    knock().assert_status(200);
    call("join", &own, json!({"token_sha256": outgate::audit::sha256_hex(b"a"), "proves_anew": true}))
        .assert_status(200);
    knock().assert_refused(403, "PROOF_PENDING");
    join(&own, "b").assert_status(409);
    join(&of_pod("stranger"), "a").assert_status(403);
    join(&token("sandbox --audience outgate"), "a").assert_status(401);
    join(&token("sandbox --bound-object-kind Pod --bound-object-name sandbox"), "a").assert_status(401);

    let is_live =
        || lab.sh(&format!("{CONTROL} run list {SOCKET}")).success().stdout.contains(run.as_str().unwrap());
    assert!(is_live());
    lab.sh("kubectl -n sandboxes delete pod sandbox stranger").success();
    wait_until("the deleted pod's run to end", || !is_live());
    assert_ne!(join(&own, "a").status, 200);
}

fn a_rollout_fails_no_request(lab: &Lab, slow: &Origin) {
    let started =
        lab.sh(&format!("{CONTROL} run start --env sandbox --id load --json {SOCKET}")).success().json();
    let run = StartedRun {
        id: "load".into(),
        proxy_url: started["proxy_url"].as_str().unwrap().into(),
        reply: started,
    };
    let client = || Conn::open(format!("{SERVICE}:8888").parse().unwrap());
    let pods = || lab.sh("kubectl get pod -o name").success().stdout;
    let (before, is_over) = (pods(), AtomicBool::new(false));
    let mut stream = live_tunnel_on(client(), OK2, slow, &run.authorization());

    thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut requests = 0;
            while !is_over.load(Ordering::Relaxed) {
                client().get(&format!("http://{OK}/"), &run.authorization()).assert_status(200);
                stream.assert_echoes("still here");
                requests += 1;
                thread::sleep(Duration::from_millis(20));
            }
            requests
        });
        // The last of the old replicas has begun to drain when the sleep is over.
        let rolled = lab.sh("kubectl rollout restart deploy/outgate; kubectl rollout status --timeout=120s deploy/outgate; sleep 8");
        is_over.store(true, Ordering::Relaxed);
        println!("{} requests during the rollout", load.join().unwrap());
        rolled.success();
    });
    drop(stream);
    wait_until("the old replicas to end", || pods().lines().all(|pod| !before.contains(pod)));
}

fn a_changed_policy_needs_no_restart(lab: &Lab) {
    let pods = || lab.sh("kubectl get pod -o name").success().stdout;
    let before = pods();
    helm(lab, r"--set 'files.allow\.txt=new.example.test'");
    for pod in before.lines() {
        wait_until("a reload", || lab.sh(&format!("kubectl logs {pod}")).stdout.contains("reloaded"));
    }
    assert_eq!(pods(), before);
}
