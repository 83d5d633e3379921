//! Real clients on strict entries, against registries that are laid out or behave in less usual ways.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;

use crate::job::{Job, SECRET};
use crate::strict::{tools, works};
use crate::support::lab::registries::{self, GREETING};
use crate::support::lab::{self, Lab};
use crate::support::*;

const HOST: &str = "mirror.example.test";
const WHEEL: &str = "lab_hello-1.0-py3-none-any.whl";
const GREET: &str = "PYTHONPATH=site /usr/bin/python3 -c 'import lab_hello'";

/// The wheel of [`registries::pip`], with this many more bytes in it.
fn wheel(lab: &Lab, padding: usize) -> Vec<u8> {
    registries::pip(lab);
    lab.write("registries/pip/padding", noise(padding));
    lab.sh("cd registries/pip; /usr/bin/python3 -m zipfile -c ../padded.whl *").success();
    fs::read(lab.path("registries/padded.whl")).unwrap()
}

fn listing(link: &str) -> Response {
    Response::ok(format!("<!DOCTYPE html><a href=\"{link}\">{WHEEL}</a>")).with("Content-Type", "text/html")
}

/// Installs into `site` with the recent pip that .ci/install pins.
fn pip_install(lab: &Lab) -> String {
    let flags = "--disable-pip-version-check --no-cache-dir --target site";
    format!("{}/lab-programs/bin/python -m pip install {flags}", tools(lab))
}

fn strict_index(lab: &Lab) -> Job<'_> {
    Job::new(lab, &[&format!("host: {HOST}, profile: pypi, strict: true")])
}

#[test]
#[ignore = "lab"]
fn pip_resumes_a_broken_download() {
    lab::run(registries::PIP, |lab| {
        const BREAK_AFTER: usize = 2_000_000;
        let wheel = wheel(lab, 3_000_000);
        let serve = move |mut conn: Conn| {
            while let Some(request) = conn.request() {
                if !request.path().ends_with(".whl") {
                    conn.send(listing(&format!("/files/{WHEEL}")).bytes());
                    continue;
                }
                let reply = match request.header("range") {
                    None => Response::ok(wheel.clone()),
                    Some(range) => {
                        let start = range["bytes=".len()..range.len() - 1].parse().unwrap();
                        let range = format!("bytes {start}-{}/{}", wheel.len() - 1, wheel.len());
                        Response::new(206, &wheel[start..]).with("Content-Range", &range)
                    }
                };
                let bytes = reply.with("ETag", "\"first\"").with("Accept-Ranges", "bytes").bytes();
                conn.send(&bytes[..bytes.len().min(BREAK_AFTER)]).flush().unwrap();
                return;
            }
        };
        let address = SocketAddr::new(lab.name(HOST), 443);
        let index = lab.in_world(|| Origin::at(address).tls(&lab.ca, &[HOST]).raw(serve));

        let script = format!("{} --index-url https://{HOST}/simple lab-hello; {GREET}", pip_install(lab));
        works(lab, &strict_index(lab), &[], &script);
        let received = String::from_utf8(index.received()).unwrap().to_lowercase();
        let counts = [".whl http", "\nrange: bytes=", "\nif-range: \"first\""]
            .map(|text| received.matches(text).count());
        assert_eq!(counts, [2, 1, 1], "{received}");
    });
}

#[test]
#[ignore = "lab"]
fn pip_needs_no_base_for_an_index_without_simple_or_a_deep_feed_with_a_signed_redirect() {
    lab::run(registries::PIP, |lab| {
        const FEED: &str = "/org/project/_packaging/feed/pypi";
        let wheel = wheel(lab, 0);
        let origin = lab.https(HOST, move |request| match request.target.strip_prefix(FEED) {
            None if request.target == "/whl/cpu/lab-hello/" => listing(&format!("/whl/{WHEEL}")),
            None if request.target == format!("/whl/{WHEEL}") => Response::ok(wheel.clone()),
            Some("/simple/lab-hello/") => listing(&format!("../../download/lab-hello/1.0/{WHEEL}")),
            Some(path) if path.starts_with("/download/") => {
                Response::new(303, "").with("Location", "/blobs/0a1b?sig=x%3d%7E&se=2030-01-01T00%3a00Z")
            }
            None if request.target == "/blobs/0a1b?sig=x%3D~&se=2030-01-01T00%3A00Z" => {
                Response::ok(wheel.clone())
            }
            _ => Response::new(404, ""),
        });
        let job = strict_index(lab);
        let pip = pip_install(lab);
        for extra in ["/whl/cpu".to_owned(), format!("{FEED}/simple")] {
            let indexes =
                format!("--index-url https://{HOST}/simple --extra-index-url https://{HOST}{extra}");
            works(lab, &job, &[], &format!("rm -rf site; {pip} {indexes} lab-hello; {GREET}"));
        }
        assert!(origin.requests().pop().unwrap().target.starts_with("/blobs/"));
    });
}

#[test]
#[ignore = "lab"]
fn npm_and_pip_share_a_host_and_only_npm_gets_its_login() {
    lab::run(&[registries::NPM, registries::PIP].concat(), |lab| {
        const TARBALL: &str = "/repository/npm/lab-hello/-/lab-hello-1.0.0.tgz";
        registries::npm(lab);
        let tarball = fs::read(lab.path("registries/npm.tgz")).unwrap();
        let wheel = wheel(lab, 0);
        let version = json!({"name": "lab-hello", "version": "1.0.0", "dist": {"tarball": format!("https://{HOST}{TARBALL}")}});
        let document =
            json!({"name": "lab-hello", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        let origin = lab.https(HOST, move |request| match request.path() {
            "/repository/npm/lab-hello" => Response::ok(document.to_string()),
            TARBALL => Response::ok(tarball.clone()),
            "/repository/pypi/simple/lab-hello/" => listing(&format!("../../packages/{WHEEL}")),
            path if path.ends_with(WHEEL) => Response::ok(wheel.clone()),
            _ => Response::new(404, ""),
        });
        let entries = [
            "profile: npm, base: /repository/npm, credential: {from: {env: REAL_KEY}}",
            "profile: pypi, base: /repository/pypi",
        ]
        .map(|keys| format!("host: {HOST}, strict: true, {keys}"));
        let job = Job::new(lab, &[&entries[0], &entries[1]]);

        let npm = format!("npm install --registry https://{HOST}/repository/npm/ --no-update-notifier");
        works(lab, &job, &[], &format!("echo {{}} > package.json; {npm} lab-hello; node -r lab-hello -e 0"));
        let pip = format!("{} --index-url https://{HOST}/repository/pypi/simple", pip_install(lab));
        works(lab, &job, &[], &format!("{pip} lab-hello; {GREET}"));
        for request in origin.requests() {
            let login = request.path().starts_with("/repository/npm/").then(|| format!("Bearer {SECRET}"));
            assert_eq!(request.header("authorization"), login.as_deref(), "{}", request.target);
        }
    });
}

#[test]
#[ignore = "lab"]
fn gh_lists_and_views_runs_and_searches() {
    lab::run(&["gh"], |lab| {
        let api = lab.https("api.github.com", |request| {
            let workflow = json!({"id": 3, "name": "Checks", "state": "active"});
            let run = json!({
                "id": 7, "workflow_id": 3, "display_title": "A run", "status": "completed", "conclusion": "success",
                "jobs_url": "https://api.github.com/repos/acme/app/actions/runs/7/jobs",
            });
            let job = json!({"id": 9, "name": "A job", "status": "completed", "conclusion": "success"});
            let issue = json!({"title": "An issue", "repository_url": "https://api.github.com/repos/acme/app"});
            let reply = match request.path().trim_start_matches("/repos/acme/app/") {
                "actions/runs" => json!({"total_count": 1, "workflow_runs": [run]}),
                "actions/runs/7" => run,
                "actions/runs/7/jobs" => json!({"jobs": [job]}),
                "actions/runs/7/artifacts" => json!({"artifacts": []}),
                "actions/workflows" => json!({"workflows": [workflow]}),
                "actions/workflows/3" => workflow,
                "check-runs/9/annotations" => json!([]),
                "/search/repositories" => json!({"total_count": 1, "items": [{"full_name": "acme/found"}]}),
                "/search/issues" => json!({"total_count": 1, "items": [issue]}),
                _ => return Response::new(404, "{}"),
            };
            Response::ok(reply.to_string()).with("Content-Type", "application/json")
        });
        let keys = "profile: github, strict: true, graphql: {}, credential: {from: {env: REAL_KEY}}";
        let job = Job::new(lab, &[&format!("host: api.github.com, {keys}")]);

        job.run("gh run list -R acme/app --branch main").success().says("A run");
        job.run("gh run view -R acme/app 7").success().says("A job");
        job.run("gh search repos 'egress proxy' --language rust").success().says("acme/found");
        job.run("gh search issues crash --repo acme/app").success().says("An issue");
        assert_eq!(log::records(&job.log_dir(), &json!({"verdict": "deny"})), Vec::<Value>::new());
        let targets = Vec::from_iter(api.requests().into_iter().map(|request| request.target)).join("\n");
        for parameter in ["branch=main", "exclude_pull_requests=true", "language%3Arust"] {
            assert!(targets.contains(parameter), "{targets}");
        }
    });
}

#[test]
#[ignore = "lab"]
fn git_fetches_in_every_way_and_with_either_protocol() {
    lab::run(registries::GIT, |lab| {
        let forge = registries::git(lab);
        lab.sh("cd registries/git/acme/app.git; git tag v1
            git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true")
            .success();
        let job = Job::new(lab, &["host: git.example.test, profile: github, strict: true"]);
        let script = "
            for version in 0 2; do
                for flags in '' '--depth 1 -b v1' --filter=blob:none --shallow-since=2001-01-01; do
                    rm -rf app
                    git clone -c protocol.version=$version $flags https://git.example.test/acme/app
                    git -C app fetch --tags --deepen 1 origin main
                    cat app/README
                done
            done";
        let ran = job.run(script).success();
        assert_eq!(ran.stdout.matches(GREETING).count(), 8);
        assert!(!String::from_utf8_lossy(&forge.origins[0].received()).contains("agent="));
    });
}
