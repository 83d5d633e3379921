//! Rules, address classes, environments, and the decision.
//!
//! Nothing here does I/O or reads a clock: the time and the DNS answers are arguments. A request goes
//! `Target -> Permit -> Route`, and only a [`Judge`] can take it a step further.

pub mod address;
mod ceiling;
mod denial;
mod environment;
mod environments;
mod grant;
mod guard;
pub mod inspect;
mod judge;
mod local;
mod lookup;
pub mod networks;
pub mod packages;
mod parent;
mod rules;
mod run_rules;
mod stop_on;
mod wildcard;

pub use ceiling::Ceiling;
pub use denial::Denial;
pub use environment::{Ask, Environment, Exception, HostBudget, Limits, Mode, Pods};
pub use environments::Policy;
pub use grant::Grant;
pub use guard::{Hop, Route, Way};
pub use judge::{Judge, Permit};
pub use local::Local;
pub use lookup::{LookupPermit, RecordKind};
pub use parent::{Login, Parent, Resolve};
pub use rules::{
    Advice, Fix, MAX_RULES, Mark, Pattern, Regex, Rule, RuleError, RuleSet, RuleSetError, RuleWarning,
};
pub use run_rules::{RunBudgets, RunRules, Tripwires};
pub use stop_on::{StopOn, Tripwire};
