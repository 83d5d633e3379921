//! Ordinary work with git needs no review, and loses nothing, also while the host uses the repository.

use crate::held::{held, with_repository};
use crate::job::*;
use crate::support::lab;

/// As outside a sandbox, a git fails while another holds the lock.
const AGAIN: &str =
    r#"again() { for try in $(seq 500); do "$@" 2>/dev/null && return; sleep 0.01; done; "$@"; }"#;

#[test]
#[ignore = "lab"]
fn a_submodule_can_be_checked_out_for_the_first_time() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside("git submodule -q deinit -f lib/sub; rm -rf .git/modules; git remote remove origin")
            .success();
        job.inside("--read ../library", "git submodule update --init; echo new > lib/sub/file")
            .success()
            .never_says("review");
        let ran = job
            .outside(
                "git -C lib/sub log --format=%s; git -C lib/sub status --short; ls -d .git/outgate* || true",
            )
            .success();
        assert_eq!(ran.stdout, "library\n?? file\n");
    });
}

#[test]
#[ignore = "lab"]
fn ordinary_work_with_git_needs_no_review() {
    lab::run(&["git", "git-lfs"], |lab| {
        let job = with_repository(lab);
        let work = "git checkout -qb topic; echo two >> src/file; git commit -qam inside; git rebase -qf HEAD~
            git init -q --bare backup.git; git remote add backup ./backup.git; git push -qu backup topic
            git clone -q -b topic backup.git copy; git -C copy lfs install --local; git config user.email other@example.test
            git submodule -q add -b topic ./backup.git again 2>/dev/null || git submodule -q add \"$PWD/copy\" again
            git commit -qm submodule; git worktree add -q tree; git tag v1; git branch old; git gc -q; git branch -qD old
            git -C lib/sub commit -q --allow-empty -m within; echo three >> src/file; git stash -q; git bisect start; git bisect reset";
        job.inside("", work).success().never_says("review").never_says("error").never_says("Thrown");
        assert_eq!(held(&job), [""; 0]);
        let facts = "git fsck; git rev-parse --abbrev-ref HEAD @{u}; git log -1 --format=%s v1; git config user.email
            git -C lib/sub log -1 --format=%s; git -C copy log -1 --format=%s; git -C again log -1 --format=%s
            git -C tree status --short; git stash list | wc -l; git branch --list old; git status --short -uno; ls -d .git/outgate* || true";
        let ran = job.outside(facts).success();
        assert_eq!(
            ran.stdout,
            "topic\nbackup/topic\nsubmodule\nother@example.test\nwithin\ninside\ninside\n1\n M lib/sub\n"
        );

        job.outside("echo mine > .envrc; touch -d yesterday .envrc; git add .envrc; git commit -qm envrc")
            .success();
        job.inside("", "git reset -q --hard; git checkout -qf")
            .success()
            .never_says("review")
            .never_says("error");
        job.outside("! git config core.checkStat").success();

        // A rebase that stops for a conflict goes on outside, and the other way round.
        let conflict = "git checkout -q main; echo x > src/file; git commit -qm x src; git checkout -qb y HEAD~; echo y > src/file
            git commit -qm y src; ! git rebase main";
        let resolve = "echo z > src/file; git add src; GIT_EDITOR=true git rebase --continue";
        job.inside("", conflict).success();
        job.outside(&format!(
            "{resolve}; git checkout -q main; git branch -qD y; git reset -q --hard HEAD~; {conflict}"
        ))
        .success();
        job.inside("", resolve).success().never_says("review");
        job.outside("test ! -e .git/rebase-merge; git symbolic-ref HEAD").success().says("heads/y");
    });
}

#[test]
#[ignore = "lab"]
fn both_sides_can_stage_files_at_once() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.write(".git/info/exclude", "started\ncommitted\n.gitignore\n");
        let script = format!(
            "{AGAIN}; touch started; for n in $(seq 30); do echo $n > src/$n; again git add src/$n; done
             until git ls-files mine | grep -q 30; do sleep 0.02; done
             for n in $(seq 10); do echo >> src/$n; again git commit -qam $n; done; touch committed"
        );
        let mut outgate = job.start(job.exec("", &script));
        job.outside(&format!(
            "{AGAIN}; mkdir mine; for n in $(seq 30); do echo $n > mine/$n; again git add mine/$n; touch src/file; git status; done
             until [ -e committed -o $((tries += 1)) -gt 2000 ]; do touch src/file; git status; done"
        ))
        .success();
        assert!(finish(&mut outgate).success());
        let ran = job
            .outside("git status --short; git ls-files src mine | wc -l; git log --format=%s --diff-filter=D")
            .success();
        assert_eq!(ran.stdout, "61\n");
    });
}

#[test]
#[ignore = "lab"]
fn both_sides_can_pack_their_branches_at_once() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        // One side misses a branch for a moment while the other packs it, so the new ones start at a commit's id.
        let start = job.outside("git rev-parse HEAD").success().stdout;
        let start = start.trim();
        let pack = |side: &str| {
            format!(
                "{AGAIN}; for n in $(seq 40); do git branch {side}$n {start}; again git pack-refs --all; done"
            )
        };
        let mut outgate = job.start(job.exec("", &format!("touch started; {}", pack("in"))));
        job.outside(&pack("out")).success();
        assert!(finish(&mut outgate).success());
        assert_eq!(job.outside("git branch --list 'in*' 'out*' | wc -l").stdout, "80\n");
        assert_eq!(held(&job), [""; 0]);
    });
}

#[test]
#[ignore = "lab"]
fn the_reflog_and_the_hooks_of_git_lfs_reach_the_host() {
    lab::run(&["git", "git-lfs"], |lab| {
        let job = with_repository(lab);
        job.inside("", "git lfs install --local; git commit -q --allow-empty -m inside")
            .success()
            .never_says("review");
        job.outside("git reflog -2 --format=%gs; .git/hooks/post-commit; cat .git/hooks/pre-push")
            .success()
            .says("commit: inside\ncommit: second\n")
            .says("git lfs pre-push");
    });
}

#[test]
#[ignore = "lab"]
fn the_obeyed_files_of_a_clone_are_held_and_git_does_not_miss_them() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside(
            "cd ../library; mkdir .vscode; echo {} | tee .vscode/settings.json .envrc .envrc.example > README
             git add .; git commit -qm editor",
        )
        .success();
        // The second run makes the same changes, which take the place of the first one's.
        for _ in 0..2 {
            job.outside("rm -rf copy").success();
            job.inside("--read ../library", "git clone -q ../library copy").success();
        }
        assert_eq!(held(&job), ["copy/.envrc", "copy/.vscode"]);
        job.inside("", "cd copy; git diff-files --quiet; echo >> README; git commit -qam inside").success();
        let facts = "cd copy; git reset -q --hard; git fsck; git status --short; git show --format= --name-only; ls -A";
        assert_eq!(job.outside(facts).success().stdout, "README\n.envrc.example\n.git\nREADME\n");

        // A pull brings nothing back, and an edit of the user's own is not hidden.
        job.outside("cd ../library; echo new > .envrc; git commit -qam later").success();
        job.inside("--read ../library", "git -C copy pull -q --rebase").success();
        assert_eq!(held(&job), ["copy/.envrc", "copy/.vscode"]);
        let ran = job.outside("cd copy; test ! -e .envrc; echo mine > .envrc; git status --short").success();
        assert_eq!(ran.stdout, " M .envrc\n");

        // The change that would lose that edit does not keep the other one waiting.
        job.outside("outgate review --accept --path copy")
            .exits(1)
            .says("accepting would lose")
            .says("accepted");
        let edit = "cd copy; git checkout -qb other; echo edited >> .vscode/settings.json; git status --short -- .vscode";
        assert_eq!(job.outside(edit).success().stdout, " M .vscode/settings.json\n");

        job.outside("rm copy/.envrc; mv copy moved; outgate review --accept --path copy")
            .exits(1)
            .says("move it back");
        job.outside("mv moved copy; outgate review --accept --path copy").exits(1).says("another version");
        job.outside("outgate review --drop --path copy; ! git -C copy config core.sparseCheckout").success();
        job.outside("git -C copy ls-files -t").success().never_says("S ");
        assert_eq!(job.outside("cd copy; git restore .envrc; cat .envrc").success().stdout, "new\n");
    });
}

#[test]
#[ignore = "lab"]
fn after_a_drop_git_commits_what_is_on_the_disk() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        let script = "git init -q new; cd new; echo planted | tee .envrc .mcp.json > kept; git add -A";
        job.inside("", script).success().never_says("take it for deleted");
        job.inside("", "echo planted > new/.mcp.json").success();
        let commit = "cd new; outgate review --drop --path . >&2; echo mine > .mcp.json
            git commit -qam first; git ls-tree --name-only HEAD; git show HEAD:.mcp.json";
        assert_eq!(job.outside(commit).success().stdout, ".mcp.json\nkept\nmine\n");
    });
}

#[test]
#[ignore = "lab"]
fn a_clone_whose_held_files_cannot_be_left_out_is_named_and_can_be_reviewed() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside("cd ../library; echo a > .envrc; git add .envrc; git commit -qm envrc").success();
        let script = "git clone -q ../library locked; touch locked/.git/index.lock; git clone -q --sparse ../library sparse";
        let missed = |path: &str| format!("{path}: new; git may take it for deleted");
        let ran = job.inside("--quiet --read ../library", script).success();
        ran.says(&missed("locked/.envrc")).says(&missed("sparse/.envrc"));
        job.outside("outgate review --accept --path locked; outgate review --drop --path sparse").success();

        job.outside(
            "git clone -q ../library own; cd ../library; echo {} > .mcp.json; git add .; git commit -qm mcp",
        )
        .success();
        job.inside("--read ../library", "git -C own pull -q").success().says(&missed("own/.mcp.json"));
        job.outside("outgate review --accept --path own; git -C own diff --quiet").success();
        assert_eq!(held(&job), [""; 0]);
    });
}

#[test]
#[ignore = "lab"]
fn a_forged_clone_does_not_lead_outgate_to_another_index() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside("cd ../library; echo mine > .envrc; git add .envrc; git commit -qm envrc").success();
        let script = "mkdir named; echo \"gitdir: $PWD/../library/.git\" > named/.git; git init -q linked
            ln -s $PWD/../library/.git/index linked/.git/index; echo evil | tee named/.envrc > linked/.envrc";
        job.inside("", script).success();
        job.outside("test ! -e named/.envrc -a ! -e linked/.envrc; git -C ../library ls-files -t")
            .says("H .envrc");
    });
}

#[test]
#[ignore = "lab"]
fn the_commands_gc_leaves_the_refs_loose() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.inside("", "git gc -q").success().never_says("review");
        job.outside("test -e .git/refs/heads/main; git gc -q; test ! -e .git/refs/heads/main").success();
    });
}

#[test]
#[ignore = "lab"]
fn a_rebase_that_would_run_commands_goes_on_without_them() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        let script = "for n in 1 2; do git commit -q --allow-empty -m $n; done; echo unsaved > src/file
            ! git rebase -q --autostash --exec 'touch ../ran; false' HEAD~2";
        job.inside("", script).success();
        assert_eq!(held(&job), [".git/rebase-merge/git-rebase-todo"]);
        let ran = job
            .outside("git rebase --continue >&2; test ! -e ../ran; git log -1 --format=%s; cat src/file")
            .success();
        assert_eq!(ran.stdout, "2\nunsaved\n");
    });
}

#[test]
#[ignore = "lab"]
fn gc_keeps_the_commits_of_a_working_tree_that_is_out_of_sight() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside(
            "git worktree add -q --detach ../fix; git -C ../fix commit -q --allow-empty -m only-there",
        )
        .success();
        job.inside("", "git worktree prune; git reflog expire --expire=now --all; git gc -q --prune=now")
            .success()
            .never_says("review");
        job.outside("git fsck; git -C ../fix log -1").success().says("only-there");
    });
}

#[test]
#[ignore = "lab"]
fn both_sides_share_one_list_of_stashes() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside("echo old > src/file; git stash push -qm old").success();
        let script =
            "if mv .git/logs .git/moved || mv .git/logs/refs .git/logs/moved; then exit 9; fi; touch started
            until git stash list | grep -q host; do sleep 0.02; done
            echo brief > src/file; git stash -q; git stash pop -q; git stash push -qm command; touch stashed
            until git stash list | grep -q last; do sleep 0.02; done";
        let mut outgate = job.start(job.exec("--ttl 30s", script));
        job.outside(
            "echo host > src/file; git stash push -qm host; until [ -e stashed ]; do sleep 0.02; done; sleep 0.2
             echo last > src/file; git stash push -qm last",
        )
        .success();
        assert!(finish(&mut outgate).success());
        let ran = job.outside("git stash list --format=%s; git log -1 --format=%s stash").success();
        assert_eq!(ran.stdout.replace("On main: ", ""), "last\ncommand\nhost\nold\nlast\n");
    });
}

#[test]
#[ignore = "lab"]
fn a_killed_runs_rebase_does_not_come_back_over_later_work() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside("git branch topic; echo x > src/file; git commit -qm x src; git checkout -q topic; echo y > src/file; git commit -qm y src")
            .success();
        let mut outgate = job.start(job.exec("", "! git rebase main; sleep 0.2; touch started; sleep 600"));
        outgate.kill().unwrap();
        finish(&mut outgate);
        job.outside("git checkout -qf topic; git commit -q --allow-empty -m later").success();
        assert_eq!(held(&job), [".git/rebase-merge"]);
        job.outside("! git rebase --abort; git log -1 --format=%s").success().says("later");
    });
}

#[test]
#[ignore = "lab"]
fn changes_that_a_rebase_put_aside_can_be_had_back_when_it_cannot_begin() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.outside(
            "echo a > .envrc; git add .envrc; git commit -qm envrc; echo edited | tee .envrc > src/file",
        )
        .success();
        job.inside("", "git rebase --autostash -f HEAD~")
            .failure()
            .says("`git rebase --quit`")
            .says("--write \".envrc\"");
        job.outside("git rebase --quit; git checkout -q .envrc; git stash pop").success();
        assert_eq!(job.read(".envrc") + &job.read("src/file"), "edited\nedited\n");
    });
}

#[test]
#[ignore = "lab"]
fn rarer_work_needs_no_review_either() {
    let conflict = "echo x > src/file; git commit -qm x src; git format-patch -1 --stdout > ../patch; git reset -q --hard HEAD~
        echo y > src/file; git commit -qm y src";
    let cases = [
        ("git submodule -q deinit lib/sub", "git submodule -q update --init", "git -C lib/sub log -1"),
        ("git branch a/b", "git branch -m a/b a", "git reflog a | grep renamed"),
        (
            "git notes add -m ours; git notes --ref other add -m theirs",
            "! git notes merge other",
            "echo both > $(ls -d .git/NOTES_MERGE_WORKTREE/*); git notes merge --commit; git notes show | grep both",
        ),
        (
            conflict,
            "! git am -3 --whitespace=fix ../patch",
            "grep whitespace .git/rebase-apply/apply-opt; git am --abort",
        ),
    ];
    lab::run(&["git"], |lab| {
        for (before, work, after) in cases {
            let job = with_repository(lab);
            job.outside(&format!("touch ../patch; {before}")).success();
            job.inside("--read ../patch", work).success().never_says("review").never_says("lost");
            job.outside(after).success();
        }
    });
}
