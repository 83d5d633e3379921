//! The open connections and their flows, as the rest of the process sees them.
//!
//! An open connection has no timer and watches no channel. The sweep looks at its handle instead.

mod cut;
mod flow;
mod handle;
mod listener;
mod party;
mod passage;
mod table;

pub use cut::CutSwitch;
pub(super) use flow::Flow;
pub(super) use handle::{ConnectionHandle, State};
pub use listener::{FindTarget, Listener, Owner};
pub use party::Party;
pub(super) use passage::{InspectedRequest, Passage, Scrutiny};
pub(super) use table::ConnectionTable;
