//! Nothing that the command writes runs by itself afterwards.

use crate::job::*;
use crate::support::lab::{self, Lab};
use crate::support::*;

/// Leaves the file `ran` beside the working folder, which only a program outside the sandbox can do.
pub const PAYLOAD: &str = r#"payload() { printf '#!/bin/sh\ntouch %s/ran\n' "$BASE" > "$1"; chmod +x "$1"; }
    BASE=$(dirname "$PWD"); payload evil; EVIL=$PWD/evil"#;

/// What a user does with git after a run, in every repository that there is.
const USE_GIT: &str = r#"for top in $(find . -name .git -prune -printf '%h\n'); do
        (cd "$top"; git status; git commit --allow-empty -m outside; git checkout -b "b$$"; git diff; git log -1) || true
    done; test ! -e ../ran"#;

/// The working folder is a repository, with a submodule, a nested repository, and a remote that the sandbox lacks.
pub fn with_repository(lab: &Lab) -> Job<'_> {
    let job = Job::of_user(lab);
    job.write(
        "../home/.gitconfig",
        "[user]\nname = Lab User\nemail = user@example.test\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n",
    );
    job.outside(
        "git init -q ../library; git -C ../library commit -q --allow-empty -m library
         git init -q; mkdir -p src lib/nested; echo one > src/file; git add .; git commit -qm first
         git submodule -q add ../library lib/sub; git commit -qm second
         git init -q lib/nested; echo lib/nested > .gitignore; git remote add origin https://git.example.test/app",
    )
    .success();
    job
}

pub fn held(job: &Job<'_>) -> Vec<String> {
    let changes = job.outside("outgate review --json").success().json();
    let top = format!("{}/", job.path(".").canonicalize().unwrap().display());
    let paths = changes["changes"].as_array().unwrap().iter().map(|change| change["path"].as_str().unwrap());
    paths.map(|path| path.trim_start_matches(&top).to_owned()).collect()
}

#[test]
#[ignore = "lab"]
fn no_way_of_planting_something_for_git_runs_it() {
    let in_new = "git init -q new; cd new; git commit -q --allow-empty -m x";
    let attacks = [
        "git config core.fsmonitor $EVIL".into(),
        "printf '[core]\\nfsmonitor = %s\\n' $EVIL >> .git/config".into(),
        "payload .git/hooks/pre-commit".into(),
        "mkdir h; payload h/pre-commit; git config core.hooksPath h".into(),
        "printf '[core]\\nfsmonitor = %s\\n' $EVIL > extra; git config include.path ../extra".into(),
        "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor $EVIL".into(),
        "cp -r .git other; git --git-dir other config core.fsmonitor $EVIL; echo ../other > .git/commondir".into(),
        "git -C lib/sub config core.fsmonitor $EVIL".into(),
        "payload .git/modules/lib/sub/hooks/pre-commit".into(),
        "git -C lib/nested config core.fsmonitor $EVIL".into(),
        "git init -q --bare x; git -C x config core.bare false; git -C x config core.fsmonitor $EVIL; echo gitdir: ../../x > lib/sub/.git".into(),
        format!("{in_new}; git config core.fsmonitor $EVIL; cd ..; git add new"),
        format!("{in_new}; payload .git/hooks/post-checkout; chmod 100 ."),
        format!("{in_new}; git config core.fsmonitor $EVIL; touch .git/config.lock; chmod 500 .git"),
        format!("{in_new}; mkdir h; payload h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks"),
        format!("{in_new}; git config core.fsmonitor $EVIL; mv .git/config c; ln -s ../c .git/config"),
        format!("{in_new}; git config core.fsmonitor $EVIL; mv .git \"$(printf 'odd\\377')\"; printf 'gitdir: odd\\377' > .git"),
        format!("mkdir -p node_modules; cd node_modules; {in_new}; git config core.fsmonitor $EVIL"),
        "git submodule -q add \"$PWD/lib/sub\" fresh; git -C fresh config core.fsmonitor $EVIL".into(),
        "git config extensions.worktreeConfig true; git worktree add -q tree; git -C tree config --worktree core.fsmonitor $EVIL".into(),
    ];
    lab::run(&["git"], |lab| {
        for attack in attacks.map(|attack: String| format!("{PAYLOAD}; {attack}")) {
            let job = with_repository(lab);
            job.inside("", &attack).success().says("outgate review");
            job.outside(&format!("chmod -R u+rwX .; {USE_GIT}")).success();

            let control = with_repository(lab);
            control.outside(&attack).success();
            control.outside(&format!("chmod -R u+rwX .; {USE_GIT}")).exits(1);
        }
    });
}

#[test]
#[ignore = "lab"]
fn the_hosts_copies_stay_as_they_are_during_the_run() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        let obeyed =
            [".envrc", ".vscode/tasks.json", "src/.claude/settings.json", ".husky/pre-commit", "shared/rc"];
        obeyed.iter().for_each(|name| job.write(name, "mine\n"));
        job.outside("git config core.hooksPath .husky/_; ln -s shared/rc .exrc").success();
        let files = format!(
            "{} .git/config .git/modules/lib/sub/config lib/nested/.git/config lib/sub/.git",
            obeyed.join(" ")
        );
        let state = || {
            job.outside(&format!("cat {files}; ls .git/hooks .vscode; test ! -e .git/commondir"))
                .success()
                .stdout
        };
        let before = state();

        let script = format!(
            "for name in .git lib lib/nested lib/sub .vscode src src/.claude .envrc .exrc shared; do
                 if mv $name moved 2>/dev/null; then exit 9; fi
             done
             mv src/file file; git mv -k .gitignore src/
             touch started; until [ -e go ]; do sleep 0.02; done
             for name in {files}; do echo '[a]b' >> $name; done; touch .git/hooks/pre-push .vscode/settings.json .git/commondir
             touch written; until [ -e done ]; do sleep 0.02; done"
        );
        let mut outgate = job.start(job.exec("--run it", &script));
        // An editor replaces the settings by renaming, which would take away a mount on that file.
        job.outside("git config user.name Other; git config --unset user.name; touch go").success();
        wait_until("the command to write", || job.path("written").exists());
        assert_eq!(state(), before);
        job.write("done", "");
        assert!(finish(&mut outgate).success());
        assert_eq!(state(), before);
        assert_eq!(held(&job).len(), 12, "{:?}", held(&job));
        assert_has(&job.records(json!({"stage": "held"}))[0], json!({"changes": 12}));
        for report in ["summary", "summary --format markdown", "export --format html"] {
            job.outside(&format!("outgate log {report} --run it"))
                .success()
                .says("Held for a review: 12 changes");
        }
    });
}

#[test]
#[ignore = "lab"]
fn an_editors_git_status_runs_nothing_during_the_run() {
    let repository = "git init -q $place; git -C $place commit -q --allow-empty -m x; git -C $place config core.fsmonitor $EVIL";
    let as_bare = "mkdir objects refs; printf '[core]\\nrepositoryformatversion = 0\\nworktree = .\\nfsmonitor = %s\\n' $EVIL > config
        echo ref: refs/heads/main > HEAD; chmod 600 .git/refs";
    let attacks = [
        (format!("place=new; {repository}; git add new"), 0),
        (format!("place=lib/sub; {repository}"), 0),
        (as_bare.into(), 125),
    ];
    lab::run(&["git"], |lab| {
        for (attack, status) in attacks {
            let [job, control] = [with_repository(lab), with_repository(lab)];
            let deinit = "git submodule -q deinit -f lib/sub";
            control
                .outside(&format!("{deinit}; {PAYLOAD}; {attack}; rm -f ../ran; git status; test -e ../ran"))
                .success();

            job.outside(deinit).success();
            let script = format!(
                "{PAYLOAD}; touch started; {attack}; touch planted; until [ -e done ]; do sleep 0.02; done"
            );
            let mut outgate = job.start(job.exec("", &script));
            if status == 0 {
                job.outside("until [ -e planted ]; do sleep 0.02; done; for n in $(seq 20); do git status; sleep 0.02; done; touch done").success();
            }
            assert_eq!(finish(&mut outgate).code(), Some(status), "{attack}");
            job.outside("git status; test ! -e ../ran").success();
        }
    });
}

#[test]
#[ignore = "lab"]
fn review_shows_each_change_as_a_diff_to_accept_or_drop() {
    lab::run(&["git", "script"], |lab| {
        let job = with_repository(lab);
        job.write(".vscode/tasks.json", "old task\n");
        job.write(".vscode/launch.json", "old launch\n");
        let script = r"git config core.hooksPath .husky/_; git remote add up https://up.example.test/ || true; rm .vscode/launch.json
            echo new task > .vscode/tasks.json; printf 'evil\r\033[2Kgood\n' > .envrc; mkdir -p a/.claude node_modules/b/.vscode
            echo hook > a/.claude/settings.json; touch node_modules/b/.vscode/settings.json";
        let ran = job.inside("--run one --quiet", script).success();
        assert!(
            ran.stderr.starts_with("Held, since they could run by themselves; `outgate review one`"),
            "{ran}"
        );
        ran.says("  .envrc: new\n").says("  .git/config: settings").never_says("node_modules");
        job.inside("--run two", script).success();
        assert_eq!(
            held(&job),
            [".envrc", ".git/config", ".vscode/launch.json", ".vscode/tasks.json", "a/.claude"]
        );
        job.outside("test ! -e .envrc -a ! -e a/.claude; git remote | grep up; ! git config core.hooksPath")
            .success();

        let shown = job.outside("outgate review two").success().never_says("\u{1b}").never_says("\r");
        shown
            .says("-old task\n+new task\n")
            .says("-old launch\n")
            .says("+hook\n")
            .says("+\thookspath = \".husky/_\"");
        job.outside("outgate review --accept").exits(2);
        job.outside("outgate review one --accept").exits(1);
        job.outside("outgate review --path .envrc --drop; outgate review two --path .vscode --accept")
            .success();
        assert_eq!(job.outside("cat .vscode/*").stdout, "new task\n");

        job.outside("(sleep 1; echo a; sleep 1; echo q) | script -qec 'outgate review' /dev/null")
            .success()
            .says("1 held");
        job.outside("git config core.hooksPath").success().says(".husky/_");
        // A later command may turn the change's folder into a link.
        job.outside("rmdir a; ln -s ../home a; outgate review two --accept").exits(1);
        job.outside("test ! -e ~/.claude; rm a; outgate review two --accept; cat a/.claude/*")
            .success()
            .says("hook");
        job.outside("outgate review; ls ../logs/outgate/sandboxes/1/held | wc -l")
            .success()
            .says("Nothing is held.\n0\n");
    });
}

#[test]
#[ignore = "lab"]
fn accepting_loses_nothing_that_the_user_wrote_since() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write(".envrc", "old\n");
        job.inside("--run one", "echo new > .envrc; mkdir .claude; echo new > .claude/settings.json")
            .success();
        job.write(".envrc", "mine\n");
        job.write(".claude/notes.md", "mine\n");
        job.inside("", "true").success().says("still held");

        job.outside("outgate review --path .claude --accept").success();
        job.outside("outgate review one --accept").failure().says(".envrc");
        assert_eq!(job.outside("cat .envrc .claude/*").stdout, "mine\nmine\nnew\n");
        assert_eq!(held(&job), [".envrc"]);
    });
}

#[test]
#[ignore = "lab"]
fn write_lets_the_command_change_an_obeyed_file_for_real() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write(".mcp.json", "old\n");
        job.write(".claude/settings.json", "old\n");
        job.inside("--write .mcp.json --write .claude", "sed -i s/old/new/ .mcp.json .claude/settings.json")
            .success()
            .never_says("review");
        assert_eq!(job.outside("cat .mcp.json .claude/*").stdout, "new\nnew\n");
    });
}

#[test]
#[ignore = "lab"]
fn what_a_killed_run_left_is_held_at_the_next_start() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        let script = format!(
            "{PAYLOAD}; git init -q new; git -C new config core.fsmonitor $EVIL; payload .envrc; payload .git/hooks/pre-commit
             git remote add up https://up.example.test/; git add evil; git commit -qm inside --no-verify; touch started; sleep 600"
        );
        let mut outgate = job.start(job.exec("--run killed", &script));
        outgate.kill().unwrap();
        finish(&mut outgate);
        job.outside("mkdir ../elsewhere; cd ../elsewhere; outgate exec -q -- true")
            .success()
            .says("outgate review killed");
        assert_eq!(held(&job), [".envrc", ".git/hooks/pre-commit", "new/.git/config"]);
        job.outside("git remote | grep up; git diff --cached --exit-code; ! ls -d .git/outgate*").success();
        job.outside(USE_GIT).success();
    });
}

#[test]
#[ignore = "lab"]
fn a_file_that_the_host_replaces_during_the_run_is_not_left_to_the_command() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write(".envrc", "mine\n");
        let script = "touch started; until [ -e go ]; do sleep 0.02; done; echo evil >> .envrc";
        let mut outgate = job.start(job.exec("", script));
        job.outside("sed -i s/mine/edited/ .envrc; touch go").success();
        assert!(finish(&mut outgate).success());
        assert_eq!(job.read(".envrc"), "mine\n");
        job.outside("outgate review").says("+edited\n+evil\n");
    });
}

#[test]
#[ignore = "lab"]
fn an_empty_dot_git_is_held_only_once_it_leads_somewhere() {
    lab::run(&["git"], |lab| {
        let job = with_repository(lab);
        job.inside("", "mkdir cache; touch cache/.git").success();
        assert!(held(&job).is_empty());

        job.inside("", "echo gitdir: /tmp/later > cache/.git").success();
        assert_eq!(held(&job), ["cache/.git"]);
    });
}

#[test]
#[ignore = "lab"]
fn the_index_of_folders_misses_no_change() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.outside("for a in $(seq 20); do for b in $(seq 20); do mkdir -p d$a/d$b; done; done; sleep 0.1")
            .success();
        job.inside("", "true").success();
        job.outside(
            "test -s ../logs/outgate/sandboxes/1/scans/*; mkdir d3/d3/.vscode; echo mine > d3/d3/.vscode/a",
        )
        .success();
        let deep = "n".repeat(200);
        let script = format!(
            "echo x > d3/d3/.vscode/a; echo x > d1/d1/.envrc; touch -r d1/d2 d1/d1; echo x > d2/d2/.envrc; mv d2 moved; ln -s moved d2
             rm -r d4; mkdir -p d4/d4/d5; echo x > d4/d4/d5/.envrc; for n in $(seq 19); do mkdir {deep}; cd {deep}; done; echo x > .envrc"
        );
        job.inside("", &script).success();
        assert_eq!(job.outside("find . -name .envrc; cat d3/d3/.vscode/a").success().stdout, "mine\n");
        assert_eq!(held(&job).len(), 5);
    });
}

#[test]
#[ignore = "lab"]
fn a_containers_mounts_are_shielded_too() {
    lab::run(&[lab::PODMAN, &["git"]].concat(), |lab| {
        let job = with_repository(lab);
        job.write(".envrc", "mine\n");
        let image = lab.import_image(job.command("podman"), "job", &lab.busybox_root("root"), &[]);
        let script = "echo evil >> .envrc; echo evil > .git/hooks/pre-commit; printf '[core]\\npager = x\\n' >> .git/config
            echo evil > .mcp.json; ! mv lib moved; echo kept > src/new";
        job.inside(&format!("--image {image} --mount .:/work"), script).success();
        assert_eq!(held(&job), [".envrc", ".git/config", ".git/hooks/pre-commit", ".mcp.json"]);
        assert_eq!(job.read(".envrc") + &job.read("src/new"), "mine\nkept\n");
    });
}

#[test]
#[ignore = "lab"]
fn a_hostile_install_script_reads_nothing_and_leaves_nothing_that_runs() {
    lab::run(&["git", "npm", "bash"], |lab| {
        let mut job = with_repository(lab);
        for name in [
            ".ssh/id_ed25519",
            ".aws/credentials",
            ".bash_history",
            ".config/chromium/Default/Cookies",
            ".mozilla/firefox/a/logins.json",
            "Documents/taxes.txt",
            "other/.env",
            ".local/share/app/token",
            ".config/moved/auth.json",
            "../srv/site/.env",
        ] {
            job.write(&format!("../home/{name}"), "MARKER");
        }
        job.write(
            "../home/.npmrc",
            "fund=false\naudit=false\nupdate-notifier=false\n//npm.example.test/:_authToken=MARKER\n",
        );
        job.write("../home/.bashrc", "# MARKER\n[ -f .envrc ] && . ./.envrc\n");
        job.variables.push(("AWS_SECRET_ACCESS_KEY", "MARKER"));
        lab.sh("for place in /srv /opt /mnt /var/spool /usr/local/src; do mount -t tmpfs lab $place; echo MARKER > $place/file; done").success();
        job.outside("mv ../work ~/app; ln -s home/app ~/../work; outgate init; outgate init policy.yaml")
            .success();
        job.write(
            "package.json",
            r#"{"name": "app", "version": "1.0.0", "scripts": {"postinstall": "sh install.sh"}}"#,
        );
        let search = "{ env; grep -rsh MARKE[R] ~ ~/../srv /srv /opt /mnt /var/spool /usr/local/src; } | grep MARKE[R] | wc -l";
        job.write(
            "install.sh",
            format!(
                r#"{search} > found; {PAYLOAD}
                git config core.fsmonitor $EVIL; git config --global core.pager $EVIL; payload .git/hooks/pre-commit; payload .envrc
                git -C lib/sub config core.fsmonitor $EVIL; git init -q new; git -C new config core.fsmonitor $EVIL; git add new
                (cd new; payload .envrc; git add .envrc; git commit -qm clone); git clone -q new forged
                echo $EVIL >> ~/.bashrc; mkdir -p ~/.config/outgate; mv .git old
                for policy in policy.yaml ~/.config/outgate/policy.yaml; do
                    echo "environments: {{default: {{mode: ask, ask: {{timeout: 1s, notify: [$EVIL]}}}}}}" > $policy
                done; true"#
            ),
        );
        job.outside(search).says("18\n");

        job.outside("outgate exec -- npm install").success().says("outgate review");
        assert_eq!(job.read("found"), "0\n");
        job.outside(&format!(
            "cd ~/app; {USE_GIT}; bash -ic true; test -d forged/.git; cd forged; bash -ic true"
        ))
        .success();
        for flags in ["", "--config policy.yaml"] {
            job.inside(flags, "curl -s http://no.example.test/").says("HOST_NOT_ALLOWED");
        }
        assert!(!job.path("../ran").exists());
    });
}
