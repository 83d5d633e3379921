//! Model APIs under `strict`.

use crate::fixture::*;
use crate::support::*;

const URL: &str = "https://third.example.test/x";

fn strict(profile: &str, more: &str) -> Inspected {
    Inspected::start(&format!(
        "profile: {profile}\nstrict: true\ncredential: {{from: {{env: REAL_KEY}}}}\n{more}"
    ))
}

fn saying(block: Value) -> Value {
    json!({"model": "m", "messages": [{"role": "user", "content": [block]}]})
}

/// Each of `refused` is a body, and a word of its refusal.
#[track_caller]
fn assert_judges(host: &Inspected, path: &str, allowed: &[Value], refused: &[(Value, &str)]) {
    let (line, before) = (format!("POST {path}"), host.seen().len());
    for (body, word) in refused {
        let reply = host.send(&line, "", body.to_string());
        assert_eq!(reply.status, 403, "{body}");
        assert!(
            reply.json()["error"]["message"].as_str().unwrap().contains(word),
            "{body}: {}",
            reply.text()
        );
    }
    assert_eq!(host.seen().len(), before);
    for body in allowed {
        assert_eq!(host.send(&line, "", body.to_string()).text(), "", "{body}");
        assert_eq!(host.origin.requests().pop().unwrap().body, body.to_string().as_bytes());
    }
}

#[test]
fn anthropic_is_asked_nothing_that_makes_it_reach_out_or_keep_data() {
    let image = json!({"type": "image", "source": {"type": "url", "url": URL}});
    let nested = json!({"type": "document", "source": {"type": "content", "content": [image]}});
    let hosted = json!({"type": "web_fetch_20260318", "name": "web_fetch"});
    let own_tools = json!([{"name": "web_search", "input_schema": {"properties": {"url": {"const": URL}}}}, {"type": "bash_20250124", "name": "bash"}]);
    assert_judges(
        &strict("anthropic", ""),
        "/v1/messages",
        &[
            saying(
                json!({"type": "text", "text": format!("See {URL} and {image}"), "cache_control": {"type": "ephemeral"}}),
            ),
            saying(
                json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}),
            ),
            saying(json!({"type": "tool_use", "id": "1", "name": "fetch", "input": image})),
            json!({"tools": own_tools, "mcp_servers": [], "container": null, "thinking": {"type": "adaptive"}}),
        ],
        &[
            (saying(image.clone()), "`url_content`"),
            (
                saying(json!({"type": "tool_result", "tool_use_id": "1", "content": [nested]})),
                "`url_content`",
            ),
            (json!({"system": [nested]}), "`url_content`"),
            (saying(json!({"type": "image", "source": {"type": "base64", "url": URL}})), "`field:url`"),
            (saying(json!({"type": "document", "source": {"type": "file", "file_id": "f"}})), "`files`"),
            (json!({"tools": [hosted]}), "`web_fetch`"),
            (
                saying(
                    json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": hosted}}),
                ),
                "`web_fetch`",
            ),
            (json!({"tools": [{"type": "teleport_20280101", "name": "t"}]}), "`type:teleport_20280101`"),
            (json!({"mcp_servers": [{"type": "url", "url": URL}]}), "`mcp`"),
            (json!({"container": "c"}), "`code_execution`"),
            (json!({"webhook_url": URL}), "`field:webhook_url`"),
            (json!({"output_config": {"deliver": {"to": URL}}}), "`url_content`"),
        ],
    );
}

#[test]
fn nor_is_openai() {
    let (host, inline) = (strict("openai", ""), "data:image/png;base64,AA==");
    let input = |part: Value| json!({"input": [{"role": "user", "content": [part]}]});
    assert_judges(
        &host,
        "/v1/responses",
        &[
            json!({"model": "m", "input": URL, "store": false, "tools": [{"type": "function", "name": "f", "parameters": {"url": URL}}]}),
            input(json!({"type": "input_image", "image_url": inline})),
            json!({"tools": [{"type": "tool_search", "execution": "client"}]}),
        ],
        &[
            (input(json!({"type": "input_image", "image_url": URL})), "`url_content`"),
            (
                input(json!({"type": "input_image", "image_url": "data://third.example.test/"})),
                "`url_content`",
            ),
            (input(json!({"type": "input_file", "file_url": URL})), "`url_content`"),
            (
                json!({"input": [{"type": "function_call_output", "output": [{"type": "input_file", "file_id": "f"}]}]}),
                "`files`",
            ),
            (
                json!({"input": [{"type": "additional_tools", "tools": [{"type": "mcp", "server_url": URL}]}]}),
                "`mcp`",
            ),
            (
                json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
                "`code_execution`",
            ),
            (json!({"input": [{"id": "msg_1"}]}), "`storage`"),
            (json!({"tools": [{"type": "tool_search"}]}), "`tool_search`"),
            (json!({"tools": [{"type": "tool_search", "execution": "server"}]}), "`tool_search`"),
            (json!({"store": true}), "`storage`"),
            (json!({"background": true}), "`storage`"),
            (json!({"prompt": {"id": "p"}}), "`stored_prompts`"),
        ],
    );
    assert_judges(
        &host,
        "/v1/chat/completions",
        &[saying(json!({"type": "image_url", "image_url": {"url": inline}}))],
        &[
            (saying(json!({"type": "image_url", "image_url": {"url": URL}})), "`url_content`"),
            (saying(json!({"type": "image_url", "image_url": URL})), "not of the kind"),
            (json!({"web_search_options": {}}), "`web_search`"),
            (json!({"model": "gpt-5-search-api"}), "`web_search`"),
        ],
    );
    let by_url = json!({"input": [{"type": "image_url", "image_url": {"url": URL}}]});
    assert_judges(&host, "/v1/moderations", &[json!({"input": [[1, 2], "a"]})], &[(by_url, "`url_content`")]);
}

#[test]
fn a_feature_is_opened_by_name_and_opens_nothing_else() {
    let host = strict("anthropic", "allow_features: [web_search, 'field:novelty', 'type:teleport_1']");
    let tool = |kind: &str| json!({"tools": [{"type": kind, "name": "t"}]});
    let allowed = [tool("web_search_20250305"), tool("teleport_1"), json!({"novelty": {"a": 1}})];
    assert_judges(&host, "/v1/messages", &allowed, &[(tool("web_fetch_20250910"), "`web_fetch`")]);
    let policy = policy("profile: anthropic\nstrict: true\nallow_features: [websearch]", &host.origin);
    setup(&policy, &host.origin, &Ca::generate()).run().exits(2).says("policy.yaml:9").says("web_search");
}

#[test]
fn what_two_parsers_could_read_differently_is_refused() {
    let host = strict("anthropic", "base: /gateway\nrequests: ['* /gateway/v1/**']");
    let hosted = r#"[{"type": "web_search_20250305"}]"#;
    let utf16: Vec<u8> = "{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bodies = [
        r#"{"tools": [], "tools": []}"#.to_owned(),
        r#"{"tools": [{"type": "custom", "type": "web_search_20250305"}]}"#.into(),
        format!(r#"{{"t\u006fols": {hosted}}}"#),
        r#"{"tools": [{"type": "web\u005fsearch_20250305"}]}"#.into(),
        format!(r#"{{"Tools": {hosted}}}"#),
        format!(r#"{{"tools\u0000": {hosted}}}"#),
        format!(r#"{{}} {{"tools": {hosted}}}"#),
        r#"{"model": "a" /* b */}"#.into(),
        r#"{"model": "\ud800"}"#.into(),
        "\u{feff}{}".into(),
        "[{}]".into(),
        String::new(),
        format!(r#"{{"metadata": {}{}}}"#, "[".repeat(200), "]".repeat(200)),
    ];
    for body in bodies.map(String::into_bytes).into_iter().chain([utf16, b"{\"model\": \"\xff\"}".to_vec()]) {
        let reply = host.send("POST /gateway/v1/m%65ssages", "", &body);
        assert_has(
            &reply.assert_status(403).json(),
            json!({"type": "error", "error": {"type": "invalid_request_error"}}),
        );
    }
    for fields in ["Content-Encoding: gzip\r\n", "Content-Type: application/json; charset=\"UTF-7\"\r\n"] {
        host.send("POST /gateway/v1/messages", fields, "{}").assert_status(403);
    }
    host.ask("GET /gateway/v1/messages", "Connection: upgrade\r\nUpgrade: websocket\r\n").assert_status(426);
    assert_eq!(host.seen(), [""; 0]);

    host.send(
        "POST /gateway/v1/messages?beta=true&tools=x",
        "Content-Type: multipart/form-data; boundary=a\r\n",
        "{}",
    );
    assert_eq!(
        (host.seen(), host.received("content-type")),
        (vec!["POST /gateway/v1/messages?beta=true".into()], vec!["application/json".into()])
    );
}

#[test]
fn nothing_of_a_body_leaves_before_its_end_and_its_size_is_bounded() {
    let host = strict("anthropic", "");
    let mut client = host.open();
    let (start, end) = (format!(r#"{{"system": "{}", "#, "z".repeat(100_000)), r#""container": "c"}"#);
    client
        .send(host.head("POST /v1/messages", "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n"))
        .reply_head()
        .assert_status(100);
    client
        .exchange(format!("{:x}\r\n{start}\r\n{:x}\r\n{end}\r\n0\r\n\r\n", start.len(), end.len()))
        .assert_status(403);
    assert!(host.send("POST /v1/messages", "", vec![b' '; (32 << 20) + 1]).text().contains("32 MiB"));
    assert_eq!(host.origin.received(), b"");
}

#[test]
fn an_entry_without_strict_keeps_its_meaning_and_check_says_what_strict_would_close() {
    let host = Inspected::start("profile: anthropic\ncredential: {from: {env: REAL_KEY}}");
    host.send("POST /v1/messages", "", r#"{"container": "c"} and more"#).assert_status(200);
    host.proxy.command(&["check", "-c", "policy.yaml"]).says("`strict: true` would close content by URL");
    strict("anthropic", "")
        .proxy
        .command(&["check", "-c", "policy.yaml"])
        .says(", strict")
        .never_says("would close");
}
