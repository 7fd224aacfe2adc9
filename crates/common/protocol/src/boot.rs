//! What the guest needs to build its root. The host decides; the guest carries it out.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Boot {
    pub hostname: String,
    pub since_epoch: Duration,
    pub entropy: [u8; 32],
    /// For the `host` image, and those saved from it.
    pub over_host: bool,
    /// The share of the host's toolchains is the root's lowest layer.
    pub has_tools: bool,
    /// `/tmp` is not emptied, since the boot is only to read the sandbox's files.
    pub keeps_tmp: bool,
    /// The second disk holds an image.
    pub has_image: bool,
    /// A read-only layer of `/`, made afresh at each boot.
    pub skeleton: Vec<Entry>,
    /// CAs that the host trusts, each in PEM.
    pub certificates: Vec<String>,
    /// In mount order.
    pub mounts: Vec<Mount>,
    /// Absent when the sandbox is offline.
    pub interface: Option<Interface>,
    /// The variables of `dockerd`, if it is to start on first use.
    pub docker: Option<Vec<(String, String)>>,
    /// Absent if no share has dependency directories.
    pub dependencies: Option<crate::dependencies::Dependencies>,
}

/// Paths are absolute in the guest. Parent directories are made as needed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Directory { path: String },
    File { path: String, content: ByteBuf },
    Link { path: String, target: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub source: MountSource,
    pub target: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MountSource {
    /// A share of the file server. The host's edits to a fixed one are not followed.
    Share {
        name: String,
        is_fixed: bool,
    },
    Tmpfs {
        size: String,
        kept: Option<Kept>,
    },
    /// What the root has at the target, which an earlier mount covers.
    Root,
}

/// What outlives a stop of a tmpfs that has `keep`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// The directory of the guest home that holds it.
    pub home: String,
    /// A path in the tmpfs that begins with one of these is not kept.
    pub logins: Vec<String>,
    /// The paths in the tmpfs that get a mount of their own.
    pub mounted: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub address: Ipv4Addr,
    pub netmask: Ipv4Addr,
    pub router: Ipv4Addr,
}
