//! The real git and git-lfs, against `git http-backend` behind Basic authentication.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::job::{Job, SECRET};
use crate::support::lab::{self, Lab, registries};
use crate::support::*;

const HOST: &str = "git.example.test";
const FRESH: &str = "Bearer fresh-51c9e07a";
const ENTRY: &str = "host: git.example.test, credential: {basic: robot, from: {env: REAL_KEY}}, \
    git: {fetch: ['acme/*'], push: [acme/app], protect: [main, 'release/*']}";

#[test]
#[ignore = "lab"]
fn git_clones_and_pushes_only_where_it_may() {
    lab::run(registries::GIT, |lab| {
        let (job, origin) = forge(lab);
        let clones = format!(
            "git clone https://{HOST}/acme/app.git; git clone https://{HOST}/acme/lib; cat lib/README"
        );
        job.run(&clones).success().says(registries::GREETING);
        in_app(&job, "git commit --allow-empty -m Work; git push origin HEAD:topic").success();
        let pushes =
            || origin.requests().iter().filter(|request| request.path().ends_with("receive-pack")).count();
        assert_eq!(pushes(), 1);
        job.run(&format!(
            "curl --http1.0 -fsS 'https://{HOST}/acme/app.git/info/refs?service=git-upload-pack'"
        ))
        .success()
        .says("refs/heads/topic");

        for refspecs in ["main", "HEAD:release/1.0", ":main", "HEAD:beside main"] {
            in_app(&job, &format!("git push origin {refspecs}"))
                .failure()
                .says("[remote rejected]")
                .says("outgate protects this branch");
        }
        in_app(&job, &format!("git push https://{HOST}/acme/lib HEAD:topic"))
            .failure()
            .says("Pushing to this repository is not allowed");
        job.run(&format!("git clone https://{HOST}/other/app other"))
            .failure()
            .says("Fetching from this repository is not allowed");
        in_app(
            &job,
            &format!("git -c http.extraHeader='Authorization: {}' push origin HEAD:mine", basic("me:mine")),
        )
        .failure()
        .says("FOREIGN_CREDENTIAL");

        assert_eq!(pushes(), 1);
        assert!(origin.requests().iter().all(|request| request.path().starts_with("/acme/")));
        assert_eq!(branches(lab), "main Say hello\ntopic Work\n");
    });
}

#[test]
#[ignore = "lab"]
fn large_shallow_and_signed_pushes_are_judged_like_any_other() {
    lab::run(&["git", "ssh-keygen"], |lab| {
        let (job, origin) = forge(lab);
        lab.sh("git -C registries/git/acme/app.git config receive.certNonceSeed lab").success();
        job.run(&format!(
            "git clone --depth 1 https://{HOST}/acme/app; ssh-keygen -q -t ed25519 -N '' -f key"
        ))
        .success();
        job.write("app/large", noise(3 << 20));
        in_app(&job, "git add large; git commit -m Large").success();

        let signed = "-c gpg.format=ssh -c user.signingKey=../key push --signed";
        for push in ["push", signed] {
            in_app(&job, &format!("git {push} origin main")).failure().says("outgate protects this branch");
        }
        in_app(&job, &format!("git push origin HEAD:large; git {signed} origin HEAD:signed")).success();

        assert_eq!(branches(lab), "large Large\nmain Say hello\nsigned Large\n");
        let sent = |text: &str| {
            origin.requests().iter().any(|request| String::from_utf8_lossy(&request.body).contains(text))
        };
        assert!(sent("shallow ") && sent("push-cert"));
        assert!(
            origin.requests().iter().any(|request| request.body == b"0000"),
            "git probes before a large push"
        );
    });
}

#[test]
#[ignore = "lab"]
fn lfs_objects_go_where_a_push_may() {
    lab::run(&["git", "git-lfs"], |lab| {
        let (job, origin) = forge(lab);
        job.run(&format!("git clone https://{HOST}/acme/app")).success();
        let commit = "git lfs install --local; git lfs track '*.bin'; echo weights > a.bin; git add .; git commit -m Weights";
        in_app(&job, commit).success();
        let uploads = || origin.requests().iter().filter(|request| request.method == "PUT").count();

        in_app(&job, &format!("git remote add lib https://{HOST}/acme/lib.git; git lfs push --all lib main"))
            .failure()
            .says("Pushing to this repository is not allowed");
        assert_eq!(uploads(), 0);
        in_app(&job, "git push origin HEAD:topic").success();
        assert_eq!(uploads(), 1);
        let download = format!(
            "git clone -b topic https://{HOST}/acme/app b; cd b; git lfs install --local; git lfs pull; cat a.bin"
        );
        job.run(&download).success().says("weights");

        for operation in ["upload", "download"] {
            let batch = json!({"operation": operation, "objects": [{"oid": "0".repeat(64), "size": 1}]});
            let reply = job
                .run(&format!("curl -fsS -d '{batch}' https://{HOST}/acme/app.git/info/lfs/objects/batch"));
            reply.success().says("outgate-sealed.").never_says("fresh").never_says("Basic");
        }
    });
}

fn forge(lab: &Lab) -> (Job<'_>, Origin) {
    let backend = registries::git_backend(lab, &["acme/app", "acme/lib", "other/app"]);
    let objects = Mutex::default();
    let origin = lab.https(HOST, move |request| {
        // Like GitLab, it issues a token for a download, and takes no other.
        let is_download = request.method == "GET" && request.path().contains("/lfs/objects/");
        if request.header("authorization")
            != Some(&if is_download { FRESH.into() } else { basic(&format!("robot:{SECRET}")) })
        {
            return Response::new(401, "").with("WWW-Authenticate", "Basic realm=\"lab\"");
        }
        match request.path().split_once("/info/lfs/") {
            Some((repository, rest)) => lfs(request, repository, rest, &mut objects.lock()),
            None => backend(request),
        }
    });
    (Job::new(lab, &[ENTRY]), origin)
}

fn lfs(request: &Request, repository: &str, rest: &str, objects: &mut HashMap<String, Vec<u8>>) -> Response {
    let reply =
        |body: Value| Response::ok(body.to_string()).with("Content-Type", "application/vnd.git-lfs+json");
    match (request.method.as_str(), rest) {
        ("POST", "objects/batch") => {
            let mut batch: Value = serde_json::from_slice(&request.body).unwrap();
            let operation = batch["operation"].as_str().unwrap().to_owned();
            for object in batch["objects"].as_array_mut().unwrap() {
                let href = format!(
                    "https://{HOST}{repository}/info/lfs/objects/{}",
                    object["oid"].as_str().unwrap()
                );
                // Like Gitea, it repeats the request's own credential for an upload.
                let token =
                    if operation == "upload" { request.header("authorization").unwrap() } else { FRESH };
                object["actions"] = json!({&operation: {"href": href, "header": {"Authorization": token}}});
            }
            reply(json!({"objects": batch["objects"]}))
        }
        ("PUT", _) => {
            objects.insert(rest.to_owned(), request.body.clone());
            reply(json!({}))
        }
        ("GET", _) => Response::ok(objects[rest].clone()),
        _ => reply(json!({})),
    }
}

#[track_caller]
fn in_app(job: &Job<'_>, script: &str) -> Ran {
    job.run(&format!(
        "cd app; git config user.name tests; git config user.email tests@example.test; {script}"
    ))
}

/// Each branch of `acme/app` at the origin, with its last commit's subject.
fn branches(lab: &Lab) -> String {
    lab.sh("git -C registries/git/acme/app.git branch --format '%(refname:short) %(subject)'")
        .success()
        .stdout
}
