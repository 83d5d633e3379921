//! Rules, from wherever they are written: the policy file, list files, presets and flags.

use super::draft::Allowed;
use super::loader::{Field, Fields, File, Loader};
use super::presets;
use super::yaml::{self, Node, Value};
use super::{Place, Sources, bounds, list, schema, text, values};
use crate::policy::{Rule, RuleSet};

impl Loader<'_> {
    /// The rules under `allow`, `deny` or a key of `parent`.
    pub fn inline_rules(&mut self, field: Option<Field>) -> Vec<Rule> {
        let items = self.items(field, bounds::RULES);
        items.into_iter().filter_map(|item| self.inline_rule(item)).collect()
    }

    /// The rules of `--allow`, `--allow-raw`, `--allowlist` and `--preset`.
    pub fn flag_rules(&mut self) -> Allowed {
        let Sources { allow, allow_raw, allowlists, presets, .. } = self.sources;
        let mut rules: Vec<_> =
            allow.iter().zip(1..).filter_map(|(text, n)| self.flag_rule(text.trim(), n)).collect();
        rules.extend(allow_raw.iter().zip(1..).filter_map(|(text, n)| self.raw_rule(text.trim(), n)));
        for path in allowlists {
            if let Some((file, text)) = self.read_file(path) {
                rules.extend(self.list_file(&file, &text));
            }
        }
        Allowed { rules, ..self.presets(presets.iter().map(|name| (Place::whole("--preset"), name))) }
    }

    /// Without a port it would switch off the check of first bytes on 80 and 443, which nobody means.
    fn raw_rule(&mut self, text: &str, number: usize) -> Option<Rule> {
        let flag = File::named("--allow-raw");
        let rule = self.rule(text, &flag, number)?;
        if rule.ports.is_none() {
            self.error_at(
                flag.place.at(number),
                "a raw rule needs its port; write HOST:PORT, as github.com:22",
            );
        }
        Some(Rule { raw: true, ..rule })
    }

    /// The `number`th `--allow`, which takes the long form too, since `log refusals` suggests it.
    fn flag_rule(&mut self, text: &str, number: usize) -> Option<Rule> {
        let flag = File::named("--allow");
        if !text.starts_with('{') {
            return self.rule(text, &flag, number);
        }
        let policy_file = std::mem::replace(&mut self.file, flag);
        // The flag's number stands where a file's line would.
        let node = yaml::parse(&("\n".repeat(number - 1) + text));
        let node = node.map_err(|error| self.error(number, error.message));
        let rule =
            node.ok().and_then(|node| self.inline_rule(Field { key: "allow", line: number, node: &node }));
        self.file = policy_file;
        rule
    }

    fn inline_rule(&mut self, item: Field) -> Option<Rule> {
        match &item.node.value {
            Value::Map(pairs) if matches!(&**pairs, [(Node { value: Value::Text(key), .. }, _)] if key.contains('.')) =>
            {
                self.error(
                    item.line,
                    "YAML reads `: ` as a key and its value; write a port with no space, as example.com:8443",
                );
                None
            }
            Value::Map(_) => {
                let section = match item.key {
                    "allow" | "ceiling" => &schema::RULE,
                    "deny" | "hosts" => &schema::DENIAL,
                    _ => &schema::PARENT_RULE,
                };
                let fields = self.fields(Some(item), section);
                self.long_rule(item, &fields)
            }
            Value::List(_) => {
                self.error(item.line, "YAML reads these brackets as a list; put the rule in single quotes");
                None
            }
            _ => self.short_rule(item),
        }
    }

    /// The `host`, `ports` and `raw` of a mapping.
    pub fn long_rule(&mut self, item: Field, fields: &Fields) -> Option<Rule> {
        let raw = self.value(fields.get("raw"), values::boolean);
        let ports = fields.get("ports").map(|field| (field, self.list(Some(field), values::port)));
        let host = self.required(item, fields, "host", "example.com")?;
        let mut rule = self.short_rule(host)?;
        rule.raw = raw.unwrap_or(false);
        match ports {
            Some((field, _)) if field.is_empty_list() => {
                self.error(
                    field.line,
                    "`ports` is empty, so this would match nothing; name a port, or remove the key",
                );
            }
            Some((field, ports)) if rule.ports.as_ref().is_some_and(|own| *own != ports) => {
                self.error(field.line, "`host` names a port too; keep the ports in one place");
            }
            Some((_, ports)) => rule.ports = Some(ports),
            None => {}
        }
        Some(rule)
    }

    fn short_rule(&mut self, field: Field) -> Option<Rule> {
        let text = self.text(field)?;
        self.rule(text, &self.file.clone(), field.line)
    }

    pub fn list_file(&mut self, file: &File, text: &str) -> Vec<Rule> {
        if list::entries(text).next().is_none() {
            self.warn_at(
                file.place.clone(),
                "this list holds no rule, so it allows nothing; add one on each line",
            );
        }
        let mut rules = Vec::new();
        for list::Entry { line, rule, marks, .. } in list::entries(text) {
            if self.has_stopped_reading_rules() {
                break;
            }
            rules.extend(self.rule(rule, file, line).map(|rule| Rule { marks, ..rule }));
        }
        rules
    }

    pub fn presets(&mut self, names: impl IntoIterator<Item = (Place, impl AsRef<str>)>) -> Allowed {
        let mut allowed = Allowed::default();
        for (place, name) in names {
            match presets::find(name.as_ref()) {
                Ok(preset) => allowed.add_preset(preset),
                Err(unknown) => self.error_at(place, unknown),
            }
        }
        allowed
    }

    pub fn rule(&mut self, text: &str, file: &File, line: usize) -> Option<Rule> {
        let place = || file.place.at(line);
        if self.has_stopped_reading_rules() {
            return None;
        }
        if let Some(flaw) = text::flaw(text) {
            self.error_at(place(), flaw);
            return None;
        }
        let parsed = Rule::parse(text, file.source(line));
        let (rule, warnings) = parsed.map_err(|error| self.error_at(place(), error)).ok()?;
        for warning in warnings {
            self.warn_at(place(), warning);
        }
        self.count_rules([&rule], &place());
        Some(rule)
    }

    pub fn count_rules<'r>(&mut self, rules: impl IntoIterator<Item = &'r Rule>, place: &Place) {
        let was_within_limit = self.rules_read <= bounds::RULES;
        self.rules_read += rules.into_iter().map(|rule| rule.pattern.weight()).sum::<usize>();
        if was_within_limit && self.rules_read > bounds::RULES {
            let limit = bounds::RULES;
            let message = format!(
                "the policy passes the limit of {limit} rules here, where a regex counts once for each alternative; use `*.domain` rules"
            );
            self.error_at(place.clone(), message);
        }
    }

    /// Indexes `rules`, unless the policy has failed already.
    pub fn rule_set(&mut self, rules: Vec<Rule>, place: &Place) -> RuleSet {
        if self.has_stopped_reading_rules() {
            return RuleSet::default();
        }
        RuleSet::new(rules).map_err(|error| self.error_at(place.clone(), error)).unwrap_or_default()
    }

    fn has_stopped_reading_rules(&self) -> bool {
        self.has_given_up() || self.rules_read > bounds::RULES
    }
}
