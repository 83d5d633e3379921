//! What the command can read and write, and the guards on outgate's own files.

use crate::job::*;
use crate::support::lab;
use crate::support::*;

const POLICY: &str = "
log: {dir: ../audit/log, key: keys/signing.key}
tls: {ca: ca}
environments:
  default:
    allowlists: [allow.txt]
    inspect:
      - {host: a.example.test, credential: {from: {file: keys/token}, variable: A_KEY}}
      - {host: c.example.test, credential: {from: {env: C_KEY}, variable: C_KEY, stand_in: stand-in-c}}
";
const CONFIG: &str = "--config link/policy.yaml --allow-secrets-in-writable";

/// A job that has everything of outgate's inside its working folder.
fn with_everything_inside(mut job: Job<'_>) -> Job<'_> {
    job.variables.push(("C_KEY", "CANARY-env"));
    job.write("conf/policy.yaml", POLICY);
    job.write("conf/allow.txt", "ok.example.test\n");
    job.write("conf/keys/token", "CANARY-file\n");
    job.outside("outgate keygen conf/keys/signing.key; ln -s conf link").success();
    job.inside(&format!("{CONFIG} --run earlier"), "true").success();
    job
}

#[test]
#[ignore = "lab"]
fn only_the_working_folder_a_private_one_and_named_ones_are_writable() {
    lab::run(&[], |lab| {
        for job in Job::both(lab) {
            job.write("../other/file", "old");
            job.inside(
                "--read ../other",
                "mkdir a b; echo new > a/file; mv a/file b; ln b/file a; cat ../other/file",
            )
            .success()
            .says("old");
            assert_eq!(job.read("b/file"), "new\n");
            for attempt in ["echo > ../other/file", "chmod 600 ../other/file", "rm ../other/file"] {
                job.assert_stopped("--read ../other", attempt);
            }
            job.inside(&format!("{ALLOW} --write ../other"), "echo new > ../other/file").success();
            assert_eq!(job.read("../other/file"), "new\n");

            let scratch = format!("scratch-{}", std::process::id());
            job.inside(ALLOW, &format!("mktemp; touch /tmp/{scratch} /var/tmp/{scratch} /dev/shm/{scratch}"))
                .success();
            job.assert_fails_inside(ALLOW, &format!("test -e /tmp/{scratch}"));
            job.outside(&format!("test ! -e /tmp/{scratch} -a ! -e /dev/shm/{scratch}")).success();
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_working_folder_may_be_anywhere() {
    lab::run(&[], |lab| {
        let job = Job::of_root(lab);
        let odd = job.path("a b,c:d\né");
        for folder in [lab.path("in-tmp"), "/dev/shm/work".into(), job.path("../home/project"), odd] {
            std::fs::create_dir_all(&folder).unwrap();
            job.exec(ALLOW, "touch made; mktemp").current_dir(&folder).run().success();
            assert!(folder.join("made").exists(), "{folder:?}");
        }

        let beside = lab.write("beside", "text");
        job.assert_stopped(ALLOW, &format!("cat {}", beside.display()));
        job.inside(
            &format!("{ALLOW} --read {}", beside.display()),
            &format!("cat {0}; test ! -w {0}", beside.display()),
        )
        .success();
    });
}

#[test]
#[ignore = "lab"]
fn credential_stores_and_hidden_paths_are_empty() {
    lab::run(&[], |lab| {
        for job in Job::both(lab) {
            let stores = [
                ".ssh/id_ed25519",
                ".aws/credentials",
                ".config/gh/hosts.yml",
                ".netrc",
                ".cargo/credentials.toml",
            ];
            stores.iter().for_each(|store| job.write(&format!("../home/{store}"), "CANARY"));
            job.write(
                "../home/.npmrc",
                "registry=https://npm.example.test/\n//npm.example.test/:_authToken=CANARY\n",
            );
            job.write("../home/notes", "plain");
            job.write(".env", "CANARY");
            let search = "grep -rl CANARY ~ . | wc -l; cat ~/notes ~/.npmrc";
            job.outside(search).says("7\n");
            let flags = format!("{ALLOW} --read ../home --hide .env");
            assert_eq!(job.inside(&flags, search).stdout, "0\nplainregistry=https://npm.example.test/\n");
            job.inside(&format!("{flags} --read ../home/.aws"), search).says("1\n");
            job.inside(&format!("{flags} --write ../home"), &format!("! mv ~/.config ~/moved; {search}"))
                .says("0\n");

            // git rewrites its store in this way each time that it logs in.
            let later = "touch started; until [ -e ready ]; do sleep 0.05; done; ! grep CANARY ~/.netrc";
            let mut outgate = job.start(job.exec(&flags, later));
            job.outside("echo CANARY > ~/new; mv ~/new ~/.netrc; touch ready").success();
            assert!(finish(&mut outgate).success());
        }
    });
}

#[test]
#[ignore = "lab"]
fn keys_and_secrets_cannot_be_read_under_any_name() {
    lab::run(&[], |lab| {
        for job in Job::both(lab).map(with_everything_inside) {
            job.outside("ln conf/keys/token hard-link; mkdir ../alias").success();
            lab.sh(&format!(
                "mount --bind {} {}",
                job.path("conf").display(),
                job.path("../alias").display()
            ))
            .success();
            let search = "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline $SSL_CERT_FILE; find . ../alias -type f -exec cat {} +; } 2>&1";
            job.outside(search.replace("/proc/[0-9]*", "/proc/self").as_str())
                .says("CANARY-file")
                .says("CANARY-env")
                .says("PRIVATE KEY");
            let ran = job
                .exec(&format!("{CONFIG} --read ../alias --pass-env SEARCH"), "sh -c \"$SEARCH\"")
                .env("SEARCH", search)
                .run();
            ran.says("A_KEY=outgate-stand-in")
                .says("C_KEY=stand-in-c")
                .says("BEGIN CERTIFICATE")
                .never_says("CANARY")
                .never_says("PRIVATE KEY");

            job.inside(&format!("{CONFIG} --pass-env C_KEY"), "true").exits(2).never_says("CANARY");
            job.exec(&format!("{CONFIG} --pass-env COPY"), "true")
                .env("COPY", "Bearer CANARY-file")
                .run()
                .exits(2);
            job.inside(&format!("{CONFIG} --pass-env COPY=CANARY-file"), "true")
                .exits(2)
                .never_says("CANARY");
            job.inside(&format!("{CONFIG} --read conf/ca"), "true").exits(125);
            job.outside("ln conf/keys/token ../elsewhere").success();
            job.inside(CONFIG, "true").exits(125).says("another hard link");
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_policy_and_the_log_cannot_be_changed_or_replaced() {
    lab::run(&[], |lab| {
        for job in Job::both(lab).map(with_everything_inside) {
            job.outside("ln conf/allow.txt hard-link; touch learned.txt").success();
            let flags = format!("{CONFIG} --learn learned.txt");
            job.inside(&flags, "touch conf/new audit/new; cat conf/policy.yaml").success();
            let files = ["conf/policy.yaml", "conf/allow.txt", "learned.txt", "audit/log/earlier.jsonl"];
            let attempts: Vec<String> = (files.iter())
                .flat_map(|file| {
                    [
                        format!(": >> {file}"),
                        format!("ln -f {file} {file}.2"),
                        format!("mv {file} x; mv x {file}"),
                    ]
                })
                .chain(
                    ["conf", "link", "audit", "audit/log", "conf/keys", "conf/ca"]
                        .map(|name| format!("mv {name} x; mv x {name}")),
                )
                .chain(
                    [
                        ": >> hard-link",
                        "touch audit/log/forged",
                        "touch conf/ca/planted",
                        "ln -sfn conf link",
                    ]
                    .map(Into::into),
                )
                .collect();
            attempts.iter().for_each(|attempt| job.assert_fails_inside(&flags, attempt));
            job.outside(&format!("outgate exec {CONFIG} -- true < conf/policy.yaml"))
                .exits(125)
                .says("guarded file");
            job.outside("outgate log verify audit/log --key conf/keys/signing.key.pub").success();
            attempts.iter().for_each(|attempt| drop(job.outside(attempt).success()));
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_guarded_file_that_the_host_replaces_ends_the_run_unless_it_stays_hidden() {
    lab::run(&[], |lab| {
        let job = with_everything_inside(Job::of_user(lab));
        let mut outgate = job.start(job.exec(CONFIG, "touch started; sleep 600"));
        job.outside("sed -i s/ok/fine/ conf/allow.txt").success();
        assert_eq!(finish(&mut outgate).code(), Some(125));

        job.outside("mv conf ../conf").success();
        let later = "touch started; until [ -e ready ]; do sleep 0.05; done; ! grep -r CANARY ../conf";
        let mut outgate = job.start(job.exec("--config ../conf/policy.yaml --read ../conf", later));
        job.outside("sed -i s/file/rotated/ ../conf/keys/token; touch ready").success();
        assert!(finish(&mut outgate).success());
    });
}

#[test]
#[ignore = "lab"]
fn a_credential_commands_script_is_hidden_and_its_program_cannot_be_shadowed() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write("../conf/policy.yaml", "environments: {default: {inspect: [{host: a.example.test, credential: {from: {command: [sh, mint.sh]}}}]}}");
        job.write("../conf/mint.sh", "echo CANARY\n");
        job.assert_stopped("--config ../conf/policy.yaml --read ../conf", "grep CANARY ../conf/mint.sh");
        job.outside("PATH=$PWD/bin:$PATH outgate exec --config ../conf/policy.yaml -- true")
            .exits(125)
            .says("full path");
    });
}
