//! What surrounds the proxy in a process: listeners, reloads, timers, metrics and the control API.

mod activation;
pub mod api;
mod handle;
mod housekeeping;
mod http;
mod listeners;
mod metrics;
mod policy_files;
mod reload;
mod start;
mod writers;

pub use activation::ActivatedSockets;
pub use handle::Server;
pub use policy_files::PolicyFiles;
pub use reload::{Reloader, warnings};
pub use start::{Service, SingleRun};
