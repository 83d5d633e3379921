//! The bodies of Anthropic's Messages API, with its beta features.

use super::shape::Shape::{self, Free, Model, Needs, Object, OneOf, Plain, Settings, TextOr};

pub(super) static MESSAGES: Shape = Object(&[
    ("model", &Model),
    (
        "max_tokens stream stop_sequences temperature top_k top_p service_tier speed inference_geo server_timeout_minutes",
        &Plain,
    ),
    ("metadata", &Object(&[("user_id", &Plain)])),
    ("thinking tool_choice output_config output_format context_management compaction diagnostics", &Settings),
    ("billing_policy fallbacks fallback_credit_token", &Settings),
    // Claude Code's auto mode describes the workspace to the provider's classifier.
    ("safeguards", &OneOf(&[("dangerous_tool_use", &Object(&[("classifier_context", &Free)]))])),
    ("system", &TextOr(&BLOCK)),
    (
        "messages",
        &Object(&[("role clear_at", &Plain), ("content", &TextOr(&BLOCK)), ("output_config", &Settings)]),
    ),
    ("tools", &TOOL),
    ("mcp_servers", &Needs("mcp", &Free)),
    ("container", &Needs("code_execution", &Free)),
    ("thread", &Needs("storage", &Settings)),
    ("resumption", &OneOf(&[("disabled", &Settings), ("enabled", &Needs("storage", &Settings))])),
]);

static BLOCK: Shape = OneOf(&[
    ("text", &Object(&[("text", &Plain), ("citations", &CITATION)])),
    ("image", &Object(&[("source", &SOURCE), ("transformations", &Settings)])),
    ("document", &Object(&[("source", &SOURCE), ("title context", &Plain), ("citations", &Settings)])),
    ("search_result", &Object(&[("source title", &Plain), ("content", &BLOCK), ("citations", &Settings)])),
    ("thinking redacted_thinking", &Object(&[("thinking signature data", &Plain)])),
    ("tool_use", &Object(&[("id name toolset_name", &Plain), ("input", &Free), ("caller", &Settings)])),
    (
        "tool_result",
        &Object(&[("tool_use_id is_error status toolset_name", &Plain), ("content", &TextOr(&BLOCK))]),
    ),
    ("tool_reference", &Object(&[("tool_name", &Plain)])),
    (
        "browser_state",
        &Object(&[(
            "tabs state_changes",
            &Object(&[("tab_id title url active download_id path size_bytes error", &Plain)]),
        )]),
    ),
    ("compaction", &Object(&[("content encrypted_content signature", &Plain), ("tool_changes", &BLOCK)])),
    ("tool_addition tool_removal", &Object(&[("tool", &TOOL_CHANGE)])),
    ("fallback", &Settings),
    // A hosted tool runs only if `tools` has it, so an earlier call to one does nothing by itself.
    ("server_tool_use", &Object(&[("id name", &Plain), ("input", &Free), ("caller", &Settings)])),
    (
        "web_search_tool_result",
        &Needs(
            "web_search",
            &Object(&[("tool_use_id", &Plain), ("caller", &Settings), ("content", &SEARCH_RESULT)]),
        ),
    ),
    ("web_fetch_tool_result", &Needs("web_fetch", &Free)),
    (
        "code_execution_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result",
        &Needs("code_execution", &Free),
    ),
    ("container_upload", &Needs("code_execution", &Free)),
    ("mcp_tool_use mcp_tool_result mcp_tool_listing", &Needs("mcp", &Free)),
    ("tool_search_tool_result", &Needs("tool_search", &Settings)),
    ("advisor_tool_result", &Needs("advisor", &Settings)),
]);

static SOURCE: Shape = OneOf(&[
    ("base64 text", &Object(&[("data media_type", &Plain)])),
    ("content", &Object(&[("content", &TextOr(&BLOCK))])),
    ("url", &Needs("url_content", &Free)),
    ("file", &Needs("files", &Object(&[("file_id", &Plain)]))),
]);

static CITATION: Shape = Object(&[
    (
        "cited_text document_index document_title title source url encrypted_index search_result_index file_id",
        &Plain,
    ),
    (
        "start_char_index end_char_index start_page_number end_page_number start_block_index end_block_index",
        &Plain,
    ),
]);

static SEARCH_RESULT: Shape = Object(&[("encrypted_content title url page_age error_code", &Plain)]);

static TOOL: Shape = OneOf(&[
    (
        "- custom",
        &Object(&[
            ("name description allowed_callers defer_loading eager_input_streaming strict", &Plain),
            ("input_schema input_examples", &Free),
        ]),
    ),
    // The provider defines these, and the client runs them.
    (
        "bash_* text_editor_* computer_* memory_* computer_toolset_* browser_toolset_*",
        &Object(&[
            (
                "name allowed_callers defer_loading strict max_characters display_width_px display_height_px display_number enable_zoom",
                &Plain,
            ),
            ("input_examples", &Free),
            ("configs", &Settings),
        ]),
    ),
    ("web_search_*", &Needs("web_search", &Settings)),
    ("web_fetch_*", &Needs("web_fetch", &Free)),
    ("code_execution_*", &Needs("code_execution", &Settings)),
    ("mcp_toolset", &Needs("mcp", &Free)),
    (
        "tool_search_tool_bm25 tool_search_tool_bm25_* tool_search_tool_regex tool_search_tool_regex_*",
        &Needs("tool_search", &Settings),
    ),
    ("advisor_*", &Needs("advisor", &Settings)),
]);

static TOOL_CHANGE: Shape = OneOf(&[
    ("tool_reference", &Object(&[("name", &Plain)])),
    ("tool_definition", &Object(&[("definition", &TOOL)])),
    ("mcp_tool_reference mcp_toolset_reference", &Needs("mcp", &Free)),
]);
