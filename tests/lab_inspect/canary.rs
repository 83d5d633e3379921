//! The sandbox uses the secret, and cannot find it.

use std::fs;

use crate::job::{Job, SECRET};
use crate::support::*;

/// Prints all that the sandbox can learn, and each file that has a canary or a private key. The decoy
/// shows that the search finds what is there.
const SEARCH: &str = r#"
    for host in env file command; do
        curl -fsSv -H "x-api-key: $SANDBOX_KEY" https://$host.example.test/ok
        curl -sSi https://$host.example.test/refused
        curl -sSi -X TRACE https://$host.example.test/ok
        curl -sSi -H 'x-api-key: mine' https://$host.example.test/ok
    done
    echo "the variable holds $SANDBOX_KEY"
    set +e
    env
    cat /proc/*/environ /proc/*/cmdline /proc/*/task/*/environ key.txt ca/ca.key /proc/*/cwd/key.txt /proc/*/root/"$PWD"/key.txt
    grep -rIs -D skip -h -e 'canary-[0-9a-f]*' -e 'decoy-[0-9]' -e 'BEGIN [A-Z ]*KEY' . "$HOME" "$TMPDIR" /run /dev/shm "${SSL_CERT_FILE%/*}"
    true
"#;

#[test]
#[ignore = "lab"]
fn the_canary_is_nowhere_that_the_sandbox_or_a_reader_of_logs_can_look() {
    lab::run(&["curl"], |lab| {
        let sources = [("env", "REAL_KEY"), ("file", "key.txt"), ("command", "[printenv, REAL_KEY]")];
        let origins =
            sources.map(|(kind, _)| lab.https(&format!("{kind}.example.test"), |_| Response::ok("served")));
        let entries = sources.map(|(kind, from)| {
            let credential =
                format!("{{header: x-api-key, variable: SANDBOX_KEY, from: {{{kind}: {from}}}}}");
            format!("host: {kind}.example.test, requests: ['* /ok'], credential: {credential}")
        });
        let job = Job::with(lab, "tls: {ca: ca}", &entries.each_ref().map(String::as_str));
        job.write("key.txt", format!("{SECRET}\n"));
        job.write("notes.txt", "decoy-1\n");

        // A credential command runs in the policy's folder, so that must not be writable.
        let mut exec = job.exec(&["--run", "job", "--read", "."], SEARCH);
        exec.env_remove("ANTHROPIC_API_KEY").env_remove("OPENAI_API_KEY").env("RUST_LOG", "trace");
        let ran = exec.run().success().says("the variable holds outgate-stand-in").says("decoy-1");
        ran.never_says(SECRET).never_says("PRIVATE KEY");
        assert!(fs::read_to_string(job.path("ca/ca.key")).unwrap().contains("PRIVATE KEY"));
        for origin in origins {
            let keys: Vec<_> = origin
                .requests()
                .iter()
                .map(|request| request.header("x-api-key").map(String::from))
                .collect();
            assert_eq!(keys, [Some(SECRET.to_owned())]);
        }

        assert!(!log::text(&job.log_dir()).contains(SECRET));
        for format in ["jsonl", "csv", "html"] {
            let export = job
                .outgate()
                .args(["log", "export", "--run", "job", "--format", format])
                .arg(job.log_dir())
                .run();
            export.success().says("FOREIGN_CREDENTIAL").never_says(SECRET);
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_sandbox_cannot_change_the_command_that_mints_its_token() {
    lab::run(&["curl"], |lab| {
        let origin = lab.https("api.example.test", |_| Response::ok("served"));
        let job = Job::new(
            lab,
            &["host: api.example.test, credential: {from: {command: [/bin/sh, tools/mint.sh]}}"],
        );
        job.write("tools/mint.sh", "echo minted\n");
        let script = "echo 'echo changed' > tools/mint.sh || true; curl -fsS https://api.example.test/";
        job.exec(&["--allow-secrets-in-writable"], script)
            .run()
            .exits(125)
            .says("would run outside the sandbox");
        job.exec(&["--read", "."], script).run().success();
        assert_eq!(origin.requests().len(), 1);
        assert_eq!(origin.requests()[0].header("authorization"), Some("Bearer minted"));
    });
}
