//! The lines of Squid's configuration, and of the lists that it names.
//!
//! No message quotes an argument unless it is a host, since some hold passwords.

use crate::config::import::Input;
use crate::config::import::findings::Findings;
use crate::config::{Place, bounds};
use crate::wire::text;

/// Squid has the same limit.
const MAX_INCLUDE_DEPTH: usize = 16;

/// Reads the files that a path in the configuration names, which may be a glob. The error says why not.
pub type Open<'a> = &'a dyn Fn(&str) -> Result<Vec<File>, String>;

pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

pub struct Directive {
    pub place: Place,
    pub name: String,
    pub arguments: Vec<String>,
}

/// One value of an ACL, from the configuration or from a list.
pub struct Value {
    pub place: Place,
    pub text: String,
}

/// The directives in the order in which Squid meets them, with those of included files in their place.
pub fn directives(configuration: Input, open: Open, findings: &mut Findings) -> Vec<Directive> {
    let mut reader = Reader { open, findings, directives: Vec::new(), lines_read: 0 };
    reader.file(configuration, 0);
    reader.directives
}

impl Directive {
    pub fn words(&self) -> Vec<&str> {
        self.arguments.iter().map(String::as_str).collect()
    }

    /// The arguments from `first` on. One in double quotes names a list, and stands for its lines.
    pub fn values(&self, first: usize, open: Open, findings: &mut Findings) -> Vec<Value> {
        let mut values = Vec::new();
        for argument in self.arguments.iter().skip(first) {
            let Some(path) = argument.strip_prefix(['"', '\'']) else {
                values.push(Value { place: self.place.clone(), text: argument.clone() });
                continue;
            };
            match open(path.split(['"', '\'']).next().unwrap_or(path)) {
                Ok(files) => files.iter().for_each(|file| values.extend(list(file, findings))),
                Err(cause) => findings.refuse_at(&self.place, cause),
            }
            if values.len() > bounds::IMPORTED_RULES {
                let limit = bounds::IMPORTED_RULES;
                findings.refuse_at(&self.place, format_args!("this ACL passes the limit of {limit} values"));
                return Vec::new();
            }
        }
        values
    }
}

struct Reader<'a> {
    open: Open<'a>,
    findings: &'a mut Findings,
    directives: Vec<Directive>,
    lines_read: usize,
}

impl Reader<'_> {
    fn file(&mut self, file: Input, depth: usize) {
        let whole = Place::whole(file.name);
        let text = text::decode(file.bytes);
        let mut continued: Option<(usize, String)> = None;
        for (line, number) in text.lines().map(str::trim_ascii_start).zip(1..) {
            // Squid skips these before it looks for a backslash, so they neither end nor continue a line.
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (first, mut joined) = continued.take().unwrap_or((number, String::new()));
            joined += line.strip_suffix('\\').unwrap_or(line);
            match line.ends_with('\\') {
                true => continued = Some((first, joined)),
                false => self.line(&joined, whole.at(first), depth),
            }
        }
    }

    fn line(&mut self, line: &str, place: Place, depth: usize) {
        self.lines_read += 1;
        if self.lines_read > bounds::DIRECTIVES {
            let limit = bounds::DIRECTIVES;
            return self
                .findings
                .refuse(None, format_args!("it has more than the limit of {limit} directives"));
        }
        let mut words =
            line.split_ascii_whitespace().take_while(|word| !word.starts_with('#')).map(String::from);
        let Some(name) = words.next() else { return };
        if name != "include" {
            return self.directives.push(Directive { place, name, arguments: words.collect() });
        }
        if depth == MAX_INCLUDE_DEPTH {
            return self.findings.refuse_at(&place, "these files include each other; remove this line");
        }
        for path in words {
            match (self.open)(path.trim_matches('"')) {
                Ok(_) if self.findings.has_refused() => {}
                Ok(files) => {
                    files.iter().for_each(|File { name, bytes }| self.file(Input { name, bytes }, depth + 1));
                }
                Err(cause) => self.findings.refuse_at(&place, cause),
            }
        }
    }
}

/// A list is read byte for byte as Squid reads it, so a line that did nothing there does nothing here. A
/// whole line is one value, up to a word that starts with `#`.
fn list(file: &File, findings: &mut Findings) -> Vec<Value> {
    let whole = Place::whole(&file.name);
    if file.bytes.contains(&0) {
        findings.refuse_at(
            &whole,
            "this is UTF-16 or not text, which Squid cannot read either; save it as UTF-8",
        );
    }
    let value = |(line, number): (&str, usize)| {
        let is_comment = |&at: &usize| at == 0 || line.as_bytes()[at - 1].is_ascii_whitespace();
        let end = line.match_indices('#').map(|(at, _)| at).find(is_comment).unwrap_or(line.len());
        let text = Some(line[..end].trim_ascii()).filter(|text| !text.is_empty())?;
        Some(Value { place: whole.at(number), text: text.into() })
    };
    String::from_utf8_lossy(&file.bytes).lines().zip(1..).filter_map(value).collect()
}
