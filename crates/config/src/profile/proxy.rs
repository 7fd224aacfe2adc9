//! Where a proxied credential may be sent.

use brig_base::json::is_default;
use brig_egress::Host;
use serde::{Deserialize, Serialize};

use crate::document::{Invalid, require};

keys_in_any_case!(Proxy, Refresh);

/// The headers that frame or route a request, so a server does not take them as a credential.
const RESERVED_HEADERS: [&str; 6] =
    ["host", "connection", "content-length", "transfer-encoding", "upgrade", "accept-encoding"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Proxy {
    pub hosts: Vec<String>,
    pub header: String,
    /// How to refresh a file's value, which is then a login in Claude Code's format.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refresh: Option<Refresh>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct Refresh {
    pub url: String,
    pub client_id: String,
}

impl Proxy {
    pub(super) fn check(&self, at: &str, is_file: bool) -> Result<(), Invalid> {
        require(!self.hosts.is_empty(), at, "proxy needs at least one host")?;
        for host in &self.hosts {
            require(
                Host::parse(host).is_some(),
                at,
                format!("{host:?} is not one exact host name: write no scheme, port, address or *"),
            )?;
        }
        let header = self.header.to_ascii_lowercase();
        let is_name = !header.is_empty()
            && header.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        require(
            is_name && !RESERVED_HEADERS.contains(&&*header),
            at,
            format!("{:?} is not a header for a credential", self.header),
        )?;
        require(is_file || self.refresh.is_none(), at, "refresh is for a login file")?;
        require(
            self.refresh.as_ref().is_none_or(|refresh| refresh.url.starts_with("https://")),
            at,
            "the refresh url must be https",
        )
    }
}
