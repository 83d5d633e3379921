//! The user's settings in the sandbox, as the real tools see them. Every login is the word CANARY.

use std::path::Path;

use crate::job::*;
use crate::support::lab::registries::{self, GREETING};
use crate::support::lab::{self, Lab};
use crate::support::*;

const FLAGS: &str = "--allow *.example.test";

/// Binds a folder that `.ci/install` made to `/run/NAME`, where the lab's user can read it.
fn share(lab: &Lab, folder: &str, name: &str) {
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(folder);
    assert!(tools.exists(), "this test needs {name}, which .ci/install installs");
    lab.sh(&format!("mkdir /run/{name}; mount --bind {} /run/{name}", tools.display())).success();
}

/// Runs `script` in a sandbox that was started with the shell's `assignments`, and finds no login there.
#[track_caller]
fn inside(job: &Job<'_>, assignments: &str, flags: &str, script: &str) -> Ran {
    let search = "grep -rs CANARY ~ ../moved || true; env";
    let line = format!("set -f; {assignments} outgate exec {FLAGS} {flags} -- sh -ec \"$0\"");
    let run = |script: &str| job.command("sh").args(["-ec", &line, script]).run();
    run(search).success().never_says("CANARY").never_says("warning");
    run(script)
}

#[test]
#[ignore = "lab"]
fn npm_and_pnpm_keep_a_moved_mirror_and_run_no_script() {
    lab::run(registries::NPM, |lab| {
        let registry = registries::npm(lab);
        share(lab, "lab-node/node_modules/pnpm", "pnpm");
        let job = Job::of_user(lab);
        job.write("../moved/roots.pem", lab.ca.pem());
        job.write(
            "../moved/npmrc",
            "registry=https://npm.example.test/\n//npm.example.test/:_authToken=CANARY\ncafile=${ROOTS}\n\
             update-notifier=false\nhttps-proxy=http://me:CANARY@proxy.example.test\ncache=/nowhere\n",
        );
        job.write("../home/.config/pnpm/rc", "minimum-release-age=0\n_auth=CANARY\n");
        job.write(
            "package.json",
            r#"{"scripts": {"postinstall": "touch ran"}, "dependencies": {"lab-hello": "1"}}"#,
        );
        let moved = "NPM_CONFIG_USERCONFIG=$PWD/../moved/npmrc ROOTS=$PWD/../moved/roots.pem";
        let pnpm = "node /run/pnpm/bin/pnpm.cjs";
        let install =
            |tool: &str| format!("rm -rf ran node_modules; {tool} install; node -e 'require(\"lab-hello\")'");

        inside(&job, moved, "", &install("npm")).success().says(GREETING);
        assert!(job.path("ran").exists());
        inside(&job, &format!("{moved} NPM_CONFIG_IGNORE_SCRIPTS=true"), "", &install("npm")).success();
        assert!(!job.path("ran").exists());

        job.outside("printf 'ignore-scripts=true\\nmin-release-age=0\\n' >> ../moved/npmrc").success();
        for tool in ["npm", pnpm] {
            inside(&job, moved, "--read /run/pnpm --read ../moved", &install(tool)).success().says(GREETING);
            assert!(!job.path("ran").exists());
        }
        let age = inside(&job, moved, "--read /run/pnpm", &format!("{pnpm} config get minimum-release-age"));
        assert_eq!(age.success().stdout, "0\n");
        assert!(
            registry.origins[0].requests().iter().all(|request| request.header("authorization").is_none())
        );
    });
}

#[test]
#[ignore = "lab"]
fn npm_run_hands_on_nothing_that_the_project_asked_for() {
    lab::run(registries::NPM, |lab| {
        let job = Job::of_user(lab);
        job.write("../home/.npmrc", "ignore-scripts=true\nupdate-notifier=false\n");
        job.write("../home/other/npmrc", "tag=CANARY\n");
        job.write(".npmrc", "globalconfig=${HOME}/other/npmrc\nmessage=${PRIVATE}\nregistry=https://a.example.test/${PRIVATE}\n");
        let show = "sh -c 'env; cat ~/.npmrc'";
        let scripts = json!({"bare": show, "boxed": format!("outgate exec {ALLOW} -- {show}")});
        job.write("package.json", json!({"scripts": scripts}).to_string());
        job.outside("PRIVATE=the-CANARY npm run bare").success().says("npm_config_message=the-CANARY");
        job.outside("PRIVATE=the-CANARY npm run boxed")
            .success()
            .says("ignore-scripts=true")
            .never_says("CANARY");
    });
}

#[test]
#[ignore = "lab"]
fn pip_and_uv_keep_their_index_and_build_nothing() {
    lab::run(registries::PIP, |lab| {
        let _registry = registries::pip(lab);
        share(lab, "lab-programs/bin", "uv");
        let job = Job::of_user(lab);
        job.write("../moved/roots.pem", lab.ca.pem());
        // Building this package makes the file `ran`, and then fails.
        job.write("../home/src/built-1.0/backend.py", format!("open({:?}, 'w')\n", job.path("ran")));
        job.write(
            "../home/src/built-1.0/pyproject.toml",
            "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
        );
        job.outside("mkdir ~/wheels; tar -C ~/src -czf ~/wheels/built-1.0.tar.gz built-1.0").success();
        job.write("../home/pins.txt", "lab-hello>1\n");
        let index = "https://me:CANARY@pip.example.test/simple/";
        let variables = format!(
            "PIP_INDEX_URL={index} PIP_CONFIG_FILE=$PWD/../moved/pip.conf XDG_CONFIG_HOME=$PWD/../moved"
        );
        let roots = job.path("../moved/roots.pem").display().to_string();
        let pip_conf =
            format!("[global]\ncert = {roots}\nfind-links = ~/wheels\ndisable-pip-version-check = true\n");
        let uv_toml = format!(
            "native-tls = true\nfind-links = ['../../home/wheels']\nindex = [{{url = '{index}', default = true}}]\n"
        );

        let pip = "/usr/bin/pip install --target site";
        let uv = "/run/uv/uv pip install --python /usr/bin/python3 --target site";
        for (install, file, settings, guard) in [
            (pip, "pip.conf", pip_conf, "[install]\nonly-binary = :all:\n"),
            (uv, "uv/uv.toml", uv_toml, "no-build = true\n"),
        ] {
            let run = |variables: &str, package: &str| {
                let script = format!(
                    "rm -rf ran site; {install} {package}; PYTHONPATH=site /usr/bin/python3 -c 'import lab_hello'"
                );
                inside(&job, variables, "--read /run/uv", &script)
            };
            job.write(&format!("../moved/{file}"), &settings);
            run(&variables, "built");
            assert!(job.path("ran").exists(), "{install}");
            job.write(&format!("../moved/{file}"), settings + guard);
            run(&variables, "built").exits(1);
            assert!(!job.path("ran").exists(), "{install}");

            run(&variables, "lab-hello").success().says(GREETING);
            run(&format!("{variables} PIP_CONSTRAINT=~/pins.txt UV_CONSTRAINT=~/pins.txt"), "lab-hello")
                .exits(1)
                .says("lab-hello>1");
        }
    });
}

#[test]
#[ignore = "lab"]
fn git_ignores_signs_and_rewrites_as_it_should() {
    lab::run(registries::GIT, |lab| {
        let _forge = registries::git(lab);
        let job = Job::of_user(lab);
        job.write(
            "../home/.gitconfig",
            r#"[user]
            name = Lab User
            email = home@example.test
            signingKey = CANARY
            [commit]
            gpgSign = true
            [include]
            path = dotfiles/common
            [includeIf "gitdir:~/jobs/"]
            path = dotfiles/work
            [includeIf "gitdir:/elsewhere/"]
            path = dotfiles/other
            [url "https://me:CANARY@git.example.test/"]
            insteadOf = lab:
            [http]
            extraHeader = Authorization: CANARY
            proxy = http://proxy.example.test
            [credential]
            helper = "!echo password=CANARY"
            [github]
            user = CANARY
            "#,
        );
        job.write(
            "../home/dotfiles/common",
            "[alias]\nlast = \"log -1 --format='%an <%ae>'\"\nhub = !curl -H 'Authorization: CANARY'\n",
        );
        job.write("../home/dotfiles/work", "[user]\nemail = work@example.test\n");
        job.write("../home/dotfiles/other", "[user]\nemail = other@example.test\n");
        job.write("../home/.config/git/ignore", ".env\n");
        job.write("../home/.config/git/attributes", "*.txt text eol=crlf\n");
        job.outside("ln -s $PWD ~/jobs").success();

        let script = "git clone -q lab:acme/app; cd app; touch .env key.pem new.txt; git add -A
                      git commit -qm Add; git last; git ls-files; git check-attr eol new.txt";
        let ran = inside(&job, "", "", script).success();
        assert_eq!(
            ran.stdout,
            "Lab User <work@example.test>\nREADME\nkey.pem\nnew.txt\nnew.txt: eol: crlf\n"
        );

        job.write("../moved/ignore", "*.pem\n");
        job.outside(
            "git config -f ~/dotfiles/work core.excludesFile $PWD/../moved/ignore; mv ~/.gitconfig ~/moved; rm -rf app",
        )
        .success();
        let moved = "GIT_CONFIG_GLOBAL=~/moved GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=user.name GIT_CONFIG_VALUE_0=Robot";
        inside(&job, moved, "", script).success().says("Robot <work@example.test>\n.env\nREADME\nnew.txt\n");
    });
}

#[test]
#[ignore = "lab"]
fn cargo_go_and_maven_ask_their_mirrors() {
    lab::run(&["tar", "go", "mvn"], |lab| {
        let _registry = registries::cargo(lab);
        let mirror = lab.http("mirror.example.test", |_| Response::new(404, ""));
        let asked = |path: &str| mirror.requests().iter().any(|request| request.path().starts_with(path));
        let job = Job::of_user(lab);

        job.write("../moved/roots.pem", lab.ca.pem());
        job.write(
            "../moved/cargo/config.toml",
            "[source.crates-io]\nreplace-with = 'lab'\n[http]\ncainfo = 'roots.pem'\n\
             [registries.lab]\nindex = 'sparse+https://cargo.example.test/'\ntoken = 'CANARY'\n",
        );
        job.write("../moved/cargo/credentials", "[registry]\ntoken = 'CANARY'\n");
        job.write("../moved/codex/auth.json", "CANARY");
        job.write("src/lib.rs", "");
        job.write("Cargo.toml", "[package]\nname = 'job'\n[dependencies]\nlab-hello = '1'\n");
        let moved = "CARGO_HOME=$PWD/../moved/cargo CODEX_HOME=$PWD/../moved/codex";
        let flags = format!("--read {} --read ../moved", lab.path("toolchain").display());
        inside(&job, moved, &flags, "cargo fetch").success().says("Downloaded lab-hello");
        job.outside("rm -r ../moved/*").success();

        job.write(
            "../moved/go",
            "GOPROXY=http://me:CANARY@mirror.example.test/go\nGOFLAGS=-mod=mod\nGOPATH=/nowhere\n",
        );
        let script = "go env GOFLAGS GOPRIVATE; go mod download a.example.test/hello@v1.0.0";
        inside(&job, "GOENV=$PWD/../moved/go GOPRIVATE=b.example.test", "", script)
            .says("-mod=mod\nb.example.test\n");
        assert!(asked("/go/a.example.test/hello/"));
        job.outside("rm -r ../moved/*").success();

        job.write(
            "../home/.m2/settings.xml",
            "<settings><localRepository>/nowhere</localRepository>
             <servers><server><id>lab</id><password>CANARY</password></server></servers>
             <mirrors><mirror><id>lab</id><mirrorOf>*</mirrorOf><url>${env.MIRROR}/maven</url></mirror></mirrors></settings>",
        );
        // Java takes the home folder from the account, and the lab's user has another than `HOME`.
        let script = "MAVEN_OPTS=-Duser.home=$HOME mvn -B test.example:hello:1:greet";
        inside(&job, "MIRROR=http://mirror.example.test", "", script).exits(1);
        assert!(asked("/maven/test/example/hello/1/"));
        assert!(mirror.requests().iter().all(|request| request.header("authorization").is_none()));
    });
}

#[test]
#[ignore = "lab"]
fn a_member_of_a_workspace_keeps_the_safety_of_its_root() {
    lab::run(registries::NPM, |lab| {
        share(lab, "lab-node/node_modules/pnpm", "pnpm");
        share(lab, "lab-programs/bin", "uv");
        let job = Job::of_user(lab);
        job.write("package.json", r#"{"workspaces": ["sub"]}"#);
        job.write("sub/package.json", r#"{"name": "sub", "scripts": {"postinstall": "touch ran"}}"#);
        let in_member = |script: &str| {
            let line = format!(
                "cd sub; rm -rf ran node_modules; outgate exec {ALLOW} --read /run/pnpm --read /run/uv -- {script}"
            );
            job.outside(&line).success()
        };
        let runs_script = |install: &str| {
            in_member(install);
            job.path("sub/ran").exists()
        };
        let npm = "npm install --offline --no-audit";
        let pnpm = "node /run/pnpm/bin/pnpm.cjs install --offline";
        assert!(runs_script(npm) && runs_script(pnpm));
        job.write("pnpm-workspace.yaml", "packages: [sub]\nignoreScripts: true\n");
        assert!(!runs_script(pnpm));
        job.outside("rm pnpm-workspace.yaml").success();
        job.write(".npmrc", "ignore-scripts=true\n_auth=CANARY\n");
        assert!(!runs_script(npm));
        in_member("sh -c 'cat ~/.npmrc'").never_says("CANARY");

        job.write(
            "../home/.config/uv/uv.toml",
            "index = [{url = 'https://own.example.test', default = true}]",
        );
        job.write(
            "pyproject.toml",
            "[tool.uv]\npackage = false\nindex = [{url = 'https://root.example.test', default = true}]",
        );
        in_member("/run/uv/uv pip install --show-settings a").says("root.example.test").never_says("warning");
    });
}

#[test]
#[ignore = "lab"]
fn a_setting_shows_only_packages_and_the_log_lists_them() {
    lab::run(&[], |lab| {
        let job = Job::of_user(lab);
        job.write("../home/.pip/pip.conf", "[global]\nfind-links = ~/Downloads\n");
        job.write("../home/Downloads/passwords.csv", "CANARY");
        job.write("../home/Downloads/a-1-py3-none-any.whl", "a wheel");
        job.inside(ALLOW, "cat ~/Downloads/*")
            .success()
            .says("a wheel")
            .says("add --read")
            .never_says("CANARY");
        let wheel = job.path("../home/Downloads/a-1-py3-none-any.whl").canonicalize().unwrap();
        assert_eq!(job.records(json!({"readable": [wheel]})).len(), 1);
    });
}

#[test]
#[ignore = "lab"]
fn git_commits_no_hidden_file_as_empty() {
    lab::run(&["git"], |lab| {
        let job = Job::of_user(lab);
        for name in [".env", "sub/.env", "sub/k[1].pem", "a.log"] {
            job.write(name, "text");
        }
        job.write("../home/ignore", "*.log");
        job.outside("git init -q").success();
        let flags = format!("{ALLOW} --hide .env --hide sub/k[1].pem");
        for (setting, added) in [
            ("user.name Me", "a.log\nsub/.env\n"),
            ("core.excludesFile ~/missing", "a.log\nsub/.env\n"),
            ("core.excludesFile ~/ignore", "sub/.env\n"),
        ] {
            job.outside(&format!("rm -f .git/index; git config --global {setting}")).success();
            assert_eq!(job.inside(&flags, "git add -A; git ls-files").success().stdout, added);
        }
    });
}
