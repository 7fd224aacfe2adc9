//! Answers the guest's refresh at Google's token endpoint with a placeholder. The real refresh is the host's.

use brig_base::sync::locked;
use brig_egress::Origin;
use brig_protocol::account::{GOOGLE_TOKEN_URL, Usage};
use bytes::Bytes;
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use serde_json::json;

use super::Accounts;
use crate::login::tokens::TokenRequest;
use crate::stream::{Body, json_response};

/// How long the placeholder is said to last, in seconds. Google's library refreshes a token that has under five minutes
/// left before each use, so a proxy that has just started learns the agent's client before it needs that.
const LIFETIME: u32 = 60;
const MAX_CLIENT: usize = 256;

impl Accounts {
    /// Whether the request is for Google's token endpoint, in a sandbox that has an account there.
    pub fn is_refresh(&self, origin: &Origin, head: &Parts) -> bool {
        head.method == Method::POST
            && GOOGLE_TOKEN_URL.strip_suffix(head.uri.path()).and_then(Origin::parse).as_ref()
                == Some(origin)
            && self.at(origin).iter().any(|account| account.usage == Usage::Google)
    }

    /// The answer to a refresh whose token is a placeholder. Any other is the guest's own, and gets `None`.
    pub fn answer_refresh(&self, origin: &Origin, form: &Bytes) -> Option<Response<Body>> {
        let request = TokenRequest::parse(form);
        let token = request.get("refresh_token")?;
        self.at(origin).iter().find(|account| account.placeholder == token)?;
        let field = |name: &str| {
            request.get(name).filter(|text| text.len() <= MAX_CLIENT).map(String::from)
        };
        locked(&self.state).client = field("client_id").zip(field("client_secret"));
        let reply = json!({"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME});
        Some(json_response(StatusCode::OK, reply.to_string()))
    }
}
