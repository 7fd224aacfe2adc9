//! How `brig login` logs an agent in.

use brig_base::json::is_default;
use brig_base::secret;
use brig_egress::Host;
use serde::{Deserialize, Serialize};

use super::Proxy;
use crate::document::{Invalid, invalid, require};

keys_in_any_case!(Login);

/// A profile's `login`: how to log the agent in, and how its tokens are used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct Login {
    /// The name of the secret that holds the login.
    pub secret: String,
    /// The arguments that make the agent log in, in one string that is split as a shell would split it.
    pub args: String,
    /// The arguments for a host with no browser, if they differ.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_args: Option<String>,
    /// What `--sso` adds to those arguments, if the agent has such a login.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sso_args: Option<String>,
    /// The links, less their queries, that `brig login` opens with no question.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pages: Vec<String>,
    /// The URL at which the agent gets and refreshes its tokens.
    pub token_url: String,
    /// The hosts and the header for which the secret proxy adds the access token.
    pub proxy: Proxy,
    /// The JSON file in which the agent keeps its login, in the guest home.
    pub file: String,
    /// The key in that file that says when the access token expires, in milliseconds. Dots join the parts of a nested
    /// key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expiry_key: Option<String>,
    /// The keys of that file that would go stale, and so are given to no sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omit: Vec<String>,
}

impl Login {
    /// The host and the path of `token_url`.
    pub fn token_endpoint(&self) -> Option<(Host, &str)> {
        let rest =
            self.token_url.strip_prefix("https://").filter(|rest| !rest.contains(['?', '#']))?;
        let (host, path) = rest.split_at(rest.find('/')?);
        Some((Host::parse(host)?, path))
    }

    /// The agent's arguments for logging in, on a host with or without a browser.
    pub fn arguments(&self, has_browser: bool) -> Vec<String> {
        shlex::split(self.server_args.as_ref().filter(|_| !has_browser).unwrap_or(&self.args))
            .unwrap_or_default()
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        secret::check_name(&self.secret).map_err(|cause| invalid("login.secret", cause))?;
        require(
            [true, false].iter().all(|has_browser| !self.arguments(*has_browser).is_empty()),
            "login.args",
            "args and serverArgs are the agent's arguments, with each quote closed",
        )?;
        require(
            self.token_endpoint().is_some(),
            "login.tokenUrl",
            "tokenUrl must be https://host/path, with no port or query",
        )?;
        self.proxy.check("login.proxy", false)
    }
}
