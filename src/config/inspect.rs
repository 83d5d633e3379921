//! An environment's `inspect` entries. This reads their shape; [`Inspection::new`] judges their meaning.

use std::collections::HashMap;
use std::sync::Arc;

use super::loader::{Field, Fields, Loader};
use super::registries::Kind;
use super::registries::login::Logins;
use super::registries::settings::Settings;
use super::yaml::Value;
use super::{bounds, schema, values};
use crate::policy::Rule;
use crate::policy::inspect::{
    CredentialSpec, GitSpec, GraphqlSpec, Inspection, Problem, Source, Sourced, Spec,
};
use crate::wire::Target;

impl Loader<'_> {
    pub fn inspections(&mut self, field: Option<Field>) -> Vec<Arc<Inspection>> {
        let mut earlier: HashMap<String, Vec<(usize, Arc<Inspection>)>> = HashMap::new();
        let mut inspections = Vec::new();
        for item in self.items(field, bounds::ITEMS) {
            let Some(inspection) = self.inspection(item).map(Arc::new) else { continue };
            let Rule { pattern, ports, .. } = &inspection.rule;
            let same_host = earlier.entry(pattern.to_string()).or_default();
            let clash = same_host.iter().find(|(_, other)| {
                overlap(ports, &other.rule.ports) && !inspection.can_share_its_host_with(other)
            });
            if let Some((line, _)) = clash {
                self.error(
                    item.line,
                    format_args!(
                        "{pattern} is already inspected on line {line}; merge the two entries, or give them the same \
                         ports, and different profiles or a `base` each"
                    ),
                );
            }
            same_host.push((item.line, inspection.clone()));
            inspections.push(inspection);
        }
        inspections
    }

    pub fn inspection(&mut self, item: Field) -> Option<Inspection> {
        let errors_before = self.error_count();
        let fields = self.fields(Some(item), &schema::INSPECT);
        let git = self.fields(fields.get("git"), &schema::GIT);
        let graphql = self.fields(fields.get("graphql"), &schema::GRAPHQL);
        let rule = self.long_rule(item, &fields);
        let base = self.value(fields.get("base"), values::text);
        let (credential, credential_spec) = self.without_quoting(|loader| {
            let credential = loader.fields(fields.get("credential"), &schema::CREDENTIAL);
            let spec = fields
                .get("credential")
                .map(|_| loader.credential(&credential, rule.as_ref(), base.as_deref()));
            (credential, spec)
        });
        let spec = Spec {
            profile: fields.get("profile").and_then(|field| self.sourced(field)),
            base,
            strict: self.value(fields.get("strict"), values::boolean),
            allow_features: self.sourced_list(fields.get("allow_features")),
            requests: fields.get("requests").map(|field| self.sourced_list(Some(field))),
            background: self.sourced_list(fields.get("background")),
            deny: self.sourced_list(fields.get("deny")),
            git_deny: self.sourced_list(git.get("deny")),
            git: fields.get("git").filter(|_| !matches!(git.all(), [Field { key: "deny", .. }])).map(|_| {
                GitSpec {
                    fetch: self.sourced_list(git.get("fetch")),
                    push: self.sourced_list(git.get("push")),
                    protect: self.sourced_list(git.get("protect")),
                    lfs: self.value(git.get("lfs"), values::boolean),
                }
            }),
            graphql: fields.get("graphql").map(|field| GraphqlSpec {
                source: self.file.source(field.line),
                mutations: self.sourced_list(graphql.get("mutations")),
                path: self.value(graphql.get("path"), values::text),
            }),
            credential: credential_spec,
            packages: self.package_rules(&fields),
            is_preset: false,
        };
        // A value that was just refused is missing from `spec`, which is not worth a second error.
        let complete = self.error_count() == errors_before;
        let rule = rule?;
        let doubts = spec.doubts(&rule);
        let line = |problem| line_of(problem, [&fields, &git, &graphql, &credential]).unwrap_or(item.line);
        let problems = match Inspection::new(rule, spec) {
            Ok(inspection) => {
                doubts.iter().for_each(|doubt| self.warn(line(doubt), doubt));
                return Some(inspection);
            }
            Err(problems) => problems,
        };
        for problem in problems.iter().filter(|problem| complete || problem.key != "credential.from") {
            self.error(line(problem), problem);
        }
        None
    }

    fn credential(&mut self, fields: &Fields, rule: Option<&Rule>, base: Option<&str>) -> CredentialSpec {
        let [header, value, basic, variable, stand_in] = ["header", "value", "basic", "variable", "stand_in"]
            .map(|key| self.value(fields.get(key), values::text));
        let timeout = self.value(fields.get("timeout"), values::duration);
        let mut spec = CredentialSpec { header, value, basic, from: None, variable, stand_in, timeout };
        let Some(field) = fields.get("from").and_then(|from| self.only_source(from)) else { return spec };
        spec.from = match field.key {
            "env" => self.value(Some(field), values::text).map(Source::Env),
            "file" => self.path(Some(field)).map(Source::File),
            "command" => self.command(field).map(Source::Command),
            _ => return self.login_from_settings(field, rule, base.unwrap_or_default(), spec),
        };
        spec
    }

    fn only_source<'y>(&mut self, from: Field<'y>) -> Option<Field<'y>> {
        const FORMS: &str = "`from` takes one of {env: NAME}, {file: PATH}, {command: [PROGRAM, ARGUMENT]} and {settings: MANAGER}";
        if !matches!(&from.node.value, Value::Map(pairs) if pairs.len() == 1) {
            self.error(from.line, FORMS);
            return None;
        }
        self.fields(Some(from), &schema::SOURCE).all().first().copied()
    }

    fn login_from_settings(
        &mut self,
        field: Field,
        rule: Option<&Rule>,
        base: &str,
        written: CredentialSpec,
    ) -> CredentialSpec {
        let kind = self.value(Some(field), |text| {
            let is_named = |kind: &Kind| {
                [kind.manager(), kind.name()].iter().any(|name| name.eq_ignore_ascii_case(text))
            };
            Kind::ALL.into_iter().find(is_named).ok_or_else(|| "is none of npm, pip, cargo and apt".into())
        });
        let (Some(kind), Some(rule)) = (kind, rule) else { return written };
        let port = rule.ports.iter().flatten().copied().find(|&port| port != 80).unwrap_or(443);
        let Ok(target) = Target::parse(&rule.pattern.to_string(), Some(port)) else { return written };
        let logins = Logins::of(&Settings::read(kind));
        logins.credential(&target, base.trim_end_matches('/'), written)
    }

    /// Arguments are kept exactly as written. A program with a `/` is a path, and so starts at the policy file.
    pub fn command(&mut self, field: Field) -> Option<Vec<String>> {
        if !matches!(field.node.value, Value::List(_)) {
            let key = field.key;
            self.error(
                field.line,
                format_args!("`{key}` runs without a shell; write it as a list: [PROGRAM, ARGUMENT]"),
            );
            return None;
        }
        let mut words = Vec::new();
        for item in self.items(Some(field), bounds::ITEMS) {
            words.push(match &item.node.value {
                Value::Text(word) if !words.is_empty() => word.to_string(),
                Value::Text(word) if word.contains('/') => self.path(Some(item))?.to_string_lossy().into(),
                _ => self.text(item)?.into(),
            });
        }
        Some(words)
    }

    fn sourced_list(&mut self, field: Option<Field>) -> Vec<Sourced> {
        self.items(field, bounds::ITEMS).into_iter().filter_map(|item| self.sourced(item)).collect()
    }

    fn sourced(&mut self, field: Field) -> Option<Sourced> {
        Some(Sourced { text: self.text(field)?.into(), source: self.file.source(field.line) })
    }
}

/// The line of the key, or of the list item, that `problem` names.
fn line_of(problem: &Problem, [entry, git, graphql, credential]: [&Fields; 4]) -> Option<usize> {
    let field = match problem.key.split_once('.') {
        Some(("git", key)) => git.get(key).or(entry.get("git")),
        Some(("graphql", key)) => graphql.get(key).or(entry.get("graphql")),
        Some((_, key)) => credential.get(key).or(entry.get("credential")),
        None => entry.get(problem.key),
    }?;
    match (&field.node.value, problem.index) {
        (Value::List(items), Some(index)) => items.get(index).map(|item| item.line),
        _ => Some(field.line),
    }
}

/// An entry without ports of its own inspects its host on every port.
pub fn overlap(a: &Option<Vec<u16>>, b: &Option<Vec<u16>>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.iter().any(|port| b.contains(port)),
        _ => true,
    }
}
