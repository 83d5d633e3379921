//! `outgate review`: the changes that `exec` held back, and the policies that a sandbox may have written.

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::output::print_json;
use super::{Failure, Outcome};
use crate::config::ledger::{Doubted, Ledger};
use crate::sandbox::exec::held::{self, Change, Kind};
use crate::wire::RunId;
use crate::wire::text::printable;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("chosen").args(["run", "path"]).multiple(true)))]
pub struct Args {
    /// Only this run's changes
    run: Option<RunId>,
    /// Only the changes at or below this path. May be repeated
    #[arg(long, value_name = "PATH")]
    path: Vec<PathBuf>,
    /// Make them all, without asking
    #[arg(long, requires = "chosen", conflicts_with = "drop")]
    accept: bool,
    /// Throw them all away, without asking
    #[arg(long, requires = "chosen")]
    drop: bool,
    /// The log folder of `exec`, for a user who has no home folder
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Print JSON, and ask nothing
    #[arg(long)]
    json: bool,
}

enum Item {
    Held(Change),
    /// A file that is in its place, and that outgate does not obey. Its content is read once, so that what is accepted
    /// is what was shown.
    Doubted(Doubted, Vec<u8>),
}

#[derive(Clone, Copy)]
enum Choice {
    Accept,
    Drop,
    Later,
}

pub fn run(args: Args) -> Outcome {
    let ledger = Ledger::find(args.log_dir.as_deref())
        .ok_or_else(|| Failure::usage("there is no home folder; give the --log-dir that `exec` was given"))?;
    crate::sandbox::exec::settle_abandoned(&ledger);
    let items = chosen_items(&args, &ledger)?;
    let given = match (args.accept, args.drop) {
        (true, _) => Some(Choice::Accept),
        (_, true) => Some(Choice::Drop),
        _ => None,
    };
    if items.is_empty() && given.is_some() {
        return Err(Failure::no("no such change is held; `outgate review` shows those that are"));
    }

    let mut out = io::stdout();
    let mut asks = given.is_none() && !args.json && io::stdin().is_terminal() && out.is_terminal();
    let mut rows = Vec::new();
    let mut left = Vec::new();
    let mut failures = Vec::new();
    for item in items {
        let diff = item.diff(&ledger).unwrap_or_else(|error| format!("(no diff: {error})\n"));
        let run = item.run().to_owned();
        let path = item.path().to_string_lossy().into_owned();
        let kind = item.kind();
        if !args.json && given.is_none() {
            writeln!(out, "{}: {}, in run {run}\n{diff}", printable(&path), item.meaning())?;
        }
        let answer = if asks { ask()? } else { given };
        asks &= answer.is_some();
        let mut choice = answer.unwrap_or(Choice::Later);
        let decided = match (given, &item) {
            (Some(Choice::Accept), Item::Held(change)) if let Some(newer) = change.overwrites() => {
                Err(format!(
                    "{newer:?} has changed since run {run}, and accepting would lose that; decide on a terminal with \
                 `outgate review {run}`, or move the file away first"
                ))
            }
            _ => item
                .decide(choice, &ledger)
                .map_err(|error| format!("{} stays as it is: {error}", printable(&path))),
        };
        // One change that cannot be made does not keep the others waiting.
        if let Err(failure) = decided {
            failures.push(failure);
            choice = Choice::Later;
        }
        match choice {
            Choice::Later => left.push(run.clone()),
            _ if args.json => {}
            _ => writeln!(out, "{} {}", choice.outcome(), printable(&path))?,
        }
        rows.push(json!({"run": run, "path": path, "change": kind, "diff": diff, "state": choice.outcome()}));
    }
    match left.last() {
        _ if args.json => print_json(&json!({"changes": rows}))?,
        _ if !failures.is_empty() => {}
        Some(run) => writeln!(
            out,
            "{} held. On a terminal, `outgate review` asks about each. `outgate review {run} --accept` or `--drop` decides \
             a run's changes, and `--path PATH` narrows that.",
            left.len()
        )?,
        None if rows.is_empty() => writeln!(out, "Nothing is held.")?,
        None => {}
    }
    if failures.is_empty() { Ok(ExitCode::SUCCESS) } else { Err(Failure::no(failures.join("\n"))) }
}

fn chosen_items(args: &Args, ledger: &Ledger) -> Result<Vec<Item>, Failure> {
    let doubted = ledger.doubted().into_iter().filter_map(|doubted| {
        let content = Ledger::content_of(&doubted.path).ok()?;
        Some(Item::Doubted(doubted, content))
    });
    let mut items: Vec<_> = Change::all(ledger).into_iter().map(Item::Held).chain(doubted).collect();
    let paths =
        args.path.iter().map(std::path::absolute).collect::<io::Result<Vec<_>>>().map_err(Failure::usage)?;
    let is_below = |item: &Item, path: &PathBuf| {
        item.path().starts_with(path) || path.canonicalize().is_ok_and(|real| item.path().starts_with(real))
    };
    items.retain(|item| args.run.as_ref().is_none_or(|run| run.as_str() == item.run()));
    items.retain(|item| paths.is_empty() || paths.iter().any(|path| is_below(item, path)));
    Ok(items)
}

/// `None` if the user wants no more questions.
fn ask() -> io::Result<Option<Choice>> {
    // What was typed before the diff appeared was no answer to it.
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush)?;
    loop {
        write!(io::stdout(), "[a] accept  [d] drop  [l] later  [q] quit: ")?;
        io::stdout().flush()?;
        let Some(line) = io::stdin().lock().lines().next().transpose()? else { return Ok(None) };
        match line.trim().to_ascii_lowercase().as_str() {
            "a" | "accept" => return Ok(Some(Choice::Accept)),
            "d" | "drop" => return Ok(Some(Choice::Drop)),
            "l" | "later" => return Ok(Some(Choice::Later)),
            "q" | "quit" => return Ok(None),
            _ => {}
        }
    }
}

impl Choice {
    fn outcome(self) -> &'static str {
        match self {
            Self::Accept => "accepted",
            Self::Drop => "dropped",
            Self::Later => "held",
        }
    }
}

impl Item {
    fn run(&self) -> &str {
        match self {
            Self::Held(change) => &change.run,
            Self::Doubted(doubted, _) => &doubted.run,
        }
    }

    fn path(&self) -> &Path {
        match self {
            Self::Held(change) => &change.path,
            Self::Doubted(doubted, _) => &doubted.path,
        }
    }

    fn kind(&self) -> serde_json::Value {
        match self {
            Self::Held(change) => json!(change.kind),
            Self::Doubted(..) => json!("unaccepted"),
        }
    }

    fn meaning(&self) -> &'static str {
        match self {
            Self::Held(change) => change.kind.meaning(),
            Self::Doubted(..) => "not obeyed, since it changed while a sandbox could write it",
        }
    }

    fn diff(&self, ledger: &Ledger) -> io::Result<String> {
        match self {
            Self::Held(change) => held::diff_of_change(change),
            Self::Doubted(Doubted { path, .. }, content) => {
                Ok(held::diff_of_texts(path, &ledger.accepted(path).unwrap_or_default(), content))
            }
        }
    }

    fn decide(self, choice: Choice, ledger: &Ledger) -> io::Result<()> {
        match (self, choice) {
            (_, Choice::Later) => Ok(()),
            (Self::Held(change), Choice::Drop) => change.discard(),
            (Self::Held(change), Choice::Accept) => {
                let is_policy = change.kind != Kind::Removed && ledger.accepted(&change.path).is_some();
                if let Some(content) = change.content.as_deref().filter(|_| is_policy) {
                    ledger.accept(&change.path, &Ledger::content_of(content)?)?;
                }
                change.accept()
            }
            (Self::Doubted(doubted, content), Choice::Accept) => ledger.accept(&doubted.path, &content),
            (Self::Doubted(doubted, _), Choice::Drop) => ledger.restore(&doubted.path),
        }
    }
}
