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
fn a_linked_worktree_does_all_its_work_but_nothing_is_planted_in_its_repository() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        let script = format!(
            "git checkout -qb one; {COMMIT}; echo more >> file; git stash -q; git stash pop -q; git commit -qam tidy
             git rebase -qf HEAD~; git branch old; git gc -q; git branch -qD old; git remote add up https://up.example.test/
             test ! -e ~/repo/file"
        );
        inside(&job, "linked", "", &script)
            .success()
            .never_says("fatal")
            .never_says("error")
            .never_says("review");
        job.outside("cd ~/repo; git fsck; git log -1 --format=%s one; git remote; git -C ../linked status -sb; git status -sb")
            .success()
            .says("tidy\nup\n## one\n## main\n");

        let settings = || {
            job.outside("cd ~/repo/.git; cat config worktrees/linked/commondir; ls . hooks").success().stdout
        };
        let before = settings();
        let plant = "git config core.fsmonitor planted; cd ~/repo/.git; ! touch index; touch hooks/pre-commit commondir; echo x > worktrees/linked/commondir";
        inside(&job, "linked", "", plant).success().says("outgate review");
        assert_eq!(settings(), before);
        inside(&job, "linked", "--read ../repo/.git", COMMIT).failure();
        inside(&job, "repo", "", "git worktree prune; git gc -q --prune=now");
        job.outside("cd ~/linked; git status; git fsck").success();

        // A project can come with a `.git` that names someone else's repository.
        job.outside("mkdir ~/forged ~/repo/inner; cp ~/linked/.git ~/forged; echo gitdir: ../.git > ~/repo/inner/.git").success();
        for folder in ["forged", "repo/inner"] {
            inside(&job, folder, "", "test ! -e ~/repo/.git").success();
        }
    });
}

#[test]
#[ignore = "lab"]
fn from_a_subfolder_the_summary_names_the_flags_that_show_the_repository() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        for folder in ["repo/sub", "linked/sub"] {
            let ran = inside(&job, folder, "", COMMIT).failure().says("only a part of a repository");
            let named = ran.stderr.split("--write ").nth(1).unwrap().split(' ').next().unwrap();
            inside(&job, folder, &format!("--read {named}"), "git log --oneline; git status")
                .success()
                .says("first");
            inside(&job, folder, &format!("--write {named}"), COMMIT).success().never_says("--write");
            job.outside(&format!("cd ~/{folder}; git log -1 --format=%s")).says("inside");
        }
        inside(&job, "repo/sub", "--read .. --write ../.git", COMMIT).success();
        job.outside("cd ~/repo; git diff --cached --exit-code; git -c protocol.file.allow=always submodule -q add ./ module").success();
        inside(&job, "repo/module", "", COMMIT).success().never_says("review");
        job.outside("cd ~/repo/module; git status --short; git log -1 --format=%s").success().says("inside");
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
