//! TOML and YAML, which are sifted as one kind of tree.

use toml::{Table, Value};

use super::Format;
use crate::config::yaml;
use crate::sandbox::exec::settings::sieve::Sieve;

#[derive(Default)]
pub struct Toml(Table);

#[derive(Default)]
pub struct Yaml(pub Table);

/// uv's TOML, whose files are merged in another way than Cargo's.
#[derive(Default)]
pub struct UvToml(Table);

impl Format for UvToml {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        Some(Self(Toml::sift(text, sieve)?.0))
    }

    /// The winner's items come first. One file may not have two indexes of one name, or two default ones.
    fn merge(&mut self, later: Self) {
        if let (Some(Value::Array(indexes)), Some(Value::Array(winners))) =
            (self.0.get_mut("index"), later.0.get("index"))
        {
            let is_default = |index: &Value| index.get("default") == Some(&Value::Boolean(true));
            let clash = |one: &Value, other: &Value| {
                is_default(one) && is_default(other)
                    || one.get("name").is_some_and(|name| other.get("name") == Some(name))
            };
            indexes.retain(|index| !winners.iter().any(|winner| clash(index, winner)));
        }
        merge(&mut self.0, later.0, Lists::Prepended);
    }

    fn text(&self) -> String {
        self.0.to_string()
    }
}

/// What becomes of a later file's list where an earlier file has one too.
#[derive(Clone, Copy, PartialEq)]
enum Lists {
    Appended,
    Prepended,
    Replaced,
}

impl Format for Toml {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        sieve.check_unread(comments(text));
        Some(Self(sift_table(text.parse().ok()?, "", sieve)))
    }

    /// Cargo joins the lists of its files.
    fn merge(&mut self, later: Self) {
        merge(&mut self.0, later.0, Lists::Appended);
    }

    fn text(&self) -> String {
        self.0.to_string()
    }
}

impl Format for Yaml {
    fn sift(text: &str, sieve: &mut Sieve<'_>) -> Option<Self> {
        sieve.check_unread(comments(text));
        Some(Self(sift_table(yaml_table(text)?, "", sieve)))
    }

    fn merge(&mut self, later: Self) {
        merge(&mut self.0, later.0, Lists::Replaced);
    }

    /// One key on each line, without quotes where it needs none, since Bundler reads no other YAML.
    fn text(&self) -> String {
        let line = |(key, value): (&String, &Value)| {
            let is_bare =
                key.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.:/".contains(letter));
            let key = if is_bare { key.clone() } else { serde_json::Value::from(key.as_str()).to_string() };
            format!("{key}: {}\n", serde_json::to_string(value).unwrap_or_default())
        };
        self.0.iter().map(line).collect()
    }
}

/// The top of a YAML file.
pub fn yaml_table(text: &str) -> Option<Table> {
    match from_yaml(&yaml::parse(text).ok()?) {
        None => Some(Table::new()),
        Some(Value::Table(table)) => Some(table),
        Some(_) => None,
    }
}

fn comments(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| Some(line.split_once('#')?.1))
}

fn sift_table(table: Table, path: &str, sieve: &mut Sieve<'_>) -> Table {
    let mut kept = Table::new();
    for (key, value) in table {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        if let Some(value) = sift(value, &path, sieve) {
            kept.insert(sieve.text(&key), value);
        }
    }
    kept
}

/// A list or a table that loses everything goes too, since an empty one would be a setting of its own.
fn sift(value: Value, path: &str, sieve: &mut Sieve<'_>) -> Option<Value> {
    match value {
        Value::String(text) => sieve.value(path, &text).map(Value::String),
        Value::Array(items) if items.is_empty() => Some(Value::Array(items)),
        Value::Array(words) if sieve.is_command(path) => {
            let quoted = |word: &Value| Some(format!("'{}'", word.as_str()?.replace('\'', "'\\''")));
            let line = words.iter().map(quoted).collect::<Option<Vec<_>>>()?.join(" ");
            sieve.value(path, &line).map(|_| Value::Array(words))
        }
        Value::Array(items) => {
            let kept: Vec<_> = items.into_iter().filter_map(|item| sift(item, path, sieve)).collect();
            (!kept.is_empty()).then_some(Value::Array(kept))
        }
        Value::Table(table) => {
            // Cargo refuses a variable that has `force` and no `value`.
            let had_value = table.contains_key("value");
            let kept = sift_table(table, path, sieve);
            (!kept.is_empty() && had_value == kept.contains_key("value")).then_some(Value::Table(kept))
        }
        other => sieve.value(path, &other.to_string()).map(|_| other),
    }
}

fn merge(table: &mut Table, later: Table, lists: Lists) {
    for (key, value) in later {
        match (table.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(later)) => merge(inner, later, lists),
            (Some(Value::Array(items)), Value::Array(later)) if lists != Lists::Replaced => {
                let at = if lists == Lists::Appended { items.len() } else { 0 };
                items.splice(at..at, later);
            }
            (_, value) => drop(table.insert(key, value)),
        }
    }
}

fn from_yaml(node: &yaml::Node) -> Option<Value> {
    Some(match &node.value {
        yaml::Value::Empty => return None,
        yaml::Value::Text(text) => match (text.to_lowercase().parse(), text.parse::<i64>()) {
            (Ok(switch), _) => Value::Boolean(switch),
            (_, Ok(number)) if number.to_string() == **text => Value::Integer(number),
            _ => Value::String(text.to_string()),
        },
        yaml::Value::List(items) => Value::Array(items.iter().filter_map(from_yaml).collect()),
        yaml::Value::Map(entries) => {
            let entry = |(key, value): &(yaml::Node, yaml::Node)| match &key.value {
                yaml::Value::Text(key) => Some((key.to_string(), from_yaml(value)?)),
                _ => None,
            };
            Value::Table(entries.iter().filter_map(entry).collect())
        }
    })
}
