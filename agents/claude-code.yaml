# Claude Code. Tested with 2.1.358. docs/reference/recipes.md describes these keys.

api:
  - &api
    host: api.anthropic.com:443
    profile: anthropic
    strict: true
    requests:
      - GET,HEAD /api/hello        # the check of the connection, at a first start
      - GET /api/claude_code/**    # the organisation's settings and limits
      - GET /api/web/domain_info   # asked before each web fetch
  - <<: *api
    credential: {header: authorization, from: {env: CLAUDE_CODE_OAUTH_TOKEN}, variable: CLAUDE_CODE_OAUTH_TOKEN}

gateway: ANTHROPIC_BASE_URL

login: >-
  A saved login (/login) is not used, since the sandbox would need its refresh token. With a subscription, run
  `claude setup-token` once, outside outgate, and export what it prints as CLAUDE_CODE_OAUTH_TOKEN.

variables:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1'              # telemetry, error reports and updates
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: '1'  # a download of the plugin catalogue

files:
  # Skips the sign-in, and the question whether to use the stand-in.
  .claude.json: |
    {"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["outgate-stand-in"], "rejected": []}}
