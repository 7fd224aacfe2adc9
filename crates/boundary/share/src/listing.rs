//! One batch of a directory's entries.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{FileType, RawDir, SeekFrom};

use crate::hiding::Visibility;
use crate::host::Status;
use crate::nodes::{NodeId, Nodes};
use crate::replies::Listed;

const SMALLEST_ENTRY: usize = 32;
const MAX_BATCH: usize = 1 << 20;

pub struct Listing(Vec<Stored>);

/// A `Listed` that owns its name.
#[derive(Clone)]
struct Stored {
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
                (listing, Some(reached)) if listing.0.is_empty() => offset = reached,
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
        let mut buffer = Vec::with_capacity((size as usize).min(MAX_BATCH));
        rustix::fs::seek(directory, SeekFrom::Start(offset))?;
        let mut batch = RawDir::new(directory, buffer.spare_capacity_mut());
        let mut entries = Vec::new();
        let mut reached = None;
        // `RawDir` would refill its buffer, and the reply has room for one bufferful at most.
        while reached.is_none() || !batch.is_buffer_empty() {
            let Some(entry) = batch.next().transpose()? else { break };
            let offset = entry.next_entry_cookie();
            reached = Some(offset);
            let name = entry.file_name();
            // A mount point is listed under the inode that it covers, so ask about each directory.
            let is_dots = matches!(name.to_bytes(), b"." | b"..");
            let may_be_hidden = !is_dots
                && (share.only_public
                    || matches!(entry.file_type(), FileType::Directory | FileType::Unknown));
            let status = may_be_hidden.then(|| Status::at(directory, name).ok()).flatten();
            if status.is_some_and(|status| share.hides(&status))
                || !is_dots
                    && nodes.visibility(
                        id,
                        name,
                        status.is_some_and(|status| status.kind().is_dir()),
                    )? == Visibility::Hidden
            {
                continue;
            }
            let inode = share.guest_inode((device, entry.ino()));
            entries.push(Stored {
                inode,
                offset,
                kind: listed_kind(entry.file_type()),
                name: name.to_owned(),
            });
        }
        Ok((Listing(entries), reached))
    }

    pub fn names(&self) -> impl Iterator<Item = Listed<'_>> {
        self.0.iter().map(|&Stored { inode, offset, kind, ref name }| Listed {
            inode,
            offset,
            kind,
            name,
        })
    }
}

/// The `DT_` constant for a type of file.
fn listed_kind(kind: FileType) -> u32 {
    match kind {
        FileType::Unknown => libc::DT_UNKNOWN.into(),
        _ => kind.as_raw_mode() >> 12,
    }
}

/// A directory of a composed share, whole.
pub struct Snapshot(Vec<Stored>);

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
            entries.push(Stored {
                inode,
                offset: entries.len() as u64 + 1,
                kind: listed_kind(kind),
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
        Listing(entries.cloned().collect())
    }
}
