//! The addresses that a policy listens on, no two of which may collide.

use std::net::SocketAddr;

use super::loader::{Field, Fields, Loader};
use super::{DEFAULT_LISTENER, bounds, values};

/// Every address that will be bound, with what asked for it.
#[derive(Default)]
pub struct Listeners(Vec<(SocketAddr, String)>);

impl Loader<'_> {
    pub fn shared_listeners(&mut self, top: &Fields, listeners: &mut Listeners) -> Vec<SocketAddr> {
        if !self.overrides.listen.is_empty() {
            self.list(top.get("listen"), values::listener);
            listeners.0.extend(self.overrides.listen.iter().map(|&address| (address, "--listen".into())));
            return self.overrides.listen.clone();
        }
        if top.get("listen").is_none() {
            listeners.0.push((DEFAULT_LISTENER, "the default of the top-level `listen`".into()));
            return vec![DEFAULT_LISTENER];
        }
        self.listeners(top.get("listen"), listeners)
    }

    /// Addresses to listen on, none of which is taken by an earlier key.
    pub fn listeners(&mut self, field: Option<Field>, listeners: &mut Listeners) -> Vec<SocketAddr> {
        let items = self.items(field, bounds::LISTENERS);
        items.into_iter().filter_map(|item| self.listener(item, listeners)).collect()
    }

    pub fn listener(&mut self, field: Field, listeners: &mut Listeners) -> Option<SocketAddr> {
        let address = self.value(Some(field), values::listener)?;
        if address.port() == 0 {
            return Some(address);
        }
        if let Some((_, owner)) = listeners.0.iter().find(|&&(taken, _)| collide(taken, address)) {
            self.error(
                field.line,
                format_args!("{address} is already taken by {owner}; choose another port"),
            );
        }
        listeners.0.push((address, format!("`{}` on line {}", field.key, field.line)));
        Some(address)
    }
}

fn collide(a: SocketAddr, b: SocketAddr) -> bool {
    let overlap = a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified();
    a.port() == b.port() && a.is_ipv4() == b.is_ipv4() && overlap
}
