//! What a translator between versions would hide: interim responses, `Expect` and trailers, on all four pairs.

use std::future::poll_fn;
use std::io::BufRead;
use std::sync::Arc;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use hyper::HeaderMap;
use tokio_rustls::TlsAcceptor;

use crate::fixture::*;
use crate::support::*;
use crate::versions::{self, Http, RUNTIME};

const PAIRS: [(Http, Http); 4] =
    [(Http::One, Http::One), (Http::One, Http::Two), (Http::Two, Http::One), (Http::Two, Http::Two)];

/// Either origin invites the body unless the path is `/mute`, and refuses it at `/full`. It then gives a hint, the
/// body and a trailer, each with the secret.
fn site(version: Http) -> (Proxy, String, Origin) {
    let ca = Ca::generate();
    let origin = Origin::at("127.0.0.1:0").tls(&ca, &[HOST]).raw(|conn| drop(answer_in_http1(conn)));
    let mut port = origin.port();
    if version == Http::Two {
        let mut config = ca.server_config(&[HOST]);
        config.alpn_protocols = vec![b"h2".to_vec()];
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        port = listener.local_addr().unwrap().port();
        RUNTIME.spawn(async move {
            let acceptor = TlsAcceptor::from(Arc::new(config));
            while let Ok((socket, _)) = listener.accept().await {
                let accepting = acceptor.accept(socket);
                tokio::spawn(async move {
                    let mut connection = h2::server::handshake(accepting.await.ok()?).await.ok()?;
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        tokio::spawn(answer_in_http2(request, respond));
                    }
                    Some(())
                });
            }
        });
    }
    let policy = policy(KEYED, &origin).replace(&format!("[{}]", origin.port()), &format!("[{port}]"));
    (setup(&policy, &origin, &ca).start(), format!("{HOST}:{port}"), origin)
}

fn answer_in_http1(mut conn: Conn) -> std::io::Result<()> {
    let mut request = Request::read_head(&mut conn)?;
    match request.path() {
        "/full" => {
            conn.send(Response::new(413, "").bytes()).rest();
            return Ok(());
        }
        "/mute" => {}
        _ => drop(conn.send("HTTP/1.1 100 Continue\r\n\r\n")),
    }
    request.read_body(&mut conn)?;
    conn.send(format!("HTTP/1.1 103 Early Hints\r\nlink: {SECRET}\r\nset-cookie: a=1\r\n\r\n"));
    conn.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n").send(request.body);
    conn.send(format!("\r\n0\r\nx-sum: {SECRET}\r\nset-cookie: a=1\r\n\r\n"));
    Ok(())
}

async fn answer_in_http2(
    request: hyper::Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Option<()> {
    let head = |status| hyper::Response::builder().status(status);
    match request.uri().path() {
        "/full" => return respond.send_response(head(413).body(()).ok()?, true).ok().map(drop),
        "/mute" => {}
        _ => respond.send_informational(head(100).body(()).ok()?).ok()?,
    }
    let mut up = request.into_body();
    let body = up.data().await?.ok()?;
    while up.data().await.is_some() {}
    respond
        .send_informational(head(103).header("link", SECRET).header("set-cookie", "a=1").body(()).ok()?)
        .ok()?;
    let mut down = respond.send_response(head(200).body(()).ok()?, false).ok()?;
    down.send_data(body, false).ok()?;
    down.send_trailers(head(200).header("x-sum", SECRET).header("set-cookie", "a=1").headers_ref()?.clone())
        .ok()
}

/// Posts with `Expect`, and sends the body only if it is invited. Gives each status, the fields that the origin set,
/// and the body, in their order.
fn post(version: Http, proxy: &Proxy, authority: &str, path: &str) -> Vec<String> {
    let tunnel = proxy.tunnel(authority);
    let ca = std::fs::read_to_string(proxy.path("ca/ca.pem")).unwrap();
    match version {
        Http::One => post_in_http1(tunnel.tls(&ca, HOST), authority, path),
        Http::Two => RUNTIME.block_on(async {
            let posting = post_in_http2(&tunnel, &ca, format!("https://{authority}{path}"));
            tokio::time::timeout(PATIENCE, posting).await.unwrap()
        }),
    }
}

fn post_in_http1(mut client: Conn, authority: &str, path: &str) -> Vec<String> {
    client.send(format!(
        "POST {path} HTTP/1.1\r\nHost: {authority}\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"
    ));
    let mut events = Vec::new();
    loop {
        let head = client.reply_head();
        events.push(head.status.to_string());
        match head.status {
            100 => drop(client.send("body")),
            103 => events.extend(head.fields.iter().map(|(name, value)| format!("{name}: {value}"))),
            200 => break,
            _ => return events,
        }
    }
    let lines = client.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    events.extend(lines.filter(|line| line.parse::<u8>().is_err()));
    events
}

async fn post_in_http2(tunnel: &Conn, ca: &str, url: String) -> Vec<String> {
    let lines = |fields: &HeaderMap| -> Vec<_> {
        fields.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect()
    };
    let (mut client, connection) =
        h2::client::handshake(versions::connect_for_http2(tunnel, ca, HOST).await).await.unwrap();
    tokio::spawn(connection);
    let request = hyper::Request::post(url).header("expect", "100-continue").body(()).unwrap();
    let (mut response, mut up) = client.send_request(request, false).unwrap();
    let mut events = Vec::new();
    while let Some(Ok(interim)) = poll_fn(|cx| response.poll_informational(cx)).await {
        events.push(interim.status().as_str().to_owned());
        events.extend(lines(interim.headers()));
        if interim.status() == 100 {
            up.send_data("body".into(), true).unwrap();
        }
    }
    let (head, mut down) = response.await.unwrap().into_parts();
    events.push(head.status.as_str().to_owned());
    while let Some(data) = down.data().await {
        events.extend(String::from_utf8(data.unwrap().into()).ok().filter(|text| !text.is_empty()));
    }
    events.extend(down.trailers().await.unwrap().iter().flat_map(lines));
    events
}

#[test]
fn expect_hints_and_trailers_are_the_same_on_every_pair() {
    let whole = ["100", "103", "link: outgate-stand-in", "200", "body", "x-sum: outgate-stand-in"];
    for pair @ (client, origin) in PAIRS {
        let (proxy, authority, _origin) = site(origin);
        assert_eq!(post(client, &proxy, &authority, "/"), whole, "{pair:?}");
        assert_eq!(post(client, &proxy, &authority, "/mute"), whole, "{pair:?}");
        // On a slow machine outgate may have tired of waiting, and invited the body itself.
        let refused = (0..5).map(|_| post(client, &proxy, &authority, "/full"));
        assert!(refused.into_iter().any(|events| events == ["413"]), "{pair:?}");
    }
}
