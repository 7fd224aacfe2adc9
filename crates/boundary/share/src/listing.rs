//! One batch of a directory's entries.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;
use virtiofsd::filesystem::{DirEntry, DirectoryIterator};
use virtiofsd::read_dir::ReadDir;

use crate::hiding::Visibility;
use crate::host::Status;
use crate::nodes::{NodeId, Nodes};

const SMALLEST_ENTRY: usize = 32;
const MAX_BATCH: usize = 1 << 20;

#[derive(Default)]
pub struct Listing {
    entries: Vec<Listed>,
    next: usize,
}

#[derive(Clone)]
struct Listed {
    inode: u64,
    offset: u64,
    kind: u32,
    name: CString,
}

impl Listing {
    /// Reads the next entries. It goes on past a batch that is all hidden, which would pass for the
    /// directory's end.
    pub fn read(
        nodes: &Nodes,
        id: NodeId,
        directory: &File,
        mut offset: u64,
        size: u32,
    ) -> io::Result<Listing> {
        loop {
            match Listing::read_batch(nodes, id, directory, offset, size)? {
                (listing, Some(reached)) if listing.entries.is_empty() => offset = reached,
                (listing, _) => return Ok(listing),
            }
        }
    }

    fn read_batch(
        nodes: &Nodes,
        id: NodeId,
        directory: &File,
        offset: u64,
        size: u32,
    ) -> io::Result<(Listing, Option<u64>)> {
        let share = nodes.share_of(id)?;
        let device = Status::of(directory)?.inode().0;
        let buffer = vec![0; (size as usize).min(MAX_BATCH)];
        let mut batch = ReadDir::new(directory, offset, buffer)?;
        let mut entries = Vec::new();
        let mut reached = None;
        while let Some(entry) = batch.next() {
            reached = Some(entry.offset);
            // A mount point is listed under the inode that it covers, so ask about each directory.
            let is_dots = matches!(entry.name.to_bytes(), b"." | b"..");
            let may_be_hidden = !is_dots
                && (share.only_public
                    || matches!(entry.type_ as u8, libc::DT_DIR | libc::DT_UNKNOWN));
            let status = may_be_hidden.then(|| Status::at(directory, entry.name).ok()).flatten();
            if status.is_some_and(|status| share.hides(&status))
                || !is_dots
                    && nodes.visibility(
                        id,
                        entry.name,
                        status.is_some_and(|status| status.kind().is_dir()),
                    )? == Visibility::Hidden
            {
                continue;
            }
            let inode = share.guest_inode((device, entry.ino));
            let name = entry.name.to_owned();
            entries.push(Listed { inode, offset: entry.offset, kind: entry.type_, name });
        }
        Ok((Listing { entries, next: 0 }, reached))
    }
}

/// A directory of a composed share, whole.
pub struct Snapshot(Vec<Listed>);

impl Snapshot {
    pub fn take(nodes: &Nodes, id: NodeId) -> io::Result<Snapshot> {
        let share = nodes.share_of(id)?;
        let path = nodes.path_of(id)?;
        let directory = |id: NodeId| -> io::Result<u64> {
            let stable = nodes.get(id)?.identity.and_then(|identity| identity.stable_inode());
            Ok(stable.unwrap_or(share.guest_inode(nodes.open_path(id)?.1.inode())))
        };
        let mut entries = Vec::new();
        let mut add = |name: CString, inode: u64, kind: FileType| {
            entries.push(Listed {
                inode,
                offset: entries.len() as u64 + 1,
                kind: kind.as_raw_mode() >> 12,
                name,
            });
        };
        add(c".".into(), directory(id)?, FileType::Directory);
        add(c"..".into(), directory(nodes.get(id)?.parent().unwrap_or(id))?, FileType::Directory);
        for name in share.list(&path)? {
            // The host may have removed it since.
            let Ok(status) = share.open_path(&path.join(&name)).and_then(Status::of) else {
                continue;
            };
            let name = CString::new(name.as_bytes())?;
            let kind = status.kind();
            if nodes.visibility(id, &name, kind.is_dir())? != Visibility::Hidden
                && !share.hides(&status)
            {
                let stable = status
                    .identity()
                    .in_layer(id, &name)
                    .stable_inode()
                    .filter(|_| share.layer.is_some());
                add(name, stable.unwrap_or(share.guest_inode(status.inode())), kind);
            }
        }
        Ok(Snapshot(entries))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn batch(&self, offset: u64, size: u32) -> Listing {
        let entries = self.0.iter().skip(offset as usize).take(size as usize / SMALLEST_ENTRY + 1);
        Listing { entries: entries.cloned().collect(), next: 0 }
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
