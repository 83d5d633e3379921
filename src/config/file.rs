//! The top level of a policy file, and the flags that stand in for one or win over it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use super::draft::Draft;
use super::listeners::Listeners;
use super::loader::{Field, Fields, File, Loader, Remarks, absolute};
use super::registries::{Gap, Registry, WayOut};
use super::run_rules::Blueprints;
use super::yaml::{self, Node, Value};
use super::{Config, DnsSettings, Errors, FileVersion, LogSettings, Sources, Timeouts, TlsSettings};
use super::{bounds, schema, values};
use crate::policy::{Environment, Policy};
use crate::wire::Name;

/// A smaller segment would hold little but the record that opens it.
const SMALLEST_SEGMENT: u64 = 1 << 10;

pub fn load(sources: &Sources) -> Result<Config, Errors> {
    load_with_versions(sources).0
}

/// Also gives the files that it read or looked for, even if they make no policy.
pub fn load_with_versions(sources: &Sources) -> (Result<Config, Errors>, Vec<FileVersion>) {
    let mut loader = Loader::new(sources);
    let config = match &sources.config {
        Some(path) => loader.read_file(path).map(|(file, text)| loader.policy_file(file, path, &text)),
        None => Some(loader.policy_from_flags()),
    };
    let versions = std::mem::take(&mut loader.versions);
    (loader.finish(config).map(with_remarks), versions)
}

/// Loads a policy file that is already in memory. `path` names it, and is where its relative paths start.
pub fn parse(path: &Path, text: &str) -> Result<Config, Errors> {
    let sources = Sources::default();
    let mut loader = Loader::new(&sources);
    let file = loader.name_file(path);
    let config = loader.policy_file(file, path, text);
    loader.finish(Some(config)).map(with_remarks)
}

fn with_remarks((config, Remarks { warnings, notes, files }): (Config, Remarks)) -> Config {
    Config { warnings, notes, files, ..config }
}

impl Loader<'_> {
    fn policy_file(&mut self, file: File, path: &Path, text: &str) -> Config {
        self.file = file;
        self.folder = path.parent().unwrap_or(Path::new("")).into();
        let root = self.document(text);
        let top =
            self.fields(root.as_ref().map(|node| Field { key: "", line: node.line, node }), &schema::TOP);
        self.value(top.get("version"), values::version);
        let mut listeners = Listeners::default();
        let shared = self.shared_listeners(&top, &mut listeners);
        let environments = match (top.get("environments"), &root) {
            (Some(field), _) => self.environments(field, &mut listeners),
            (None, Some(root)) => {
                self.error(
                    root.line,
                    "`environments` is missing; add it, as `environments: {default: {allow: [example.com]}}`",
                );
                Vec::new()
            }
            (None, None) => Vec::new(),
        };
        let own_listeners = environments.iter().any(|draft| !draft.environment.listen.is_empty());
        if let Some(field) = top.get("listen").filter(|field| field.is_empty_list())
            && shared.is_empty()
            && !own_listeners
        {
            self.error(
                field.line,
                "nothing would listen; give `listen` an address, here or in an environment",
            );
        }
        self.config(&top, shared, environments, &mut listeners)
    }

    fn policy_from_flags(&mut self) -> Config {
        let top = Fields::default();
        let mut listeners = Listeners::default();
        let shared = self.shared_listeners(&top, &mut listeners);
        let environment = self.environment_from_flags();
        self.config(&top, shared, vec![environment], &mut listeners)
    }

    /// Parses the file, which must hold one mapping.
    fn document(&mut self, text: &str) -> Option<Node> {
        let root = yaml::parse(text).map_err(|error| self.error(error.line, error.message)).ok()?;
        let message = match root.value {
            Value::Map(_) => return Some(root),
            Value::Empty => {
                "the file is empty; start it as `environments: {default: {allow: [example.com]}}`"
            }
            Value::Text(_) | Value::List(_) => {
                "this is not a policy, which has the key `environments`; for a list of rules use --allowlist, \
                 and for another proxy's configuration `outgate import tinyproxy` or `outgate import squid`"
            }
        };
        self.error(root.line, message);
        None
    }

    fn config(
        &mut self,
        top: &Fields,
        listen: Vec<SocketAddr>,
        drafts: Vec<Draft>,
        listeners: &mut Listeners,
    ) -> Config {
        let block = self.optional(top, "block");
        let metrics = match self.overrides.metrics {
            Some(flag) => Some(flag).or(self.value(top.get("metrics"), values::listener)),
            None => top.get("metrics").and_then(|field| self.listener(field, listeners)),
        };
        let store = self.store(top);
        let way_out = WayOut {
            dns: self.dns(top),
            parent: self.parent(top).map(Arc::new),
            exceptions: drafts.iter().flat_map(|draft| draft.environment.exceptions.clone()).collect(),
            block: self.list(block, values::network),
        };
        let tls = self.tls(top);
        let (environments, registries, blueprints) = self.complete_all(drafts, &way_out, &tls);
        self.check_service_accounts(top, &environments);
        Config {
            policy: Policy::new(environments, way_out.block).behind(way_out.parent),
            listen,
            transparent: self.transparent(top, listeners),
            advertise: self.value(top.get("advertise"), values::authority),
            metrics,
            control: self.overrides.control.as_deref().map(absolute).or(self.path(top.get("control"))),
            console: self.console(top, listeners),
            log: self.log(top, store.is_some()),
            store,
            balancers: self.balancers(top),
            kubernetes: self.kubernetes(top, listeners),
            dns: way_out.dns,
            tls,
            timeouts: self.timeouts(top),
            agent: self.agent.take(),
            setups: std::mem::take(&mut self.setups),
            selected: self.selected.take(),
            is_saved: self.sources.is_saved(),
            unused_secrets: Vec::new(),
            registries,
            blueprints,
            withheld_variables: std::mem::take(&mut self.withheld_variables),
            warnings: Vec::new(),
            notes: Vec::new(),
            files: Vec::new(),
        }
    }

    fn complete_all(
        &mut self,
        drafts: Vec<Draft>,
        way_out: &WayOut,
        tls: &TlsSettings,
    ) -> (Vec<Environment>, Vec<Registry>, Blueprints) {
        let has_ca = self.sources.is_exec || self.overrides.hands_over_ca || tls.ca.is_some();
        let registries = self.user_registries(&drafts, way_out);
        // The one run of `exec` has no rules of its own.
        let blueprints =
            Blueprints::new(if self.sources.is_exec { &[] } else { &drafts }, self.overrides, has_ca);
        let in_use: Vec<_> = drafts.iter().map(|draft| draft.is_in_use).collect();
        let environments: Vec<_> =
            drafts.into_iter().map(|draft| self.complete(draft, &registries, has_ca)).collect();
        environments.iter().for_each(|environment| self.warn_about_loopback(environment));
        if registries.iter().all(|each| each.finding.gap != Some(Gap::NotSearched)) && self.error_count() == 0
        {
            let in_use =
                environments.iter().zip(in_use).filter_map(|(each, is_in_use)| is_in_use.then_some(each));
            self.check_package_flags(&Vec::from_iter(in_use));
        }
        let found = registries.iter().flat_map(|each| each.finding.registries.clone()).collect();
        (environments, found, blueprints.with_registries(registries))
    }

    fn log(&mut self, top: &Fields, has_store: bool) -> LogSettings {
        let log = self.section(top, "log", &schema::LOG);
        let dir = self.overrides.log_dir.as_deref().map(absolute).or(self.path(log.get("dir")));
        let is_stored = has_store || dir.is_some();
        let stdout = self.value(log.get("stdout"), values::boolean).unwrap_or(!is_stored);
        let sync = self.value(log.get("sync"), values::boolean).unwrap_or(false);
        let retain = self.value(log.get("retain"), |text| match values::age(text)? {
            age if age.as_secs() == 0 => {
                Err("would remove every run as it ends; write a time such as 90d".into())
            }
            age => Ok(age),
        });
        // These are not errors, since `--log-dir` may be given when this file is served.
        for (key, set, effect) in [
            ("stdout", !stdout, "the log goes to standard output all the same"),
            ("sync", sync, "nothing is flushed to disk"),
            ("retain", retain.is_some(), "nothing is pruned"),
        ] {
            if let (Some(field), true, false) = (log.get(key), set, is_stored) {
                self.warn(field.line, format_args!("without a log folder {effect}; set `dir` or --log-dir"));
            }
        }
        let segment = self.value(log.get("segment"), |text| match values::size(text)? {
            bytes @ SMALLEST_SEGMENT.. => Ok(bytes),
            _ => Err("is too small; write 1KiB or more".into()),
        });
        LogSettings {
            stdout: stdout || !is_stored,
            dir,
            key: self.overrides.key.as_deref().map(absolute).or(self.path(log.get("key"))),
            sync,
            segment: segment.unwrap_or(LogSettings::default().segment),
            retain,
        }
    }

    fn dns(&mut self, top: &Fields) -> DnsSettings {
        let dns = self.section(top, "dns", &schema::DNS);
        if let Some(field) = dns.get("servers").filter(Field::is_empty_list) {
            self.error(field.line, "`servers` is empty; name a server, or remove the key to use resolv.conf");
        }
        DnsSettings {
            servers: self.list(dns.get("servers"), values::dns_server),
            hosts: self.static_hosts(&dns),
            timeout: self
                .value(dns.get("timeout"), values::duration)
                .unwrap_or(DnsSettings::default().timeout),
        }
    }

    fn static_hosts(&mut self, dns: &Fields) -> BTreeMap<Name, Vec<IpAddr>> {
        let mut hosts = BTreeMap::new();
        let field = self.optional(dns, "hosts");
        for entry in self.entries(field) {
            let field = Field { key: "hosts", ..entry };
            let addresses = self.list(Some(field), values::address);
            let Some(name) = self.parsed(field, entry.key, values::name) else {
                continue;
            };
            if entry.is_empty_list() {
                self.error(
                    entry.line,
                    format_args!("{name} has no address; give it one, or list it under `deny`"),
                );
            } else if hosts.insert(name.clone(), addresses).is_some() {
                self.error(
                    entry.line,
                    format_args!("duplicate key {name}, spelt another way; merge the two"),
                );
            }
        }
        hosts
    }

    fn tls(&mut self, top: &Fields) -> TlsSettings {
        let tls = self.section(top, "tls", &schema::TLS);
        let trust = self.optional(&tls, "trust");
        let trust =
            self.items(trust, bounds::ITEMS).into_iter().filter_map(|item| self.path(Some(item))).collect();
        TlsSettings { trust, ca: self.path(tls.get("ca")) }
    }

    fn timeouts(&mut self, top: &Fields) -> Timeouts {
        let timeouts = self.section(top, "timeouts", &schema::TIMEOUTS);
        let default = Timeouts::default();
        Timeouts {
            head: self.value(timeouts.get("head"), values::duration).unwrap_or(default.head),
            connect: self.value(timeouts.get("connect"), values::duration).unwrap_or(default.connect),
            drain: self.value(timeouts.get("drain"), values::duration).unwrap_or(default.drain),
            drain_idle: self
                .value(timeouts.get("drain_idle"), values::duration)
                .unwrap_or(default.drain_idle),
        }
    }
}
