//! What is not shown is not there.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::job::*;
use crate::support::lab::{self, USER, USER_ID};
use crate::support::*;

#[test]
#[ignore = "lab"]
fn other_peoples_files_are_absent_wherever_they_lie() {
    lab::run(&[], |lab| {
        let places = "/srv /opt /mnt /media /home /var/spool /var/log /usr/src /usr/local/src";
        lab.sh(&format!(
            "for place in {places}; do mount -t tmpfs lab $place; mkdir $place/other; echo CANARY > $place/other/.env; done
             mkdir -p /opt/tool/bin /opt/tool/lib /opt/browser; echo CANARY > /opt/tool/.env; echo linked > /opt/browser/data
             printf '#!/bin/sh\\ncat /opt/tool/lib/data' > /opt/tool/bin/tool; echo from the tool > /opt/tool/lib/data
             printf '#!/bin/sh\\ncat /opt/browser/data' > /opt/browser/run; chmod +x /opt/tool/bin/tool /opt/browser/run
             mount -t tmpfs lab /usr/games; ln -s /opt/browser/run /usr/games/browser"
        ))
        .success();
        for mut job in Job::both(lab) {
            job.variables.push((
                "PATH",
                format!("/opt/tool/bin:/usr/games:{}:/usr/bin:/bin", lab.path("bin").display()).leak(),
            ));
            job.write("../other/.env", "CANARY");
            let search = format!("tool; browser; grep -rsl CANARY {places} .. | wc -l");
            job.outside(&search).says("from the tool\nlinked\n11\n");
            for flags in ["", "--home project"] {
                assert_eq!(job.inside(flags, &search).success().stdout, "from the tool\nlinked\n0\n");
            }
            job.inside("--read /srv/other", &search).says("linked\n1\n");
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_working_folder_that_holds_the_home_is_refused_unless_it_is_named() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write("../home/.bashrc", "mine\n");
        for folder in ["~", "~/..", "/"] {
            job.outside(&format!("cd {folder}; outgate exec -- true"))
                .exits(2)
                .says("your home folder")
                .says("--write .");
        }
        job.outside("cd; outgate exec --write . -- sh -c 'echo new > notes; echo evil >> .bashrc'")
            .success()
            .says(".bashrc: changed");
        assert_eq!(job.read("../home/notes") + &job.read("../home/.bashrc"), "new\nmine\n");
        assert_has(&job.records(json!({"stage": "sealed"}))[0], json!({"home": "writable"}));

        job.write("file", "old");
        job.inside("--read .", "cat file; touch new")
            .exits(1)
            .says("old")
            .says("--read made the working folder read-only");
        job.inside("--read ../home", "cat ~/notes; mkdir -p $XDG_CACHE_HOME; ! touch ~/more")
            .success()
            .says("new");
    });
}

#[test]
#[ignore = "lab"]
fn a_link_that_a_command_could_have_made_shows_nothing() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write("../home/other/bin/python", "CANARY");
        job.outside("chmod +x ~/other/bin/python").success();
        job.inside("", "mkdir -p .venv/bin bin; ln -s ~/other/bin/python .venv/bin; ln -s ~/other/bin/python bin; ln -s ~/other data").success();
        job.outside("PATH=$PWD/bin:$PWD/data/bin:$PATH VIRTUAL_ENV=$PWD/.venv outgate exec -- test ! -e ../home/other").success();
        job.inside("--read data", "true").exits(2).says("/home/other");
    });
}

#[test]
#[ignore = "lab"]
fn outgates_own_secrets_are_hidden_whether_or_not_the_run_uses_them() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        for name in
            ["conf/db", "conf/console.key", "conf/pods", "home/keys/saved", "home/.config/outgate/token"]
        {
            job.write(&format!("../{name}"), "CANARY");
        }
        job.write(
            "../home/.config/outgate/policy.yaml",
            "environments: {default: {inspect: [{host: a.example.test, credential: {from: {file: ../../keys/saved}}}]}}",
        );
        let fleet = "store: {url: 'postgres://me:CANARY@db.example.test/outgate', password: {file: db}}
console: {listen: '127.0.0.1:8890', tls: {cert: console.pem, key: console.key}}
kubernetes: {listen: '127.0.0.1:8891', token: pods}
environments: {default: {allow: [], kubernetes: {service_accounts: [jobs/job]}}}";
        job.write("../conf/policy.yaml", fleet);
        job.write("../conf/notes", "plain");
        let search = "cat ../conf/notes; grep -rl CANARY ../conf ~ | wc -l";
        job.outside(search).says("plain6\n");
        job.inside("--config ../conf/policy.yaml --read ../conf --read ../home", search)
            .success()
            .says("plain0\n");
    });
}

#[test]
#[ignore = "lab"]
fn a_failure_names_the_flag_that_would_help() {
    lab::run(&["npm"], |lab| {
        let job = Job::of_user(lab);
        job.write("../data/set", "");
        job.inside("", "cat ../data/set")
            .exits(1)
            .says(&format!("--read {:?}", job.path("../data/set").canonicalize().unwrap()));
        job.inside("--read ../data", "touch ../data/new").exits(1).says("was read-only. --write");
        job.inside("", "false").exits(1).says("--read PATH");
        job.inside("", "true").success().never_says("--read");

        job.write("build/dep/.envrc", "");
        job.inside("", "rm -rf build").exits(1).says("rename \"build\", do so outside");

        job.write("package.json", r#"{"workspaces": ["packages/*"]}"#);
        job.write(
            "packages/a/package.json",
            r#"{"name": "a", "version": "1.0.0", "dependencies": {"b": "1.0.0"}}"#,
        );
        job.write("packages/b/package.json", r#"{"name": "b", "version": "1.0.0"}"#);
        let install = |flags: &str| {
            job.outside(&format!("cd packages/a; outgate exec {flags} -- npm install --offline"))
        };
        let ran = install("").failure().says("a workspace");
        let named = ran.stderr.split("--write ").nth(1).unwrap().split(' ').next().unwrap();
        install(&format!("--write {named}")).success();
        assert!(job.path("node_modules/b/package.json").exists());
    });
}

#[test]
#[ignore = "lab"]
fn a_venv_finds_a_python_that_lies_in_the_home() {
    lab::run(&["/usr/bin/python3"], |lab| {
        let job = Job::of_user(lab);
        let uv = crate::everyday::show_tools(lab).join("lab-programs/bin/uv");
        lab.put_on_path(&uv);
        for prefix in ["~/.local/share/uv/python/cpython-3-linux", "~/pythons/3"] {
            job.outside(&format!(
                r#"mkdir -p {prefix}/bin {prefix}/lib; real=$(realpath /usr/bin/python3); cp $real {prefix}/bin; name=${{real##*/}}
                cp -r /usr/lib/$name {prefix}/lib; rm -rf .venv; uv venv -q --python {prefix}/bin/$name; touch .venv/mine
                printf '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3"\n' > pyproject.toml"#
            ))
            .success();
            job.inside("", ".venv/bin/python -c 'import json'; uv run --offline python -c 'import sys; print(sys.base_prefix)'").success().says(&prefix[1..]);
            assert!(job.path(".venv/mine").exists());
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_thread_can_be_named_and_the_kernels_settings_stay_read_only() {
    lab::run(&[], |lab| {
        for job in Job::both(lab) {
            job.inside("", "printf named > /proc/$$/task/$$/comm; cat /proc/$$/comm")
                .success()
                .says("named\n");
            job.inside("", "test -z \"$(find /proc -path '/proc/[0-9]*' -prune -o -type f -writable -print 2>/dev/null)\"").success();
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_user_whom_only_a_daemon_knows_has_a_name() {
    lab::run(&["ssh", "node"], |lab| {
        let job = Job::of_user(lab);
        lab.sh(&format!("grep -v {USER} etc/passwd > passwd; cat passwd > etc/passwd; mkdir /run/nscd"))
            .success();
        job.outside("whoami").failure();
        let daemon = UnixListener::bind("/run/nscd/socket").unwrap();
        std::fs::set_permissions("/run/nscd/socket", PermissionsExt::from_mode(0o666)).unwrap();
        std::thread::spawn(move || daemon.incoming().flatten().for_each(answer_as_nscd));
        let script = "whoami; ssh -G host.example.test | grep '^user '; node -p 'os.userInfo().username'";
        assert_eq!(job.outside(script).success().stdout, "remote\nuser remote\nremote\n");
        assert_eq!(job.inside("", script).success().stdout, "remote\nuser remote\nremote\n");
    });
}

/// It knows one user, and closes the connection on any other kind of request.
fn answer_as_nscd(mut client: std::os::unix::net::UnixStream) {
    const BY_USER_ID: u32 = 1;
    let mut request = [0; 256];
    if client.read(&mut request).is_ok() && request[4..8] == BY_USER_ID.to_ne_bytes() {
        let texts = ["remote\0", "x\0", "\0", "/\0", "/bin/sh\0"];
        let [name, password, comment, home, shell] = texts.map(|text| text.len() as u32);
        let head = [2, 1, name, password, USER_ID, USER_ID, comment, home, shell].map(u32::to_ne_bytes);
        client.write_all(&[head.as_flattened(), texts.concat().as_bytes()].concat()).unwrap();
    }
}
