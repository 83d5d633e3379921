//! `outgate init --registries`, with the real package managers and mock registries.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

#[path = "support/mod.rs"]
mod support;

use std::fs;
use std::process::Command;

use support::lab::{self, Lab, registries};
use support::*;

const PROJECT_HOST: &str = "project.example.test";

#[test]
#[ignore = "lab"]
fn the_users_own_registries_are_found_and_never_the_projects() {
    lab::run(&[registries::APT, registries::PIP, registries::NPM].concat(), |lab| {
        let mirrors = [
            registries::npm_with(lab, "ms"),
            registries::pip_with(lab, "six"),
            registries::cargo_with(lab, "itoa"),
            registries::apt_with(lab, "hello"),
        ];
        let home = |file: &str, text: &str| write(lab.user_home().join(file), text);
        let roots = lab::SYSTEM_ROOTS;
        home(
            ".npmrc",
            &format!(
                "registry=https://npm.example.test/\ncafile={roots}\nproxy=http://stale.example.test:1\n"
            ),
        );
        home(
            ".config/pip/pip.conf",
            &format!("[global]\nindex-url=https://pip.example.test/simple/\ncert={roots}\n"),
        );
        home(
            ".cargo/config.toml",
            "registry.default = 'lab'\nregistries.lab.index = 'sparse+https://cargo.example.test/'\n",
        );
        system_settings(lab, registries::APT_SOURCE);

        let url = format!("https://{PROJECT_HOST}/");
        home("project/package.json", "{}");
        home("project/.npmrc", &format!("registry={url}\n"));
        home("project/.cargo/config.toml", &format!("registries.lab.index = 'sparse+{url}'\n"));
        let pip_conf = home("project/pip.conf", &format!("[global]\nindex-url={url}\n"));
        home("project/bin/npm", "#!/bin/sh\ntouch \"$HOME/planted\"\n");
        lab.sh(&format!("chmod +x {}/project/bin/npm", lab.user_home().display())).success();
        lab.give_to_user(lab.user_home());

        let project = lab.user_home().join("project");
        let path = format!(
            "{}/bin:bin:{}:/usr/local/bin:/usr/bin:/bin",
            project.display(),
            lab.path("bin").display()
        );
        let outgate = || {
            let mut command = lab.as_user(lab.outgate());
            command.current_dir(&project).env("PATH", &path).env("PIP_CONFIG_FILE", &pip_conf);
            command
        };
        outgate().args(["init", "policy.yaml", "--registries"]).run().success().never_says("warning");

        let check =
            outgate().args(["check", "--strict", "--json", "--config", "policy.yaml"]).run().success().json();
        let allowed = check["environments"][0]["inspected"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["strict"] == true);
        let mut allowed = Vec::from_iter(allowed.map(|entry| entry["host"].as_str()));
        allowed.sort_unstable();
        allowed.dedup();
        assert_eq!(json!(allowed), json!(sorted_hosts(&mirrors)));
        assert!(
            mirrors.iter().flat_map(|mirror| &mirror.origins).all(|origin| !origin.requests().is_empty())
        );
        assert!(!lab.dns.names().contains(&PROJECT_HOST.into()));
        let mut left: Vec<_> =
            fs::read_dir(lab.user_home()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        left.sort();
        assert_eq!(left, [".cargo", ".config", ".local", ".npmrc", "project"]);

        // The policy is enough for a real install.
        let mut install = lab.as_user(lab.outgate());
        install.current_dir(lab.user_home().join("project")).args(["exec", "--config", "policy.yaml", "--"]);
        install.args(["sh", "-ec", &mirrors[1].script]).run().success().says(registries::GREETING);
    });
}

#[test]
#[ignore = "lab"]
fn an_inside_mirror_stays_closed_until_the_user_opens_it() {
    lab::run(registries::APT, |lab| {
        let address = format!("{}:8081", lab::PRIVATE_V4);
        let mirror = lab.in_world(|| Origin::at(address).http(|_| Response::new(404, "")));
        lab.dns.set("mirror.corp.test", &[lab::PRIVATE_V4]);
        let _other = lab.http("gone.example.test", |_| Response::new(404, ""));
        system_settings(
            lab,
            "deb [trusted=yes] http://mirror.corp.test:8081/ ./\ndeb [trusted=yes] http://gone.example.test/ ./",
        );

        let ran = with_only(lab, "apt-get").args(["init", "--registries", "-"]).run().success();
        let ran = ran.says("npm is not installed").says("mirror.corp.test:8081 is an inside");
        assert!(mirror.connections().is_empty());

        let reason = |policy: &str, target: &str| {
            lab.write("policy.yaml", policy);
            lab.sh(&format!("outgate explain {target} --config policy.yaml --resolve --json")).json()["reason"].take()
        };
        assert_eq!(reason(&ran.stdout, "gone.example.test:80"), "ALLOWED");
        assert_eq!(reason(&ran.stdout, "mirror.corp.test:8081"), "ADDRESS_PRIVATE");
        let opened = ran.stdout.replace("#exceptions", "exceptions").replace("#  ", "  ");
        assert_eq!(
            reason(&opened[opened.find("version").unwrap()..], "mirror.corp.test:8081"),
            "ALLOWED_BY_EXCEPTION"
        );
    });
}

#[test]
#[ignore = "lab"]
fn behind_a_parent_the_managers_fetch_through_it() {
    lab::run(registries::APT, |lab| {
        let parent = Origin::http(|_| Response::new(404, ""));
        system_settings(lab, registries::APT_SOURCE);

        let url = format!("http://{}", parent.address());
        let flags = ["init", "--registries", "-", "--parent", &url, "--parent-resolve", "parent"];
        with_only(lab, "apt-get")
            .args(flags)
            .run()
            .success()
            .says("{host: 'apt.example.test', profile: apt, strict: true}");
        assert!(parent.requests()[0].target.starts_with("http://apt.example.test/"));
        assert!(lab.dns.queries().is_empty());
    });
}

#[test]
#[ignore = "lab"]
fn a_refused_registry_points_to_init() {
    lab::run(&["curl", "/usr/bin/pip"], |lab| {
        write(lab.user_home().join(".npmrc"), "registry=https://me:key@artifacts.example.test/js/\n");
        write(lab.user_home().join("work/.keep"), "");
        system_settings(lab, "");
        lab.give_to_user(lab.user_home());
        let exec = |script: &str| {
            let mut command = lab.as_user(lab.outgate());
            command.current_dir(lab.user_home().join("work"));
            command
                .args(["exec", "--allow", "ok.example.test", "--", "sh", "-c", script])
                .run()
                .says("HOST_NOT_ALLOWED")
        };
        exec("/usr/bin/pip download --retries 0 -i https://index.example.test/ six")
            .says("outgate init --registries");
        exec("curl -s https://artifacts.example.test/").says("outgate init --registries");
        exec("curl -s https://cargo.example.test/").says("outgate init --registries");
        exec("curl -s https://other.example.test/").never_says("outgate init");
    });
}

/// Replaces the system's settings for apt, and hides those of pip and npm, in the lab's mount namespace.
fn system_settings(lab: &Lab, sources: &str) {
    lab.write("apt-etc/sources.list", format!("{sources}\n"));
    lab.write("apt-etc/apt.conf.d/hook", "APT::Update::Pre-Invoke {\"touch $HOME/hooked\";};\n");
    lab.sh("mkdir apt-etc/preferences.d; chmod -R go+rX apt-etc; mount --bind apt-etc /etc/apt").success();
    lab.sh("for file in /etc/pip.conf /etc/npmrc /usr/etc/npmrc; do [ ! -f $file ] || mount --bind /dev/null $file; done").success();
}

/// outgate, for a user who has no other package manager.
fn with_only(lab: &Lab, program: &str) -> Command {
    lab.sh(&format!("mkdir only; ln -s /usr/bin/{program} /usr/bin/dpkg only")).success();
    let mut command = lab.as_user(lab.outgate());
    command.env("PATH", lab.path("only"));
    command
}

/// Each registry's hosts in the order in which `init` writes them.
fn sorted_hosts(mirrors: &[registries::Registry]) -> Vec<&'static str> {
    let mut hosts = Vec::from_iter(mirrors.iter().flat_map(|mirror| mirror.hosts.clone()));
    hosts.sort_unstable();
    hosts
}
