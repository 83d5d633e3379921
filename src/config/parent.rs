//! The `parent` key, the flags that win over it, and the proxy variables that it can be taken from.

use std::env;

use percent_encoding::percent_decode_str;
use serde_json::{Value as Json, json};
use zeroize::Zeroizing;

use super::loader::{Field, Fields, File, Loader};
use super::values::Parsed;
use super::yaml::Value;
use super::{Place, schema, values};
use crate::policy::inspect::Source;
use crate::policy::{Login, Parent, Resolve, Rule, RuleSet};
use crate::wire::{Host, ProxyAddress, Target};

/// The variables are tried in this order.
const PROXY_VARIABLES: [&str; 6] =
    ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "http_proxy", "HTTP_PROXY"];
const NO_PROXY_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];
/// Stands in place of a URL.
const FROM_VARIABLES: &str = "env";

/// What a URL, or the variables in its place, say of a parent.
struct Location {
    url: ProxyAddress,
    login: Option<Login>,
    bypass: Vec<Rule>,
}

/// The name of the variable that `--parent env` would take the parent from.
pub fn proxy_variable() -> Option<&'static str> {
    first_set(&PROXY_VARIABLES).map(|(name, _)| name)
}

pub fn resolve(text: &str) -> Parsed<Resolve> {
    match text.to_ascii_lowercase().as_str() {
        "local" => Ok(Resolve::Local),
        "parent" => Ok(Resolve::Parent),
        _ => Err("does not say who resolves names; write `local` or `parent`".into()),
    }
}

/// The parent as the log records it and `check --json` prints it. It holds no password.
pub fn describe(parent: &Parent) -> Json {
    let texts = |rules: &RuleSet| rules.rules().map(Rule::to_string).collect::<Vec<_>>();
    let mut description = json!({"url": parent.url.to_string()});
    if let Some(Login { user, source, .. }) = &parent.login {
        description["user"] = json!(user);
        description["password"] = source.describe();
    }
    description["bypass"] = json!(texts(&parent.bypass));
    description["resolve"] = json!(parent.resolve);
    description["by_name"] = json!(texts(&parent.by_name));
    description
}

impl Loader<'_> {
    pub fn parent(&mut self, top: &Fields) -> Option<Parent> {
        let section = top.get("parent");
        // People paste a password into the URL, or beside it.
        let (fields, location, login) = self.without_quoting(|loader| {
            let short = section.filter(|field| matches!(field.node.value, Value::Text(_)));
            let fields = loader.fields(section.filter(|_| short.is_none()), &schema::PARENT);
            let location = loader.location(section, short.or(fields.get("url")));
            let login = loader.login(&fields);
            (fields, location, login)
        });
        let resolve = self.value(fields.get("resolve"), resolve);
        let [bypass, by_name] = ["bypass", "by_name"].map(|key| {
            let field = self.optional(&fields, key);
            self.inline_rules(field)
        });
        let location = location?;
        let place = self.file.place.clone();
        Some(Parent {
            url: location.url,
            login: login.or(location.login),
            bypass: self.rule_set([bypass, location.bypass].concat(), &place),
            resolve: self.overrides.parent_resolve.or(resolve).unwrap_or_default(),
            by_name: self.rule_set(by_name, &place),
        })
    }

    fn location(&mut self, section: Option<Field>, url: Option<Field>) -> Option<Location> {
        let (text, place) = match (self.overrides.parent.clone(), url, section) {
            (Some(flag), ..) => (flag, Place::whole("--parent")),
            (None, Some(url), _) => (self.text(url)?.to_owned(), self.file.place.at(url.line)),
            (None, None, Some(section)) => {
                if matches!(section.node.value, Value::Map(_)) {
                    self.error(
                        section.line,
                        "`url` is missing here; add it, as `url: http://proxy.example:3128`",
                    );
                }
                return None;
            }
            (None, None, None) => {
                if self.overrides.parent_resolve.is_some() {
                    self.error_at(
                        Place::whole("--parent-resolve"),
                        "there is no parent proxy; add --parent URL",
                    );
                }
                return None;
            }
        };
        if text == FROM_VARIABLES {
            return self.location_in_variables(place);
        }
        let problem = match ProxyAddress::parse(&text) {
            Ok((url, None)) => return Some(Location { url, login: None, bypass: Vec::new() }),
            Ok((_, Some(_))) => {
                "holds a login, which others could read here; give `user` and `password` under `parent` in the \
                 policy, or put the URL in https_proxy and write `env` in its place"
            }
            Err(problem) => problem,
        };
        self.error_at(place, format_args!("the parent's URL {problem}"));
        None
    }

    fn location_in_variables(&mut self, place: Place) -> Option<Location> {
        let Some((name, text)) = first_set(&PROXY_VARIABLES) else {
            self.error_at(
                place,
                "none of https_proxy, all_proxy and http_proxy is set; set one, or give a URL",
            );
            return None;
        };
        let report = |problem| self.error_at(Place::whole(name), format_args!("its value {problem}"));
        let (url, userinfo) = ProxyAddress::parse(&text).map_err(report).ok()?;
        if let Some((other, text)) = first_set(&["http_proxy", "HTTP_PROXY"])
            && !ProxyAddress::parse(&text).is_ok_and(|(other, _)| other == url)
        {
            let message = format!("it is not used, since plain HTTP goes to the parent in {name} too");
            self.warn_at(Place::whole(other), message);
        }
        let login = userinfo.map(|userinfo| {
            let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
            Login {
                user: percent_decode_str(user).decode_utf8_lossy().into(),
                source: Source::Env(name.into()),
                from_url: Some(Zeroizing::new(percent_decode_str(password).collect())),
            }
        });
        Some(Location { url, login, bypass: self.no_proxy() })
    }

    /// An entry that no rule can express is left out, so its hosts go through the parent.
    fn no_proxy(&mut self) -> Vec<Rule> {
        let Some((name, list)) = first_set(&NO_PROXY_VARIABLES) else { return Vec::new() };
        let file = File::named(name);
        let mut rules = Vec::new();
        let mut left_out = Vec::new();
        for (entry, number) in list.split([',', ' ']).filter(|entry| !entry.is_empty()).zip(1..) {
            match no_proxy_rule(entry).and_then(|rule| Rule::parse(&rule, file.source(number)).ok()) {
                Some((rule, _)) => rules.push(rule),
                None => left_out.push(entry),
            }
        }
        if !left_out.is_empty() {
            let message = format!(
                "only names and single addresses bypass the parent, so this has no effect: {}; name those hosts instead",
                left_out.join(", ")
            );
            self.warn_at(file.place, message);
        }
        rules
    }

    fn login(&mut self, fields: &Fields) -> Option<Login> {
        let (user, password) = match (fields.get("user"), fields.get("password")) {
            (Some(user), Some(password)) => (user, password),
            (Some(alone), None) | (None, Some(alone)) => {
                self.error(alone.line, "a login needs both `user` and `password`; add the other");
                return None;
            }
            (None, None) => return None,
        };
        let user = self.value(Some(user), |text| match text.contains(':') {
            true => {
                Err("holds a `:`, which a Basic login cannot carry; give the password under `password`"
                    .into())
            }
            false => Ok(text.to_owned()),
        });
        let source = self.password_source(password);
        Some(Login { user: user?, source: source?, from_url: None })
    }

    pub fn password_source(&mut self, password: Field) -> Option<Source> {
        if !matches!(&password.node.value, Value::Map(pairs) if pairs.len() == 1) {
            self.error(
                password.line,
                "`password` takes {file: PATH} or {env: NAME}, and not the password itself",
            );
            return None;
        }
        let field = *self.fields(Some(password), &schema::PASSWORD).all().first()?;
        if field.key == "file" {
            return self.path(Some(field)).map(Source::File);
        }
        let name = self.value(Some(field), values::text)?;
        Source::Env(name).checked().map_err(|problem| self.error(field.line, problem)).ok()
    }
}

fn first_set(names: &[&'static str]) -> Option<(&'static str, Zeroizing<String>)> {
    let value = |name| env::var(name).ok().map(Zeroizing::new).filter(|value| !value.trim().is_empty());
    names.iter().find_map(|&name| Some((name, value(name)?)))
}

/// As in curl, a name stands for itself and every name below it.
fn no_proxy_rule(entry: &str) -> Option<String> {
    if let Ok(address) = values::address(entry) {
        return Some(Host::Address(address).to_string());
    }
    let bare = entry.trim_start_matches("*.").trim_start_matches('.');
    let is_name = Target::parse(bare, Some(80)).ok()?.host.name().is_some();
    Some(if is_name { format!(".{bare}") } else { bare.into() })
}
