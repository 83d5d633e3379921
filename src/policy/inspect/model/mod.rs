//! What a strict entry lets a model API be asked: nothing that makes the provider reach out or keep data.

mod anthropic;
mod openai;
mod shape;

use serde_json::json;

use self::shape::{Allowed, MOST_TEXT, Misfit, Shape};
use crate::policy::Denial;
use crate::wire::json::Json;

/// What `allow_features` can open, and what each lets the provider do.
pub const FEATURES: [(&str, &str); 11] = [
    ("url_content", "fetch content by URL"),
    ("web_search", "search the web"),
    ("web_fetch", "fetch web pages"),
    ("mcp", "call a remote MCP server"),
    ("code_execution", "run code in a container"),
    ("files", "use stored files"),
    ("storage", "store a conversation, or use a stored one"),
    ("stored_prompts", "use a stored prompt, with whatever tools that has"),
    ("image_generation", "run its image tool"),
    ("tool_search", "run its tool search"),
    ("advisor", "run its advisor tool"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    OpenAi,
}

/// The body that one route takes.
#[derive(Clone)]
pub struct ModelBody {
    provider: Provider,
    shape: &'static Shape,
    allowed: Vec<String>,
}

impl Provider {
    /// `path` is one of the profile's own, without its `base`.
    pub fn body_at(self, path: &str, allowed: &[String]) -> ModelBody {
        let shape = match self {
            Self::Anthropic => &anthropic::MESSAGES,
            Self::OpenAi if path.starts_with("/v1/responses") => &openai::RESPONSES,
            Self::OpenAi if path.starts_with("/v1/chat") => &openai::CHAT,
            Self::OpenAi => &openai::SMALL,
        };
        ModelBody { provider: self, shape, allowed: allowed.to_vec() }
    }
}

impl ModelBody {
    /// Some frameworks merge a query into the body's fields, so only these parameters stay.
    pub const PARAMETERS: &'static [&'static str] = &["beta", "api-version"];

    pub fn check(&self, body: &[u8]) -> Result<(), Denial> {
        let Ok(json @ Json::Object(_)) = Json::parse(body, MOST_TEXT) else {
            return Err(Denial::request(
                "The body must be one JSON object, in UTF-8, with at most a million values.",
            ));
        };
        self.shape.check(&json, &Allowed(&self.allowed)).map_err(|misfit| Denial::request(explain(misfit)))
    }

    /// As the provider's SDKs read an error, so that an agent can show it and does not try again.
    pub fn in_own_form(&self, denial: Denial) -> Denial {
        let code = denial.reason.code();
        denial.in_json(|message| match self.provider {
            Provider::Anthropic => json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}}),
            Provider::OpenAi => json!({"error": {"type": "invalid_request_error", "message": message, "param": null, "code": code}}),
        })
    }
}

/// An entry of `allow_features`, or what is wrong with it.
pub(super) fn parse_feature(text: &str) -> Result<String, String> {
    let is_known = FEATURES.iter().any(|(name, _)| *name == text);
    if is_known || matches!(text.split_once(':'), Some(("field" | "type", name)) if !name.is_empty()) {
        return Ok(text.to_owned());
    }
    Err(format!(
        "there is no feature {text:?}; write {}, field:NAME or type:NAME",
        FEATURES.map(|(name, _)| name).join(", ")
    ))
}

fn explain(misfit: Misfit) -> String {
    let shown = |name: String| {
        String::from_iter(name.chars().take(64).map(|each| if each.is_ascii_graphic() { each } else { '?' }))
    };
    let unknown = |kind, name| {
        format!(
            "The body has the {kind} `{name}`, which is not known here. The operator can add `{kind}:{name}` to `allow_features`."
        )
    };
    match misfit {
        Misfit::Feature(feature) => {
            let does = FEATURES.iter().find(|(name, _)| *name == feature).map_or("", |(_, does)| does);
            format!(
                "The request would have the provider {does}. Do without that, or ask the operator to add `{feature}` to `allow_features`."
            )
        }
        Misfit::UnknownField(name) => unknown("field", shown(name)),
        Misfit::UnknownType(name) => unknown("type", shown(name)),
        Misfit::RepeatedField(name) => {
            format!("The body has the field `{}` twice in one object.", shown(name))
        }
        Misfit::WrongKind => "A value in the body is not of the kind that the API takes there.".into(),
    }
}
