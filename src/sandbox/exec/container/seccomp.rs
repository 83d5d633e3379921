//! Podman's own seccomp profile, without the calls that lead round a network namespace.

use std::path::Path;

use serde_json::{Value, json};

use crate::sandbox::exec::error::{Context, Error};

/// Taken out of the profile. Some come back below, on conditions.
const WITHDRAWN: [&str; 13] = [
    "socket",
    "socketpair",
    "socketcall",
    "clone",
    "clone3",
    "unshare",
    "setns",
    "add_key",
    "keyctl",
    "request_key",
    "io_uring_setup",
    "io_uring_enter",
    "io_uring_register",
];

pub fn profile(base: &Path, unix_sockets: bool) -> Result<String, Error> {
    let unreadable =
        || format!("Podman's seccomp profile {base:?} cannot be read (install containers-common)");
    let text = std::fs::read(base).context(unreadable())?;
    let tightened = tighten(serde_json::from_slice(&text).context(unreadable())?, unix_sockets);
    tightened.map(|profile| profile.to_string()).ok_or_else(|| {
        Error::Unavailable(format!(
            "Podman's seccomp profile {base:?} must be a list of allowed calls, as its default is"
        ))
    })
}

fn tighten(mut profile: Value, unix_sockets: bool) -> Option<Value> {
    let fields = profile
        .as_object_mut()
        .filter(|fields| fields.get("defaultAction") == Some(&json!("SCMP_ACT_ERRNO")))?;
    // The native ABI only: 32-bit x86 makes its sockets through a call whose arguments no filter can read.
    fields.remove("archMap");
    fields.remove("architectures");

    let rules = fields.get_mut("syscalls")?.as_array_mut()?;
    for rule in rules.iter_mut() {
        rule.get_mut("names")?
            .as_array_mut()?
            .retain(|name| !WITHDRAWN.iter().any(|withdrawn| name == withdrawn));
    }
    rules.retain(|rule| rule["names"] != json!([]));

    let allow = |call: &str, conditions: Value| json!({"names": [call], "action": "SCMP_ACT_ALLOW", "args": conditions});
    let masked = |index: u8, mask: i32, value: i32| json!({"index": index, "value": mask, "valueTwo": value, "op": "SCMP_CMP_MASKED_EQ"});
    let family = |family: i32| json!({"index": 0, "value": family, "op": "SCMP_CMP_EQ"});
    rules.extend(
        [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]
            .map(|allowed| allow("socket", json!([family(allowed)]))),
    );
    if unix_sockets {
        rules.extend(["socket", "socketpair"].map(|call| allow(call, json!([family(libc::AF_UNIX)]))));
    } else {
        // A socket of a datagram pair can be aimed at any path, whereas pairs of these kinds are joined for
        // good.
        let pair = |kind| allow("socketpair", json!([family(libc::AF_UNIX), masked(1, 0xf, kind)]));
        rules.extend([libc::SOCK_STREAM, libc::SOCK_SEQPACKET].map(pair));
    }
    rules.extend(["clone", "unshare"].map(|call| allow(call, json!([masked(0, libc::CLONE_NEWUSER, 0)]))));
    // C libraries fall back to `clone` only on ENOSYS.
    rules.push(json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS}));
    Some(profile)
}
