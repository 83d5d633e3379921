//! A message is found only once it is whole, what follows it changes nothing, and a target has the
//! port that was sent.
#![no_main]

use outgate::wire::Target;
use outgate::wire::socks5::{Command, Greeting, Login, Malformed};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(bytes, Greeting::parse);
    check(bytes, Login::parse);
    check(bytes, Command::parse);
    if let Ok(Some((Command::Connect(Ok(target)), len))) = Command::parse(bytes) {
        assert_eq!(target.port.to_be_bytes(), bytes[len - 2..len]);
        assert_eq!(Target::parse(&target.to_string(), None), Ok(target));
    }
});

fn check<T: PartialEq>(bytes: &[u8], parse: impl Fn(&[u8]) -> Result<Option<(T, usize)>, Malformed>) {
    let Ok(Some((message, len))) = parse(bytes) else { return };
    assert!((0..len).all(|end| matches!(parse(&bytes[..end]), Ok(None))));
    assert!(parse(&bytes[..len]) == Ok(Some((message, len))));
}
