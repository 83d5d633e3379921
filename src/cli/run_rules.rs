//! The arguments that give one run rules of its own.

use super::Failure;
use crate::policy::{RunBudgets, RunRules, Tripwires};
use crate::wire::Reason;
use crate::wire::text::printable;

const HEADING: &str = "The run's own rules";

#[derive(clap::Args)]
pub struct RunRuleArgs {
    /// A name for this part of the run, which each decision repeats
    #[arg(long, help_heading = HEADING, value_name = "NAME")]
    phase: Option<String>,
    /// Allow a name, '*.domain' or an anchored regex, within the environment's `ceiling`. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "RULE")]
    allow: Vec<String>,
    /// Allow a built-in list, within the ceiling. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "NAME", value_delimiter = ',')]
    preset: Vec<String>,
    /// Close the environment's other hosts. Without a ceiling, --allow and --preset imply it
    #[arg(long, help_heading = HEADING)]
    only: bool,
    /// Refuse a host, whatever allows it. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "RULE")]
    deny: Vec<String>,
    /// The most that the run may send in all, such as 10MiB
    #[arg(long, help_heading = HEADING, value_name = "SIZE")]
    upload: Option<String>,
    /// The most that it may send to the hosts of one rule. May be repeated
    #[arg(long, help_heading = HEADING, value_name = "RULE=SIZE")]
    upload_per_host: Vec<String>,
    /// The most that it may receive in all
    #[arg(long, help_heading = HEADING, value_name = "SIZE")]
    download: Option<String>,
    /// Withhold the versions of packages that were published on this date or later
    #[arg(long, help_heading = HEADING, value_name = "DATE")]
    before: Option<String>,
    #[command(flatten)]
    stop_on: StopOnArgs,
}

#[derive(clap::Args)]
pub struct StopOnArgs {
    /// End the run at a refusal: host=RULE, rule=TEXT, reason=CODE or refusals=N. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    stop_on: Vec<String>,
}

impl RunRuleArgs {
    pub fn rules(self) -> Result<RunRules, Failure> {
        let Self { phase, allow, preset, only, deny, upload, upload_per_host, download, before, stop_on } =
            self;
        let budget = |text: &String| match text.rsplit_once('=') {
            Some((rule, size)) => Ok((rule.into(), size.into())),
            None => Err(Failure::usage(format_args!(
                "--upload-per-host {}: write it as RULE=SIZE",
                printable(text)
            ))),
        };
        let upload_per_host = upload_per_host.iter().map(budget).collect::<Result<_, _>>()?;
        let limits = RunBudgets { upload, upload_per_host, download };
        Ok(RunRules {
            phase,
            allow,
            presets: preset,
            only,
            deny,
            limits,
            before,
            stop_on: stop_on.tripwires()?,
        })
    }
}

impl StopOnArgs {
    /// `None` without the flag. `--stop-on none` gives no tripwire, with which a move disarms the run's own.
    pub fn tripwires(&self) -> Result<Option<Tripwires>, Failure> {
        let mut tripwires = Tripwires::default();
        for argument in self.stop_on.iter().filter(|argument| *argument != "none") {
            let problem = |what| Failure::usage(format_args!("--stop-on {}: {what}", printable(argument)));
            let (key, value) = argument.split_once('=').unwrap_or((key_of(argument), argument));
            match key.trim_end_matches('s') {
                "host" => tripwires.hosts.push(value.into()),
                "rule" => tripwires.rules.push(value.into()),
                "reason" => tripwires.reasons.push(value.into()),
                "refusal" if tripwires.refusals.is_some() => {
                    return Err(problem("give one number of refusals"));
                }
                "refusal" => tripwires.refusals = Some(value.parse().map_err(|_| problem("write a number"))?),
                _ => return Err(problem("write host=RULE, rule=TEXT, reason=CODE or refusals=N")),
            }
        }
        Ok((!self.stop_on.is_empty()).then_some(tripwires))
    }
}

/// A value alone shows what it is. No host has a slash, or is a number or a reason code.
fn key_of(value: &str) -> &'static str {
    match value {
        _ if value.contains('/') => "rule",
        _ if value.parse::<Reason>().is_ok() => "reason",
        _ if value.parse::<u32>().is_ok() => "refusals",
        _ => "host",
    }
}
