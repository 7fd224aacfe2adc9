//! What a sandbox reached and was refused, as its gateway counts it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Dns,
    Tcp,
    Udp,
    /// ICMP, and every other IP protocol.
    Icmp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    /// A name or an address, or [`Destination::OTHERS`].
    pub host: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub protocol: Transport,
}

/// One entry of the network log: a destination, its verdict, and how much traffic it has had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub destination: Destination,
    pub allowed: bool,
    /// The rule or the reason that decided the verdict.
    pub rule: String,
    /// The command that would lift a refusal.
    pub fix: Option<String>,
    pub count: u64,
    /// The number of bytes that the guest has sent.
    pub sent: u64,
    /// The number of bytes that the guest has received.
    pub received: u64,
    /// When it was last counted, in milliseconds since the epoch.
    pub last: u64,
}

/// A record that the secret proxy has put a credential into a request to a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CredentialUse {
    pub placeholder: String,
    pub host: String,
    /// When the proxy last did so, in milliseconds since the epoch.
    pub last: u64,
}

/// A request that carried a placeholder. Its query and its body are not kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxiedRequest {
    pub placeholder: String,
    pub method: String,
    pub host: String,
    pub path: String,
    /// The HTTP status of the reply, or `None` if no reply came.
    pub status: Option<u16>,
    /// Whether the proxy refused to send the request.
    pub is_refused: bool,
}

impl Destination {
    /// The `host` of the entry that counts all further destinations once the log is full.
    pub const OTHERS: &str = "(others)";
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["dns", "tcp", "udp", "icmp"][*self as usize])
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}
