//! The two model APIs, as far as the agents need them. Each demands the real key. Its model answers
//! [`TASK`] by running `job.sh` with the agent's shell tool, and then repeats what the tool printed.

use crate::job::SECRET;
use crate::support::lab::Lab;
use crate::support::*;

pub const TASK: &str = "Please do the job";
/// Makes Claude Code fetch this page.
pub const PAGE: &str = "https://docs.example.test/page";
/// The answer to any other prompt.
pub const SMALL_TALK: &str = "Nothing to do";

const COMMAND: &str = "sh -e job.sh";

pub fn anthropic(lab: &Lab) -> Origin {
    lab.https("api.anthropic.com", |request| {
        let keys = (request.header("x-api-key"), request.header("authorization"));
        if keys != (Some(SECRET), None) && keys != (None, Some(&format!("Bearer {SECRET}"))) {
            return Response::new(401, "{}");
        }
        match request.path() {
            "/v1/messages" => message(&serde_json::from_slice(&request.body).unwrap()),
            "/api/hello" => Response::ok("{}"),
            "/api/web/domain_info" => Response::ok(r#"{"can_fetch": true}"#),
            _ => Response::new(404, "{}"),
        }
    })
}

pub fn openai(lab: &Lab) -> Origin {
    lab.https("api.openai.com", |request| {
        if request.header("authorization") != Some(&format!("Bearer {SECRET}")) {
            return Response::new(401, "{}");
        }
        match request.path() {
            "/v1/responses" => response(&serde_json::from_slice(&request.body).unwrap()),
            _ => Response::new(404, "{}"),
        }
    })
}

fn message(request: &Value) -> Response {
    let messages = request["messages"].as_array().unwrap();
    let turn = messages.rsplit(|message| message["role"] == "assistant").next().unwrap();
    let mut blocks = turn.iter().filter_map(|message| message["content"].as_array()).flatten();
    let has_shell = request["tools"].as_array().into_iter().flatten().any(|tool| tool["name"] == "Bash");
    let say = |text: &str| {
        (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn")
    };
    let call = |name: &str, input: Value| {
        let id = format!("toolu_{}", messages.len());
        let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
        (json!({"type": "tool_use", "id": id, "name": name, "input": {}}), delta, "tool_use")
    };
    // A request without tools is for a title or a summary.
    let asks = |text| has_shell && json!(turn).to_string().contains(text);
    let (block, delta, stop) = match blocks.find(|block| block["type"] == "tool_result") {
        Some(result) => say(&report(&result["content"])),
        None if asks(TASK) => call("Bash", json!({"command": COMMAND})),
        None if asks(PAGE) => call("WebFetch", json!({"url": PAGE, "prompt": "Read it"})),
        None => say(SMALL_TALK),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{}", messages.len()), "type": "message", "role": "assistant",
        "model": request["model"], "content": [], "usage": usage,
    });
    events([
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn response(request: &Value) -> Response {
    let input = request["input"].as_array().unwrap();
    let last = input.iter().rfind(|item| item["role"] == "user" || item.get("output").is_some()).unwrap();
    let say = |text: &str| json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]});
    let item = if let Some(output) = last.get("output") {
        say(&report(output))
    } else if last["content"][0]["text"] == TASK {
        // Codex's models call their tools from JavaScript.
        let arguments = json!({"cmd": COMMAND, "yield_time_ms": 30_000});
        let code = format!(
            r#"// @exec: {{"yield_time_ms": 300000}}
            let ran = await tools.exec_command({arguments});
            text(ran.output);
            while (ran.session_id) {{
                ran = await tools.write_stdin({{session_id: ran.session_id, chars: ""}});
                text(ran.output);
            }}"#
        );
        let id = format!("call_{}", input.len());
        json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": code})
    } else {
        say(SMALL_TALK)
    };
    events([
        json!({"type": "response.created", "response": {"id": "resp_1"}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "resp_1"}}),
    ])
}

fn report(output: &Value) -> String {
    let parts = output.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
    format!("The tool printed:\n{}", output.as_str().into_iter().chain(parts).collect::<String>())
}

fn events(events: impl IntoIterator<Item = Value>) -> Response {
    let event = |data: Value| format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap());
    Response::ok(events.into_iter().map(event).collect::<String>()).with("Content-Type", "text/event-stream")
}
