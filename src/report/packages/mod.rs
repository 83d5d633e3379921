//! `log packages`: the package files that came in, as far as the log shows them.

mod coverage;
mod cyclonedx;
mod list;

pub use list::{Collector, Fetched, Packages};
