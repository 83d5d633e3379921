//! The causes of refusals that a reason code alone would not lead anyone to.

use std::collections::BTreeSet;

use super::inside::parse_address;
use crate::audit::read::{Entry, EventKind, Record};
use crate::policy::address;
use crate::wire::Reason;

/// The most targets that are named.
const MAX_TARGETS: usize = 5;

#[derive(Default)]
pub struct Causes {
    has_fake_addresses: bool,
    /// Targets whose tunnels carried neither TLS nor HTTP.
    lacking_raw: BTreeSet<String>,
}

impl Causes {
    pub fn add(&mut self, entry: &Entry<'_>) {
        let record = entry.record;
        if record.event != EventKind::Decision {
            return;
        }
        self.has_fake_addresses |= met_fake_address(record);
        if record.code() == Some(Reason::ProtocolNotAllowed)
            && self.lacking_raw.len() < MAX_TARGETS
            && let Some((host, port)) = record.host.as_deref().zip(record.port)
        {
            self.lacking_raw.insert(format!("{host}:{port}"));
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        if self.has_fake_addresses {
            text += &format!("Note: {}.\n", address::FAKE_ADVICE);
        }
        for target in &self.lacking_raw {
            text += &format!(
                "Note: {target} needs a raw rule, since it carries neither TLS nor HTTP: --allow-raw {target}\n"
            );
        }
        text
    }
}

/// Whether a name was refused for an address that the host's DNS seems to have made up.
pub fn met_fake_address(record: &Record<'_>) -> bool {
    matches!(record.code(), Some(Reason::AddressReserved | Reason::AddressPrivate))
        && record.host.as_deref().is_some_and(|host| parse_address(host).is_none())
        && record.address.as_deref().and_then(parse_address).is_some_and(address::is_fake)
}
