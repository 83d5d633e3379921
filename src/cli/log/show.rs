//! `log show`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};

use super::input::{Input, json_for_terminal, style, tell};
use crate::audit::read::{Entry, EventKind, Order, Reader, Signatures, Sources, Visitor};
use crate::cli::{Failure, Outcome};
use crate::policy::Rule;
use crate::report::filter::{EnvironmentFilter, Filter};
use crate::report::show;
use crate::store::Following;
use crate::wire::{Reason, Verdict};

const POLL_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "A TIME is 2026-12-25, 2026-12-25T04:47:10Z, or an age such as 10m. \
                        Without a zone it is in UTC.")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Only this environment
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Only this host, written as in a rule: a.example, *.example, a.example:443. May be repeated
    #[arg(long, value_name = "RULE", value_parser = parse_rule)]
    host: Vec<Rule>,
    /// Only what had this verdict: allow, deny or error
    #[arg(long, value_delimiter = ',', value_parser = parse_verdict)]
    verdict: Vec<Verdict>,
    /// Only records with this reason code
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    reason: Vec<Reason>,
    /// Only this kind of record, such as decision. Seals are shown only if asked for
    #[arg(long, value_delimiter = ',', value_parser = parse_event)]
    event: Vec<EventKind>,
    /// Only from this time on
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Ok))]
    since: Option<Timestamp>,
    /// Only before this time. A date means the end of that day
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, Date::tomorrow))]
    until: Option<Timestamp>,
    /// Keep printing records as they are written
    #[arg(short, long)]
    follow: bool,
    /// Print the records' own lines
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args) -> Outcome {
    let places = args.input.places()?;
    // A store that is followed is read page by page.
    let sources = if args.follow && places.only_archive().is_some() {
        Sources::find(&[])?
    } else {
        args.input.open()?
    };
    let style = style();
    let terminal = io::stdout().is_terminal();
    let is_live = args.follow || sources.has_pipe();
    let with_seals = !args.event.is_empty();
    let mut filter = Filter {
        environment: args.env.map(EnvironmentFilter::new),
        events: args.event,
        hosts: args.host,
        verdicts: args.verdict,
        reasons: args.reason,
        since: args.since,
        until: args.until,
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let mut print = |entry: &Entry<'_>| {
        if !filter.admits(entry) || (entry.record.event == EventKind::Seal && !with_seals) {
            return Ok(());
        }
        match (args.json, terminal) {
            (true, true) => writeln!(out, "{}", json_for_terminal(entry.line))?,
            (true, false) => writeln!(out, "{}", entry.line)?,
            (false, _) => writeln!(out, "{}", show::line(entry, style))?,
        }
        if is_live { out.flush() } else { Ok(()) }
    };

    let mut reader = Reader::new(args.input.run.clone(), Signatures::Ignore);
    if args.follow && !sources.has_pipe() {
        return Err(follow(places.follow(args.input.run, &[]), reader, &mut print));
    }
    sources.read(Order::ByTime, &mut reader, &mut print)?;
    out.flush()?;
    tell(reader.finish()?.require_records()?.warnings());
    Ok(ExitCode::SUCCESS)
}

/// Ends only with a failure or a signal.
fn follow(mut following: Following, mut reader: Reader, print: &mut Visitor<'_>) -> Failure {
    let mut told = Vec::new();
    loop {
        match following
            .poll()
            .and_then(|(added, has_more)| added.read(Order::ByTime, &mut reader, print).map(|()| has_more))
        {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => return error.into(),
        }
        let mut notes = reader.skipped().notes();
        notes.extend(reader.unknown_run().map(|unknown| format!("waiting: {unknown}")));
        tell(notes.iter().filter(|&note| !told.contains(note)).cloned());
        told = notes;
        std::thread::sleep(POLL_EVERY);
    }
}

fn parse_rule(text: &str) -> Result<Rule, String> {
    Rule::parse(text, "--host".into()).map(|(rule, _)| rule).map_err(|error| error.to_string())
}

fn parse_verdict(text: &str) -> Result<Verdict, &'static str> {
    from_name(text).ok_or("a verdict is allow, deny or error")
}

fn parse_event(text: &str) -> Result<EventKind, &'static str> {
    from_name(text).filter(|&event| event != EventKind::Unknown).ok_or(
        "the events are run_start, run_end, decision, progress, close, policy, control, probe, suppressed and seal",
    )
}

fn from_name<T: for<'de> Deserialize<'de>>(text: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<NameError>::new(&text.to_ascii_lowercase())).ok()
}

/// A bare date stands for the midnight that begins `day(date)`.
fn parse_time(text: &str, day: fn(Date) -> Result<Date, jiff::Error>) -> Result<Timestamp, &'static str> {
    let civil = || match text.len() {
        ..=10 => text.parse().and_then(day).map(|date| date.at(0, 0, 0, 0)),
        _ => text.parse::<DateTime>(),
    };
    let ago = || {
        let age = humantime::parse_duration(text.trim_end_matches(" ago")).ok()?;
        Timestamp::now().checked_sub(age).ok()
    };
    let exact = text.parse().or_else(|_| civil().and_then(|civil| Offset::UTC.to_timestamp(civil)));
    exact.ok().or_else(ago).ok_or("write a time as 2026-12-25, 2026-12-25T04:47:10Z, or an age such as 10m")
}
