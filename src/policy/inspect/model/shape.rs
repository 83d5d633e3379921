//! A grammar for JSON bodies. Whatever it does not name is refused.

use crate::wire::json::Json;

/// No check reads further into a text.
pub(super) const MOST_TEXT: usize = 256;

/// What a value may be. A list may stand for any of them, if each of its items fits. So may null.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// The agent's own, such as a tool's arguments or its schema. The provider only shows it to the model.
    Free,
    /// Text, a number or a flag.
    Plain,
    /// Options, which change often. They may hold anything that names no URL, file or container.
    Settings,
    /// The content itself, as a `data:` URL.
    Inline,
    /// A tool that the provider runs, and that needs the feature, unless its `execution` is `client`.
    Hosted(&'static str, &'static Shape),
    /// A model's name. Some models search the web with no tool.
    Model,
    Object(Fields),
    /// An object whose `type` chooses its fields.
    OneOf(&'static [Variant]),
    /// Text, or the numbers of its tokens, or else this.
    TextOr(&'static Shape),
    /// Refused unless it is off, or the feature is allowed.
    Needs(&'static str, &'static Shape),
}

/// Each entry has one or more names, with spaces between.
pub(super) type Fields = &'static [(&'static str, &'static Shape)];

/// Its types, with spaces between. `-` stands for none, and a final `*` for a date.
pub(super) type Variant = (&'static str, &'static Shape);

/// What was refused. A name is the client's own text.
#[derive(Debug, PartialEq)]
pub enum Misfit {
    Feature(&'static str),
    UnknownField(String),
    UnknownType(String),
    RepeatedField(String),
    WrongKind,
}

/// An entry's `allow_features`.
pub(super) struct Allowed<'a>(pub &'a [String]);

/// Every object may have these. They say what it is, how to cache it, and in Codex which turn it is of.
const EVERYWHERE: Fields = &[
    ("cache_control prompt_cache_breakpoint internal_chat_message_metadata_passthrough", &Shape::Settings),
    ("type", &Shape::Plain),
];
/// A key under `Settings` that holds one of these could point elsewhere.
const POINTERS: [&str; 7] = ["url", "uri", "file_id", "container", "webhook", "callback", "endpoint"];

impl Shape {
    pub fn check(self, value: &Json<'_>, allowed: &Allowed<'_>) -> Result<(), Misfit> {
        match (self, value) {
            (Self::Free, _) | (_, Json::Null) => Ok(()),
            (Self::Needs(..), _) if value.is_off() => Ok(()),
            (Self::Needs(feature, shape), _) => {
                allowed.feature(feature).and_then(|()| shape.check(value, allowed))
            }
            (_, Json::List(items)) => items.iter().try_for_each(|item| self.check(item, allowed)),
            (Self::Settings, Json::Object(fields)) => {
                fields.iter().try_for_each(|(key, value)| check_setting(key, value, allowed))
            }
            (Self::Settings, Json::Text(text)) if is_url(text) => allowed.feature("url_content"),
            (
                Self::Plain | Self::Settings | Self::TextOr(_),
                Json::Text(_) | Json::Number | Json::Bool(_),
            ) => Ok(()),
            (Self::Hosted(feature, shape), Json::Object(fields)) => {
                let is_local =
                    fields.iter().any(|(key, value)| key == "execution" && value.text() == Some("client"));
                if is_local { *shape } else { Self::Needs(feature, shape) }.check(value, allowed)
            }
            (Self::Inline, Json::Text(text)) if is_inline(text) => Ok(()),
            (Self::Inline, Json::Text(_)) => allowed.feature("url_content"),
            (Self::Model, Json::Text(name)) if searches(name) => allowed.feature("web_search"),
            (Self::Model, Json::Text(_)) => Ok(()),
            (Self::TextOr(shape), _) => shape.check(value, allowed),
            (Self::Object(known), Json::Object(fields)) => check_fields(known, fields, allowed),
            (Self::OneOf(variants), Json::Object(fields)) => {
                let mut tags = fields.iter().filter(|(key, _)| key == "type").map(|(_, tag)| tag);
                let tag = match (tags.next(), tags.next()) {
                    (None | Some(Json::Null), None) => "-",
                    (Some(Json::Text(tag)), None) if tag != "-" => tag,
                    (_, None) => return Err(Misfit::WrongKind),
                    (_, Some(_)) => return Err(Misfit::RepeatedField("type".into())),
                };
                match variants.iter().find(|(tags, _)| tags.split(' ').any(|known| is_tag(known, tag))) {
                    Some((_, shape)) => shape.check(value, allowed),
                    None => allowed.named("type", tag).map_err(Misfit::UnknownType),
                }
            }
            _ => Err(Misfit::WrongKind),
        }
    }
}

impl Allowed<'_> {
    fn feature(&self, feature: &'static str) -> Result<(), Misfit> {
        if self.0.iter().any(|allowed| allowed == feature) { Ok(()) } else { Err(Misfit::Feature(feature)) }
    }

    /// `field:NAME` and `type:NAME` open what is newer than this grammar.
    fn named(&self, kind: &str, name: &str) -> Result<(), String> {
        if self.0.iter().any(|allowed| allowed.split_once(':') == Some((kind, name))) {
            Ok(())
        } else {
            Err(name.into())
        }
    }
}

/// Names are compared exactly, so a spelling that only a lax parser would take for a known one is unknown.
fn check_fields(
    known: Fields,
    fields: &[(std::borrow::Cow<'_, str>, Json<'_>)],
    allowed: &Allowed<'_>,
) -> Result<(), Misfit> {
    for (index, (key, value)) in fields.iter().enumerate() {
        match known.iter().chain(EVERYWHERE).find(|(names, _)| names.split(' ').any(|name| name == key)) {
            Some((_, shape)) => shape.check(value, allowed)?,
            None => allowed.named("field", key).map_err(Misfit::UnknownField)?,
        }
        // Only known names get this far, so there are few.
        if fields[..index].iter().any(|(earlier, _)| earlier == key) {
            return Err(Misfit::RepeatedField(key.to_string()));
        }
    }
    Ok(())
}

fn check_setting(key: &str, value: &Json<'_>, allowed: &Allowed<'_>) -> Result<(), Misfit> {
    let points_elsewhere = || !key.is_ascii() || is_pointer(&key.to_ascii_lowercase());
    match key {
        "schema" | "instructions" | "description" => Ok(()),
        _ if points_elsewhere() => allowed.named("field", key).map_err(Misfit::UnknownField),
        _ => Shape::Settings.check(value, allowed),
    }
}

/// Whole words, or their plurals: `security` names no URI.
fn is_pointer(key: &str) -> bool {
    let words = format!("_{key}_").replace("s_", "_");
    POINTERS.iter().any(|pointer| words.contains(&format!("_{pointer}_")))
}

fn is_tag(known: &str, tag: &str) -> bool {
    match known.strip_suffix('*') {
        Some(family) => tag.strip_prefix(family).is_some_and(|date| {
            !date.is_empty() && date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_')
        }),
        None => known == tag,
    }
}

fn is_url(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| !scheme.trim().contains(' '))
}

/// `data://host/…` has an authority, which a careless fetcher might use.
fn is_inline(text: &str) -> bool {
    text.strip_prefix("data:").is_some_and(|rest| !rest.starts_with(['/', '\\']))
}

fn searches(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    model.contains("search") || model.ends_with(":online") || model.len() >= MOST_TEXT
}
