//! `ssl_bump terminate`, as the `http_access deny` lines that refuse the same hosts.
//!
//! Squid goes through the `ssl_bump` lines at up to three steps of a handshake, and obeys the first that matches at
//! each. A tunnel's server name must be its host in outgate, so a line for either is a line for that host.

use std::rc::Rc;

use super::access::{AccessLine, Condition};
use super::acl::{Acl, Definitions};
use super::syntax::Directive;
use crate::config::Place;
use crate::config::import::findings::{Findings, Kind};

/// The step at which a server name is any of those in the origin's certificate.
const LAST_STEP: u8 = 3;

struct BumpLine {
    place: Place,
    action: Action,
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    /// `peek` and `stare` go on to the next step.
    Look,
    /// `splice` and `bump` let the tunnel through.
    Pass,
    Terminate,
}

/// The lines that go before every `http_access` line.
pub fn denials(directives: &[Directive], acls: &mut Definitions, findings: &mut Findings) -> Vec<AccessLine> {
    let directives: Vec<_> = directives.iter().filter(|directive| directive.name == "ssl_bump").collect();
    if !directives.iter().any(|directive| directive.words().first() == Some(&"terminate")) {
        return Vec::new();
    }
    let lines: Vec<_> =
        directives.into_iter().filter_map(|each| BumpLine::read(each, acls, findings)).collect();
    let mut denials = Vec::new();
    // For each line that has surely let its tunnels through at an earlier step, the condition that they fail.
    let mut passed: Vec<Condition> = Vec::new();
    for step in 1..=LAST_STEP {
        // The same, and for the lines that have matched at this step.
        let mut unmatched = passed.clone();
        let mut goes_on = false;
        for line in lines.iter().filter(|line| line.applies_at(step)) {
            let conditions = line.on_the_request();
            match (line.action, &conditions[..]) {
                (Action::Terminate, conditions) => {
                    denials.push(line.denial(step, &unmatched, findings));
                    if conditions.is_empty() {
                        break;
                    }
                }
                (action, []) => {
                    goes_on |= action == Action::Look;
                    break;
                }
                (action, [only]) => {
                    let fails = Condition { negated: !only.negated, ..only.clone() };
                    if action == Action::Pass && !goes_on {
                        passed.push(fails.clone());
                    }
                    unmatched.push(fails);
                    goes_on |= action == Action::Look;
                }
                (action, _) => {
                    let message =
                        "this line has several conditions, so `terminate` now denies as if it never matched";
                    findings.note_at(Kind::NotCarriedOver, &line.place, message);
                    goes_on |= action == Action::Look;
                }
            }
        }
        if !goes_on {
            break;
        }
    }
    denials
}

impl BumpLine {
    fn read(directive: &Directive, acls: &mut Definitions, findings: &mut Findings) -> Option<Self> {
        let place = &directive.place;
        let words = directive.words();
        let (action, names) = match words.split_first() {
            Some((&"peek" | &"stare", names)) => (Action::Look, names),
            Some((&"splice" | &"bump", names)) => (Action::Pass, names),
            Some((&"terminate", names)) => (Action::Terminate, names),
            _ => {
                findings.refuse_at(
                    place,
                    "beside `terminate`, `ssl_bump` takes peek, stare, splice or bump; correct this line",
                );
                return None;
            }
        };
        let conditions = names.iter().map(|word| Condition::read(word, place, acls, findings)).collect();
        Some(Self { place: place.clone(), action, conditions })
    }

    fn applies_at(&self, step: u8) -> bool {
        let holds = |condition: &Condition| match &*condition.acl {
            Acl::Steps(steps) => steps.contains(&step) != condition.negated,
            _ => true,
        };
        // Squid skips an action that is not possible at a step.
        !(self.action == Action::Look && step == LAST_STEP) && self.conditions.iter().all(holds)
    }

    /// The conditions other than the step and `all`.
    fn on_the_request(&self) -> Vec<Condition> {
        let always_holds = |condition: &Condition| {
            matches!(*condition.acl, Acl::Steps(_))
                || (condition.name.eq_ignore_ascii_case("all") && !condition.negated)
        };
        self.conditions.iter().filter(|condition| !always_holds(condition)).cloned().collect()
    }

    fn denial(&self, step: u8, unmatched: &[Condition], findings: &mut Findings) -> AccessLine {
        let is_tunnel = Acl::Request { connect: Some(true), plain: Some(false) };
        let mut conditions =
            vec![Condition { name: "CONNECT".into(), acl: Rc::new(is_tunnel), negated: false }];
        conditions.extend(self.on_the_request());
        conditions.extend_from_slice(unmatched);
        if step == LAST_STEP
            && conditions.iter().any(|each| matches!(*each.acl, Acl::Hosts(_)) && !each.negated)
        {
            let message = "`terminate` can refuse a host here for another name in its certificate, which a policy cannot \
                           tell; end the handshake at step 2, or write this as `http_access deny`";
            findings.refuse_at(&self.place, message);
        }
        AccessLine { place: self.place.clone(), allows: false, conditions }
    }
}
