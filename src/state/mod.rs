//! What changes while the proxy runs: runs with their tokens, grants and questions, accounts and their quotas, and the store.

mod account;
mod answers;
mod balance;
mod clients;
mod follow;
mod in_force;
mod leases;
mod questions;
mod quota;
mod recover;
mod registry;
mod run;
mod shared;
mod spec;
mod storage;
mod store;
mod table;
mod token;
mod usage;

pub use account::{Account, ConnectionSlot};
pub use answers::{Answers, Approval, MAX_GRANTS};
pub use clients::Clients;
pub use in_force::InForce;
pub use leases::Leases;
pub use questions::{Hints, Question, Questions};
pub use quota::{PossibleMiss, Quota};
pub use registry::{RunError, RunPolicy, Runs, Unsaved};
pub use run::{NewRun, Run};
pub use shared::SharedStore;
pub use spec::RunSpec;
pub use storage::Storage;
pub use store::{Store, StoreError};
pub use table::Identity;
pub use token::{Credentials, Token, TokenHash};
pub use usage::{Budget, Budgets, Counter, Usage};
