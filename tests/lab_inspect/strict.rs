//! Real clients at their jobs, on strict entries.

use std::collections::HashMap;
use std::path::Path;

use crate::job::{Job, SECRET};
use crate::packages::install;
use crate::support::lab::registries::{self, GREETING};
use crate::support::lab::{self, Lab};
use crate::support::*;

/// Where the programs that .ci/install puts below `target` appear in a lab.
pub fn tools(lab: &Lab) -> String {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap().display();
    lab.sh(&format!("mkdir tools; mount --bind -o ro '{target}' tools")).success();
    lab.path("tools").display().to_string()
}

/// It must say `GREETING`, and outgate may have refused nothing but an audit.
#[track_caller]
pub fn works(lab: &Lab, job: &Job<'_>, flags: &[&str], script: &str) {
    job.exec(&[&["--read", lab.path("").to_str().unwrap()], flags].concat(), script)
        .run()
        .success()
        .says(GREETING);
    let refusals = log::records(&job.log_dir(), &json!({"verdict": "deny"}));
    assert!(refusals.iter().all(|refusal| refusal["reason"] == "BACKGROUND_CALL"), "{refusals:?}");
}

pub fn serving(lab: &Lab, host: &str, files: HashMap<String, Vec<u8>>) -> Origin {
    lab.https(host, move |request| {
        files.get(request.path()).map_or(Response::new(404, ""), |file| Response::ok(file.clone()))
    })
}

#[test]
#[ignore = "lab"]
fn npm_and_pnpm_install() {
    lab::run(registries::NPM, |lab| {
        let npm = registries::npm(lab);
        let job = install(lab, &npm, "profile: npm, strict: true");
        let pnpm = format!("node {}/lab-node/node_modules/pnpm/bin/pnpm.cjs", tools(lab));
        let flags = "--registry https://npm.example.test/ --config.update-notifier=false";
        works(
            lab,
            &job,
            &[],
            &format!(
                "mkdir p; cd p; echo {{}} > package.json; {pnpm} add {flags} @lab/hello; node -e 'require(\"@lab/hello\")'"
            ),
        );
        let requests = npm.origins[0].requests();
        assert!(
            requests.iter().all(|request| request.method == "GET" && request.fields.len() <= 5),
            "{:?}",
            npm.requests()
        );
    });
}

#[test]
#[ignore = "lab"]
fn pip_and_uv_install() {
    lab::run(registries::PIP, |lab| {
        let index = registries::pip(lab);
        let job = install(lab, &index, "profile: pypi, strict: true");
        let uv = format!(
            "{}/lab-programs/bin/uv pip install --python /usr/bin/python3 --target by-uv",
            tools(lab)
        );
        works(
            lab,
            &job,
            &[],
            &format!(
                "{uv} --default-index https://pip.example.test/simple/ lab-hello; cat by-uv/lab_hello.py"
            ),
        );
    });
}

#[test]
#[ignore = "lab"]
fn cargo_apt_and_git_fetch() {
    lab::run(&[registries::CARGO, registries::APT, registries::GIT].concat(), |lab| {
        install(lab, &registries::cargo(lab), "profile: cargo, strict: true");
        install(lab, &registries::apt(lab), "profile: apt, strict: true");
        install(lab, &registries::git(lab), "profile: github, strict: true");
    });
}

#[test]
#[ignore = "lab"]
fn go_installs() {
    lab::run(&["/usr/bin/go", "/usr/bin/python3"], |lab| {
        const MODULE: &str = "module example.test/Hello\n";
        lab.write("go/example.test/Hello@v1.0.0/go.mod", MODULE);
        lab.write(
            "go/example.test/Hello@v1.0.0/main.go",
            format!("package main\nfunc main() {{ println({GREETING:?}) }}\n"),
        );
        lab.sh("cd go; /usr/bin/python3 -c \"import glob, zipfile
z = zipfile.ZipFile('../hello.zip', 'w'); [z.write(f) for f in glob.glob('*/*/*')]; z.close()\"")
            .success();
        let files = [
            ("list", b"v1.0.0\n".to_vec()),
            ("v1.0.0.info", br#"{"Version": "v1.0.0"}"#.to_vec()),
            ("v1.0.0.mod", MODULE.into()),
            ("v1.0.0.zip", std::fs::read(lab.path("hello.zip")).unwrap()),
        ];
        let _proxy = serving(
            lab,
            "go.example.test",
            files.map(|(name, file)| (format!("/example.test/%21hello/@v/{name}"), file)).into(),
        );
        let job = Job::new(lab, &["host: go.example.test, profile: go, strict: true"]);
        works(
            lab,
            &job,
            &[],
            "GOPROXY=https://go.example.test GOSUMDB=off /usr/bin/go install example.test/Hello@latest; ~/go/bin/Hello",
        );
    });
}

#[test]
#[ignore = "lab"]
fn maven_resolves() {
    lab::run(&["mvn"], |lab| {
        let pom = |inner: &str| format!("<project><modelVersion>4.0.0</modelVersion>{inner}</project>");
        let name = "<groupId>lab</groupId><artifactId>parent</artifactId><version>1</version>";
        let parent = pom(&format!(
            "{name}<packaging>pom</packaging><properties><greeting>{GREETING}</greeting></properties>"
        ));
        let _repository = serving(
            lab,
            "maven.example.test",
            [("/maven2/lab/parent/1/parent-1.pom".into(), parent.into())].into(),
        );
        let job = Job::new(lab, &["host: maven.example.test, profile: maven, strict: true"]);
        let central = "<repositories><repository><id>central</id><url>https://maven.example.test/maven2</url></repository></repositories>";
        job.write(
            "pom.xml",
            pom(&format!(
                "<parent>{name}</parent><artifactId>job</artifactId><name>${{greeting}}</name>{central}"
            )),
        );
        works(lab, &job, &[], "mvn --batch-mode validate");
    });
}

/// Its tokens come from another host, and its blobs from a third by a signed link.
#[test]
#[ignore = "lab"]
fn podman_pulls() {
    lab::run(lab::PODMAN, |lab| {
        lab.write("root/greeting", GREETING);
        lab.image_archive("image", &lab.path("root"), json!({}), json!({}));
        let layout = lab.path("image.oci");
        let index: Value =
            serde_json::from_slice(&std::fs::read(layout.join("index.json")).unwrap()).unwrap();
        let blob = move |digest: &str| {
            Response::ok(std::fs::read(layout.join("blobs").join(digest.replace(':', "/"))).unwrap())
        };
        let manifest = blob(index["manifests"][0]["digest"].as_str().unwrap())
            .with("Content-Type", "application/vnd.oci.image.manifest.v1+json");
        let _registry = lab.https("oci.example.test", move |request| {
            match (request.header("authorization"), request.path().split_once("/blobs/")) {
                (Some("Bearer fresh"), Some((_, digest))) => Response::new(307, "")
                    .with("Location", &format!("https://cdn.example.test/{digest}?sig=1")),
                (Some("Bearer fresh"), None) => manifest.clone(),
                _ => Response::new(401, "").with(
                    "WWW-Authenticate",
                    "Bearer realm=\"https://auth.example.test/token\",service=\"lab\"",
                ),
            }
        });
        let _tokens = lab.https("auth.example.test", |_| Response::ok(r#"{"token": "fresh"}"#));
        let _blobs = lab.https("cdn.example.test", move |request| {
            blob(request.target[1..].strip_suffix("?sig=1").unwrap())
        });
        let entries = ["oci", "auth", "cdn"]
            .map(|name| format!("{{host: {name}.example.test, profile: oci, strict: true}}"))
            .join(", ");
        let proxy = lab
            .proxy(&format!(
                "tls: {{ca: ca, trust: [lab-ca.pem]}}\nenvironments: {{default: {{inspect: [{entries}]}}}}"
            ))
            .start();

        let variables =
            format!("https_proxy={} SSL_CERT_FILE={}", proxy.url(), proxy.path("ca/ca.pem").display());
        lab.sh(&format!("{variables} podman pull oci.example.test/lab/image:1; cat $(podman image mount oci.example.test/lab/image:1)/greeting"))
            .success()
            .says(GREETING);
        assert_eq!(proxy.records(json!({"verdict": "deny"})), Vec::<Value>::new());
    });
}

#[test]
#[ignore = "lab"]
fn gh_lists_and_opens_a_pull_request_and_cannot_close_one() {
    lab::run(&["gh"], |lab| {
        let api = lab.https("api.github.com", |request| {
            assert_eq!(request.header("authorization"), Some(basic(&format!("x-access-token:{SECRET}")).as_str()));
            let body: Value = serde_json::from_slice(&request.body).unwrap();
            let pull = json!({"id": "P1", "number": 1, "title": "An old one", "state": "OPEN", "url": "https://github.com/acme/app/pull/2"});
            let mut words = body["query"].as_str().unwrap().split(|c: char| !c.is_alphanumeric());
            words.find(|word| matches!(*word, "query" | "mutation"));
            let data = match words.next().unwrap() {
                "PullRequestList" => json!({"repository": {"pullRequests": {"totalCount": 1, "nodes": [pull]}}}),
                "PullRequestByNumber" => json!({"repository": {"pullRequest": pull}}),
                "PullRequestForBranch" => json!({"repository": {"pullRequests": {"nodes": []}}}),
                "PullRequestCreate" => json!({"createPullRequest": {"pullRequest": pull}}),
                _ => json!({"repository": {"id": "R1", "name": "app", "owner": {"login": "acme"}, "defaultBranchRef": {"name": "main"}}}),
            };
            Response::ok(json!({"data": data}).to_string()).with("Content-Type", "application/json")
        });
        let keys = "profile: github, strict: true, graphql: {mutations: [createPullRequest]}, credential: {from: {env: REAL_KEY}}";
        let job = Job::new(lab, &[&format!("host: api.github.com, {keys}")]);
        job.run("git init -q; git remote add origin https://github.com/acme/app").success();

        job.run("gh pr list -R acme/app").success().says("An old one");
        job.run("gh pr create -R acme/app --head topic --base main --title New --body Text")
            .success()
            .says("/pull/2");
        job.run("gh pr close -R acme/app 1").failure().says("The mutation closePullRequest is not allowed");
        assert!(!String::from_utf8_lossy(&api.received()).contains("closePullRequest"));
    });
}
