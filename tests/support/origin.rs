//! Servers that record what reaches them.
//!
//! ```ignore
//! let echo = Origin::echo();
//! let web = Origin::http(|request| Response::ok("hello").with("Set-Cookie", "a=b"));
//! let secure = Origin::at("127.0.0.1:0").tls(&ca, &["ok.example.test"]).http(|_| Response::ok("hello"));
//! let ssh = Origin::raw(|mut conn| drop(conn.send("SSH-2.0-test\r\n").rest()));
//! ```

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use socket2::SockRef;

use super::conn::Stream;
use super::{Ca, Conn, Request, Response, wait_for};

/// How much of each connection is kept. The rest is only counted.
const KEPT_BYTES: usize = 32 * 1024 * 1024;

pub struct Origin {
    listener: Arc<TcpListener>,
    stopped: Arc<AtomicBool>,
    connections: Arc<Mutex<Vec<Arc<Mutex<Seen>>>>>,
    requests: Arc<Mutex<Vec<Request>>>,
    secure: bool,
    address: SocketAddr,
}

/// What one connection carried. Under TLS, that is the plain text.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub received: Vec<u8>,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The handler has returned, so the counts are final.
    pub finished: bool,
}

/// A bound port that does not serve yet.
pub struct Binding {
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    /// The address of a server that ends TLS for it.
    front: Option<SocketAddr>,
}

impl Origin {
    /// Sends back what it receives, on loopback.
    pub fn echo() -> Self {
        Self::at("127.0.0.1:0").echo()
    }

    /// Answers each request with `respond`, with keep-alive, on loopback.
    pub fn http(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::at("127.0.0.1:0").http(respond)
    }

    /// Gives each connection to `serve` on a thread of its own, on loopback.
    pub fn raw(serve: impl Fn(Conn) + Send + Sync + 'static) -> Self {
        Self::at("127.0.0.1:0").raw(serve)
    }

    #[track_caller]
    pub fn at(address: impl ToString) -> Binding {
        let address: SocketAddr = address.to_string().parse().unwrap();
        let listener = TcpListener::bind(address).unwrap();
        SockRef::from(&listener).listen(1024).unwrap();
        Binding { listener, tls: None, front: None }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn port(&self) -> u16 {
        self.address().port()
    }

    /// `host`, with this origin's port.
    pub fn authority(&self, host: &str) -> String {
        format!("{host}:{}", self.port())
    }

    pub fn url(&self, host: &str, path: &str) -> String {
        format!("{}://{}{path}", if self.secure { "https" } else { "http" }, self.authority(host))
    }

    /// Every connection so far, oldest first.
    pub fn connections(&self) -> Vec<Seen> {
        self.connections.lock().iter().map(|seen| seen.lock().clone()).collect()
    }

    /// Waits until there have been at least `count` connections, and all of them have finished.
    #[track_caller]
    pub fn finished(&self, count: usize) -> Vec<Seen> {
        wait_for(&format!("{count} connections to the origin to finish"), || {
            let done = |all: &[Arc<Mutex<Seen>>]| all.len() >= count && all.iter().all(|c| c.lock().finished);
            let done = done(&self.connections.lock());
            done.then(|| self.connections())
        })
    }

    /// What all connections have received, one after the other.
    pub fn received(&self) -> Vec<u8> {
        self.connections().into_iter().flat_map(|seen| seen.received).collect()
    }

    /// The complete requests that an `http` origin has read.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // On Linux this wakes `accept` and refuses further connections.
        SockRef::from(&*self.listener).shutdown(Shutdown::Both).ok();
    }
}

impl Binding {
    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap()
    }

    /// Clients are to reach it through the server at `front`, which ends their TLS.
    pub fn behind_tls_at(self, front: SocketAddr) -> Self {
        Self { front: Some(front), ..self }
    }

    pub fn tls(self, ca: &Ca, names: &[&str]) -> Self {
        self.tls_with(ca.server_config(names))
    }

    pub fn tls_with(self, config: ServerConfig) -> Self {
        Self { tls: Some(Arc::new(config)), ..self }
    }

    pub fn echo(self) -> Origin {
        self.raw(|mut conn| {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(read @ 1..) = conn.read(&mut buffer) {
                if conn.write_all(&buffer[..read]).is_err() {
                    break;
                }
            }
        })
    }

    pub fn http(self, respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Origin {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let recorded = Arc::clone(&requests);
        let answer = move |conn: &mut Conn| -> io::Result<bool> {
            let mut request = Request::read_head(conn)?;
            if request.header("expect").is_some() {
                conn.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            }
            request.read_body(conn)?;
            recorded.lock().push(request.clone());
            let response = respond(&request);
            conn.write_all(&if request.method == "HEAD" {
                response.head().into()
            } else {
                response.bytes()
            })?;
            conn.flush()?;
            Ok(![request.header("connection"), response.header("connection")].contains(&Some("close")))
        };
        let mut origin = self.raw(move |mut conn| while answer(&mut conn).unwrap_or(false) {});
        origin.requests = requests;
        origin
    }

    pub fn raw(self, serve: impl Fn(Conn) + Send + Sync + 'static) -> Origin {
        let origin = Origin {
            address: self.front.unwrap_or_else(|| self.address()),
            listener: Arc::new(self.listener),
            stopped: Arc::default(),
            connections: Arc::default(),
            requests: Arc::default(),
            secure: self.tls.is_some() || self.front.is_some(),
        };
        let (listener, stopped) = (Arc::clone(&origin.listener), Arc::clone(&origin.stopped));
        let (connections, serve) = (Arc::clone(&origin.connections), Arc::new(serve));
        thread::spawn(move || {
            let incoming = listener.incoming().take_while(|_| !stopped.load(Ordering::SeqCst));
            for socket in incoming.flatten() {
                let seen = Arc::<Mutex<Seen>>::default();
                connections.lock().push(Arc::clone(&seen));
                let stream = Recording { stream: layer(&socket, self.tls.clone()), seen };
                let serve = Arc::clone(&serve);
                thread::spawn(move || serve(Conn::over(stream, socket)));
            }
        });
        origin
    }
}

fn layer(socket: &TcpStream, tls: Option<Arc<ServerConfig>>) -> Box<dyn Stream> {
    let socket = socket.try_clone().unwrap();
    match tls {
        Some(config) => Box::new(Secure(StreamOwned::new(ServerConnection::new(config).unwrap(), socket))),
        None => Box::new(socket),
    }
}

/// A server's TLS stream that sends `close_notify` when dropped.
struct Secure(StreamOwned<ServerConnection, TcpStream>);

impl Read for Secure {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Secure {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Drop for Secure {
    fn drop(&mut self) {
        self.0.conn.send_close_notify();
        while self.0.conn.wants_write() && self.0.conn.write_tls(&mut self.0.sock).is_ok() {}
    }
}

struct Recording {
    stream: Box<dyn Stream>,
    seen: Arc<Mutex<Seen>>,
}

impl Read for Recording {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        let mut seen = self.seen.lock();
        seen.bytes_in += read as u64;
        if seen.received.len() < KEPT_BYTES {
            seen.received.extend_from_slice(&buffer[..read]);
        }
        Ok(read)
    }
}

impl Write for Recording {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.stream.write(bytes)?;
        self.seen.lock().bytes_out += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.seen.lock().finished = true;
    }
}
