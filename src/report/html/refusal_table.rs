//! Refusals by class, and the observations, for one run or for many.

use askama::Template;

use super::capped::first_rows;
use super::show;
use crate::report::groups;
use crate::report::refusals::{self, Group, Refusals};

#[derive(Template)]
#[template(path = "refusals.html")]
pub struct RefusalTable<'a> {
    refusals: &'a Refusals,
    links_runs: bool,
}

impl<'a> RefusalTable<'a> {
    pub(super) fn of_one_run(refusals: &'a Refusals) -> Self {
        Self { refusals, links_runs: false }
    }

    /// Each row links to the console's pages of its runs.
    pub fn across_runs(refusals: &'a Refusals) -> Self {
        Self { refusals, links_runs: true }
    }

    /// The first rows of each class of refusal, and how many more it has.
    fn classes(&self) -> impl Iterator<Item = (&[Group], usize)> {
        self.refusals.groups.chunk_by(|a, b| a.class == b.class).map(first_rows)
    }
}
