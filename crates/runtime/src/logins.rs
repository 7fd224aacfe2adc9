//! The login that all sandboxes share, in a runtime that has a secret proxy to keep it out of the guest.

use brig_base::Result;
use brig_base::secret::Secret;
use brig_config::profile::Profile;
use brig_protocol::login::Tokens;
use serde::{Deserialize, Serialize};

/// Gives and withdraws the shared login. Each method acts on a running sandbox, and on the `login` of `profile`.
pub trait Logins {
    /// Grants the first of `tokens`, the access token, to the secret proxy, which masks the second, the refresh token. Writes
    /// `file` as the agent's login file. `store` is the kind of secret store that holds the login.
    fn give(
        &self,
        sandbox: &str,
        profile: &Profile,
        store: &str,
        tokens: [Secret; 2],
        file: String,
    ) -> Result<Outcome>;

    /// Takes the login back, unless it came from a store other than `store`. If there is no profile, or the
    /// profile has no `login`, it is taken back whichever store it came from.
    fn withdraw(&self, sandbox: &str, profile: Option<&Profile>, store: &str) -> Result<Outcome>;

    /// Has the secret proxy keep the tokens of a new login out of the guest from now on. Returns the tokens
    /// that the proxy has got so far.
    fn capture(&self, sandbox: &str, profile: &Profile) -> Result<Option<Tokens>>;
}

/// The result of giving or withdrawing a login.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Changed,
    Unchanged,
    /// The sandbox was started with no secret proxy, so it cannot get the login until it restarts.
    NeedsRestart,
    /// The agent's file has a login that was made in the sandbox, and is left alone.
    HasOwnLogin,
    /// The proxy has the change, but the guest's file could not be written, for this reason.
    Unwritten(String),
}
