//! The paths, queries and fields of a download under `strict`.

use crate::fixture::*;
use crate::support::*;

/// It has whatever does not say `missing`.
pub fn registry(profile: &str, more: &str) -> Inspected {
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

/// Each of `paths` must reach the origin as it is, and `refused` must not.
#[track_caller]
fn assert_serves(profile: &str, paths: &[&str], refused: &str) {
    let lines = Vec::from_iter(paths.iter().map(|path| format!("GET {path}")));
    let lines = Vec::from_iter(lines.iter().map(String::as_str));
    registry(profile, "").assert_splits(&lines, &[&format!("GET {refused}")]);
}

#[test]
fn a_maven_artifact_may_have_any_ending() {
    let paths = [
        "/maven2/io/quarkus/platform/quarkus-bom-quarkus-platform-properties/3.8.1/quarkus-bom-quarkus-platform-properties-3.8.1.properties",
        "/maven2/io/quarkus/bom-descriptor/3.8.1/bom-descriptor-3.8.1-3.8.1.json.sha1",
        "/maven2/com/almworks/sqlite4java/libsqlite4java-linux-amd64/1.0.392/libsqlite4java-linux-amd64-1.0.392.so",
        "/releases/org/jenkins-ci/plugins/git/5.2.1/git-5.2.1.hpi",
        "/maven2/org/apache/nifi/nifi-standard-nar/1.25.0/nifi-standard-nar-1.25.0.nar",
        "/maven2/org/apache/karaf/config/4.4.5/config-4.4.5-logging.cfg",
        "/maven2/org/acme/tool/1.0-SNAPSHOT/tool-1.0-20260101.120000-3-install.sh",
    ];
    assert_serves("maven", &paths, "/maven2/org/acme/tool/1.0/install.sh");
}

#[test]
fn a_python_index_and_its_files_may_lie_at_any_depth() {
    let hash = "0123456789abcdef".repeat(4);
    let paths = [
        &format!(
            "/artifactory/api/pypi/pypi-remote/packages/packages/d9/5a/{}/six-1.16.0.tar.gz",
            &hash[4..]
        ),
        "/api/v4/projects/42/packages/pypi/simple/six/",
        "/api/v4/groups/7/-/packages/pypi/simple/six/",
        &format!("/api/v4/projects/42/packages/pypi/files/{hash}/six-1.16.0-py2.py3-none-any.whl"),
        "/acme/My%20Project/_packaging/feed/pypi/simple/six/",
        "/acme/_packaging/feed@Release/pypi/download/six/1.16/six-1.16.0-py2.py3-none-any.whl",
        "/whl/cpu/torch/",
        "/whl/cpu/torch-2.2.0%2Bcpu-cp311-cp311-linux_x86_64.whl",
        "/whl/Jinja2-3.1.2-py3-none-any.whl",
    ];
    assert_serves("pypi", &paths, "/acme/_packaging/feed/pypi/upload");
}

#[test]
fn npm_tarballs_and_attestations_have_other_layouts_too() {
    let paths = [
        "/~/11/@jsr/std__path/1.0.8.tgz",
        "/-/npm/v1/attestations/ms@2.1.3",
        "/-/npm/v1/attestations/@lab%2fhello@1.0.0",
        "/api/v4/projects/42/packages/npm/@lab/hello/-/@lab/hello-1.0.0.tgz",
    ];
    assert_serves("npm", &paths, "/-/npm/v1/tokens");
}

#[test]
fn apt_gets_its_icons_and_keys_and_may_double_a_slash() {
    let paths = [
        "/debian//dists/stable/InRelease",
        "/debian/dists/stable/main/dep11/icons-64x64%402.tar.gz",
        "/linux/debian/gpg",
        "/keys/archive-key.asc",
        "/apt/doc/apt-key.gpg",
        "/GPG-KEY-acme",
    ];
    assert_serves("apt", &paths, "/a//b//c//dists/stable/InRelease");
}

#[test]
fn a_container_registrys_login_may_lie_at_any_depth() {
    let paths =
        ["/artifactory/api/docker/remote/v2/token?scope=repository%3Aa%3Apull&service=lab", "/jwt/auth"];
    assert_serves("oci", &paths, "/artifactory/api/security/users");
}

#[test]
fn githubs_api_keeps_its_parameters_and_any_files_name() {
    let paths = [
        "/repos/acme/app/actions/runs?per_page=20&exclude_pull_requests=true",
        "/repos/acme/app/actions/runs/7/jobs?per_page=100",
        "/search/repositories?page=1&per_page=30&q=proxy+language%3Arust",
        "/repos/acme/app/contents/app/(shop)/%5Bid%5D/page.tsx?ref=main",
        "/repos/acme/app/contents/docs/r%C3%A9sum%C3%A9%201.md",
    ];
    assert_serves("github", &paths, "/search/repositories?q=proxy&access_token=mine");
}

#[test]
fn github_gets_the_media_type_that_was_asked_for_and_one_spelling_of_a_path() {
    let host = registry("github", "");
    host.ask("GET /repos/acme/app/commits/v1.0%7e1", "Accept: application/vnd.github.sha\r\n");
    assert_eq!(host.seen(), ["GET /repos/acme/app/commits/v1.0~1"]);
    assert_eq!(host.received("accept"), ["application/vnd.github.sha"]);
}

#[test]
fn the_rest_of_a_file_may_be_asked_for_and_no_other_range() {
    let host = registry("pypi", "");
    let sent_for = |fields: &str| {
        host.ask("GET /big-1.0.tar.gz", fields).assert_status(200);
        [host.received("range"), host.received("if-range")].concat()
    };
    assert_eq!(sent_for("Range: bytes=002000-\r\n"), ["bytes=2000-"]);
    assert_eq!(sent_for("Range: bytes=2000-\r\nIf-Range: \"issued\"\r\n"), ["bytes=2000-", "\"issued\""]);
    for fields in [
        "Range: bytes=2000-3000\r\n",
        "Range: bytes=-2000\r\n",
        "Range: bytes=1-,2000-\r\n",
        "Range: bytes=2000-\r\nIf-Range: \"forged\"\r\n",
        "Range: bytes=2000-\r\nIf-Match: \"issued\"\r\n",
    ] {
        assert_eq!(sent_for(fields), [""; 0], "{fields}");
    }
}

#[test]
fn a_private_registry_gets_the_entrys_login_and_not_the_clients() {
    let host = registry("npm", "credential: {from: {env: REAL_KEY}}");
    host.ask("GET /ms", "Authorization: Bearer mine\r\n").assert_refused(403, "FOREIGN_CREDENTIAL");
    host.ask("GET /ms", "").assert_status(200);
    assert_eq!(host.seen(), ["GET /ms"]);
    assert_eq!(host.received("authorization"), [format!("Bearer {SECRET}")]);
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
fn an_audit_is_refused_unless_the_entry_allows_it_itself() {
    const AUDIT: &str = "POST /-/npm/v1/security/advisories/bulk";
    registry("npm", "").send(AUDIT, "", "{}").assert_refused(403, "BACKGROUND_CALL");
    registry("npm", &format!("requests: ['{AUDIT}']")).send(AUDIT, "", "{}").assert_status(200);
}
