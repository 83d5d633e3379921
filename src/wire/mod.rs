//! Values and parsers. Nothing here does I/O or reads a clock.

pub mod git;
pub mod graphql;
pub mod handshake;
pub mod hello;
mod host;
pub mod http;
pub mod json;
pub mod link;
pub mod listing;
pub mod path;
mod proxy_address;
pub mod proxy_protocol;
mod reason;
mod run_id;
pub mod socks5;
pub mod spelling;
mod target;
pub mod text;

pub use host::{Host, InvalidHost, Name};
pub use proxy_address::ProxyAddress;
pub use reason::{Limit, Reason, Verdict};
pub use run_id::{InvalidRunId, RunId};
pub use target::Target;

/// Implements `Serialize` and `Deserialize` through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// How outgate introduces itself to an SSH client, which it does only to refuse it.
pub const SSH_REFUSAL_BANNER: &[u8] = b"SSH-2.0-outgate\r\n";
