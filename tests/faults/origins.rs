//! Origins that reset, stall, never read, or never stop.

use std::io::{BufRead, Write};
use std::thread;

use crate::gauges::{MemoryWatch, is_cut_off};
use crate::site::{Site, assert_log_is_whole, open_tunnel};
use crate::support::*;

const BAD: &str = "bad.example.test";
const SHORT_IDLE: &str = "limits: {idle: 2s}";

/// A proxy in front of one bad origin and some healthy ones.
struct Scene {
    site: Site,
    origin: Origin,
    proxy: Proxy,
    memory: MemoryWatch,
}

impl Scene {
    fn new(keys: &str, serve: impl Fn(Conn) + Send + Sync + 'static) -> Self {
        let (site, origin) = (Site::new(), Origin::raw(serve));
        let proxy = site.proxy_with(&[&origin], "", keys).start();
        Self { memory: MemoryWatch::start(&proxy), site, origin, proxy }
    }

    fn tunnel(&self) -> Conn {
        open_tunnel(&self.proxy, BAD, &self.origin)
    }

    /// A connection on which this request's head has been sent.
    fn request(&self, method: &str, fields: &str) -> Conn {
        let (url, host) = (self.origin.url(BAD, "/"), self.origin.authority(BAD));
        let mut client = self.proxy.client();
        client.send(format!("{method} {url} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n"));
        client
    }

    #[track_caller]
    fn assert_closed_for(mut self, reason: &str) {
        assert_has(&self.proxy.record(json!({"event": "close", "host": BAD})), json!({"reason": reason}));
        self.memory.assert_bounded();
        self.site.assert_served(&self.proxy);
        assert_log_is_whole(&mut self.proxy);
    }
}

#[test]
fn a_reset_in_a_tunnel_is_blamed_on_the_origin() {
    let scene = Scene::new("", |mut conn| {
        echo_hello(&mut conn).receive(1);
        conn.reset();
    });
    scene.tunnel().send("x").assert_closed();
    scene.assert_closed_for("UPSTREAM_RESET");
}

#[test]
fn a_reset_by_the_client_is_blamed_on_the_client() {
    let scene = Scene::new("", |mut conn| drop(echo_hello(&mut conn).rest()));
    scene.tunnel().reset();
    scene.origin.finished(1);
    scene.assert_closed_for("CLIENT_RESET");
}

#[test]
fn a_client_that_resets_while_it_waits_frees_the_origin() {
    let scene = Scene::new("", |mut conn| drop(conn.rest()));
    let client = scene.request("GET", "");
    wait_until("the request to arrive", || !scene.origin.received().is_empty());
    client.reset();
    scene.assert_closed_for("CLIENT_RESET");
}

#[test]
fn a_reset_in_place_of_a_reply_gives_502() {
    let scene = Scene::new("", |mut conn| {
        conn.request();
        conn.reset();
    });
    scene.request("GET", "").reply().assert_status(502);
    scene.assert_closed_for("UPSTREAM_RESET");
}

#[test]
fn a_body_that_is_cut_short_never_looks_complete() {
    let (sized, chunked) =
        ("Content-Length: 100\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
    // Without framing or TLS, a plain close is the body's end, so only a reset can cut it short.
    for (framing, resets) in
        [(sized, true), (sized, false), (chunked, true), (chunked, false), ("\r\nhalf", true)]
    {
        let (seen, wait) = std::sync::mpsc::channel::<()>();
        let wait = parking_lot::Mutex::new(wait);
        let scene = Scene::new("", move |mut conn| {
            conn.request();
            conn.send(format!("HTTP/1.1 200 OK\r\n{framing}"));
            wait.lock().recv().ok();
            if resets {
                conn.reset();
            }
        });
        let mut client = scene.request("GET", "");
        let mut reply = client.reply_head();
        drop(seen);
        assert!(reply.read_body(&mut client).is_err(), "{framing:?} gave {reply:?}");
        scene.assert_closed_for("UPSTREAM_RESET");
    }
}

#[test]
fn a_stalled_tunnel_ends_at_the_idle_limit() {
    let scene = Scene::new(SHORT_IDLE, |mut conn| drop(echo_hello(&mut conn).rest()));
    scene.tunnel().assert_closed();
    scene.assert_closed_for("IDLE_TIMEOUT");
}

#[test]
fn a_request_that_gets_no_reply_gives_504() {
    let scene = Scene::new(SHORT_IDLE, |mut conn| drop(conn.rest()));
    scene.request("GET", "").reply().assert_status(504);
    scene.assert_closed_for("IDLE_TIMEOUT");
}

#[test]
fn a_tunnel_to_an_origin_that_never_reads_holds_the_client_back() {
    let scene = Scene::new(SHORT_IDLE, |mut conn| {
        echo_hello(&mut conn);
        thread::sleep(PATIENCE);
    });
    assert!(is_cut_off(scene.tunnel(), b"", b"x"));
    scene.assert_closed_for("IDLE_TIMEOUT");
}

#[test]
fn an_upload_to_an_origin_that_never_reads_holds_the_client_back() {
    let scene = Scene::new(SHORT_IDLE, |_conn| thread::sleep(PATIENCE));
    assert!(is_cut_off(scene.request("POST", "Transfer-Encoding: chunked\r\n"), b"ffffffffff\r\n", b"x"));
    scene.assert_closed_for("IDLE_TIMEOUT");
}

#[test]
fn a_client_that_never_reads_holds_the_origin_back() {
    let scene = Scene::new(SHORT_IDLE, |mut conn| {
        conn.request();
        is_cut_off(conn, b"HTTP/1.1 200 OK\r\n\r\n", b"x");
    });
    let _client = scene.request("GET", "");
    assert!(scene.origin.finished(1)[0].bytes_out < 128 << 20);
    scene.assert_closed_for("IDLE_TIMEOUT");
}

#[test]
fn an_endless_head_gives_502() {
    for piece in ["a", "X: y\r\n"] {
        let scene = endless("HTTP/1.1 200 OK\r\nLong: ", piece);
        scene.request("GET", "").reply().assert_refused(502, "UPSTREAM_FAILED");
        scene.assert_closed_for("UPSTREAM_FAILED");
    }
}

#[test]
fn endless_interim_replies_are_cut_off() {
    let scene = endless("", "HTTP/1.1 103 Early Hints\r\n\r\n");
    assert!(scene.request("GET", "Connection: close\r\n").rest().len() < 1 << 20);
    scene.assert_closed_for("UPSTREAM_FAILED");
}

#[test]
fn endless_chunk_framing_is_cut_off() {
    const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (start, piece) in [("1;extension=", "a"), ("0\r\n", "Trailer: y\r\n")] {
        let scene = endless(&format!("{CHUNKED}{start}"), piece);
        assert!(scene.request("GET", "").rest().len() < 1 << 20);
        scene.assert_closed_for("UPSTREAM_FAILED");
    }
}

#[test]
fn a_reply_that_is_not_http_gives_502() {
    let scene = Scene::new("", |mut conn| {
        conn.request();
        conn.write_all(&noise(2000)).ok();
        conn.rest();
    });
    scene.request("GET", "").reply().assert_refused(502, "UPSTREAM_FAILED");
    scene.assert_closed_for("UPSTREAM_FAILED");
}

#[test]
fn an_origin_that_stalls_its_tls_handshake_gives_504() {
    let (site, origin) = (Site::new(), Origin::raw(|mut conn| drop(conn.rest())));
    let proxy = site.proxy_with(&[&origin], "timeouts: {connect: 2s}", "").start();
    proxy.get(&format!("https://{}/", origin.authority(BAD))).assert_refused(504, "UPSTREAM_TIMEOUT");
    origin.finished(1);
    site.assert_served(&proxy);
}

fn endless(start: &str, piece: &'static str) -> Scene {
    let start = start.to_owned();
    Scene::new("", move |mut conn| {
        conn.fill_buf().ok();
        is_cut_off(conn, start.as_bytes(), piece.as_bytes());
    })
}

fn echo_hello(conn: &mut Conn) -> &mut Conn {
    let hello = conn.receive(Hello::new(BAD).bytes().len());
    conn.send(hello)
}
