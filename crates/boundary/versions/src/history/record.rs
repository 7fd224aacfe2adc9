//! What a step's log holds. The order of each enum's variants is part of the stored format.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::space::Bin;
use crate::version::Version;

/// A segment is a path's changes from a `Before` or `Begin` to the last `After` or `End` that follows.
#[derive(Serialize, Deserialize)]
pub enum Record {
    /// The bytes of this and the next are in the step's store, under their digest.
    Before(OsString, Version),
    After(OsString, Version),
    /// `time` is in microseconds, and orders the changes of steps that overlap.
    Begin {
        path: OsString,
        version: Version,
        bytes: Bytes,
        time: u64,
    },
    /// How the path was left for now.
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
    /// It has none, or they were not kept.
    #[default]
    Nowhere,
    /// They are those of the segment's other end, since only metadata changed.
    Unchanged,
    /// The file itself, which lost its last name in the project.
    Link(KeptFile),
    Copy(KeptFile),
    /// They are those of the other end, but for the overwritten ranges, which are at the same
    /// offsets in this sparse file.
    Ranges(KeptFile),
    /// A link's target.
    Inline(Vec<u8>),
    /// A whole file that another step keeps, by its path below the directory of steps.
    Borrowed(OsString),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptFile {
    pub bin: Bin,
    pub number: u64,
}

impl KeptFile {
    /// Below its step's directory.
    pub fn path(self) -> PathBuf {
        [self.bin.name(), &self.number.to_string()].iter().collect()
    }
}
