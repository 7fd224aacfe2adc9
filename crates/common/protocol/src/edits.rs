//! What the host did to shared files.
//!
//! FUSE cannot tell a guest's watchers of that. So PID 1 does the same thing again, as one of the
//! groups below, and the file server answers as if it had been done. The guest's kernel then raises
//! the events and mends its caches by itself. Those groups can change nothing.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The group of a repeated removal, which finds the name still there.
pub const REMOVING_GROUP: u32 = 0xffff_ff01;
/// The group of a repeated creation, which finds the name not there yet.
pub const CREATING_GROUP: u32 = 0xffff_ff02;
pub const WRITING_GROUP: u32 = 0xffff_ff03;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Edits {
    pub edits: Vec<Edit>,
    /// The guest may hold more that is out of date than `edits` mends.
    pub is_stale: bool,
    /// Nothing that the host has done up to now is still to come.
    pub is_answer: bool,
    /// A package manager's store, which lies below the root, shows more than it did.
    pub are_stores_stale: bool,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && !self.is_stale && !self.are_stores_stale
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub share: String,
    /// Below the share's root.
    pub directory: ByteBuf,
    pub name: ByteBuf,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Removed {
        is_directory: bool,
    },
    Created {
        mode: u32,
    },
    Written,
    Touched,
    /// The guest may have missed a change of it. It looks the name up again, and raises no event.
    Outdated,
}
