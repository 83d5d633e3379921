//! What the console's templates are given. They escape every value.

use askama::Template;
use jiff::Timestamp;

use super::access::Viewer;
use crate::config::console::Role;
use crate::control::messages::{ConnectionState, GrantState, QuestionState, RunState};
use crate::report::html::decisions::{self, Row};
use crate::report::html::{Parts, RefusalTable, show};
use crate::report::{format, refusals};
use crate::store::Listing;

#[derive(Template)]
#[template(path = "console/session.html")]
pub struct Session<'a> {
    pub viewer: &'a Viewer,
    /// This is `None` if the console has no proxy behind it.
    pub questions: Option<usize>,
    pub missed: u64,
}

#[derive(Template)]
#[template(path = "console/runs.html")]
pub struct Runs {
    pub runs: Vec<Listing>,
    pub page: usize,
    pub has_more: bool,
    pub is_narrowed: bool,
}

#[derive(Template)]
#[template(path = "console/refusals.html")]
pub struct Refusals {
    pub refusals: refusals::Refusals,
    pub runs: usize,
    pub is_cut: bool,
}

#[derive(Template)]
#[template(path = "console/questions.html")]
pub struct Questions {
    /// This is `None` if the console has no proxy behind it.
    pub questions: Option<Vec<QuestionState>>,
    pub may_act: bool,
}

#[derive(Default, Template)]
#[template(path = "console/state.html")]
pub struct State {
    /// This is `None` unless the run is live, and also for the own run of `serve`.
    pub run: Option<RunState>,
    /// This is `None` unless the run is live on this proxy.
    pub connections: Option<Vec<ConnectionState>>,
    pub more_connections: usize,
    pub questions: Vec<QuestionState>,
    pub grants: Vec<GrantState>,
    pub may_act: bool,
}

#[derive(Template)]
#[template(path = "console/decisions.html")]
pub struct Decisions {
    /// The newest decision comes first.
    pub rows: Vec<Row>,
    pub is_live: bool,
    pub is_whole: bool,
}

#[derive(Template)]
#[template(path = "console/report.html")]
pub struct Report {
    pub parts: Parts,
    /// This is `None` while the page shows the decisions as they happen.
    pub decisions: Option<Decisions>,
    /// When the log was read, if the run may have gone on since.
    pub as_of: Option<Timestamp>,
}
