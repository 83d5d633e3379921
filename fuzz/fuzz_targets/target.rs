//! A target that outgate accepts has one spelling, and a URL parser finds the same host and port in it.
#![no_main]

use std::net::IpAddr;

use outgate::wire::{Host, Target};
use url::Url;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(target) = Target::parse(text, Some(80)) else { return };
    assert_eq!(Target::parse(&target.to_string(), None).as_ref(), Ok(&target));
    assert_eq!(Target::parse(&text.to_ascii_uppercase(), Some(80)).as_ref(), Ok(&target));

    let url = match Url::parse(&format!("http://{text}/")) {
        Ok(url) => url,
        // To DNS an `xn--` label is plain ASCII, whether or not it decodes.
        Err(_) if target.host.to_string().contains("xn--") => return,
        Err(error) => panic!("a URL parser refuses {text:?}: {error}"),
    };
    assert_eq!(url.port_or_known_default(), Some(target.port));
    match (url.host().unwrap(), &target.host) {
        (url::Host::Domain(theirs), Host::Name(ours)) => {
            assert_eq!(theirs.strip_suffix('.').unwrap_or(theirs), ours.as_str());
        }
        (url::Host::Ipv4(theirs), Host::Address(IpAddr::V4(ours))) => assert_eq!(theirs, *ours),
        (url::Host::Ipv6(theirs), Host::Address(IpAddr::V6(ours))) => assert_eq!(theirs, *ours),
        (theirs, ours) => panic!("{text:?} is {ours:?} here, and {theirs:?} in a URL"),
    }
});
