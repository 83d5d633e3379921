//! `exec` from its start to its exit status.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use tracing::info;

use super::summary::{Summary, cannot_learn};
use super::{Args, job, unavailable};
use crate::audit::read::{Entry, EventKind};
use crate::cli::{Failure, Outcome};
use crate::config::append;
use crate::policy::Mode;
use crate::report;
use crate::sandbox::exec::{self, Error, Finished, Job};
use crate::wire::text::printable;
use crate::wire::{Reason, Target};

pub fn run(args: Args) -> Outcome {
    if let Some(channel) = args.netns_helper {
        return Ok(exec::run_netns_helper(channel));
    }
    if let Some(folder) = args.remove_scratch {
        return Ok(exec::run_remover(folder).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS));
    }
    let Args { json, quiet, fail_on_refusal, .. } = args;
    let list = args.learn.clone();
    let command = args.command.clone();
    let (job, _home_lock) = job::from(args)?;
    if !json {
        info!("run {} starts {}", job.run, policy_in_force(&job));
    }
    let log_folder = job.config.log.dir.clone().unwrap_or_default();
    let finished = exec::run(job).map_err(|error| match error {
        Error::Usage(message) => Failure::usage(message),
        Error::Unavailable(message) => unavailable(message),
        Error::NotFound(message) => Failure::with_status(exec::NOT_FOUND, message),
    })?;

    // After a failed proof the list itself may be in doubt.
    let list = list.filter(|_| finished.failure.is_none());
    let learned = list.as_ref().map(|list| learn_rules(list, &log_folder, &finished)).transpose()?;
    if let Some(failure) = &finished.failure {
        unavailable(failure).report();
    }
    let failed_on_refusal = fail_on_refusal && finished.status == 0 && was_refused(&log_folder, &finished);
    let summary = Summary { finished: &finished, failed_on_refusal, learned };
    let text = if json {
        // The command may have left its last line unfinished.
        format!("\n{}\n", serde_json::json!(summary))
    } else if quiet {
        summary.refusals_and_held_changes(&log_folder)
    } else {
        summary.text(&command, &log_folder, list.as_deref())
    };
    // The command's status matters more than a summary that nobody is left to read.
    let _ = io::stderr().write_all(text.as_bytes());
    finished.pass_on_key_press();
    Ok(if failed_on_refusal { ExitCode::FAILURE } else { finished.status.into() })
}

/// Completes "the run starts …".
fn policy_in_force(job: &Job) -> String {
    let Job { sources, environment, config, .. } = job;
    let is_closed = config.policy.environment(environment).is_some_and(|own| {
        own.mode == Mode::Enforce
            && own.allow.is_empty()
            && own.inspect.is_empty()
            && own.exceptions.is_empty()
            && own.host_ports.is_empty()
    });
    let Some(file) = &sources.config else {
        return match is_closed && !sources.has_rules() {
            true => "with no network: no rule was given, and `outgate init` has saved no policy".into(),
            false => "under the rules of its flags".into(),
        };
    };
    let flags = if sources.has_rules() { ", and the rules of its flags" } else { "" };
    let closed = if is_closed { ", which allows no host" } else { "" };
    format!("under {}, environment {environment}{flags}{closed}", printable(&file.to_string_lossy()))
}

/// Background calls do not count, unless the log cannot be read to tell them apart.
fn was_refused(log_folder: &Path, finished: &Finished) -> bool {
    let mut background = 0;
    let mut refused_midway = false;
    let count = |entry: &Entry<'_>| {
        let is_decision = entry.record.event == EventKind::Decision;
        background += u64::from(is_decision && entry.record.code() == Some(Reason::BackgroundCall));
        refused_midway |= report::summary::is_refused_midway(entry.record);
    };
    let is_read = report::read_run(log_folder, &finished.run, count).is_ok();
    refused_midway
        || finished.totals.denied + finished.totals.suppressed > if is_read { background } else { 0 }
}

fn learn_rules(list: &Path, log_folder: &Path, finished: &Finished) -> Result<Vec<String>, Failure> {
    let suggestions =
        report::suggested_rules(log_folder, &finished.run).map_err(|error| cannot_learn(list, error))?;
    let targets =
        suggestions.into_iter().map(|each| (Target { host: each.host, port: each.port }, each.comment));
    append::add(list, targets.collect()).map_err(|error| cannot_learn(list, error))
}
