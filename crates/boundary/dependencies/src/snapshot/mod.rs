//! One of the host's installs, as it was at one moment.
//!
//! The guest has it as the lower layer of an overlay, which needs a tree that never changes. So its names and metadata
//! are read once and served from memory, and [`contents`] makes sure that no later bytes are served.

mod contents;
mod stored;

use std::ffi::{CStr, CString, OsStr};
use std::io::{self, Result};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brig_versions::directory;
use brig_versions::state::find;
use brig_versions::version::Stamp;
use rustix::fs::{AtFlags, Stat};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::contents::{Descriptors, Snapshot};
use crate::table::Fingerprint;

pub const MAX_FILES: usize = 2_000_000;
/// A tree that has changed this recently may be in the midst of an install.
pub const QUIET: Duration = Duration::from_millis(250);

/// One file, directory or link of a [`Listing`].
#[derive(Serialize, Deserialize)]
pub struct Node {
    pub name: CString,
    /// The index of its directory in the listing.
    pub parent: u32,
    pub stamp: Stamp,
    /// The indexes of a directory's entries in the listing. They are sorted by name.
    pub children: Range<u32>,
    /// Where a link leads.
    pub target: Option<CString>,
    /// Whether a rule that came after the scan hides it from the guest.
    #[serde(skip)]
    pub is_hidden: bool,
}

/// Every file of a tree, with its metadata. The first node is the tree's top directory.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub nodes: Vec<Node>,
    pub fingerprint: Fingerprint,
    /// Whether the tree had changed within [`QUIET`] of the scan, so that an install may still be going on.
    #[serde(skip)]
    pub is_settling: bool,
}

/// The callbacks of [`Listing::scan`].
pub struct Scan<'a> {
    /// Says which files to leave out of the listing.
    pub is_hidden: &'a dyn Fn(&Path, &Stat) -> bool,
    /// Says which names to leave out of the fingerprint, with all that is below them. They are still listed.
    pub is_ignored: &'a dyn Fn(&OsStr) -> bool,
    /// Is called with each directory that is part of the fingerprint, before that is read.
    pub on_directory: &'a mut dyn FnMut(&OwnedFd),
}

/// Returns one file's part of a fingerprint. The time of change is left out, since a new hard link from a store sets
/// it.
pub fn fingerprint_of(stamp: &Stamp) -> Fingerprint {
    let Stamp { inode, size, mode, modified, .. } = *stamp;
    let numbers = [inode, size, mode.into(), modified.0 as u64, modified.1.into()];
    Sha256::digest(numbers.map(u64::to_le_bytes).as_flattened()).into()
}

impl Node {
    fn new(name: CString, parent: usize, stamp: Stamp) -> Node {
        Node { name, parent: parent as u32, stamp, children: 0..0, target: None, is_hidden: false }
    }

    fn file_name(&self) -> &OsStr {
        OsStr::from_bytes(self.name.to_bytes())
    }
}

impl Listing {
    /// Returns the listing of an empty directory, which stands in for an install that is lost.
    pub fn empty() -> Listing {
        let top = Node::new(CString::default(), 0, Stamp { mode: 0o040_755, ..Stamp::default() });
        Listing { nodes: vec![top], fingerprint: Fingerprint::default(), is_settling: false }
    }

    /// Reads the names and metadata of the tree at `top`. Fails if it has more than [`MAX_FILES`] files.
    pub fn scan(top: &OwnedFd, scan: Scan<'_>) -> Result<Listing> {
        let began = SystemTime::now();
        let mut hasher = Sha256::new();
        let mut listing = Listing {
            nodes: vec![Node::new(CString::default(), 0, Stamp::of(top)?)],
            ..Listing::empty()
        };
        let mut counts = vec![true];
        let mut changes = SystemTime::UNIX_EPOCH;
        for at in 0.. {
            let Some(node) = listing.nodes.get(at) else { break };
            if counts[at] && node.stamp.changed_time() < began + Duration::from_secs(60) {
                changes = changes.max(node.stamp.changed_time());
            }
            if !node.stamp.kind().is_dir() {
                continue;
            }
            let path = listing.path(at);
            let first = listing.nodes.len() as u32;
            // A directory that the user cannot read is listed as empty, as is one that has just gone.
            let Ok(Some(parent)) = find(top, &path) else { continue };
            counts[at].then(|| (scan.on_directory)(&parent));
            for name in directory::list(&parent).unwrap_or_default().into_keys() {
                let Ok(status) = rustix::fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW)
                else {
                    continue;
                };
                let inner = path.join(&name);
                let stamp = Stamp::from(&status);
                let kind = stamp.kind();
                if !(kind.is_file() || kind.is_dir() || kind.is_symlink())
                    || (scan.is_hidden)(&inner, &status)
                {
                    continue;
                }
                let is_counted = counts[at] && !(scan.is_ignored)(&name);
                if is_counted {
                    hasher.update(inner.as_os_str().as_bytes());
                    hasher.update([0]);
                    hasher.update(if kind.is_dir() {
                        Fingerprint::default()
                    } else {
                        fingerprint_of(&stamp)
                    });
                }
                let target = kind
                    .is_symlink()
                    .then(|| rustix::fs::readlinkat(&parent, &name, Vec::new()).ok());
                let node = Node::new(CString::new(name.as_bytes())?, at, stamp);
                listing.nodes.push(Node { target: target.flatten(), ..node });
                counts.push(is_counted);
            }
            if listing.nodes.len() > MAX_FILES {
                return Err(io::Error::other(format!("it has more than {MAX_FILES} files")));
            }
            listing.nodes[at].children = first..listing.nodes.len() as u32;
        }
        listing.nodes.shrink_to_fit();
        Ok(Listing {
            fingerprint: hasher.finalize().into(),
            is_settling: changes + QUIET > began,
            ..listing
        })
    }

    /// Returns the path of the node `at`, relative to the top.
    pub fn path(&self, at: usize) -> PathBuf {
        let upward = std::iter::successors(Some(at), |at| Some(self.nodes[*at].parent as usize));
        let mut names =
            Vec::from_iter(upward.take_while(|at| *at > 0).map(|at| self.nodes[at].file_name()));
        names.reverse();
        names.into_iter().collect()
    }

    pub fn children(&self, at: usize) -> Range<usize> {
        self.nodes
            .get(at)
            .map_or(0..0, |node| node.children.start as usize..node.children.end as usize)
    }

    /// Returns the index of the entry `name` in the directory `parent`, unless it is hidden.
    pub fn find(&self, parent: usize, name: &CStr) -> Option<usize> {
        let children = self.children(parent);
        let found =
            self.nodes[children.clone()].binary_search_by(|node| node.name.as_c_str().cmp(name));
        Some(children.start + found.ok()?).filter(|at| !self.nodes[*at].is_hidden)
    }

    /// Whether each index leads to a node, and no walk upward is endless. A stored listing may be damaged.
    fn is_sound(&self) -> bool {
        let is_sound = |(at, node): (usize, &Node)| {
            (at == 0 || (node.parent as usize) < at)
                && node.children.start <= node.children.end
                && node.children.end as usize <= self.nodes.len()
        };
        !self.nodes.is_empty() && self.nodes.iter().enumerate().all(is_sound)
    }
}
