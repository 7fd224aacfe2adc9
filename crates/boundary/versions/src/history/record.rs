//! What a step's log holds. The order of each enum's variants is part of the stored format.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::space::Bin;
use crate::version::Version;

/// One record of a step's log. A segment is a path's changes from a `Before` or `Begin` to the last
/// `After` or `End` that follows.
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// Begins a segment. The bytes of its version, and of an `After`'s, are in the step's store under their digest.
    Before(OsString, Version),
    After(OsString, Version),
    /// Begins a segment, and says where the version's bytes are. `time` is in microseconds, and orders
    /// the changes of steps that overlap.
    Begin {
        path: OsString,
        version: Version,
        bytes: Bytes,
        time: u64,
    },
    /// Says how the path was left. A later `End` of the segment replaces it.
    End(OsString, Version, Bytes),
    /// These bytes are about to change, and the segment's [`Bytes::Ranges`] have them.
    Overwritten(OsString, Range<u64>),
    /// The path is being written again, so its last `End` no longer holds.
    Reopened(OsString),
    /// A file or a whole directory is about to get a name that is free.
    Moved {
        from: OsString,
        to: OsString,
        inode: u64,
        time: u64,
    },
    /// The last `Moved` failed.
    NotMoved,
}

/// Where a version's bytes are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Bytes {
    /// The version has no bytes, or they were not kept.
    #[default]
    Nowhere,
    /// The bytes are those of the segment's other end, since only metadata changed.
    Unchanged,
    /// A hard link to the file itself, which lost its last name in the project.
    Link(KeptFile),
    Copy(KeptFile),
    /// The bytes are those of the segment's other end, except for the overwritten ranges, which are at
    /// the same offsets in this sparse file.
    Ranges(KeptFile),
    /// The target of a symbolic link.
    Inline(Vec<u8>),
    /// A whole file that another step keeps, by its path below the directory of steps.
    Borrowed(OsString),
}

/// The name of a file that a step keeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptFile {
    pub bin: Bin,
    pub number: u64,
}

impl KeptFile {
    /// The file's path below its step's directory.
    pub fn path(self) -> PathBuf {
        [self.bin.name(), &self.number.to_string()].iter().collect()
    }
}
