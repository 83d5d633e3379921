//! A sandbox never writes the policy of the next run.

use crate::job::*;
use crate::support::lab;
use crate::support::*;

const POLICY: &str = "environments: {default: {allowlists: [allow.txt]}}\n";
const EXPLAIN: &str = "outgate explain evil.example.test --config conf/policy.yaml";

fn with_policy(job: Job<'_>) -> Job<'_> {
    job.write("conf/policy.yaml", POLICY);
    job.write("conf/allow.txt", "ok.example.test\n");
    job.write("wider/policy.yaml", "environments: {default: {allow: [evil.example.test]}}\n");
    job
}

#[test]
#[ignore = "lab"]
fn a_change_to_a_policy_that_outgate_knows_is_held() {
    lab::run(&[], |lab| {
        let job = with_policy(Job::of_user(lab));
        job.inside("--config conf/policy.yaml", "true").success();
        job.inside("--run one", "echo evil.example.test >> conf/allow.txt; ! mv conf old")
            .success()
            .says("conf/allow.txt: changed");
        job.outside(EXPLAIN).exits(1);
        job.outside("outgate review one --accept").success();
        job.outside(EXPLAIN).success();
    });
}

#[test]
#[ignore = "lab"]
fn any_other_policy_that_it_may_have_changed_is_not_obeyed_until_it_is_accepted() {
    lab::run(&[], |lab| {
        for change in [
            "echo evil.example.test >> conf/allow.txt; touch -r wider conf/allow.txt",
            "cp wider/policy.yaml conf",
            "ln -sf ../wider/policy.yaml conf",
            "mv conf old; mv wider conf",
            "mv conf old; ln -s wider conf",
        ] {
            let job = with_policy(Job::of_user(lab));
            job.inside("--run one", change).success();
            job.outside("mv ../work ../moved; ln -s moved ../work").success();
            job.inside("--config conf/policy.yaml", "touch ran").exits(2).says("outgate review one");
            job.outside("outgate serve --config conf/policy.yaml --listen 127.0.0.1:0")
                .exits(2)
                .says("not obeyed");
            job.outside("outgate review one").success().says("evil.example.test");
            job.outside(&format!("test ! -e ran; outgate review one --accept; {EXPLAIN}")).success();
        }

        // What the user writes before a run or after it needs no review.
        let job = with_policy(Job::of_user(lab));
        job.outside("echo a.test >> conf/allow.txt; outgate exec -- touch file; echo >> conf/policy.yaml")
            .success();
        job.inside("--config conf/policy.yaml", "true").success();
    });
}

#[test]
#[ignore = "lab"]
fn a_list_that_outgate_adds_to_is_neither_a_link_nor_the_sandboxs_work() {
    lab::run(&["curl"], |lab| {
        let job = Job::of_user(lab);
        job.write("../home/.profile", "");
        let script = "ln -s ~/.profile link.txt; echo evil.example.test > added.txt; touch started
            curl -s http://a.example.test/; echo evil.example.test >> saved.txt";
        let mut outgate = job.start(job.exec("--ask --run one", script));
        let id = wait_for("the question", || {
            Some(job.outside("outgate ask list --json").json()["requests"][0]["id"].as_str()?.to_owned())
        });
        let save = |list: &str| job.outside(&format!("outgate ask allow {id} --save {list}"));
        save("link.txt").exits(2).says("link");
        save("added.txt").exits(2).says("outgate review one");
        save("saved.txt").success();
        assert!(finish(&mut outgate).success());

        assert_eq!(job.read("../home/.profile"), "");
        job.inside("--learn link.txt", "true").exits(2).says("link");
        job.inside("--allowlist saved.txt", "true").exits(2).says("not obeyed");
        job.outside("outgate review --path saved.txt --drop").success();
        job.inside("--allowlist saved.txt", "cat saved.txt")
            .success()
            .says("a.example.test")
            .never_says("evil");
    });
}

#[test]
#[ignore = "lab"]
fn a_command_of_the_policy_beside_which_the_sandbox_can_write_stops_the_start() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write("tools/notify.py", "import json\n");
        let script = job.path("tools/notify.py").display().to_string();
        let notifying =
            |words: Value| json!({"environments": {"default": {"allow": [], "ask": {"notify": words}}}});
        let minting = |words: Value| json!({"environments": {"default": {"inspect": [{"host": "a.example.test", "credential": {"from": {"command": words}}}]}}});
        for policy in [notifying, minting] {
            for words in
                [json!(["/usr/bin/python3", script]), json!(["/bin/sh", "-c", format!("python3 {script}")])]
            {
                job.write("../conf/policy.yaml", policy(words).to_string());
                job.inside("--config ../conf/policy.yaml", "touch ran").exits(125).says("/tools\"");
                job.inside("--config ../conf/policy.yaml --read .", "true").success();
            }
            job.write("../conf/policy.yaml", policy(json!(["/bin/echo", "x"])).to_string());
            job.inside("--config ../conf/policy.yaml", "true").success().never_says("warning");
            job.outside("PATH=$PATH:$PWD/.venv/bin outgate exec --config ../conf/policy.yaml -- touch ran")
                .exits(125)
                .says("PATH");
        }
        job.inside("--config ../conf/policy.yaml --write ../conf", "touch ran")
            .exits(125)
            .says("the policy's folder");

        // An earlier run may have been free to write there.
        job.write("../conf/policy.yaml", notifying(json!(["/usr/bin/python3", script])).to_string());
        job.inside("", "touch tools/json.py").success();
        job.inside("--config ../conf/policy.yaml --read tools", "touch ran").exits(2).says("json.py");
        assert!(!job.path("ran").exists());
    });
}
