//! One end of a connection, for a test's client or origin.
//!
//! ```ignore
//! let mut tunnel = proxy.tunnel("ok.example.test:443");   // CONNECT, and a 200
//! tunnel.send(Hello::new("no.example.test").bytes());
//! assert_eq!(tunnel.alert(), 112);
//!
//! let mut secure = proxy.tunnel("ok.example.test:443").tls(ca.pem(), "ok.example.test");
//! let reply = secure.exchange("GET / HTTP/1.1\r\nHost: ok.example.test\r\n\r\n");
//! ```

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use super::http::{Request, Response};
use super::{PATIENCE, tls};

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// A buffered stream, plain or TLS. `Read`, `BufRead` and `Write` are there for what may fail.
pub struct Conn {
    stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
}

impl Conn {
    #[track_caller]
    pub fn open(address: SocketAddr) -> Self {
        Self::plain(TcpStream::connect_timeout(&address, PATIENCE).unwrap())
    }

    /// Connects from a chosen address. On Linux all of 127.0.0.0/8 will do.
    #[track_caller]
    pub fn open_from(source: IpAddr, address: SocketAddr) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::plain(socket.into())
    }

    pub fn plain(socket: TcpStream) -> Self {
        Self::over(socket.try_clone().unwrap(), socket)
    }

    /// `stream` is some layer over `socket`.
    pub fn over(stream: impl Stream + 'static, socket: TcpStream) -> Self {
        socket.set_nodelay(true).ok();
        socket.set_read_timeout(Some(PATIENCE)).ok();
        socket.set_write_timeout(Some(PATIENCE)).ok();
        Self { stream: BufReader::with_capacity(64 * 1024, Box::new(stream)), socket }
    }

    /// Does a TLS handshake as a client that trusts only `ca_pem`.
    #[track_caller]
    pub fn tls(self, ca_pem: &str, name: &str) -> Self {
        self.try_tls(tls::client_config(ca_pem), name).unwrap()
    }

    pub fn try_tls(mut self, config: rustls::ClientConfig, name: &str) -> io::Result<Self> {
        let name = name.to_owned().try_into().unwrap();
        let mut session = rustls::ClientConnection::new(config.into(), name).unwrap();
        while session.is_handshaking() {
            session.complete_io(&mut self)?;
        }
        let socket = self.socket.try_clone()?;
        Ok(Self::over(rustls::StreamOwned::new(session, self), socket))
    }

    /// The socket underneath. A clone of it can write while this end reads.
    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.write_all(bytes.as_ref()).unwrap();
        self.flush().unwrap();
        self
    }

    /// Reads exactly `length` bytes.
    #[track_caller]
    pub fn receive(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Reads until the peer closes or resets the connection.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.read_to_end(&mut bytes) {
            let timed_out = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
            assert!(!timed_out, "the connection stayed open, after {} bytes", bytes.len());
        }
        bytes
    }

    /// Asserts that the peer ends the connection with nothing more to say.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(String::from_utf8_lossy(&self.rest()), "", "bytes came before the close");
    }

    /// Asserts that `bytes` come back, as they do from [`Origin::echo`](super::Origin::echo).
    #[track_caller]
    pub fn assert_echoes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        assert!(self.send(bytes).receive(bytes.len()) == bytes, "other bytes came back");
        self
    }

    /// Reads a fatal TLS alert and the close after it, and returns the alert's description.
    #[track_caller]
    pub fn alert(&mut self) -> u8 {
        match self.rest()[..] {
            [21, 3, _, 0, 2, 2, description] => description,
            ref other => panic!("expected one fatal TLS alert, got \"{}\"", other.escape_ascii()),
        }
    }

    /// Sends `CONNECT`, with `fields` (each ending in CRLF) after Host, and reads the reply.
    #[track_caller]
    pub fn connect(&mut self, authority: &str, fields: &str) -> Response {
        self.send(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{fields}\r\n"))
            .connect_reply()
    }

    /// Reads the reply to a `CONNECT`, which has a body only if it is a refusal.
    #[track_caller]
    pub fn connect_reply(&mut self) -> Response {
        let mut reply = self.reply_head();
        if reply.status != 200 {
            reply.read_body(self).unwrap();
        }
        reply
    }

    /// Sends `GET` for an absolute URL, with `fields` (each ending in CRLF) after Host, and reads the reply.
    #[track_caller]
    pub fn get(&mut self, url: &str, fields: &str) -> Response {
        let authority = url.split('/').nth(2).expect("an absolute URL");
        self.exchange(format!("GET {url} HTTP/1.1\r\nHost: {authority}\r\n{fields}\r\n"))
    }

    /// Sends a request as it is written, and reads the reply.
    #[track_caller]
    pub fn exchange(&mut self, request: impl AsRef<[u8]>) -> Response {
        self.send(request).reply()
    }

    /// Reads one whole response. An interim one counts.
    #[track_caller]
    pub fn reply(&mut self) -> Response {
        let mut reply = self.reply_head();
        reply.read_body(self).expect("a complete body");
        reply
    }

    /// Reads a response up to its body.
    #[track_caller]
    pub fn reply_head(&mut self) -> Response {
        Response::read_head(self).expect("an HTTP response")
    }

    /// As an origin, reads one whole request, unless the connection ends first.
    pub fn request(&mut self) -> Option<Request> {
        let mut request = Request::read_head(self).ok()?;
        request.read_body(self).ok()?;
        Some(request)
    }

    /// Sends FIN, and goes on reading.
    pub fn close_write(&mut self) -> &mut Self {
        self.socket.shutdown(Shutdown::Write).ok();
        self
    }

    /// Ends the connection with RST.
    pub fn reset(self) {
        SockRef::from(&self.socket).set_linger(Some(Duration::ZERO)).unwrap();
    }
}

impl Read for Conn {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl BufRead for Conn {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.stream.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.stream.consume(amount);
    }
}

impl Write for Conn {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().flush()
    }
}
