//! A body that `strict` lets through is one JSON object to another reader too, and has no source or tool that reaches out.
#![no_main]

use outgate::policy::inspect::Provider;
use serde_json::Value;

/// The agent's own values, which the provider only shows to the model.
const OWN: [&str; 14] = [
    "input_schema",
    "input_examples",
    "parameters",
    "output_schema",
    "format",
    "schema",
    "arguments",
    "action",
    "actions",
    "operation",
    "pending_safety_checks",
    "annotations",
    "logprobs",
    "metadata",
];

/// `is_top` tells the Responses API's `input` from a tool call's.
fn assert_inert(value: &Value, is_top: bool) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| assert_inert(item, false)),
        Value::Object(fields) => {
            for (key, value) in fields {
                if let ("image_url" | "file_url" | "audio_url" | "server_url", Some(url)) =
                    (key.as_str(), value.as_str())
                {
                    assert!(url.starts_with("data:"));
                }
                assert!(key != "source" || value["url"].is_null());
                if !OWN.contains(&key.as_str())
                    && (is_top || key != "input")
                    && !["client_metadata", "instructions", "description"].contains(&key.as_str())
                {
                    assert_inert(value, false);
                }
            }
        }
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for (provider, path) in [
        (Provider::Anthropic, "/v1/messages"),
        (Provider::OpenAi, "/v1/responses"),
        (Provider::OpenAi, "/v1/chat/completions"),
    ] {
        if provider.body_at(path, &[]).check(body).is_ok() {
            let value: Value = serde_json::from_slice(body).unwrap();
            assert_inert(&value, true);
            let hosted = |tool: &Value| {
                tool["type"].as_str().is_some_and(|kind| kind.starts_with("web_") || kind.contains("mcp"))
            };
            assert!(!value["tools"].as_array().into_iter().flatten().any(hosted));
            assert!(provider.body_at(path, &[]).check(value.to_string().as_bytes()).is_ok());
        }
    }
});
