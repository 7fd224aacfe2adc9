//! Tells the guest what the host did to shared files.
//!
//! FUSE cannot notify a guest's file watchers of such a change. So PID 1 repeats the change, under one of the group ids
//! below, and the file server answers as if it had been carried out. The guest's kernel then raises the events and
//! updates its caches by itself. Those groups can change nothing.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The group id under which PID 1 repeats a removal. The file server shows it the name as still there.
pub const REMOVING_GROUP: u32 = 0xffff_ff01;
/// The group id under which PID 1 repeats a creation. The file server shows it the name as not there yet.
pub const CREATING_GROUP: u32 = 0xffff_ff02;
/// The group id under which PID 1 repeats every other [`Action`].
pub const WRITING_GROUP: u32 = 0xffff_ff03;

/// The host's changes to shared files since the last such message.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Edits {
    pub edits: Vec<Edit>,
    /// Whether the guest's caches may have more that is out of date than `edits` lists.
    pub is_stale: bool,
    /// Whether this answers a request to catch up, so that no change that the host has made so far is still to come.
    pub is_answer: bool,
    /// Whether a package manager's store, which is a lower layer of the root, shows more files than it did.
    pub are_stores_stale: bool,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && !self.is_stale && !self.are_stores_stale
    }
}

/// One change that the host made to the entry `name` of a shared directory.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub share: String,
    /// The directory, relative to the share's root.
    pub directory: ByteBuf,
    pub name: ByteBuf,
    pub action: Action,
}

/// What the host did to a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Removed {
        is_directory: bool,
    },
    Created {
        mode: u32,
    },
    Written,
    /// The file's attributes changed, but not its content.
    Touched,
    /// The guest may have missed a change of the file. It looks the name up again, and raises no event.
    Outdated,
}
