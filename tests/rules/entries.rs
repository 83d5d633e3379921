//! `inspect` entries as pure values: what they allow, what they refuse to load, and how they describe themselves.

use std::time::Duration;

use outgate::policy::Denial;
use outgate::policy::inspect::{
    CredentialSpec, Form, GitSpec, Inspection, Request, Ruling, Source, Sourced, Spec,
};
use outgate::wire::Reason;
use outgate::wire::git::Access;
use outgate::wire::http::Headers;
use serde_json::json;

use crate::fixture::rule;

const UNREADABLE_GIT: &str = "This git request is malformed or too large to judge.";
const NO_RULE: &str = "No rule allows this method and path on this host.";
const AMBIGUOUS_PATH: &str = "The path has a dot segment, or an encoding that servers read differently.";
const METHOD: &str = "TRACE, TRACK and CONNECT are never passed on to this host.";
const BODY_ON_READ: &str = "A GET or HEAD request to this host may not have a body.";
const METHOD_OVERRIDE: &str = "The request overrides its own method, in a header field or its query.";
const TARGET_OVERRIDE: &str = "The request overrides its own path or host in a header field.";
const WEB_SOCKET: &str = "No rule allows a WebSocket at this path.";

fn line(text: &str) -> Sourced {
    Sourced { text: text.into(), source: text.into() }
}

fn lines(texts: &[&str]) -> Vec<Sourced> {
    texts.iter().copied().map(line).collect()
}

fn requests(texts: &[&str]) -> Spec {
    Spec { requests: Some(lines(texts)), ..Spec::default() }
}

fn profile(name: &str) -> Spec {
    Spec { profile: Some(line(name)), ..Spec::default() }
}

fn git(fetch: &[&str], push: &[&str], protect: &[&str]) -> Spec {
    let git =
        GitSpec { fetch: lines(fetch), push: lines(push), protect: lines(protect), ..GitSpec::default() };
    Spec { git: Some(git), ..Spec::default() }
}

/// `spec` with a credential from the variable `KEY`, after `edit`.
fn brokered(spec: Spec, edit: impl FnOnce(&mut CredentialSpec)) -> Spec {
    let mut credential =
        CredentialSpec { from: Some(Source::Env("KEY".into())), ..CredentialSpec::default() };
    edit(&mut credential);
    Spec { credential: Some(credential), ..spec }
}

fn entry(spec: Spec) -> Inspection {
    Inspection::new(rule("api.test"), spec).unwrap()
}

/// Judges `METHOD TARGET`, followed by fields and perhaps `body`, a line each.
fn judge(entry: &Inspection, request: &str) -> Result<String, Denial> {
    let (method, target) = request.lines().next().unwrap().split_once(' ').unwrap();
    let mut headers = Headers::default();
    for (name, value) in request.lines().skip(1).filter_map(|field| field.split_once(':')) {
        headers.push(name, value.trim().as_bytes());
    }
    let request = Request {
        method,
        target,
        headers: &headers,
        has_body: request.ends_with("\nbody"),
        is_own_link: false,
    };
    Ok(match entry.judge(&request)? {
        Ruling::Allowed { rule, websocket, only_reads } => {
            format!(
                "{rule}{}{}",
                if websocket { ", websocket" } else { "" },
                if only_reads { ", reads" } else { "" }
            )
        }
        Ruling::Git { endpoint, .. } => format!("git {}", endpoint.repository),
        Ruling::Graphql(_) => "graphql".into(),
    })
}

#[test]
fn a_request_needs_a_rule_and_may_not_disguise_itself() {
    let entry = entry(Spec { git: git(&["*/*"], &[], &[]).git, ..requests(&["get,HEAD /a/*", "* /b"]) });
    for (request, expected) in [
        ("GET /a/x?q", Ok("get,HEAD /a/*, reads")),
        ("HEAD /a/x", Ok("get,HEAD /a/*, reads")),
        ("GET /a/x\nUpgrade: websocket", Ok("get,HEAD /a/*, websocket")),
        ("PUT /b\nUpgrade: websocket\nbody", Ok("* /b")),
        ("POST /acme/app.git/git-upload-pack", Ok("git acme/app")),
        ("POST /acme/app.git/git-upload-pack?x", Err(Denial::request(UNREADABLE_GIT))),
        ("POST /a/x", Err(Denial::request(NO_RULE))),
        ("GET /c", Err(Denial::request(NO_RULE))),
        ("GET /a/..", Err(Denial::request(AMBIGUOUS_PATH))),
        ("trace /b", Err(Denial::request(METHOD))),
        ("TRACK /b", Err(Denial::request(METHOD))),
        ("CONNECT /b", Err(Denial::request(METHOD))),
        ("GET /b\nbody", Err(Denial::request(BODY_ON_READ))),
        ("GET /b\nX_HTTP_Method: PUT", Err(Denial::request(METHOD_OVERRIDE))),
        ("GET /b?+.method[]=PUT", Err(Denial::request(METHOD_OVERRIDE))),
        ("GET /b?x-http-method=PUT", Err(Denial::request(METHOD_OVERRIDE))),
        ("GET /b\nX-Original-URL: /c", Err(Denial::request(TARGET_OVERRIDE))),
    ] {
        assert_eq!(judge(&entry, request), expected.map(String::from), "{request}");
    }
}

#[test]
fn a_profile_gives_downloads_under_its_base_but_no_websocket() {
    let entry = entry(Spec { base: Some("/mirror/".into()), ..profile(" GitHub ") });
    assert_eq!(judge(&entry, "GET /mirror/a").as_deref(), Ok(" GitHub , reads"));
    assert_eq!(judge(&entry, "GET /mirror/a\nUpgrade: websocket"), Err(Denial::request(WEB_SOCKET)));
    assert_eq!(judge(&entry, "GET /a"), Err(Denial::request(NO_RULE)));
    assert_eq!(json!(entry)["git"]["fetch"], json!(["mirror/*/*", "mirror/*"]));

    let narrowed = self::entry(Spec { git: git(&["acme/app"], &[], &[]).git, ..profile("github") });
    assert_eq!(json!(narrowed)["git"]["fetch"], json!(["acme/app"]));
    assert_eq!(json!(self::entry(profile("npm")))["git"], json!(null));
}

#[test]
fn only_the_stand_in_may_stand_where_a_key_could() {
    let entry = entry(brokered(Spec::default(), |credential| {
        credential.header = Some("X-Own".into());
        credential.value = Some("k={secret};".into());
        credential.stand_in = Some("fake".into());
    }));
    let own = [
        "/?key=&token=fake&other=real",
        "/\nX-Own: k=fake;\nX-Other: real\nSec-WebSocket-Protocol: chat",
        "/\nAuthorization: fake\nX-Api-Key:\nApi-Key: Bearer  fake",
        "/\nAuthorization: Basic dTpmYWtl", // u:fake
        "/\nAuthorization: basic ZmFrZTo=", // fake:
    ];
    let foreign = [
        "/?api.key=real",
        "/\nX-Own: k=real;",
        "/\nX_Api_Key: real",
        "/\nAuthorization: Bearer real",
        "/\nAuthorization: Digest dTpmYWtl",
        "/\nAuthorization: Basic ZmFrZTpyZWFs", // fake:real
        "/\nAuthorization: Basic cmVhbDo=",     // real:
        "/\nSec-WebSocket-Protocol: chat, insecure-API-key.real",
        "/\nSec-WebSocket-Protocol: bearer.real",
    ];
    for request in own {
        assert!(judge(&entry, &format!("GET {request}")).is_ok(), "{request}");
    }
    for request in foreign {
        let denial = judge(&entry, &format!("GET {request}")).unwrap_err();
        assert_eq!(denial.reason, Reason::ForeignCredential, "{request}");
        assert!(denial.detail.contains("stand-in"));
    }
}

#[test]
fn a_credential_takes_its_form_from_its_keys_or_else_its_profile() {
    let template = |before: &str| Form::Template { before: before.into(), after: String::new() };
    let basic = |user: &str| Form::Basic { user: user.into() };
    for (spec, header, form) in [
        (profile("anthropic"), "x-api-key", template("")),
        (brokered(Spec::default(), |_| {}), "authorization", template("Bearer ")),
        (brokered(profile("pypi"), |_| {}), "authorization", basic("__token__")),
        (brokered(profile("pypi"), |it| it.basic = Some("me".into())), "authorization", basic("me")),
        (brokered(profile("pypi"), |it| it.header = Some("x-k".into())), "x-k", template("")),
        (
            brokered(profile("pypi"), |it| it.value = Some("t {secret}".into())),
            "authorization",
            template("t "),
        ),
    ] {
        let credential = entry(spec).credential.unwrap();
        assert_eq!((credential.header.as_str(), credential.form), (header, form));
    }
    assert!(entry(profile("pypi")).credential.is_none());
}

#[test]
fn git_rules_name_repositories_and_branches() {
    let entry = entry(git(&["Acme/*"], &["/acme/app.git/"], &["Main", "release/*", "refs/tags/*"]));
    let headers = Headers::default();
    let request = Request {
        method: "POST",
        target: "/a/git-receive-pack",
        headers: &headers,
        has_body: true,
        is_own_link: false,
    };
    let Ok(Ruling::Git { rules, .. }) = entry.judge(&request) else { panic!("not a git request") };
    let allowing = |repository, access| rules.allowing(repository, access).map(|rule| &**rule);
    assert_eq!(allowing("acme/lib", Access::Fetch), Some("Acme/*"));
    assert_eq!(allowing("acme/app", Access::Push), Some("/acme/app.git/"));
    assert_eq!((allowing("acme/lib", Access::Push), allowing("other/app", Access::Fetch)), (None, None));
    let protecting = |name: &str| rules.protecting(name.as_bytes()).map(|rule| &**rule);
    assert_eq!(protecting("refs/heads/MAIN"), Some("Main"));
    assert_eq!((protecting("refs/tags/v1"), protecting("refs/heads/v1")), (Some("refs/tags/*"), None));
}

#[test]
fn a_faulty_entry_names_the_key_at_fault() {
    let credential = |edit: fn(&mut CredentialSpec)| brokered(Spec::default(), edit);
    for (spec, start) in [
        (requests(&["/a"]), "requests: a request rule is"),
        (requests(&["GET https://a.test/"]), "requests: write the path alone"),
        (requests(&["GET /a?b"]), "requests: a rule matches the path without"),
        (requests(&["GET /a**"]), "requests: '**' must be a whole segment"),
        (requests(&["GET /%2A"]), "requests: '%2A' would read"),
        (requests(&["GET /{id}"]), "requests: '{' is not a wildcard"),
        (requests(&["GOT /a"]), "requests: \"GOT\" is not"),
        (requests(&["TRACE /a"]), "requests: TRACE is never"),
        (profile("nmp"), "profile: there is no"),
        (Spec { base: Some("/a".into()), ..Spec::default() }, "base: "),
        (git(&["/"], &[], &[]), "git.fetch: "),
        (git(&["git@a.test:b"], &[], &[]), "git.fetch: "),
        (git(&[], &["a//b"], &[]), "git.push: "),
        (git(&[], &["a"], &["ma in"]), "git.protect: "),
        (git(&[], &["a"], &["ma\u{1}in"]), "git.protect: "),
        (git(&[], &["a"], &["a/"]), "git.protect: "),
        (git(&[], &["a"], &[".a"]), "git.protect: "),
        (credential(|it| it.header = Some("a b".into())), "credential.header: "),
        (credential(|it| it.header = Some(String::new())), "credential.header: "),
        (credential(|it| it.header = Some("Host".into())), "credential.header: "),
        (credential(|it| it.stand_in = Some(String::new())), "credential.stand_in: "),
        (credential(|it| it.stand_in = Some("a b".into())), "credential.stand_in: "),
        (credential(|it| it.variable = Some("1A".into())), "credential.variable: "),
        (credential(|it| it.timeout = Some(Duration::ZERO)), "credential.timeout: it must"),
        (credential(|it| it.timeout = Some(Duration::from_secs(1))), "credential.timeout: only"),
        (credential(|it| it.basic = Some("a:b".into())), "credential.basic: "),
        (credential(|it| it.basic = Some("a\n".into())), "credential.basic: "),
        (credential(|it| it.value = Some("{secret}\r\nA: b".into())), "credential.value: "),
        (credential(|it| it.value = Some("{secret}{secret}".into())), "credential.value: "),
        (credential(|it| it.from = Some(Source::Env("A-B".into()))), "credential.from: "),
        (credential(|it| it.from = Some(Source::File("".into()))), "credential.from: "),
        (credential(|it| it.from = Some(Source::Command(Vec::new()))), "credential.from: "),
    ] {
        let problems = Inspection::new(rule("api.test"), spec).map(drop).expect_err(start);
        assert!(problems.len() == 1 && problems[0].to_string().starts_with(start), "{start}: {problems:?}");
    }
    assert!(Inspection::new(rule("*.test"), credential(|_| {})).is_err());
    assert!(Inspection::new(rule("api.test raw"), Spec::default()).is_err());
}

#[test]
fn an_entry_describes_itself_without_a_commands_arguments() {
    let command = Source::Command(vec!["mint".into(), "canary".into()]);
    assert_eq!(format!("{command} {command:?}"), "the command mint the command mint");
    let described = json!(entry(brokered(git(&[], &["a/b"], &["main"]), |it| it.from = Some(command))));
    assert_eq!(described["credential"]["from"], json!({"command": ["mint"]}));
    assert_eq!(
        (&described["git"]["push"], &described["git"]["protect"]),
        (&json!(["a/b"]), &json!(["main"]))
    );
    entry(brokered(Spec::default(), |it| it.from = Some(Source::File("key".into()))));
}

#[test]
fn exposure_says_what_can_leave() {
    let (urls, own) = ("the URLs and header fields", "any of this under the sandbox's own");
    let websocket = "WebSocket messages, if the origin accepts one at GET /a";
    for (spec, kind, uploads, ways) in [
        (Spec::default(), "inspected, every request allowed", true, &["anything", own][..]),
        (requests(&[]), "limited by request", false, &[]),
        (requests(&["GET /a", "HEAD /b"]), "limited by request", false, &[websocket, urls, own]),
        (requests(&["PUT /a"]), "limited by request", true, &["the bodies of PUT /a", urls, own]),
        (profile("npm"), "limited by request", false, &["the bodies of POST", urls, own]),
        (
            profile("anthropic"),
            "limited by request, brokered",
            true,
            &["the bodies of", urls, "what a prompt"],
        ),
        (
            git(&["a"], &[], &[]),
            "limited by request",
            false,
            &["the negotiation of a fetch from a", urls, own],
        ),
        (git(&[], &["a"], &[]), "limited by request", true, &["whatever is pushed to a", urls, own]),
    ] {
        let exposure = entry(spec).exposure();
        assert_eq!(
            (exposure.kind(), exposure.takes_uploads, exposure.can_leave.len()),
            (kind, uploads, ways.len())
        );
        assert!(
            exposure.can_leave.iter().zip(ways).all(|(way, start)| way.starts_with(start)),
            "{exposure:?}"
        );
    }
    assert_eq!(entry(git(&[], &["a"], &[])).exposure().allows, ["git push a"]);
    assert_eq!(entry(git(&[], &["a"], &["main"])).exposure().allows, ["git push a (not to main)"]);
}

#[test]
fn a_request_under_way_outlasts_a_reload_only_if_no_body_could_be_refused() {
    let headers = Headers::default();
    let upheld = |request: &str, old: &Spec, new: Option<&Spec>| {
        let (method, target) = request.split_once(' ').unwrap();
        let request = Request { method, target, headers: &headers, has_body: false, is_own_link: false };
        let outcome = entry(old.clone()).upheld_by(new.cloned().map(entry).as_ref(), &request);
        assert!(matches!(outcome, Ok(()) | Err(Reason::RequestNotAllowed)), "{outcome:?}");
        outcome.is_ok()
    };
    let (open, keyed) = (Spec::default(), brokered(Spec::default(), |_| {}));
    assert!(upheld("GET /", &open, None) && upheld("GET /", &open, Some(&keyed)));
    assert!(upheld("GET /", &keyed, Some(&keyed)) && !upheld("GET /", &keyed, None));
    assert!(!upheld("GET /", &keyed, Some(&brokered(Spec::default(), |it| it.header = Some("x-k".into())))));
    assert!(!upheld("GET /", &open, Some(&requests(&["GET /a"]))));

    let (fetch, push, both) = (git(&["a"], &[], &[]), git(&[], &["a"], &[]), git(&["a"], &["a"], &[]));
    let (main, next) = (git(&["a"], &["a"], &["main"]), git(&["a"], &["a"], &["next"]));
    let no_lfs =
        Spec { git: both.git.clone().map(|git| GitSpec { lfs: Some(false), ..git }), ..open.clone() };
    let batch = "POST /a/info/lfs/objects/batch";
    for (request, old, keeping, ending) in [
        ("GET /a/info/refs?service=git-receive-pack", &both, &push, [&fetch].as_slice()),
        ("POST /a/git-upload-pack", &both, &fetch, &[&push]),
        ("POST /a/git-receive-pack", &main, &main, &[&fetch, &next]),
        ("POST /a/git-receive-pack", &open, &push, &[&main]),
        ("GET /a/info/lfs/locks", &both, &fetch, &[&push, &no_lfs]),
        (batch, &both, &both, &[&fetch, &push, &no_lfs]),
        (batch, &fetch, &fetch, &[&push]),
        (batch, &open, &both, &[&fetch]),
    ] {
        assert!(upheld(request, old, Some(keeping)), "{request}");
        for (index, new) in ending.iter().enumerate() {
            assert!(!upheld(request, old, Some(new)), "{request}, change {index}");
        }
    }
}
