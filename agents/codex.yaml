# Codex CLI. Tested with 0.177.3. docs/reference/recipes.md describes these keys.

api:
  - &api
    host: api.openai.com:443
    profile: openai
    strict: true
    background: [GET /v1/responses]  # a WebSocket, which it tries before it turns to POST
    credential: {from: {env: CODEX_API_KEY}, variable: CODEX_API_KEY}
  - <<: *api
    credential: {from: {env: OPENAI_API_KEY}, variable: CODEX_API_KEY}

background: [raw.githubusercontent.com]  # announcements for the terminal interface

gateway: OPENAI_BASE_URL

login: >-
  A saved login (`codex login`, with a ChatGPT plan) is not used, since the sandbox would need its refresh token.
  Export an API key, or see "A saved login" in docs/guides/agents.md.

files:
  # The terminal interface takes its key from here.
  .codex/auth.json: |
    {"OPENAI_API_KEY": "outgate-stand-in"}
  .codex/config.toml: |
    # Codex cannot start its own sandbox inside outgate's, which confines it instead.
    sandbox_mode = "danger-full-access"
    check_for_update_on_startup = false

    [analytics]
    enabled = false

    [features]
    api_key_model_discovery = false
    daemon_auto_start = false
    plugins = false

avoid:
  arguments: [--full-auto, read-only, workspace-write]
  because: >-
    Codex cannot start its own sandbox inside outgate's. Its shell commands would fail, and it would still exit with 0.
    Leave this out: outgate confines it.
