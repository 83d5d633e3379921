//! What a tunnel carries must be for the host that it was opened to.

use crate::fixtures::*;

const ACCESS_DENIED: u8 = 49;
const DECODE_ERROR: u8 = 50;
const MISSING_EXTENSION: u8 = 109;
const UNRECOGNIZED_NAME: u8 = 112;
const ENCRYPTED_CLIENT_HELLO: u16 = 0xfe0d;

#[test]
fn a_hello_for_another_name_never_reaches_the_origin() {
    let (refusal, mut tunnel) = refuse(&Hello::new(NO).bytes());
    assert_has(&refusal, json!({"reason": "SNI_MISMATCH", "host": OK, "offered": NO}));
    assert_eq!(tunnel.alert(), UNRECOGNIZED_NAME);
}

#[test]
fn a_hello_without_a_name_is_refused() {
    let (refusal, mut tunnel) = refuse(&Hello::nameless().bytes());
    assert_has(&refusal, json!({"reason": "SNI_MISSING", "offered": null}));
    assert_eq!(tunnel.alert(), MISSING_EXTENSION);
}

#[test]
fn a_hello_with_two_names_is_refused() {
    for hello in
        [Hello::nameless().names(&[OK, NO]), Hello::new(OK).names(&[NO]), Hello::new(NO).names(&[OK])]
    {
        let (_, mut tunnel) = refuse(&hello.bytes());
        assert!([DECODE_ERROR, UNRECOGNIZED_NAME, ACCESS_DENIED].contains(&tunnel.alert()));
    }
}

#[test]
fn an_offered_name_that_is_no_host_stays_out_of_the_log() {
    let (refusal, mut tunnel) = refuse(&Hello::new("ok.example.test\0.no.example.test/CANARY").bytes());
    assert_has(&refusal, json!({"reason": "SNI_MISMATCH", "offered": null}));
    assert_eq!(tunnel.alert(), UNRECOGNIZED_NAME);
}

#[test]
fn a_malformed_hello_is_refused() {
    let (refusal, mut tunnel) = refuse(&Hello::record(&[1, 0, 0, 3, 3, 3, 0]));
    assert_has(&refusal, json!({"reason": "PROTOCOL_NOT_ALLOWED"}));
    assert_eq!(tunnel.alert(), DECODE_ERROR);
}

#[test]
fn a_hello_that_claims_to_be_huge_is_refused_without_waiting_for_it() {
    let (refusal, _) = refuse(&Hello::record(&[1, 0xff, 0xff, 0xff, 3, 3]));
    assert_has(&refusal, json!({"reason": "PROTOCOL_NOT_ALLOWED"}));
}

#[test]
fn other_protocols_need_a_raw_rule() {
    for first in [
        &b"SSH-2.0-client\r\n"[..],
        b"\x05\x01\x00",
        b"PRI * HTTP/3.0\r\n\r\nSM\r\n\r\n",
        b"\x17\x03\x03\0\x01x",
    ] {
        let (refusal, _) = refuse(first);
        assert_eq!(refusal["reason"], "PROTOCOL_NOT_ALLOWED", "for {}", first.escape_ascii());
    }
}

#[test]
fn a_hello_sent_with_the_connect_is_checked_too() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    let mut client = proxy.client();
    let head = format!("CONNECT {} HTTP/1.1\r\n\r\n", origin.authority(OK));
    client.send([head.into_bytes(), Hello::new(NO).bytes()].concat()).connect_reply().assert_status(200);
    assert_eq!(client.alert(), UNRECOGNIZED_NAME);

    live_tunnel(&proxy, &origin).close_write().assert_closed();
    origin.finished(2);
    assert_eq!(origin.received(), hello());
}

#[test]
fn the_name_in_a_hello_is_read_like_any_host() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    for name in ["OK.Example.TEST", "ok.example.test."] {
        proxy.tunnel(&origin.authority(OK)).assert_echoes(Hello::new(name).bytes());
    }
}

#[test]
fn a_long_hello_gets_the_same_verdict_however_it_is_split() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "limits: {requests_per_second: 100000}");
    // As large as one with a post-quantum key share, and with the name last, as Chromium may put it.
    let [good, bad] = [OK, NO].map(|name| Hello::nameless().padding(2000).names(&[name]).message());

    // Every offset outside the padding. The unit tests of the parser take all of them.
    let offsets: Vec<_> =
        (1..good.len()).filter(|at| !(70..good.len() - 30).contains(at) || at % 256 == 0).collect();
    let send = |message: &[u8], at: usize, as_records: bool| {
        let (head, tail) = message.split_at(at);
        let whole = Hello::record(message);
        let pieces = if as_records {
            [head, tail].map(Hello::record)
        } else {
            [whole[..at].into(), whole[at..].into()]
        };
        let mut tunnel = proxy.tunnel(&origin.authority(OK));
        tunnel.send(&pieces[0]);
        let_it_arrive();
        tunnel.send(&pieces[1]);
        (tunnel, pieces.concat())
    };
    let forwarded = in_parallel(2, |mode| {
        let sizes = offsets.iter().map(|&at| {
            assert_eq!(send(&bad, at, mode == 1).0.alert(), UNRECOGNIZED_NAME, "split at {at}");
            let (mut tunnel, sent) = send(&good, at, mode == 1);
            assert!(tunnel.receive(sent.len()) == sent, "split at {at}");
            sent.len()
        });
        sizes.sum::<usize>()
    });
    origin.finished(4 * offsets.len());
    assert_eq!(origin.received().len(), forwarded.iter().sum::<usize>());
}

#[test]
fn a_hello_in_one_byte_records_is_reassembled() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let shred = |name| Hello::new(name).message().chunks(1).flat_map(Hello::record).collect::<Vec<_>>();

    assert_eq!(proxy.tunnel(&origin.authority(OK)).send(shred(NO)).alert(), UNRECOGNIZED_NAME);
    proxy.tunnel(&origin.authority(OK)).assert_echoes(shred(OK));
    origin.finished(2);
    assert_eq!(origin.received(), shred(OK));
}

#[test]
fn an_encrypted_hello_is_judged_by_its_visible_name_and_noted() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    let hello = Hello::new(OK).extension(ENCRYPTED_CLIENT_HELLO, &noise(200));
    proxy.tunnel(&origin.authority(OK)).assert_echoes(hello.bytes());
    assert_has(&proxy.record(json!({"event": "decision"})), json!({"verdict": "allow", "ech": true}));
}

#[test]
fn a_tunnel_to_an_address_takes_a_hello_without_a_name() {
    let origin = Origin::echo();
    let proxy = setup(&policy_for(&[("127.0.0.1", &origin)], "")).start();

    assert_eq!(proxy.tunnel(&origin.authority("127.0.0.1")).send(hello()).alert(), UNRECOGNIZED_NAME);
    proxy.tunnel(&origin.authority("127.0.0.1")).assert_echoes(Hello::nameless().bytes());

    origin.finished(2);
    assert_eq!(origin.received(), Hello::nameless().bytes());
    assert!(proxy.dns.queries().is_empty());
}

#[test]
fn every_request_in_a_plain_tunnel_must_name_its_host() {
    let origin = website();
    let proxy = serve(&origin, "");
    let (ok, no) = (origin.authority(OK), origin.authority(NO));

    let wrong = [
        format!("GET /wrong HTTP/1.1\r\nHost: {no}\r\n\r\n"),
        format!("GET http://{no}/wrong HTTP/1.1\r\nHost: {ok}\r\n\r\n"),
    ];
    for request in &wrong {
        let mut tunnel = proxy.tunnel(&ok);
        tunnel.exchange(format!("GET /right HTTP/1.1\r\nHost: {ok}\r\n\r\n")).assert_status(200);
        tunnel.exchange(request).assert_refused(403, "HOST_MISMATCH");
        proxy.tunnel(&ok).exchange(request).assert_refused(403, "HOST_MISMATCH");
    }
    let twice = format!("GET /wrong HTTP/1.1\r\nHost: {ok}\r\nHost: {no}\r\n\r\n");
    proxy.tunnel(&ok).exchange(twice).assert_refused(400, "REQUEST_INVALID");

    assert_eq!(proxy.records(json!({"reason": "HOST_MISMATCH", "host": OK, "offered": NO})).len(), 4);
    assert_eq!(targets(&origin), ["/right", "/right"]);
    assert_eq!(proxy.dns.names(), [OK]);
}

#[test]
fn a_connect_inside_a_tunnel_is_refused() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");
    let (ok, no) = (origin.authority(OK), origin.authority(NO));

    let inner = format!("CONNECT {no} HTTP/1.1\r\nHost: {ok}\r\n\r\n");
    assert!([400, 403].contains(&proxy.tunnel(&ok).send(inner).connect_reply().status));

    live_tunnel(&proxy, &origin).close_write().assert_closed();
    origin.finished(2);
    assert_eq!(origin.received(), hello());
}

#[test]
fn a_server_that_speaks_first_is_not_heard_without_a_raw_rule() {
    let origin = Origin::raw(|mut conn| drop(conn.send("banner").rest()));
    let proxy = setup(&policy(&origin, "")).start();

    let heard = String::from_utf8(proxy.tunnel(&origin.authority(OK)).rest()).unwrap();
    assert!(
        heard.starts_with("554 ") && heard.contains("--allow-raw") && !heard.contains("banner"),
        "{heard}"
    );
    assert_has(
        &proxy.record(json!({"event": "decision"})),
        json!({"verdict": "deny", "reason": "PROTOCOL_NOT_ALLOWED"}),
    );

    assert_eq!(proxy.tunnel(&origin.authority(OK)).send(hello()).receive(6), b"banner");
}

#[test]
fn a_tunnel_that_is_left_unused_still_has_a_decision() {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    drop(proxy.tunnel(&origin.authority(OK)));
    let decision = proxy.record(json!({"event": "decision"}));
    assert_has(&decision, json!({"host": OK, "verdict": "error", "reason": "CLIENT_RESET"}));
    assert_eq!(origin.finished(1)[0].bytes_in, 0);
}

/// Sends `first` into a tunnel to `OK`, and shows that none of it arrives while a good hello does.
#[track_caller]
fn refuse(first: &[u8]) -> (Value, Conn) {
    let origin = Origin::echo();
    let proxy = serve(&origin, "");

    let mut tunnel = proxy.tunnel(&origin.authority(OK));
    tunnel.send(first);
    let refusal = proxy.record(json!({"event": "decision"}));
    assert_has(&refusal, json!({"verdict": "deny"}));
    std::io::BufRead::fill_buf(&mut tunnel).ok();

    live_tunnel(&proxy, &origin).close_write().assert_closed();
    origin.finished(2);
    assert_eq!(origin.received(), hello());
    assert_eq!(proxy.dns.names(), [OK]);
    (refusal, tunnel)
}

#[test]
fn a_web_server_that_tires_of_waiting_is_not_taken_for_one_that_greets() {
    let origin = Origin::raw(|mut conn| _ = conn.send("HTTP/1.1 408 Request Timeout\r\n\r\n"));
    let policy = format!(
        "timeouts: {{head: 2s}}\nenvironments: {{default: {{exceptions: [{}]}}}}",
        exception(OK, &origin)
    );
    let proxy = Proxy::with(&policy).start();
    proxy.dns.set(OK, &["127.0.0.1"]);
    let mut tunnel = Conn::open(proxy.address());
    tunnel.connect(&origin.authority(OK), "").assert_status(200);
    assert!(tunnel.rest().is_empty());
    proxy.record(json!({"event": "decision", "reason": "CLIENT_TIMEOUT", "host": OK}));
}
