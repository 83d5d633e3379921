//! From a record to a hash-linked line. No I/O, and the time is an argument.

use std::sync::Arc;

use base64::Engine;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use super::keys::SigningKey;
use super::{Event, RECORD_START};
use crate::wire::RunId;

const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));
/// A `run_start` can be megabytes long. The buffer does not stay that large.
const KEPT_CAPACITY: usize = 4096;

/// Writes the lines of one chain.
pub struct LineWriter {
    /// This is the text between a line's time and its `seq` value. It names the run and the chain, and never
    /// changes.
    names: String,
    chain: Arc<str>,
    seq: u64,
    prev: [u8; 64],
    line: Vec<u8>,
}

impl LineWriter {
    /// Makes a writer whose next line is the first of a chain. `chain` consists of hex digits.
    pub fn new(run: &RunId, chain: &str) -> Self {
        Self {
            names: format!(r#"","run":"{run}","chain":"{chain}","seq":"#),
            chain: chain.into(),
            seq: 0,
            prev: [b'0'; 64],
            line: Vec::new(),
        }
    }

    /// Makes a writer that continues a chain after the line `last`, whose number was `seq`.
    pub fn after(run: &RunId, chain: &str, seq: u64, last: &[u8]) -> Self {
        Self { seq, prev: hash(last), ..Self::new(run, chain) }
    }

    pub fn chain(&self) -> &str {
        &self.chain
    }

    pub(super) fn shared_chain(&self) -> Arc<str> {
        self.chain.clone()
    }

    /// The hash of the last line, in hex.
    pub fn head(&self) -> String {
        self.prev.escape_ascii().to_string()
    }

    /// The number of the last line.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Writes the next line, and gives it with its line end.
    pub fn write(&mut self, time: Timestamp, event: Event<'_>, key: Option<&SigningKey>) -> &[u8] {
        self.line.clear();
        self.line.extend_from_slice(RECORD_START);
        TIME.print_timestamp(&time, &mut self.line).expect("a Vec takes any write");
        for part in [&self.names, itoa::Buffer::new().format(self.seq + 1)] {
            self.line.extend_from_slice(part.as_bytes());
        }
        // The event's own object gives up its braces, to become part of the line's.
        let brace = self.line.len();
        serde_json::to_writer(&mut self.line, &event).expect("a record's keys are text");
        self.line[brace] = b',';
        self.line.pop();
        for part in [br#","prev":""#, &self.prev[..], br#""}"#] {
            self.line.extend_from_slice(part);
        }
        if let Some(key) = key {
            let signature = base64::engine::general_purpose::STANDARD.encode(key.sign(&self.line));
            self.line.pop();
            self.line.extend_from_slice(format!(r#","sig":"{signature}"}}"#).as_bytes());
        }
        self.seq += 1;
        self.prev = hash(&self.line);
        self.line.push(b'\n');
        &self.line
    }

    /// Writes the next line, and gives it as text without its line end.
    pub fn write_text(&mut self, time: Timestamp, event: Event<'_>, key: Option<&SigningKey>) -> String {
        self.write(time, event, key);
        self.last_text()
    }

    pub fn last_text(&self) -> String {
        String::from_utf8_lossy(self.line.trim_ascii_end()).into_owned()
    }

    /// The line that was just written.
    pub fn last(&self) -> &[u8] {
        &self.line
    }

    /// Frees the last line if it was a long one.
    pub fn release(&mut self) {
        if self.line.capacity() > KEPT_CAPACITY {
            self.line = Vec::new();
        }
    }
}

fn hash(line: &[u8]) -> [u8; 64] {
    let mut text = [0; 64];
    hex::encode_to_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, line), &mut text)
        .expect("32 bytes are 64 digits");
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::record::Phase;

    #[test]
    fn each_line_names_the_hash_of_the_one_before() {
        let run = "audit-7".parse().unwrap();
        let time = "2026-12-25T04:47:10.12Z".parse().unwrap();
        let mut writer = LineWriter::new(&run, "5f0c9a1e");
        let first = String::from_utf8(
            writer.write(time, Event::Probe { phase: Phase::After, held: true, checks: &[] }, None).into(),
        )
        .unwrap();
        let start = r#"{"v":1,"time":"2026-12-25T04:47:10.120000Z","run":"audit-7","chain":"5f0c9a1e""#;
        assert_eq!(
            first,
            format!(
                r#"{start},"seq":1,"event":"probe","phase":"after","held":true,"checks":[],"prev":"{:064}"}}{}"#,
                0, '\n'
            )
        );

        let hash = crate::audit::sha256_hex(first.trim_end().as_bytes());
        let second = format!(r#"{start},"seq":2,"event":"seal","prev":"{hash}"}}{}"#, '\n');
        assert_eq!(writer.write(time, Event::Seal {}, None), second.as_bytes());
        let mut resumed = LineWriter::after(&run, "5f0c9a1e", 1, first.trim_end().as_bytes());
        assert_eq!(resumed.write(time, Event::Seal {}, None), second.as_bytes());
    }
}
