//! outgate and rustls find the same name in a ClientHello, and how the bytes arrive changes nothing.
#![no_main]

use outgate::wire::Host;
use outgate::wire::hello::{self, Assembler, Hello, ServerName};
use rustls::server::Acceptor;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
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
