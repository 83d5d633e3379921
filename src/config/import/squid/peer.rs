//! `cache_peer`, and the lines that say what goes through it, as a parent proxy.

use super::access::{AccessLine, Condition};
use super::acl::{Acl, Definitions};
use super::hosts::Hosts;
use super::syntax::Directive;
use crate::config::import::draft::Parent;
use crate::config::import::findings::{Findings, Kind};
use crate::wire::Target;

pub fn parent(directives: &[Directive], acls: &mut Definitions, findings: &mut Findings) -> Option<Parent> {
    let mut parent = None;
    for directive in directives.iter().filter(|directive| directive.name == "cache_peer") {
        match &directive.words()[..] {
            [host, "parent", port, _, options @ ..]
                if parent.is_none() && !options.contains(&"originserver") =>
            {
                parent = read(directive, host, port, options, findings);
            }
            _ => {
                let message = "`cache_peer`: a policy has one parent proxy, and no other peers";
                findings.note_at(Kind::NotCarriedOver, &directive.place, message);
            }
        }
    }
    let direct = direct_hosts(&AccessLine::all(directives, "always_direct", 0, acls, findings), findings);

    // A request that may go neither directly nor through a peer fails, so these lines can act as an allow-list.
    let never_direct = AccessLine::all(directives, "never_direct", 0, acls, findings);
    let must_use_peer = never_direct.iter().find(|line| line.allows).or(never_direct.last());
    if let (Some(line), None) = (must_use_peer, &parent) {
        findings.refuse_at(
            &line.place,
            "with `never_direct` and no parent, Squid refused requests; remove this line",
        );
    }
    for line in AccessLine::all(directives, "cache_peer_access", 1, acls, findings) {
        let is_everything =
            line.allows && matches!(&line.conditions[..], [only] if only.name == "all" && !only.negated);
        let is_direct = !line.allows
            && listed_hosts(&line)
                .is_some_and(|hosts| hosts.entries().iter().all(|each| direct.covers(&each.pattern)));
        if is_everything || is_direct {
            continue;
        }
        let cause =
            "`cache_peer_access`: a policy sends everything through its parent but the hosts under `bypass`";
        match must_use_peer {
            Some(_) => {
                findings.refuse_at(&line.place, format_args!("{cause}; write this with `http_access`"))
            }
            None => findings.note_at(Kind::NotCarriedOver, &line.place, cause),
        }
    }
    let bypass = direct.entries().iter().map(|entry| entry.pattern.to_string()).collect();
    parent.map(|parent| Parent { bypass, ..parent })
}

fn read(
    directive: &Directive,
    host: &str,
    port: &str,
    options: &[&str],
    findings: &mut Findings,
) -> Option<Parent> {
    let place = &directive.place;
    let host = if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host.into() };
    let Ok(address) = Target::parse(&format!("{host}:{port}"), None) else {
        findings.refuse_at(place, "`cache_peer` takes a host, a type and two ports; correct this line");
        return None;
    };
    let login = options.iter().find_map(|option| option.strip_prefix("login="));
    let user =
        login.and_then(|login| login.split_once(':')).map(|(user, _)| user).filter(|&user| user != "*");
    let user = user.map(|user| percent_encoding::percent_decode_str(user).decode_utf8_lossy());
    let parent = Parent::new(address, user.as_deref(), "`cache_peer`", place, findings);
    if login.is_some() && user.is_none() {
        let message =
            "`cache_peer`: outgate logs in with one user and password of its own, and passes on no client's";
        findings.note_at(Kind::NotCarriedOver, place, message);
    }
    Some(Parent {
        tls: options.iter().any(|option| option.starts_with("tls") || option.starts_with("ssl")),
        ..parent
    })
}

/// The hosts that `always_direct` surely sent past the parent.
fn direct_hosts(lines: &[AccessLine], findings: &mut Findings) -> Hosts {
    let mut direct = Hosts::default();
    let mut has_exceptions = false;
    for line in lines {
        has_exceptions |= !line.allows;
        match listed_hosts(line).filter(|_| !has_exceptions) {
            Some(hosts) => direct.extend(hosts.entries().iter().cloned()),
            None if line.allows => {
                let message = "`always_direct`: only a plain list of hosts becomes `bypass`; add these there";
                findings.note_at(Kind::NotCarriedOver, &line.place, message);
            }
            None => {}
        }
    }
    direct
}

/// The hosts of a line whose only condition is a list of them, if that list is exact.
fn listed_hosts(line: &AccessLine) -> Option<&Hosts> {
    let [Condition { acl, negated: false, .. }] = &line.conditions[..] else { return None };
    match &**acl {
        Acl::Hosts(hosts) if hosts.notes.iter().all(|note| note.kind == Kind::Dead) => Some(&hosts.least),
        _ => None,
    }
}
