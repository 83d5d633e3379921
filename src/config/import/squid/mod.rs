//! Squid's configuration as a policy.
//!
//! Squid takes the first `http_access` line that matches a request. A policy has no order, so the lines are
//! evaluated here for each kind of client and each port, which leaves only the hosts to settle.

mod access;
mod acl;
mod bump;
mod directives;
mod environments;
mod hosts;
mod peer;
mod syntax;

pub use self::syntax::{File, Open};
use super::Input;
use super::draft::{Draft, Import, LEARN_A_LIST, USE_TOKENS};
use super::findings::{Findings, Kind};
use crate::config::Errors;

pub fn translate(configuration: Input, open: Open) -> Result<Import, Errors> {
    let mut findings = Findings::new("Squid", configuration.name);
    let mut draft = Draft::default();
    let lines = syntax::directives(configuration, open, &mut findings);
    let mut acls = acl::Definitions::new(&lines, open, &mut findings);
    directives::read(&lines, &mut draft, &mut findings);
    draft.parent = peer::parent(&lines, &mut acls, &mut findings);
    let other_notes = findings.notes.len();
    let terminated = bump::denials(&lines, &mut acls, &mut findings);
    let access = access::Access::read(&lines, terminated, &mut acls, &mut findings);
    if findings.has_refused() {
        return Err(findings.errors);
    }

    draft.block = access.blocked_ranges();
    if let Some(place) = access.first_login(&lines) {
        draft.needs_tokens = true;
        findings.note_at(Kind::NotCarriedOver, place, format_args!("a login: {USE_TOKENS}"));
    }
    draft.environments = environments::of(&access, draft.needs_tokens, &mut findings);
    if draft.environments.iter().all(|environment| environment.allow.is_empty()) {
        for cause in findings.notes.split_off(other_notes) {
            findings.refuse_at(&cause.diagnostic.place, cause.diagnostic.message);
        }
        findings.refuse(None, format_args!("no host is left to allow; {LEARN_A_LIST}"));
    }
    draft.finish(findings)
}
