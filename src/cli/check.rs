//! `outgate check`: validates a policy, and shows what each environment exposes.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::styling::AnsiColor::{self, Blue, Green, Red, Yellow};
use clap::builder::styling::Style;
use jiff::Timestamp;
use serde_json::json;

use super::output::{answer, print_json};
use super::policy_args::PolicyArgs;
use super::{Failure, Outcome};
use crate::config::agent::{Agent, Key};
use crate::config::exposure::{Exposure, Inspected, KnownHosts, ListedHost, Tunnels};
use crate::config::setup::Setup;
use crate::config::values::{format_expiry, format_size};
use crate::config::{self, Config};
use crate::policy::{Ceiling, Limits, Mode, Parent, Resolve};
use crate::wire::text::printable;

/// At most this many rows are printed under one heading. `--json` has them all.
const MAX_ROWS: usize = 100;
/// A longer cell pushes the rest of its own row along, and not every row's.
const MAX_COLUMN: usize = 48;

#[derive(clap::Args)]
pub struct Args {
    /// Exit with status 1 if there is a warning. Exposure is not a warning
    #[arg(long)]
    strict: bool,
    /// Show the policy as `exec` would enforce it, and not as `serve` would
    #[arg(long)]
    exec: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn run(args: Args) -> Outcome {
    let config = match config::load(&args.policy.sources_or_saved(None, args.exec)?) {
        Ok(config) => config,
        Err(errors) if args.json => {
            print_json(&json!({"valid": false, "errors": errors.errors, "truncated": errors.truncated}))?;
            return Ok(ExitCode::from(2));
        }
        Err(errors) => return Err(Failure::usage(errors)),
    };
    let now = Timestamp::now();
    let known_hosts = KnownHosts::built_in();
    let warnings = config.lint(now);
    let exposures: Vec<_> =
        config.policy.environments.iter().map(|each| Exposure::of(each, &known_hosts, now)).collect();
    let verdict = answer(!args.strict || warnings.is_empty());
    if args.json {
        let mut report =
            json!({"valid": true, "errors": [], "warnings": warnings, "environments": exposures});
        if !config.notes.is_empty() {
            report["notes"] = json!(config.notes);
        }
        if let Some(parent) = &config.policy.parent {
            report["parent"] = config::parent::describe(parent);
            report["parent"]["guarded"] = json!(parent.is_guarded());
        }
        if !config.setups.is_empty() {
            report["setups"] = json!(config.setups);
        }
        if let Some(agent) = &config.agent {
            report["agent"] = json!(agent);
        }
        print_json(&report)?;
        return Ok(verdict);
    }

    let styled =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut page = Page { out: BufWriter::new(io::stdout().lock()), styled };
    page.process(&config)?;
    for (environment, exposure) in config.policy.environments.iter().zip(&exposures) {
        page.environment(exposure, &environment.limits, exposures.len() == 1)?;
        if let Some(setup) = config.setups.get(&*environment.name) {
            page.setup(setup)?;
        }
    }
    if let Some(agent) = &config.agent {
        page.agent(agent)?;
    }
    writeln!(page.out)?;
    page.out.flush()?;
    let mut stderr = BufWriter::new(io::stderr().lock());
    config.notes.iter().try_for_each(|note| writeln!(stderr, "note: {}", printable(note)))?;
    warnings.iter().try_for_each(|warning| writeln!(stderr, "warning: {warning}"))?;
    stderr.flush()?;
    match (warnings.len(), args.strict) {
        (0, _) => writeln!(page.out, "The policy is valid."),
        (n, false) => writeln!(page.out, "The policy is valid, with {}.", count(n, "warning")),
        (n, true) => {
            writeln!(page.out, "The policy is valid, but fails --strict with {}.", count(n, "warning"))
        }
    }?;
    page.out.flush()?;
    Ok(verdict)
}

struct Page<W> {
    out: W,
    styled: bool,
}

impl<W: Write> Page<W> {
    fn process(&mut self, config: &Config) -> io::Result<()> {
        let Config { log, policy, .. } = config;
        let folder = log.dir.iter().map(|dir| dir.display().to_string());
        let store = config.store.iter().map(ToString::to_string);
        let places: Vec<_> =
            folder.chain(store).chain(log.stdout.then(|| "standard output".into())).collect();
        let signed = if log.key.is_some() { "signed" } else { "not signed" };
        self.fact("", "Listens on", list_or(&config.listen, "each environment's own address"))?;
        self.fact("", "Logs to", format!("{}, {signed}", places.join(" and ")))?;
        if !policy.block.is_empty() {
            self.fact("", "Blocks", list(&policy.block))?;
        }
        policy.parent.as_deref().map_or(Ok(()), |parent| self.parent(parent))
    }

    fn parent(&mut self, parent: &Parent) -> io::Result<()> {
        let login = parent.login.as_ref().map(|login| format!(", as {}", login.user)).unwrap_or_default();
        self.fact("", "Parent", format!("{}{login}", parent.url))?;
        if !parent.bypass.is_empty() {
            self.fact("", "Bypass", list(parent.bypass.rules()))?;
        }
        let names = match parent.resolve {
            _ if parent.is_guarded() => {
                return self.fact(
                    "",
                    "Guard",
                    "outgate resolves each name, and asks the parent for the checked address",
                );
            }
            Resolve::Parent => "each name that it carries".into(),
            Resolve::Local => list(parent.by_name.rules()),
        };
        self.fact(
            "",
            "Guard",
            format!("left to the parent for {names}: outgate cannot keep those from inside addresses"),
        )
    }

    fn environment(&mut self, exposure: &Exposure, limits: &Limits, alone: bool) -> io::Result<()> {
        let title = self.style(Style::new().bold().underline());
        writeln!(self.out, "\n{title}Environment {}{title:#}", exposure.name)?;
        self.fact("  ", "Serves", serves(exposure, alone))?;
        let mode = match exposure.mode {
            Mode::Enforce if exposure.grants => "enforce",
            Mode::Enforce => "enforce, with no grants",
            Mode::Ask => "ask: a request that only lacks a rule waits for an operator's answer",
            Mode::Report => "report: every name that is not denied passes, listed or not",
        };
        self.fact("  ", "Mode", mode)?;
        match exposure.ceiling {
            None => {}
            Some(Ceiling::Any) => {
                self.fact("  ", "Ceiling", "any: a run's own rules and its grants may open any host")?
            }
            Some(Ceiling::Rules(rules)) => self.fact(
                "  ",
                "Ceiling",
                format!(
                    "a run's own rules and its grants may open {}",
                    list_or(&Vec::from_iter(rules.rules()), "nothing")
                ),
            )?,
        }
        if !exposure.stop_on.is_empty() {
            self.fact("  ", "Stops on", exposure.stop_on.written().to_string())?;
        }
        self.fact("  ", "Ports", list_or(exposure.ports, "only those that a rule names"))?;
        self.fact("  ", "Budgets", budgets(limits))?;
        self.fact("  ", "Limits", other_limits(limits))?;

        let Tunnels { uploads, relays, wildcards, raw, others, all } = &exposure.tunnels;
        let rest = if others.len() == all.len() { "Tunnels" } else { "Other tunnels" };
        for (colour, title, meaning, openings) in [
            (Red, "Takes uploads", "tunnels through which anyone with an account can store data", uploads),
            (Red, "Relays", "tunnels to hosts that fetch whatever the sandbox names", relays),
            (Yellow, "Raw ports", "tunnels for any protocol, with no check of SNI or Host", raw),
            (Yellow, "Wildcards", "tunnels whose names can carry data too, through DNS", wildcards),
            (Blue, rest, "anything that the host accepts can leave", others),
        ] {
            self.openings(colour, title, meaning, openings)?;
        }
        self.inspected(exposure)?;
        self.exceptions(exposure)?;
        self.openings(Green, "Denied", "whatever else allows them", &exposure.denied)?;
        self.openings(
            Green,
            "Background",
            "refused unless allowed above, and listed apart",
            &exposure.background,
        )?;
        if exposure.mode == Mode::Enforce && all.is_empty() && exposure.inspected.is_empty() {
            let unless = if exposure.ceiling.is_some() { ", but by a run's own rules" } else { "" };
            writeln!(self.out, "\n  Nothing is allowed{unless}.")?;
        }
        Ok(())
    }

    fn setup(&mut self, setup: &Setup) -> io::Result<()> {
        let title = self.style(Blue.on_default().bold());
        writeln!(self.out, "\n  {title}Under exec{title:#}")?;
        let paths = |paths: &[PathBuf]| list(paths.iter().map(|path| path.display()));
        let facts = [
            ("Projects", paths(&setup.projects)),
            ("Home", paths(setup.home.as_slice())),
            ("Reads", paths(&setup.read)),
            ("Writes", paths(&setup.write)),
            ("Hides", paths(&setup.hide)),
            ("Passes", list(setup.variable_names())),
            ("Publishes", list(setup.publish.iter().map(|(host_port, port)| format!("{host_port}:{port}")))),
            ("Host ports", list(&setup.host_ports)),
            ("Agent", list(&setup.agent)),
            ("Image", list(&setup.image)),
        ];
        let mut given = facts.iter().filter(|(_, value)| !value.is_empty());
        given.try_for_each(|(label, value)| self.fact("    ", label, value))
    }

    fn agent(&mut self, agent: &Agent) -> io::Result<()> {
        let title = self.style(Style::new().bold().underline());
        writeln!(self.out, "\n{title}Agent {}{title:#}", agent.name)?;
        match &agent.key {
            Key::From(source) => self.fact("  ", "Key", format!("brokered, from {source}"))?,
            Key::Missing(names) => self.fact("  ", "Key", format!("none yet; set {}", names.join(" or ")))?,
        }
        self.fact("  ", "Login", &agent.login)?;
        self.fact("  ", "Home", "under `exec`, a private one that is kept for each working folder")?;
        for (name, value) in &agent.variables {
            self.fact("  ", "Sets", format!("{name}={value}"))?;
        }
        for (name, text) in &agent.files {
            self.fact("  ", "Writes", format!("~/{name}, if it is missing:"))?;
            text.lines().filter(|line| !line.is_empty()).try_for_each(|line| self.fact("    ", "", line))?;
        }
        Ok(())
    }

    fn openings(
        &mut self,
        colour: AnsiColor,
        title: &str,
        meaning: &str,
        openings: &[ListedHost],
    ) -> io::Result<()> {
        self.heading(colour, title, openings.len(), meaning)?;
        let rows: Vec<_> = openings.iter().take(MAX_ROWS).map(|each| (host_and_ports(each), each)).collect();
        let hosts = column(rows.iter().map(|(host, _)| host.as_str()));
        let sources = column(rows.iter().map(|(_, each)| each.source));
        let dim = self.style(Style::new().dimmed());
        for (host, ListedHost { source, note, .. }) in &rows {
            let rest = format!("{source:sources$}  {note}");
            writeln!(self.out, "    {host:hosts$}  {dim}{}{dim:#}", rest.trim_end())?;
        }
        match openings.len() - rows.len() {
            0 => Ok(()),
            more => writeln!(self.out, "    and {more} more, which --json lists"),
        }
    }

    /// A preset has many entries that are all alike, so each host gets one row.
    fn downloads(&mut self, entries: &[&Inspected]) -> io::Result<()> {
        let hosts: Vec<_> = entries.chunk_by(|one, other| one.exposure.host == other.exposure.host).collect();
        self.heading(
            Green,
            "Downloads only",
            hosts.len(),
            "what is asked for can leave, and no upload; --json has the rules",
        )?;
        let width = column(entries.iter().map(|entry| entry.exposure.host.as_str()));
        let dim = self.style(Style::new().dimmed());
        for entries in hosts {
            let first = &entries[0].exposure;
            let brokered = entries.iter().any(|entry| entry.exposure.brokered).then_some("with your login");
            let lax =
                entries.iter().any(|entry| !entry.exposure.strict).then_some("any query and header fields");
            let facts: Vec<_> =
                brokered.into_iter().chain(lax).chain(first.packages.iter().map(String::as_str)).collect();
            let rest = format!("{}  {}", first.source, facts.join("; "));
            writeln!(
                self.out,
                "    {:width$}  {dim}{}{dim:#}",
                printable(&first.host),
                printable(rest.trim_end())
            )?;
        }
        Ok(())
    }

    fn inspected(&mut self, exposure: &Exposure) -> io::Result<()> {
        let (of_presets, own): (Vec<_>, Vec<_>) =
            exposure.inspected.iter().partition(|entry| entry.exposure.preset);
        self.downloads(&of_presets)?;
        self.heading(Green, "Inspected", own.len(), "outgate opens TLS and judges each request")?;
        let dim = self.style(Style::new().dimmed());
        for entry in own {
            let kind = entry.kind;
            let entry = &entry.exposure;
            let strict = if entry.strict { ", strict" } else { "" };
            let would_close = Vec::from_iter(
                entry.strict_would_close.iter().map(|what| format!("`strict: true` would close {what}")),
            );
            let uploads = if entry.takes_uploads { "; takes uploads" } else { "" };
            writeln!(
                self.out,
                "    {}: {kind}{strict}{uploads}  {dim}{}{dim:#}",
                printable(&entry.host),
                entry.source
            )?;
            for (label, lines) in [
                ("allows", &entry.allows),
                ("denies", &entry.denies),
                ("background", &entry.background),
                ("packages", &entry.packages),
                ("can leave", &entry.can_leave),
                ("to narrow", &would_close),
            ] {
                for (index, line) in lines.iter().enumerate() {
                    self.fact("      ", if index == 0 { label } else { "" }, line)?;
                }
            }
        }
        Ok(())
    }

    fn exceptions(&mut self, exposure: &Exposure) -> io::Result<()> {
        self.heading(
            Yellow,
            "Exceptions",
            exposure.exceptions.len(),
            "they open inside addresses, for a time",
        )?;
        let dim = self.style(Style::new().dimmed());
        for each in &exposure.exceptions {
            writeln!(self.out, "    {}  {dim}{}{dim:#}", host_and_ports(&each.opening), each.opening.source)?;
            self.fact("      ", "opens", list_or(each.addresses, "public addresses only"))?;
            self.fact(
                "      ",
                if each.expired { "expired" } else { "expires" },
                format_expiry(each.expires),
            )?;
            self.fact("      ", "owner", each.owner)?;
            self.fact("      ", "reason", each.reason)?;
        }
        Ok(())
    }

    fn heading(&mut self, colour: AnsiColor, title: &str, rows: usize, meaning: &str) -> io::Result<()> {
        let style = self.style(colour.on_default().bold());
        if rows == 0 { Ok(()) } else { writeln!(self.out, "\n  {style}{title} ({rows}){style:#}: {meaning}") }
    }

    fn fact(&mut self, indent: &str, label: &str, value: impl AsRef<str>) -> io::Result<()> {
        writeln!(self.out, "{indent}{label:10}  {}", printable(value.as_ref()))
    }

    fn style(&self, style: Style) -> Style {
        if self.styled { style } else { Style::new() }
    }
}

fn serves(exposure: &Exposure, alone: bool) -> String {
    let whom = match exposure.clients {
        Some([]) => "runs with a token only".into(),
        Some(ranges) => list(ranges),
        None if alone => "loopback and private addresses".into(),
        None => "any client".into(),
    };
    match exposure.listen {
        [] => whom,
        own => format!("{whom}; its own listener is {}", list(own)),
    }
}

fn budgets(limits: &Limits) -> String {
    let size = |bytes: Option<u64>| bytes.map_or("unlimited".into(), format_size);
    let per_host = limits
        .upload_per_host
        .iter()
        .map(|budget| format!("{} to {}", format_size(budget.bytes), budget.key));
    let per_host =
        if limits.upload_per_host.is_empty() { String::new() } else { format!(" ({})", list(per_host)) };
    format!("upload {}{per_host}, download {}", size(limits.upload), size(limits.download))
}

fn other_limits(limits: &Limits) -> String {
    let connections = count(limits.connections as usize, "connection");
    let requests = count(limits.requests_per_second as usize, "request");
    let idle = humantime::format_duration(limits.idle);
    let log = format_size(limits.log);
    format!("{connections}, {requests} a second, idle {idle}, log {log}")
}

fn host_and_ports(opening: &ListedHost) -> String {
    let host = printable(&opening.host);
    match opening.ports {
        None => host.into(),
        Some([port]) => format!("{host}, port {port}"),
        Some(ports) => format!("{host}, ports {}", list(ports)),
    }
}

fn column<'a>(cells: impl Iterator<Item = &'a str>) -> usize {
    cells.map(str::len).filter(|&width| width <= MAX_COLUMN).max().unwrap_or(0)
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn list_or(items: &[impl Display], none: &str) -> String {
    if items.is_empty() { none.into() } else { list(items) }
}

fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
