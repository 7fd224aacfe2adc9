//! What the undo of a repository works from: its files as they are now, by the paths that they will
//! have afterwards, and the plan so far.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_versions::content::Content;
use brig_versions::directory::{Listed, list_at};
use brig_versions::state::find;
use brig_versions::version::{Stamp, Version};

use crate::change::Change;
use crate::history::Layout;

/// The edits of git's own files but for its objects, by path.
pub type Edits = BTreeMap<PathBuf, Change>;

/// Reads a tree's files as they are, by the paths that they will have once the renames are taken back.
pub struct CurrentTree<'a> {
    pub tree: &'a Arc<OwnedFd>,
    pub layout: &'a Layout,
}

impl CurrentTree<'_> {
    /// The file that will be at `path`. What cannot be read counts as absent.
    pub fn content(&self, path: &Path) -> Content {
        self.layout
            .locate(path)
            .and_then(|place| Content::at(self.tree, &place).ok())
            .unwrap_or_default()
    }

    pub fn text(&self, path: &Path) -> String {
        text(&self.content(path))
    }

    pub fn find(&self, path: &Path) -> Option<OwnedFd> {
        find(self.tree, &self.layout.locate(path)?).ok()?
    }

    pub fn list(&self, path: &Path) -> Listed {
        self.layout
            .locate(path)
            .and_then(|place| list_at(self.tree, &place).ok())
            .unwrap_or_default()
    }
}

/// The trimmed text of `content`. It is empty if there is none, or it cannot be read.
pub fn text(content: &Content) -> String {
    String::from_utf8_lossy(&content.text().ok().flatten().unwrap_or_default()).trim().to_owned()
}

/// A regular file of mode 644 that holds `bytes`.
pub fn new_file(bytes: Vec<u8>) -> Content {
    Content::of_bytes(bytes, &Version::stamped(Stamp::default()).with_permissions(0o644))
}

/// The fields of a `TreeUndo` that the undo of its repositories reads or changes.
pub struct Plan<'a> {
    pub layout: &'a Layout,
    /// The edits of the tree that are not among the [`Edits`] of git's own files.
    pub edits: &'a mut Vec<Change>,
    pub conflicts: &'a mut Vec<Change>,
    pub lost: &'a mut Vec<Change>,
    pub unchanged_copies: &'a mut Vec<Change>,
    pub left: &'a mut BTreeSet<PathBuf>,
    pub without_objects: &'a mut BTreeSet<PathBuf>,
}
