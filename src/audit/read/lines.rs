//! Splits an input into lines, and mends those that a container engine cut into chunks.

use std::io::{self, BufRead, Read};
use std::mem;

use serde::Deserialize;

use super::decode::decode;
use crate::audit::RECORD_START;

/// A `run_start` holds the whole policy, so a real line can have tens of megabytes.
pub const MAX_LINE: usize = 256 << 20;

/// What a tool puts before a record is no longer than this.
const MAX_PREFIX: usize = 512;

pub struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
    /// The chunks so far of a line that an engine stored in several.
    partial: Vec<u8>,
    number: u64,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        Ok(Self { input: decode(input)?, line: Vec::new(), partial: Vec::new(), number: 0 })
    }

    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// Gives the number of the current line. It counts from 1, as an editor does.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Reads the next line. Returns false at the end of the input.
    pub fn advance(&mut self) -> io::Result<bool> {
        loop {
            self.line.clear();
            let room = (MAX_LINE + 1).saturating_sub(self.partial.len());
            let read = self.input.by_ref().take(room as u64).read_until(b'\n', &mut self.line);
            if matches!(read, Ok(0)) {
                self.line = mem::take(&mut self.partial);
                return Ok(!self.line.is_empty());
            }
            self.number += 1;
            if read? == room {
                return Err(io::Error::other(format!(
                    "line {} is longer than {} MiB, which no record is; is this a log?",
                    self.number,
                    MAX_LINE >> 20
                )));
            }
            if self.line.starts_with(RECORD_START) {
                return Ok(true);
            }
            match append_chunk(&self.line, &mut self.partial) {
                Some(Chunk::Partial) => continue,
                Some(Chunk::Last) => self.line = mem::take(&mut self.partial),
                None => remove_inner_timestamps(&mut self.line),
            }
            return Ok(true);
        }
    }
}

enum Chunk {
    Partial,
    Last,
}

/// Takes a chunk of standard output from an engine's own file: Docker's `json-file`, or the
/// `TIME stdout P|F TEXT` of Podman and Kubernetes.
fn append_chunk(line: &[u8], partial: &mut Vec<u8>) -> Option<Chunk> {
    #[derive(Deserialize)]
    struct JsonFile {
        log: String,
        stream: String,
    }

    if line.starts_with(b"{\"log\":") {
        let chunk = serde_json::from_slice::<JsonFile>(line).ok().filter(|chunk| chunk.stream == "stdout")?;
        partial.extend(chunk.log.as_bytes());
        return Some(if chunk.log.ends_with('\n') { Chunk::Last } else { Chunk::Partial });
    }
    let mut words = line.splitn(4, |&byte| byte == b' ');
    let chunk = match (words.next()?, words.next()?, words.next()?) {
        (time, b"stdout", b"P") if is_timestamp(time) => Chunk::Partial,
        (time, b"stdout", b"F") if is_timestamp(time) => Chunk::Last,
        _ => return None,
    };
    let text = words.next()?;
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    partial.extend(text.strip_suffix(b"\r").unwrap_or(text));
    Some(chunk)
}

/// `logs --timestamps` stamps every chunk that the engine read, so a stamp can stand in the middle of
/// a record. Such a stamp has the shape of the one before the record, and a space after it. If this
/// ever took out a record's own text, the record's hash would show it.
fn remove_inner_timestamps(line: &mut Vec<u8>) {
    let Some(start) = line.iter().take(MAX_PREFIX).position(|&byte| byte == b'{') else { return };
    let (prefix, record) = line.split_at(start);
    let stamp = prefix.split_inclusive(|&byte| byte == b' ').next_back().filter(|word| is_timestamp(word));
    let Some(stamp) = stamp.filter(|_| record.contains(&b' ')) else { return };

    let mut mended = prefix.to_vec();
    for word in record.split_inclusive(|&byte| byte == b' ') {
        mended.extend(word);
        // `podman logs --names` repeats the name too.
        if let Some(repeated) = [prefix, stamp].into_iter().find(|shape| ends_like(&mended[start..], shape)) {
            mended.truncate(mended.len() - repeated.len());
        }
    }
    *line = mended;
}

fn is_timestamp(word: &[u8]) -> bool {
    const SHAPE: &[u8] = b"0000-00-00T00:00:00";
    word.get(..SHAPE.len()).is_some_and(|start| ends_like(start, SHAPE))
}

/// Like `ends_with`, but any digit matches any other.
fn ends_like(text: &[u8], shape: &[u8]) -> bool {
    let alike = |(a, b): (&u8, &u8)| a == b || (a.is_ascii_digit() && b.is_ascii_digit());
    text.len() >= shape.len() && text.iter().rev().zip(shape.iter().rev()).all(alike)
}
