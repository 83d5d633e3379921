//! Registries under `strict`.

use std::thread;

use crate::fixture::*;
use crate::support::*;

/// It has whatever does not say `missing`.
fn registry(profile: &str, more: &str) -> Inspected {
    let respond = |request: &Request| match request.path() {
        path if path.contains("missing") => Response::new(404, ""),
        "/moved" => Response::new(302, "").with("Location", "/any/where?sig=issued"),
        _ => Response::ok("").with("ETag", "\"issued\"").with("Accept-Ranges", "bytes"),
    };
    Inspected::with(
        &format!("profile: {profile}\nstrict: true\n{more}"),
        |binding| binding.http(respond),
        |setup| setup,
    )
}

#[test]
fn each_registry_has_its_grammar() {
    let digest = format!("/v2/library/alpine/blobs/sha256:{}", "a".repeat(64));
    let by_hash = format!("/debian/dists/stable/main/by-hash/SHA256/{}", "a".repeat(64));
    let cases: [(&str, &[&str], &[&str]); 9] = [
        (
            "npm",
            &["/ms", "/@lab%2fhello", "/ms/2.1.3", "/@lab/hello/-/hello-1.0.0-rc.1.tgz"],
            &["/a/b/c", "/%6ds", "//ms", "/ms;a", "/-/v1/search"],
        ),
        (
            "pypi",
            &[
                "/simple/six/",
                "/root/pypi/+simple/six/",
                "/packages/ab/cd/torch-2.1%2Bcpu-py3-none-any.whl.metadata",
            ],
            &["/simple/SiX/", "/a/b"],
        ),
        (
            "rubygems",
            &["/versions", "/info/rake", "/gems/rake-13.0.gem", "/specs.4.8.gz"],
            &["/api/v1/api_key", "/a"],
        ),
        (
            "cargo",
            &[
                "/config.json",
                "/3/s/syn",
                "/se/rd/serde_json",
                "/crates/syn/2.0.1+x/download",
                "/crates/syn/syn-2.0.1.crate",
            ],
            &["/se/rd/Serde", "/me"],
        ),
        (
            "go",
            &[
                "/github.com/!burnt!sushi/toml/@v/v1.3.2.zip",
                "/a.test/b/@latest",
                "/sumdb/sum.test/tile/8/0/x001/234.p/5",
                "/lookup/a.test/b@v1.0.0",
            ],
            &["/A.test/b/@v/list", "/a.test/b"],
        ),
        (
            "maven",
            &["/maven2/org/a/b/1.0/b-1.0.jar.sha1", "/org/a/maven-metadata.xml"],
            &["/org/", "/org/a/b.php"],
        ),
        (
            "apt",
            &[
                "/debian/dists/stable/InRelease",
                "/./Packages.xz",
                &by_hash,
                "/pool/main/g/gcc/g%2b%2b_12%7e1_amd64.deb",
            ],
            &["/debian/data", "/././Release", "/../Release"],
        ),
        (
            "oci",
            &["/v2/", "/v2/library/alpine/manifests/3.20", &digest, "/token"],
            &["/v2/a/blobs/uploads/", "/v2/A/manifests/1", "/v2/_catalog"],
        ),
        (
            "github",
            &["/repos/acme/app/pulls?state=open&per_page=5", "/acme/app/archive/v1.tar.gz"],
            &["/search/code?access_token=a", "/%61cme"],
        ),
    ];
    for (profile, allowed, refused) in cases {
        let [allowed, refused] =
            [allowed, refused].map(|paths| Vec::from_iter(paths.iter().map(|path| format!("GET {path}"))));
        let [allowed, refused] =
            [&allowed, &refused].map(|lines| Vec::from_iter(lines.iter().map(String::as_str)));
        registry(profile, "").assert_splits(&allowed, &refused);
    }
    registry("npm", "base: /repository/npm\nrequests: ['GET /own/**']")
        .assert_splits(&["GET /repository/npm/ms", "GET /own/a/b/c"], &["GET /ms"]);
}

#[test]
fn only_fields_that_outgate_writes_or_the_origin_issued_go_up() {
    let host = registry("npm", "");
    let data = [
        "User-Agent",
        "Accept",
        "Accept-Encoding",
        "Cookie",
        "Authorization",
        "If-None-Match",
        "If-Modified-Since",
        "Range",
        "Zzz",
    ];
    let reply = host.ask("GET /ms?zzz=zzz", &data.map(|name| format!("{name}: zzz\r\n")).concat());
    assert_eq!((host.seen(), reply.header("accept-ranges")), (vec!["GET /ms".into()], None));
    assert!(!String::from_utf8_lossy(&host.origin.received()).to_lowercase().contains("zz"));

    let again = "If-None-Match: \"issued\"\r\nAccept: application/vnd.npm.install-v1+json; zzz\r\n";
    host.ask("GET /ms", again);
    assert_eq!(host.received("if-none-match"), ["\"issued\""]);
    assert!(host.received("accept")[0].starts_with("application/vnd.npm.install-v1+json; q=1.0"));
    host.ask("GET /other", again);
    assert_eq!(host.received("if-none-match"), [""; 0]);
}

#[test]
fn a_target_that_the_origin_issued_may_be_followed() {
    let host = registry("npm", "");
    host.assert_splits(&[], &["GET /any/where?sig=issued"]);
    host.ask("GET /moved", "").assert_status(302);
    host.assert_splits(&["GET /any/where?sig=issued"], &["GET /any/where?sig=forged"]);
}

#[test]
fn misses_keep_to_their_budget_however_many_are_sent_at_once_and_hits_are_free() {
    let host = registry("npm", "");
    let ask = |path: String| host.ask(&format!("GET {path}"), "");
    (0..50).for_each(|index| _ = ask(format!("/a/{index:0193}.tgz")).assert_status(200));
    (0..50).for_each(|_| _ = ask(format!("/missing{:0192}", 0)).assert_status(404));
    thread::scope(|scope| {
        (1..60).for_each(|index| _ = scope.spawn(move || ask(format!("/missing{index:0192}"))))
    });

    let missed: std::collections::BTreeSet<_> =
        host.seen().into_iter().filter(|line| line.contains("missing")).collect();
    assert_eq!(missed.len(), 8192 / 200);
    assert_eq!(host.proxy.records(json!({"event": "decision", "limit": "misses"})).len(), 60 - missed.len());
    ask(format!("/a/{:0193}.tgz", 7)).assert_status(200);
}

#[test]
fn a_named_query_always_counts_as_a_miss() {
    let host = registry("oci", "");
    let statuses =
        Vec::from_iter((0..40).map(|index| host.ask(&format!("GET /token?scope={index:0250}"), "").status));
    assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), 8192 / 256);
}

#[test]
fn an_audit_is_refused_unless_the_entry_allows_it_itself() {
    const AUDIT: &str = "POST /-/npm/v1/security/advisories/bulk";
    registry("npm", "").send(AUDIT, "", "{}").assert_refused(403, "BACKGROUND_CALL");
    registry("npm", &format!("requests: ['{AUDIT}']")).send(AUDIT, "", "{}").assert_status(200);
}

#[test]
fn a_registrys_token_stays_outside_and_serves_its_own_run_alone() {
    keeps_a_registrys_token("strict: true");
    keeps_a_registrys_token("strict: false");
}

fn keeps_a_registrys_token(strict: &str) {
    let respond = |request: &Request| match (request.path(), request.header("authorization")) {
        ("/token", Some(login)) if login.contains(SECRET) => {
            Response::ok(r#"{"token": "fresh-0123", "refresh_token": "fresh-long"}"#)
        }
        ("/v2/a/manifests/token", _) => Response::ok("{ \"as\": \"it was\" }"),
        (_, Some("Bearer fresh-0123")) => Response::ok("pulled with fresh-0123"),
        _ => Response::new(401, ""),
    };
    let host = Inspected::with(
        &format!("profile: oci\n{strict}\ncredential: {{from: {{env: REAL_KEY}}}}"),
        |binding| binding.http(respond),
        |setup| setup,
    );
    let issued = host.ask("GET /token?scope=a&x=/manifests/", "");
    assert!(!issued.text().contains("fresh"), "{}", issued.text());

    let bearer = format!("Authorization: Bearer {}\r\n", issued.json()["token"].as_str().unwrap());
    assert_eq!(host.ask("GET /v2/a/manifests/1", &bearer).text(), "pulled with outgate-st");
    assert_eq!(host.ask("GET /v2/a/manifests/token", &bearer).text(), "{ \"as\": \"it was\" }");
    let other = host.proxy.start_run(json!({"env": "default"}));
    host.open_with(&other.authorization())
        .exchange(host.head("GET /v2/a/manifests/1", &bearer))
        .assert_status(401);
}
