//! A path that a request rule allows lies inside that rule, however an origin decodes and resolves it.
#![no_main]

use std::sync::LazyLock;

use outgate::policy::Rule;
use outgate::policy::inspect::{Inspection, Request, Sourced, Spec};
use outgate::wire::http::RequestHead;
use percent_encoding::percent_decode;
use url::Url;

static INSPECTION: LazyLock<Inspection> = LazyLock::new(|| {
    let line = |text: &str| Sourced { text: text.into(), source: text.into() };
    let spec = Spec { requests: Some(vec![line("GET /a/*/b"), line("GET /o/**")]), ..Spec::default() };
    let (host, _) = Rule::parse("api.test", "host".into()).unwrap();
    Inspection::new(host, spec).unwrap_or_else(|_| panic!("the rules are valid"))
});

libfuzzer_sys::fuzz_target!(|target: &str| {
    let wire = format!("GET {target} HTTP/1.1\r\n\r\n");
    let Ok(Some((head, _))) = RequestHead::parse(wire.as_bytes()) else { return };
    let request = Request {
        method: "GET",
        target: &head.target,
        headers: &head.headers,
        has_body: false,
        is_own_link: false,
    };
    if INSPECTION.judge(&request).is_err() {
        return;
    }
    let url = Url::parse(&format!("https://api.test{}", head.target)).unwrap();
    for mut path in [head.target.split('?').next().unwrap().as_bytes().to_vec(), url.path().into()] {
        // Each server in a chain may decode once.
        for _ in 0..3 {
            for (backslashes, parameters) in [(false, false), (false, true), (true, false), (true, true)] {
                let segments = resolve(&path, backslashes, parameters);
                let segments: Vec<&[u8]> = segments.iter().map(Vec::as_slice).collect();
                assert!(
                    matches!(segments[..], [b"a", _, b"b"] | [b"o", ..]),
                    "{target:?} leads to {segments:?}"
                );
            }
            path = percent_decode(&path).collect();
        }
    }
});

/// The segments that a server would serve, if it splits at `backslashes` too and drops `;parameters`.
fn resolve(path: &[u8], backslashes: bool, parameters: bool) -> Vec<Vec<u8>> {
    let mut segments = Vec::new();
    for segment in path.split(|&byte| byte == b'/' || (backslashes && byte == b'\\')) {
        let segment = segment.split(|&byte| parameters && byte == b';').next().unwrap();
        match &*percent_decode(segment).collect::<Vec<_>>() {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            name => segments.push(name.to_vec()),
        }
    }
    segments
}
