//! `log verify`.

use std::io::{self, Write};
use std::path::PathBuf;

use super::input::{Input, signatures, style};
use crate::audit::read::{Assurance, ChainReport, Verification, count, thousands};
use crate::cli::Outcome;
use crate::cli::output::{answer, print_json};
use crate::report::format::{Style, Tone, columns};

/// The most faults and chains that are printed. `--json` has all.
const MAX_ROWS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The public key that must have signed the log. Repeat it if the proxy's key was changed
    #[arg(long, value_name = "PUBLIC")]
    key: Vec<PathBuf>,
    /// Accept the log of a live or killed proxy: chains without their end, and a torn line
    #[arg(long)]
    allow_open: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(mut args: Args) -> Outcome {
    let signatures = signatures(&args.key)?;
    let sources = args.input.open()?;
    let reading = args.input.read(sources, signatures, true, &mut |_| Ok(()))?;
    let verification = reading.verify(args.allow_open);
    if args.json {
        print_json(&verification)?;
    } else {
        io::stdout().write_all(text(&verification, style()).as_bytes())?;
    }
    Ok(answer(verification.ok))
}

fn text(verification: &Verification<'_>, style: Style) -> String {
    let word = match verification.proof {
        Assurance::Signed => style.paint(Tone::Good, "ok"),
        Assurance::SignedInPart | Assurance::Hashes => style.paint(Tone::Caution, "ok"),
        Assurance::None => style.paint(Tone::Bad, "FAILED"),
    };
    let mut text = format!("{word}: {}\n", verification.conclusion());
    let rows = if verification.ok {
        let chains = verification.chains.iter().take(MAX_ROWS);
        text +=
            &columns(chains.map(|chain| (format!("run {}, chain {}", chain.run, chain.id), describe(chain))));
        verification.chains.len()
    } else {
        text.extend(verification.faults.iter().take(MAX_ROWS).map(|fault| format!("  {fault}\n")));
        verification.faults.len()
    };
    if rows > MAX_ROWS {
        text += &format!("  and {} more; --json lists them\n", thousands((rows - MAX_ROWS) as u64));
    }
    for note in verification.skipped.notes().iter().chain(&verification.notes) {
        text += &format!("note: {note}\n");
    }
    text
}

fn describe(chain: &ChainReport) -> String {
    let end = chain.ended.as_ref().map_or("open".into(), |why| format!("ended ({why})"));
    let unsigned = match chain.records - chain.signed {
        unsigned if chain.signed == 0 || unsigned == 0 => String::new(),
        unsigned => format!(", the last {} unsigned", thousands(unsigned)),
    };
    let from =
        chain.pruned.as_ref().map(|pruned| format!(" from seq {}", pruned.from_seq)).unwrap_or_default();
    format!("{}{from}, {end}{unsigned}", count(chain.records, "record"))
}
