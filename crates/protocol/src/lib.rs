//! Messages between brig and the guest's PID 1.
//!
//! One virtio-serial port carries every session. Each side may have [`WINDOW`] chunks of a session
//! unacknowledged, so a reader that stalls holds up its own session and no other.

mod boot;
mod frame;
mod session;

pub use boot::{Boot, Entry, Interface, Mount, MountSource};
pub use frame::{MAX_GUEST_FRAME, MAX_HOST_FRAME, read_frame, write_frame};
pub use serde_bytes::ByteBuf;
pub use session::{
    CHUNK, Command, Input, Output, SecretFile, Sensitive, Stream, Terminal, WINDOW, WindowSize,
};

use serde::{Deserialize, Serialize};

/// Changes with any change to a message. A sandbox can outlive the brig that booted it.
pub const VERSION: u32 = 1;

/// The tag of the one virtio-fs device. Each share is an entry of its root.
pub const SHARES_TAG: &str = "brig";

/// Where the initramfs holds the kernel modules to load, in name order.
pub const MODULES_DIR: &str = "modules";

pub type SessionId = u64;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToGuest {
    Boot(Box<Boot>),
    Session(SessionId, Input),
    Halt,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum FromGuest {
    /// The port is open and the guest waits for [`ToGuest::Boot`].
    Listening,
    Ready,
    BootFailed(String),
    Session(SessionId, Output),
    /// Every process has ended and the disk is synced.
    Halted,
}
