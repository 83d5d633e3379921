//! What a fence leaves open.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::str::FromStr;

#[derive(Clone, Copy)]
pub struct Exit {
    pub address: Ipv4Addr,
    /// One TCP port, or `None` for everything at the address.
    pub port: Option<u16>,
}

impl FromStr for Exit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let exit = match text.parse::<SocketAddrV4>() {
            Ok(both) => Self { address: *both.ip(), port: Some(both.port()) },
            Err(_) => {
                Self { address: text.parse().map_err(|_| "give the proxy's IPv4 address")?, port: None }
            }
        };
        if exit.port == Some(0) {
            return Err("nothing listens on port 0");
        }
        Ok(exit)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}:{port}", self.address),
            None => self.address.fmt(f),
        }
    }
}
