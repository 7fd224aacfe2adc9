//! The snapshots of the host's installs, which are the lower layers of the guest's overlays.
//!
//! A node's number is made of the top bit, its snapshot's slot and its index in that snapshot's listing, so no
//! table of nodes is needed.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::Result;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brig_base::sync::locked;
use brig_dependencies::snapshot::Snapshot;
use fuse_backend_rs::abi::fuse_abi::{ATTR_SUBMOUNT, Attr};
use fuse_backend_rs::api::filesystem::Entry;
use rustix::io::Errno;

use crate::replies::{self, Listed};

/// The node of the directory that has each snapshot under its slot's number. Every node from this number on is
/// served here.
pub const ROOT: u64 = 1 << 63;
/// The largest read that is served. It is far above what a kernel asks for at once.
const MAX_READ: u32 = 16 << 20;
const FOR_GOOD: Duration = Duration::from_secs(365 * 24 * 3600);

struct Slot {
    /// The object that the snapshot is for. It is `None` once the snapshot is retired, and the slot then lasts
    /// until its last file is closed.
    object: Option<String>,
    snapshot: Arc<Snapshot>,
    open: u64,
}

/// The snapshots that are being served, each in a numbered slot.
#[derive(Default)]
pub struct Installs {
    /// The slots by number, and the last number that was given out.
    slots: Mutex<(HashMap<u32, Slot>, u32)>,
}

fn split(node: u64) -> (u32, usize) {
    (((node & !ROOT) >> 32) as u32, node as u32 as usize)
}

fn beside(node: u64, at: usize) -> u64 {
    node >> 32 << 32 | at as u64
}

impl Installs {
    /// Starts serving `snapshot` for `object`, and returns the number of its slot.
    pub fn add(&self, object: &str, snapshot: Arc<Snapshot>) -> u32 {
        let (slots, last) = &mut *locked(&self.slots);
        *last += 1;
        slots.insert(*last, Slot { object: Some(object.into()), snapshot, open: 0 });
        *last
    }

    pub fn slot_of(&self, object: &str) -> Option<u32> {
        let slots = &locked(&self.slots).0;
        slots
            .iter()
            .find(|(_, slot)| slot.object.as_deref() == Some(object))
            .map(|(number, _)| *number)
    }

    /// Serves `snapshot` in place of the object's present one. Both must have the same listing, since the guest's
    /// nodes are indexes into it.
    pub fn replace(&self, object: &str, snapshot: Arc<Snapshot>) {
        let slots = &mut locked(&self.slots).0;
        slots
            .values_mut()
            .filter(|slot| slot.object.as_deref() == Some(object))
            .for_each(|slot| slot.snapshot = snapshot.clone());
    }

    /// The snapshots that have not been written to disk, each with its object.
    pub fn unstored(&self) -> Vec<(String, Arc<Snapshot>)> {
        let slots = &locked(&self.slots).0;
        let unstored = slots.values().filter(|slot| !slot.snapshot.is_stored());
        unstored.filter_map(|slot| Some((slot.object.clone()?, slot.snapshot.clone()))).collect()
    }

    /// Stops serving the snapshot of each object that `is_gone`, once the guest has closed its files.
    pub fn retire(&self, is_gone: impl Fn(&str) -> bool) {
        locked(&self.slots).0.retain(|_, slot| {
            slot.object.take_if(|object| is_gone(object));
            slot.object.is_some() || slot.open > 0
        });
    }

    /// Counts an open (`change` is 1) or a release (-1) in the node's snapshot, and drops a retired snapshot at its
    /// last release.
    pub fn count_open(&self, node: u64, change: i64) -> Result<()> {
        let slots = &mut locked(&self.slots).0;
        let slot = slots.get_mut(&split(node).0).ok_or(Errno::STALE)?;
        slot.open = slot.open.saturating_add_signed(change);
        (slot.object.is_none() && slot.open == 0).then(|| slots.remove(&split(node).0));
        Ok(())
    }

    /// The snapshot of a node, and the node's index in its listing. The number is checked, since the guest may have
    /// made it up.
    pub fn find(&self, node: u64) -> Result<(Arc<Snapshot>, usize)> {
        let (slot, at) = split(node);
        let snapshot = locked(&self.slots).0.get(&slot).ok_or(Errno::STALE)?.snapshot.clone();
        let is_visible = snapshot.listing.nodes.get(at).is_some_and(|node| !node.is_hidden);
        if is_visible { Ok((snapshot, at)) } else { Err(Errno::STALE.into()) }
    }

    /// Reads no further than the file's end, since in a pack another file's bytes follow.
    pub fn read(&self, node: u64, offset: u64, size: u32) -> Result<Vec<u8>> {
        let (snapshot, at) = self.find(node)?;
        if size > MAX_READ {
            return Err(Errno::INVAL.into());
        }
        let mut bytes = vec![
            0;
            snapshot.listing.nodes[at].stamp.size.saturating_sub(offset).min(size.into())
                as usize
        ];
        (!bytes.is_empty())
            .then(|| {
                snapshot.read(at, |file, start| file.read_exact_at(&mut bytes, start + offset))
            })
            .transpose()?;
        Ok(bytes)
    }

    pub fn lookup(&self, parent: u64, name: &CStr) -> Result<Entry> {
        if parent == ROOT {
            let slot =
                name.to_str().ok().and_then(|name| name.parse::<u32>().ok()).ok_or(Errno::NOENT)?;
            return self.entry(ROOT | u64::from(slot) << 32);
        }
        let (snapshot, at) = self.find(parent)?;
        match snapshot.listing.find(at, name) {
            Some(found) => self.entry(beside(parent, found)),
            None => self.entry(parent).map(|entry| Entry { inode: 0, ..entry }),
        }
    }

    /// The reply to a lookup of the node, with its attributes.
    pub fn entry(&self, node: u64) -> Result<Entry> {
        let mut attr =
            Attr { ino: node & !ROOT | 1 << 62, nlink: 1, blksize: 4096, ..Attr::default() };
        if node == ROOT {
            // As a submount, this directory has its own superblock, and so keeps its cache when the project's is
            // dropped.
            (attr.mode, attr.flags) = (libc::S_IFDIR | 0o555, ATTR_SUBMOUNT);
        } else {
            let (snapshot, at) = self.find(node)?;
            let stamp = snapshot.listing.nodes[at].stamp;
            (attr.mode, attr.size, attr.blocks) =
                (stamp.mode & !0o6000, stamp.size, stamp.size.div_ceil(512));
            (attr.mtime, attr.mtimensec) = (stamp.modified.0 as u64, stamp.modified.1);
            (attr.ctime, attr.ctimensec) = (stamp.changed.0 as u64, stamp.changed.1);
            (attr.atime, attr.atimensec) = (attr.mtime, attr.mtimensec);
        }
        Ok(replies::entry(node, attr, FOR_GOOD))
    }
}

/// The names of one of `snapshot`'s directories, from `offset` on. The first two are `.` and `..`.
pub fn names(snapshot: &Snapshot, directory: u64, offset: u64) -> impl Iterator<Item = Listed<'_>> {
    let nodes = &snapshot.listing.nodes;
    let itself = split(directory).1;
    let children = snapshot.listing.children(itself);
    (offset..children.len() as u64 + 2).filter_map(move |position| {
        let (at, name) = match position {
            0 => (itself, c"."),
            1 => (nodes[itself].parent as usize, c".."),
            _ => {
                let at = children.start + position as usize - 2;
                (!nodes[at].is_hidden).then_some((at, &*nodes[at].name))?
            }
        };
        let inode = beside(directory, at) & !ROOT | 1 << 62;
        Some(Listed { inode, offset: position + 1, kind: nodes[at].stamp.mode >> 12, name })
    })
}
