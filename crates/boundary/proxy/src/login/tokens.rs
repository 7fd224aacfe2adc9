//! A request to an OAuth token endpoint, and its reply (RFC 6749).

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use brig_base::mask::Patterns;
use brig_protocol::Sensitive;
use brig_protocol::login::Tokens;
use serde_json::{Map, Value};
use url::form_urlencoded;

/// The fields of a token request. The request is written anew from these, so the server reads what was judged.
pub struct TokenRequest {
    fields: Map<String, Value>,
    is_json: bool,
}

impl TokenRequest {
    pub fn parse(body: &[u8]) -> TokenRequest {
        let as_form = || {
            form_urlencoded::parse(body).map(|(name, value)| (name.into(), value.into())).collect()
        };
        let json = serde_json::from_slice(body).ok();
        TokenRequest { is_json: json.is_some(), fields: json.unwrap_or_else(as_form) }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name)?.as_str()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.fields.insert(name.into(), value.into());
    }

    /// Encodes the request in the form that it came in, and returns its content type and its body.
    pub fn encode(&self) -> (&'static str, String) {
        if self.is_json {
            return ("application/json", Value::Object(self.fields.clone()).to_string());
        }
        let pairs =
            self.fields.iter().map(|(name, value)| (name, value.as_str().unwrap_or_default()));
        (
            "application/x-www-form-urlencoded",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish(),
        )
    }
}

/// Returns the placeholder of the refresh token, given that of the access token.
pub fn refresh_placeholder(placeholder: &str) -> String {
    format!("{placeholder}-refresh")
}

/// The signed part of a JWT, and its claims.
fn claims(token: &str) -> Option<(&str, Map<String, Value>)> {
    let (signed, _signature) = token.rsplit_once('.')?;
    let payload = URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?;
    Some((signed, serde_json::from_slice(&payload).ok()?))
}

/// Whether an error is about the refresh token, and not about the rest of the guest's request. OpenAI
/// has codes of its own.
pub fn is_refusal(reply: &[u8]) -> bool {
    let error = &serde_json::from_slice::<Value>(reply).unwrap_or_default()["error"];
    let codes = [error, &error["code"], &error["type"]];
    codes
        .into_iter()
        .filter_map(Value::as_str)
        .any(|code| code == "invalid_grant" || code.starts_with("refresh_token_"))
}

/// Takes the tokens out of a reply, and puts placeholders in the copy for the guest. Returns `None` if the reply has no
/// access token.
pub fn take(reply: &[u8], placeholder: &str, client_id: Option<&str>) -> Option<Tokens> {
    let mut fields: Map<String, Value> = serde_json::from_slice(reply).ok()?;
    let [access, refresh, id] = ["access_token", "refresh_token", "id_token"].map(|name| {
        fields.get(name).and_then(Value::as_str).filter(|token| !token.is_empty()).map(String::from)
    });
    let access = access?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    let by_claims = || Some(claims(&access)?.1.get("exp")?.as_i64()?.saturating_sub(now));
    let lifetime = fields.get("expires_in").and_then(Value::as_i64).or_else(by_claims);

    fields.retain(|name, _| {
        !["token", "key", "secret"].iter().any(|end| name.to_lowercase().ends_with(end))
    });
    // A JWT keeps its claims, from which an agent reads its plan and the expiry. They are no credential without the
    // signature.
    let unsigned = |token: &str, placeholder: &str| {
        claims(token).map_or(placeholder.into(), |(signed, _)| format!("{signed}.{placeholder}"))
    };
    fields.insert("access_token".into(), unsigned(&access, placeholder).into());
    fields.insert("refresh_token".into(), refresh_placeholder(placeholder).into());
    fields.extend(
        id.iter().map(|id| ("id_token".into(), unsigned(id, &format!("{placeholder}-id")).into())),
    );
    let mut reply = Value::Object(fields).to_string().into_bytes();
    Patterns::of([&access].into_iter().chain(&refresh).chain(&id).map(|token| token.as_bytes()))
        .mask(&mut reply);
    Some(Tokens {
        access: Sensitive(access.into()),
        refresh: refresh.map(|token| Sensitive(token.into())),
        client_id: client_id.map(Into::into),
        reply: String::from_utf8(reply).ok()?,
        lifetime,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_token_stays_in_a_reply(start in "(e30\\.e30\\.)?", secret in "[A-Z]{12}") {
            let [access, refresh, id] = ["a", "r", "i"].map(|kind| format!("{start}{secret}{kind}"));
            let reply = json!({"access_token": access, "refresh_token": refresh, "id_token": id, "api_key": secret, "scope": "s", "echo": [access]});
            let tokens = take(reply.to_string().as_bytes(), "P", None).unwrap();
            prop_assert!(!tokens.reply.contains(&secret) && tokens.reply.contains(r#""scope":"s""#));
            let shown = format!(r#""access_token":"{start}P""#);
            prop_assert!(tokens.reply.contains(&shown) && tokens.access.0 == access.as_bytes());
        }

        #[test]
        fn a_field_that_is_set_stands_once_however_the_guest_wrote_it(body in "(\\{\"t\":1,\"t\":\"x\"\\}|(t|%74|=|&|x){0,9})") {
            let mut request = TokenRequest::parse(body.as_bytes());
            request.set("t", "real&t=x");
            let written = request.encode().1;
            let sent = TokenRequest::parse(written.as_bytes());
            prop_assert_eq!((sent.get("t"), written.matches("real").count()), (Some("real&t=x"), 1));
        }
    }
}
