//! Dependency directories: what the file server orders PID 1 to do with them, and what PID 1 reports.
//!
//! The file server owns their names, and serves each as an empty directory. When a program first
//! touches one, the server holds that request, and has PID 1 mount the guest's disk there.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The group of PID 1 while it mounts. It finds the empty directory, and causes no further order.
pub const MOUNTING_GROUP: u32 = 0xffff_ff04;
/// The group that finds no name, upon which the guest's kernel drops every mount there. It can change nothing.
pub const DETACHING_GROUP: u32 = 0xffff_ff05;

/// The entry of the device's root that holds the snapshots of the host's installs.
pub const INSTALLS_SHARE: &str = "installs";
/// PID 1 sets this attribute of that entry to a framed [`Report`].
pub const REPORT_ATTRIBUTE: &str = "user.brig.report";

/// What PID 1 must know from the boot on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dependencies {
    /// The last names of the directories that can be mounts.
    pub names: Vec<String>,
    /// The names inside an install whose changes do not make it the guest's own.
    pub ignored: Vec<String>,
    /// The directories that must exist, since a `--guest-dir` lies in them.
    pub parents: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    /// PID 1 answers with [`Report::Done`] and this number.
    pub ticket: u64,
    pub task: Task,
}

/// A `String` here names a directory of the guest's disk.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    Mount(Mounting),
    /// Reports those of these installs that the guest has changed.
    Check(Vec<String>),
    Rename {
        from: String,
        to: String,
    },
    Delete(String),
    /// Moves what the guest has at this place to the host, since git now tracks it.
    Export(Place),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub share: String,
    /// Below the share's root.
    pub path: ByteBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Mounting {
    /// The thread that waits. The mount is for its namespace.
    pub thread: i32,
    pub place: Place,
    /// The number of the directory to cover, which may have been moved meanwhile.
    pub inode: u64,
    pub directory: String,
    /// The entry of [`INSTALLS_SHARE`] that lies below it.
    pub lower: Option<String>,
}

/// A hostile guest can lie in any of these, and so confuse only its own directories.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Done(u64),
    /// The disk has this directory now, with what the file server had held of it.
    Filled(String),
    /// A program works inside it, so the file server must go on serving it.
    InUse(String),
    Changed(String),
    /// It is empty, and about to be removed or replaced.
    Empty(String),
    /// This thread is about to move it to another directory, and must not have it mounted again first.
    Moving(String, i32),
    Deleted(String),
}
