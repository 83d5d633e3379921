//! Reads the recipe that `--agent` names, and adds its rules to an environment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{env, mem};

use super::agent::{Agent, Avoid, Key, RECIPES};
use super::inspect::overlap;
use super::loader::{Field, Fields, File, Loader};
use super::schema::Section;
use super::{Place, bounds, values, yaml};
use crate::policy::Environment;
use crate::policy::inspect::{Inspection, Source};

const RECIPE: Section = Section {
    place: "in a recipe",
    keys: &["api", "background", "gateway", "login", "variables", "files", "avoid"],
};
const AVOID: Section = Section { place: "under `avoid`", keys: &["arguments", "because"] };

impl Loader<'_> {
    pub fn add_recipe(&mut self, wanted: &str, environment: &mut Environment) {
        let Some((name, text)) = RECIPES.into_iter().find(|(name, _)| *name == wanted) else {
            return self.error_at(Place::whole("--agent"), "there is no recipe of that name");
        };
        let policy_file = mem::replace(&mut self.file, File::named(&format!("agent:{name}")));
        if let Ok(node) = yaml::parse(text).map_err(|error| self.error(error.line, error.message)) {
            let fields = self.fields(Some(Field { key: name, line: node.line, node: &node }), &RECIPE);
            self.agent = self.recipe(name, &fields, environment);
        }
        self.file = policy_file;
    }

    fn recipe(
        &mut self,
        name: &'static str,
        fields: &Fields,
        environment: &mut Environment,
    ) -> Option<Agent> {
        let mut background = environment.background.rules().cloned().collect::<Vec<_>>();
        background.extend(self.inline_rules(fields.get("background")));
        environment.background = self.rule_set(background, &self.file.place.clone());

        let avoid = self.fields(fields.get("avoid"), &AVOID);
        Some(Agent {
            name,
            key: self.add_api(fields, &mut environment.inspect)?,
            login: self.value(fields.get("login"), values::text)?,
            variables: self.texts(fields.get("variables")),
            files: self.texts(fields.get("files")),
            avoid: Avoid {
                arguments: self.list(avoid.get("arguments"), values::text),
                because: self.value(avoid.get("because"), values::text).unwrap_or_default(),
            },
        })
    }

    /// Takes the first entry under `api` for which the user has a key. The policy's own entry for that host
    /// stays, with its credential, and gains the recipe's rules.
    fn add_api(&mut self, fields: &Fields, entries: &mut Vec<Arc<Inspection>>) -> Option<Key> {
        let items = self.items(fields.get("api"), bounds::ITEMS);
        let choices: Vec<_> = items.into_iter().filter_map(|item| self.inspection(item)).collect();
        let usable = choices.iter().find(|choice| key_variable(choice).is_some_and(is_set));
        let api = usable.or(choices.first())?.clone().without_websockets();

        let host = api.rule.pattern.to_string();
        let own = entries.iter_mut().find(|entry| {
            entry.rule.pattern.to_string() == host && overlap(&entry.rule.ports, &api.rule.ports)
        });
        let own_source = own.as_ref().and_then(|own| Some(own.credential.as_ref()?.from.to_string()));
        match own {
            Some(own) => *own = Arc::new(own.extended_by(&api)),
            None => entries.push(Arc::new(api)),
        }
        if let Some(source) = own_source {
            return Some(Key::From(source));
        }
        self.refuse_gateway(fields.get("gateway"), &host);
        Some(match usable.and_then(|api| api.credential.as_ref()) {
            Some(credential) => Key::From(credential.from.to_string()),
            None => Key::Missing(choices.iter().filter_map(key_variable).map(String::from).collect()),
        })
    }

    /// A key that was meant for a gateway must not go to the vendor.
    fn refuse_gateway(&mut self, field: Option<Field>, host: &str) {
        let Some(variable) = self.value(field, values::text).filter(|name| is_set(name)) else { return };
        let url = env::var(&variable).unwrap_or_default();
        if url.strip_prefix("https://").and_then(|rest| rest.split('/').next()) != Some(host) {
            let message = format!(
                "{variable} is set, so your key may be for another service, and the recipe would send it to {host}; \
                 unset the variable, or see \"A gateway\" in docs/guides/agents.md"
            );
            self.error_at(Place::whole("--agent"), message);
        }
    }

    fn texts(&mut self, field: Option<Field>) -> BTreeMap<String, String> {
        let entries = self.entries(field).into_iter();
        entries.filter_map(|entry| Some((entry.key.into(), self.text(entry)?.into()))).collect()
    }
}

fn key_variable(entry: &Inspection) -> Option<&str> {
    match &entry.credential.as_ref()?.from {
        Source::Env(name) => Some(name),
        Source::File(_) | Source::Command(_) | Source::Held(_) => None,
    }
}

/// A CI system gives a secret that does not exist as an empty variable.
fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}
