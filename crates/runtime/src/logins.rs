//! The login that all sandboxes share, in a runtime that has a secret proxy to keep it out of the guest.

use brig_base::Result;
use brig_base::secret::Secret;
use brig_config::profile::Profile;
use brig_protocol::login::Tokens;
use serde::{Deserialize, Serialize};

/// Each is for a running sandbox, and for the `login` of `profile`.
pub trait Logins {
    /// Grants the access token, and writes the agent's file. `store` is the kind that holds the login.
    fn give(
        &self,
        sandbox: &str,
        profile: &Profile,
        store: &str,
        access: &Secret,
        file: String,
    ) -> Result<Outcome>;

    /// Takes the login back, unless it came from another store than `store`. With no profile, or none
    /// in it, it is taken back from any.
    fn withdraw(&self, sandbox: &str, profile: Option<&Profile>, store: &str) -> Result<Outcome>;

    /// From now on, the tokens of a new login stay out of the guest. Returns those that it has got.
    fn capture(&self, sandbox: &str, profile: &Profile) -> Result<Option<Tokens>>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Changed,
    Unchanged,
    /// It was started with no secret proxy.
    NeedsRestart,
    /// The agent's file has a login that was made in the sandbox, and is left alone.
    HasOwnLogin,
    /// The proxy has the change, and the guest has not, for this reason.
    Unwritten(String),
}
