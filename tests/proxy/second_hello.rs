//! After a HelloRetryRequest a client names its host again, and must name the same one.

use std::io::Read;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::fixtures::*;

const DECODE_ERROR: u8 = 50;
const MISSING_EXTENSION: u8 = 109;
const UNRECOGNIZED_NAME: u8 = 112;
const ENCRYPTED_CLIENT_HELLO: u16 = 0xfe0d;
const CHANGE_CIPHER_SPEC: &[u8] = &[20, 3, 3, 0, 1, 1];

#[test]
fn a_second_hello_for_another_name_never_reaches_the_origin() {
    let origin = answering(retry_request());
    let proxy = serve(&origin, "");

    assert_eq!(retried(&proxy, &origin).send(Hello::new(NO).bytes()).alert(), UNRECOGNIZED_NAME);
    assert_eq!(origin.finished(1)[0].bytes_in as usize, hello().len());
    proxy.record(json!({"event": "close", "host": OK, "reason": "SNI_MISMATCH", "offered": NO}));
    proxy.read_log(&["refusals"]).says("SNI_MISMATCH").says(&format!("offered {NO}"));

    retried(&proxy, &origin).send(hello()).close_write().assert_closed();
    origin.finished(2);
    assert_eq!(origin.received(), hello().repeat(3));
}

#[test]
fn a_second_hello_is_found_however_it_is_wrapped() {
    let shred = |name| Hello::new(name).message().chunks(1).flat_map(Hello::record).collect::<Vec<_>>();
    // It is large enough to be spliced, were it not watched.
    let before = [CHANGE_CIPHER_SPEC, &early_data().repeat(20)].concat();
    let origin = answering(retry_request());
    let mut connections = 0;
    for proxy in both_relays(&policy(&origin, "")) {
        let mut tunnel = retried(&proxy, &origin);
        assert_eq!(tunnel.send(&before).send(shred(NO)).alert(), UNRECOGNIZED_NAME);
        assert!(
            origin.finished(connections + 1)[connections].bytes_in as usize <= hello().len() + before.len()
        );

        retried(&proxy, &origin).send(&before).send(shred(OK)).close_write().assert_closed();
        connections += 2;
        let arrived = origin.finished(connections)[connections - 1].bytes_in as usize;
        assert_eq!(arrived, hello().len() + before.len() + shred(OK).len());
    }
}

#[test]
fn a_second_hello_that_cannot_be_judged_is_refused() {
    let origin = answering(retry_request());
    let proxy = serve(&origin, "");
    let message = Hello::new(NO).message();
    let (front, back) = message.split_at(20);
    let mut odd_version = Hello::new(NO).bytes();
    odd_version[1] = 0xfe;

    let flights = [
        (Hello::nameless().bytes(), MISSING_EXTENSION),
        ([&Hello::record(front), CHANGE_CIPHER_SPEC, &Hello::record(back)].concat(), DECODE_ERROR),
        (Hello::record(&[Hello::new(OK).message(), message.clone()].concat()), DECODE_ERROR),
        (odd_version, DECODE_ERROR),
        (Hello::new(OK).extension(ENCRYPTED_CLIENT_HELLO, &[0; 40]).bytes(), DECODE_ERROR),
        ([&[99, 3, 3, 0, 0][..], &Hello::new(NO).bytes()].concat(), DECODE_ERROR),
    ];
    for (flight, alert) in &flights {
        assert_eq!(retried(&proxy, &origin).send(flight).alert(), *alert);
    }
    retried(&proxy, &origin).send(Hello::record(front)).close_write().assert_closed();
    origin.finished(flights.len() + 1);
    assert_eq!(origin.received(), hello().repeat(flights.len() + 1));
}

#[test]
fn a_second_hello_that_is_sent_ahead_of_the_request_is_checked_too() {
    let origin = sink();
    let proxy = serve(&origin, "");
    let flight = |name| [&hello(), CHANGE_CIPHER_SPEC, &early_data(), &Hello::new(name).bytes()].concat();

    assert_eq!(proxy.tunnel(&origin.authority(OK)).send(flight(NO)).alert(), UNRECOGNIZED_NAME);
    origin.finished(1);
    assert!(!String::from_utf8_lossy(&origin.received()).contains(NO));

    // Early data does not wait for the origin, which here never answers.
    proxy.tunnel(&origin.authority(OK)).send(flight(OK)).close_write().assert_closed();
    assert_eq!(origin.finished(2)[1].bytes_in as usize, flight(OK).len());
}

#[test]
fn a_retry_ends_a_tunnel_whose_records_cannot_be_followed() {
    let origin = answering(retry_request());
    let proxy = serve(&origin, "");

    assert_eq!(proxy.tunnel(&origin.authority(OK)).send([hello(), vec![99]].concat()).alert(), DECODE_ERROR);
    proxy.record(json!({"event": "close", "reason": "PROTOCOL_NOT_ALLOWED"}));
}

#[test]
fn after_the_server_hello_the_handshake_is_the_clients_own() {
    let warning = [21, 3, 3, 0, 2, 1, UNRECOGNIZED_NAME];
    let answer = [&warning[..], &server_hello(&[7; 32])].concat();
    let origin = answering(answer.clone());
    let proxy = serve(&origin, "");

    // In TLS 1.2 the Finished is an encrypted handshake record, and can look like anything.
    let finished = Hello::record(&noise(40));
    let mut tunnel = proxy.tunnel(&origin.authority(OK));
    assert_eq!(tunnel.send(hello()).receive(answer.len()), answer);
    tunnel.send(&finished).close_write().assert_closed();
    origin.finished(1);
    assert_eq!(origin.received(), [hello(), finished].concat());
}

#[test]
fn real_handshakes_pass_with_a_retry_and_in_tls_1_2() {
    let ca = Ca::generate();
    let (certificate, key) = ca.issue(&[OK]);
    for version in [&rustls::version::TLS13, &rustls::version::TLS12] {
        // The client sends no share for this group at first, so in TLS 1.3 the origin must ask again.
        let provider = CryptoProvider { kx_groups: vec![kx_group::SECP256R1], ..default_provider() };
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let config = rustls::ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap())
            .unwrap();
        let origin = Origin::at("127.0.0.1:0").tls_with(config).echo();
        let proxy = serve(&origin, "");

        let name = OK.try_into().unwrap();
        let mut client = rustls::ClientConnection::new(tls::client_config(ca.pem()).into(), name).unwrap();
        let tunnel = proxy.tunnel(&origin.authority(OK));
        let mut socket = tunnel.socket();
        let mut stream = rustls::Stream::new(&mut client, &mut socket);
        std::io::Write::write_all(&mut stream, b"ping").unwrap();
        let mut echoed = [0; 4];
        stream.read_exact(&mut echoed).unwrap();
        assert_eq!(&echoed, b"ping");
        let was_retried = client.handshake_kind() == Some(rustls::HandshakeKind::FullWithHelloRetryRequest);
        assert_eq!(was_retried, version.version == rustls::ProtocolVersion::TLSv1_3);
    }
}

/// Sends `answer` after the first hello, and then only reads.
fn answering(answer: Vec<u8>) -> Origin {
    Origin::raw(move |mut conn| {
        if conn.read_exact(&mut vec![0; hello().len()]).is_ok() {
            conn.send(&answer).rest();
        }
    })
}

/// A tunnel whose client has been asked for another hello.
fn retried(proxy: &Proxy, origin: &Origin) -> Conn {
    let mut tunnel = proxy.tunnel(&origin.authority(OK));
    assert_eq!(tunnel.send(hello()).receive(retry_request().len()), retry_request());
    tunnel
}

/// RFC 8446 §4.1.3.
fn retry_request() -> Vec<u8> {
    let random = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, b"HelloRetryRequest");
    [&server_hello(random.as_ref()), CHANGE_CIPHER_SPEC].concat()
}

/// Its records are so short that the random lies in several.
fn server_hello(random: &[u8]) -> Vec<u8> {
    let message = [&[2, 0, 0, 46, 3, 3], random, &[0, 0x13, 1, 0, 0, 6, 0, 43, 0, 2, 3, 4]].concat();
    message.chunks(9).flat_map(Hello::record).collect()
}

/// Its content looks like the start of a handshake record, over and over.
fn early_data() -> Vec<u8> {
    [&[23, 3, 3, 0x40, 0][..], &[22, 3, 3, 1].repeat(0x1000)].concat()
}
