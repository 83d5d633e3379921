//! Two healthy origins, and a policy that allows them.

use std::io::{self, Read, Write};
use std::net::SocketAddr;

use crate::support::proxy::Setup;
use crate::support::*;

pub const ECHO: &str = "echo.example.test";
pub const WEB: &str = "web.example.test";

/// Every name below example.test resolves to loopback, and is allowed on the ports of these origins.
pub struct Site {
    pub echo: Origin,
    pub web: Origin,
}

impl Site {
    pub fn new() -> Self {
        Self { echo: Origin::echo(), web: Origin::http(|_| Response::ok("hello")) }
    }

    /// `top` is lines of top-level keys, and `keys` goes into the environment, in flow style.
    pub fn proxy(&self, top: &str, keys: &str) -> Setup {
        self.proxy_with(&[], top, keys)
    }

    /// Allows the ports of `others` too.
    pub fn proxy_with(&self, others: &[&Origin], top: &str, keys: &str) -> Setup {
        let origins = [&self.echo, &self.web].into_iter().chain(others.iter().copied());
        let exceptions =
            origins.map(|origin| exception("*.example.test", origin)).collect::<Vec<_>>().join(", ");
        Proxy::with(&format!("environments: {{default: {{exceptions: [{exceptions}], {keys}}}}}\n{top}"))
            .resolve("*.example.test", &self.echo)
    }

    /// A tunnel that has carried its ClientHello there and back.
    #[track_caller]
    pub fn tunnel(&self, proxy: &Proxy) -> Conn {
        open_tunnel(proxy, ECHO, &self.echo)
    }

    pub fn url(&self) -> String {
        self.web.url(WEB, "/")
    }

    #[track_caller]
    pub fn assert_served(&self, proxy: &Proxy) {
        self.tunnel(proxy);
        assert_eq!(proxy.get(&self.url()).assert_status(200).text(), "hello");
    }

    /// As a client with an address of its own.
    #[track_caller]
    pub fn assert_neighbour_served(&self, proxy: &Proxy) {
        let mut neighbour = Conn::open_from([127, 0, 0, 2].into(), proxy.address());
        neighbour.get(&self.web.url("neighbour.example.test", "/"), "").assert_status(200);
    }

    /// As [`Site::tunnel`], where failing is no surprise.
    pub fn try_tunnel(&self, proxy: SocketAddr, host: &str) -> io::Result<Conn> {
        let mut client = Conn::plain(std::net::TcpStream::connect(proxy)?);
        let authority = self.echo.authority(host);
        client.write_all(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n").as_bytes())?;
        let reply = Response::read_head(&mut client)?;
        if reply.status != 200 {
            return Err(io::Error::other(reply.phrase));
        }
        let mut hello = Hello::new(host).bytes();
        client.write_all(&hello)?;
        client.read_exact(&mut hello)?;
        Ok(client)
    }
}

/// A tunnel to an origin that starts by echoing the ClientHello.
#[track_caller]
pub fn open_tunnel(proxy: &Proxy, host: &str, origin: &Origin) -> Conn {
    let mut tunnel = proxy.tunnel(&origin.authority(host));
    tunnel.assert_echoes(Hello::new(host).bytes());
    tunnel
}

/// How many requests the log accounts for: those with a decision, and those that were only counted.
pub fn accounted(proxy: &Proxy, pattern: Value) -> (u64, u64) {
    let records = proxy.records(pattern);
    let of = |event: &'static str| records.iter().filter(move |record| record["event"] == event);
    (of("decision").count() as u64, of("suppressed").map(|record| record["count"].as_u64().unwrap()).sum())
}

/// Stops the proxy, and asserts that its log verifies and has one close for each allowed request.
#[track_caller]
pub fn assert_log_is_whole(proxy: &mut Proxy) {
    proxy.stop();
    assert_stopped_log_is_whole(proxy);
}

#[track_caller]
pub fn assert_stopped_log_is_whole(proxy: &Proxy) {
    proxy.command(&["log", "verify", if proxy.log_dir().is_dir() { "log" } else { "stdout" }]).success();
    let ids = |pattern| {
        let mut ids: Vec<_> =
            proxy.records(pattern).iter().map(|r| format!("{}/{}", r["chain"], r["id"])).collect();
        ids.sort();
        ids
    };
    assert_eq!(ids(json!({"event": "decision", "verdict": "allow"})), ids(json!({"event": "close"})));
}

#[track_caller]
pub fn await_readiness(proxy: &Proxy, status: u16) {
    wait_until(&format!("/readyz to give {status}"), || proxy.scrape("/readyz").status == status);
}
