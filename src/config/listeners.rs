//! The addresses that a policy listens on, no two of which may collide.

use std::net::{IpAddr, SocketAddr};

use super::loader::{Field, Fields, Loader};
use super::{DEFAULT_LISTENER, Transparent, bounds, schema, values};
use crate::policy::Environment;

const DNS_PORT: u16 = 53;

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
        self.claim(field, address, listeners);
        Some(address)
    }

    /// `--transparent` gives the address, and the file may still give the ports.
    pub fn transparent(&mut self, top: &Fields, listeners: &mut Listeners) -> Option<Transparent> {
        let field = top.get("transparent");
        let section = self.section(top, "transparent", &schema::TRANSPARENT);
        let written = match field {
            Some(field) if self.overrides.transparent.is_none() => {
                self.required(field, &section, "address", "10.89.77.2")
            }
            _ => section.get("address"),
        };
        let address: IpAddr = self.overrides.transparent.or(self.value(written, values::own_address))?;
        let ports = match section.get("ports") {
            None => Environment::DEFAULT_PORTS.into(),
            ports => self.list(ports, values::port),
        };
        let any_port = |text: &str| if text == "0" { Ok(0) } else { values::port(text) };
        let dns_port = self.value(section.get("dns_port"), any_port).unwrap_or(DNS_PORT);
        let transparent = Transparent { address, ports, dns_port };
        if let Some(field) = field {
            transparent.addresses().for_each(|address| self.claim(field, address, listeners));
        }
        Some(transparent)
    }

    fn claim(&mut self, field: Field, address: SocketAddr, listeners: &mut Listeners) {
        if address.port() == 0 {
            return;
        }
        if let Some((_, owner)) = listeners.0.iter().find(|&&(taken, _)| collide(taken, address)) {
            self.error(
                field.line,
                format_args!("{address} is already taken by {owner}; choose another port"),
            );
        }
        listeners.0.push((address, format!("`{}` on line {}", field.key, field.line)));
    }
}

fn collide(a: SocketAddr, b: SocketAddr) -> bool {
    let overlap = a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified();
    a.port() == b.port() && a.is_ipv4() == b.is_ipv4() && overlap
}
