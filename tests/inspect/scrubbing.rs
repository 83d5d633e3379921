//! The secret never comes back.

use std::io::Write;
use std::sync::{Arc, Barrier};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::FutureExt;
use outgate::net::http::{self, Body};
use outgate::proxy::inspect::Needles;
use outgate::proxy::inspect::filters::{Filter, Scrub};
use outgate::wire::http::{Framing, Headers, ResponseHead};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::*;
use crate::support::*;

/// The stand-in, made as long as the secret.
const MASK: &str = "outgate-stand-in*";

fn answering_with(keys: &str, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Inspected {
    Inspected::with(keys, |binding| binding.http(respond), |setup| setup)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_quoted_secret_is_replaced_wherever_it_stands_and_that_is_on_record() {
    let host = answering_with(KEYED, |request| match request.path() {
        "/quiet" => Response::ok("nothing"),
        _ => Response { phrase: format!("Not {SECRET}"), ..Response::new(401, format!("bad key {SECRET}.")) }
            .with("X-Got", request.header("x-api-key").unwrap())
            .with(SECRET, "as a name"),
    });
    let reply = host.ask("GET /", "");
    assert_eq!((reply.text(), reply.header("x-got")), (format!("bad key {MASK}."), Some(STAND_IN)));
    assert!(!reply.head().contains(SECRET), "{}", reply.head());
    host.ask("GET /quiet", "");
    let closes = host.proxy.await_records(4, json!({"event": "close"}));
    assert_eq!(closes.iter().filter(|close| close["scrubbed"] == true).count(), 1);
    assert!(!host.proxy.log_text().contains(SECRET));
}

#[test]
fn so_is_the_form_that_outgate_gave_it_and_its_quotation_in_json_or_a_url() {
    const ODD: &str = "made/up+key=\"1\"";
    let echo = |request: &Request| {
        let quoted = json!(ODD).to_string();
        let others = r#"made%2Fup%2Bkey%3D%221%22 made/up%2bkey%3d%221%22
                        made/up+key\u003d\"1\" made/up\u002Bkey=\u00221\u0022"#;
        Response::ok(format!(
            "{} {quoted} {} {others}",
            request.header("authorization").unwrap(),
            quoted.replace('/', "\\/")
        ))
    };
    let host = Inspected::with(
        "credential: {basic: robot, from: {env: ODD}}",
        |binding| binding.http(echo),
        |setup| setup.env("ODD", ODD),
    );
    let text = host.ask("GET /", "").text();
    assert_eq!(text.matches("outgate-stand-i").count(), 7, "{text}");
    assert!(
        !text.contains("made") && !text.contains(&BASE64_STANDARD.encode(format!("robot:{ODD}"))[..20]),
        "{text}"
    );
}

#[test]
fn a_compressed_reply_is_unpacked_or_else_cut() {
    let host = answering_with(KEYED, |request| {
        let (coding, text) = (&request.path()[1..], format!("{}{SECRET}", " ".repeat(5 << 20)));
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        let body = match coding {
            "deflate" => zlib.write_all(text.as_bytes()).and_then(|()| zlib.finish()).unwrap(),
            _ => [gzip(b"one, "), gzip(text.as_bytes())].concat(),
        };
        Response::ok(body)
            .with("Content-Encoding", coding)
            .with("ETag", "\"1\"")
            .with("Accept-Ranges", "bytes")
    });
    for coding in ["gzip", "deflate", "GZIP"] {
        let reply = host.ask(&format!("GET /{coding}"), "Accept-Encoding: br, zstd, gzip\r\n");
        assert!(reply.text().ends_with(MASK) && reply.header("content-encoding").is_none(), "{coding}");
        assert_eq!(host.received("accept-encoding"), ["gzip"]);
        let head = host.open().send(host.head(&format!("HEAD /{coding}"), "")).reply_head();
        for reply in [reply, head] {
            let fields = ["etag", "accept-ranges", "content-encoding", "content-length"]
                .map(|name| reply.header(name));
            assert_eq!(fields, [Some("W/\"1\""), None, None, None]);
        }
    }
    for coding in ["br", "zstd", "gzip,gzip"] {
        host.ask(&format!("GET /{coding}"), "Accept-Encoding: br\r\n").assert_refused(502, "UPSTREAM_FAILED");
        assert_eq!(host.received("accept-encoding"), ["identity"]);
    }
}

#[test]
fn compressed_messages_are_unpacked_and_searched_or_else_cut() {
    let envelope =
        |flags: u8, payload: &[u8]| [&[flags][..], &(payload.len() as u32).to_be_bytes(), payload].concat();
    let host = answering_with(KEYED, move |request| {
        let [field, coding, media_type] = request.path()[1..].split('/').collect::<Vec<_>>()[..] else {
            unreachable!()
        };
        let body = [
            envelope(1, &gzip(SECRET.as_bytes())),
            envelope(0, SECRET.as_bytes()),
            envelope(0x81, &gzip(b"end")),
        ];
        Response::ok(body.concat())
            .with("Content-Type", &format!("application/{media_type}"))
            .with(field, coding)
    });
    let plain = [envelope(0, MASK.as_bytes()), envelope(0, MASK.as_bytes()), envelope(0x80, b"end")].concat();
    for path in [
        "grpc-encoding/gzip/grpc",
        "grpc-encoding/gzip/grpc-web+proto",
        "connect-content-encoding/gzip/connect+json",
    ] {
        let reply = host.ask(&format!("GET /{path}"), "");
        assert_eq!((&reply.body, reply.header("grpc-encoding")), (&plain, None), "{path}");
    }
    let reply = host.ask("GET /grpc-encoding/gzip/grpc-web-text", "");
    assert!(reply.assert_refused(502, "UPSTREAM_FAILED").text().contains("cannot check"));

    let mut client = host.open();
    client.send(host.head("GET /grpc-encoding/snappy/grpc", "Connection: close\r\n"));
    host.proxy.await_records(2, json!({"event": "close", "reason": "UPSTREAM_FAILED"}));
}

/// Serves ranges of a text that has the secret, as a file server does.
fn serving_ranges(request: &Request) -> Response {
    let text = format!("{0}{SECRET}{0}", "0123456789".repeat(4));
    let asked = request.header("range").or(request.header("request-range"));
    let Some((first, last)) = asked.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) else {
        return Response::ok(text);
    };
    let end = text.len() - 1;
    let (first, last) = match (first.parse::<usize>(), last.parse::<usize>()) {
        (Ok(first), last) => (first, last.map_or(end, |last| last.min(end))),
        (Err(_), length) => (text.len().saturating_sub(length.unwrap()), end),
    };
    if first > end {
        return Response::new(416, "").with("Content-Range", &format!("bytes */{}", text.len()));
    }
    let last = if request.path() == "/stingy" { last.min(first + 40) } else { last };
    Response::new(206, &text[first..=last])
        .with("Content-Range", &format!("bytes {first}-{last}/{}", text.len()))
}

#[test]
fn no_range_gives_a_part_of_the_secret_and_each_gives_the_right_bytes() {
    let host = answering_with(KEYED, serving_ranges);
    let whole = host.ask("GET /", "").text();
    let total = whole.len();
    let mut client = host.open();
    let mut ask = |path: &str, range: &str| {
        client.exchange(host.head(&format!("GET {path}"), &format!("Range: bytes={range}\r\n")))
    };
    for first in (0..total).step_by(3) {
        let last = (first + 4).min(total - 1);
        for (range, last) in [
            (format!("{first}-{}", first + 4), last),
            (format!("{first}-"), total - 1),
            (format!("-{}", total - first), total - 1),
        ] {
            let reply = ask("/", &range);
            assert_eq!(reply.assert_status(206).text(), whole[first..=last], "{range}");
            assert_eq!(reply.header("content-range").unwrap(), format!("bytes {first}-{last}/{total}"));
        }
    }
    for first in [total, total + 100] {
        let reply = ask("/", &format!("{first}-"));
        assert_eq!(reply.assert_status(416).header("content-range").unwrap(), format!("bytes */{total}"));
    }
    assert_eq!(ask("/", "0-45,46-90").assert_status(200).text(), whole);
    // This origin ends its part within the secret.
    assert_eq!(ask("/stingy", "25-").assert_status(206).text(), whole[25..32]);
    host.ask("PUT /", "Range: bytes=40-45\r\n").assert_refused(502, "UPSTREAM_FAILED");
    assert_eq!(host.received("range"), ["bytes=40-45"]);
    host.ask("GET /", "Request-Range: bytes=0-45\r\n").assert_refused(502, "UPSTREAM_FAILED");
}

#[test]
fn a_stream_is_held_back_only_where_the_secret_may_have_begun() {
    let turns = Arc::new(Barrier::new(2));
    let origin_turns = turns.clone();
    let serve = move |mut conn: Conn| {
        conn.request();
        conn.send(format!("HTTP/1.1 200 OK\r\nContent-Length: 28\r\n\r\nfirst {}", &SECRET[..9]));
        origin_turns.wait();
        conn.send(format!("{} last", &SECRET[9..]));
    };
    let host = Inspected::with(KEYED, |binding| binding.raw(serve), |setup| setup);
    let mut client = host.open();
    client.send(host.head("GET /", "")).reply_head();
    assert_eq!(client.receive(6), b"first ");
    turns.wait();
    assert_eq!(client.receive(22), format!("{MASK} last").as_bytes());
}

#[test]
fn a_websocket_is_searched_across_its_frames_and_may_not_be_compressed() {
    let frames = |secret: &str| {
        [
            &[0x01, 9],
            &secret.as_bytes()[..9],
            &[0x89, 17],
            secret.as_bytes(),
            &[0x80, 9],
            &secret.as_bytes()[9..],
            b"c",
        ]
        .concat()
    };
    let serve = move |mut conn: Conn| {
        conn.request();
        conn.send("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
            .send(frames(SECRET))
            .receive(1);
        conn.send([0xc1, 1, 0]).rest();
    };
    let host = Inspected::with(KEYED, |binding| binding.raw(serve), |setup| setup);
    let mut client = host.open_http1();
    let upgrade =
        "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n";
    client.send(host.head("GET /", upgrade)).reply_head().assert_status(101);
    assert_eq!(client.receive(frames(MASK).len()), frames(MASK));
    assert_eq!(client.send("?").rest(), b"");
    assert!(!String::from_utf8_lossy(&host.origin.received()).contains("deflate"));
    host.proxy.record(json!({"event": "close", "reason": "UPSTREAM_FAILED", "scrubbed": true}));
}

/// What a client gets of `body`, if it comes in pieces of these lengths.
fn scrubbed(secrets: &[String], field: (&str, &str), mut body: &[u8], lengths: &[usize]) -> Vec<u8> {
    let mut fields = Headers::default();
    fields.push(field.0, field.1.as_bytes());
    let mut response =
        http::Response { head: ResponseHead::new(200, "OK", fields), body: Body::buffered("".into()) };
    response.body.framing = Framing::Chunked;
    let lengths = lengths.iter().copied().chain([usize::MAX]);
    let pieces: Vec<_> = lengths.map(|length| body.split_off(..length.min(body.len())).unwrap()).collect();
    pieces.iter().rev().for_each(|piece| response.body.put_back(piece.to_vec().into()));

    let needles = secrets.iter().fold(Needles::default(), |needles, secret| needles.with(secret));
    let scrub = Box::new(Scrub::new(needles.into(), "#", Arc::default()));
    scrub.apply(&mut response).now_or_never().unwrap().unwrap();
    response.body.whole(usize::MAX).now_or_never().unwrap().unwrap().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    /// With two letters, secrets overlap themselves and each other all the time.
    #[test]
    fn every_way_of_splitting_a_reply_gives_the_same_result(
        secrets in prop::collection::vec("[ab]{2,9}", 1..3),
        body in "[ab]{0,80}",
        lengths in prop::collection::vec(0..7_usize, 0..60),
    ) {
        let whole = scrubbed(&secrets, ("a", ""), body.as_bytes(), &[]);
        prop_assert_eq!(whole.len(), body.len());
        prop_assert!(secrets.iter().all(|secret| !String::from_utf8_lossy(&whole).contains(secret)));
        prop_assert_eq!(secrets.iter().any(|secret| body.contains(secret)), whole != body.as_bytes());

        prop_assert_eq!(&scrubbed(&secrets, ("a", ""), body.as_bytes(), &lengths), &whole);
        prop_assert_eq!(&scrubbed(&secrets, ("a", ""), body.as_bytes(), &[1; 80]), &whole);
        prop_assert_eq!(&scrubbed(&secrets, ("content-encoding", "gzip"), &gzip(body.as_bytes()), &lengths), &whole);
        let framed = |message: &[u8]| [&[0, 0, 0, 0, message.len() as u8], message].concat().repeat(2);
        prop_assert_eq!(scrubbed(&secrets, ("content-type", "application/grpc"), &framed(body.as_bytes()), &lengths), framed(&whole));
    }
}
