//! A balancer's header is read alike however much has come after it.
#![no_main]

use outgate::wire::proxy_protocol::Header;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some(header)) = Header::parse(bytes) {
        assert!((0..header.len).all(|len| Header::parse(&bytes[..len]) == Ok(None)));
        assert_eq!(Header::parse(&bytes[..header.len]), Ok(Some(header)));
    }
});
