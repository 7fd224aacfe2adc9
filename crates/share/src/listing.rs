//! One batch of a directory's entries.

use std::ffi::CString;
use std::fs::File;
use std::io;

use virtiofsd::filesystem::{DirEntry, DirectoryIterator};
use virtiofsd::read_dir::ReadDir;

use crate::host::Status;
use crate::nodes::{NodeId, Nodes};
use crate::share::Standing;

const MAX_BATCH: usize = 1 << 20;

#[derive(Default)]
pub struct Listing {
    entries: Vec<Listed>,
    next: usize,
}

struct Listed {
    inode: u64,
    offset: u64,
    kind: u32,
    name: CString,
}

impl Listing {
    pub fn read(
        nodes: &Nodes,
        id: NodeId,
        directory: &File,
        offset: u64,
        size: u32,
    ) -> io::Result<Listing> {
        let share = nodes.share_of(id)?;
        let device = Status::of(directory)?.inode().0;
        let buffer = vec![0; (size as usize).min(MAX_BATCH)];
        let mut batch = ReadDir::new(directory, offset, buffer)?;
        let mut entries = Vec::new();
        while let Some(entry) = batch.next() {
            // A mount point is listed under the inode that it covers, so ask about each directory.
            let may_be_hidden = matches!(entry.type_ as u8, libc::DT_DIR | libc::DT_UNKNOWN)
                && !matches!(entry.name.to_bytes(), b"." | b"..");
            if may_be_hidden && Status::at(directory, entry.name).is_ok_and(|s| share.hides(&s))
                || nodes.standing(id, entry.name)? == Standing::Hidden
            {
                continue;
            }
            let inode = share.guest_inode((device, entry.ino));
            let name = entry.name.to_owned();
            entries.push(Listed { inode, offset: entry.offset, kind: entry.type_, name });
        }
        Ok(Listing { entries, next: 0 })
    }
}

impl DirectoryIterator for Listing {
    fn next(&mut self) -> Option<DirEntry<'_>> {
        let entry = self.entries.get(self.next)?;
        self.next += 1;
        Some(DirEntry {
            ino: entry.inode,
            offset: entry.offset,
            type_: entry.kind,
            name: &entry.name,
        })
    }
}
