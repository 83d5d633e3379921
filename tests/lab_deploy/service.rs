//! The systemd unit. No systemd runs in a lab, so its analyser reads the unit, and strace shows what
//! outgate needs of it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::support::lab;
use crate::support::*;
use crate::{OK, edited, shipped, site};

#[test]
#[ignore = "lab"]
fn systemd_accepts_the_unit_and_rates_it_well() {
    lab::run(&["systemd-analyze"], |lab| {
        let installed = lab.outgate().display().to_string();
        lab.write("outgate.service", edited("deploy/outgate.service", "/usr/local/bin/outgate", &installed));
        lab.write("outgate.socket", fs::read(shipped("deploy/outgate.socket")).unwrap());

        lab.sh("systemd-analyze verify ./outgate.service ./outgate.socket").success().never_says("outgate.s");
        lab.sh("systemd-analyze security --offline=true --threshold=20 ./outgate.service").success();
    });
}

#[test]
#[ignore = "lab"]
fn the_units_commands_work_within_its_system_calls_and_socket_families() {
    lab::run(&["systemd-analyze", "strace"], |lab| {
        let unit = fs::read_to_string(shipped("deploy/outgate.service")).unwrap();
        let values = |key: &str| -> Vec<_> {
            unit.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix('=')).collect()
        };
        // The unit's absolute paths, moved below the account's home.
        let moved = |command: &str| command.replace("/usr/local/bin/", "").replace(" /", " ./");
        let shell = |script: &str| lab.as_user("sh").args(["-ec", script]).run();
        let _site = site(lab);
        let bulk = lab.http("bulk.example.test", |_| Response::ok(noise(4 << 20)));
        write(
            lab.user_home().join("etc/outgate/policy.yaml"),
            "environments: {default: {allow: ['*.example.test']}}",
        );

        let serve = moved(values("ExecStart")[0]);
        shell(&format!("mkdir -p var/log/outgate run/outgate; strace -fqo trace {serve} 2>stderr &"))
            .success();
        let folder = lab.user_home().join("var/log/outgate");
        wait_until("outgate to be ready", || {
            log::text(&lab.user_home().join("stderr")).contains("outgate: ready")
        });

        let client = || Conn::open("127.0.0.1:8888".parse().unwrap());
        client().get(&bulk.url("bulk.example.test", "/"), "").assert_status(200);
        let mut tunnel = client();
        tunnel.connect(&format!("{OK}:443"), "").assert_status(200);
        tunnel.tls(lab.ca.pem(), OK).exchange("GET / HTTP/1.1\r\n\r\n").assert_status(200);
        shell("outgate run start --env default --control run/outgate/control.sock").success();
        shell(&moved(values("ExecReload")[0])).success();
        let pid = log::text(&lab.user_home().join("trace")).split(' ').next().unwrap().to_owned();
        wait_until("the reload", || !log::records(&folder, &json!({"action": "reload"})).is_empty());
        shell(&format!("kill {pid}")).success();
        let exit = format!("\n{pid:<5} +++ exited with 0");
        let trace = wait_for("outgate to exit", || {
            Some(log::text(&lab.user_home().join("trace"))).filter(|t| t.contains(&exit))
        });

        let [allowed, denied] =
            [0, 1].map(|index| system_calls(values("SystemCallFilter")[index].trim_start_matches('~')));
        let calls = trace.lines().filter_map(|line| line.split_whitespace().nth(1)?.split_once('('));
        // strace writes `???` for a thread that ends before its call can be read.
        let calls: BTreeSet<_> = calls.filter(|(call, _)| *call != "???").collect();
        assert!(calls.iter().any(|(call, _)| *call == "connect"));
        for (call, first_argument) in calls {
            assert!(allowed.contains(call) && !denied.contains(call), "the unit forbids {call}");
            let mut families = values("RestrictAddressFamilies")[0].split(' ');
            assert!(
                call != "socket" || families.any(|family| first_argument.trim_end_matches(',') == family),
                "{first_argument}"
            );
        }
    });
}

/// The members of one of systemd's groups, such as `@system-service`.
fn system_calls(group: &str) -> BTreeSet<String> {
    let listing = Command::new("systemd-analyze").args(["syscall-filter", group]).run().success().stdout;
    let members =
        listing.lines().skip(1).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    members
        .flat_map(
            |member| if member.starts_with('@') { system_calls(member) } else { [member.to_owned()].into() },
        )
        .collect()
}
