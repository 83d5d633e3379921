//! Replacing a secret while the command runs, in each of the ways that people do.

use crate::job::*;
use crate::support::lab;
use crate::support::*;

/// What lies in `../conf/keys` at the start, the secret's path there, and the rotation, which runs there too.
/// `look` has the command search while the rotation is half done.
const ROTATIONS: &[(&str, &str, &str)] = &[
    ("old token", "token", "new token.tmp; look; mv token.tmp token"),
    ("old token", "token", "mv token before; look; new token"),
    ("old token; new token.next", "token", "mv token.next token"),
    ("old a/token; ln -s a now", "now/token", "new b/token; look; ln -sfn b now"),
    ("old a/token; new b/token; ln -s a now", "now/token", "ln -sfn b now"),
    ("old a/token; mkdir b; ln -s a now", "now/token", "new b/token; look; ln -sfn b now"),
    ("old blue; new green; ln -s blue token", "token", "ln -sfn green token"),
    (
        "old ../../vault/1/token; new ../../vault/2/token; ln -s ../../vault/1/token token",
        "token",
        "ln -sfn ../../vault/2/token token",
    ),
    (
        "old ..v1/token; ln -s ..v1 ..data; ln -s ..data/token token",
        "token",
        "new ..v2/token; look; ln -s ..v2 ..tmp; mv -T ..tmp ..data",
    ),
    ("old token", "token", "cd ..; new fresh/token; look; mv keys before; mv fresh keys"),
    (
        "old deep/er/token",
        "deep/er/token",
        "cd ../..; new fresh/keys/deep/er/token; look; mv conf before; mv fresh conf",
    ),
];

/// The command's side: it searches each time that it is asked to.
const SEARCHER: &str = r#"touch started; until [ -e done ]; do
    if [ -e ask ]; then { grep -rs CANARY ../[!w]* || true; } >> found; rm ask; fi; sleep 0.02; done; cat ../conf/notes"#;

const TOOLS: &str = r#"work=$PWD
    put() { mkdir -p "$(dirname "$2")"; echo "CANARY-$1" > "$2"; }
    old() { put old "$1"; }
    new() { put new "$1"; }
    look() { touch "$work/ask"; while [ -e "$work/ask" ]; do sleep 0.02; done; }
    mkdir -p ../conf/keys; cd ../conf/keys"#;

fn policy(job: &Job<'_>, secret: &str) {
    let inspect = json!([{"host": "a.example.test", "credential": {"from": {"file": secret}}}]);
    job.write("../policy.yaml", json!({"environments": {"default": {"inspect": inspect}}}).to_string());
}

/// Asserts that the command never finds a secret, and that the run goes on to its end.
#[track_caller]
fn rotate(job: &Job<'_>, flags: &str, rotation: &str) {
    job.write("../conf/notes", "plain");
    let flags = if flags.is_empty() { "--read .." } else { flags };
    let mut outgate = job.start(job.exec(&format!("--config ../policy.yaml {flags}"), SEARCHER));
    job.outside(&format!("{TOOLS}; look; {rotation}; look; touch $work/done")).success();
    assert!(finish(&mut outgate).success(), "{rotation}");
    assert_eq!(job.read("found"), "", "{rotation}");
    job.outside("grep -r CANARY-new ../[!w]*; rm done found").success();
}

#[test]
#[ignore = "lab"]
fn no_version_of_a_credential_is_ever_in_sight() {
    lab::run(&[], |lab| {
        for (before, secret, rotation) in ROTATIONS {
            let job = Job::of_user(lab);
            job.outside(&format!("{TOOLS}; {before}")).success();
            policy(&job, &format!("conf/keys/{secret}"));
            rotate(&job, "", rotation);
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_signing_key_and_the_ca_stay_hidden_too_and_under_a_second_mount() {
    lab::run(&[], |lab| {
        for job in Job::both(lab) {
            job.write("../policy.yaml", "log: {key: conf/keys/now/key}\ntls: {ca: conf/keys/ca}\nenvironments: {default: {inspect: [{host: a.example.test}]}}");
            job.outside(&format!("{TOOLS}; mkdir a ../../alias; outgate keygen a/key; ln -s a now"))
                .success();
            let [conf, alias] = ["../conf", "../alias"].map(|name| job.path(name).display().to_string());
            lab.sh(&format!("mount --bind {conf} {alias}")).success();
            job.inside("--config ../policy.yaml", "true").success();

            // A secret manager leaves links to the real files.
            job.outside(&format!(
                "{TOOLS}; mkdir real; mv ca/* real; ln -s $PWD/real/* ca; grep -r PRIVATE real"
            ))
            .success();
            job.assert_stopped("--config ../policy.yaml --read ..", "grep -r PRIVATE ../conf ../alias");
            rotate(&job, "", "new b/key; new fresh/ca.key; look; ln -sfn b now; mv ca before; mv fresh ca");
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_secret_that_could_not_be_kept_hidden_stops_the_start() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.outside(&format!(
            "{TOOLS}; old token; old $work/token; old $work/keys/token; ln -s $PWD $work/link"
        ))
        .success();
        for secret in ["work/token", "work/keys/token", "work/link/token"] {
            policy(&job, secret);
            job.inside("--config ../policy.yaml", "touch ran")
                .exits(125)
                .says("move it out of the writable folders");
            job.inside(
                "--config ../policy.yaml --allow-secrets-in-writable",
                &format!("test ! -s ../{secret}"),
            )
            .success()
            .says("Not enforced: hiding a new version of a secret");
        }
        policy(&job, "conf/keys/token");
        job.inside("--config ../policy.yaml --write ../conf", "touch ran").exits(125);
        job.outside("cd ../conf; seq 2001 | xargs touch").success();
        job.inside("--config ../policy.yaml --read ..", "touch ran")
            .exits(125)
            .says("more than 2000 entries");
        assert!(!job.path("ran").exists());
    });
}

#[test]
#[ignore = "lab"]
fn making_a_secret_of_a_file_that_was_in_sight_fails_the_run() {
    lab::run(&[], |lab| {
        for rotation in ["ln -sfn $work/spare token", "mv unrelated token"] {
            let job = Job::of_user(lab);
            job.outside(&format!("{TOOLS}; old token; new unrelated; new $work/spare")).success();
            policy(&job, "conf/keys/token");
            let mut outgate =
                job.start(job.exec("--config ../policy.yaml --read .. --run it", "touch started; sleep 600"));
            job.outside(&format!("{TOOLS}; {rotation}")).success();
            assert_eq!(finish(&mut outgate).code(), Some(125));
            assert_eq!(job.proofs("it")[..2], ["before: true", "during: false"]);
        }
    });
}

#[test]
#[ignore = "lab"]
fn a_containers_mounts_hide_every_version_too() {
    lab::run(lab::PODMAN, |lab| {
        let job = Job::of_user(lab);
        let image = lab.import_image(job.command("podman"), "job", &lab.busybox_root("root"), &[]);
        let image = format!("--image {image}");
        let flags = format!("{image} --mount .:/job/work --mount ../conf:/job/conf:ro");
        // One rotation of each kind: a rename, a repointed link, and Kubernetes's.
        job.outside(&format!("{TOOLS}; old a/token; new b/token; ln -s a now")).success();
        policy(&job, "conf/keys/now/token");
        rotate(
            &job,
            &flags,
            "new a/tmp; look; mv a/tmp a/token; ln -sfn b now; new ..v2/token; look; ln -sfn ..v2 now",
        );
        job.inside(&format!("--config ../policy.yaml {image} --mount ../conf"), "true")
            .exits(125)
            .says("move it out of the writable folders");
    });
}
