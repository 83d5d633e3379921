//! Edges of the parsers and values that the rules stand on, through their public functions.

use outgate::wire::git::{Access, Endpoint, Push, Service, lfs_error};
use outgate::wire::hello::{self, InvalidHello, MAX_HELLO};
use outgate::wire::http::{Decoder, Framing, Headers, Invalid, MAX_HEAD, RequestHead, ResponseHead};
use outgate::wire::path::{self, Path};
use outgate::wire::{InvalidHost, Limit, Name, Reason, RunId, Verdict};
use serde_json::json;

fn request(text: &str) -> RequestHead {
    RequestHead::parse(format!("{text}\r\n\r\n").as_bytes()).unwrap().unwrap().0
}

fn response(text: &str) -> Result<ResponseHead, Invalid> {
    ResponseHead::parse(format!("{text}\r\n\r\n").as_bytes()).map(|parsed| parsed.unwrap().0)
}

fn names(headers: &Headers) -> Vec<&str> {
    headers.iter().map(|(name, _)| str::from_utf8(name).unwrap()).collect()
}

#[test]
fn a_value_has_one_spelling_in_text_and_in_json() {
    for &reason in Reason::ALL {
        assert_eq!(json!(reason), reason.to_string());
        assert_eq!(reason.code().to_lowercase().parse(), Ok(reason));
        assert_eq!(json!(reason.verdict()), reason.verdict().as_str());
    }
    assert_eq!(Reason::ALL.iter().filter(|reason| reason.is_address()).count(), 8);
    assert_eq!(Reason::DnsFailed.verdict(), Verdict::Error);
    assert_eq!(json!(Limit::UploadPerHost), Limit::UploadPerHost.as_str());

    let (run, name): (RunId, Name) = ("Run-7".parse().unwrap(), "A.test".parse().unwrap());
    assert_eq!(json!([run, name]), json!(["Run-7", "a.test"]));
    assert!(std::collections::BTreeSet::from([run]).contains("Run-7"));
    assert!(std::collections::BTreeSet::from([name.clone()]).contains(name.as_str()));
    assert_eq!(outgate::wire::Host::Name(name.clone()).name(), Some(&name));
}

#[test]
fn each_fault_in_a_message_has_its_reason() {
    assert_eq!(Invalid::TooLarge.reason(), Reason::RequestTooLarge);
    assert_eq!(Invalid::Host(InvalidHost::Port).reason(), Reason::HostInvalid);
    assert_eq!(Invalid::Chunk.reason(), Reason::RequestInvalid);
}

#[test]
fn a_head_waits_for_more_until_it_has_64_kib() {
    assert!(matches!(RequestHead::parse(&[b'a'; 65_535]), Ok(None)));
    assert!(matches!(RequestHead::parse(&[b'a'; 65_536]), Err(Invalid::TooLarge)));
}

#[test]
fn a_request_says_what_it_is() {
    assert!(request("PUT / HTTP/1.1").is_idempotent() && !request("POST / HTTP/1.1").is_idempotent());
    for (text, expected) in
        [("1.1\r\nExpect: 100-Continue", true), ("1.0\r\nExpect: 100-continue", false), ("1.1", false)]
    {
        assert_eq!(request(&format!("PUT / HTTP/{text}")).expects_continue(), expected, "{text}");
    }
    assert_eq!(request("CONNECT a.test:443 HTTP/1.1\r\nContent-Length: 0").framing(), Ok(Framing::Length(0)));
    assert_eq!(request("PUT / HTTP/1.1\r\nTransfer-Encoding: Chunked").framing(), Ok(Framing::Chunked));
    assert_eq!(request("PUT / HTTP/1.1\r\nTransfer-Encoding: gzip").framing(), Err(Invalid::Framing));
    assert_eq!(request("GET / HTTP/1.1\r\nHost: A.test:81").named_host(), "a.test".parse().ok());
    for (line, expected) in [
        ("GET /a", Ok(None)),
        ("OPTIONS *", Ok(None)),
        ("GET *", Err(Invalid::Form)),
        ("OPTIONS a", Err(Invalid::Form)),
    ] {
        assert_eq!(request(&format!("{line} HTTP/1.1")).take_destination(), expected, "{line}");
    }
}

#[test]
fn a_response_says_what_it_is() {
    assert!(response("HTTP/1.1 100 Continue").unwrap().keeps_alive());
    assert!(!response("HTTP/1.0 200 OK").unwrap().keeps_alive());
    assert!(matches!(response("HTTP/1.1 099 No"), Err(Invalid::Syntax)));
}

#[test]
fn an_upgrade_needs_both_of_its_fields() {
    assert!(!request("GET / HTTP/1.1\r\nConnection: upgrade").headers.upgrades());
    let mut headers = request("GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\nTE: y\r\nA: b").headers;
    headers.remove_hop_by_hop(true);
    assert_eq!(names(&headers), ["Upgrade", "A", "Connection"]);
}

#[test]
fn a_decoder_knows_when_the_rest_is_all_payload() {
    let mut sized = Decoder::new(Framing::Length(5));
    sized.decode(b"he", |_| {}).unwrap();
    assert_eq!(sized.plain_rest(), Some(Framing::Length(3)));
    assert_eq!(Decoder::new(Framing::UntilClose).plain_rest(), Some(Framing::UntilClose));
    assert_eq!(Decoder::new(Framing::Chunked).plain_rest(), None);
}

#[test]
fn chunk_lines_and_trailers_may_fill_their_limits_but_not_pass_them() {
    let decodes = |wire: String| Decoder::new(Framing::Chunked).decode(wire.as_bytes(), |_| {}).is_ok();
    let line = |length: usize| format!("1;{}\r\n", "x".repeat(length - 2));
    assert!(decodes(line(8192)) && !decodes(line(8193)));
    let trailers = |last| format!("0\r\n{}{last}\r\n", "T:\r\n".repeat(MAX_HEAD / 4 - 1));
    assert!(decodes(trailers("T:")) && !decodes(trailers("T:1")));
}

#[test]
fn a_hello_may_fill_its_limit_but_not_pass_it() {
    let declaring = |length: usize| {
        let [_, a, b, c] = (length as u32).to_be_bytes();
        hello::parse(&[22, 3, 1, 0, 4, 1, a, b, c])
    };
    assert_eq!((declaring(65_532), declaring(65_533)), (Ok(None), Err(InvalidHello)));

    // Records of 1,024 bytes with their headers, which carry a message that is never finished.
    let records = [[22, 3, 1, 3, 251, 1, 0, 255, 0].as_slice(), &[0; 1015]].concat().repeat(MAX_HELLO / 1024);
    assert_eq!(hello::parse(&records), Ok(None));
    assert_eq!(hello::parse(&[records, vec![22, 3, 1, 0, 1]].concat()), Err(InvalidHello));
}

#[test]
fn a_segment_knows_whether_servers_agree_on_it() {
    for (text, hides_delimiter, single, plain) in [
        ("a%41", false, true, true),
        ("a%2541", false, true, false),
        ("a%2fb", false, false, false),
        ("a%2f%2541", false, false, false),
        ("a%252fb", true, false, false),
        ("", false, false, false),
    ] {
        let whole = format!("/{text}");
        let path = Path::parse(&whole).unwrap();
        let segment = &path.segments()[0];
        let found = (segment.hides_delimiter(), segment.is_single(), segment.is_plain());
        assert_eq!(found, (hides_delimiter, single, plain), "{text}");
    }
}

#[test]
fn a_query_is_split_and_decoded() {
    let (path, query) = path::split("/a?b=%41&&c;d=?");
    let parameters: Vec<_> = path::parameters(query).map(|(name, value)| [name, value].join(&b'=')).collect();
    assert_eq!((path, parameters.join(&b' ')), ("/a", b"b=A c= d=?".into()));
}

#[test]
fn each_git_service_takes_one_type_of_body() {
    assert_eq!(Service::ReceivePack.media_type(), Some("application/x-git-receive-pack-request"));
    assert_eq!(Service::Discovery(Access::Push).media_type(), None);
}

#[test]
fn an_lfs_object_is_named_by_64_hex_digits() {
    for (oid, valid) in [("a".repeat(64), true), ("a".repeat(63), false), ("g".repeat(64), false)] {
        let text = format!("/acme/app.git/info/lfs/objects/{oid}");
        let path = Path::parse(&text).unwrap();
        for method in ["GET", "PUT"] {
            assert_eq!(matches!(Endpoint::recognise(method, &path, ""), Ok(Some(_))), valid, "{text}");
        }
    }
}

#[test]
fn a_push_needs_two_object_ids_and_a_ref_of_bounded_length() {
    let (id, short, odd) = ("a".repeat(40), "a".repeat(39), "g".repeat(40));
    let push = |line: String| Push::parse(format!("{:04x}{line}0000", line.len() + 4).as_bytes());
    let name = |length: usize| format!("refs/{}", "a".repeat(length - 5));
    assert!(push(format!("{id} {id} {}", name(4096))).is_ok());
    for line in [
        format!("{id} {id} {}", name(4097)),
        format!("{id} {short} refs/a"),
        format!("{odd} {id} refs/a"),
        format!("{id} {id} refs/a."),
        format!("{id} {id} refs/.a"),
    ] {
        assert!(push(line.clone()).is_err(), "{line:.100}");
    }
}

#[test]
fn a_long_rejection_is_cut_into_the_largest_packets_that_git_takes() {
    let line = format!("{0} {0} refs/{1}\0report-status side-band-64k", "a".repeat(40), "b".repeat(4000));
    let body = format!("{:04x}{line}", line.len() + 4).repeat(20) + "0000";
    let report = Push::parse(body.as_bytes()).unwrap().unwrap().rejection(|_| "no").unwrap();
    assert!(report.starts_with(b"fff0\x01"));
    assert_eq!(lfs_error("no"), br#"{"message":"no"}"#);
}
