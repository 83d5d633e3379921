//! Package rules: the cut-off, `deny` and `record`, on listings and on files.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};

use crate::fixture::*;
use crate::support::*;

const FILES: &str = "files.example.test";
const OLD: &str = "2024-01-01T00:00:00Z";
const CONTENT: &str = "the file's bytes";
const PEP_691: &str = "application/vnd.pypi.simple.v1+json";

fn hours_ago(hours: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_hours(hours)).to_string()
}

fn typed(kind: &str, body: impl ToString) -> Response {
    Response::ok(body.to_string()).with("Content-Type", kind).with("ETag", "\"1\"")
}

/// 1.0.0 and 2.0.0 are old, 1.1.0 is two days old, 1.2.0 is two hours old, and 1.3.0 has no date.
fn npm_document(name: &str, authority: &str) -> Value {
    let own = name.rsplit('/').next().unwrap();
    let mut document = json!({
        "name": name,
        "dist-tags": {"latest": "1.2.0", "next": "1.2.0", "future": "2.0.0"},
        "versions": {},
        "time": {"created": OLD, "1.0.0": OLD, "2.0.0": OLD, "1.1.0": hours_ago(48), "1.2.0": hours_ago(2)},
    });
    for version in ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "2.0.0"] {
        document["versions"][version] =
            json!({"dist": {"tarball": format!("https://{authority}/{name}/-/{own}-{version}.tgz")}});
    }
    document
}

fn npm_registry(request: &Request) -> Response {
    let name = request.path()[1..].replace("%2f", "/");
    match &*name {
        "app" | "@lab/app" => {
            let mut document = npm_document(&name, request.header("host").unwrap());
            if request.header("accept").is_some_and(|types| types.contains("install-v1")) {
                document.as_object_mut().unwrap().remove("time");
            }
            typed("application/json", document)
        }
        "busy" => Response::new(503, ""),
        "broken" => typed("application/json", r#"{"versions": {"1.0.0": {"#),
        _ if name.contains('/') => Response::ok(CONTENT),
        _ => Response::new(404, ""),
    }
}

fn npm(packages: &str) -> Inspected {
    Inspected::several(
        &[(HOST, &format!("profile: npm, strict: true, packages: {{{packages}}}"))],
        npm_registry,
    )
}

fn versions(listing: &Value) -> Vec<&str> {
    let mut versions: Vec<_> = listing["versions"].as_object().unwrap().keys().map(String::as_str).collect();
    versions.sort_unstable();
    versions
}

#[track_caller]
fn assert_withheld(host: &Inspected, path: &str, reason: &str) -> String {
    let response = host.ask(&format!("GET {path}"), "");
    assert_eq!((response.status, &*response.phrase), (403, reason), "{path}");
    assert!(!host.seen().iter().any(|line| line.ends_with(path)), "{path}");
    response.text()
}

#[test]
fn young_and_undated_versions_leave_an_npm_listing_and_its_tags() {
    let host = npm("min_age: 1d");
    let response =
        host.ask("GET /app", "Accept: application/vnd.npm.install-v1+json\r\nIf-None-Match: \"1\"\r\n");
    let listing = response.json();
    assert_eq!(versions(&listing), ["1.0.0", "1.1.0", "2.0.0"]);
    assert_eq!(listing["dist-tags"], json!({"latest": "1.1.0", "future": "2.0.0"}));
    assert_has(&listing["time"], json!({"created": OLD, "1.2.0": null}));
    assert_eq!((response.header("etag"), response.header("cache-control")), (None, Some("no-store")));
    assert_eq!(host.received("if-none-match"), [""; 0]);
    host.proxy.record(json!({"withheld": 2}));
    assert!(!host.proxy.log_text().contains("1.2.0"));
}

#[test]
fn a_lockfile_fetches_no_young_file_and_outgate_dates_it_on_the_record() {
    let host = npm("min_age: 3d");
    let text = assert_withheld(&host, "/@lab/app/-/app-1.1.0.tgz", "PACKAGE_TOO_NEW");
    assert!(text.contains("--allow-package '@lab/app@1.1.0'"), "{text}");
    assert_eq!(host.seen(), ["GET /@lab%2fapp"]);
    host.proxy.await_records(2, json!({"event": "decision", "method": "GET"}));

    assert_eq!(host.ask("GET /@lab/app/-/app-1.0.0.tgz", "").text(), CONTENT);
    assert_eq!(host.seen().len(), 2, "the listing is fetched once");
    for path in ["/app/-/app-1.3.0.tgz", "/app/-/app-9.0.0.tgz", "/unknown/-/unknown-1.0.0.tgz", "/app/1.2.0"]
    {
        assert_withheld(&host, path, "PACKAGE_TOO_NEW");
    }
}

#[test]
fn no_other_spelling_or_folder_gets_a_young_file() {
    let host = npm("min_age: 1d");
    for path in [
        "/%61pp/-/app-1.2.0.tgz",
        "/app/-/app-1%2E2.0.tgz",
        "/x/app/-/app-1.2.0.tgz",
        "/old/-/app-1.2.0.tgz",
        "/app/v1.2.0",
    ] {
        assert_eq!(host.ask(&format!("GET {path}"), "").status, 403, "{path}");
    }
    assert!(host.seen().iter().all(|line| !line.contains("1.2.0")), "{:?}", host.seen());
}

#[test]
fn a_tag_asked_for_by_name_leads_to_the_version_that_the_listing_would_give() {
    let host = npm("min_age: 1d");
    host.ask("GET /app/latest", "").assert_status(200);
    assert_eq!(host.seen().last().unwrap(), "GET /app/1.1.0");
    assert_withheld(&host, "/app/next", "PACKAGE_TOO_NEW");
}

#[test]
fn an_exception_passes_the_cut_off_and_deny_wins_over_it() {
    let host = npm("min_age: 1d, except: ['app@1.2.0', 'app@2.*'], deny: ['app@2.0.*', '@lab/*']");
    assert_eq!(versions(&host.ask("GET /app", "").json()), ["1.0.0", "1.1.0", "1.2.0"]);
    host.ask("GET /app/-/app-1.2.0.tgz", "").assert_status(200);
    for path in ["/app/-/app-2.0.0.tgz", "/@lab%2fapp", "/@lab/app/-/app-1.0.0.tgz"] {
        assert_withheld(&host, path, "PACKAGE_DENIED");
    }
}

#[test]
fn a_date_and_the_flags_cut_off_too() {
    assert_eq!(versions(&npm("before: 2024-01-02").ask("GET /app", "").json()), ["1.0.0", "2.0.0"]);
    assert_eq!(versions(&npm("before: 2024-01-01").ask("GET /app", "").json()), [""; 0]);
    let flags = ["--min-age", "1h", "--deny-package", "app@1.0.0"];
    let host = Inspected::with(
        "profile: npm\npackages: {min_age: 30d}",
        |binding| binding.http(npm_registry),
        |setup| setup.args(&flags),
    );
    assert_eq!(versions(&host.ask("GET /app", "").json()), ["1.1.0", "1.2.0", "2.0.0"]);
}

#[test]
fn a_listing_that_fails_lets_no_file_through() {
    let host = npm("min_age: 1d");
    for name in ["busy", "broken"] {
        assert_eq!(host.ask(&format!("GET /{name}/-/{name}-1.0.0.tgz"), "").status, 502, "{name}");
    }
    host.ask("GET /broken", "").assert_status(502);
    assert!(host.seen().iter().all(|line| !line.ends_with(".tgz")));
}

#[test]
fn a_listing_of_megabytes_comes_through_whole() {
    let mut document = npm_document("app", HOST);
    for patch in 0..1500 {
        let version = format!("0.0.{patch}");
        document["versions"][&version] = json!({"readme": "é\"{".repeat(400), "dist": {}});
        document["time"][&version] = if patch % 2 == 0 { OLD.into() } else { hours_ago(1).into() };
    }
    let text = document.to_string();
    let host = Inspected::several(&[(HOST, "profile: npm, packages: {min_age: 1d}")], move |_| {
        typed("application/json", &text)
    });
    let listing = host.ask("GET /app", "").json();
    assert_eq!(versions(&listing).len(), 753);
    assert_eq!(listing["versions"]["0.0.1498"], document["versions"]["0.0.1498"]);
}

/// Version 1.0 has an old archive, and a wheel that was added an hour ago.
fn python_index(request: &Request) -> Response {
    let port = request.header("host").unwrap().rsplit(':').next().unwrap();
    let files = [
        ("my_app-1.0.tar.gz", OLD.into()),
        ("my_app-1.0-py3-none-any.whl", hours_ago(1)),
        ("my_app-2.0.tar.gz", hours_ago(1)),
    ];
    let link = |name| format!("https://{FILES}:{port}/packages/{name}");
    match request.path() {
        "/simple/my-app/" if request.header("accept").is_some_and(|types| types.contains(PEP_691)) => {
            let files =
                files.map(|(name, time)| json!({"filename": name, "url": link(name), "upload-time": time}));
            typed(PEP_691, json!({"name": "my-app", "versions": ["1.0", "2.0"], "files": files}))
        }
        "/simple/my-app/" => typed(
            "text/html",
            files.map(|(name, _)| format!("<a href=\"{}\">{name}</a>", link(name))).concat(),
        ),
        path if path.starts_with("/packages/") => Response::ok(CONTENT),
        _ => Response::new(404, ""),
    }
}

fn python(packages: &str) -> Inspected {
    let keys = format!("profile: pypi, packages: {{{packages}}}");
    Inspected::several(&[(HOST, &keys), (FILES, &keys)], python_index)
}

#[test]
fn each_of_pythons_files_has_its_own_date_in_both_forms_of_the_listing() {
    let listing = python("min_age: 1d").ask("GET /simple/my-app/", &format!("Accept: {PEP_691}\r\n")).json();
    assert_eq!((listing["files"].as_array().unwrap().len(), &listing["versions"]), (1, &json!(["1.0"])));
    let page = python("min_age: 1d").ask("GET /simple/my-app/", "Accept: text/html\r\n").text();
    assert!(
        page.contains("my_app-1.0.tar.gz") && !page.contains(".whl") && !page.contains("2.0.tar"),
        "{page}"
    );
}

#[test]
fn a_file_on_another_host_is_dated_from_the_index() {
    let host = python("min_age: 1d");
    let status = |file: &str| host.ask_at(FILES, &format!("GET /packages/{file}"), "").phrase;
    assert_eq!(status("my_app-1.0-py3-none-any.whl"), "PACKAGE_TOO_NEW");
    assert_eq!(status("my_app-1.0-py3-none-any.whl.metadata"), "PACKAGE_TOO_NEW");
    assert_eq!(host.ask_at(FILES, "GET /packages/my_app-1.0.tar.gz", "").text(), CONTENT);
    assert_eq!(
        python("deny: [My.App]").ask_at(FILES, "GET /packages/my_app-1.0.tar.gz", "").phrase,
        "PACKAGE_DENIED"
    );
}

#[test]
fn young_lines_leave_cargos_index_and_their_crates_are_refused() {
    let line = |version: &str, time: &str| {
        format!("{}\n", json!({"name": "serde", "vers": version, "pubtime": time}))
    };
    let old = line("1.0.0", OLD);
    let index = old.clone() + &line("1.0.1", &hours_ago(1));
    let host =
        Inspected::several(
            &[(HOST, "profile: cargo, packages: {min_age: 1d}")],
            move |request| match request.path() {
                "/se/rd/serde" => Response::ok(&*index),
                _ => Response::ok(CONTENT),
            },
        );
    assert_withheld(&host, "/crates/serde/1.0.1/download", "PACKAGE_TOO_NEW");
    assert_eq!(host.ask("GET /crates/serde/1.0.0/download", "").text(), CONTENT);
    assert_eq!(host.ask("GET /se/rd/serde", "").text(), old);
}

#[test]
fn deny_and_record_work_for_every_profile_that_names_packages() {
    for (profile, denied, path, purl) in [
        ("rubygems", "rake@13.*", "/gems/rake-VERSION.gem", "pkg:gem/rake@12.0.0"),
        ("go", "a.test/b@v13.*", "/a.test/b/@v/vVERSION.zip", "pkg:golang/a.test/b@v12.0.0"),
        ("maven", "org.a:b@13.0.0", "/org/a/b/VERSION/b-VERSION.jar", "pkg:maven/org.a/b@12.0.0"),
        ("apt", "hello@1:13.0.0", "/pool/main/h/hello/hello_VERSION_all.deb", "pkg:deb/debian/hello@12.0.0"),
        ("apk", "hello@13.*", "/v3/main/x86_64/hello-VERSION-r0.apk", "pkg:apk/alpine/hello@12.0.0-r0"),
        ("nuget", "Log@13.0.0", "/flat/log/VERSION/log.VERSION.nupkg", "pkg:nuget/log@12.0.0"),
    ] {
        let keys = format!("profile: {profile}, packages: {{deny: ['{denied}'], record: true}}");
        let host = Inspected::several(&[(HOST, &keys)], |_| Response::ok(CONTENT));
        assert_withheld(&host, &path.replace("VERSION", "13.0.0"), "PACKAGE_DENIED");
        host.ask(&format!("GET {}", path.replace("VERSION", "12.0.0")), "").assert_status(200);
        host.proxy.record(json!({"purl": purl, "sha256": hex::encode(digest(&SHA256, CONTENT.as_bytes()))}));
    }
}

#[test]
fn only_a_name_that_the_registry_confirmed_is_recorded_and_only_when_asked() {
    for (packages, is_recorded) in [("record: true", true), ("deny: [other]", false)] {
        let mut host = npm(packages);
        for path in ["/app/-/app-1.0.0.tgz", "/app/-/app-1.0.0-loot.tgz", "/loot/-/loot-1.0.0.tgz"] {
            host.ask(&format!("GET {path}"), "").assert_status(200);
        }
        host.proxy.stop();
        let log = host.proxy.log_text();
        assert_eq!(log.contains("pkg:npm/app@1.0.0"), is_recorded, "{log}");
        assert!(!log.contains("loot"), "{log}");
    }
}

#[test]
fn a_version_may_be_named_as_npm_would_take_it() {
    for (denied, left) in [("app@1", &["2.0.0"][..]), ("app@1.1, app@v1.0.0, app@1.3", &["1.2.0", "2.0.0"])] {
        assert_eq!(versions(&npm(&format!("deny: [{denied}]")).ask("GET /app", "").json()), left);
    }
}
