//! Messages between brig and the guest's PID 1, and their framing.
//!
//! The guest's frames are hostile, and are bounded before they are read. `builtin`, the guest and
//! the helper processes call it.
//!
//! One virtio-serial port carries every channel. Each side may have [`WINDOW`] chunks of a channel
//! unacknowledged, so a reader that stalls holds up its own channel and no other.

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

/// Changes with any message to PID 1 or the supervisor. A sandbox that runs another version can only
/// be listed, stopped and removed.
pub const VERSION: u32 = 4;

/// How each placeholder of the secret proxy begins.
pub const PLACEHOLDER_PREFIX: &str = "brig-proxied-";

/// The tag of the one virtio-fs device. Each share is an entry of its root.
pub const SHARES_TAG: &str = "brig";

/// The shares of the `host` image: the host's `/usr`, and what comes of its `/etc` and `/var`.
pub const USR_SHARE: &str = "usr";
pub const HOST_FILES_SHARE: &str = "host";
/// The host's toolchains, each at its own path.
pub const TOOLS_SHARE: &str = "tools";

/// A directory on the guest's PATH, with a link to each program that it gets from the host.
pub const HOST_PROGRAMS: &str = "/opt/brig/bin";
/// PID 1's own program. Through a link named `modprobe`, it is that.
pub const INIT: &str = "/proc/1/exe";
/// The first arguments that make [`INIT`] an end of `brig cp`.
pub const PACK: &str = "--pack";
pub const UNPACK: &str = "--unpack";
/// The first arguments that make [`INIT`] an SFTP server, and a connection to a socket of the guest's.
/// That writes one byte when it has connected.
pub const SFTP: &str = "--sftp";
pub const CONNECT: &str = "--connect";
/// The first argument that makes [`INIT`] start a service. Its name, its script, the seconds that it
/// may take, and perhaps the script that says it is ready, follow.
pub const SERVICE: &str = "--service";
/// In the guest: an index of the kernel's modules, if `depmod` has made none.
pub const MODULE_INDEX: &str = "/var/lib/brig/modules";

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
/// In the guest: the host's private CAs alone, and with the guest's own.
pub const HOST_CAS: &str = "/run/brig/host-ca.crt";
pub const ALL_CAS: &str = "/run/brig/ca-bundle.crt";
/// The host's own bundle, for an image that has none.
pub const SPARE_CAS: &str = "/usr/local/share/brig/ca-bundle.crt";

pub type ChannelId = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToGuest {
    Boot(Box<Boot>),
    Channel(ChannelId, Input),
    Halt,
    Edits(Edits),
    /// The host's time, since the epoch.
    Clock(std::time::Duration),
    Answer(RequestKind, Answer),
    Dependencies(dependencies::Order),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromGuest {
    /// The port is open and the guest waits for [`ToGuest::Boot`].
    Listening,
    Ready,
    BootFailed(String),
    Channel(ChannelId, Output),
    /// Every process has ended and the disk is synced.
    Halted,
    Request(Request),
}
