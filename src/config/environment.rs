//! The `environments` of a policy file, and the one that flags make.

use std::collections::HashMap;

use ipnet::IpNet;

use super::draft::{Allowed, Draft};
use super::listeners::Listeners;
use super::loader::{Field, Fields, Loader};
use super::presets::tokens;
use super::setup::{self, Setup};
use super::yaml::{Node, Value};
use super::{DEFAULT_ENVIRONMENT, Overrides, Place, bounds, schema, values};
use crate::policy::packages::PackageRules;
use crate::policy::{Ask, Ceiling, Environment, Exception, HostBudget, Limits, Mode, Pattern};
use crate::wire::Host;

impl Loader<'_> {
    pub fn environments(&mut self, field: Field, listeners: &mut Listeners) -> Vec<Draft> {
        let (unindented, entries): (Vec<_>, Vec<_>) =
            self.entries(Some(field)).into_iter().partition(is_unindented_key);
        for Field { key, line, .. } in unindented {
            self.error(line, format_args!("`{key}` stands where an environment's name should; indent it under a name, such as `default:`"));
        }
        if matches!(&field.node.value, Value::Map(pairs) if pairs.is_empty()) {
            self.error(field.line, "`environments` is empty; add one, as `default: {allow: [example.com]}`");
        }
        if entries.len() > bounds::ENVIRONMENTS {
            let limit = bounds::ENVIRONMENTS;
            self.error(
                field.line,
                format_args!("there are more than the limit of {limit} environments; let runs share one"),
            );
            return Vec::new();
        }
        let mut all_fields = Vec::new();
        let mut setups = Vec::new();
        for &entry in &entries {
            self.parsed(Field { key: field.key, ..entry }, entry.key, values::environment_name);
            let fields = self.fields(Some(entry), &schema::ENVIRONMENT);
            setups.push((entry.key, self.setup(&fields, &setups)));
            all_fields.push(fields);
        }
        let selected = self.select(&setups);
        self.selected = selected.map(String::from);
        setups.retain(|(_, setup)| *setup != Setup::default());
        self.setups = setups.into_iter().map(|(name, setup)| (name.into(), setup)).collect();

        // `exec` needs no `clients`, so a policy that is written for it may leave them out.
        let is_for_exec = self.sources.is_saved() || !self.setups.is_empty();
        let mut claimed = HashMap::new();
        let mut environments = Vec::new();
        for (&entry, fields) in entries.iter().zip(&all_fields) {
            let mut draft = self.environment(entry, fields, selected == Some(entry.key), listeners);
            draft.is_in_use = !self.sources.is_exec || selected.is_none_or(|name| name == entry.key);
            draft.tokens.retain(|_| draft.is_in_use);
            let environment = &mut draft.environment;
            let serves_anyone =
                environment.clients.is_none() && fields.get("listen").is_none_or(|f| f.is_empty_list());
            if entries.len() > 1 && serves_anyone && is_for_exec {
                environment.clients = Some(Vec::new());
            } else if entries.len() > 1 && serves_anyone {
                self.error(
                    entry.line,
                    "with several environments, each must say whom it serves; add `clients` (`[]` for tokens only) or `listen`",
                );
            }
            self.warn_about_missing_clients(environment, entry, fields);
            self.claim_clients(environment, fields, &environments, &mut claimed);
            environments.push(draft);
        }
        if selected == Some(DEFAULT_ENVIRONMENT)
            && entries.iter().all(|entry| entry.key != DEFAULT_ENVIRONMENT)
        {
            let mut draft = self.environment_from_flags();
            draft.environment.clients = Some(Vec::new());
            environments.push(draft);
        }
        environments
    }

    pub fn environment_from_flags(&mut self) -> Draft {
        let allowed = self.flag_rules();
        let mut environment = Environment {
            mode: self.mode(None, true),
            host_ports: self.overrides.host_ports.clone(),
            ..Environment::new(DEFAULT_ENVIRONMENT)
        };
        if let Some(agent) = &self.sources.agent {
            self.add_recipe(agent, &mut environment);
        }
        Draft {
            environment,
            place: self.file.place.clone(),
            allowed,
            packages: PackageRules::default(),
            stop_on: self.stop_on_flags(),
            tokens: self.overrides.tokens.clone(),
            is_in_use: true,
        }
    }

    /// The environment that the rules of flags are added to, and whose `sandbox` applies. Flags never widen several
    /// at once. In the saved set-up, a folder that no environment is for gets a `default` with no rules.
    fn select<'y>(&mut self, setups: &[(&'y str, Setup)]) -> Option<&'y str> {
        let names: Vec<_> = setups.iter().map(|(name, _)| *name).collect();
        let implied = self.sources.is_saved().then_some(DEFAULT_ENVIRONMENT);
        let folder = self.sources.working_folder.as_deref();
        let for_folder = folder.and_then(|folder| setup::choose(setups, folder).or(implied));
        match (self.sources.environment.as_deref(), &names[..]) {
            (Some(wanted), _) => names.into_iter().chain(implied).find(|&name| name == wanted),
            _ if for_folder.is_some() || !self.sources.has_rules() => for_folder,
            (None, [] | [_]) if folder.is_none() => names.first().copied(),
            (None, _) => {
                let message = format!(
                    "rules given as flags are added to one environment, and the file has several ({}); \
                     choose one with --env where the command takes it, or write the rules in the file",
                    names.join(", ")
                );
                self.error_at(Place::whole("--config"), message);
                None
            }
        }
    }

    fn environment(
        &mut self,
        entry: Field,
        fields: &Fields,
        is_selected: bool,
        listeners: &mut Listeners,
    ) -> Draft {
        let takes_flags = is_selected && self.sources.has_rules();
        let applies = is_selected && self.sources.working_folder.is_some();
        let setup = self.setups.get(entry.key).filter(|_| applies).cloned().unwrap_or_default();
        let agent = self.sources.agent.as_ref().filter(|_| is_selected).or(setup.agent.as_ref());
        let mut host_ports = [&self.overrides.host_ports[..], &setup.host_ports].concat();
        host_ports.sort_unstable();
        host_ports.dedup();
        let place = self.file.place.at(entry.line);
        let mut allowed = self.allowed(fields);
        let allowing = ["allow", "allowlists", "presets", "exceptions", "inspect", "sandbox"];
        let is_blank = !takes_flags && allowing.iter().all(|key| fields.get(key).is_none());
        if takes_flags {
            allowed.extend(self.flag_rules());
        }
        let deny = self.optional(fields, "deny");
        let deny = self.inline_rules(deny);
        let background = self.optional(fields, "background");
        let background = self.inline_rules(background);
        let exceptions = self.optional(fields, "exceptions");
        let inspect = self.optional(fields, "inspect");
        let exceptions = self.items(exceptions, bounds::ITEMS);
        let takes_grants = self.value(fields.get("grants"), values::boolean).unwrap_or(true);
        let mut environment = Environment {
            clients: fields.get("clients").map(|field| self.list(Some(field), values::network)),
            listen: self.listeners(fields.get("listen"), listeners),
            mode: self.mode(fields.get("mode"), takes_grants),
            ask: self.ask(fields),
            grants: takes_grants,
            ceiling: fields.get("ceiling").map(|field| self.ceiling(field, &place)),
            ports: fields
                .get("ports")
                .map_or(Environment::DEFAULT_PORTS.into(), |field| self.list(Some(field), values::port)),
            deny: self.rule_set(deny, &place),
            background: self.rule_set(background, &place),
            exceptions: exceptions.into_iter().filter_map(|item| self.exception(item)).collect(),
            host_ports,
            limits: self.limits(fields),
            inspect: self.inspections(inspect),
            pods: self.pods(fields),
            ..Environment::new(entry.key)
        };
        if let Some(agent) = agent {
            self.add_recipe(agent, &mut environment);
        }
        if is_blank && environment.mode == Mode::Enforce && environment.ceiling.is_none() {
            self.warn(entry.line, "this environment allows nothing; add rules, or say so with `allow: []`");
        }
        // The flags' tokens come first, since they win over those of the set-up.
        let tokens = [self.overrides.tokens.clone(), tokens::among(&setup.pass_env)].concat();
        let mut stop_on = self.stop_on(fields, &place);
        if is_selected || self.selected.is_none() {
            stop_on = stop_on.and(&self.stop_on_flags());
        }
        let serves_tokenless = environment.clients.as_ref().is_none_or(|ranges| !ranges.is_empty());
        if let Some(field) = fields.get("stop_on").filter(|_| serves_tokenless && !self.sources.is_exec) {
            self.warn(field.line, "under `serve` a tripwire ends only a started run, and this environment serves other clients too; add `clients: []`");
        }
        Draft {
            environment,
            place,
            allowed,
            packages: self.package_rules(fields),
            stop_on,
            tokens,
            is_in_use: true,
        }
    }

    fn ceiling(&mut self, field: Field, place: &Place) -> Ceiling {
        if matches!(&field.node.value, Value::Text(text) if text.trim().eq_ignore_ascii_case("any")) {
            return Ceiling::Any;
        }
        let rules = self.inline_rules(Some(field));
        Ceiling::Rules(self.rule_set(rules, place))
    }

    fn allowed(&mut self, fields: &Fields) -> Allowed {
        let [allow, lists, presets] =
            ["allow", "allowlists", "presets"].map(|key| self.optional(fields, key));
        let mut rules = self.inline_rules(allow);
        for item in self.items(lists, bounds::LISTS) {
            let list = self.relative_path(Some(item)).and_then(|path| self.read_named_file(&path, item.line));
            if let Some((file, text)) = list {
                rules.extend(self.list_file(&file, &text));
            }
        }
        let items = self.items(presets, bounds::LISTS);
        let names: Vec<_> = items
            .into_iter()
            .filter_map(|item| Some((self.file.place.at(item.line), self.text(item)?)))
            .collect();
        Allowed { rules, ..self.presets(names) }
    }

    fn mode(&mut self, field: Option<Field>, takes_grants: bool) -> Mode {
        let written = self.value(field, values::mode).unwrap_or(Mode::Enforce);
        if let (Some(field), Mode::Ask, false) = (field, written, takes_grants) {
            self.error(
                field.line,
                "a yes is a grant, so `mode: ask` cannot stand with `grants: false`; remove one",
            );
        }
        match self.overrides {
            Overrides { report: true, .. } => Mode::Report,
            Overrides { ask: true, .. } if takes_grants => Mode::Ask,
            _ => written,
        }
    }

    fn ask(&mut self, environment: &Fields) -> Ask {
        let ask = self.section(environment, "ask", &schema::ASK);
        Ask {
            timeout: self.value(ask.get("timeout"), values::duration).unwrap_or(Ask::default().timeout),
            notify: ask.get("notify").and_then(|field| self.command(field)).unwrap_or_default(),
        }
    }

    fn exception(&mut self, item: Field) -> Option<Exception> {
        let fields = self.fields(Some(item), &schema::EXCEPTION);
        let rule = self.long_rule(item, &fields);
        let addresses = self.list(fields.get("addresses"), values::network);
        let [owner, reason, expires] =
            [("owner", "platform-team"), ("reason", "internal mirror"), ("expires", "2027-01-31")]
                .map(|(key, example)| self.required(item, &fields, key, example));
        let owner = self.value(owner, values::text);
        let reason = self.value(reason, values::text);
        let expires = self.value(expires, values::expiry);
        Some(Exception { rule: rule?, addresses, owner: owner?, reason: reason?, expires: expires? })
    }

    fn limits(&mut self, environment: &Fields) -> Limits {
        let limits = self.section(environment, "limits", &schema::LIMITS);
        let default = Limits::default();
        let per_host = self.optional(&limits, "upload_per_host");
        let rate = self.value(limits.get("requests_per_second"), values::count);
        Limits {
            connections: self.value(limits.get("connections"), values::count).unwrap_or(default.connections),
            requests_per_second: rate.unwrap_or(default.requests_per_second),
            idle: self.value(limits.get("idle"), values::duration).unwrap_or(default.idle),
            log: self.value(limits.get("log"), values::size).unwrap_or(default.log),
            upload: self.value(limits.get("upload"), values::size),
            upload_per_host: self.host_budgets(per_host),
            download: self.value(limits.get("download"), values::size),
            misses: self.value(limits.get("misses"), values::size).unwrap_or(default.misses),
        }
    }

    fn host_budgets(&mut self, field: Option<Field>) -> Vec<HostBudget> {
        let mut lines = HashMap::new();
        let mut budgets = Vec::new();
        for entry in self.entries(field) {
            let bytes = self.value(Some(Field { key: "upload_per_host", ..entry }), values::size);
            let Some(rule) = self.rule(entry.key, &self.file.clone(), entry.line) else { continue };
            if budgets.len() == bounds::ITEMS {
                self.error(
                    entry.line,
                    format_args!(
                        "`upload_per_host` passes the limit of {} keys here; shorten it",
                        bounds::ITEMS
                    ),
                );
                break;
            }
            let budget = HostBudget::new(rule, bytes.unwrap_or(0));
            if let Some(first) = lines.insert(budget.key.clone(), entry.line) {
                self.error(
                    entry.line,
                    format_args!("duplicate key: line {first} has the same rule; keep one"),
                );
            }
            budgets.push(budget);
        }
        budgets
    }

    /// A shared listener tells environments apart by range alone. `claimed` indexes `earlier`.
    fn claim_clients(
        &mut self,
        environment: &Environment,
        fields: &Fields,
        earlier: &[Draft],
        claimed: &mut HashMap<IpNet, usize>,
    ) {
        let Some(Field { line, .. }) = fields.get("clients") else { return };
        for &range in environment.clients.iter().flatten() {
            let Some(first) = earlier.get(*claimed.entry(range).or_insert(earlier.len())) else { continue };
            let cause = format!("{range} is also in the `clients` of `{}`", first.environment.name);
            let fix = "give each its own range, or use tokens and `clients: []`";
            if environment.listen.is_empty() {
                self.error(line, format_args!("{cause}; {fix}"));
            } else {
                self.warn(
                    line,
                    format_args!("{cause}, so a sandbox there can choose its rules by port; {fix}"),
                );
            }
        }
    }

    /// Warns of rules for loopback, which look as if they opened a service on this machine.
    pub fn warn_about_loopback(&mut self, environment: &Environment) {
        for rule in environment.allow.rules() {
            let host = match &rule.pattern {
                Pattern::Exact(name) if name.as_str() == "localhost" => Host::Name(name.clone()),
                &Pattern::Address(address) if address.is_loopback() => Host::Address(address),
                _ => continue,
            };
            let shut = environment.ports_of(rule).iter().find(|port| !environment.host_ports.contains(port));
            if let Some(port) = shut
                && !environment.exceptions.iter().any(|each| each.rule.matches_host(&host))
            {
                let message = format!(
                    "`{rule}` is refused with ADDRESS_LOOPBACK; use `exec --host-port {port}`, or under `serve` add it \
                     under `exceptions`, with its `addresses`"
                );
                self.warn_at(Place::of_source(&rule.source), message);
            }
        }
    }

    fn warn_about_missing_clients(&mut self, environment: &Environment, entry: Field, fields: &Fields) {
        if environment.clients.is_some() {
            return;
        }
        let exposed = environment.listen.iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let (Some(address), Some(field)) = (exposed, fields.get("listen")) {
            self.warn_about_clients(
                field.line,
                format_args!("any sandbox that reaches {address} gets this environment; add `clients`"),
            );
        }
        for inspection in environment.inspect.iter().filter(|inspection| inspection.credential.is_some()) {
            self.warn_about_clients(
                entry.line,
                format_args!(
                    "any client that this environment serves can use the credential for {}; add `clients` (`[]` for tokens only)",
                    inspection.rule.pattern
                ),
            );
        }
    }
}

/// Whether a key of an environment has lost its indentation. An environment may also be called `inspect`.
fn is_unindented_key(entry: &Field) -> bool {
    let is_own = |key: &str| schema::ENVIRONMENT.key(key).is_some();
    let fits =
        |(key, _): &(Node, Node)| matches!(&key.value, Value::Text(key) if is_own(key) || &**key == "<<");
    is_own(entry.key) && !matches!(&entry.node.value, Value::Map(pairs) if pairs.iter().all(fits))
}
