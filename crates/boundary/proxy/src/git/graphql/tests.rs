use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const APP: &str = r#"repository(owner: "me", name: "app")"#;

fn judged(query: &str, variables: Value, ids: &Ids) -> Result<Reach, &'static str> {
    let body = json!({"query": query.replace("APP", APP), "variables": variables});
    reach(&serde_json::from_value(body).unwrap(), "git.test", ids)
}

/// The repositories and the unlisted fields of a query, in one line.
fn outcome(query: &str, variables: Value, ids: &Ids) -> String {
    let reach = judged(query, variables, ids).unwrap();
    [reach.repositories, reach.unlisted].concat().join(" ")
}

#[test]
fn a_query_that_leaves_the_repository_gets_only_names() {
    for (query, expected) in [
        (
            "{ APP { pullRequest(number: 1) { body author { login } } } viewer { login } }",
            "git.test/me/app",
        ),
        ("{ viewer { repositories { nodes { name } } } }", "query/viewer.repositories"),
        ("{ viewer { email } }", "query/viewer.email"),
        (
            "{ APP { owner { ...on User { issues { totalCount } } } } }",
            "git.test/me/app query/repository.owner.issues",
        ),
        (
            r#"{ APP { owner { repository(name: "x") { name } } } }"#,
            "git.test/me/app query/repository.owner.repository",
        ),
        (
            "{ APP { a: parent { ...f } } } fragment f on R { object { oid } }",
            "git.test/me/app query/repository.parent.object",
        ),
        (r#"{ node(id: "unknown") { id } }"#, "query/node"),
        (r#"{ search(query: "repo:me/app", type: USER) { userCount } }"#, "query/search"),
        (
            "query a { viewer { login } } mutation b { deleteRepository { x } }",
            "mutation/deleteRepository",
        ),
        ("subscription { APP { id } }", "subscription/repository"),
        (
            r#"query($n: String = "other") { repository(owner: "\u006de", name: $n) { id } }"#,
            "git.test/me/other",
        ),
        (r#"{ repository(owner: "me", name: "app.git") { id } }"#, "query/repository"),
    ] {
        assert_eq!(outcome(query, json!({"n": null}), &Ids::default()), expected, "{query}");
    }
}

#[test]
fn a_mutation_needs_an_id_that_the_repository_gave() {
    let mut ids = Ids::default();
    let mut learn = |query: &str, variables: Value, data: Value| {
        let reach = judged(query, variables, &ids).unwrap();
        reach.learn(json!({"data": data}).to_string().as_bytes(), &mut ids);
    };
    let issues = json!({"nodes": [{"id": "PR"}]});
    learn(
        "{ r: APP { id parent { id } issues { nodes { id } } } }",
        json!({}),
        json!({"r": {"id": "R", "parent": {"id": "PARENT"}, "issues": issues}}),
    );
    let forged = json!({"repository": {"issue": {"id": "FORGED"}}});
    learn("{ APP { issue { id: body } } }", json!({}), forged.clone());
    learn("{ APP { issue { ...on A { id } ...on B { id: body } } } }", json!({}), forged);
    let create = "mutation($i: I) { createPullRequest(input: $i) { pullRequest { id } } }";
    learn(
        create,
        json!({"i": {"repositoryId": "R"}}),
        json!({"createPullRequest": {"pullRequest": {"id": "OWN"}}}),
    );

    for (name, input, is_allowed) in [
        ("createPullRequest", json!({"repositoryId": "R", "body": "x".repeat(60_000)}), true),
        ("createPullRequest", json!({"repositoryId": "PARENT"}), false),
        ("createPullRequest", json!({"repositoryId": "R", "headRepositoryId": "PARENT"}), false),
        ("addComment", json!({"subjectId": "PR"}), true),
        ("addComment", json!({"subjectId": "FORGED"}), false),
        ("updatePullRequest", json!({"pullRequestId": "OWN"}), true),
        ("updatePullRequest", json!({"pullRequestId": "PR"}), false),
        ("mergePullRequest", json!({"pullRequestId": "OWN"}), false),
    ] {
        let query = format!("mutation($i: I) {{ {name}(input: $i) {{ clientMutationId }} }}");
        let expected =
            if is_allowed { "git.test/me/app".into() } else { format!("mutation/{name}") };
        assert_eq!(outcome(&query, json!({"i": input}), &ids), expected);
    }
}

#[test]
fn what_a_server_could_read_otherwise_or_is_past_a_limit_is_refused() {
    let doubling = String::from_iter(
        (0..30).map(|n| format!("fragment f{n} on A {{ ...f{0} ...f{0} }} ", n + 1)),
    );
    for query in [
        r#"{ repository(owner: "me", name: "app", name: "other") { id } }"#,
        "{ ...f } fragment f on A { __typename } fragment f on A { viewer { email } }",
        "query($a: A = 1, $a: A = 2) { __typename }",
        "{ __typename #\r viewer { email }\n }",
        r#"{ a(b: """x""") }"#,
        "{ ...f } fragment f on A { ...f }",
        "{ viewer { login }",
        "type A { a: B }",
        &format!("{{ ...f0 }} {doubling} fragment f30 on A {{ __typename }}"),
        &"{a".repeat(10_000),
        &format!("{{ a(b: {}) }}", "[{a:".repeat(10_000)),
        &format!("query($a: {}", "[".repeat(60_000)),
    ] {
        assert!(judged(query, Value::Null, &Ids::default()).is_err(), "{query:.80}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn a_field_on_no_list_is_found_wherever_it_stands(
        above in prop::collection::vec("(a: )?(APP|nodes|owner|viewer|\\.\\.\\.|\\.\\.\\. on A|issue @skip\\(if: true\\))", 0..5),
        noise in "( |,|\n|#x\n|id ){0,3}",
    ) {
        let query = above.iter().rfold("secrets { x }".to_owned(), |inner, field| format!("{field} {{{noise}{inner}}}"));
        let reach = judged(&format!("{{ {query} }}"), Value::Null, &Ids::default());
        prop_assert!(reach.ok().is_none_or(|reach| !reach.unlisted.is_empty()));
    }
}
