//! What a profile says of its agent's own use of the network.

use std::collections::BTreeMap;

use brig_base::json::is_default;
use brig_egress::{Host, Subject};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Profile;
use crate::document::{Invalid, invalid, require};

keys_in_any_case!(AgentSettings);

/// Settings of the agent's own, which brig gives it. The user's win over them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", default)]
pub struct AgentSettings {
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// For each settings file, by its path in the guest home: the keys to give it.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, Value>,
}

impl Profile {
    /// The hosts that the agent needs, as patterns: its `hosts`, and those of its credentials but for `except`.
    pub fn own_hosts(&self, except: &str) -> Vec<String> {
        let of_env = self
            .env
            .iter()
            .filter(|binding| binding.name != except)
            .filter_map(|binding| binding.proxy.as_ref());
        let forwarded =
            self.proxies.iter().filter(|(name, _)| *name != except).map(|(_, proxy)| proxy);
        let of_files = self.files.iter().filter_map(|file| file.proxy.as_ref());
        let proxies = of_env
            .chain(forwarded)
            .chain(of_files)
            .chain(self.login.iter().map(|login| &login.proxy));
        let token_host =
            self.login.iter().filter_map(|login| Some(login.token_endpoint()?.0.to_string()));
        let implied = proxies.flat_map(|proxy| proxy.hosts.clone()).chain(token_host);
        let mut hosts = Vec::from_iter(self.hosts.iter().cloned().chain(implied));
        hosts.sort();
        hosts.dedup();
        hosts
    }

    pub(super) fn check_network(&self) -> Result<(), Invalid> {
        for (index, host) in self.hosts.iter().enumerate() {
            let at = &format!("hosts.{index}");
            let subject = host.parse().map_err(|cause: String| invalid(at, cause))?;
            require(
                matches!(subject, Subject::Hosts(_)),
                at,
                format!("{host:?} has a path; write the host alone"),
            )?;
        }
        for url in &self.connector_urls {
            let host = url.split_once('/').and_then(|(host, _)| Host::parse(host));
            let is_sound = host.is_some() && *url == url.to_ascii_lowercase();
            require(
                is_sound,
                "connectorUrls",
                format!("{url:?} is not host/path in lower case, as in a.test/mcp/**"),
            )?;
        }
        Ok(())
    }
}
