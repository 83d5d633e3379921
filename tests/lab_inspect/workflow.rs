//! The workflow in `docs/guides/ci.md`, as a runner would run its steps.

use std::fs;

use crate::support::lab::{self, registries};
use crate::support::*;

#[test]
#[ignore = "lab"]
fn the_workflow_passes_a_clean_job_and_fails_one_that_calls_home() {
    lab::run(registries::NPM, |lab| {
        let _npm = registries::npm(lab);
        let (home, checkout) = (lab.user_home(), lab.user_home().join("work/app"));
        let package = json!({"name": "app", "scripts": {"test": "sh test.sh"}});
        write(checkout.join("package.json"), package.to_string());
        write(checkout.join(".github/egress.txt"), "npm.example.test\n");
        let settings = format!(
            "registry=https://npm.example.test/\ncafile={}\nupdate-notifier=false\n",
            lab::SYSTEM_ROOTS
        );
        write(checkout.join(".npmrc"), settings);
        lab.give_to_user(home.join("work"));
        let run = |script: &str, job: &str| {
            let mut shell = lab.as_user("bash");
            shell
                .env("CI", "true")
                .env("RUNNER_TEMP", home.join(job))
                .env("GITHUB_STEP_SUMMARY", home.join("page.md"));
            shell.current_dir(&checkout).args(["-ec", script]).run()
        };
        run("npm install --package-lock-only lab-hello", "none").success();

        write(checkout.join("test.sh"), "node -r lab-hello -e 0");
        run(&step("Install and test"), "clean").success().says(registries::GREETING);
        write(checkout.join("test.sh"), "curl -s https://home.example.test/ || true");
        run(&step("Install and test"), "calls-home").exits(1).says("--fail-on-refusal");
        run(&step("Show the traffic"), "calls-home").success();
        let page = fs::read_to_string(home.join("page.md")).unwrap();
        assert!(page.contains("### Refused: 1 request") && page.contains("home.example.test"), "{page}");
    });
}

/// The script of the step called `name`.
fn step(name: &str) -> String {
    let guide = include_str!("../../docs/guides/ci.md");
    let (_, script) =
        guide.split_once(&format!("- name: {name}\n")).unwrap().1.split_once("run: |\n").unwrap();
    script.split_once("\n\n").unwrap().0.into()
}
