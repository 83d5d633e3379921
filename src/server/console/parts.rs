//! What the page fetches: pieces of HTML, each of which replaces the element that has its id.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use clap::ValueEnum;
use hyper::StatusCode;
use hyper::body::Bytes;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use tokio::task::spawn_blocking;

use super::access::{Refusal, Viewer};
use super::cache::{Cache, Freshness, Rendered};
use super::views;
use crate::audit::read::{Entry, ReadError, Record, Signatures};
use crate::config::console::Role;
use crate::control::Controller;
use crate::control::messages::QuestionState;
use crate::report::export::Format;
use crate::report::html::{self, decisions};
use crate::report::refusals;
use crate::server::http::{Response, problem};
use crate::server::logs::Logs;
use crate::server::records;
use crate::store::Search;
use crate::wire::RunId;

const RUNS_PER_PAGE: usize = 50;
/// The most runs whose refusals are grouped at once.
const MAX_REFUSING_RUNS: usize = 200;
const MAX_DECISIONS: usize = 100;
const MAX_CONNECTIONS: usize = 50;
const LIVE: Freshness = Freshness::For(Duration::from_millis(250));

pub(super) struct Parts {
    pub logs: Arc<Logs>,
    pub signatures: Signatures,
    pub cache: Cache,
}

impl Parts {
    pub async fn session(&self, controller: Option<&Controller>, viewer: &Viewer) -> Rendered {
        let questions = controller.map(|controller| controller.status().questions().requests.len());
        render(&views::Session { viewer, questions, missed: self.logs.missed() })
    }

    pub async fn runs(&self, query: &str) -> Rendered {
        let logs = self.logs.clone();
        let (search, page) = search_of(query)?;
        let search = Search { skip: page.saturating_mul(RUNS_PER_PAGE), most: RUNS_PER_PAGE + 1, ..search };
        let list = move || {
            let mut runs = logs.search(&search).map_err(text)?;
            let has_more = runs.len() > RUNS_PER_PAGE;
            runs.truncate(RUNS_PER_PAGE);
            render(&views::Runs { runs, page, has_more, is_narrowed: is_narrowed(&search) })
        };
        self.cache.get(format!("runs {query}"), LIVE, list).await
    }

    pub async fn refusals(&self, query: &str) -> Rendered {
        let logs = self.logs.clone();
        let (search, _) = search_of(query)?;
        let search = Search { with_refusals: true, most: MAX_REFUSING_RUNS, ..search };
        let found = spawn_blocking(move || logs.search(&search)).await.map_err(text)?.map_err(text)?;
        let logs = self.logs.clone();
        let runs = Vec::from_iter(found.iter().filter_map(|each| each.run.parse().ok()));
        let group = move || {
            let mut collector = refusals::Collector::default();
            logs.read_runs(&runs, &mut |entry| {
                collector.add(entry);
                Ok(())
            })
            .map_err(text)?;
            render(&views::Refusals {
                refusals: collector.finish(),
                runs: runs.len(),
                is_cut: runs.len() == MAX_REFUSING_RUNS,
            })
        };
        self.cache.get(format!("refusals {query}"), Freshness::ByCost, group).await
    }

    pub async fn questions(&self, controller: Option<&Controller>, viewer: &Viewer) -> Rendered {
        let questions = controller.map(|controller| controller.status().questions().requests);
        render(&views::Questions { questions, may_act: viewer.role == Role::Operator })
    }

    /// What only a running proxy knows of a run.
    pub async fn state(&self, controller: Option<&Controller>, viewer: &Viewer, id: RunId) -> Rendered {
        let mut state = views::State { may_act: viewer.role == Role::Operator, ..views::State::default() };
        if let Some(controller) = controller
            && let Ok(mut open) = controller.status().connections(&id)
        {
            let is_own = |question: &QuestionState| question.run == id;
            state.more_connections = open.connections.len().saturating_sub(MAX_CONNECTIONS);
            open.connections.truncate(MAX_CONNECTIONS);
            state.connections = Some(open.connections);
            state.run = controller.status().run(&id).await.ok();
            state.questions = controller.status().questions().requests.into_iter().filter(is_own).collect();
            state.grants = controller
                .status()
                .grants(false)
                .grants
                .into_iter()
                .filter(|grant| grant.run == id)
                .collect();
        }
        render(&state)
    }

    /// Renders the newest decisions of a run that has not ended. Those of an ended run are in its report.
    pub async fn decisions(&self, id: RunId) -> Rendered {
        let logs = self.logs.clone();
        let key = format!("decisions {id}");
        let read = move || {
            let tail = logs.tail(&id).unwrap_or_default();
            let mut table = decisions::Table::default();
            let tail = String::from_utf8_lossy(&tail);
            let mut chains = Vec::new();
            let mut is_whole = false;
            let mut is_open = false;
            for (line, record) in tail.lines().filter_map(|line| Some((line, Record::parse(line).ok()?))) {
                let known = chains.iter().position(|chain| *chain == *record.chain);
                let chain = known.unwrap_or(chains.len());
                is_whole |= chains.is_empty() && record.seq == 1;
                chains.extend(known.is_none().then(|| record.chain.to_string()));
                let entry = Entry { record: &record, line, chain };
                is_open = !logs.is_end(&entry);
                table.add(&entry);
            }
            let mut rows = table.finish().rows;
            is_whole &= rows.len() <= MAX_DECISIONS;
            rows.reverse();
            rows.truncate(MAX_DECISIONS);
            if is_open {
                render(&views::Decisions { rows, is_live: true, is_whole })
            } else {
                Ok(Bytes::new())
            }
        };
        self.cache.get(key, LIVE, read).await
    }

    pub async fn report(&self, id: RunId) -> Rendered {
        let logs = self.logs.clone();
        let signatures = self.signatures.clone();
        let key = format!("report {id}");
        let read = move || {
            let mut collector = html::Collector::default();
            let as_of = crate::audit::now();
            let reading = logs.read_run(&id, signatures, &mut |entry| {
                collector.add(entry);
                Ok(())
            });
            let reading = reading.map_err(|error| match error {
                ReadError::UnknownRun { .. } | ReadError::Empty(_) => format!("this log has no run {id}"),
                error => error.to_string(),
            })?;
            let (parts, mut table) = collector.parts(&reading).map_err(text)?;
            let is_whole = !table.is_condensed();
            let is_open = crate::audit::read::is_open(&reading.chains);
            table.rows.reverse();
            let has_tail = is_open && logs.tail(&id).is_some();
            let decisions =
                (!has_tail).then_some(views::Decisions { rows: table.rows, is_live: false, is_whole });
            render(&views::Report { parts, decisions, as_of: is_open.then_some(as_of) })
        };
        self.cache.get(key, Freshness::ByCost, read).await
    }

    /// Exports a run. It is written whole to a temporary file first, so that a slow viewer holds no reader's
    /// permit, and a failure gives an error and not a short file.
    pub async fn export(&self, id: RunId, format: &str) -> Result<Response, Refusal> {
        let format = Format::from_str(format, true).or(Err((StatusCode::NOT_FOUND, "no such format")))?;
        let turn = self.cache.readers.clone().acquire_owned().await;
        let export = records::export(self.logs.clone(), self.signatures.clone(), id, format);
        // The reading goes on if the viewer leaves, so its turn must last as long.
        let reading = tokio::spawn(async move {
            let _turn = turn;
            export.await
        });
        let exported = reading.await.map_err(std::io::Error::other).flatten();
        Ok(exported.unwrap_or_else(|error| problem(StatusCode::UNPROCESSABLE_ENTITY, error)))
    }
}

/// The search of a query string, and the page that it asks for.
fn search_of(query: &str) -> Result<(Search, usize), String> {
    let mut search = Search::default();
    let mut page = 0;
    let time = |text: &str| {
        let time = text.parse::<DateTime>().and_then(|time| Offset::UTC.to_timestamp(time));
        time.map(Some).or(Err("write a time as 2026-12-25T04:47"))
    };
    for (name, value) in form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.is_empty()) {
        match &*name {
            "q" => search.terms = Search::terms(&value),
            "since" => search.since = time(&value)?,
            "until" => search.until = time(&value)?,
            "state" => search.ended = Some(value == "ended"),
            "page" => page = value.parse().unwrap_or(0),
            _ => {}
        }
    }
    Ok((search, page))
}

fn is_narrowed(search: &Search) -> bool {
    !search.terms.is_empty() || search.since.is_some() || search.until.is_some() || search.ended.is_some()
}

fn render(view: &impl Template) -> Rendered {
    view.render().map(Bytes::from).map_err(text)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
