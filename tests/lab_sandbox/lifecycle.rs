//! A run from start to end: its way out, its records, its exit status, and what ends it.

use crate::job::*;
use crate::support::lab;
use crate::support::*;

#[test]
#[ignore = "lab"]
fn the_proxy_is_the_only_way_out_and_the_log_holds_both_proofs() {
    lab::run(&["curl"], |lab| {
        let allowed = lab.http(ALLOWED, |_| Response::ok("hello"));
        let other = lab.http("no.example.test", |_| Response::ok("leaked"));
        let on_loopback = Origin::http(|_| Response::ok("leaked"));
        for job in Job::both(lab) {
            job.outside("outgate keygen ../key").success();
            let flags = format!("{ALLOW} --run first --key ../key --label team=blue");
            let ran =
                job.inside(&flags, "curl -s ok.example.test; curl -sf no.example.test || exit 7").exits(7);
            assert_eq!(ran.stdout, "hello");
            ran.says("no.example.test").says("first.jsonl");

            assert_eq!(job.proofs("first"), ["before: true", "after: true"]);
            assert_has(
                &job.records(json!({"event": "run_start"}))[0],
                json!({"kind": "exec", "labels": {"team": "blue"}}),
            );
            let end = &job.records(json!({"event": "run_end"}))[0];
            assert_has(end, json!({"why": "exited", "totals": {"allowed": 1, "denied": 1, "errors": 0}}));
            job.outside("outgate log verify $XDG_STATE_HOME/outgate --key ../key.pub").success();

            for address in [allowed.address(), on_loopback.address()] {
                job.assert_stopped(ALLOW, &format!("curl -sf --noproxy '*' http://{address}/"));
            }
            job.assert_stopped(
                ALLOW,
                &format!("getent hosts {ALLOWED} | grep -F {}", allowed.address().ip()),
            );
            job.assert_stopped(&format!("{ALLOW} --no-capture"), "getent hosts ok.example.test");
        }
        assert!(other.connections().is_empty());
        assert_eq!(on_loopback.requests().len(), 2);
    });
}

#[test]
#[ignore = "lab"]
fn the_proof_needs_no_rule_and_no_budget_and_cannot_be_imitated() {
    lab::run(&["curl"], |lab| {
        let _origin = lab.http(ALLOWED, |_| Response::ok(noise(100_000)));
        let job = Job::of_user(lab);
        for (run, environment) in
            [("empty", "{allow: []}"), ("report", "{mode: report, allow: [a.example.test]}")]
        {
            job.write("policy.yaml", format!("environments: {{default: {environment}}}"));
            job.inside(&format!("--config policy.yaml --run {run}"), "true").success();
            assert_eq!(job.proofs(run), ["before: true", "after: true"]);
        }
        assert_eq!(job.records(json!({"event": "decision"})), [] as [Value; 0]);
        assert_eq!(lab.dns.names(), [] as [&str; 0]);

        job.write(
            "policy.yaml",
            "environments: {default: {allow: [ok.example.test], limits: {download: 1KiB}}}",
        );
        let script = "! curl -sf ok.example.test -o /dev/null; ! curl -sf ok.example.test; ! curl -sk https://proof.outgate.invalid/";
        job.inside("--config policy.yaml --run spent", script).success();
        assert_eq!(job.proofs("spent"), ["before: true", "after: true"]);
        assert!(!job.records(json!({"reason": "RESOURCE_LIMIT_EXCEEDED"})).is_empty());
        assert_eq!(job.records(json!({"host": "proof.outgate.invalid", "verdict": "deny"})).len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn streams_and_the_exit_status_pass_through() {
    lab::run(&[], |lab| {
        for job in Job::both(lab) {
            let mut cat = job.exec(&format!("{ALLOW} --json"), "cat; echo oops >&2; exit 42");
            let ran = cat.run_with_input("input").exits(42);
            assert_eq!(ran.stdout, "input");
            let summary = serde_json::from_str(ran.stderr.strip_prefix("oops\n").unwrap()).unwrap();
            assert_has(&summary, json!({"status": 42, "why": "exited", "proofs": 2}));

            job.outside(&format!("outgate exec {ALLOW} -- sh -c 'echo again > /dev/stdout' > ../out"))
                .success();
            assert_eq!(job.read("../out"), "again\n");
            job.inside(ALLOW, "kill -KILL $$").exits(137);
            job.outside(&format!("outgate exec {ALLOW} -- no-such-program"))
                .exits(127)
                .says("no-such-program");
            job.outside(&format!("touch plain; outgate exec {ALLOW} -- ./plain")).exits(126);
            assert_eq!(job.outside(&format!("outgate exec {ALLOW} -- yes | head -n 1")).stdout, "y\n");
        }
    });
}

#[test]
#[ignore = "lab"]
fn signals_pass_through() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        for (sent, name) in [(Signal::TERM, "TERM"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")] {
            let mut outgate =
                job.start(job.exec(ALLOW, &format!("trap 'exit 9' {name}; touch started; sleep 600 & wait")));
            signal(&outgate, sent);
            assert_eq!(finish(&mut outgate).code(), Some(9), "{name}");
        }
        assert_eq!(job.records(json!({"event": "run_end", "why": "exited"})).len(), 3);
    });
}

#[test]
#[ignore = "lab"]
fn the_whole_tree_ends_with_the_command_the_ttl_or_outgate() {
    lab::run(&["setsid"], |lab| {
        let stubborn = "trap '' TERM HUP; setsid sh -c 'touch started; exec sleep 601' & until [ -e started ]; do sleep 0.05; done";
        let survivors = || processes(&["sleep", "601"]);
        for job in Job::both(lab) {
            job.inside(ALLOW, stubborn).success();
            assert!(survivors().is_empty());

            job.inside(&format!("{ALLOW} --ttl 1s --run late"), &format!("{stubborn}; wait"))
                .exits(124)
                .says("--ttl");
            assert!(survivors().is_empty());
            assert_eq!(job.proofs("late"), ["before: true", "after: true"]);
            assert_eq!(job.records(json!({"run": "late", "why": "expired"})).len(), 1);

            let mut outgate = job.start(job.exec(ALLOW, &format!("{stubborn}; wait")));
            wait_until("the daemon", || survivors().len() == 1);
            outgate.kill().unwrap();
            finish(&mut outgate);
            wait_until("the tree to end", || survivors().is_empty());
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_way_out_that_appears_later_ends_the_run() {
    lab::run(&["nsenter"], |lab| {
        let job = Job::of_user(lab);
        let open_a_way = || {
            let pid = wait_for("the command", || processes(&["sleep", "602"]).pop());
            lab.sh(&format!(
                "ip link add leak{pid} type veth peer name eth0 netns {pid}
                 nsenter -t {pid} -n sh -ec 'ip link set eth0 up; ip route add default dev eth0'"
            ))
            .success();
        };
        let mut outgate =
            job.start(job.exec(&format!("{ALLOW} --run a --reprove 100ms"), "touch started; sleep 602"));
        wait_until("a second proof", || job.proofs("a").contains(&"during: true".into()));
        open_a_way();
        assert_eq!(finish(&mut outgate).code(), Some(125));
        assert!(job.proofs("a").ends_with(&["during: false".into(), "after: false".into()]));
        assert_eq!(job.records(json!({"why": "proof_failed"})).len(), 1);
        assert!(processes(&["sleep", "602"]).is_empty());

        let mut outgate = job.start(job.exec(&format!("{ALLOW} --run b"), "touch started; exec sleep 602"));
        open_a_way();
        signal(&outgate, Signal::TERM);
        assert_eq!(finish(&mut outgate).code(), Some(125));
        assert_eq!(job.proofs("b"), ["before: true", "after: false"]);
    });
}

#[test]
#[ignore = "lab"]
fn the_command_does_not_run_if_any_part_is_missing() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        let exec = format!("outgate exec {ALLOW}");
        for (script, remedy) in [
            // The limit is that of the new user namespace alone.
            (
                format!(
                    "unshare -r sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; {exec} -- touch ran'"
                ),
                "user.max_user_namespaces",
            ),
            (
                format!("unshare -rm sh -c 'mount --bind /dev/null /proc/uptime; {exec} -- touch ran'"),
                "/proc",
            ),
            (format!("{exec} --log-dir /run/not-mine -- touch ran"), "/run/not-mine"),
            (format!("{exec} --log-dir . -- touch ran"), "subfolder"),
            (format!("{exec} --hide / -- touch ran"), "the root folder"),
            (format!("{exec} -- touch ran < /"), "standard input is a folder"),
            (format!("PATH={} {exec} --image any -- touch ran", lab.path("bin").display()), "needs Podman"),
        ] {
            job.outside(&script).exits(125).says("SANDBOX_UNAVAILABLE").says(remedy);
            assert!(!job.path("ran").exists());
        }
        job.outside(&format!("unshare -r {exec} -- touch ran; test -e ran")).success();
    });
}

#[test]
#[ignore = "lab"]
fn bad_usage_exits_2_and_says_what_to_write() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write("two.yaml", "environments: {a: {clients: [10.0.0.0/24]}, b: {clients: [10.0.1.0/24]}}");
        for (flags, advice) in [
            ("--config two.yaml", "--env: a, b"),
            ("--config two.yaml --env c", "it has a, b"),
            ("--allow a.test --ttl 5", "5m"),
            ("--allow a.test --write missing", "missing"),
            ("--allow a.test --mount .", "--image"),
            ("--allow a.test --pass-env A*", "NAME=VALUE"),
        ] {
            job.inside(flags, "touch ran").exits(2).says(advice);
        }
        assert!(!job.path("ran").exists());
        job.inside("--config two.yaml --env b", "true").success();
    });
}

#[test]
#[ignore = "lab"]
fn the_run_is_named_at_the_start_and_a_refusal_can_fail_it() {
    lab::run(&["curl"], |lab| {
        let _origin = lab.http(ALLOWED, |_| Response::ok("hello"));
        let job = Job::of_user(lab);
        let ran = job.inside(&format!("{ALLOW} --run named"), "echo first words >&2").success();
        assert!(
            ran.stderr.starts_with("outgate: run named starts under the rules of its flags\nfirst words\n"),
            "{ran}"
        );

        let strict = format!("{ALLOW} --fail-on-refusal");
        job.inside(ALLOW, "curl -s no.example.test").success();
        job.inside(&strict, "curl -sf ok.example.test").success();
        job.inside(&strict, "curl -s no.example.test; exit 7").exits(7);
        job.inside(&strict, "curl -s no.example.test").exits(1).says("--fail-on-refusal");
        let ran = job.inside(&format!("{strict} --json"), "curl -s no.example.test").exits(1);
        assert_has(
            &serde_json::from_str(&ran.stderr).unwrap(),
            json!({"status": 0, "failed_on_refusal": true}),
        );
    });
}
