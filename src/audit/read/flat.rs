//! A short cut for the lines that make up nearly all of a log: traffic, just as outgate writes it.
//!
//! Such a line is one object of strings, whole numbers and `true`, in printable ASCII with no escapes
//! and no padding. Whatever else it meets it declines, and the JSON parser decides. That parser is also its oracle.

use super::record::{Event, Record};
use super::text::{Text, is_plain};
use crate::wire::Verdict;

/// Fills an empty `record`. After None, it holds nothing of use.
pub fn parse<'a>(line: &'a str, record: &mut Record<'a>) -> Option<()> {
    if !is_plain(line) || memchr::memchr(b'\\', line.as_bytes()).is_some() {
        return None;
    }
    let mut rest = Rest(line);
    record.v = rest.after("{\"v\":")?.number()?;
    record.time = rest.after(",\"time\":")?.string()?.parse().ok()?;
    record.run = rest.after(",\"run\":")?.text()?;
    record.chain = rest.after(",\"chain\":")?.text()?;
    record.seq = rest.after(",\"seq\":")?.number()?;
    record.event = match rest.after(",\"event\":")?.string()? {
        "decision" => Event::Decision,
        "close" => Event::Close,
        "progress" => Event::Progress,
        _ => return None,
    };

    let (mut bytes_up, mut bytes_down, mut inspected, mut brokered) = (None, None, None, None);
    loop {
        let name = rest.after(",")?.string()?;
        let value = rest.after(":")?;
        match name {
            "id" => once(&mut record.id, value.number()?),
            "env" => once(&mut record.env, value.text()?),
            "client" => once(&mut record.client, value.text()?),
            "method" => once(&mut record.method, value.text()?),
            "host" => once(&mut record.host, value.text()?),
            "port" => once(&mut record.port, value.number()?.try_into().ok()?),
            "verdict" => once(&mut record.verdict, value.verdict()?),
            "reason" => once(&mut record.reason, value.text()?),
            "rule" => once(&mut record.rule, value.text()?),
            "address" => once(&mut record.address, value.text()?),
            "protocol" => once(&mut record.protocol, value.text()?),
            "ech" => value.after("true").map(drop),
            "inspected" => once(&mut inspected, value.after("true").map(drop)?),
            "brokered" => once(&mut brokered, value.after("true").map(drop)?),
            "would_deny" => once(&mut record.would_deny, value.text()?),
            "offered" => once(&mut record.offered, value.text()?),
            "limit" => once(&mut record.limit, value.text()?),
            "policy" => once(&mut record.policy, value.text()?),
            "bytes_up" => once(&mut bytes_up, value.number()?),
            "bytes_down" => once(&mut bytes_down, value.number()?),
            "duration_ms" => once(&mut record.duration_ms, value.number()?),
            "prev" => break,
            _ => None,
        }?;
    }
    record.prev = rest.text()?;
    (record.bytes_up, record.bytes_down) = (bytes_up.unwrap_or(0), bytes_down.unwrap_or(0));
    (record.inspected, record.brokered) = (inspected.is_some(), brokered.is_some());
    (rest.0 == "}").then_some(())
}

/// None if the field was there before.
fn once<T>(field: &mut Option<T>, value: T) -> Option<()> {
    field.replace(value).is_none().then_some(())
}

/// What is still to be read of the line.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    #[inline]
    fn after(&mut self, expected: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(expected)?;
        Some(self)
    }

    #[inline]
    fn string(&mut self) -> Option<&'a str> {
        let inside = self.0.strip_prefix('"')?;
        let (string, rest) = inside.split_at_checked(find_quote(inside.as_bytes())?)?;
        self.0 = rest.get(1..)?;
        Some(string)
    }

    #[inline]
    fn text(&mut self) -> Option<Text<'a>> {
        self.string().map(Text::known_plain)
    }

    #[inline]
    fn number(&mut self) -> Option<u64> {
        let (digits, rest) =
            self.0.split_at_checked(self.0.bytes().position(|byte| !byte.is_ascii_digit())?)?;
        self.0 = rest;
        digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))
    }

    fn verdict(&mut self) -> Option<Verdict> {
        let name = self.string()?;
        [Verdict::Allow, Verdict::Deny, Verdict::Error].into_iter().find(|verdict| verdict.as_str() == name)
    }
}

/// Eight bytes at a time. Most strings are too short for a call of `memchr` to pay.
#[inline]
fn find_quote(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // A quote becomes a zero byte, and the lowest zero byte is the lowest to borrow.
        let word = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'"'));
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if zeros != 0 {
            return Some(index * 8 + zeros.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|&byte| byte == b'"').map(|at| words.len() * 8 + at)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str =
        r#"{"v":1,"time":"2026-12-25T04:47:10.123456Z","run":"r","chain":"5f0c9a1e","seq":10,"event":"#;
    const TAILS: [&str; 2] = [
        concat!(
            r#""decision","id":3,"env":"e","client":"10.0.0.1:9","method":"GET","host":"a.test","port":8443,"#,
            r#""verdict":"allow","reason":"ALLOWED","rule":"a.txt:2","address":"11.0.0.1","protocol":"tls","ech":true,"#,
            r#""inspected":true,"brokered":true,"would_deny":"X","offered":"b.test","policy":"3f","prev":"9b"}"#
        ),
        r#""close","id":0,"bytes_up":18446744073709551615,"bytes_down":20,"duration_ms":7,"limit":"log","prev":""}"#,
    ];

    /// Whether the short cut took the line. If it did, it must agree with the JSON parser.
    fn takes(line: &str) -> bool {
        let mut record = Record::default();
        let taken = parse(line, &mut record).is_some();
        assert!(!taken || Some(record) == serde_json::from_str(line).ok(), "{line}");
        taken
    }

    #[test]
    fn it_takes_traffic_and_never_disagrees_with_the_json_parser() {
        let splices =
            ["", "\"", "\\", "\\n", "0", "9", "-", ".5", "e1", " ", "\t", "\x7f", "é", ",", "}", ":"];
        let fields = [r#","id":4"#, r#","bytes_up":0"#, r#","seq":2"#, r#","count":2"#, r#","prev":"x""#];
        for line in TAILS.map(|tail| [HEAD, tail].concat()) {
            assert!(takes(&line));
            for at in 0..line.len() {
                for splice in splices.into_iter().chain(fields) {
                    takes(&[&line[..at], splice, &line[at..]].concat());
                    takes(&[&line[..at], splice, &line[at + 1..]].concat());
                }
            }
        }
    }
}
