//! Adding rules to a list file, in place, so that a sandbox's guard on the file stays.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::list;
use crate::policy::{Environment, Rule};

use crate::wire::{Host, Target, text};

/// Makes the list if there is none, and checks that lines can be added, before a run is spent on it.
pub fn prepare(list: &Path) -> io::Result<()> {
    File::options().append(true).create(true).open(list)?;
    read(list).map(drop)
}

/// Adds a rule for each target that the list lacks, with its comment, and returns those rules.
pub fn add(list: &Path, mut targets: Vec<(Target, Option<String>)>) -> io::Result<Vec<String>> {
    let text = read(list)?;
    let listed = rules(&text);
    targets.retain(|(target, _)| !serves(&listed, &target.host, target.port));
    let lines = targets.iter().map(|(target, comment)| match comment {
        Some(comment) => format!("{target}  # {comment}"),
        None => target.to_string(),
    });
    File::options().append(true).open(list)?.write_all(continuation(&text, lines).as_bytes())?;
    Ok(targets.into_iter().map(|(target, _)| target.to_string()).collect())
}

fn read(list: &Path) -> io::Result<String> {
    let text = String::from_utf8(fs::read(list)?).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| io::Error::other("it is not UTF-8; save it as UTF-8, or name a new file"))
}

fn rules(text: &str) -> Vec<Rule> {
    let text = text::decode(text.as_bytes());
    list::entries(&text).filter_map(|entry| Some(Rule::parse(entry.rule, "".into()).ok()?.0)).collect()
}

fn serves(rules: &[Rule], host: &Host, port: u16) -> bool {
    rules.iter().any(|rule| {
        rule.ports.as_deref().unwrap_or(&Environment::DEFAULT_PORTS).contains(&port)
            && rule.matches_host(host)
    })
}

/// What to append to `text` so that `lines` follow it, with the line ends that it uses.
fn continuation(text: &str, lines: impl Iterator<Item = String>) -> String {
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let lines: String = lines.map(|line| line + line_end).collect();
    let is_unfinished = !text.is_empty() && !text.ends_with('\n');
    if is_unfinished && !lines.is_empty() { format!("{line_end}{lines}") } else { lines }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_list_serves_already_is_not_added() {
        let listed = rules("\u{feff}A.test # old\r\n# b.test\n  *.c.test:8443");
        let served = |host: &str, port| serves(&listed, &host.parse().unwrap(), port);
        assert!(served("a.test", 443) && served("x.c.test", 8443));
        assert!(!served("a.test", 8443) && !served("b.test", 443) && !served("x.c.test", 443));
    }

    #[test]
    fn each_new_rule_gets_a_line_of_its_own() {
        let line = || std::iter::once("b.test".to_owned());
        assert_eq!(continuation("", line()), "b.test\n");
        assert_eq!(continuation("a.test\r\n# note", line()), "\r\nb.test\r\n");
        assert_eq!(continuation("a.test", std::iter::empty()), "");
    }
}
