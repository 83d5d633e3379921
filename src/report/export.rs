//! The formats in which `log export` and the console hand out a run.

use std::io::{self, BufWriter, Write};

use super::{csv, html, ocsf};
use crate::audit::read::{Reading, Visitor};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// The run's own lines, unchanged: the only form that can be verified
    Jsonl,
    /// A row for each request, for a spreadsheet
    Csv,
    /// One self-contained page, for people
    Html,
    /// An OCSF event on each line, for a SIEM
    Ocsf,
}

impl Format {
    /// Writes the records that `read` hands to its visitor.
    pub fn write<E: From<io::Error>>(
        self,
        out: impl Write,
        read: impl FnOnce(&mut Visitor<'_>) -> Result<Reading, E>,
    ) -> Result<Reading, E> {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        let reading = match self {
            Self::Jsonl => read(&mut |entry| writeln!(out, "{}", entry.line))?,
            Self::Csv => {
                let mut export = csv::Export::new(&mut out);
                let reading = read(&mut |entry| export.add(entry))?;
                export.finish()?;
                reading
            }
            Self::Ocsf => {
                let mut export = ocsf::Export::default();
                read(&mut |entry| export.write(entry, &mut out))?
            }
            Self::Html => {
                let mut collector = html::Collector::default();
                let reading = read(&mut |entry| {
                    collector.add(entry);
                    Ok(())
                })?;
                collector.write(&reading, &mut out)?;
                reading
            }
        };
        out.flush()?;
        Ok(reading)
    }
}
