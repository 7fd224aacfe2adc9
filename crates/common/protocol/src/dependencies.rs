//! Dependency directories: what the file server orders PID 1 to do with them, and what PID 1 reports.
//!
//! The file server owns their names, and serves each as an empty directory. When a program first
//! touches one, the server holds that request, and has PID 1 mount the guest's disk there.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The group id that PID 1 takes while it mounts. The file server shows this group the empty directory, and orders no
/// further mount for it.
pub const MOUNTING_GROUP: u32 = 0xffff_ff04;
/// The group id for which the file server says that the name does not exist, so that the guest's kernel drops every
/// mount there. This group can change nothing.
pub const DETACHING_GROUP: u32 = 0xffff_ff05;

/// The entry of the device's root that holds the snapshots of the host's installs.
pub const INSTALLS_SHARE: &str = "installs";
/// PID 1 reports to the file server by setting this attribute of [`INSTALLS_SHARE`] to a framed [`Report`].
pub const REPORT_ATTRIBUTE: &str = "user.brig.report";

/// What PID 1 is told at boot about dependency directories.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dependencies {
    /// The file names, such as `node_modules`, of the directories that can be mounts.
    pub names: Vec<String>,
    /// The names inside an install whose changes do not make it the guest's own.
    pub ignored: Vec<String>,
    /// The directories that must exist, since a `--guest-dir` lies in them.
    pub parents: Vec<String>,
}

/// A task that the file server gives PID 1.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    /// PID 1 answers with [`Report::Done`] and this number.
    pub ticket: u64,
    pub task: Task,
}

/// What PID 1 is to do with a dependency directory. Each `String` here names a directory of the guest's disk.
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

/// A path in a share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub share: String,
    /// The path, relative to the share's root.
    pub path: ByteBuf,
}

/// An order to mount a directory of the guest's disk over a dependency directory.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mounting {
    /// The guest thread whose request is held. The mount is made in its mount namespace.
    pub thread: i32,
    pub place: Place,
    /// The inode number of the directory to mount over, which may have been moved meanwhile.
    pub inode: u64,
    /// The name of the directory of the guest's disk to mount.
    pub directory: String,
    /// The entry of [`INSTALLS_SHARE`] that is the overlay's lower layer, if the directory starts from an install.
    pub lower: Option<String>,
}

/// What PID 1 tells the file server. Each `String` names a directory of the guest's disk. A hostile guest can lie in
/// any of these, but that confuses only its own directories.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The [`Order`] with this ticket is finished.
    Done(u64),
    /// The guest's disk has this directory now, filled with what the file server had held of it.
    Filled(String),
    /// A program is working inside this directory, so the file server must go on serving it.
    InUse(String),
    /// The guest has changed this install.
    Changed(String),
    /// This directory is empty, and about to be removed or replaced.
    Empty(String),
    /// This thread is about to move the directory elsewhere, and must not have it mounted again first.
    Moving(String, i32),
    /// This directory has been deleted from the guest's disk.
    Deleted(String),
}
