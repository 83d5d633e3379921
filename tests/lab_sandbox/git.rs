//! Real git, from each place that people run it in.

use crate::job::*;
use crate::support::lab::{self, Lab};

const COMMIT: &str = "echo new >> file; git commit -qam inside";

/// A repository at `~/repo`, with a linked worktree at `~/linked`.
fn with_repository(lab: &Lab) -> Job<'_> {
    let job = Job::of_user(lab);
    job.write("../home/.gitconfig", "[user]\nname = Lab User\nemail = user@example.test\n");
    for name in ["file", "sub/file", ".env.test", "fixtures/key"] {
        job.write(&format!("../home/repo/{name}"), "old\n");
    }
    job.outside(
        "cd ~/repo; git init -qb main; git add .; git commit -qm first; git worktree add -q ../linked",
    )
    .success();
    job
}

#[track_caller]
fn inside(job: &Job<'_>, folder: &str, flags: &str, script: &str) -> crate::support::Ran {
    job.outside(&format!("cd ~/{folder}; outgate exec {ALLOW} {flags} -- sh -ec '{script}'"))
}

#[test]
#[ignore = "lab"]
fn a_linked_worktree_takes_commits_but_nothing_is_planted_in_its_repository() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        for (flags, branch) in [("", "one"), ("--home private", "two")] {
            let script = format!(
                "git checkout -qb {branch}; {COMMIT}; echo more >> file; git stash -q; git stash pop -q"
            );
            inside(&job, "linked", flags, &script)
                .success()
                .never_says("fatal")
                .says("Git could commit here");
            job.outside(&format!("cd ~/repo; git fsck; git log -1 --format=%s {branch}"))
                .success()
                .says("inside");
        }
        for attempt in [
            "git config core.fsmonitor planted",
            "touch ~/repo/.git/hooks/pre-commit",
            "touch ~/repo/.git/commondir",
            "touch ~/repo/.git/index",
            "touch ~/repo/.git/worktrees/linked/commondir",
        ] {
            inside(&job, "linked", "", &format!("! {attempt}")).success();
        }
        let tidy = "git commit -qam tidy; git rebase -qf HEAD~; git merge -q main; git branch -qD one";
        inside(&job, "linked", "--write ../repo/.git", tidy)
            .success()
            .never_says("error")
            .never_says("--write");
        inside(&job, "linked", "--read ../repo/.git", COMMIT).failure().says("--write");

        // A command can write a `.git` that names someone else's worktree.
        job.outside("mkdir ~/forged; cp ~/linked/.git ~/forged").success();
        inside(&job, "forged", "--home private", "test ! -e ~/repo").success().never_says("--write");
    });
}

#[test]
#[ignore = "lab"]
fn from_a_subfolder_git_reads_and_the_summary_names_the_flag_that_lets_it_write() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        for folder in ["repo/sub", "linked/sub"] {
            inside(&job, folder, "", "git log --oneline; git diff --exit-code; git status")
                .success()
                .says("first");
            let ran = inside(&job, folder, "", COMMIT).failure().says("Read-only").says("runs unconfined");
            let named = ran.stderr.split("--write ").nth(1).unwrap().split(' ').next().unwrap();
            assert!(named.ends_with("/repo/.git\""), "{named}");
            inside(&job, folder, &format!("--write {named}"), COMMIT).success().never_says("--write");
            job.outside(&format!("cd ~/{folder}; git log -1 --format=%s")).says("inside");
        }
        inside(&job, "repo", "", COMMIT).success().never_says("--write");
    });
}

#[test]
#[ignore = "lab"]
fn hiding_what_git_tracks_brings_a_warning_whose_remedy_works() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.write("../home/repo/.env", "untracked");
        inside(&job, "repo", "--hide .env", "true").success().never_says("warning");
        for (folder, hidden) in [("repo", ".env.test"), ("repo", "fixtures"), ("linked", ".env.test")] {
            let flags = format!("--hide {hidden}");
            inside(&job, folder, &flags, "true").success().says("git tracks").says("--skip-worktree");
            job.outside(&format!(
                "cd ~/{folder}; git ls-files -z {hidden} | xargs -0 git update-index --skip-worktree"
            ))
            .success();
            inside(&job, folder, &flags, COMMIT).success().never_says("warning");
            let changed = job.outside(&format!("cd ~/{folder}; git show --format= --name-only")).success();
            assert_eq!(changed.stdout, "file\n");
        }
    });
}
