//! HTTP/2 on either side, with the `h2` crate as client and origin.

use std::sync::Arc;

use futures_util::StreamExt;
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use hyper::HeaderMap;
use hyper::body::Bytes;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::fixture::*;
use crate::support::*;

const RULES: &str = "requests: ['* /ok/**']\ncredential: {header: x-api-key, from: {env: REAL_KEY}}";

/// A proxy, and an origin that speaks only HTTP/2.
struct Site {
    proxy: Proxy,
    authority: String,
    /// For each connection, the paths of its requests.
    paths: Arc<Mutex<Vec<Vec<String>>>>,
}

struct Received {
    status: u16,
    fields: HeaderMap,
    body: Result<String, h2::Error>,
    trailers: HeaderMap,
}

/// How the origin treats its connections.
#[derive(Clone, Copy, Debug, Default)]
struct Manners {
    most_streams: Option<u32>,
    /// It sends GOAWAY after so many requests.
    most_requests: Option<usize>,
    /// It refuses every third stream, once it has read a part of the body.
    is_fickle: bool,
}

async fn site(keys: &str, limits: &str) -> Site {
    site_with(keys, limits, Manners::default()).await
}

async fn site_with(keys: &str, limits: &str, manners: Manners) -> Site {
    let (ca, placeholder, paths) =
        (Ca::generate(), Origin::echo(), Arc::<Mutex<Vec<Vec<String>>>>::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, mut config, seen) =
        (listener.local_addr().unwrap().port(), ca.server_config(&[HOST]), paths.clone());
    config.alpn_protocols = vec![b"h2".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (accepting, seen) = (acceptor.accept(socket), seen.clone());
            tokio::spawn(async move {
                let mut builder = h2::server::Builder::new();
                builder.max_concurrent_streams(manners.most_streams.unwrap_or(100));
                let mut connection = builder.handshake(accepting.await.ok()?).await.ok()?;
                let mut index = None;
                for count in 1.. {
                    let (mut request, mut respond) = connection.accept().await?.ok()?;
                    if manners.most_requests == Some(count) {
                        connection.graceful_shutdown();
                    }
                    if manners.is_fickle && count % 3 == 0 {
                        tokio::spawn(async move {
                            request.body_mut().data().await;
                            respond.send_reset(h2::Reason::REFUSED_STREAM);
                        });
                        continue;
                    }
                    let mut seen = seen.lock();
                    let index = *index.get_or_insert_with(|| (seen.len(), seen.push(Vec::new())).0);
                    seen[index].push(request.uri().path().into());
                    tokio::spawn(echo(request, respond));
                }
                Some(())
            });
        }
    });
    let policy =
        policy(keys, &placeholder).replace(&format!("[{}]", placeholder.port()), &format!("[{port}]"));
    let proxy = setup(&format!("{policy}    limits: {{{limits}}}\n"), &placeholder, &ca).start();
    Site { proxy, authority: format!("{HOST}:{port}"), paths }
}

/// Sends each piece back as it comes, and quotes the key in a trailer. Some paths end in a reset instead.
async fn echo(request: hyper::Request<RecvStream>, mut respond: SendResponse<Bytes>) -> Option<()> {
    let (head, mut body) = request.into_parts();
    let mut out = respond.send_response(hyper::Response::new(()), false).ok()?;
    while let Some(data) = body.data().await {
        let data = data.ok()?;
        body.flow_control().release_capacity(data.len()).ok()?;
        out.send_data(data, false).ok()?;
    }
    match head.uri.path() {
        "/ok/large" => out.send_data(vec![b'a'; 2 << 20].into(), true).ok()?,
        "/ok/reset" => out.send_reset(h2::Reason::INTERNAL_ERROR),
        "/ok/abandon" => out.send_reset(h2::Reason::NO_ERROR),
        _ => out
            .send_trailers(HeaderMap::from_iter([(
                "x-got".try_into().unwrap(),
                head.headers.get("x-api-key")?.clone(),
            )]))
            .ok()?,
    }
    Some(())
}

async fn client(proxy: &Proxy, authority: &str, fields: &str) -> SendRequest<Bytes> {
    let mut tunnel = proxy.client();
    tunnel.connect(authority, fields).assert_status(200);
    let ca = std::fs::read_to_string(proxy.path("ca/ca.pem")).unwrap();
    let stream = crate::versions::connect_for_http2(&tunnel, &ca, HOST).await;
    // With so large a window, what the test leaves unread stalls none of its own other streams.
    let mut builder = h2::client::Builder::new();
    let (client, connection) =
        builder.initial_connection_window_size(1 << 30).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn open(client: &SendRequest<Bytes>, url: &str) -> (h2::client::ResponseFuture, SendStream<Bytes>) {
    client
        .clone()
        .ready()
        .await
        .unwrap()
        .send_request(hyper::Request::post(format!("https://{url}")).body(()).unwrap(), false)
        .unwrap()
}

async fn post(client: &SendRequest<Bytes>, url: &str, body: &str) -> Received {
    let (response, mut up) = open(client, url).await;
    up.send_data(body.to_owned().into(), true).ok();
    match response.await {
        Ok(response) => read(response).await,
        Err(reset) => {
            Received { status: 0, fields: HeaderMap::new(), body: Err(reset), trailers: HeaderMap::new() }
        }
    }
}

async fn read(response: hyper::Response<RecvStream>) -> Received {
    let ((head, mut down), mut text) = (response.into_parts(), Ok(String::new()));
    while let (Ok(so_far), Some(data)) = (&text, down.data().await) {
        text = data.map(|data| {
            down.flow_control().release_capacity(data.len()).ok();
            format!("{so_far}{}", String::from_utf8_lossy(&data))
        });
    }
    Received {
        status: head.status.as_u16(),
        fields: head.headers,
        body: text,
        trailers: down.trailers().await.ok().flatten().unwrap_or_default(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_stream_has_its_own_decision_and_bytes_and_all_share_one_connection_to_the_origin() {
    let Site { proxy, authority, paths } = site(RULES, "").await;
    let (client, url) = (client(&proxy, &authority, "").await, format!("{authority}/ok/a"));
    let bodies = Vec::from_iter((1..=20).map(|size| format!("{}{SECRET}", "a".repeat(size * 20_000))));
    for (answer, body) in futures_util::future::join_all(bodies.iter().map(|body| post(&client, &url, body)))
        .await
        .iter()
        .zip(&bodies)
    {
        assert!(*answer.body.as_ref().unwrap() == body.replace(SECRET, "outgate-stand-in*"));
        assert_eq!(answer.trailers["x-got"], STAND_IN);
    }
    let refused = post(&client, &format!("{authority}/no"), "").await;
    assert!(
        refused.status == 403
            && refused.fields["proxy-status"].to_str().unwrap().contains("REQUEST_NOT_ALLOWED")
    );
    assert!(post(&client, "other.example.test/ok/a", "").await.body.unwrap().contains("HOST_MISMATCH"));

    assert_eq!(*paths.lock(), [["/ok/a"; 20]]);
    assert_eq!(proxy.records(json!({"event": "decision", "method": "POST"})).len(), 22);
    let closes = proxy.await_records(20, json!({"event": "close", "reason": "CLOSED", "scrubbed": true}));
    let mut sizes = Vec::from_iter(closes.iter().map(|close| close["bytes_up"].as_u64().unwrap() / 20_000));
    sizes.sort_unstable();
    assert_eq!(sizes, Vec::from_iter(1..=20));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_cuts_one_stream_and_leaves_its_neighbour_and_a_stop_cuts_both() {
    let Site { proxy, authority, .. } = site(&RULES.replace("'* /ok/**'", "'* /ok/a', '* /ok/b'"), "").await;
    let run = proxy.start_run(json!({"env": "default"}));
    let (client, mut streams) = (client(&proxy, &authority, &run.authorization()).await, Vec::new());
    for path in ["a", "b"] {
        let (response, up) = open(&client, &format!("{authority}/ok/{path}")).await;
        streams.push((up, response.await.unwrap().into_body()));
    }
    let [(up, down), (_, cut)] = &mut streams[..] else { unreachable!() };

    write(
        proxy.path("policy.yaml"),
        std::fs::read_to_string(proxy.path("policy.yaml")).unwrap().replace(", '* /ok/b'", ""),
    );
    proxy.hang_up();
    assert!(cut.data().await.unwrap().is_err());
    up.send_data("still here".into(), false).unwrap();
    assert_eq!(down.data().await.unwrap().unwrap(), "still here");

    proxy.control(&["run", "stop", &run.id]).success();
    assert!(down.data().await.unwrap().is_err());
    proxy.read_log(&["verify", "--run", &run.id]).success();
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_count_as_connections_and_keep_to_the_budget() {
    let Site { proxy, authority, .. } = site(RULES, "connections: 4, upload: 50KiB").await;
    let (client, url, mut open_streams) =
        (client(&proxy, &authority, "").await, format!("{authority}/ok/a"), Vec::new());
    for _ in 0..3 {
        let (response, up) = open(&client, &url).await;
        open_streams.push((response.await.unwrap(), up));
    }
    assert!(post(&client, &url, "").await.body.unwrap().contains("`connections`"));
    drop(open_streams);
    proxy.await_records(3, json!({"event": "close", "reason": "CLIENT_RESET"}));

    // The response has to begin first, or the budget could be reported with a whole refusal.
    let (response, mut up) = open(&client, &url).await;
    let response = response.await.unwrap();
    up.send_data("a".repeat(60_000).into(), true).unwrap();
    assert!(read(response).await.body.is_err());
    let closes = [proxy.record(json!({"event": "close", "limit": "upload"}))];
    assert!((50_000..=50 << 10).contains(&closes[0]["bytes_up"].as_u64().unwrap()), "{closes:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_resets_meets_the_limits_and_every_request_that_left_has_its_decision() {
    let Site { mut proxy, authority, paths } = site(RULES, "requests_per_second: 10").await;
    let client = client(&proxy, &authority, "").await;
    for _ in 0..2000 {
        let request = hyper::Request::post(format!("https://{authority}/ok/a")).body(()).unwrap();
        let Ok((_, mut up)) =
            client.clone().ready().await.and_then(|mut client| client.send_request(request, false))
        else {
            break;
        };
        tokio::task::yield_now().await;
        up.send_reset(h2::Reason::CANCEL);
    }
    drop(client);
    proxy.stop();
    let allowed = proxy.records(json!({"method": "POST", "verdict": "allow"})).len();
    assert!(paths.lock().concat().len() <= allowed && allowed < 200, "{allowed}");
    proxy.read_log(&["verify"]).success();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_the_origin_breaks_off_never_looks_complete() {
    let Site { proxy, authority, .. } = site(RULES, "").await;
    for path in ["reset", "abandon"] {
        let answer =
            post(&client(&proxy, &authority, "").await, &format!("{authority}/ok/{path}"), "a").await;
        assert!(answer.status == 502 || answer.body.is_err(), "{path}");
    }
    proxy.await_records(2, json!({"event": "close", "reason": "UPSTREAM_RESET"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_of_http1_reaches_an_origin_of_http2_and_gets_its_trailers() {
    let Site { proxy, authority, paths } = site(RULES, "").await;
    tokio::task::block_in_place(|| {
        let mut client =
            proxy.tunnel(&authority).tls(&std::fs::read_to_string(proxy.path("ca/ca.pem")).unwrap(), HOST);
        let head = format!("POST /ok/a HTTP/1.1\r\nHost: {authority}\r\n");
        assert_eq!(client.exchange(format!("{head}Content-Length: 2\r\n\r\nhi")).text(), "hi");
        client.send(format!(
            "{head}Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n2\r\nho\r\n0\r\n\r\n"
        ));
        assert!(
            String::from_utf8(client.rest())
                .unwrap()
                .ends_with("2\r\nho\r\n0\r\nx-got: outgate-stand-in\r\n\r\n")
        );
    });
    assert_eq!(*paths.lock(), [["/ok/a"; 2]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_of_http2_reaches_an_origin_of_http1_and_its_body_is_checked_alike() {
    let serve = |mut conn: Conn| {
        while let Some(request) = conn.request() {
            let text = format!("{} {}", request.header("transfer-encoding").unwrap(), request.body.len());
            conn.send(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{text}\r\n0\r\nX-Sum: 1\r\n\r\n", text.len()));
        }
    };
    let keys = "profile: anthropic\nstrict: true\ncredential: {from: {env: REAL_KEY}}";
    let Inspected { proxy, origin } = Inspected::with(keys, |binding| binding.raw(serve), |setup| setup);
    let (client, url) = (client(&proxy, &origin.authority(HOST), "").await, format!("{HOST}/v1/messages"));
    for _ in 0..3 {
        let answer = post(&client, &url, r#"{"model": "m"}"#).await;
        assert_eq!(
            (answer.body.unwrap().as_str(), answer.trailers["x-sum"].as_bytes()),
            ("chunked 14", &b"1"[..])
        );
        proxy.await_records(1 + proxy.records(json!({"method": "POST"})).len(), json!({"event": "close"}));
    }
    assert_eq!(origin.connections().len(), 1);
    assert_eq!(post(&client, &url, r#"{"container": "c"}"#).await.status, 403);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_lets_a_stream_finish() {
    let Site { mut proxy, authority, .. } = site(RULES, "").await;
    let (response, mut up) = open(&client(&proxy, &authority, "").await, &format!("{authority}/ok/a")).await;
    let response = response.await.unwrap();
    proxy.signal(Signal::TERM);
    wait_until("the drain to begin", || proxy.scrape("/readyz").status == 503);
    up.send_data("last words".into(), true).unwrap();
    assert_eq!(read(response).await.body.unwrap(), "last words");
    assert!(proxy.wait().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_is_lost_that_the_origin_did_not_process_and_none_is_sent_twice_that_it_did() {
    for manners in [
        Manners { most_requests: Some(10), ..Manners::default() },
        Manners { most_streams: Some(4), ..Manners::default() },
        Manners { most_streams: Some(4), most_requests: Some(10), is_fickle: true },
    ] {
        let Site { proxy, authority, paths } = site_with(RULES, "", manners).await;
        let client = client(&proxy, &authority, "").await;
        let ask = async |number: usize| {
            let body = format!("{number} ").repeat(number * 100);
            let answer = post(&client, &format!("{authority}/ok/{number}"), &body).await;
            let text = answer.body.unwrap();
            assert!(text == body, "{manners:?} {number}: {text:.300} {:?}", paths.lock());
        };
        futures_util::stream::iter(0..100).for_each_concurrent(30, ask).await;

        let mut processed = paths.lock().concat();
        assert_eq!(processed.len(), 100);
        processed.sort();
        processed.dedup();
        assert_eq!(processed.len(), 100);
        assert!(paths.lock().len() <= 20, "{} connections", paths.lock().len());
        assert_eq!(proxy.records(json!({"event": "decision", "method": "POST"})).len(), 100);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn downloads_that_nobody_reads_stall_no_other_stream() {
    let Site { proxy, authority, .. } = site(RULES, "").await;
    let client = client(&proxy, &authority, "").await;
    let mut unread = Vec::new();
    for _ in 0..8 {
        let (response, mut up) = open(&client, &format!("{authority}/ok/large")).await;
        up.send_data(Bytes::new(), true).unwrap();
        unread.push(response.await.unwrap());
    }
    let url = format!("{authority}/ok/large");
    let answer = tokio::time::timeout(PATIENCE, post(&client, &url, "")).await.unwrap();
    assert_eq!(answer.body.unwrap().len(), 2 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn strict_bodies_that_wait_for_memory_stall_no_other_stream() {
    let Site { proxy, authority, .. } =
        site("profile: anthropic\nstrict: true\ncredential: {from: {env: REAL_KEY}}", "").await;
    let client = client(&proxy, &authority, "").await;
    // Without a length each takes the room of the largest body, so only two are read at a time.
    let body = format!(r#"{{"model": "m", "system": "{}"}}"#, "a".repeat(400_000));
    let url = format!("{authority}/v1/messages");
    let answers = futures_util::future::join_all((0..24).map(|_| post(&client, &url, &body))).await;
    assert!(answers.into_iter().all(|answer| answer.status == 200 && answer.body.unwrap() == body));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_is_silent_for_too_long_is_cut_beside_one_that_is_not() {
    let Site { proxy, authority, .. } = site(RULES, "idle: 3s").await;
    let client = client(&proxy, &authority, "").await;
    let (_silent, _kept_open) = open(&client, &format!("{authority}/ok/a")).await;
    let (response, mut up) = open(&client, &format!("{authority}/ok/b")).await;
    while proxy.records(json!({"event": "close", "reason": "IDLE_TIMEOUT"})).is_empty() {
        up.send_data("a".into(), false).unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    up.send_data("end".into(), true).unwrap();
    assert!(read(response.await.unwrap()).await.body.unwrap().ends_with("aend"));
}

#[tokio::test(flavor = "multi_thread")]
async fn http2_without_tls_passes_a_tunnel_with_each_authority_checked() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let seen = asked.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let seen = seen.clone();
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(socket).await.ok()?;
                while let Some(Ok((request, respond))) = connection.accept().await {
                    seen.lock().push(request.uri().to_string());
                    tokio::spawn(echo(request, respond));
                }
                Some(())
            });
        }
    });
    let placeholder = Origin::echo();
    let opened =
        exception(HOST, &placeholder).replace(&format!("[{}]", placeholder.port()), &format!("[{port}]"));
    let proxy = Proxy::with(&format!("environments: {{default: {{exceptions: [{opened}]}}}}"))
        .resolve(HOST, &placeholder)
        .start();

    let socket = proxy.tunnel(&format!("{HOST}:{port}")).socket().try_clone().unwrap();
    socket.set_nonblocking(true).unwrap();
    let (client, connection) = h2::client::handshake(TcpStream::from_std(socket).unwrap()).await.unwrap();
    tokio::spawn(connection);
    assert_eq!(post(&client, &format!("{HOST}:{port}/ok/large"), "").await.body.unwrap().len(), 2 << 20);
    assert!(post(&client, "other.example.test/ok/a", "").await.body.unwrap().contains("HOST_MISMATCH"));
    assert_eq!(*asked.lock(), [format!("http://{HOST}:{port}/ok/large")]);
    proxy.record(json!({"method": "POST", "verdict": "allow", "protocol": "http"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_waits_for_a_stream_never_leaves_once_its_run_is_stopped() {
    let manners = Manners { most_streams: Some(1), ..Manners::default() };
    let Site { proxy, authority, paths } = site_with(RULES, "", manners).await;
    let run = proxy.start_run(json!({"env": "default"}));
    let stopped = client(&proxy, &authority, &run.authorization()).await;
    let (first, _kept_open) = open(&stopped, &format!("{authority}/ok/first")).await;
    let _first = first.await.unwrap();
    let request = hyper::Request::delete(format!("https://{authority}/ok/queued")).body(()).unwrap();
    let (queued, _) = stopped.clone().ready().await.unwrap().send_request(request, true).unwrap();
    proxy.record(json!({"method": "DELETE", "verdict": "allow"}));

    proxy.control(&["run", "stop", &run.id]).success();
    assert_eq!(queued.await.unwrap().status(), 403);
    post(&client(&proxy, &authority, "").await, &format!("{authority}/ok/later"), "").await.body.unwrap();
    assert_eq!(paths.lock().concat(), ["/ok/first", "/ok/later"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_that_have_ended_leave_no_crowd_of_connections_to_the_origin() {
    let arrived = Arc::new(std::sync::Barrier::new(8));
    let serve = move |mut conn: Conn| {
        if let Some(request) = conn.request() {
            arrived.wait();
            if request.path() == "/quick" {
                conn.send(Response::ok("").bytes());
            }
            conn.rest();
        }
    };
    let ca = Ca::generate();
    let origin = Origin::at("127.0.0.1:0").tls(&ca, &[HOST]).raw(serve);
    let proxy = setup(&policy("", &origin), &origin, &ca).start();
    let client = client(&proxy, &origin.authority(HOST), "").await;
    let mut slow = Vec::new();
    for _ in 0..4 {
        let (response, mut up) = open(&client, &format!("{HOST}/slow")).await;
        up.send_data(Bytes::new(), true).unwrap();
        slow.push((response, up));
    }
    let url = format!("{HOST}/quick");
    futures_util::future::join_all((0..4).map(|_| post(&client, &url, ""))).await;
    drop(slow);
    wait_until("the spare connections to close", || {
        origin.connections().iter().filter(|seen| !seen.finished).count() <= 1
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_reaches_a_stream_that_is_still_being_judged() {
    let Site { proxy, authority, .. } = site("graphql: {mutations: []}", "").await;
    let run = proxy.start_run(json!({"env": "default"}));
    let mut client = client(&proxy, &authority, &run.authorization()).await.ready().await.unwrap();
    let request =
        hyper::Request::post(format!("https://{authority}/graphql")).header("expect", "100-continue");
    let (mut response, _kept_open) = client.send_request(request.body(()).unwrap(), false).unwrap();
    std::future::poll_fn(|cx| response.poll_informational(cx)).await.unwrap().unwrap();
    proxy.control(&["run", "stop", &run.id]).success();
    assert!(read(response.await.unwrap()).await.body.unwrap().contains("RUN_ENDED"));
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_count_against_the_limit_on_descriptors() {
    let launcher = ["sh", "-c", r#"ulimit -n 200; exec "$@""#, "sh"];
    let Inspected { proxy, origin } =
        Inspected::with("graphql: {mutations: []}", answering, |setup| setup.through(&launcher));
    let client = client(&proxy, &origin.authority(HOST), "").await;
    let mut waiting = Vec::new();
    for _ in 0..100 {
        waiting.push(open(&client, &format!("{HOST}/graphql")).await);
    }
    let last = tokio::time::timeout(PATIENCE, waiting.pop().unwrap().0).await.unwrap();
    assert_eq!(last.unwrap_err().reason(), Some(h2::Reason::ENHANCE_YOUR_CALM));
}
