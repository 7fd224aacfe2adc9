//! Messages between brig and the guest's PID 1, and their framing.
//!
//! The guest's frames are hostile, and are bounded before they are read. `builtin`, the guest and
//! the helper processes call it.
//!
//! One virtio-serial port carries every channel. Each side may have [`WINDOW`] chunks of a channel
//! unacknowledged, so a reader that stalls holds up its own channel and no other.

pub mod account;
mod boot;
mod channel;
pub mod dependencies;
mod edits;
mod frame;
pub mod login;
mod request;

pub use boot::{Boot, Entry, Interface, Kept, Mount, MountSource};
pub use channel::{
    Author, CHUNK, Command, Input, LoginFile, Output, SecretFile, Sensitive, Stream, Terminal,
    WINDOW, WindowSize,
};
pub use edits::{Action, CREATING_GROUP, Edit, Edits, REMOVING_GROUP, WRITING_GROUP};
pub use frame::{MAX_GUEST_FRAME, MAX_HOST_FRAME, read_frame, write_frame};
pub use request::{
    Answer, MAX_REQUEST, OPENER, OPENER_BIN, REQUESTS_DIR, Request, RequestKind, SIGNER,
};
pub use serde_bytes::ByteBuf;

use serde::{Deserialize, Serialize};

/// The protocol's version, which changes whenever a message to PID 1 or the supervisor does. A sandbox that runs
/// another version can only be listed, stopped and removed.
pub const VERSION: u32 = 6;

/// How each placeholder of the secret proxy begins.
pub const PLACEHOLDER_PREFIX: &str = "brig-proxied-";

/// The tag of the one virtio-fs device. Each share is an entry of its root.
pub const SHARES_TAG: &str = "brig";

/// The share of the `host` image that is the host's `/usr`.
pub const USR_SHARE: &str = "usr";
/// The share of the `host` image that holds what is taken from the host's `/etc` and `/var`.
pub const HOST_FILES_SHARE: &str = "host";
/// The share of the host's toolchains, each at its own path.
pub const TOOLS_SHARE: &str = "tools";

/// A directory on the guest's PATH, with a link to each program that it gets from the host.
pub const HOST_PROGRAMS: &str = "/opt/brig/bin";
/// The guest path of PID 1's own program. When it is run through a link named `modprobe`, it acts as `modprobe`.
pub const INIT: &str = "/proc/1/exe";
/// The first argument that makes [`INIT`] the sending end of `brig cp`.
pub const PACK: &str = "--pack";
/// The first argument that makes [`INIT`] the receiving end of `brig cp`.
pub const UNPACK: &str = "--unpack";
/// The first argument that makes [`INIT`] an SFTP server.
pub const SFTP: &str = "--sftp";
/// The first argument that makes [`INIT`] connect its stdin and stdout to a socket of the guest's. It writes one byte
/// when it has connected.
pub const CONNECT: &str = "--connect";
/// The first argument that makes [`INIT`] start a service. Its name, its script, the seconds that it
/// may take, and perhaps the script that says it is ready, follow.
pub const SERVICE: &str = "--service";
/// The guest path of an index of the kernel's modules, for when `depmod` has made none.
pub const MODULE_INDEX: &str = "/var/lib/brig/modules";

/// The message for a sandbox that has `--docker` but no `dockerd`.
pub const NO_DOCKERD: &str = "--docker finds no dockerd in the sandbox. Install it there, as with \
                              `apt-get update && apt-get install docker.io`, or use an image that has it";

/// Where the initramfs holds the kernel modules to load, in name order.
pub const MODULES_DIR: &str = "modules";

/// Where PID 1 takes what arrives at published ports, by TCP and UDP. The guest's port comes first,
/// as a big-endian `u16`: once on a connection, and in each datagram.
pub const RELAY_PORT: u16 = 4;

/// Where distributions keep the CAs that they trust.
pub const CA_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The guest path of a bundle of only the host's private CAs.
pub const HOST_CAS: &str = "/run/brig/host-ca.crt";
/// The guest path of a bundle of the host's private CAs together with the guest's own.
pub const ALL_CAS: &str = "/run/brig/ca-bundle.crt";
/// The guest path of the host's whole bundle of CAs, for an image that has none.
pub const SPARE_CAS: &str = "/usr/local/share/brig/ca-bundle.crt";

pub type ChannelId = u64;

/// A message from the supervisor to PID 1.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToGuest {
    Boot(Box<Boot>),
    Channel(ChannelId, Input),
    Halt,
    Edits(Edits),
    /// The host's time, since the epoch.
    Clock(std::time::Duration),
    /// The answer to the guest's open [`Request`] of this kind.
    Answer(RequestKind, Answer),
    Dependencies(dependencies::Order),
    /// Makes these ports of the guest's loopback lead to the same ports of this address, which stands for the host's.
    Loopback(std::net::Ipv4Addr, Vec<u16>),
}

/// A message from PID 1 to the supervisor.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromGuest {
    /// The port is open and the guest waits for [`ToGuest::Boot`].
    Listening,
    /// The boot has finished, and the guest takes commands.
    Ready,
    BootFailed(String),
    Channel(ChannelId, Output),
    /// Every process has ended and the disk is synced.
    Halted,
    Request(Request),
}
