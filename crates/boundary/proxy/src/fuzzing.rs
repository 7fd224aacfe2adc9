//! What the fuzz targets `proxied` and `graphql` check.

use crate::git::graphql;
use crate::git::ids::Ids;
use crate::git::pkt_line::Commands;
use crate::login::tokens::{self, TokenRequest};
use crate::{body, target};

/// Parses the bytes in turn as a path, a form, a push, its report, a token request and its reply.
pub fn proxied(bytes: &[u8]) {
    if let Ok(path) = target::decode(&String::from_utf8_lossy(bytes)) {
        assert!(!path.contains("//") && path.split('/').all(|part| part != ".." && part != "."));
        assert_eq!(target::decode(&path).as_ref().unwrap_or(&path), &path);
    }
    for kind in ["", "multipart", "json"] {
        body::names_a_method(kind, bytes);
    }
    if let Ok(Some(commands)) = Commands::parse(bytes) {
        commands.accepted(bytes);
        assert!(commands.accepted(&commands.rejection(|_| "no".into())).is_empty());
    }
    let mut request = TokenRequest::parse(bytes);
    request.set("refresh_token", "real");
    assert_eq!(
        TokenRequest::parse(request.encode().1.as_bytes()).get("refresh_token"),
        Some("real")
    );
    tokens::take(bytes, "placeholder", None);
}

/// Judges the bytes as a GraphQL query. One that is let through must not select `secrets`, which is on no list.
pub fn graphql(bytes: &[u8]) {
    // Whole words are put in for some bytes, since a fuzzer would take long to spell them.
    let words = [
        r#"repository(owner:"me",name:"app")"#,
        " secrets{a}",
        " nodes",
        " owner",
        " id",
        "...f",
        "fragment f on A",
        "query($v:A=",
        "mutation",
        "search(type:ISSUE,query:",
    ];
    let word = |byte: &u8| {
        words
            .get(usize::from(byte.wrapping_sub(0x80)))
            .map_or(char::from(*byte).into(), |word| word.to_string())
    };
    let query = String::from_iter(bytes.iter().map(word));
    let request: graphql::Request =
        serde_json::from_value(serde_json::json!({"query": query})).unwrap();
    let mut ids = Ids::default();
    if let Ok(reach) = graphql::reach(&request, "git.test", &ids) {
        reach.learn(bytes, &mut ids);
        assert!(!reach.unlisted.is_empty() || !request.selects("secrets"), "{query}");
    }
}
