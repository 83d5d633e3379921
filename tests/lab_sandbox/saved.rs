//! The saved set-up, which `exec` uses when it is given no rule.

use crate::job::*;
use crate::support::lab;
use crate::support::*;

const SAVED: &str = "../home/.config/outgate/policy.yaml";
const FETCH: &str = "curl -fsS http://ok.example.test/";

#[test]
#[ignore = "lab"]
fn without_a_saved_policy_there_is_no_network_and_init_saves_one() {
    lab::run(&["curl"], |lab| {
        let origin = lab.http(ALLOWED, |_| Response::ok("hello"));
        let job = Job::of_user(lab);
        job.inside("", FETCH).failure().says("starts with no network");
        assert!(origin.requests().is_empty() && lab.dns.names().is_empty());
        let quiet = job.inside("--quiet", "curl -s -o /dev/null http://ok.example.test/").success();
        assert_eq!(quiet.stderr, "outgate: refused 1x GET ok.example.test:80: HOST_NOT_ALLOWED\n");
        assert_eq!(job.inside("--quiet", "false").exits(1).stderr, "");

        job.outside("outgate init").success().says(".config/outgate/policy.yaml");
        job.write(SAVED, job.read(SAVED).replace("allow: []", "allow: [ok.example.test]"));
        job.inside("", FETCH).success().says("hello").says("policy.yaml, environment default");
        job.outside("outgate check --strict; outgate explain ok.example.test").success();
        job.inside("--allow other.example.test", FETCH).failure().says("under the rules of its flags");
        job.inside("--allow other.example.test --env default", FETCH).success();
        job.outside(&format!("XDG_CONFIG_HOME=$PWD/../none outgate exec -- {FETCH}")).failure();
    });
}

#[test]
#[ignore = "lab"]
fn the_working_folder_selects_an_environment_and_its_sandbox() {
    lab::run(&["curl"], |lab| {
        let _origin = lab.http(ALLOWED, |_| Response::ok("hello"));
        let service = Origin::http(|_| Response::ok("of the host"));
        let mut job = Job::of_user(lab);
        job.variables.push(("CI", "yes"));
        for name in ["shop/.env", "shop/inner/file", "shopping/file", "data/set", "out/old"] {
            job.write(&format!("../home/{name}"), format!("{name}\n"));
        }
        let policy = format!(
            "environments:
  shop:
    projects: [~/shop]
    allow: [ok.example.test]
    sandbox: {{home: project, read: [~/data], write: [~/out], hide: [.env], pass_env: [CI, MODE=SECRET-value], host_ports: [{}]}}
  inner: {{projects: [~/shop/inner], allow: []}}",
            service.port()
        );
        job.write(SAVED, policy);
        let exec = |folder: &str, flags: &str, script: &str| {
            job.outside(&format!("cd ~/{folder}; outgate exec {flags} -- sh -ec '{script}'"))
        };
        let script = format!(
            "{FETCH}; curl -s localhost:{}; echo $CI; cat ~/data/set .env; touch ~/out/new; echo kept > ~/note",
            service.port()
        );
        assert_eq!(
            exec("shop", "", &script).success().says("environment shop").stdout,
            "helloof the hostyes\ndata/set\n"
        );
        exec("shop", "", "cat ~/note").success().says("kept");
        exec("shop", "--home private", "cat ~/note").failure();
        assert!(job.path("../home/out/new").exists());
        exec("shop/inner", "", FETCH).failure().says("environment inner");
        exec("shopping", "", FETCH).failure().says("environment default, which allows no host");
        exec("shopping", "--env shop", FETCH).success();
        exec("shop", "--env none", "true").exits(2).says("no such environment");
        job.outside("outgate check; outgate check --json; cat ../logs/outgate/*.jsonl")
            .success()
            .says("CI, MODE")
            .never_says("SECRET-value");
    });
}

#[test]
#[ignore = "lab"]
fn a_missing_credential_is_a_warning_and_then_a_refusal() {
    lab::run(&["curl"], |lab| {
        let origin = lab.https("a.example.test", |_| Response::ok("hello"));
        let job = Job::of_user(lab);
        let policy = format!(
            "tls: {{trust: [{}]}}
environments:
  default:
    sandbox: {{agent: codex}}
    inspect:
      - {{host: a.example.test, credential: {{from: {{env: A_KEY}}}}}}
      - {{host: b.example.test, credential: {{from: {{file: none}}}}}}",
            lab.ca_file()
        );
        job.write(SAVED, &policy);
        job.inside("", "true").success().says("A_KEY").says("codex needs a key").says("will be refused");
        job.inside("", "curl -s https://a.example.test/").says("CREDENTIAL_UNAVAILABLE");
        assert!(origin.requests().is_empty());
        job.exec("", "curl -s https://a.example.test/").env("A_KEY", "made-up").run().success().says("hello");
        job.write("../conf/policy.yaml", &policy);
        job.inside("--config ../conf/policy.yaml", "true").exits(125);
    });
}

#[test]
#[ignore = "lab"]
fn a_saved_image_gets_the_working_folder() {
    lab::run(lab::PODMAN, |lab| {
        let job = Job::of_user(lab);
        let image = lab.import_image(job.command("podman"), "job", &lab.busybox_root("root"), &[]);
        job.write("../data/set", "shared");
        job.write(
            SAVED,
            format!(
                "environments: {{default: {{sandbox: {{image: '{image}', read: [../data], home: project}}}}}}"
            ),
        );
        job.inside("", "cp ../data/set copy; ! touch ../data/new; echo kept > ~/note").success();
        assert_eq!(job.inside("", "cat copy ~/note").success().stdout, "sharedkept\n");
    });
}

#[test]
#[ignore = "lab"]
fn a_rule_flag_does_not_show_what_the_set_up_hides() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write(".env", "MARKER");
        job.inside(ALLOW, "cat .env").success().says("MARKER");
        job.write(
            "../home/.config/outgate/policy.yaml",
            "environments: {default: {sandbox: {hide: [.env]}}}",
        );
        job.inside(ALLOW, "cat .env").success().never_says("MARKER");
    });
}
