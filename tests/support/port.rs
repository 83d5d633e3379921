//! A port for a server that cannot be told to choose its own.

use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

/// While it lives, the kernel gives the port to no socket that asks for any free one. A server that names it and sets
/// `SO_REUSEADDR` can listen there, and until then a connection is refused.
pub struct Port {
    pub address: SocketAddr,
    _socket: Socket,
}

impl Port {
    pub fn any() -> Self {
        Self::at("127.0.0.1:0".parse().unwrap())
    }

    pub fn at(address: SocketAddr) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&address.into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _socket: socket }
    }
}
