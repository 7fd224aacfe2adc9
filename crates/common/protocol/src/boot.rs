//! What the guest needs to build its root. The host decides; the guest carries it out.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The host's first message to PID 1, which says how to set the guest up.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Boot {
    pub hostname: String,
    /// The host's time, for the guest's clock.
    pub since_epoch: Duration,
    /// Random bytes from the host, which seed the guest kernel's generator.
    pub entropy: [u8; 32],
    /// Whether the root lies over the host's files, as for the `host` image and those saved from it.
    pub over_host: bool,
    /// Whether the share of the host's toolchains is the root's lowest layer.
    pub has_tools: bool,
    /// Whether `/tmp` keeps its files, as it does when the boot is only to read the sandbox's files.
    pub keeps_tmp: bool,
    /// Whether the second disk holds an image.
    pub has_image: bool,
    /// A read-only layer of `/`, made afresh at each boot.
    pub skeleton: Vec<Entry>,
    /// CAs that the host trusts, each in PEM.
    pub certificates: Vec<String>,
    /// What to mount, in the order of mounting.
    pub mounts: Vec<Mount>,
    /// The network interface, or `None` if the sandbox is offline.
    pub interface: Option<Interface>,
    /// The variables of `dockerd`, if it is to start on first use.
    pub docker: Option<Vec<(String, String)>>,
    /// The settings for dependency directories, or `None` if no share has any.
    pub dependencies: Option<crate::dependencies::Dependencies>,
}

/// One entry of [`Boot::skeleton`]. Its path is absolute in the guest, and parent directories are made as needed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Directory { path: String },
    File { path: String, content: ByteBuf },
    Program { path: String, content: ByteBuf },
    Link { path: String, target: String },
}

/// A file system that PID 1 mounts at the guest path `target`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub source: MountSource,
    pub target: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MountSource {
    /// A share of the file server. If it `is_fixed`, the guest is not told of the host's edits to it.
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

/// How the files of a tmpfs that has `keep` are saved when the sandbox stops.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// The directory of the guest home that holds the saved files.
    pub home: String,
    /// The paths of logins. A path in the tmpfs that begins with one of these is not kept.
    pub logins: Vec<String>,
    /// The paths in the tmpfs that get a mount of their own.
    pub mounted: Vec<String>,
}

/// The IPv4 configuration of the guest's network interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interface {
    pub address: Ipv4Addr,
    pub netmask: Ipv4Addr,
    pub router: Ipv4Addr,
}
