//! GraphQL: any query, and only the mutations that are named.

use crate::fixture::*;
use crate::support::*;

/// The broad rule must not get around the GraphQL rules.
fn host() -> Inspected {
    Inspected::start("graphql: {mutations: [createPullRequest]}\nrequests: ['* /**']")
}

#[test]
fn aliases_fragments_and_batches_hide_nothing() {
    let host = host();
    let ask = |body: &Value| host.send("POST /graphql", "", body.to_string());
    let query = |document: &str| json!({"query": document, "variables": {"a": "mutation { deleteRepo }"}, "operationName": "A"});
    let allowed = [
        "{ viewer { login } }",
        "query A { deleteRepo: mutation(note: \"mutation { deleteRepo }\") # mutation { deleteRepo }\r\n }",
        "mutation A { deleteRepo: createPullRequest(input: {}) { deleteRepo } __typename }",
        "mutation A { ...F } fragment F on Mutation { ... { createPullRequest } ...F }",
    ];
    let refused = [
        "mutation A { deleteRepo }",
        "mutation A { createPullRequest: deleteRepo }",
        "mutation A { createPullRequest ... on Mutation @include(if: true) { deleteRepo } }",
        "mutation A { ...F } fragment F on Mutation { ...G } fragment G on Mutation { deleteRepo }",
        "mutation A { ...F } fragment F on Mutation { createPullRequest } fragment F on Mutation { deleteRepo }",
        "mutation A { ...Stored }",
        "query A { viewer } mutation B { deleteRepo }",
        "query A { viewer } # \u{2028} mutation B { deleteRepo }",
        "query A { viewer } # \r mutation B { deleteRepo }",
        "subscription A { events }",
        "mutation A { deleteRepo",
        &format!("{}{}", "{a".repeat(5000), "}".repeat(5000)),
    ];
    let envelopes = [
        json!([query(allowed[0]), query(refused[0])]),
        json!({"query": allowed[0], "Query": refused[0]}),
        json!({"query": allowed[0], "extensions": {"persistedQuery": {"sha256Hash": "0"}}}),
        json!({"documentId": "0"}),
    ];
    for body in refused.map(query).iter().chain(&envelopes) {
        let reply = ask(body);
        assert_eq!(reply.status, 403, "{body}");
        assert!(reply.json()["errors"][0]["message"].as_str().unwrap().contains("REQUEST_NOT_ALLOWED"));
    }
    host.send("POST /graphql", "", r#"{"query": "{ a }", "query": "mutation { deleteRepo }"}"#)
        .assert_status(403);
    assert_eq!(host.seen(), [""; 0]);
    for body in allowed.map(query).iter().chain([&json!(allowed.map(query))]) {
        assert_eq!(ask(body).text(), "", "{body}");
    }
}

#[test]
fn no_other_spelling_of_the_endpoint_reaches_it() {
    let host = host();
    for line in [
        "POST /graphql?query=a",
        "POST /graphql/",
        "POST //GraphQL.json",
        "POST /api%2fgraphql",
        "POST /graphql;a",
        "PUT /graphql",
    ] {
        assert_eq!(host.send(line, "", r#"{"query": "{ a }"}"#).status, 403, "{line}");
    }
    host.assert_splits(&["GET /repos/acme/graphql"], &["GET /graphql?query=mutation%7Ba%7D"]);
}

#[test]
fn the_key_alone_allows_queries_at_its_path_and_nothing_else() {
    let host = Inspected::start("graphql: {path: /v1/query}");
    host.send(
        "POST /v1/query",
        "Content-Type: application/x-www-form-urlencoded\r\n",
        r#"{"query": "{ a }"}"#,
    )
    .assert_status(200);
    assert_eq!(host.received("content-type"), ["application/json"]);
    assert!(
        host.send("POST /v1/query", "", r#"{"query": "mutation { add }"}"#)
            .text()
            .contains("The mutation add is not allowed")
    );
    host.ask("GET /", "").assert_status(403);
}
