//! outgate sees every ref that `git receive-pack` would update, and reads an LFS batch as JSON does.
#![no_main]

use outgate::wire::git::{Access, Push, batch_access};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(access) = batch_access(body)
        && let Ok(batch) = serde_json::from_slice::<Value>(body)
    {
        assert_eq!(batch["operation"], if access == Access::Push { "upload" } else { "download" });
    }

    let refs =
        |body| Push::parse(body).map(|push| push.map(|push| push.refs().map(Vec::from).collect::<Vec<_>>()));
    let (whole, half) = (refs(body), refs(&body[..body.len() / 2]));
    assert!(half == Ok(None) || half == whole, "more bytes changed the answer");

    let Ok(Some(push)) = Push::parse(body) else { return };
    for name in updated_by_git(body) {
        assert!(push.refs().any(|seen| seen == name), "git would update {:?}", name.escape_ascii());
    }
    if let Some(report) = push.rejection(|_| "protected") {
        let outer = packets(&report);
        let banded = outer.iter().map(|packet| packet.strip_prefix(b"\x01")).collect::<Option<Vec<_>>>();
        let report = banded.map_or(report.clone(), |chunks| chunks.concat());
        assert_eq!(packets(&report).len(), 1 + push.refs().count());
    }
});

/// The payloads before the first flush packet, which must be there.
fn packets(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut packets = Vec::new();
    loop {
        let length = usize::from_str_radix(str::from_utf8(&bytes[..4]).unwrap(), 16).unwrap();
        if length == 0 {
            return packets;
        }
        packets.push(&bytes[4..length]);
        bytes = &bytes[length..];
    }
}

/// Follows gitprotocol-pack(5), and takes for a command whatever could be one.
fn updated_by_git(body: &[u8]) -> Vec<Vec<u8>> {
    let (mut commands, mut certificate) = (Vec::new(), Vec::new());
    let mut packets = packets(body).into_iter().map(|packet| packet.split(|&byte| byte == 0).next().unwrap());
    while let Some(packet) = packets.next() {
        match packet.strip_suffix(b"\n").unwrap_or(packet) {
            b"push-cert" => {
                certificate.extend(packets.by_ref().take_while(|line| line != b"push-cert-end\n").flatten())
            }
            line => commands.push(line.to_vec()),
        }
    }
    let signed = certificate.split(|&byte| byte == b'\n').skip_while(|line| !line.is_empty());
    commands.extend(signed.map(Vec::from));

    let is_id = |word: &[u8]| matches!(word.len(), 40 | 64) && word.iter().all(u8::is_ascii_hexdigit);
    let name = |command: &Vec<u8>| match command.splitn(3, |&byte| byte == b' ').collect::<Vec<_>>()[..] {
        [old, new, name] if is_id(old) && is_id(new) => Some(name.to_vec()),
        _ => None,
    };
    commands.iter().filter_map(name).collect()
}
