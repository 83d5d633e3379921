//! Live runs, their tokens and their budgets.

mod account;
mod clients;
mod in_force;
mod ledger;
mod recover;
mod registry;
mod run;
mod store;
mod table;
mod token;

pub use account::{Account, Seat};
pub use clients::Clients;
pub use in_force::InForce;
pub use ledger::{Allowance, Ledger, Spent};
pub use registry::{Grant, RunError, Runs};
pub use run::{Run, Terms};
pub use store::{Store, StoreError};
pub use table::Identity;
pub use token::{Credentials, Token, TokenHash};
