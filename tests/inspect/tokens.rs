//! The tokens that an LFS server or a container registry issues, which the sandbox gets only sealed.

use crate::fixture::*;
use crate::support::*;

const FRESH: &str = "fresh-0123";
const BATCH: &str = "POST /acme/app.git/info/lfs/objects/batch";
const MANIFEST: &str = "GET /v2/a/manifests/1";
const FORGE: &str = "git: {fetch: ['**']}, credential: {from: {env: REAL_KEY}}";
const REGISTRY: &str = "profile: oci, credential: {from: {env: REAL_KEY}}";
const OTHER_TENANT: &str = "profile: oci, credential: {from: {env: OTHER_KEY}}";
const NEIGHBOUR: &str = "neighbour.example.test";
const LOGIN: &str = "login.other.test";

fn ask_for_a_batch(host: &Inspected) -> Response {
    host.send(BATCH, "", r#"{"operation": "download", "objects": []}"#)
}

fn batch_reply(href: &str) -> String {
    let download = json!({"href": href, "header": {"Authorization": format!("Bearer {FRESH}")}});
    json!({"objects": [{"oid": "a".repeat(64), "size": 1, "actions": {"download": download}}]}).to_string()
}

/// Each host gives a token at `/token`, and sends a client without one to `login`.
fn registries(entries: &[(&str, &str)], login: &'static str) -> Inspected {
    Inspected::several(entries, move |request| match request.header("authorization") {
        _ if request.path() == "/token" => Response::ok(json!({"token": FRESH}).to_string()),
        Some(token) if token.contains(FRESH) => Response::ok("pulled"),
        _ => Response::new(401, "")
            .with("WWW-Authenticate", &format!("Bearer realm=\"https://{login}/token\",service=\"lab\"")),
    })
}

/// Gives the field that brings the token back.
fn log_in(host: &Inspected, login: &'static str) -> String {
    let reply = host.ask_at(login, "GET /token", "");
    assert!(!reply.text().contains(FRESH), "{reply:?}");
    format!("Authorization: Bearer {}\r\n", reply.json()["token"].as_str().unwrap())
}

/// The host and the path of each request that brought the real token.
fn opened_at(host: &Inspected) -> Vec<String> {
    let requests = host.origin.requests().into_iter();
    let opened = requests.filter(|request| request.fields.iter().any(|(_, value)| value.contains(FRESH)));
    opened
        .map(|request| request.header("host").unwrap().split(':').next().unwrap().to_owned() + request.path())
        .collect()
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

#[test]
fn a_login_is_sealed_under_any_name_and_media_type() {
    let host = Inspected::several(&[(HOST, REGISTRY)], |request| {
        let media_type = if request.target.ends_with("?plain") { "text/plain" } else { "application/json" };
        Response::ok(json!({"access_token": FRESH, "id_token": FRESH}).to_string())
            .with("Content-Type", media_type)
    });
    for path in ["/jwt/auth", "/jwt/auth.json", "/jwt/%61uth", "/jwt/AUTH;a", "/oauth2/exchange"] {
        for query in ["", "?plain"] {
            let reply = host.ask(&format!("GET {path}{query}"), "");
            assert!(
                reply.text().contains("outgate-sealed.") && !reply.text().contains(FRESH),
                "{path}{query}"
            );
        }
    }
}

#[test]
fn a_file_beside_a_registry_passes_as_it_is() {
    const FILE: &str = r#"{ "eos_token": "</s>" }"#;
    let host = Inspected::several(&[(HOST, REGISTRY)], |request| match request.path() {
        "/config" => Response::ok(FILE).with("Content-Type", "application/json"),
        path => Response::ok(noise(path[1..].parse().unwrap())),
    });
    assert_eq!(host.ask("GET /config", "").text(), FILE);
    for length in [100, 5 << 20] {
        assert!(host.ask(&format!("GET /{length}"), "").body == noise(length));
    }
}

#[test]
fn a_login_that_cannot_be_read_whole_does_not_pass() {
    let host = Inspected::several(&[(HOST, REGISTRY)], |request| match request.path() {
        "/form/token" => Response::ok(format!("token={FRESH}")),
        "/part/token" => Response::new(206, FRESH).with("Content-Range", "bytes 10-19/22"),
        _ => Response::ok(json!({"token": FRESH}).to_string()),
    });
    for line in ["GET /form/token", "GET /part/token"] {
        assert!(!host.ask(line, "").assert_status(502).text().contains(FRESH));
    }
    assert!(host.ask("GET /token", "Range: bytes=10-\r\n").text().contains("outgate-sealed."));
    assert_eq!(host.received("range"), [""; 0]);
}

#[test]
fn one_tenants_token_does_not_open_at_another_even_if_that_names_its_login() {
    for neighbour in [OTHER_TENANT, "profile: oci", "profile: oci, strict: true"] {
        let host = registries(&[(HOST, REGISTRY), (NEIGHBOUR, neighbour)], HOST);
        let token = log_in(&host, HOST);
        host.ask_at(NEIGHBOUR, "GET /v2/", "").assert_status(401);
        host.ask_at(NEIGHBOUR, MANIFEST, &token).assert_refused(403, "FOREIGN_CREDENTIAL");
        host.ask_at(NEIGHBOUR, "GET /v2/", &token).assert_status(401);
        host.ask(MANIFEST, &token).assert_status(200);
        assert_eq!(opened_at(&host), [format!("{HOST}/v2/a/manifests/1")]);
    }
}

#[test]
fn a_login_at_another_domain_serves_the_registry_that_has_named_it() {
    for keys in [&format!("{REGISTRY}, strict: true"), "profile: oci, strict: true"] {
        let host = registries(&[(HOST, keys), (LOGIN, keys)], LOGIN);
        let token = log_in(&host, LOGIN);
        host.ask(MANIFEST, &token).assert_refused(403, "FOREIGN_CREDENTIAL");
        host.ask("GET /v2/", "").assert_status(401);
        assert_eq!(host.ask(MANIFEST, &token).text(), "pulled");
        assert_eq!(opened_at(&host), [format!("{HOST}/v2/a/manifests/1")]);
    }
}

#[test]
fn an_lfs_reply_that_cannot_be_read_does_not_pass() {
    let whole = batch_reply("/store/a");
    for entry in [FORGE, "profile: github, strict: true"] {
        let answered_with = |body: String| {
            ask_for_a_batch(&Inspected::several(&[(HOST, entry)], move |_| Response::ok(body.clone())))
        };
        for (body, status) in [
            (whole.clone(), 200),
            (whole.replace("\"size\":1", &format!("\"size\":{}", "9".repeat(400))), 502),
            (format!("{whole} and more"), 502),
            (whole.clone() + &" ".repeat(4 << 20), 502),
            (batch_reply("https://[no host"), 502),
        ] {
            assert!(!answered_with(body).assert_status(status).text().contains(FRESH));
        }
    }
}

#[test]
fn an_lfs_token_opens_only_at_the_host_and_the_path_of_its_transfer() {
    for store in ["requests: ['GET /**']", "profile: github, strict: true"] {
        let entries = [(HOST, &*format!("{FORGE}, requests: ['GET /**']")), (NEIGHBOUR, store)];
        let host = Inspected::several(&entries, |_| {
            Response::ok(batch_reply(&format!("https://{NEIGHBOUR}/store/%7Ea")))
        });
        let reply = ask_for_a_batch(&host);
        assert!(!reply.text().contains(FRESH), "{reply:?}");
        let sealed = &reply.json()["objects"][0]["actions"]["download"]["header"]["Authorization"];
        let token = format!("Authorization: {}\r\n", sealed.as_str().unwrap());

        for (at, line) in [(HOST, "GET /store/~a"), (NEIGHBOUR, "GET /store/b"), (NEIGHBOUR, "GET /store/~a")]
        {
            host.ask_at(at, line, &token).assert_status(200);
        }
        assert_eq!(opened_at(&host), [format!("{NEIGHBOUR}/store/~a")]);
    }
}
