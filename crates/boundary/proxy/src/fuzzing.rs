//! What the fuzz target `proxied` checks.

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
