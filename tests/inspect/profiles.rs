//! Ready-made entries.

use crate::fixture::*;
use crate::support::*;

#[test]
fn npm_installs_and_audits_but_does_not_publish() {
    Inspected::start("profile: npm").assert_splits(
        &[
            "GET /@scope%2fname",
            "GET /name/-/name-1.0.0.tgz",
            "POST /-/npm/v1/security/advisories/bulk",
            "POST /-/npm/v1/security/audits/quick",
        ],
        &["PUT /name", "DELETE /name/-rev/1", "PUT /-/user/org.couchdb.user:a", "POST /-/v1/login"],
    );
}

#[test]
fn pypi_and_rubygems_only_download() {
    Inspected::start("profile: pypi")
        .assert_splits(&["GET /simple/a/", "HEAD /a.whl"], &["POST /legacy/", "POST /"]);
    Inspected::start("profile: rubygems").assert_splits(
        &["GET /info/rake", "GET /gems/a-1.gem"],
        &["POST /api/v1/gems", "DELETE /api/v1/gems/yank"],
    );
}

#[test]
fn github_fetches_but_does_not_push() {
    Inspected::start("profile: github").assert_splits(
        &[
            "GET /a/b/info/refs?service=git-upload-pack",
            "POST /a/b.git/git-upload-pack",
            "GET /a/b/archive/v1.zip",
        ],
        &[
            "GET /a/b/info/refs?service=git-receive-pack",
            "POST /a/b/git-receive-pack",
            "POST /a/b/create/main/git-upload-pack",
            "POST /graphql",
            "POST /gists",
        ],
    );
}

#[test]
fn the_model_apis_get_their_key_and_take_no_files() {
    let start = |keys, variable| Inspected::with(keys, answering, |setup| setup.env(variable, SECRET));

    let anthropic = start("profile: anthropic", "ANTHROPIC_API_KEY");
    anthropic.assert_splits(
        &["POST /v1/messages?beta=true", "POST /v1/messages/count_tokens", "GET /v1/models"],
        &["POST /v1/files", "GET /v1/files", "POST /v1/skills", "POST /v1/messages/batches"],
    );
    assert_eq!(anthropic.received("x-api-key"), [SECRET]);

    let openai = start("profile: openai", "OPENAI_API_KEY");
    openai.assert_splits(
        &["POST /v1/responses", "POST /v1/chat/completions", "POST /v1/embeddings"],
        &["POST /v1/files", "POST /v1/uploads", "POST /v1/audio/transcriptions", "GET /v1/responses/other"],
    );
    assert_eq!(openai.received("authorization"), [format!("Bearer {SECRET}")]);
}

#[test]
fn an_entry_adds_to_its_profile() {
    let host = Inspected::start(
        "
        profile: github
        requests: ['POST /markdown']
        git: {push: [acme/app]}
        credential: {from: {env: REAL_KEY}}
        ",
    );
    host.assert_splits(
        &["POST /markdown", "POST /a/b/git-upload-pack", "POST /acme/app/git-receive-pack"],
        &["POST /a/b/git-receive-pack"],
    );
    assert_eq!(host.received("authorization"), [basic(&format!("x-access-token:{SECRET}"))]);
}

#[test]
fn a_base_moves_a_profile_to_where_a_mirror_serves_it() {
    Inspected::start("profile: npm\nbase: /repository/npm/").assert_splits(
        &["GET /repository/npm/name", "POST /repository/npm/-/npm/v1/security/advisories/bulk"],
        &["GET /repository/private/name", "POST /-/npm/v1/security/advisories/bulk"],
    );
}

#[test]
fn a_value_alone_keeps_the_profiles_field() {
    let host =
        Inspected::start("profile: anthropic\ncredential: {value: 'v1 {secret}', from: {env: REAL_KEY}}");
    host.ask("POST /v1/messages", "").assert_status(200);
    assert_eq!(host.received("x-api-key"), [format!("v1 {SECRET}")]);
    assert!(host.received("authorization").is_empty());
}

#[test]
fn a_websocket_where_the_profile_takes_a_post_gets_426() {
    const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let host = Inspected::start("profile: openai\ncredential: {from: {env: REAL_KEY}}");
    host.ask("GET /v1/responses", UPGRADE).assert_refused(426, "REQUEST_NOT_ALLOWED");
    host.ask("GET /v1/responses", "").assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.ask("GET /v1/realtime", UPGRADE).assert_refused(403, "REQUEST_NOT_ALLOWED");
    host.ask("GET /v1/models", UPGRADE).assert_refused(403, "REQUEST_NOT_ALLOWED");
    assert!(host.seen().is_empty());
}
