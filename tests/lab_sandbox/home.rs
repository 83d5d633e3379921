//! The home folder, in its kinds, and the scratch space.

use crate::job::*;
use crate::support::lab;
use crate::support::*;

/// Everything in the home folder, with its content.
fn contents(job: &Job<'_>) -> String {
    job.outside("cd; find . -printf '%p %y\\n' -type f -exec cat {} ';'").success().stdout
}

#[test]
#[ignore = "lab"]
fn the_home_is_fresh_and_the_summary_names_the_work_that_goes_with_it() {
    lab::run(&["git"], |lab| {
        for job in Job::both(lab) {
            job.write("../home/.gitconfig", "[user]\nname = Lab User\nemail = user@example.test\n");
            job.write("../home/.local/bin/mine", "#!/bin/sh\n");
            job.outside("chmod +x ~/.local/bin/mine; git init -q ~/src/app; git -C ~/src/app commit -q --allow-empty -m first").success();
            let exec = |script: &str| {
                job.outside(&format!(
                    "cd ~/src/app; PATH=~/.local/bin:$PATH outgate exec -- sh -ec '{script}'"
                ))
                .success()
            };
            let before = contents(&job);
            exec("mine; mkdir -p ~/.cache/a ~/go/pkg; mv ~/.cache/a ~/.cache/b; git config --global a.b c")
                .never_says("Thrown");
            assert_eq!(contents(&job), before);

            let ran = exec(
                "git worktree add -q ../fix; git -C ../fix commit -q --allow-empty -m fixed; cp /bin/true ~/.local/bin/tool",
            );
            ran.says("--home project")
                .says("/home/.local/bin/tool\n")
                .says("/home/src/fix\n")
                .never_says("bin/mine");
            job.outside("cd ~/src/app; test ! -e ~/.local/bin/tool; git worktree list | wc -l; git log -1 --format=%s fix").success().says("1\nfixed");
        }
    });
}

#[test]
#[ignore = "lab"]
fn what_lies_in_the_home_folder_keeps_its_own_view() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write("../home/conf/allow.txt", ALLOWED);
        job.write("../home/project/file", "");
        job.outside("outgate keygen ~/conf/key").success();
        let exec = |flags: &str, script: &str| {
            job.outside(&format!(
                "cd ~/project; unset XDG_STATE_HOME
                 outgate exec --allowlist ../conf/allow.txt --key ../conf/key {flags} -- sh -ec '{script}'"
            ))
        };
        exec("", "echo kept > file; test ! -e ../conf -a ! -e ~/.local/state").success();
        assert_eq!(job.read("../home/project/file"), "kept\n");
        exec("--read ~", "test -s ../conf/allow.txt -a ! -s ../conf/key; test -z \"$(ls ~/.local/state/outgate/sandboxes/1)\"").success();
        job.outside(&format!("HOME=/nowhere outgate exec {ALLOW} -- sh -c 'touch ~/file'")).success();
        job.outside("unset XDG_STATE_HOME; HOME=/nowhere; outgate exec --log-dir ../log -- touch .envrc; outgate review --log-dir ../log")
            .success()
            .says("+(empty)");
    });
}

#[test]
#[ignore = "lab"]
fn each_project_has_a_home_of_its_own_which_can_be_listed_and_removed() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.inside("--home project", "echo kept > ~/note; mkdir -m 0 ~/shut").success().never_says("Thrown");
        job.inside("--home project", "cat ~/note").success().says("kept");
        job.outside("mkdir ../other; cd ../other; outgate exec --home project -- test ! -e ~/note").success();
        let project = job.path(".").canonicalize().unwrap();
        assert_has(
            &job.outside("outgate homes --json").success().json()["homes"][1],
            json!({"project": project, "agent": null}),
        );

        let mut outgate = job.start(job.exec("--home project", "touch started; sleep 600"));
        job.outside("outgate homes remove .").exits(1).says("a run is using it");
        signal(&outgate, Signal::TERM);
        finish(&mut outgate);
        job.outside("outgate homes remove . > /dev/null; outgate homes")
            .success()
            .says("/other ")
            .never_says("/work ");
        job.outside("outgate homes remove .").exits(1);
    });
}

#[test]
#[ignore = "lab"]
fn a_private_home_has_only_toolchains_an_identity_and_mirrors() {
    lab::run(&["git"], |lab| {
        let job = Job::of_user(lab);
        for name in ["other/.env", ".fly/config.yml", ".local/share/app/data", ".config/app/settings"] {
            job.write(&format!("../home/{name}"), "CANARY");
        }
        job.write(
            "../home/.gitconfig",
            "[user]\nname = Lab User\nemail = user@example.test\n[http]\nextraHeader = CANARY\n",
        );
        job.write("../home/.npmrc", "registry=https://npm.example.test/\n_auth=CANARY\n");
        job.write(
            "../home/.cargo/config.toml",
            "[registries.lab]\nindex = 'sparse+https://c.example.test/'\ntoken = 'CANARY'\n",
        );
        job.write("../home/.sdk/v1/lib/greeting", "from the sdk\n");
        job.write("../home/.sdk/v1/bin/sdk", "#!/bin/sh\ncat ~/.sdk/current/lib/greeting\n");
        job.write("../home/.local/share/tool/versions/1", "#!/bin/sh\necho from the tool\n");
        job.outside(
            "cd; mkdir project .fly/bin .local/bin; ln -s v1 .sdk/current; ln -s ../share/tool/versions/1 .local/bin/tool
             chmod +x .sdk/v1/bin/sdk .local/bin/tool",
        )
        .success();
        let before = contents(&job);
        let script = "sdk; tool; git config user.name; cat ~/.npmrc ~/.cargo/config.toml; touch ~/new ~/.local/new; ! grep -r CANARY ~";
        job.outside(&format!(
            "cd ~/project; PATH=~/.sdk/current/bin:~/.local/bin:~/.fly/bin:$PATH
             outgate exec {ALLOW} -- sh -ec '{script}'"
        ))
        .success()
        .says("from the sdk\nfrom the tool\nLab User\n")
        .says("registry=https://npm.example.test/\n")
        .says("[registries.lab]\nindex =");
        assert_eq!(contents(&job), before);
        assert_has(&job.records(json!({"stage": "sealed"}))[0], json!({"home": "private"}));
        job.inside(&format!("{ALLOW} --read ../home/other"), "grep CANARY ~/other/.env").success();
        job.outside(&format!("cd; outgate exec {ALLOW} --home private -- true")).exits(2).says("subfolder");
    });
}

#[test]
#[ignore = "lab"]
fn a_named_home_is_kept_and_cannot_be_turned_against_the_next_run() {
    lab::run(&["git"], |lab| {
        let job = Job::of_user(lab);
        job.write("../home/notes", "CANARY");
        job.write("../home/.gitconfig", "[user]\nname = Lab User\n");
        let flags = format!("{ALLOW} --home ../homes/agent");
        job.inside(
            &flags,
            "test ! -e ~/notes; echo one > ~/history; git config --global user.email a@example.test",
        )
        .success();
        let again =
            job.inside(&flags, "cat ~/history; git config user.name; git config user.email").success();
        assert_eq!(again.stdout, "one\nLab User\na@example.test\n");
        assert_eq!(job.read("../homes/agent/history"), "one\n");

        // outgate writes settings and mount points there, and must follow no link that a command left.
        job.write("../home/.config/pip/pip.conf", "[global]\n");
        job.outside("rm -r ../homes/agent/.config; ln -s $PWD ../homes/agent/.config").success();
        job.inside(&flags, "true").exits(125).says(".config");
        assert!(!job.path("pip").exists());
        job.outside("ln -s ../home/.config planted").success();
        job.inside(&format!("{ALLOW} --home planted"), "true").exits(2).says("link");

        job.outside("mkdir ../keys; outgate keygen ../keys/key").success();
        job.inside(&format!("{ALLOW} --home ../keys --key ../keys/key"), "true").exits(2).says("signing key");
        job.inside(&format!("{ALLOW} --home ../home"), "true").exits(2).says("--write");
    });
}

#[test]
#[ignore = "lab"]
fn scratch_space_is_on_disk_bounded_and_removed() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        let disk = lab.path("disk");
        lab.sh("install -d -m 1777 disk").success();
        let flags = format!("{ALLOW} --scratch-dir {} --scratch-size 8MiB", disk.display());
        let left = || lab.sh("find disk -mindepth 2").success().stdout;

        let script = "echo a > /tmp/one; echo b > ~/two; mkdir -m 0 /var/tmp/shut; touch started; sleep 600";
        let mut outgate = job.start(job.exec(&flags, script));
        assert!(left().contains("/one\n") && left().contains("/two\n"));
        job.assert_fails_inside(
            &format!("{flags} --read {}", disk.display()),
            &format!("find {} | grep two", disk.display()),
        );
        outgate.kill().unwrap();
        finish(&mut outgate);
        let mut next = job.start(job.exec(&flags, "touch started; sleep 600"));
        wait_until("the killed run's files to go", || !lab.sh("ls -R disk || true").stdout.contains("shut"));
        signal(&next, Signal::TERM);
        finish(&mut next);

        for place in ["/tmp", "~"] {
            let script = format!("head -c 9M /dev/urandom > {place}/big; sleep 600");
            job.inside(&flags, &script).exits(125).says("raise --scratch-size");
        }
        job.inside(&flags, "head -c 9M /dev/zero > /dev/shm/big").says("No space left");
        job.inside(&flags, "head -c 4M /dev/urandom > /tmp/small; sleep 0.3").success();
        assert_eq!(left(), "");
        job.inside(&flags, "mkdir ~/.cache; cd ~/.cache; seq 300 | xargs touch; chmod 0 .").success();
        wait_until("a large cache to go, with no later run", || {
            lab.sh("find disk -mindepth 2 2>&1").stdout.is_empty()
        });

        lab.sh("mount -t tmpfs -o ro none /var/tmp").success();
        job.inside(&format!("{ALLOW} --scratch-size 8MiB"), "touch ~/new; head -c 9M /dev/zero > /tmp/big")
            .says("kept in memory")
            .says("No space left");
    });
}
