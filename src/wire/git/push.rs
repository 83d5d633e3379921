//! The list of ref updates that opens a push, and the report that answers it.

use super::Malformed;
use super::packet::{FLUSH, MAX_PACKET, is_object_id, packet, payload_length};

pub const PUSH_RESULT_MEDIA_TYPE: &str = "application/x-git-receive-pack-result";

/// Fits a side band's packet, and leaves room for a reason beside it in a report.
const MAX_REF_NAME: usize = 4096;

/// What a push would change. The probe that git sends before a large push changes nothing.
#[derive(Default)]
pub struct Push {
    refs: Vec<Vec<u8>>,
    wants_report: bool,
    side_band: bool,
}

/// Where in the list a packet stands.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    Commands,
    CertificateHeader,
    CertificateCommands,
    Signature,
}

impl Push {
    /// Parses the start of a `git-receive-pack` body. `None` if the list goes on past `body`.
    pub fn parse(mut body: &[u8]) -> Result<Option<Self>, Malformed> {
        let mut push = Self::default();
        let mut section = Section::Commands;
        while let Some((digits, rest)) = body.split_first_chunk::<4>() {
            if digits == FLUSH {
                return if section == Section::Commands { Ok(Some(push)) } else { Err(Malformed) };
            }
            let Some((packet, rest)) = rest.split_at_checked(payload_length(digits)?) else { break };
            section = match section {
                Section::Commands => push.command(packet)?,
                _ => push.certificate_line(section, packet)?,
            };
            body = rest;
        }
        Ok(None)
    }

    /// The full name of each ref that would be made, moved or deleted.
    pub fn refs(&self) -> impl Iterator<Item = &[u8]> {
        self.refs.iter().map(Vec::as_slice)
    }

    /// A result that rejects every ref, each for its `reason`. `None` if the client would not read one.
    pub fn rejection(&self, reason: impl Fn(&[u8]) -> &'static str) -> Option<Vec<u8>> {
        if !self.wants_report {
            return None;
        }
        let mut report = packet(&[b"unpack ok\n"]);
        for name in self.refs() {
            report.extend(packet(&[b"ng ", name, b" ", reason(name).as_bytes(), b"\n"]));
        }
        report.extend(FLUSH);
        if self.side_band {
            let banded = report.chunks(MAX_PACKET - 5).flat_map(|chunk| packet(&[b"\x01", chunk]));
            report = banded.chain(FLUSH.iter().copied()).collect();
        }
        Some(report)
    }

    fn command(&mut self, packet: &[u8]) -> Result<Section, Malformed> {
        let mut parts = packet.strip_suffix(b"\n").unwrap_or(packet).splitn(2, |&byte| byte == 0);
        let line = parts.next().unwrap_or_default();
        for capability in parts.next().unwrap_or_default().split(|&byte| byte == b' ') {
            self.wants_report |= matches!(capability, b"report-status" | b"report-status-v2");
            self.side_band |= capability == b"side-band-64k";
        }
        if line == b"push-cert" {
            return Ok(Section::CertificateHeader);
        }
        if !line.strip_prefix(b"shallow ").is_some_and(is_object_id) {
            self.update(line)?;
        }
        Ok(Section::Commands)
    }

    /// A signed push carries its commands inside the certificate.
    fn certificate_line(&mut self, section: Section, packet: &[u8]) -> Result<Section, Malformed> {
        // Git joins the packets before it splits lines, and JGit does not. They agree on one line each.
        let line = packet.strip_suffix(b"\n").filter(|line| !line.contains(&b'\n') && !line.contains(&0));
        match (section, line.ok_or(Malformed)?) {
            (_, b"push-cert-end") => Ok(Section::Commands),
            (Section::CertificateHeader, b"") => Ok(Section::CertificateCommands),
            (Section::CertificateCommands, line) if line.starts_with(b"-----BEGIN ") => {
                Ok(Section::Signature)
            }
            (Section::CertificateCommands, line) => self.update(line).map(|()| section),
            // Git takes the last `BEGIN` line for the signature's start, so a command could follow the first.
            (_, line) if line.split(|&byte| byte == b' ').next().is_some_and(is_object_id) => Err(Malformed),
            _ => Ok(section),
        }
    }

    fn update(&mut self, line: &[u8]) -> Result<(), Malformed> {
        let mut words = line.splitn(3, |&byte| byte == b' ');
        match (words.next(), words.next(), words.next()) {
            (Some(old), Some(new), Some(name)) if is_object_id(old) && is_object_id(new) && is_ref(name) => {
                self.refs.push(name.to_vec());
                Ok(())
            }
            _ => Err(Malformed),
        }
    }
}

/// Checks a ref's name, after git-check-ref-format(1). A lax server could resolve `HEAD` or
/// `refs/heads//main` to a protected branch.
pub fn is_ref(name: &[u8]) -> bool {
    let is_component = |part: &[u8]| !part.is_empty() && !part.starts_with(b".") && !part.ends_with(b".");
    name.len() <= MAX_REF_NAME
        && name.starts_with(b"refs/")
        && name.split(|&byte| byte == b'/').all(is_component)
        && !name.iter().any(|byte| byte.is_ascii_control() || b" ~^:?*[\\".contains(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(name: &str) -> String {
        format!("{} {} {name}", "0".repeat(40), "aB".repeat(20))
    }

    fn body(lines: &[&str]) -> Vec<u8> {
        lines.iter().flat_map(|line| packet(&[line.as_bytes()])).chain(*b"0000PACK").collect()
    }

    fn refs(lines: &[&str]) -> Result<Vec<String>, Malformed> {
        let push = Push::parse(&body(lines))?.unwrap();
        Ok(push.refs().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
    }

    #[test]
    fn every_update_is_found() {
        let shallow = format!("shallow {}\n", "c".repeat(40));
        let first = update("refs/heads/a\0 report-status");
        let sha256 = format!("{0} {0} refs/tags/v1\n", "d".repeat(64));
        assert_eq!(refs(&[&shallow, &first, &sha256]).unwrap(), ["refs/heads/a", "refs/tags/v1"]);
        assert_eq!(refs(&[]), Ok(vec![]));
    }

    #[test]
    fn a_certificate_cannot_hide_an_update() {
        let main = update("refs/heads/main\n");
        let begin = "-----BEGIN PGP SIGNATURE-----\n";
        let signed = |middle: &[&str]| {
            let head = ["push-cert\0 report-status", "certificate version 0.1\n", "\n"];
            refs(&[&head, middle, &["push-cert-end\n"]].concat())
        };
        assert_eq!(signed(&[&main, begin, "\n", "abcd\n"]).unwrap(), ["refs/heads/main"]);
        assert_eq!(signed(&[begin, &main, begin]), Err(Malformed));
        assert_eq!(signed(&[&update("refs/heads/ma"), "in\n", begin]), Err(Malformed));
        assert_eq!(refs(&["push-cert\0", &format!("nonce 1\n\n{main}"), "push-cert-end\n"]), Err(Malformed));
        assert_eq!(refs(&["push-cert\0", "\n", &main]), Err(Malformed));
    }

    #[test]
    fn a_name_that_a_server_might_resolve_to_another_is_malformed() {
        for name in
            ["HEAD", "main", "refs/heads//main", "refs/x/../heads/main", "refs/heads/main/", "refs/a b"]
        {
            assert_eq!(refs(&[&update(name)]), Err(Malformed), "{name}");
        }
        for start in ["0001", "0004", "+005x", "ffff", "PACK"] {
            assert!(Push::parse(start.as_bytes()).is_err(), "{start}");
        }
    }

    #[test]
    fn no_part_of_a_list_passes_for_the_whole() {
        let body = body(&[&update("refs/heads/a"), &update("refs/heads/main")]);
        for end in 0..body.len() - "PACK".len() {
            assert!(Push::parse(&body[..end]).unwrap().is_none(), "{end}");
        }
    }

    #[test]
    fn a_rejection_takes_the_form_that_the_client_asked_for() {
        let rejection = |capabilities: &str| {
            let push = Push::parse(&body(&[&update(&format!("refs/heads/a\0{capabilities}"))]));
            push.unwrap().unwrap().rejection(|_| "no").map(|bytes| String::from_utf8(bytes).unwrap())
        };
        let report = "000eunpack ok\n0017ng refs/heads/a no\n0000";
        assert_eq!(rejection("report-status").unwrap(), report);
        assert_eq!(rejection("report-status-v2 side-band-64k").unwrap(), format!("002e\x01{report}0000"));
        assert_eq!(rejection("side-band-64k"), None);
    }
}
