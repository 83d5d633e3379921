//! Running the suite with HTTP/2 on either side of outgate.
//!
//! The tests write and read HTTP/1. With `OUTGATE_TEST_HTTP=2,1`, `1,2` or `2,2`, a translator stands between outgate
//! and the client, the origin or both.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, LazyLock};

use hyper::body::Incoming;
use hyper::client::conn as client;
use hyper::ext::ReasonPhrase;
use hyper::header::HOST;
use hyper::server::conn as server;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::Mutex;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::support::origin::Binding;
use crate::support::{Ca, Conn, Origin, tls};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Http {
    One,
    Two,
}

/// The versions of the client and of the origin.
pub fn under_test() -> (Http, Http) {
    match std::env::var("OUTGATE_TEST_HTTP").as_deref() {
        Err(_) | Ok("1,1") => (Http::One, Http::One),
        Ok("1,2") => (Http::One, Http::Two),
        Ok("2,1") => (Http::Two, Http::One),
        Ok("2,2") => (Http::Two, Http::Two),
        Ok(other) => {
            panic!("OUTGATE_TEST_HTTP is {other:?}; give the client's and the origin's version, as in 2,1")
        }
    }
}

/// Does the client's handshake in an open tunnel.
pub fn client(tunnel: Conn, ca_pem: &str, host: &'static str) -> Conn {
    if under_test().0 == Http::One {
        return tunnel.tls(ca_pem, host);
    }
    let sender = RUNTIME.block_on(async {
        let stream = TokioIo::new(connect_for_http2(&tunnel, ca_pem, host).await);
        let (sender, connection) = client::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        sender
    });
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = Conn::open(listener.local_addr().unwrap());
    let far = listener.accept().unwrap().0;
    RUNTIME.spawn(async move {
        let service = service_fn(|request| ask_in_http2(sender.clone(), request));
        let mut builder = server::http1::Builder::new();
        builder.auto_date_header(false).serve_connection(TokioIo::new(into_async(far)), service).await
    });
    near
}

pub async fn connect_for_http2(
    tunnel: &Conn,
    ca_pem: &str,
    host: &'static str,
) -> tokio_rustls::client::TlsStream<TcpStream> {
    let mut config = tls::client_config(ca_pem);
    config.alpn_protocols = vec![b"h2".to_vec()];
    let socket = into_async(tunnel.socket().try_clone().unwrap());
    TlsConnector::from(Arc::new(config)).connect(host.try_into().unwrap(), socket).await.unwrap()
}

/// A port for an origin inside TLS. Like a real one, an origin of HTTP/2 speaks HTTP/1 too if it is asked to.
pub fn origin(version: Http, ca: &Ca, names: &[&str]) -> Binding {
    let binding = Origin::at("127.0.0.1:0");
    if version == Http::One {
        return binding.tls(ca, names);
    }
    let mut config = ca.server_config(names);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let front = TcpListener::bind("127.0.0.1:0").unwrap();
    let behind = binding.address();
    let binding = binding.behind_tls_at(front.local_addr().unwrap());
    front.set_nonblocking(true).unwrap();
    RUNTIME.spawn(async move {
        let front = tokio::net::TcpListener::from_std(front).unwrap();
        while let Ok((socket, _)) = front.accept().await {
            tokio::spawn(serve_front(acceptor.clone(), socket, behind));
        }
    });
    binding
}

async fn ask_in_http2(
    mut sender: client::http2::SendRequest<Incoming>,
    mut request: hyper::Request<Incoming>,
) -> Result<hyper::Response<Incoming>, Failure> {
    if request.uri().authority().is_none() {
        let host = request.headers_mut().remove(HOST).ok_or("no Host")?;
        let url = hyper::Uri::builder().scheme("https").authority(host.as_bytes());
        *request.uri_mut() = url.path_and_query(request.uri().to_string()).build()?;
    }
    let mut response = sender.send_request(request).await?;
    // HTTP/2 has no phrase, so a refusal's code is only in this field.
    let status = response.headers().get("proxy-status").and_then(|value| value.to_str().ok());
    let phrase = status.and_then(|status| status.split('"').nth(1)).unwrap_or("From the origin").to_owned();
    response.extensions_mut().insert(ReasonPhrase::try_from(phrase)?);
    Ok(response)
}

async fn serve_front(acceptor: TlsAcceptor, socket: TcpStream, behind: SocketAddr) -> Result<(), Failure> {
    socket.set_nodelay(true)?;
    let mut stream = acceptor.accept(socket).await?;
    if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
        tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(behind).await?).await?;
        return Ok(());
    }
    let idle = Arc::new(Mutex::new(None));
    let service = service_fn(|request| ask_in_http1(idle.clone(), behind, request));
    let mut builder = server::http2::Builder::new(TokioExecutor::new());
    Ok(builder.auto_date_header(false).serve_connection(TokioIo::new(stream), service).await?)
}

async fn ask_in_http1(
    idle: Arc<Mutex<Option<client::http1::SendRequest<Incoming>>>>,
    behind: SocketAddr,
    mut request: hyper::Request<Incoming>,
) -> Result<hyper::Response<Incoming>, Failure> {
    let host = request.uri().authority().ok_or("no authority")?.as_str().parse()?;
    request.headers_mut().insert(HOST, host);
    *request.uri_mut() = request.uri().path_and_query().ok_or("no path")?.as_str().parse()?;
    *request.version_mut() = hyper::Version::HTTP_11;
    let kept = idle.lock().await.take().filter(|sender| sender.is_ready());
    let mut sender = match kept {
        Some(sender) => sender,
        None => {
            let socket = TcpStream::connect(behind).await?;
            socket.set_nodelay(true)?;
            let (sender, connection) = client::http1::handshake(TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            sender
        }
    };
    let response = sender.send_request(request).await?;
    *idle.lock().await = Some(sender);
    Ok(response)
}

fn into_async(socket: std::net::TcpStream) -> TcpStream {
    socket.set_nodelay(true).unwrap();
    socket.set_nonblocking(true).unwrap();
    TcpStream::from_std(socket).unwrap()
}
