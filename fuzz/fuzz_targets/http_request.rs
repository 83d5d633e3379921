//! outgate and hyper agree on where a request ends, and an origin built on hyper reads what outgate
//! forwards as that one request, for the host that was judged.
#![no_main]

#[path = "common/http.rs"]
mod http;

use std::cell::RefCell;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response, server, service};
use hyper_util::rt::TokioIo;
use outgate::wire::Target;
use outgate::wire::http::RequestHead;

/// Sent behind a request. It is read as a request of its own only if the first ended where it should.
const NEXT: &[u8] = b"GET /next HTTP/1.1\r\n\r\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Some((mut head, head_len))) = RequestHead::parse(bytes) else { return };
    let (Ok(framing), Ok(Some(destination))) = (head.framing(), head.take_destination()) else { return };
    let Some((payload, body_len)) = http::body(framing, &bytes[head_len..]) else { return };
    let method = head.method.clone();

    if let [first, rest @ ..] = &read_by_hyper(&bytes[..head_len + body_len])[..] {
        assert_eq!((first.method().as_str(), first.body()), (method.as_str(), &payload));
        assert!(rest.iter().all(|request| request.uri() == "/next"));
    }

    let mut forwarded = Vec::new();
    head.headers.remove_hop_by_hop(false);
    head.encode(&destination, framing, &mut forwarded);
    http::reframe(framing, &payload, &mut forwarded);
    match &read_by_hyper(&forwarded)[..] {
        // hyper is stricter about the characters of a path, and refuses such a request whole.
        [] => {}
        [first, next] => {
            assert_eq!((first.method().as_str(), first.body()), (method.as_str(), &payload));
            assert_eq!(next.uri(), "/next");
            assert!(
                first.uri().authority().is_none() && !first.headers().contains_key("proxy-authorization")
            );
            let default_port = if destination.secure { 443 } else { 80 };
            let hosts = first.headers().get_all("host").iter();
            let hosts: Vec<_> =
                hosts.map(|host| Target::parse(host.to_str().unwrap(), Some(default_port))).collect();
            assert_eq!(hosts, [Ok(destination.target)]);
        }
        requests => panic!("two requests became {}", requests.len()),
    }
});

/// The whole requests that hyper finds in `bytes` and [`NEXT`].
fn read_by_hyper(bytes: &[u8]) -> Vec<Request<Vec<u8>>> {
    let (wire, requests) = ([bytes, NEXT].concat(), RefCell::new(Vec::new()));
    let service = service::service_fn(async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes().to_vec();
        requests.borrow_mut().push(Request::from_parts(head, body));
        Ok::<_, hyper::Error>(Response::new(String::new()))
    });
    let io = TokioIo::new(tokio::io::join(&wire[..], tokio::io::sink()));
    let connection = server::conn::http1::Builder::new().half_close(true).serve_connection(io, service);
    let _refusal = http::RUNTIME.block_on(connection);
    requests.into_inner()
}
