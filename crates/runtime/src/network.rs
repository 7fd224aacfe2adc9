//! What a runtime may offer of a sandbox's network.

use std::collections::BTreeMap;
use std::path::PathBuf;

use brig_base::Result;
use brig_base::secret::Secret;
use brig_config::port::Port;
use brig_config::profile::Proxy;
use brig_egress::{CredentialUse, Filter, ProxiedRequest, Traffic};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Ports of the guest that are published on the host.
pub trait Ports {
    /// Makes exactly `ports` open on a running sandbox. If the sandbox is not running, it only checks that
    /// the `new` ones could be opened.
    fn publish(&self, sandbox: &str, ports: &[Port], new: &[Port]) -> Result<()>;

    /// The TCP ports on which a running guest listens, and those of them that `--auto-publish` has opened.
    fn listening(&self, _sandbox: &str) -> Listening {
        Listening::default()
    }

    /// Returns which of `ports` are open now, or `None` if the runtime cannot be asked.
    fn published(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>>;
}

/// A gateway of brig's own, which sees every connection and can be changed while it runs.
pub trait Gateway {
    /// Puts the rules in force, and closes the connections that they refuse.
    fn set_policy(&self, sandbox: &str, filter: &Filter) -> Result<()>;

    /// Reads the user's answers again, and puts them in force.
    fn reload_answers(&self, sandbox: &str) -> Result<()>;

    /// What the sandbox has reached and been refused, up to now.
    fn traffic(&self, sandbox: &str) -> Result<Vec<Traffic>>;

    /// The names that the sandbox was allowed to look up, each with the last time in milliseconds since the
    /// epoch. The list is as recent as the last call of [`Gateway::traffic`].
    fn lookups(&self, sandbox: &str) -> Result<BTreeMap<String, u64>>;

    /// Where the secret proxy has sent each credential, up to now.
    fn credential_use(&self, sandbox: &str) -> Result<Vec<CredentialUse>>;

    /// The requests that carried a placeholder, as far as they are kept, and the oldest first.
    fn proxied_requests(
        &self,
        sandbox: &str,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, ProxiedRequest)>>;

    /// The JSON files that hold the gateway's records, relative to a sandbox's directory. Their directories
    /// may exist in a stopped sandbox that has no root yet.
    fn record_files(&self) -> Vec<PathBuf>;

    /// All the CAs that this machine trusts, in PEM.
    fn trusted_certificates(&self) -> String;

    /// Has the secret proxy put these values in the sandbox's requests. A grant with no hosts revokes its placeholder.
    fn grant(&self, sandbox: &str, grants: &[Grant]) -> Result<()>;

    /// Gives the secret proxy the credentials of accounts, and makes these `ports` of the guest's loopback lead to the
    /// host's.
    fn give_accounts(
        &self,
        sandbox: &str,
        credentials: Vec<brig_accounts::Credential>,
        ports: Vec<u16>,
    ) -> Result<()>;
}

/// A value that the secret proxy puts in place of a placeholder.
#[derive(Clone, Debug)]
pub struct Grant {
    pub placeholder: String,
    pub value: Secret,
    /// The refresh token of a login, which the proxy only masks in replies.
    pub refresh: Option<Secret>,
    /// The rules for where the value may be sent.
    pub proxy: Proxy,
}

/// The TCP ports on which a guest listens.
#[derive(Default, Serialize, Deserialize)]
pub struct Listening {
    pub ports: Vec<u16>,
    /// Those of `ports` that `--auto-publish` has opened, each on the same port of the host's loopback.
    pub automatic: Vec<u16>,
}
