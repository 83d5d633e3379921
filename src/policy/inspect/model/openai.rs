//! The bodies of OpenAI's Responses, Chat Completions and smaller APIs.

use super::shape::Shape::{self, Free, Hosted, Inline, Model, Needs, Object, OneOf, Plain, Settings, TextOr};

/// Also for `/compact` and `/input_tokens`, which take some of these fields.
pub(super) static RESPONSES: Shape = Object(&[
    ("model", &Model),
    (
        "instructions include max_output_tokens max_tool_calls parallel_tool_calls stream temperature top_p top_logprobs truncation",
        &Plain,
    ),
    ("user safety_identifier service_tier prompt_cache_key prompt_cache_retention personality", &Plain),
    (
        "reasoning text tool_choice stream_options context_management prompt_cache_options moderation access_programs image",
        &Settings,
    ),
    ("metadata client_metadata", &Free),
    ("input", &TextOr(&ITEM)),
    ("tools", &TOOL),
    (
        "store background background_options previous_response_id conversation storage_routing",
        &Needs("storage", &Settings),
    ),
    ("prompt", &Needs("stored_prompts", &Free)),
]);

pub(super) static CHAT: Shape = Object(&[
    ("model", &Model),
    (
        "frequency_penalty presence_penalty logprobs top_logprobs max_tokens max_completion_tokens modalities n seed stop stream",
        &Plain,
    ),
    (
        "temperature top_p parallel_tool_calls reasoning_effort verbosity user safety_identifier service_tier",
        &Plain,
    ),
    ("prompt_cache_key prompt_cache_retention", &Plain),
    (
        "audio function_call tool_choice logit_bias response_format stream_options prompt_cache_options moderation",
        &Settings,
    ),
    ("metadata", &Free),
    ("prediction", &Object(&[("content", &TextOr(&PART))])),
    (
        "messages",
        &Object(&[
            ("role name refusal tool_call_id", &Plain),
            ("content", &TextOr(&PART)),
            ("annotations", &Free),
            ("function_call", &CALL),
            (
                "tool_calls",
                &OneOf(&[("function custom", &Object(&[("id index", &Plain), ("function custom", &CALL)]))]),
            ),
            ("audio", &Needs("storage", &Settings)),
        ]),
    ),
    ("functions", &OWN_TOOL),
    ("tools", &OneOf(&[("function custom", &Object(&[("function custom", &OWN_TOOL)]))])),
    ("store", &Needs("storage", &Plain)),
    ("web_search_options", &Needs("web_search", &Settings)),
]);

/// Completions, embeddings and moderations.
pub(super) static SMALL: Shape = Object(&[
    ("model", &Model),
    (
        "prompt suffix best_of echo frequency_penalty presence_penalty logprobs max_tokens n seed stop stream temperature top_p",
        &Plain,
    ),
    ("dimensions encoding_format user", &Plain),
    ("logit_bias stream_options", &Settings),
    ("input", &TextOr(&PART)),
]);

static CALL: Shape = Object(&[("name arguments input", &Plain)]);

static ITEM: Shape = OneOf(&[
    // With no type and only an id, an item names a stored one.
    (
        "-",
        &Object(&[
            ("role phase status", &Plain),
            ("content", &TextOr(&PART)),
            ("id", &Needs("storage", &Plain)),
        ]),
    ),
    ("message", &Object(&[("role phase status id", &Plain), ("content", &TextOr(&PART))])),
    ("reasoning compaction", &Object(&[("id status encrypted_content", &Plain), ("summary content", &PART)])),
    ("compaction_trigger reasoning_deadline current_time_reminder", &Settings),
    (
        "function_call custom_tool_call local_shell_call shell_call apply_patch_call computer_call tool_search_call",
        &Object(&[
            ("id call_id name namespace status async execution", &Plain),
            ("arguments input action actions operation pending_safety_checks", &Free),
            ("caller", &Settings),
            ("environment", &ENVIRONMENT),
        ]),
    ),
    (
        "function_call_output custom_tool_call_output local_shell_call_output apply_patch_call_output computer_call_output",
        &Object(&[
            ("id call_id name namespace status", &Plain),
            ("output", &TextOr(&PART)),
            ("caller acknowledged_safety_checks", &Settings),
        ]),
    ),
    (
        "shell_call_output",
        &Object(&[
            ("id call_id status max_output_length", &Plain),
            ("output", &Object(&[("stdout stderr", &Plain), ("outcome", &Settings)])),
            ("caller", &Settings),
        ]),
    ),
    (
        "additional_tools tool_search_output",
        &Object(&[("id call_id role status execution", &Plain), ("tools", &TOOL)]),
    ),
    (
        "configuration_update",
        &Object(&[
            ("id", &Plain),
            ("reasoning text", &Settings),
            (
                "tools",
                &Object(&[
                    ("replace add", &Object(&[("definition", &TOOL), ("reference", &Settings)])),
                    ("remove", &Settings),
                ]),
            ),
        ]),
    ),
    ("item_reference", &Needs("storage", &Settings)),
    ("web_search_call", &Needs("web_search", &Object(&[("id status", &Plain), ("action results", &Free)]))),
    ("file_search_call", &Needs("files", &Free)),
    ("code_interpreter_call program program_output", &Needs("code_execution", &Free)),
    ("image_generation_call", &Needs("image_generation", &Settings)),
    ("mcp_call mcp_list_tools mcp_approval_request mcp_approval_response", &Needs("mcp", &Free)),
]);

static PART: Shape = OneOf(&[
    ("text input_text summary_text reasoning_text", &Object(&[("text", &Plain)])),
    ("output_text", &Object(&[("text", &Plain), ("annotations logprobs", &Free)])),
    ("refusal", &Object(&[("refusal", &Plain)])),
    (
        "input_image computer_screenshot",
        &Object(&[("detail", &Plain), ("image_url", &Inline), ("file_id", &Needs("files", &Plain))]),
    ),
    ("image_url", &Object(&[("image_url", &Object(&[("url", &Inline), ("detail", &Plain)]))])),
    ("input_file", &FILE),
    ("file", &Object(&[("file", &FILE)])),
    (
        "input_audio",
        &Object(&[
            ("input_audio", &Object(&[("data", &Settings), ("format", &Plain)])),
            ("audio_url", &Inline),
            ("file_id", &Needs("files", &Plain)),
            ("format", &Settings),
        ]),
    ),
]);

/// `file_data` is base64, bare or in a `data:` URL. Some gateways would fetch any other URL there.
static FILE: Shape = Object(&[
    ("filename detail", &Plain),
    ("file_data", &Settings),
    ("file_url", &Inline),
    ("file_id", &Needs("files", &Plain)),
]);

static OWN_TOOL: Shape = Object(&[
    ("name description strict async allowed_callers defer_loading", &Plain),
    ("parameters output_schema format", &Free),
]);

static TOOL: Shape = OneOf(&[
    ("function custom", &OWN_TOOL),
    ("namespace", &Object(&[("name description", &Plain), ("tools", &TOOL)])),
    // The provider defines these, and the client runs them.
    (
        "local_shell apply_patch computer computer_use_preview",
        &Object(&[("allowed_callers display_width display_height environment", &Plain)]),
    ),
    ("shell", &Object(&[("allowed_callers", &Plain), ("environment", &ENVIRONMENT)])),
    (
        "tool_search",
        &Hosted("tool_search", &Object(&[("description execution", &Plain), ("parameters", &Free)])),
    ),
    ("web_search web_search_* web_search_preview web_search_preview_*", &Needs("web_search", &Settings)),
    ("file_search", &Needs("files", &Settings)),
    ("code_interpreter programmatic_tool_calling", &Needs("code_execution", &Free)),
    (
        "image_generation",
        &Needs(
            "image_generation",
            &Object(&[
                ("action background input_fidelity model moderation output_compression", &Plain),
                (
                    "output_format partial_images quality size complexity frame_count frame_duration_ms",
                    &Plain,
                ),
                ("svg", &Settings),
                (
                    "input_image_mask",
                    &Object(&[("image_url", &Inline), ("file_id", &Needs("files", &Plain))]),
                ),
            ]),
        ),
    ),
    ("mcp", &Needs("mcp", &Free)),
]);

static ENVIRONMENT: Shape = OneOf(&[
    ("local", &Object(&[("skills", &Object(&[("name description path", &Plain)]))])),
    ("container_auto container_reference", &Needs("code_execution", &Free)),
]);
