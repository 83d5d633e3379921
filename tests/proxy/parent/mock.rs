//! A parent proxy that records what it is asked, and dials nothing but 127.0.0.1.

use std::io::{BufRead, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::origin::Binding;
use crate::support::*;

pub struct Parent {
    pub server: Origin,
    asked: Arc<Mutex<Vec<Request>>>,
}

impl Parent {
    pub fn start() -> Self {
        Self::answering(|_| None)
    }

    /// A request that `own_answer` has bytes for gets those, and goes no further.
    pub fn answering(own_answer: impl Fn(&Request) -> Option<Vec<u8>> + Send + Sync + 'static) -> Self {
        Self::on(Origin::at("127.0.0.1:0"), own_answer)
    }

    pub fn on(
        binding: Binding,
        own_answer: impl Fn(&Request) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let asked = Arc::<Mutex<Vec<Request>>>::default();
        let recorded = Arc::clone(&asked);
        let server = binding.raw(move |mut client| {
            while let Some(request) = client.request() {
                recorded.lock().push(request.clone());
                match own_answer(&request) {
                    Some(answer) => return client.write_all(&answer).unwrap(),
                    None if request.method == "CONNECT" => return tunnel(client, dial(&request.target)),
                    None => _ = client.send(forward(&request).with("Connection", "keep-alive").bytes()),
                }
            }
        });
        Self { server, asked }
    }

    pub fn url(&self) -> String {
        self.server.url("127.0.0.1", "")
    }

    pub fn requests(&self) -> Vec<Request> {
        self.asked.lock().clone()
    }

    /// The method and target of each request.
    pub fn asked(&self) -> Vec<String> {
        self.requests().iter().map(|request| format!("{} {}", request.method, request.target)).collect()
    }
}

fn dial(authority: &str) -> Conn {
    let port = authority.rsplit_once(':').unwrap().1.parse().unwrap();
    Conn::open(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port))
}

fn forward(request: &Request) -> Response {
    let rest = request.target.strip_prefix("http://").expect("absolute form");
    let (authority, path) = rest.split_at(rest.find('/').unwrap());
    let fields = request.fields.iter().filter(|(name, _)| name != "Proxy-Authorization");
    let fields: String = fields.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!("{} {path} HTTP/1.1\r\n{fields}\r\n", request.method);
    let mut response = dial(authority).exchange([head.as_bytes(), &request.body].concat());
    response.fields.retain(|(name, _)| name != "Content-Length");
    response
}

/// Looks at each end in turn, since one inside TLS cannot be shared between two threads.
fn tunnel(mut client: Conn, mut origin: Conn) {
    client.send("HTTP/1.0 200 Connection established\r\nProxy-Agent: mock\r\n\r\n");
    for end in [&client, &origin] {
        end.socket().set_read_timeout(Some(Duration::from_millis(2))).unwrap();
    }
    while pass(&mut client, &mut origin) && pass(&mut origin, &mut client) {}
}

fn pass(from: &mut Conn, to: &mut Conn) -> bool {
    let bytes = match from.fill_buf() {
        Ok(bytes) => bytes.to_vec(),
        Err(error) => return error.kind() == ErrorKind::WouldBlock,
    };
    from.consume(bytes.len());
    !bytes.is_empty() && to.write_all(&bytes).and_then(|()| to.flush()).is_ok()
}
