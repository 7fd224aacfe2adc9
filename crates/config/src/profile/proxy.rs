//! Where a proxied credential may be sent.

use brig_base::json::is_default;
use brig_egress::Host;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::document::{Invalid, require};

keys_in_any_case!(Proxy, Allow, Refresh);

/// The headers that frame or route a request, so a server does not take them as a credential.
const RESERVED_HEADERS: [&str; 6] =
    ["host", "connection", "content-length", "transfer-encoding", "upgrade", "accept-encoding"];

/// Which credentials a guest gets as placeholders.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proxying {
    Never,
    /// Those that have a `proxy` rule are proxied. The guest gets the values of the others.
    WithRule,
    /// Every credential is proxied, as under `--proxy-secrets`. One that has no `proxy` rule is withheld.
    Always,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub struct Proxy {
    pub hosts: Vec<String>,
    pub header: String,
    /// The requests that the credential is added to, if not all.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "blank_as_empty")]
    pub allow: Option<Vec<Allow>>,
    /// How to refresh a file's value, which is then a login in Claude Code's format.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub refresh: Option<Refresh>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self")]
#[schemars(!remote, deny_unknown_fields)]
pub struct Allow {
    /// Absent for every method.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "blank_as_empty")]
    pub methods: Option<Vec<String>>,
    pub path: String,
}

/// The OAuth token endpoint and client id with which a delivered login is refreshed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct Refresh {
    pub url: String,
    pub client_id: String,
}

/// Reads a blank as an empty list, and not as an absent one. A list whose items have all been commented out must not
/// come to mean "everything".
fn blank_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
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
        let has_rules = self.allow.as_ref().is_none_or(|rules| !rules.is_empty());
        require(
            has_rules,
            at,
            "allow is empty; list a rule, or leave it out to allow every request",
        )?;
        for (index, rule) in self.allow.iter().flatten().enumerate() {
            rule.check(&format!("{at}.allow.{index}"))?;
        }
        require(is_file || self.refresh.is_none(), at, "refresh is for a login file")?;
        require(
            self.refresh.as_ref().is_none_or(|refresh| refresh.url.starts_with("https://")),
            at,
            "the refresh url must be https",
        )
    }
}

impl Allow {
    /// The rule's methods, in upper case. The list is empty for a rule that allows every method.
    pub fn methods(&self) -> Vec<String> {
        self.methods.iter().flatten().map(|method| method.to_ascii_uppercase()).collect()
    }

    pub(super) fn check(&self, at: &str) -> Result<(), Invalid> {
        let is_word =
            |method: &String| !method.is_empty() && method.chars().all(|c| c.is_ascii_alphabetic());
        require(
            self.methods
                .as_ref()
                .is_none_or(|methods| !methods.is_empty() && methods.iter().all(is_word)),
            at,
            "methods is a list such as [GET, POST]; leave it out for every method",
        )?;
        require(
            self.path.starts_with('/') && !self.path.contains(['?', '#', '%', ';', '\\']),
            at,
            format!(
                "{:?} is not a path such as /repos/me/app/**: write no host, query or escape",
                self.path
            ),
        )
    }
}
