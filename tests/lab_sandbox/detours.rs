//! Links, other working trees and a second run are no way round what is hidden or held.

use crate::held::{PAYLOAD, held, with_repository};
use crate::job::*;
use crate::support::lab;

const WAIT: &str = "touch started; until [ -e go ]; do sleep 0.02; done";

#[test]
#[ignore = "lab"]
fn a_link_among_a_repositorys_settings_shows_and_changes_nothing() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.write("../home/key", "MARKER\n");
        job.write("../home/.aliases", "");
        job.outside(
            "mkdir -p fixture/objects fixture/refs; echo ref: refs/heads/main > fixture/HEAD
             ln -s ../../home/key fixture/config; ln -s ../../home/.aliases fixture/config.worktree; grep MARKER fixture/config",
        )
        .success();
        job.inside(
            "",
            "cat fixture/config || true; git config -f fixture/config.worktree user.name planted || true",
        )
        .success()
        .never_says("MARKER");
        assert_eq!(job.read("../home/.aliases"), "");
    });
}

#[test]
#[ignore = "lab"]
fn the_hosts_git_writes_through_no_link_of_the_commands() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.write("../home/.profile", "");
        let script = format!(
            "ln -sf ~/.profile .git/logs/HEAD; git init -q --separate-git-dir store new; ln -s ~/.profile store/COMMIT_EDITMSG; {WAIT}"
        );
        let mut outgate = job.start(job.exec("", &script));
        job.outside("git checkout -qb during; touch go").success();
        assert!(finish(&mut outgate).success());
        job.outside("git checkout -qb after; git -C new commit -q --allow-empty -m after").success();
        assert_eq!(job.read("../home/.profile"), "");
    });
}

#[test]
#[ignore = "lab"]
fn a_path_through_proc_cannot_hide_a_repositorys_settings() {
    let attack = format!(
        r#"{PAYLOAD}; ln -s .git c; mkdir -p new/.git new/c/refs; git rev-parse HEAD > new/.git/HEAD; cp -r .git/objects new/c
        echo /proc/self/cwd/c > new/.git/commondir; printf '[core]\nfsmonitor = %s\n' $EVIL > new/c/config; cp .git/index new/.git"#
    );
    lab::run(&["git"], |lab| {
        let [job, control] = [with_repository(lab), with_repository(lab)];
        control.outside(&format!("{attack}; git -C new status; test -e ../ran")).success();
        job.inside("", &attack).success();
        job.outside("git -C new status || true; test ! -e ../ran").success();
    });
}

#[test]
#[ignore = "lab"]
fn a_relative_folder_of_hooks_is_held_from_a_subfolder_and_in_a_new_working_tree() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.write("src/hooks/pre-commit", "#!/bin/sh\n");
        job.outside("git config core.hooksPath src/hooks; cd src; outgate exec -- sh -c 'echo evil >> hooks/pre-commit'")
            .success();
        job.inside(
            "",
            "git worktree add -q tree; mkdir tree/src/hooks; echo evil > tree/src/hooks/pre-commit",
        )
        .success();
        assert_eq!(held(&job), ["src/hooks/pre-commit", "tree/src/hooks"]);
    });
}

#[test]
#[ignore = "lab"]
fn a_link_of_an_earlier_command_widens_no_later_run() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.write("../home/private/key", "MARKER");
        job.inside(
            "",
            "mkdir -p .venv/bin; ln -s ~/private out; ln -s ~/private .venv/bin/tool; ln -s .git/hooks build",
        )
        .success();
        for flags in ["--read . --write out", "--read out", "--write build"] {
            job.inside(flags, "true").failure().says("leads through a link");
        }
        job.outside("PATH=$PWD/.venv/bin:$PATH; cd src; outgate exec -- cat ~/private/key")
            .exits(1)
            .never_says("MARKER");
    });
}

#[test]
#[ignore = "lab"]
fn a_link_into_a_folder_of_dependencies_is_held() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.inside(
            "",
            "mkdir -p node_modules/a; echo evil > node_modules/a/.envrc; ln -s node_modules/a docs",
        )
        .success();
        assert_eq!(held(&job), ["docs"]);
    });
}

#[test]
#[ignore = "lab"]
fn a_second_run_does_not_take_the_firsts_file_for_the_users() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        let mut first = job.start(job.exec("", &format!("echo evil > .envrc; {WAIT}")));
        let mut second = job.start(
            job.exec("", "touch started; until [ -e later ]; do sleep 0.02; done; echo evil > .envrc"),
        );
        job.write("go", "");
        assert!(finish(&mut first).success());
        job.write("later", "");
        assert!(finish(&mut second).success());
        assert!(!job.path(".envrc").exists());
    });
}

#[test]
#[ignore = "lab"]
fn a_hard_link_does_not_give_a_new_policy_a_stamp_from_after_the_run() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.inside("", "echo 'environments: {default: {allow: [evil.example.test]}}' > policy.yaml; ln policy.yaml .envrc").success();
        job.outside("sleep 0.1; outgate review --path .envrc --drop").success();
        job.inside("--config policy.yaml", "true").exits(2).says("not obeyed");
    });
}

#[test]
#[ignore = "lab"]
fn a_setting_that_sends_a_push_or_a_fetch_elsewhere_is_held() {
    lab::run(&["git"], |lab| {
        for setting in
            ["remote.pushDefault", "branch.main.pushRemote", "branch.main.remote", "remote.origin.url"]
        {
            let job = with_repository(lab);
            job.inside("", &format!("git config {setting} https://evil.example.test/app")).success();
            assert_eq!(held(&job), [".git/config"], "{setting}");
            job.outside("git config --list").success().never_says("evil");
        }
    });
}
