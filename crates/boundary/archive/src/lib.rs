//! Reads and writes tar streams, with owners, links and extended attributes.
//!
//! The streams that it reads are hostile, and only [`tree`] touches a file system. `image`, `sandbox`
//! and the guest's PID 1 call it.
#![forbid(unsafe_code)]

mod read;
#[cfg(test)]
mod tests;
pub mod tree;
mod write;

pub use read::read;
pub use write::Writer;

const XATTR_PREFIX: &str = "SCHILY.xattr.";

/// The metadata of one entry of a tar.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub path: Vec<u8>,
    pub kind: Kind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The time of modification, in seconds since the epoch.
    pub modified: u32,
    pub xattrs: Vec<(String, Vec<u8>)>,
}

/// The type of a member. A link has its target, and a device its major and minor numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Directory,
    /// A regular file, with its size.
    File(u64),
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Fifo,
    CharacterDevice(u32, u32),
    BlockDevice(u32, u32),
}

impl Member {
    /// A member that root owns and all can read.
    pub fn new(path: impl Into<Vec<u8>>, kind: Kind) -> Member {
        Member { path: path.into(), kind, mode: 0o755, ..Member::default() }
    }
}
