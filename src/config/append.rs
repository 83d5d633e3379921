//! Adding rules to a list file, in place, so that a sandbox's guard on the file stays.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::ledger::Ledger;
use super::links::resolve;
use super::list;
use crate::policy::{Environment, Rule};

use crate::wire::{Host, Target, text};

/// Makes the list if there is none, and checks that lines can be added, before a run is spent on it.
pub fn prepare(list: &Path) -> io::Result<()> {
    let ledger = Ledger::find(None);
    let (_, text) = open(list, ledger.as_ref())?;
    note(list, &text, ledger.as_ref())
}

/// Adds a rule for each target that the list lacks, with its comment, and returns those rules.
pub fn add(list: &Path, mut targets: Vec<(Target, Option<String>)>) -> io::Result<Vec<String>> {
    let ledger = Ledger::find(None);
    let (mut file, text) = open(list, ledger.as_ref())?;
    let listed = rules(&text);
    targets.retain(|(target, _)| !serves(&listed, &target.host, target.port));
    let lines = targets.iter().map(|(target, comment)| match comment {
        Some(comment) => format!("{target}  # {comment}"),
        None => target.to_string(),
    });
    let added = continuation(&text, lines);
    file.write_all(added.as_bytes())?;
    note(list, &(text + &added), ledger.as_ref())?;
    Ok(targets.into_iter().map(|(target, _)| target.to_string()).collect())
}

/// Opens a list, and gives its text. It is checked first, since a sandbox may have put a link in its place,
/// or added hosts that appending would vouch for.
fn open(list: &Path, ledger: Option<&Ledger>) -> io::Result<(File, String)> {
    let found = resolve(&std::path::absolute(list)?)?;
    if let Some(run) = ledger.and_then(|ledger| ledger.maker_of_link(list)) {
        return Err(io::Error::other(format!(
            "it leads through a link that the sandbox of run {run} could have made; remove the link"
        )));
    }
    let path = if found.exists { &found.real } else { list };
    let how = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut file = File::options().read(true).append(true).create(true).custom_flags(how).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if let Some(ledger) = ledger.filter(|_| !bytes.is_empty()) {
        ledger.check(list, &bytes).map_err(|cause| io::Error::other(format!("it {cause}")))?;
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    Ok((file, text.ok_or_else(|| io::Error::other("it is not UTF-8; save it as UTF-8, or name a new file"))?))
}

/// Records the list's text in the ledger, so that no sandbox can change it unnoticed.
fn note(list: &Path, text: &str, ledger: Option<&Ledger>) -> io::Result<()> {
    ledger.map_or(Ok(()), |ledger| ledger.accept(list, text.as_bytes()))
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
