//! What the guest does not see of a share, and what it may not change there.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use rustix::fs::{FileType, Stat};

use crate::host::Inode;
use crate::spec::ShareSpec;

/// What the guest may do at a path of a share.
#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    Normal,
    /// The path leads to something hidden. The guest may create it, but only as an empty directory.
    Anchor,
    /// The guest may read the path, but not change it.
    Frozen,
    /// The path does not exist for the guest, which cannot create it either.
    Hidden,
}

/// One share's rules for hidden and frozen paths.
#[derive(Clone)]
pub struct Hiding {
    top: PathBuf,
    patterns: Vec<(Visibility, PathBuf, Gitignore)>,
    /// The hidden directories by inode, so that they stay hidden when the host renames a parent.
    hidden: HashSet<Inode>,
    /// The hidden directories by path, so that the guest cannot make one that is absent.
    reserved: Vec<PathBuf>,
    /// The directories that lead to a hidden one. Moving one aside would let the guest plant its own files there.
    anchored: HashSet<Inode>,
}

fn inode_of(path: &Path) -> Option<Inode> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl Hiding {
    /// Builds the rules from a share's spec. `top` is the shared directory.
    pub fn new(spec: &ShareSpec, top: &Path) -> io::Result<Hiding> {
        let mut hidden = HashSet::new();
        let mut reserved = Vec::new();
        let mut anchored = HashSet::new();
        for path in &spec.hidden {
            let real = path.canonicalize();
            let spellings = || [path].into_iter().chain(&real);
            let below = spellings().filter_map(|path| path.strip_prefix(top).ok());
            reserved.extend(below.filter(|path| path.file_name().is_some()).map(Path::to_owned));
            hidden.extend(real.iter().filter_map(|real| inode_of(real)));
            anchored.extend(spellings().flat_map(|path| path.ancestors()).filter_map(inode_of));
        }
        let mut patterns = Vec::new();
        for (visibility, given) in [
            (Visibility::Hidden, &spec.hidden_patterns),
            (Visibility::Frozen, &spec.frozen_patterns),
        ] {
            if let Some(given) = given
                .as_ref()
                .filter(|given| given.top.starts_with(top) || top.starts_with(&given.top))
            {
                patterns.push((
                    visibility,
                    given.top.clone(),
                    brig_base::gitignore::matcher(&given.lines).map_err(io::Error::other)?,
                ));
            }
        }
        Ok(Hiding { top: top.to_owned(), patterns, hidden, reserved, anchored })
    }

    /// Whether any `.gitignore`-style pattern hides or freezes paths in this share.
    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn has_frozen(&self) -> bool {
        self.patterns.iter().any(|(visibility, ..)| *visibility == Visibility::Frozen)
    }

    /// Whether a path that ends in this name can be anything but normal.
    pub fn may_concern(&self, name: &OsStr) -> bool {
        self.has_patterns() || self.reserved.iter().flatten().any(|part| part == name)
    }

    /// The visibility of `path`, which is relative to the share's root. It goes by the path alone, not by the inode.
    pub fn visibility(&self, path: &Path, is_directory: bool) -> Visibility {
        let whole = self.top.join(path);
        let matches = |(_, top, matcher): &&(Visibility, PathBuf, Gitignore)| {
            let below = whole.strip_prefix(top).ok().filter(|below| below.file_name().is_some());
            below.is_some_and(|below| {
                matcher.matched_path_or_any_parents(below, is_directory).is_ignore()
            })
        };
        match self.patterns.iter().find(matches) {
            _ if self.reserved.iter().any(|reserved| path.starts_with(reserved)) => {
                Visibility::Hidden
            }
            Some((visibility, ..)) => *visibility,
            None if self.reserved.iter().any(|reserved| reserved.starts_with(path)) => {
                Visibility::Anchor
            }
            None => Visibility::Normal,
        }
    }

    pub fn hides_path(&self, path: &Path, is_directory: bool) -> bool {
        (self.has_patterns() || !self.reserved.is_empty())
            && self.visibility(path, is_directory) == Visibility::Hidden
    }

    pub fn hides_inode(&self, inode: Inode) -> bool {
        self.hidden.contains(&inode)
    }

    /// Whether the file is hidden, by its inode or by its path.
    pub fn hides(&self, path: &Path, status: &Stat) -> bool {
        self.hides_inode((status.st_dev, status.st_ino))
            || self.hides_path(path, FileType::from_raw_mode(status.st_mode).is_dir())
    }

    /// Whether the file is a hidden one or lies on the path to one, so that the guest must not move it.
    pub fn is_anchored(&self, inode: Inode) -> bool {
        self.anchored.contains(&inode)
    }
}
