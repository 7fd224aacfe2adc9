//! Reading a body that must be judged before it goes on.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::Method;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use serde::de::IgnoredAny;
use tokio::sync::Semaphore;

use crate::refusals::Refusal;
use crate::stream::{Body, Outcome, whole};
use crate::target::{has_method_field, is_method_field};

const MAX_FORM: usize = 32 << 20;
pub const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Bounds the memory of the bodies that are being read.
static READERS: Semaphore = Semaphore::const_new(4);

/// Reads a whole body of up to `limit` bytes, within [`READ_TIMEOUT`].
pub async fn read(body: Body, limit: usize) -> Outcome<Bytes> {
    let _turn = READERS.acquire().await?;
    let collected = tokio::time::timeout(READ_TIMEOUT, Limited::new(body, limit).collect());
    Ok(collected.await??.to_bytes())
}

/// Returns the body, or refuses a POST whose body names another method, which Rails and Laravel would obey.
pub async fn without_override(head: &Parts, body: Body) -> Result<Body, Refusal> {
    let kinds = head.headers.get_all(CONTENT_TYPE).iter();
    let kind = kinds.map(|kind| String::from_utf8_lossy(kind.as_bytes())).collect::<String>();
    let kind = kind.to_ascii_lowercase();
    let is_parsed = kind.trim().is_empty()
        || ["form", "multipart", "json"].iter().any(|word| kind.contains(word));
    if head.method != Method::POST || !is_parsed {
        return Ok(body);
    } else if head.headers.contains_key(CONTENT_ENCODING) {
        return Err(Refusal::forbidden("a compressed form cannot be judged"));
    }
    let bytes = read(body, MAX_FORM).await.map_err(|error| {
        Refusal::forbidden(format!("a form of up to {} MiB can be judged: {error}", MAX_FORM >> 20))
    })?;
    match names_a_method(&kind, &bytes) {
        true => Err(Refusal::forbidden("the request's body overrides its method")),
        false => Ok(whole(bytes)),
    }
}

/// Whether a body of the content type `kind` has a `_method` field.
pub fn names_a_method(kind: &str, body: &[u8]) -> bool {
    let in_json = || {
        serde_json::from_slice::<std::collections::HashMap<String, IgnoredAny>>(body)
            .is_ok_and(|fields| fields.keys().any(|name| is_method_field(name)))
    };
    let in_parts = || {
        memchr::memmem::find_iter(&body.to_ascii_lowercase(), b"name=").any(|at| {
            let rest = String::from_utf8_lossy(&body[at + 5..body.len().min(at + 40)]);
            let name = rest.replace(['"', '\\'], "");
            name.split([';', '\r', '\n']).next().is_some_and(is_method_field)
        })
    };
    kind.contains("json") && in_json()
        || kind.contains("multipart") && in_parts()
        || (kind.contains("urlencoded") || kind.trim().is_empty()) && has_method_field(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_in_a_body_is_found_and_text_about_one_is_not() {
        for (kind, body, is_found) in [
            ("", "a=1&_method=DELETE", true),
            ("application/x-www-form-urlencoded", "%5fmethod=DELETE", true),
            ("multipart/form-data", "Content-Disposition: form-data; NAME=\"_method\"\r\n", true),
            ("application/json", r#"{"\u005fmethod": "DELETE"}"#, true),
            ("application/json", r#"{"text": "a&_method=x", "in": {"_method": 1}}"#, false),
            ("application/x-www-form-urlencoded", "payment_method=card", false),
        ] {
            assert_eq!(names_a_method(kind, body.as_bytes()), is_found, "{body}");
        }
    }
}
