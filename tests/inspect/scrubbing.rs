//! The secret never comes back.

use std::io::Write;
use std::sync::{Arc, Barrier};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use outgate::proxy::inspect::Reply;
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
        Response::ok(body).with("Content-Encoding", coding)
    });
    for coding in ["gzip", "deflate", "GZIP"] {
        let reply = host.ask(&format!("GET /{coding}"), "Accept-Encoding: br, zstd, gzip\r\n");
        assert!(reply.text().ends_with(MASK) && reply.header("content-encoding").is_none(), "{coding}");
        assert_eq!(host.received("accept-encoding"), ["gzip"]);
    }
    for coding in ["br", "zstd", "gzip,gzip"] {
        host.ask(&format!("GET /{coding}"), "Accept-Encoding: br\r\n").assert_refused(502, "UPSTREAM_FAILED");
        assert_eq!(host.received("accept-encoding"), ["identity"]);
    }
}

#[test]
fn a_reply_whose_messages_are_compressed_in_an_unread_framing_is_cut() {
    let host = answering_with(KEYED, |request| {
        let (field, coding) = request.path()[1..].split_once('/').unwrap();
        Response::ok("a message").with("Content-Type", "application/grpc-web+proto").with(field, coding)
    });
    for field in ["grpc-encoding", "connect-content-encoding"] {
        host.ask(&format!("GET /{field}/identity"), "").assert_status(200);
        host.ask(&format!("GET /{field}/gzip"), "").assert_refused(502, "UPSTREAM_FAILED");
    }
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
    let (mut reply, mut fields, mut out) = (Reply::default(), Headers::default(), Vec::new());
    secrets.iter().for_each(|secret| reply.hide(secret, "#"));
    fields.push(field.0, field.1.as_bytes());
    reply.head(&mut ResponseHead::new(200, "OK", fields), Framing::Chunked).unwrap();
    for length in lengths.iter().copied().chain([usize::MAX]) {
        let mut piece = body.split_off(..length.min(body.len())).unwrap();
        while !piece.is_empty() {
            reply.piece(&mut piece, &mut |bytes| out.extend_from_slice(bytes)).unwrap();
        }
    }
    reply.end(&mut |bytes| out.extend_from_slice(bytes)).unwrap();
    out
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
