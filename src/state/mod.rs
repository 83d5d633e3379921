//! What changes while the proxy runs: runs with their tokens, grants and questions, accounts and their quotas, and the store.

mod account;
mod answers;
mod clients;
mod in_force;
mod questions;
mod quota;
mod recover;
mod registry;
mod run;
mod spec;
mod store;
mod table;
mod token;
mod usage;

pub use account::{Account, ConnectionSlot};
pub use answers::{Answers, Approval, MAX_GRANTS};
pub use clients::Clients;
pub use in_force::InForce;
pub use questions::{Hints, Question, Questions};
pub use quota::Quota;
pub use registry::{RunError, RunPolicy, Runs};
pub use run::{NewRun, Run};
pub use spec::RunSpec;
pub use store::{Store, StoreError};
pub use table::Identity;
pub use token::{Credentials, Token, TokenHash};
pub use usage::{Budgets, Usage};
