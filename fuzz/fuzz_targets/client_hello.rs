//! outgate and rustls find the same name in a ClientHello, and how the bytes arrive changes nothing. Behind a
//! good hello and a HelloRetryRequest, the same bytes bring no hello for another name to the origin.
#![no_main]

use outgate::wire::Host;
use outgate::wire::handshake::{Passes, RETRY_RANDOM, Watch};
use outgate::wire::hello::{self, Assembler, Hello, ServerName};
use rustls::server::Acceptor;

const FIRST: &[u8] = include_bytes!("../seeds/client_hello/named");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_second_flight(bytes);
    check_origin(bytes);

    let ours = hello::parse(bytes);

    let mut assembler = Assembler::default();
    let slowly = (0..=bytes.len()).find_map(|len| assembler.advance(&bytes[..len]).transpose());
    assert_eq!(slowly.transpose(), ours);

    let Some(theirs) = name_for_rustls(bytes) else { return };
    match ours {
        Ok(Some(Hello { server_name, .. })) => match server_name {
            ServerName::Host(Host::Name(name)) => assert_eq!(theirs, Some(name.to_string())),
            // rustls reports an address as no name.
            ServerName::Absent | ServerName::Host(Host::Address(_)) => assert_eq!(theirs, None),
            ServerName::Invalid => {}
        },
        // outgate is stricter about what may stand before and between the records, and about nothing else.
        _ => assert!(!is_one_handshake_record(bytes), "only rustls takes this hello"),
    }
});

/// A watch that has passed [`FIRST`], and the host that it holds the client to.
fn watch_after_first() -> (Watch, Host) {
    let host = hello::parse(FIRST).unwrap().unwrap().host().unwrap().clone();
    let mut watch = Watch::new(host.clone());
    assert_eq!(watch.client_sent(FIRST), Ok(Passes::First(FIRST.len())));
    (watch, host)
}

fn check_second_flight(bytes: &[u8]) {
    let retry = [&[22, 3, 3, 0, 38, 2, 0, 0, 34, 3, 3][..], &RETRY_RANDOM].concat();
    let [at_once, slowly] = [bytes.len().max(1), 1].map(|step| {
        let (mut watch, host) = watch_after_first();
        assert_eq!(watch.origin_sent(&retry), Ok(Passes::First(retry.len())));
        let mut passed = 0;
        for end in (step..=bytes.len()).step_by(step) {
            match watch.client_sent(&bytes[passed..end]) {
                Ok(Passes::First(len)) => passed += len,
                Ok(Passes::Everything) => panic!("the watch gave up before the ServerHello"),
                Err(_) => break,
            }
        }
        check_passed(&bytes[..passed], &host);
        watch.refusal().map_or(Ok(passed), Err)
    });
    assert_eq!(at_once, slowly);
}

/// Reads as a lax server would: it skips every other record, and joins those of the handshake.
fn check_passed(mut passed: &[u8], host: &Host) {
    let mut messages = Vec::new();
    while let [kind, _, _, high, low, ref rest @ ..] = *passed {
        let (fragment, next) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        if kind == 22 {
            messages.extend_from_slice(fragment);
        }
        passed = next;
    }
    let mut messages = &messages[..];
    while let [kind, a, b, c, ..] = *messages {
        assert_eq!(kind, 1, "a message that is no hello has passed");
        let (message, next) = messages.split_at(4 + u32::from_be_bytes([0, a, b, c]) as usize);
        let record = [&[22, 3, 3][..], &(message.len() as u16).to_be_bytes(), message].concat();
        if let Some(name) = name_for_rustls(&record) {
            assert_eq!(name, Some(host.to_string()));
        }
        messages = next;
    }
    assert!(messages.is_empty(), "a part of a hello has passed");
}

/// Taken as the origin's, the bytes end the watch or do not, however they arrive.
fn check_origin(bytes: &[u8]) {
    let [at_once, slowly] = [bytes.len().max(1), 1].map(|step| {
        let mut watch = watch_after_first().0;
        bytes.chunks(step).any(|chunk| watch.origin_sent(chunk) == Ok(Passes::Everything))
    });
    assert_eq!(at_once, slowly);
}

/// `None` unless rustls takes the hello.
fn name_for_rustls(mut bytes: &[u8]) -> Option<Option<String>> {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut bytes).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            let hello = accepted.client_hello();
            return Some(hello.server_name().map(|name| name.strip_suffix('.').unwrap_or(name).to_owned()));
        }
    }
    None
}

fn is_one_handshake_record(bytes: &[u8]) -> bool {
    let [22, 3, _, high @ ..0x40, low, ref rest @ ..] = *bytes else { return false };
    rest.len() == usize::from(u16::from_be_bytes([high, low]))
}
