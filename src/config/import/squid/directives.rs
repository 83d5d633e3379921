//! The directives other than ACLs, access lines and peers.

use std::net::{Ipv4Addr, SocketAddr};

use super::syntax::Directive;
use crate::config::diagnostic::{closest, quoted};
use crate::config::import::draft::Draft;
use crate::config::import::findings::{Findings, Kind};
use crate::config::{DEFAULT_LISTENER, values};

/// The importer's other modules read these directives.
const READ_ELSEWHERE: [&str; 6] =
    ["acl", "http_access", "cache_peer", "cache_peer_access", "always_direct", "never_direct"];

/// Access lists that can refuse what `http_access` allowed.
const LATER_GATES: [&str; 3] = ["adapted_http_access", "http_reply_access", "miss_access"];

/// Directives that let another program refuse a request.
const HELPERS: [&str; 5] =
    ["url_rewrite_program", "redirect_program", "icap_service", "ecap_service", "adaptation_access"];

/// Words in the names of other directives, with what outgate has in their place. The first match counts.
const LEFT_BEHIND: [(&[&str], &str); 9] = [
    (&["auth_param", "authenticate_"], "outgate knows clients by their address or by a token"),
    (&["ssl", "tls_", "https_port"], "outgate opens TLS only to the hosts under `inspect`"),
    (&["log"], "outgate records every request, on standard output or in `log.dir`"),
    (
        &["pid_", "_effective_", "coredump", "workers"],
        "outgate stays in the foreground, as the user who starts it",
    ),
    (&["dns_", "hosts_file"], "name servers and fixed addresses go under `dns`"),
    (&["_timeout", "_lifetime"], "set `timeouts` and `limits.idle`"),
    (&["_body_max_size", "delay_"], "set a budget under `limits`"),
    (&["header", "forwarded_for", "via"], "outgate has no settings for header fields"),
    (&["cache", "refresh_", "_object_", "store_"], "outgate caches nothing"),
];

pub fn read(directives: &[Directive], draft: &mut Draft, findings: &mut Findings) {
    for directive @ Directive { place, name, arguments } in directives {
        let mut refuse = |why: &str| findings.refuse_at(place, format_args!("{} {why}", quoted(name)));
        match (name.as_str(), &directive.words()[..]) {
            ("if" | "else" | "endif", _) => refuse("makes lines conditional; keep only those that apply"),
            ("configuration_includes_quoted_values", ["on"]) => {
                refuse("changes how values are read; turn it off")
            }
            ("acl" | "http_access" | "ssl_bump", _)
                if arguments.iter().any(|word| word.contains("${") || word.starts_with("parameters(")) =>
            {
                refuse(
                    "has a macro or `parameters()`; write the values out, or name a list in double quotes",
                );
            }
            (name, _) if READ_ELSEWHERE.contains(&name) => {}
            ("ssl_bump", ["terminate", ..]) => {
                let message = "`terminate`: the policy refuses these hosts at the CONNECT, and checks every tunnel's server name";
                findings.note_at(Kind::Changed, place, message);
            }
            ("http_port", [address, options @ ..]) => listener(directive, address, options, draft, findings),
            (name, ["allow", "all"]) if LATER_GATES.contains(&name) => {}
            (name, words)
                if LATER_GATES.contains(&name) || HELPERS.contains(&name) || can_refuse(name, words) =>
            {
                refuse(
                    "can refuse what `http_access` allows, so the policy might allow more than Squid did; \
                     write that restriction as `http_access` lines, or remove this line if it refuses no host",
                );
            }
            _ => left_behind(directive, findings),
        }
    }
    if draft.listen.is_empty() {
        draft.listen.insert(DEFAULT_LISTENER);
        let message =
            format!("no `http_port` serves clients that name a proxy, so the policy has {DEFAULT_LISTENER}");
        findings.note(Kind::Changed, None, message);
    }
}

fn can_refuse(name: &str, words: &[&str]) -> bool {
    matches!((name, words), ("follow_x_forwarded_for", ["allow", ..]))
}

fn listener(
    directive: &Directive,
    address: &str,
    options: &[&str],
    draft: &mut Draft,
    findings: &mut Findings,
) {
    let modes = ["intercept", "transparent", "tproxy", "accel", "require-proxy-header"];
    if let Some(mode) = modes.iter().find(|mode| options.contains(mode)) {
        let message =
            format!("`http_port` with `{mode}`: the policy serves clients that name it as their proxy");
        return findings.note_at(Kind::NotCarriedOver, &directive.place, message);
    }
    let any_address = values::port(address).map(|port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
    match any_address.or_else(|_| values::listener(&address.replace("localhost:", "127.0.0.1:"))) {
        Ok(address) => draft.listen.extend([address]),
        Err(_) => {
            findings.refuse_at(&directive.place, "`http_port` takes a port, or an IP address and a port")
        }
    }
}

fn left_behind(Directive { place, name, .. }: &Directive, findings: &mut Findings) {
    let deciding = ["acl", "http_access", "include"];
    let is_misspelling = |meant: &&str| strsim::damerau_levenshtein(&name.to_ascii_lowercase(), meant) <= 1;
    if let Some(meant) = closest(name, deciding).filter(is_misspelling).filter(|_| name != "htcp_access") {
        return findings
            .refuse_at(place, format_args!("unknown directive {}; did you mean `{meant}`?", quoted(name)));
    }
    let instead = LEFT_BEHIND.iter().find(|(words, _)| words.iter().any(|word| name.contains(word)));
    let instead = instead.map_or("outgate has nothing like it", |(_, instead)| instead);
    let is_word = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let shown = if is_word { format!("`{name}`") } else { quoted(name) };
    findings.note_at(Kind::NotCarriedOver, place, format_args!("{shown}: {instead}"));
}
