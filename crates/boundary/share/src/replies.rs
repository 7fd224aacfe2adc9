//! The parts of a reply that the tree and the snapshots of installs both need, and that the decoder lacks.

use std::ffi::CStr;
use std::io::Result;
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::Attr;
use fuse_backend_rs::api::filesystem::{Context, DirEntry, Entry, FileSystem, OpenOptions};

/// `FOPEN_NOFLUSH` of FUSE 7.35, which spares the guest's kernel work at each `close`.
#[allow(unsafe_code)]
// SAFETY: the bits are only sent to the guest, and a kernel ignores those that it does not know.
pub const NO_FLUSH: OpenOptions = unsafe { OpenOptions::from_bits_unchecked(1 << 5) };

/// Adds a name to a `readdir` reply. It returns 0 when the reply is full.
pub type AddName<'a> = &'a mut dyn FnMut(DirEntry<'_>) -> Result<usize>;
/// Adds a name and its attributes to a `readdirplus` reply. It returns 0 when the reply is full.
pub type AddEntry<'a> = &'a mut dyn FnMut(DirEntry<'_>, Entry) -> Result<usize>;

/// One name of a directory.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub inode: u64,
    /// Where the listing goes on after this name.
    pub offset: u64,
    /// The file's type, as a `DT_` constant.
    pub kind: u32,
    pub name: &'a CStr,
}

impl<'a> From<Listed<'a>> for DirEntry<'a> {
    fn from(Listed { inode, offset, kind, name }: Listed<'a>) -> DirEntry<'a> {
        DirEntry { ino: inode, offset, type_: kind, name: name.to_bytes() }
    }
}

/// The answer to a lookup. The guest caches the name and its attributes for `timeout`. Node 0 says that the name is missing.
pub fn entry(node: u64, attr: Attr, timeout: Duration) -> Entry {
    Entry {
        inode: node,
        generation: 0,
        attr: attr.into(),
        attr_flags: attr.flags,
        attr_timeout: timeout,
        entry_timeout: timeout,
    }
}

/// Answers `readdir` with as many of `names` as fit.
pub fn add_names<'a>(names: impl Iterator<Item = Listed<'a>>, add: AddName<'_>) -> Result<()> {
    for listed in names {
        if add(listed.into())? == 0 {
            break;
        }
    }
    Ok(())
}

/// Answers `readdirplus`, which also counts as a lookup of each name that it returns.
pub fn add_entries<'a>(
    files: &impl FileSystem<Inode = u64>,
    (context, directory): (&Context, u64),
    names: impl Iterator<Item = Listed<'a>>,
    add: AddEntry<'_>,
) -> Result<()> {
    for (position, listed) in names.enumerate() {
        let found = match listed.name.to_bytes() {
            b"." | b".." => Ok(Entry::default()),
            _ => files.lookup(context, directory, listed.name),
        };
        let added = found.and_then(|entry| {
            let added = add(listed.into(), entry);
            if !matches!(added, Ok(1..)) {
                // The guest never hears of this lookup, so it would never forget it.
                files.forget(context, entry.inode, 1);
            }
            added
        });
        match added {
            Ok(1..) => {}
            Err(error) if position == 0 => return Err(error),
            // An error now would hide the lookups so far from the guest. It meets the error when it asks for more.
            _ => break,
        }
    }
    Ok(())
}
