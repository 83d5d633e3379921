//! The indexes that a user's settings name. A watched fetch shows hosts, but no path, and no registry of one scope.

use std::collections::BTreeMap;

use toml::{Table, Value};
use url::Url;

use super::document::{Kind, Registry, check_url};
use super::entries::is_shared_storage;
use super::settings::{Settings, Syntax};
use crate::config::{ini, logins};

impl Settings {
    pub fn indexes(&self) -> Vec<Registry> {
        let mut registries = Vec::new();
        for mut url in self.index_urls() {
            let _ = (url.set_username(""), url.set_password(None));
            url.set_query(None);
            url.set_fragment(None);
            // Some services put the login in the path.
            let is_index = logins::cut_out(url.as_str(), &[]) == url.as_str();
            if !is_index {
                url.set_path("");
            }
            let registry = Registry { preset: self.kind, url, index: is_index && self.kind != Kind::Apt };
            if check_url(&registry.url).is_ok() && !registries.contains(&registry) {
                registries.push(registry);
            }
        }
        registries
    }

    /// These may hold logins.
    pub(super) fn index_urls(&self) -> Vec<Url> {
        let texts = match self.kind {
            Kind::Npm => self.npm_indexes(),
            Kind::Pypi => [self.pip_indexes(), self.uv_indexes()].concat(),
            Kind::Cargo => self.cargo_indexes().into_values().collect(),
            // apt's sources have no listings, so a path is needed only to name a bucket.
            Kind::Apt => {
                let lines =
                    self.texts(Syntax::Apt).flat_map(str::lines).filter(|line| !ini::is_comment(line));
                let words = lines.flat_map(str::split_whitespace);
                words
                    .filter(|word| Url::parse(word).is_ok_and(|url| is_shared_storage(&url)))
                    .map(String::from)
                    .collect()
            }
        };
        texts
            .iter()
            .flat_map(|text| text.split_whitespace())
            .filter_map(|word| Url::parse(word).ok())
            .collect()
    }

    /// Gives the settings of npm or of pnpm, which reads npm's as well.
    pub(super) fn npmrc(&self, own: Syntax) -> BTreeMap<String, String> {
        let in_files = self.texts(own).chain(self.texts(Syntax::Npm)).flat_map(ini::npmrc_entries);
        let in_variables = self.own_variables().filter_map(|(name, value)| {
            let key = name
                .split_at_checked("npm_config_".len())
                .filter(|(start, _)| start.eq_ignore_ascii_case("npm_config_"))?
                .1;
            Some((if key.starts_with("//") { key.into() } else { key.to_lowercase() }, value.into()))
        });
        in_files.chain(in_variables).map(|(key, value)| (self.expand(&key), self.expand(&value))).collect()
    }

    /// Gives each sparse index under the name of its registry. A git index has no listings to filter.
    pub(super) fn cargo_indexes(&self) -> BTreeMap<String, String> {
        let mut indexes = self.cargo_values("registries", "index");
        let replacements: Vec<_> = self.cargo_values("source", "replace-with").into_values().collect();
        indexes.extend(
            self.cargo_values("source", "registry")
                .into_iter()
                .filter(|(name, _)| replacements.contains(name)),
        );
        indexes
            .into_iter()
            .filter_map(|(name, url)| Some((name, url.strip_prefix("sparse+")?.into())))
            .collect()
    }

    /// Gives `SECTION.NAME.KEY` for each name, which is spelled as in a variable.
    pub(super) fn cargo_values(&self, section: &str, key: &str) -> BTreeMap<String, String> {
        let as_variable = |name: &str| name.to_uppercase().replace('-', "_");
        let mut values = BTreeMap::new();
        for table in self.tables(Syntax::Cargo) {
            for (name, entry) in table.get(section).and_then(Value::as_table).into_iter().flatten() {
                let value = entry.get(key).and_then(Value::as_str);
                let value =
                    value.map(|value| if key == "replace-with" { as_variable(value) } else { value.into() });
                values.extend(value.map(|value| (as_variable(name), value)));
            }
        }
        let [start, end] = [format!("CARGO_{section}_"), format!("_{key}")].map(|part| as_variable(&part));
        let named = |(name, value): (&str, &str)| {
            Some((name.strip_prefix(&start)?.strip_suffix(&end)?.into(), value.into()))
        };
        values.extend(self.own_variables().filter_map(named));
        values
    }

    fn npm_indexes(&self) -> Vec<String> {
        let mut named: Vec<_> =
            [Syntax::Npm, Syntax::Pnpm].into_iter().flat_map(|own| self.npmrc(own)).collect();
        for line in self.texts(Syntax::Yarn).flat_map(str::lines).filter(|line| !ini::is_comment(line)) {
            let mut words = line.split_whitespace().map(|word| self.expand(word.trim_matches(['"', '\''])));
            named.extend(words.next().zip(words.next()));
        }
        let is_registry = |key: &str| {
            matches!(key, "registry" | "npmRegistryServer:")
                || key.starts_with('@') && key.ends_with(":registry")
        };
        named.retain(|(key, _)| is_registry(key));
        named.sort_by_key(|(key, _)| key.starts_with('@'));
        named
            .into_iter()
            .map(|(_, url)| url)
            .chain(self.values_of(&["YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"]))
            .collect()
    }

    fn pip_indexes(&self) -> Vec<String> {
        let entries: Vec<_> = self.texts(Syntax::Pip).filter_map(ini::pip_entries).flatten().collect();
        let setting = |(key, variable): (&str, &str)| {
            let in_section =
                |section| entries.iter().rfind(|entry| entry.section == section && entry.key == key);
            let in_files = in_section("install").or(in_section("global")).map(|entry| entry.value.as_str());
            self.variable(variable).or(in_files).map(String::from)
        };
        [("index-url", "PIP_INDEX_URL"), ("extra-index-url", "PIP_EXTRA_INDEX_URL")]
            .into_iter()
            .filter_map(setting)
            .collect()
    }

    fn uv_indexes(&self) -> Vec<String> {
        let mut urls = Vec::new();
        for named in self.values_of(&["UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"]) {
            // An index may be given as NAME=URL.
            urls.extend(
                named
                    .split_whitespace()
                    .map(|word| word[word.find("=http").map_or(0, |at| at + 1)..].to_owned()),
            );
        }
        for table in self.tables(Syntax::Uv) {
            let of_pip = table.get("pip").and_then(Value::as_table);
            let values = [Some(&table), of_pip].into_iter().flatten().flat_map(|table| {
                ["index-url", "extra-index-url", "index"].into_iter().filter_map(|key| table.get(key))
            });
            let items =
                values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            urls.extend(items.filter_map(|item| item.get("url").unwrap_or(item).as_str()).map(String::from));
        }
        urls
    }

    fn tables(&self, syntax: Syntax) -> impl Iterator<Item = Table> {
        self.texts(syntax).filter_map(|text| text.parse().ok())
    }

    fn values_of(&self, variables: &[&str]) -> Vec<String> {
        variables.iter().filter_map(|name| self.variable(name)).map(String::from).collect()
    }

    /// npm and Yarn put a variable's value for `${NAME}`.
    fn expand(&self, text: &str) -> String {
        let mut parts = text.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').unwrap_or(("", part));
            expanded
                .extend([self.variables.get(name.trim_end_matches('?')).map_or("", String::as_str), rest]);
        }
        expanded
    }
}
