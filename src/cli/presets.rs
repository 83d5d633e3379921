//! `outgate presets`: lists the built-in allow-lists, or prints one.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::output::print_json;
use super::{Failure, Outcome};
use crate::config::presets::{self, Entry, Preset};
use crate::policy::Mark;

#[derive(clap::Args)]
pub struct Args {
    /// The preset to print, as a list file that --allowlist reads
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let preset = args.name.as_deref().map(presets::find).transpose().map_err(Failure::usage)?;
    match (preset, args.json) {
        (Some(preset), false) => io::stdout().write_all(preset.text.as_bytes()),
        (Some(preset), true) => print_json(&describe(preset)),
        (None, false) => list(),
        (None, true) => {
            print_json(&json!({"presets": presets::ALL.iter().map(describe).collect::<Vec<_>>()}))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn list() -> io::Result<()> {
    let mut out = io::stdout().lock();
    let width = presets::ALL.iter().map(|preset| preset.name.len()).max().unwrap_or(0);
    writeln!(out, "{:width$}  RULES  UPLOAD  RELAY  FOR", "PRESET")?;
    for preset in presets::ALL {
        let rules = preset.rules();
        let [upload, relay] = [Mark::Upload, Mark::Relay].map(|mark| {
            match rules.iter().filter(|rule| rule.marks.contains(&mark)).count() {
                0 => "-".into(),
                marked => marked.to_string(),
            }
        });
        writeln!(
            out,
            "{:width$}  {:5}  {upload:>6}  {relay:>5}  {}",
            preset.name,
            rules.len(),
            preset.summary()
        )?;
    }
    writeln!(
        out,
        "\nUPLOAD and RELAY count the rules whose hosts are known to take data out. The marks are model-labelled."
    )?;
    writeln!(
        out,
        "`outgate presets NAME` prints a preset. `outgate registries` shows the hosts of npm, pypi, cargo and apt. For any other host, see `outgate exec --learn`."
    )
}

fn describe(preset: &Preset) -> Value {
    let rule = |Entry { rule, note, .. }| json!({"rule": rule.to_string(), "source": rule.source, "marks": rule.marks, "note": note});
    json!({
        "name": preset.name,
        "summary": preset.summary(),
        "sources": preset.sources(),
        "date": preset.date(),
        "rules": preset.entries().into_iter().map(rule).collect::<Vec<_>>(),
    })
}
