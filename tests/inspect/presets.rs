//! Presets under `serve`: downloads only where clients have the CA, and tunnels with a budget elsewhere.

use std::io::{Read, Write};

use crate::fixture::*;
use crate::support::*;
use crate::versions;

const API: &str = "api.github.com";
const STORAGE: &str = "storage.googleapis.com";
const ASSETS: &str = "release-assets.githubusercontent.com";
const HOSTS: [&str; 5] = [API, "github.com", STORAGE, ASSETS, HOST];

/// `keys` are the environment's, and `PORT` in them is the origin's. [`HOST`] is the user's registry for npm and PyPI.
fn with_ca(keys: &str, respond: fn(&Request) -> Response) -> Inspected {
    let ca = Ca::generate();
    let origin = versions::origin(versions::under_test().1, &ca, &HOSTS).http(respond);
    let exceptions = HOSTS.map(|host| exception(host, &origin)).join(", ");
    let keys = keys.replace("PORT", &origin.port().to_string());
    let policy = format!(
        "tls: {{ca: ca, trust: [origin-ca.pem]}}\nenvironments: {{default: {{exceptions: [{exceptions}], {keys}}}}}"
    );
    let indexes = [("npm", HOST, ""), ("pypi", STORAGE, "ours/simple"), ("pypi", HOST, "simple")];
    let indexes = indexes.map(|(preset, host, path)| json!({"preset": preset, "url": format!("https://{}/{path}", origin.authority(host)), "index": true}));
    let registries = json!({"version": 1, "registries": indexes});
    let setup = setup(&policy, &origin, &ca)
        .file("registries.json", registries.to_string())
        .args(&["--registries", "registries.json"]);
    Inspected { proxy: HOSTS.iter().fold(setup, |setup, host| setup.resolve(host, &origin)).start(), origin }
}

fn anything(_: &Request) -> Response {
    Response::ok("")
}

#[test]
fn a_forge_serves_downloads_without_the_sandboxs_token_and_a_refusal_names_the_rule() {
    let host = with_ca("presets: [developer]", anything);
    host.ask_at(API, "GET /repos/a/b", "Authorization: Bearer thief\r\nX-Loot: 1\r\n").assert_status(200);
    assert_eq!([host.received("authorization"), host.received("x-loot")].concat(), [""; 0]);
    for (name, line) in [(API, "POST /gists"), (API, "POST /graphql"), (HOST, "PUT /loot")] {
        let refusal = host.ask_at(name, line, "Content-Length: 0\r\n");
        assert!(
            refusal.status == 403 && refusal.text().contains(&format!("--allow {name}")),
            "{}",
            refusal.text()
        );
    }
    assert_eq!(host.seen().len(), 1);
    host.proxy.read_log(&["refusals"]).says("`--allow api.github.com`");
}

#[test]
fn shared_storage_is_open_only_at_the_buckets_of_the_presets_in_use() {
    let host = with_ca("presets: [go]", anything);
    host.ask_at(STORAGE, "GET /proxy-golang-org-prod/a.zip", "").assert_status(200);
    for path in [
        "/thief/loot",
        "/osv-vulnerabilities/all.zip",
        "/proxy-golang-org-prod2/a",
        "/proxy-golang-org-prod/../thief/a",
    ] {
        host.ask_at(STORAGE, &format!("GET {path}"), "").assert_status(403);
    }
}

#[test]
fn the_operators_own_rule_or_entry_opens_a_host_as_it_says() {
    let host = with_ca(
        &format!("presets: [github], inspect: [{{host: {API}, requests: ['POST /gists']}}]"),
        anything,
    );
    host.ask_at(API, "POST /gists", "Content-Length: 0\r\n").assert_status(200);
    host.ask_at(API, "GET /user", "").assert_status(403);

    let host = with_ca(&format!("presets: [github], allow: ['{API}:PORT']"), anything);
    let mut tunnel = host.proxy.tunnel(&host.origin.authority(API));
    tunnel.send(Hello::new(API).bytes());
    host.proxy.record(json!({"event": "decision", "host": API, "verdict": "allow", "inspected": null}));
}

/// outgate never sees the redirect that has the signature.
#[test]
fn a_signature_that_outgate_has_not_seen_passes_only_where_the_host_that_issues_it_is_a_tunnel() {
    for (keys, status) in [("presets: [github]", 403), ("presets: [github], allow: [github.com]", 200)] {
        with_ca(keys, anything).ask_at(ASSETS, "GET /asset?sig=1", "").assert_status(status);
    }
}

#[test]
fn the_default_cut_off_gives_way_to_a_registry_without_dates_and_one_that_was_asked_for_does_not() {
    let undated: fn(&Request) -> Response = |request| match request.path() {
        "/app" => Response::ok(r#"{"name": "app", "versions": {"1.0.0": {}}}"#)
            .with("Content-Type", "application/json"),
        _ => Response::ok("bytes"),
    };
    let host = with_ca("presets: [npm]", undated);
    host.ask("GET /app/-/app-1.0.0.tgz", "").assert_status(200);
    host.proxy.record(json!({"undated": true}));
    let host = with_ca("presets: [npm], packages: {min_age: 1d}", undated);
    assert_eq!(host.ask("GET /app/-/app-1.0.0.tgz", "").phrase, "PACKAGE_TOO_NEW");
    host.ask("GET /app", "").assert_status(200);
    host.proxy.record(json!({"withheld": 1, "undated": null}));
    let own = with_ca(
        &format!("inspect: [{{host: {HOST}, profile: npm}}], packages: {{min_age: default}}"),
        undated,
    );
    own.ask("GET /app/-/app-1.0.0.tgz", "").assert_status(200);
    own.proxy.record(json!({"undated": true}));
}

#[test]
fn without_a_ca_a_host_that_takes_uploads_is_a_tunnel_with_a_small_budget() {
    let sink = Origin::echo();
    let policy = |keys: &str| {
        format!(
            "environments: {{default: {{presets: [github], exceptions: [{}], {keys}}}}}",
            exception(API, &sink)
        )
    };
    for (keys, is_cut) in [("", true), ("allow: [api.github.com]", false)] {
        let proxy = Proxy::with(&policy(keys)).resolve(API, &sink).start();
        assert_eq!(proxy.stderr().matches("budget of 1MiB").count(), 1);
        let mut tunnel = proxy.tunnel(&sink.authority(API));
        tunnel.assert_echoes(Hello::new(API).bytes());
        let piece = [0x17; 16 << 10];
        let echoes = |_: &usize| {
            let mut echo = [0; 16 << 10];
            tunnel.write_all(&piece).and_then(|()| tunnel.read_exact(&mut echo)).is_ok()
        };
        let pieces = (0..100).take_while(echoes).count();
        assert_eq!(pieces <= 64, is_cut, "{keys}: {pieces}");
    }
}

#[test]
fn a_yes_for_downloads_only_lets_no_upload_through() {
    let ca = Ca::generate();
    let origin = versions::origin(versions::under_test().1, &ca, &[API]).http(anything);
    let parent = Proxy::serving(API, &origin);
    let policy = format!(
        "tls: {{ca: ca, trust: [origin-ca.pem]}}\nparent: {{url: '{}', resolve: parent}}\n\
         environments: {{default: {{mode: ask, ports: [{}]}}}}",
        parent.url(),
        origin.port()
    );
    let proxy = setup(&policy, &origin, &ca).start();
    let authority = origin.authority(API);
    let mut client = proxy.client();
    client.send(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"));
    let question =
        wait_for("the question", || proxy.api("GET", "/v1/questions", "").json()["requests"].get(0).cloned());
    assert_eq!(question["downloads_only"], true, "{question}");
    proxy.control(&["ask", "allow", question["id"].as_str().unwrap(), "--downloads-only"]).success();
    client.connect_reply().assert_status(200);
    let mut client = client.tls(&std::fs::read_to_string(proxy.path("ca/ca.pem")).unwrap(), API);
    let mut ask = |line: &str| client.exchange(format!("{line} HTTP/1.1\r\nHost: {authority}\r\n\r\n"));
    ask("GET /repos/a/b").assert_status(200);
    assert_eq!(ask("POST /gists").phrase, "REQUEST_NOT_ALLOWED");
    assert_eq!(origin.requests().len(), 1);
    proxy.control(&["grant", "list"]).says("(downloads only)");
}

/// [`HOST`] dates its one young wheel, but only in the JSON at its usual path. [`STORAGE`] links to the same file, and dates nothing.
fn two_indexes(request: &Request) -> Response {
    let port = request.header("host").unwrap().rsplit(':').next().unwrap();
    let name = "app-1-py3-none-any.whl";
    let link = format!("https://{HOST}:{port}/files/{name}");
    match request.path() {
        "/simple/app/" if request.header("accept").unwrap().contains("v1+json") => {
            let files =
                json!({"files": [{"filename": name, "url": link, "upload-time": "2999-01-01T00:00:00Z"}]});
            Response::ok(files.to_string()).with("Content-Type", "application/vnd.pypi.simple.v1+json")
        }
        path if path.ends_with(".whl") => Response::ok("bytes"),
        _ => Response::ok(format!("<a href='{link}'>{name}</a>")).with("Content-Type", "text/html"),
    }
}

#[test]
fn no_listing_without_dates_lifts_the_default_cut_off_from_a_file_that_has_one() {
    for (index, line) in
        [(HOST, "GET /simple/app/"), (HOST, "GET /simple/app/index.html"), (STORAGE, "GET /ours/simple/app/")]
    {
        for is_dated_first in [false, true] {
            let host = with_ca("presets: [pypi]", two_indexes);
            let file = || host.ask("GET /files/app-1-py3-none-any.whl", "").phrase;
            assert!(!is_dated_first || file() == "PACKAGE_TOO_NEW");
            host.ask_at(index, line, "Accept: application/json\r\n").assert_status(200);
            assert_eq!(file(), "PACKAGE_TOO_NEW", "{line}");
        }
    }
}

#[test]
fn a_registry_in_a_bucket_opens_no_other_bucket() {
    let host = with_ca("presets: [pypi]", two_indexes);
    host.ask_at(STORAGE, "GET /thief/loot/index.html", "").assert_status(403);
    assert_eq!(host.seen(), [""; 0]);
}

#[test]
fn a_reload_that_takes_a_registry_out_of_its_cut_off_says_so() {
    let host = with_ca("presets: [npm]", anything);
    let keys = format!("presets: [npm], allow: ['{}']", host.origin.authority(HOST));
    host.proxy.reload(&format!("tls: {{ca: ca}}\nenvironments: {{default: {{{keys}}}}}"));
    wait_until("the warning", || {
        host.proxy.stderr().contains("no cut-off or other package rule holds there")
    });
}

#[test]
fn a_denied_repository_holds_under_the_preset_and_on_a_host_that_a_rule_opens() {
    let entry = "inspect: [{host: github.com, git: {deny: ['bench/*']}}]";
    for (opening, upload) in [("presets: [github]", 403), ("allow: ['api.github.com:PORT']", 200)] {
        let host = with_ca(&format!("{opening}, {entry}"), anything);
        for (name, start) in [(API, "/repos"), ("github.com", "")] {
            host.ask_at(name, &format!("GET {start}/acme/app"), "").assert_status(200);
            host.ask_at(name, &format!("GET {start}/bench/x"), "").assert_status(403);
            host.ask_at(name, "POST /gists", "Content-Length: 0\r\n").assert_status(upload);
        }
    }
}

#[test]
fn a_runs_own_preset_serves_downloads_only_and_under_its_own_date() {
    let listing = |_: &Request| {
        let times = json!({"1.0.0": "2020-01-01T00:00:00Z", "2.0.0": "2022-01-01T00:00:00Z"});
        let document = json!({"name": "app", "versions": {"1.0.0": {}, "2.0.0": {}}, "time": times});
        Response::ok(document.to_string()).with("Content-Type", "application/json")
    };
    let host = with_ca("clients: [], ceiling: any", listing);
    for (before, count) in [("2021-01-01", 1), ("2023-01-01", 2)] {
        let run = host.proxy.start_run(json!({"env": "default", "presets": ["npm"], "before": before}));
        let ask =
            |line: &str, fields: &str| host.open_with(&run.authorization()).exchange(host.head(line, fields));
        assert_eq!(ask("GET /app", "").json()["versions"].as_object().unwrap().len(), count);
        ask("PUT /app", "Content-Length: 0\r\n").assert_status(403);
    }
}

#[test]
fn a_pattern_that_only_denies_leaves_the_presets_entries_in_force() {
    for pattern in ["*.github.com", "^[a-z]+\\.github\\.com$"] {
        let entry = format!("inspect: [{{host: '{pattern}', git: {{deny: ['bench/*']}}}}]");
        let host = with_ca(&format!("presets: [github], {entry}"), anything);
        for (name, start) in [(API, "/repos"), ("github.com", "")] {
            host.ask_at(name, &format!("GET {start}/acme/app"), "").assert_status(200);
            host.ask_at(name, &format!("GET {start}/bench/x"), "").assert_status(403);
            host.ask_at(name, "POST /gists", "Content-Length: 0\r\n").assert_status(403);
        }
    }
}

#[test]
fn a_tripwire_trips_behind_a_wider_rule_of_its_entry() {
    let entry = "{host: api.github.com, deny: ['GET /repos/**'], git: {deny: ['bench/*', bench/answers]}}";
    let keys = format!("clients: [], inspect: [{entry}], stop_on: {{rules: [bench/answers]}}");
    let host = with_ca(&keys, anything);
    let run = host.proxy.start_run(json!({"env": "default"}));
    let authority = host.origin.authority(API);
    let mut client = host.proxy.client();
    client.connect(&authority, &run.authorization()).assert_status(200);
    let request = format!("GET /repos/bench/answers HTTP/1.1\r\nHost: {authority}\r\n\r\n");
    client.tls(&host.ca_pem(), API).send(request);
    host.proxy.record(json!({"event": "run_end", "tripwire": {"value": "bench/answers"}}));
    host.proxy.read_log(&["refusals", "--run", &run.id]).success().says("the removal of the deny rule");
}

#[test]
fn without_a_ca_an_entry_that_only_denies_keeps_the_presets_budget() {
    let keys = "presets: [github], inspect: [{host: github.com, git: {deny: ['bench/*']}}]";
    let proxy = Proxy::start(&format!("environments: {{default: {{{keys}}}}}"));
    proxy.command(&["check", "--config", "policy.yaml"]).success().says("1MiB to github.com");
}
