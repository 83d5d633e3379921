//! What surrounds the proxy in a process: listeners, reloads, timers, metrics, the control API and the console.

mod activation;
pub mod api;
mod confined;
pub mod console;
mod handle;
mod housekeeping;
mod http;
mod listeners;
mod logs;
mod metrics;
mod notify;
mod pods;
mod policy_files;
mod records;
mod reload;
mod replica;
mod spool;
mod start;
mod threads;
mod writers;

pub use activation::ActivatedSockets;
pub use confined::confine;
pub use handle::Server;
pub use policy_files::PolicyFiles;
pub use reload::{Reloader, warnings};
pub use start::{Service, SingleRun};
pub use threads::start_runtime;
