//! The name and port rules: `Target -> Permit`.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::inspect::{Inspection, Request};
use super::{Denial, Environment, Exception, Grant, Local, Mode, Policy, Rule, RunRules};
use crate::wire::{Host, Reason, Target};

/// One environment of one policy, at one instant.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub(super) policy: &'a Policy,
    pub(super) environment: &'a Environment,
    pub(super) local: &'a Local,
    pub(super) now: Timestamp,
    /// Where the parent proxy's name leads, if that is known.
    pub(super) parent_addresses: &'a [IpAddr],
    pub(super) grants: &'a [Grant],
    /// This is `None` where it does not matter who asks.
    client: Option<IpAddr>,
    /// A yes that holds for one request alone, and only while it is among the grants.
    approval: Option<&'a Arc<Grant>>,
}

/// Proof that the rules allow a target. Nothing is resolved without one.
#[derive(Clone, Debug)]
pub struct Permit {
    target: Target,
    grounds: Grounds,
    raw: bool,
    inspection: Option<Arc<Inspection>>,
    approval: Option<Arc<Grant>>,
}

/// Why something is allowed, and until when.
#[derive(Clone, Debug)]
pub(super) struct Grounds {
    pub reason: Reason,
    pub rule: Option<Arc<str>>,
    pub expires: Option<Timestamp>,
}

impl Policy {
    pub fn judge<'a>(&'a self, environment: &'a Environment, local: &'a Local, now: Timestamp) -> Judge<'a> {
        Judge {
            policy: self,
            environment,
            local,
            now,
            parent_addresses: &[],
            grants: &[],
            client: None,
            approval: None,
        }
    }
}

impl<'a> Judge<'a> {
    pub fn with_parent_at(self, parent_addresses: &'a [IpAddr]) -> Self {
        Self { parent_addresses, ..self }
    }

    pub fn with_grants(self, grants: &'a [Grant]) -> Self {
        Self { grants, ..self }
    }

    pub fn for_client(self, client: IpAddr) -> Self {
        Self { client: Some(client.to_canonical()), ..self }
    }

    pub fn with_approval(self, approval: Option<&'a Arc<Grant>>) -> Self {
        Self { approval, ..self }
    }

    /// Whether the environment asks, and a yes is all that the target lacks.
    pub fn would_ask(&self, target: &Target) -> bool {
        use Reason::*;
        let is_unlisted =
            |denial: Denial| matches!(denial.reason, HostNotAllowed | PortNotAllowed | IpLiteralNotAllowed);
        self.environment.mode == Mode::Ask
            && self.permit(target).is_err_and(is_unlisted)
            && self.with_grants(&[Grant::of(target)]).permit(target).is_ok()
    }

    /// Applies the name and port rules. An address literal meets the guard first.
    pub fn permit(&self, target: &Target) -> Result<Permit, Denial> {
        if let Host::Address(address) = target.host {
            self.guard(target, address)?;
        }
        if self.policy.parent.as_ref().is_some_and(|parent| parent.url.address == *target) {
            return Err(Reason::AddressSelf.into());
        }
        let denying = self.environment.deny.best(&target.host, |rule| {
            // Of several rules, the refusal must name the one that is a tripwire.
            let is_tripwire = || self.environment.stop_on.rule_for(&rule.to_string(), &rule.source).is_some();
            rule.restricts_port(target.port).then(|| !is_tripwire())
        });
        if let Some(rule) = denying {
            return Err(Denial { pattern: Some(rule.to_string().into()), ..deny(Reason::HostDenied, rule) });
        }
        if self.is_closed_to_the_run(target) && self.granted(target).is_none() {
            let denial = self.refuse_unlisted(target);
            return Err(Denial { rule: denial.rule.or_else(|| Some(RunRules::ONLY.into())), ..denial });
        }
        // Settled before anything can allow the target, so that no other rule is a way round it.
        let own = self.own_entry(target)?;
        // An entry that only denies must not take the place of a preset's, and so open the host to uploads.
        let inspection = own.filter(|own| !own.only_denies()).or_else(|| self.preset_entry(target)).or(own);
        let (grounds, raw) = self.grounds(target, inspection.map(|entry| &entry.rule))?;
        let inspection =
            inspection.or_else(|| self.offered_entry(target)).or_else(|| self.forge_entry(target));
        Ok(Permit {
            target: target.clone(),
            grounds,
            raw: raw && inspection.is_none(),
            inspection: inspection.cloned(),
            approval: self.approval.cloned(),
        })
    }

    /// The entry that judges a request to the permit's host.
    pub fn entry_for<'p>(&'p self, permit: &'p Permit, request: &Request<'_>) -> Option<&'p Inspection> {
        Some(permit.inspection()?.sharer_for(self.environment, request))
    }

    pub(super) fn is_host_port(&self, target: &Target) -> bool {
        self.environment.host_ports.contains(&target.port) && *target == Target::localhost(target.port)
    }

    /// The exceptions for the target's host and port, expired ones included.
    pub(super) fn exceptions(&self, target: &Target) -> impl Iterator<Item = &'a Exception> {
        let exceptions = self.environment.exceptions.iter();
        exceptions.filter(|each| self.opens(&each.rule, target.port) && each.rule.matches_host(&target.host))
    }

    /// Leans on whichever of `exceptions` lasts longest. `None` if there are none at all.
    pub(super) fn excepted(
        &self,
        exceptions: impl Iterator<Item = &'a Exception>,
    ) -> Option<Result<Grounds, Denial>> {
        let Exception { rule, expires, .. } =
            exceptions.min_by_key(|each| std::cmp::Reverse(each.expires))?;
        Some(if self.now < *expires {
            Ok(Grounds { expires: Some(*expires), ..Grounds::by(Reason::AllowedByException, rule) })
        } else {
            Err(deny(Reason::ExceptionExpired, rule))
        })
    }

    /// The entry that inspects the target: a name's own before a wildcard's, and then a port's own.
    ///
    /// An entry that names its ports closes the others. Its credential was not meant for them, and
    /// without it they would be uninspected.
    fn own_entry(&self, target: &Target) -> Result<Option<&'a Arc<Inspection>>, Denial> {
        let entries = self.environment.inspect.iter();
        let entries = entries.filter(|entry| !entry.is_preset && entry.rule.matches_host(&target.host));
        let closest = entries.min_by_key(|entry| {
            let rule = &entry.rule;
            (!rule.restricts_port(target.port), rule.pattern.is_wildcard(), rule.ports.is_none())
        });
        match closest {
            Some(entry) if !entry.rule.restricts_port(target.port) => {
                Err(deny(Reason::PortNotAllowed, &entry.rule))
            }
            closest => Ok(closest),
        }
    }

    fn preset_entry(&self, target: &Target) -> Option<&'a Arc<Inspection>> {
        let entries = self.environment.inspect.iter().filter(|entry| {
            entry.is_preset && entry.rule.matches_host(&target.host) && entry.rule.restricts_port(target.port)
        });
        let closest =
            entries.min_by_key(|entry| (entry.rule.pattern.is_wildcard(), entry.rule.ports.is_none()));
        closest.filter(|_| !self.is_opened_by_name(target))
    }

    fn offered_entry(&self, target: &Target) -> Option<&'a Arc<Inspection>> {
        self.granted(target).filter(|grant| grant.downloads_only && !self.is_opened_by_name(target))?;
        self.environment.offer_for(target)
    }

    fn forge_entry(&self, target: &Target) -> Option<&'a Arc<Inspection>> {
        self.environment.forge_hosts.iter().find(|entry| entry.rule.matches_host(&target.host))
    }

    fn is_closed_to_the_run(&self, target: &Target) -> bool {
        let has_port = |rule: &Rule| rule.restricts_port(target.port).then_some(());
        let only = self.environment.only.as_ref();
        only.is_some_and(|only| only.best(&target.host, has_port).is_none())
    }

    /// Whether the operator has opened the target for every request. An exception opens only its addresses.
    fn is_opened_by_name(&self, target: &Target) -> bool {
        let opens = |rule: &Rule| self.opens(rule, target.port).then_some(());
        self.is_host_port(target)
            || self.environment.allow.best(&target.host, opens).is_some()
            || self.granted(target).is_some_and(|grant| !grant.downloads_only)
    }

    /// Finds what allows the target, and whether that is `raw`.
    fn grounds(&self, target: &Target, inspecting: Option<&Rule>) -> Result<(Grounds, bool), Denial> {
        if self.is_host_port(target) {
            let rule = Some("--host-port".into());
            return Ok((Grounds { reason: Reason::AllowedByOpening, rule, expires: None }, true));
        }
        // Rules add up, so a raw one counts wherever it stands in the list.
        let allowing = self.environment.allow.best(&target.host, |rule| {
            let open = self.opens(rule, target.port);
            Some((!open, !(open && rule.raw)))
        });
        let mut listing = inspecting.into_iter().chain(allowing);
        let listed = listing
            .clone()
            .find(|rule| self.opens(rule, target.port))
            .filter(|_| !self.is_closed_to_the_run(target));
        let granted = self.granted(target);
        if let Some(rule) = listed.filter(|rule| rule.raw || !granted.is_some_and(|grant| grant.rule.raw)) {
            return Ok((Grounds::by(Reason::Allowed, rule), rule.raw));
        }
        if let Some(Grant { rule, expires, .. }) = granted {
            return Ok((
                Grounds { expires: *expires, ..Grounds::by(Reason::AllowedByGrant, rule) },
                rule.raw,
            ));
        }
        if let Some(grounds) = self.excepted(self.exceptions(target)) {
            return Ok((grounds?, false));
        }
        let live = self.environment.exceptions.iter().filter(|each| self.now < each.expires);
        let mut excepting = live.map(|each| &each.rule).filter(|rule| rule.matches_host(&target.host));
        if let Some(rule) = listing.next().or_else(|| excepting.next()) {
            return Err(deny(Reason::PortNotAllowed, rule));
        }
        Ok((self.unlisted(target)?, false))
    }

    /// Finds a grant that allows the target. It prefers the one that opens most, and then the one that lasts longest.
    fn granted(&self, target: &Target) -> Option<&'a Grant> {
        let Environment { ceiling, ports, .. } = self.environment;
        let holds = |grant: &&Grant| {
            self.environment.grants
                && grant.environment.as_ref().is_none_or(|name| *name == self.environment.name)
                && grant.client.is_none_or(|own| Some(own) == self.client)
                && (!grant.once || self.approval.is_some_and(|given| given.rule.source == grant.rule.source))
                && grant.expires.is_none_or(|expires| self.now < expires)
                && self.opens(&grant.rule, target.port)
                && grant.rule.matches_host(&target.host)
                && (!grant.downloads_only || self.environment.offer_for(target).is_some())
                && ceiling.as_ref().is_none_or(|ceiling| ceiling.admits(target, grant.rule.raw, ports))
        };
        self.grants.iter().filter(holds).max_by_key(|grant| {
            (grant.rule.raw, !grant.downloads_only, grant.expires.unwrap_or(Timestamp::MAX))
        })
    }

    fn unlisted(&self, target: &Target) -> Result<Grounds, Denial> {
        match (&target.host, self.environment.mode) {
            (Host::Address(_), _) | (_, Mode::Enforce | Mode::Ask) => Err(self.refuse_unlisted(target)),
            (Host::Name(_), Mode::Report) if self.environment.ports.contains(&target.port) => {
                Ok(Grounds { reason: Reason::ReportOnly, rule: None, expires: None })
            }
            (Host::Name(_), Mode::Report) => Err(Reason::PortNotAllowed.into()),
        }
    }

    fn refuse_unlisted(&self, target: &Target) -> Denial {
        if let Host::Address(_) = target.host {
            return Reason::IpLiteralNotAllowed.into();
        }
        let on_port = |rule: &Rule| self.opens(rule, target.port).then_some(());
        let expected = self.environment.background.best(&target.host, on_port);
        expected.map_or(Reason::HostNotAllowed.into(), |rule| deny(Reason::BackgroundCall, rule))
    }

    fn opens(&self, rule: &Rule, port: u16) -> bool {
        self.environment.ports_of(rule).contains(&port)
    }
}

impl Permit {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Why the name is allowed. A [`Hop`](super::Hop) has the last word, as its address may need an exception.
    pub fn reason(&self) -> Reason {
        self.grounds.reason
    }

    pub fn rule(&self) -> Option<&Arc<str>> {
        self.grounds.rule.as_ref()
    }

    /// Gives what enforcement would have said, in report mode.
    pub fn would_deny(&self) -> Option<Reason> {
        self.grounds.would_deny()
    }

    /// Whether a tunnel skips the check of its first bytes. Never so for an inspected name.
    pub fn raw(&self) -> bool {
        self.raw
    }

    pub fn inspection(&self) -> Option<&Arc<Inspection>> {
        self.inspection.as_ref()
    }

    pub fn approval(&self) -> Option<&Arc<Grant>> {
        self.approval.as_ref()
    }

    pub(super) fn grounds(&self) -> &Grounds {
        &self.grounds
    }
}

impl Grounds {
    pub fn would_deny(&self) -> Option<Reason> {
        (self.reason == Reason::ReportOnly).then_some(Reason::HostNotAllowed)
    }

    fn by(reason: Reason, rule: &Rule) -> Self {
        Self { reason, rule: Some(Arc::clone(&rule.source)), expires: None }
    }
}

fn deny(reason: Reason, rule: &Rule) -> Denial {
    Denial::from(reason).by_rule(&rule.source)
}
