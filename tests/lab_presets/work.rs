//! Real clients install real packages, and use them.

use crate::support::lab::mirror::{Mirror, Project};
use crate::support::lab::registries;
use crate::support::*;
use crate::{PRESET, with_mirror};

const USE_EXPRESS: &str = r#"node -e 'console.log(typeof require("express")().listen, require("ms")("1m"))'"#;
const USE_FLASK: &str = r#"-c 'import flask, httpx, requests, rich; print(flask.Flask("works").name)'"#;

#[test]
#[ignore = "lab"]
fn npm_installs_200_packages_with_a_lockfile_and_without() {
    with_mirror(&[], |_, mirror| {
        for install in ["npm ci", "rm package-lock.json; npm install"] {
            let script = format!("{install}; {USE_EXPRESS}; npx eslint --version");
            works(&mirror.project("npm"), &script).says("function 60000").says("v8.57.1");
            assert_served(mirror, ".tgz", 200);
        }
    });
}

#[test]
#[ignore = "lab"]
fn pnpm_and_yarn_install() {
    with_mirror(&[], |_, mirror| {
        for install in ["pnpm install", "yarn install"] {
            let script = format!("rm package-lock.json; {install}; {USE_EXPRESS}");
            works(&mirror.project("npm"), &script).says("function 60000");
            assert_served(mirror, ".tgz", 200);
        }
    });
}

#[test]
#[ignore = "lab"]
fn pip_and_uv_install() {
    with_mirror(&["/usr/bin/python3"], |_, mirror| {
        let pip = "/usr/bin/pip install --no-compile --target site -r requirements.txt; PYTHONPATH=site /usr/bin/python3";
        for install in [pip, "uv sync --python /usr/bin/python3; .venv/bin/python"] {
            works(&mirror.project("python"), &format!("{install} {USE_FLASK}")).says("works\n");
            assert_served(mirror, ".whl", 25);
        }
    });
}

#[test]
#[ignore = "lab"]
fn cargo_fetches_with_a_lockfile_and_without() {
    with_mirror(&[], |_, mirror| {
        for fetch in ["cargo fetch --locked", "rm Cargo.lock; cargo fetch"] {
            works(&mirror.project("cargo"), &format!("{fetch}; cargo check -p itoa")).says("Checking itoa");
            assert_served(mirror, "/download", 50);
        }
    });
}

#[test]
#[ignore = "lab"]
fn go_tidies_and_runs() {
    with_mirror(&["/usr/bin/go"], |_, mirror| {
        let project = mirror.empty_project();
        project.write(
            "main.go",
            r#"
            package main
            import ("github.com/BurntSushi/toml"; "github.com/google/uuid"; _ "github.com/spf13/pflag")
            func main() {
                var settings struct{ Id uuid.UUID }
                toml.Decode("id = '6ba7b810-9dad-11d1-80b4-00c04fd430c8'", &settings)
                println(settings.Id.Version().String())
            }
            "#,
        );
        // The lab cannot sign for the checksum database.
        works(&project, "export GOSUMDB=off; go mod init job; go mod tidy; go run .").says("VERSION_1");
        assert_served(mirror, ".zip", 3);
    });
}

const JAVA_SOURCE: &str = r#"
    public class Job {
        public static void main(String[] arguments) {
            System.out.println(com.google.common.base.Strings.repeat("works", 2));
        }
    }
"#;

#[test]
#[ignore = "lab"]
fn maven_fetches_its_plugins_and_compiles() {
    with_mirror(&["mvn"], |_, mirror| {
        let project = mirror.empty_project();
        project.write("src/main/java/Job.java", JAVA_SOURCE);
        project.write(
            "pom.xml",
            "
            <project>
              <modelVersion>4.0.0</modelVersion>
              <groupId>lab</groupId><artifactId>job</artifactId><version>1</version>
              <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
              <dependencies>
                <dependency><groupId>com.google.guava</groupId><artifactId>guava</artifactId><version>debian</version></dependency>
              </dependencies>
              <build><plugins>
                <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.0</version></plugin>
                <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.10.1</version></plugin>
              </plugins></build>
            </project>
            ",
        );
        let script = "
            mvn --batch-mode --strict-checksums -Dmaven.repo.local=repository compile
            java -cp target/classes:repository/com/google/guava/guava/debian/guava-debian.jar Job
        ";
        works(&project, script).says("worksworks");
        assert_served(mirror, ".jar", 20);
    });
}

#[test]
#[ignore = "lab"]
fn gradle_compiles_and_runs() {
    with_mirror(&["gradle"], |_, mirror| {
        let project = mirror.empty_project();
        project.write("src/main/java/Job.java", JAVA_SOURCE);
        project.write(
            "build.gradle",
            "
            apply plugin: 'application'
            mainClassName = 'Job'
            repositories { mavenCentral() }
            dependencies { compile 'com.google.guava:guava:debian', 'org.apache.maven:maven-core:3.x' }
            ",
        );
        works(&project, "gradle --no-daemon run").says("worksworks");
        assert_served(mirror, ".jar", 20);
    });
}

#[test]
#[ignore = "lab"]
fn bundler_installs() {
    with_mirror(&["ruby"], |_, mirror| {
        let project = mirror.empty_project();
        project.write(
            "Gemfile",
            "source 'https://rubygems.org'\n%w[minitest rake rss test-unit].each { |name| gem name }",
        );
        // Debian's Ruby has Bundler only under a name with its own version.
        let script = r#"
            export BUNDLE_PATH=vendor
            ruby -e 'load Gem.bin_path("bundler", "bundle")' install
            ruby -rbundler/setup -rrss -e 'puts $LOADED_FEATURES.grep(/rexml.document/)'
        "#;
        works(&project, script).says("/work/vendor/");
        assert_served(mirror, ".gem", 6);
    });
}

#[test]
#[ignore = "lab"]
fn git_clones_and_fetches() {
    with_mirror(registries::GIT, |lab, mirror| {
        let backend = || registries::git_backend(lab, &[]);
        let _repositories = registries::git_backend(lab, &["acme/app"]);
        let forges = [lab.https("github.com", backend()), lab.https("gitlab.com", backend())];
        let script = "
            git clone --depth 1 https://github.com/acme/app
            git -C app fetch --unshallow
            git -C app fetch https://gitlab.com/acme/app.git main
            git -C app show FETCH_HEAD:README
        ";
        works(&mirror.empty_project(), script).says(registries::GREETING);
        for forge in forges {
            assert!(forge.requests().iter().any(|request| request.path().ends_with("/git-upload-pack")));
        }
    });
}

/// The script must succeed without a refusal, and outgate must have read every request.
#[track_caller]
fn works(project: &Project<'_>, script: &str) -> Ran {
    let ran = project.exec(PRESET, script).run().success();
    assert_eq!(project.refusals(), Vec::<Value>::new(), "{ran}");
    let mut tunnels = project.records(json!({"event": "decision", "verdict": "allow"}));
    tunnels.retain(|decision| decision["inspected"] != true);
    assert_eq!(tunnels, Vec::<Value>::new());
    ran
}

#[track_caller]
fn assert_served(mirror: &Mirror<'_>, ending: &str, at_least: usize) {
    let served = mirror.served();
    assert!(served.iter().filter(|path| path.ends_with(ending)).count() >= at_least, "{served:#?}");
}
