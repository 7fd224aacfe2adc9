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
    /// Absent if the last one still holds.
    pub refresh: Option<Sensitive>,
    pub client_id: Option<String>,
    /// The endpoint's reply in JSON, with placeholders for its tokens.
    pub reply: String,
    /// In seconds.
    pub lifetime: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub enum ToStore {
    /// `rejected` is the last access token to which a server answered 401.
    Refresh {
        rejected: Option<Sensitive>,
    },
    Granted(Tokens),
    /// The service does not take the refresh token.
    Refused,
    /// The service has not taken it this time.
    Unspent,
    /// The service may have taken it.
    Unanswered,
}

#[derive(Serialize, Deserialize)]
pub enum FromStore {
    Fresh {
        access: Sensitive,
        reply: String,
    },
    /// No other refresh begins until the store is told what came of this.
    Spend {
        refresh: Sensitive,
        client_id: Option<String>,
    },
    Failed {
        is_final: bool,
        cause: String,
    },
}
