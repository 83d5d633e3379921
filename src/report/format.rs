//! Sizes, times and colours, the same in every report.

use std::fmt::Display;

use jiff::Timestamp;

use crate::wire::Verdict;

/// Whether text gets colour.
#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
}

/// The values are SGR parameters (ECMA-48 §8.3.117).
#[derive(Clone, Copy)]
pub enum Tone {
    Heading = 1,
    Quiet = 2,
    Bad = 31,
    Good = 32,
    Caution = 33,
}

impl Style {
    pub const PLAIN: Self = Self { colour: false };

    pub fn paint(self, tone: Tone, text: impl Display) -> String {
        if self.colour { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text.to_string() }
    }
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Good,
            Verdict::Deny => Self::Bad,
            Verdict::Error => Self::Caution,
        }
    }
}

/// Writes a size, such as `512 B` or `1.5 MiB`.
pub fn bytes(bytes: u64) -> String {
    let mut size = bytes as f64;
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"] {
        if size < 1023.95 {
            break;
        }
        size /= 1024.0;
        unit = larger;
    }
    if unit == "B" { format!("{bytes} B") } else { format!("{size:.1} {unit}") }
}

/// The count of a request that has no `close` is only a lower bound.
pub fn bytes_at_least(count: u64, unclosed: bool) -> String {
    if unclosed { format!("at least {}", bytes(count)) } else { bytes(count) }
}

/// Writes a time such as `2026-12-25T04:47:10Z`, which `--since` accepts.
pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// `250 ms`, `4.2 s`, `3 min 5 s`, `2 h 10 min`.
pub fn duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        0 => format!("{milliseconds} ms"),
        1..60 if milliseconds.is_multiple_of(1000) => format!("{} s", milliseconds / 1000),
        1..60 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// Lines whose first cells are padded to one width. A very long one is left to stick out.
pub fn columns(rows: impl IntoIterator<Item = (String, String)>) -> String {
    const MAX_WIDTH: usize = 72;
    let rows: Vec<_> = rows.into_iter().collect();
    let width = rows.iter().map(|(first, _)| first.len()).filter(|&width| width <= MAX_WIDTH).max();
    let width = width.unwrap_or(0);
    rows.iter()
        .map(|(first, rest)| format!("  {first:width$}  {rest}").trim_end().to_owned() + "\n")
        .collect()
}

/// Rows under their headings, with no final line end.
pub fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(heading.map(String::from)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Lets serde leave a count of zero out of JSON.
pub(super) fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_takes_the_unit_that_keeps_it_under_1024() {
        let sizes = [0, 1023, 1024, (1 << 20) - 1, 3 << 29, u64::MAX].map(bytes);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.0 MiB", "1.5 GiB", "16.0 EiB"]);
    }
}
