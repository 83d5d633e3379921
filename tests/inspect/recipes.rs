//! `--agent`, as far as `check` and `explain` show it. The lab runs the agents themselves.

use std::process::Command;

use crate::fixture::SECRET;
use crate::support::*;

/// With none of the caller's variables, and [`SECRET`] in each of `keys`.
fn with_keys(keys: &[&str], words: &[&str]) -> Command {
    let mut command = outgate();
    command.env_clear().envs(keys.iter().map(|name| (name, SECRET))).args(words);
    command
}

fn check(keys: &[&str], flags: &[&str]) -> Value {
    with_keys(keys, &["check", "--strict", "--json"]).args(flags).run().success().never_says(SECRET).json()
}

#[test]
fn check_shows_a_whole_recipe() {
    let shown = with_keys(&[], &["check", "--strict", "--agent", "codex"]).run().success();
    [
        "api.openai.com: limited by request, brokered",
        "background  GET /v1/responses",
        "raw.githubusercontent.com",
        "none yet; set CODEX_API_KEY or OPENAI_API_KEY",
        "A saved login",
        "~/.codex/config.toml",
        "sandbox_mode",
    ]
    .into_iter()
    .fold(shown, Ran::says);
    with_keys(&[], &["check", "--agent", "cursor"]).run().exits(2).says("claude-code, codex");
}

#[test]
fn the_first_key_that_is_set_is_brokered() {
    let key = |keys| check(keys, &["--agent", "claude-code"])["agent"]["key"].take();
    let (api_key, token) = ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN");
    let (both, one) = ([token, api_key], [token]);
    assert_eq!(key(&both), json!({"from": "the variable ANTHROPIC_API_KEY"}));
    assert_eq!(key(&one), json!({"from": "the variable CLAUDE_CODE_OAUTH_TOKEN"}));
    assert_eq!(key(&[]), json!({"missing": [api_key, token]}));
    let mut empty = with_keys(&[token], &["check", "--agent", "claude-code"]);
    empty.env(api_key, "").run().success().says("from the variable CLAUDE_CODE_OAUTH_TOKEN");
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_key_exec_says_what_to_do_about_a_saved_login() {
    let log = tempfile::tempdir().unwrap();
    let mut exec = with_keys(&[], &["exec", "--agent", "claude-code", "--log-dir"]);
    exec.arg(log.path())
        .args(["--", "true"])
        .run()
        .exits(2)
        .says("ANTHROPIC_API_KEY or")
        .says("claude setup-token");
}

#[test]
fn a_key_for_a_gateway_is_not_sent_to_the_vendor() {
    let mut check = with_keys(&["ANTHROPIC_API_KEY"], &["check", "--agent", "claude-code"]);
    check.env("ANTHROPIC_BASE_URL", "https://api.anthropic.com/").run().success();
    check
        .env("ANTHROPIC_BASE_URL", "https://me:hunter2@llm.example.test/")
        .run()
        .exits(2)
        .says("ANTHROPIC_BASE_URL is set")
        .never_says("hunter2");
}

#[test]
fn a_policys_own_entry_keeps_its_credential_and_gains_the_recipes_rules() {
    let folder = tempfile::tempdir().unwrap();
    let entry = "{host: api.anthropic.com, profile: anthropic, requests: ['GET /v1/files'], credential: {from: {env: TEAM_KEY}}}";
    let policy = write(
        folder.path().join("policy.yaml"),
        format!("environments: {{job: {{clients: [], inspect: [{entry}]}}}}"),
    );
    let flags = ["--agent", "claude-code", "--config", policy.to_str().unwrap(), "--allow", "a.test"];
    let found = check(&["ANTHROPIC_API_KEY"], &flags);

    assert_eq!(found["agent"]["key"], json!({"from": "the variable TEAM_KEY"}));
    let environment = &found["environments"][0];
    assert_eq!(environment["tunnels"][0]["host"], "a.test");
    let [entry] = &environment["inspected"].as_array().unwrap()[..] else { panic!("{environment}") };
    let allows = entry["allows"].as_array().unwrap();
    for rule in ["GET /v1/files", "GET /api/claude_code/**", "POST /v1/messages"] {
        assert_eq!(allows.iter().filter(|allowed| *allowed == rule).count(), 1, "{rule} in {entry}");
    }
}

#[test]
fn a_recipe_allows_no_websocket_and_a_preset_opens_no_tunnel_around_it() {
    let found = check(&[], &["--agent", "claude-code", "--preset", "anthropic"]);
    assert_eq!(found["environments"][0]["tunnels"], json!([]));
    assert!(!found.to_string().contains("WebSocket"), "{found}");
}
