//! `outgate explain`: the live path's verdict on one host, without the traffic.

use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::Arc;

use hyper::Method;
use jiff::Timestamp;
use serde::Serialize;
use tokio::runtime::Runtime;

use super::control_args::{ControlArgs, NO_BODY};
use super::output::{answer, print_json};
use super::policy_args::{self, PolicyArgs};
use super::{Failure, Outcome};
use crate::config::registries::advice;
use crate::config::{Allowed, Config, Offline};
use crate::control::messages::{GrantList, GrantState, RunState};
use crate::net::{self, Resolver};
use crate::policy::{Denial, Environment, Grant, Hop, Rule, RunRules, Way, address};
use crate::proxy::load_connector;
use crate::wire::text::printable;
use crate::wire::{Host, InvalidHost, Reason, RunId, Target, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// The host, or a URL. The port is 443 unless one is given
    #[arg(value_name = "HOST[:PORT]")]
    target: String,
    /// The environment to ask, if the policy has several
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
    /// Judge as if DNS gave this address. May be repeated
    #[arg(long, value_name = "IP", conflicts_with = "resolve")]
    address: Vec<IpAddr>,
    /// Look an allowed name up with the policy's DNS servers, and judge its addresses. Nothing is dialled
    #[arg(long)]
    resolve: bool,
    /// Answer for this live run: its environment in the policy given here, its own rules and its grants
    #[arg(long, value_name = "ID", conflicts_with = "env")]
    run: Option<RunId>,
    #[command(flatten)]
    control: ControlArgs,
    /// Answer as `exec` would, and not as `serve` would
    #[arg(long)]
    exec: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

/// Fields that a `decision` record has too bear the same names.
#[derive(Serialize)]
struct Explanation {
    verdict: Verdict,
    reason: Reason,
    rule: Option<Arc<str>>,
    /// What stands at `rule`.
    pattern: Option<String>,
    env: Arc<str>,
    phase: Option<Arc<str>>,
    host: Option<Host>,
    port: Option<u16>,
    address: Option<IpAddr>,
    /// The parent proxy that it would go through.
    parent: Option<String>,
    guarded: Option<bool>,
    would_deny: Option<Reason>,
    raw: Option<bool>,
    inspected: Option<bool>,
    expires: Option<Timestamp>,
    note: Option<String>,
}

pub fn run(args: Args) -> Outcome {
    let (run, grants) = args.run.as_ref().map(|id| ask_for_run(&args.control, id)).transpose()?.unzip();
    let grants = grants.unwrap_or_default();
    let env = run.as_ref().map(|run| &*run.env).or(args.env.as_deref());
    let config = policy_args::load(&args.policy.sources_or_saved(env, args.exec)?)?;
    for warning in &config.warnings {
        writeln!(io::stderr(), "outgate: {warning}")?;
    }
    let base = config.environment(env).map_err(Failure::usage)?;
    let own_rules = run.as_ref().and_then(|run| run.rules.as_ref());
    let extended =
        own_rules.map(|rules| config.blueprints.extend(base, rules)).transpose().map_err(Failure::usage)?;
    let environment = extended.as_ref().map_or(&**base, |extended| &extended.environment);
    let explanation = match parse_target(&args.target) {
        Ok(target) => {
            let local = config.local(Vec::new());
            let would_ask = config
                .policy
                .judge(environment, &local, Timestamp::now())
                .with_grants(&grants)
                .would_ask(&target);
            let explanation = explain(&args, &config, environment, &grants, target)?;
            let asked = would_ask.then(|| "the request would wait for an operator's answer".into());
            let has_path = args.target.splitn(4, '/').nth(3).is_some_and(|path| !path.is_empty());
            let unjudged = (has_path && explanation.inspected.is_some())
                .then(|| "only the host is judged here; its inspect entry may still refuse this path".into());
            Explanation { note: asked.or(unjudged).or(explanation.note), ..explanation }
        }
        Err(cause) => Explanation {
            note: Some(why_invalid(&args.target, cause)),
            ..Explanation::new(environment, Reason::HostInvalid)
        },
    };

    let mut fields = serde_json::to_value(&explanation).map_err(io::Error::from)?;
    let fields = fields.as_object_mut().expect("a struct becomes an object");
    fields.retain(|_, value| !value.is_null());
    if args.control.json {
        print_json(fields)?;
    } else {
        for (key, value) in fields {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            writeln!(io::stdout(), "{key}: {}", printable(&text))?;
        }
    }
    Ok(answer(explanation.verdict == Verdict::Allow))
}

/// A single yes is left out, since it holds for one request alone.
fn ask_for_run(control: &ControlArgs, id: &RunId) -> Result<(RunState, Vec<Grant>), Failure> {
    let proxy = control.of_run(id)?;
    let run = proxy.call(Method::GET, &format!("/v1/runs/{id}"), NO_BODY)?;
    let GrantList { grants } = proxy.call(Method::GET, &format!("/v1/grants?run={id}"), NO_BODY)?;
    let parse = |GrantState { id, rule, raw, expires, once, downloads_only, .. }| {
        let rule = Rule { raw, ..Rule::parse(&rule, format!("grant:{id}").into()).ok()?.0 };
        Some(Grant { rule, expires, environment: None, client: None, once, downloads_only })
    };
    Ok((run, grants.into_iter().filter_map(parse).collect()))
}

fn parse_target(text: &str) -> Result<Target, InvalidHost> {
    let url = [("https://", 443), ("http://", 80)]
        .into_iter()
        .find_map(|(scheme, port)| Some((text.strip_prefix(scheme)?.split(['/', '?']).next()?, port)));
    let (authority, port) = url.unwrap_or((text, 443));
    Target::parse(authority, Some(port))
}

/// People type a Unicode name, or an IPv6 address without brackets, where a client would not.
fn why_invalid(text: &str, cause: InvalidHost) -> String {
    let as_rule = Rule::parse(text, "".into()).map(|(rule, _)| rule.to_string());
    match as_rule.ok().filter(|spelling| parse_target(spelling).is_ok()) {
        Some(spelling) => format!("{cause}; a client would ask for `{spelling}`"),
        None => cause.to_string(),
    }
}

fn explain(
    args: &Args,
    config: &Config,
    environment: &Environment,
    grants: &[Grant],
    target: Target,
) -> Result<Explanation, Failure> {
    // Listing the machine's addresses takes a socket.
    let mut offline = Offline::new(config, if args.resolve { net::own_addresses() } else { Vec::new() });
    offline.grants = grants;
    let dns = args.resolve.then(|| resolver(config)).transpose().map_err(Failure::usage)?;
    let judged = offline.judge(environment, &target, Timestamp::now(), |permit, fixed| match &dns {
        Some((runtime, resolver)) => {
            Some(runtime.block_on(resolver.resolve(permit)).unwrap_or_default().to_vec())
        }
        None => Some(args.address.clone()).filter(|given| !given.is_empty()).or(fixed),
    });
    let mut explanation = match judged {
        Ok(allowed) => {
            let parent = config.policy.parent.as_ref().filter(|parent| parent.carries(&target));
            Explanation {
                parent: parent.map(|parent| parent.url.to_string()),
                ..Explanation::allowed(environment, &allowed)
            }
        }
        Err(denial) => Explanation::refused(environment, &target, denial),
    };
    explanation.pattern =
        explanation.rule.as_deref().and_then(|source| pattern_at(environment, source, &target));
    Ok(Explanation { host: Some(target.host), port: Some(target.port), ..explanation })
}

fn resolver(config: &Config) -> Result<(Runtime, Resolver), Box<dyn std::error::Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok((runtime, load_connector(config)?.resolver(&config.dns)?))
}

/// Several rules can share a line, so the source alone does not tell which one is meant.
fn pattern_at(environment: &Environment, source: &str, target: &Target) -> Option<String> {
    let listed = environment.deny.rules().chain(environment.allow.rules());
    let exceptions = environment.exceptions.iter().map(|exception| &exception.rule);
    let inspected = environment.inspect.iter().map(|entry| &entry.rule);
    let candidates = listed.chain(exceptions).chain(inspected);
    let here = candidates.filter(|rule| *rule.source == *source && rule.matches_host(&target.host));
    here.min_by_key(|rule| !environment.ports_of(rule).contains(&target.port)).map(Rule::to_string)
}

impl Explanation {
    fn new(environment: &Environment, reason: Reason) -> Self {
        Self {
            verdict: reason.verdict(),
            reason,
            rule: None,
            pattern: None,
            env: Arc::clone(&environment.name),
            phase: environment.phase.clone(),
            host: None,
            port: None,
            address: None,
            parent: None,
            guarded: None,
            would_deny: None,
            raw: None,
            inspected: None,
            expires: None,
            note: None,
        }
    }

    fn allowed(environment: &Environment, allowed: &Allowed) -> Self {
        let permit = &allowed.permit;
        let hop = allowed.hop.as_ref();
        let way = hop.map(Hop::way);
        let note = match way {
            None => {
                Some("the name's addresses must pass the guard too; add --resolve or --address to judge them")
            }
            Some(Way::ParentByName) => {
                Some("the parent resolves this name, so the address guard is left to the parent")
            }
            Some(_) => None,
        };
        Self {
            rule: allowed.rule().cloned(),
            address: hop.and_then(Hop::address).map(|address| address.ip()),
            guarded: (way == Some(Way::ParentByName)).then_some(false),
            would_deny: permit.would_deny(),
            raw: permit.raw().then_some(true),
            inspected: permit.inspection().map(|_| true),
            expires: hop.and_then(Hop::expires),
            note: note.map(String::from),
            ..Self::new(environment, allowed.reason())
        }
    }

    fn refused(
        environment: &Environment,
        target: &Target,
        Denial { reason, rule, address, .. }: Denial,
    ) -> Self {
        let is_fake = matches!(reason, Reason::AddressReserved | Reason::AddressPrivate)
            && target.host.name().is_some()
            && address.is_some_and(address::is_fake);
        let note = match rule.as_deref() {
            _ if is_fake => Some(address::FAKE_ADVICE.into()),
            Some(RunRules::ONLY) => Some("the run's own rules leave it out".into()),
            _ => remedy(environment, target, reason),
        };
        Self { rule, address, note, ..Self::new(environment, reason) }
    }
}

/// What an operator would have to change.
fn remedy(environment: &Environment, target: &Target, reason: Reason) -> Option<String> {
    let Target { host, port } = target;
    let rule = if environment.ports.contains(port) { host.to_string() } else { target.to_string() };
    let is_inspected = || environment.inspect.iter().any(|entry| entry.rule.matches_host(host));
    Some(match reason {
        Reason::HostNotAllowed if advice::is_named_like_one(&host.to_string()) => {
            format!("no rule matches; `{rule}` would. {}", advice::ADVICE)
        }
        Reason::HostNotAllowed => format!("no rule matches; `{rule}` would"),
        Reason::BackgroundCall => {
            format!("it is listed under `background`, and not allowed; `{rule}` would be")
        }
        Reason::IpLiteralNotAllowed => format!("no pattern matches an address; the rule `{rule}` would"),
        Reason::PortNotAllowed if is_inspected() => {
            format!("the host is inspected, and no `inspect` entry has port {port}")
        }
        Reason::PortNotAllowed => format!("no rule opens this port; `{target}` would"),
        Reason::HostDenied => "a `deny` rule wins over every other".into(),
        Reason::ExceptionExpired => "the exception needs a later `expires`".into(),
        Reason::AddressMetadata => "no exception opens a cloud metadata address".into(),
        Reason::AddressBlocked => "no exception opens an address under `block`".into(),
        Reason::AddressSelf => {
            "the address is this host's, a client's or the parent proxy's; no exception opens a listener"
                .into()
        }
        _ if reason.is_address() => format!("the address needs an exception for {host} and port {port}"),
        _ => return None,
    })
}
