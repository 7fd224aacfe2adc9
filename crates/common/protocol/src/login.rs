//! A login's tokens, between the secret proxy and the store. No message here reaches a guest.
//!
//! ```text
//! proxy ── Refresh ──► store ── Fresh or Failed ──► proxy
//!                        └── Spend ──► proxy ── Granted, Refused, Unspent or Unanswered ──► store
//! ```

use serde::{Deserialize, Serialize};

use crate::Sensitive;

/// What a token endpoint has granted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    pub access: Sensitive,
    /// The new refresh token, or `None` if the last one is still valid.
    pub refresh: Option<Sensitive>,
    pub client_id: Option<String>,
    /// The endpoint's reply in JSON, with placeholders for its tokens.
    pub reply: String,
    /// How long the access token lasts, in seconds.
    pub lifetime: Option<i64>,
}

/// A message from the secret proxy to the store.
#[derive(Serialize, Deserialize)]
pub enum ToStore {
    /// Asks for a fresh access token. `rejected` is the last one to which a server answered 401.
    Refresh {
        rejected: Option<Sensitive>,
    },
    Granted(Tokens),
    /// The service does not take the refresh token.
    Refused,
    /// The service has not used up the refresh token, so it can be tried again.
    Unspent,
    /// No answer came, so the service may have used up the refresh token.
    Unanswered,
}

/// The store's answer to [`ToStore::Refresh`].
#[derive(Serialize, Deserialize)]
pub enum FromStore {
    Fresh {
        access: Sensitive,
        reply: String,
    },
    /// The proxy is to send this refresh token to the service. No other refresh begins until the store is told the
    /// outcome.
    Spend {
        refresh: Sensitive,
        client_id: Option<String>,
    },
    /// There is no token to give. `is_final` says that trying again will not help.
    Failed {
        is_final: bool,
        cause: String,
    },
}
