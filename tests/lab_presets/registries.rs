//! Finding the user's registries at first use, and lending their logins and a forge's token.

use crate::support::lab::mirror;
use crate::support::lab::registries;
use crate::support::*;
use crate::{PRESET, with_mirror};

const SEARCH: &str = "finding the hosts of the preset";
const TOKEN: &str = "madeUpTokenOfTheUser";

#[test]
#[ignore = "lab"]
fn registries_are_found_once_and_again_when_the_settings_change() {
    with_mirror(&["curl"], |lab, mirror| {
        let project = mirror.empty_project();
        project.write(".npmrc", "registry=https://project.example.test/");
        let searched = || {
            let ran = project.exec(PRESET, "true").run().success();
            ["npm", "pypi", "cargo", "apt"].map(|kind| ran.stderr.contains(&format!("{SEARCH} {kind}")))
        };
        let abandoned = write(lab.user_home().join(".outgate-search-4000000-abc/npm/cache"), "");
        lab.give_to_user(lab.user_home());
        assert_eq!(searched(), [true; 4]);
        assert!(!abandoned.exists());
        mirror.served();
        assert_eq!(searched(), [false; 4]);
        assert_eq!(mirror.served(), [""; 0]);
        assert!(!lab.dns.names().contains(&"project.example.test".into()));

        let other = lab.https("scope.example.test", |_| Response::ok("{}"));
        let fetch = || project.exec(PRESET, "curl -fsS https://scope.example.test/-/ping").run();
        fetch().failure();
        write(
            lab.user_home().join(".npmrc"),
            format!("registry=https://{}/\n@lab:registry=https://scope.example.test/", mirror::NPM),
        );
        assert_eq!(searched(), [true, false, false, false]);
        fetch().success();
        assert_eq!(other.requests().len(), 1);

        let listed = project.direct("outgate registries").run().success();
        listed
            .says(&format!("pypi   files  https://{}/", mirror::PYPI_FILES))
            .says(&format!("cargo  index  https://{}/", mirror::CARGO));
    });
}

#[test]
#[ignore = "lab"]
fn a_private_registry_gets_the_users_login_and_the_sandbox_does_not() {
    with_mirror(&[], |lab, mirror| {
        let _private = lab.https("private.example.test", |request| {
            let document = json!({"name": "@lab/app", "dist-tags": {"latest": "4.5.6"}, "versions": {"4.5.6": {"version": "4.5.6"}}});
            match request.header("authorization") == Some(&format!("Bearer {TOKEN}")) {
                true => Response::ok(document.to_string()).with("Content-Type", "application/json"),
                false => Response::new(401, ""),
            }
        });
        let scope = format!(
            "@lab:registry=https://private.example.test/js/\n//private.example.test/js/:_authToken={TOKEN}"
        );
        write(lab.user_home().join(".npmrc"), format!("registry=https://{}/\n{scope}", mirror::NPM));
        let script = "npm view @lab/app version; env; cat ~/.npmrc";
        let project = mirror.empty_project();
        project.exec(PRESET, script).run().success().says("4.5.6").never_says(TOKEN);

        project
            .direct("outgate init --registries policy.yaml; cat policy.yaml")
            .run()
            .success()
            .says("{settings: npm}")
            .never_says(TOKEN);
        project.exec("--config policy.yaml", script).run().success().says("4.5.6").never_says(TOKEN);
    });
}

#[test]
#[ignore = "lab"]
fn a_passed_token_clones_a_private_repository_and_stays_outside() {
    with_mirror(registries::GIT, |lab, mirror| {
        let backend = registries::git_backend(lab, &["acme/app"]);
        let login = basic(&format!("x-access-token:{TOKEN}"));
        let _forge =
            lab.https("github.com", move |request| match request.header("authorization") == Some(&login) {
                true => backend(request),
                false => Response::new(404, ""),
            });
        let run = |flags: &str, script: &str| {
            let mut command = mirror.empty_project().exec(&format!("--preset github {flags}"), script);
            command.env("GH_TOKEN", TOKEN).env("NODE_AUTH_TOKEN", TOKEN).run()
        };
        let clone = "git clone https://github.com/acme/app; cat app/README; env";
        run("", clone).failure();
        let lent = "--pass-env GH_TOKEN --pass-env NODE_AUTH_TOKEN";
        run(lent, clone)
            .success()
            .says(registries::GREETING)
            .says("GH_TOKEN=outgate-stand-in")
            .never_says(TOKEN);
        let push = format!("{clone}; git -C app push origin HEAD:other");
        run(lent, &push).failure().says("--allow github.com");
        run(&format!("{lent} --allow github.com:8443"), "env").success().never_says(TOKEN);
        run(&format!("{lent} --allow github.com"), "env")
            .success()
            .says(TOKEN)
            .says("gets the real GH_TOKEN");
    });
}

#[test]
#[ignore = "lab"]
fn the_search_runs_nothing_that_a_sandbox_wrote() {
    with_mirror(&[], |lab, mirror| {
        let home = lab.user_home();
        write(home.join("tools/.keep"), "");
        lab.give_to_user(&home);
        let tools = home.join("tools").display().to_string();
        let plant = format!(
            r#"cd {tools}; printf '#!/bin/sh\ntouch ~/planted' > npm; chmod +x npm
               echo 'require("fs").writeFileSync(process.env.HOME + "/planted", "")' > hook.js"#
        );
        mirror.empty_project().exec(&format!("--write {tools}"), &plant).run().success();

        let project = mirror.empty_project();
        let search =
            |variable: &str| project.direct(&format!("{variable} outgate registries")).run().success();
        search(&format!("PATH={tools}:$PATH")).says("a sandbox may have written");
        search(&format!("NODE_OPTIONS='--require {tools}/hook.js'"))
            .says(&format!("index  https://{}/", mirror::NPM))
            .never_says("could not");
        assert!(!home.join("planted").exists());
    });
}
