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
    /// Opens exactly `ports` on a running sandbox. For any other, checks that `new` could be opened.
    fn publish(&self, sandbox: &str, ports: &[Port], new: &[Port]) -> Result<()>;

    /// The TCP ports on which a running guest listens, and those of them that are open on the host for that reason alone.
    fn listening(&self, _sandbox: &str) -> Listening {
        Listening::default()
    }

    /// Those of `ports` that are open now, if the runtime can be asked.
    fn published(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>>;
}

/// A gateway of brig's own, which sees every connection and can be changed while it runs.
pub trait Gateway {
    /// Puts the rules in force, and closes the connections that they refuse.
    fn set_policy(&self, sandbox: &str, filter: &Filter) -> Result<()>;

    /// What the sandbox has reached and been refused, up to now.
    fn traffic(&self, sandbox: &str) -> Result<Vec<Traffic>>;

    /// The names that it was allowed to look up, each with the last time in milliseconds since the
    /// epoch. As new as the last [`Gateway::traffic`].
    fn lookups(&self, sandbox: &str) -> Result<BTreeMap<String, u64>>;

    /// Where the secret proxy has sent each credential, up to now.
    fn credential_use(&self, sandbox: &str) -> Result<Vec<CredentialUse>>;

    /// The requests that carried a placeholder, as far as they are kept, and the oldest first.
    fn proxied_requests(
        &self,
        sandbox: &str,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, ProxiedRequest)>>;

    /// The JSON files that those records are in, from a sandbox's directory. A stopped sandbox
    /// with no root yet has their directories.
    fn record_files(&self) -> Vec<PathBuf>;

    /// All the CAs that this machine trusts, in PEM.
    fn trusted_certificates(&self) -> String;

    /// Has the secret proxy put these in the sandbox's requests. One with no hosts revokes.
    fn grant(&self, sandbox: &str, grants: &[Grant]) -> Result<()>;
}

/// A value that the secret proxy puts in place of a placeholder.
#[derive(Clone, Debug)]
pub struct Grant {
    pub placeholder: String,
    pub value: Secret,
    pub proxy: Proxy,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listening {
    pub ports: Vec<u16>,
    /// Each is on the same port of the host's loopback.
    pub automatic: Vec<u16>,
}
