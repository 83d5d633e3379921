//! What changes while the proxy runs: runs with their tokens, grants and questions, suspensions, and accounts.

mod account;
mod body_memory;
mod clients;
mod in_force;
mod issued;
mod listing_memory;
mod misses;
mod packages;
mod questions;
mod repeats;
mod run;
mod runs;
mod suspensions;
mod table;
mod terms;

pub use account::{Account, ConnectionSlot, Repeated};
pub use body_memory::{BodyMemory, BodyRoom};
pub use clients::Clients;
pub use in_force::InForce;
pub use issued::Issued;
pub use listing_memory::{ListingMemory, ListingRoom};
pub use misses::{Misses, Quote, Stake};
pub use packages::{Lead, PackageFacts, Withheld};
pub use questions::{Hints, Petitioner, Question, Questions};
pub use repeats::{Repeat, Repeats};
pub use run::{NewRun, Run};
pub use runs::{RunError, RunPolicy, Runs, TakenUp};
pub use suspensions::Hold;
pub use table::Identity;
