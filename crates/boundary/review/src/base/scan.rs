//! Describes a tree as it is now. A clean tracked file costs one `stat`, since git holds its bytes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brig_base::digest::Digest;
use brig_base::paths::normal;
use brig_base::{Context, Failure, Result, ResultExt, files, text};
use brig_overlay::layer::Layer;
use brig_unix::descriptors::{open_path_absolute, open_path_beneath};
use brig_versions::base::{CONTENTS, OBJECTS};
use brig_versions::content::MAX_TEXT;
use brig_versions::directory;
use brig_versions::manifest::{Entries, Entry};
use brig_versions::objects::{MAX_BLOB, Objects};
use brig_versions::state::{kind, reopen};
use brig_versions::store::Store;
use brig_versions::version::{Stamp, Version};
use rustix::fs::AtFlags;

use crate::git_index;
use crate::review::Review;
use brig_base::git::Git;

const MAX_ENTRIES: usize = 500_000;
/// The most that a snapshot copies of what git does not hold.
const MAX_COPIED: u64 = 4 << 30;
/// A file that changed less than this long ago could change again within one clock tick, and keep its stamp.
const TICK: Duration = Duration::from_millis(20);

/// Walks a host directory to make the entries of a base's manifest.
pub struct Scanner<'a> {
    context: &'a Context,
    review: &'a Review,
    /// The path of the layer's host directory.
    root: &'a Path,
    layer: &'a Layer,
    previous: &'a Entries,
    /// Whether to let go of the objects that the host has pruned.
    prunes: bool,
    store: Store,
    objects: Objects,
    /// The files in git's indexes, each with the stamp of the index that lists it.
    tracked: HashMap<PathBuf, (git_index::Entry, Stamp)>,
    ignored: HashSet<PathBuf>,
    copied: u64,
}

impl<'a> Scanner<'a> {
    /// Scans the host directory `root`. An entry of `previous` is reused where the file's stamp still matches.
    pub fn run(
        context: &'a Context,
        review: &'a Review,
        (root, layer): (&'a Path, &'a Layer),
        previous: &'a Entries,
        prunes: bool,
    ) -> Result<Entries> {
        let open = || {
            io::Result::Ok((
                Store::open(&layer.top, CONTENTS)?,
                Objects::open(&layer.base_directory, OBJECTS)?,
            ))
        };
        let (store, objects) = open().or_cannot("begin the review")?;
        let (tracked, ignored) = Default::default();
        Scanner {
            context,
            review,
            root,
            layer,
            previous,
            prunes,
            store,
            objects,
            tracked,
            ignored,
            copied: 0,
        }
        .walk()
    }

    fn walk(mut self) -> Result<Entries> {
        let is_project = self.root == self.review.project;
        let concealed = self.context.dirs.concealed(&[self.root])?;
        let concealed: HashSet<_> =
            concealed.iter().filter_map(|path| path.strip_prefix(self.root).ok()).collect();
        let hidden =
            brig_base::gitignore::matcher(if is_project { &self.review.hide } else { &[] })
                .map_err(Failure::general)?;
        let mut entries = Vec::new();
        let mut waiting = vec![(PathBuf::new(), !is_project)];
        while let Some((parent, in_git)) = waiting.pop() {
            let open = || {
                open_path_beneath(&self.layer.host, &parent)
                    .map_err(Into::into)
                    .and_then(|held| Ok((directory::list(&held)?, held)))
            };
            let opened: io::Result<_> = open();
            let is_full = entries.len() > MAX_ENTRIES;
            if is_full && self.review.snapshot {
                return Err(self.too_large(format!("over {MAX_ENTRIES} files")));
            }
            let is_top = parent.file_name().is_none();
            let (listed, held) = match opened {
                Ok(opened) if !is_full => opened,
                Err(error) if is_top => {
                    return Err(error).or_cannot(format_args!("read {}", self.root.display()));
                }
                _ => {
                    entries.push((parent, Entry::Live));
                    continue;
                }
            };
            entries.extend((!is_top).then(|| (parent.clone(), Entry::Directory)));
            let has = |name: &str| listed.contains_key(OsStr::new(name));
            if !in_git && (has(".git") || is_top) {
                self.read_repository(&parent);
            }
            let is_git_top = in_git && has("HEAD") && has("config");
            for (name, kind) in &listed {
                let path = parent.join(name);
                let in_git = in_git || name == ".git";
                let is_live = self.ignored.contains(&path)
                    || concealed.contains(&*path)
                    || hidden.matched(&path, kind.is_dir()).is_ignore()
                    || is_git_top && name == "lfs"
                    || !(kind.is_dir() || kind.is_file() || kind.is_symlink());
                let entry = if is_live {
                    Some(Entry::Live)
                } else if is_git_top && name == "objects" && kind.is_dir() {
                    Some(Entry::Objects(
                        self.keep_objects(&self.root.join(&path))
                            .or_cannot("keep git's objects")?,
                    ))
                } else if kind.is_dir() {
                    waiting.push((path, in_git));
                    continue;
                } else if in_git
                    && (!self.review.snapshot || path.extension().is_some_and(|end| end == "lock"))
                {
                    None
                } else {
                    self.file(&held, name, &path)?
                };
                entries.extend(entry.map(|entry| (path, entry)));
            }
        }
        Ok(entries.into_iter().collect())
    }

    /// Makes the entry for a file or link. Returns `None` if it has just been removed.
    fn file(&mut self, parent: &OwnedFd, name: &OsStr, path: &Path) -> Result<Option<Entry>> {
        let Ok(status) = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Ok(None);
        };
        let stamp = Stamp::from(&status);
        let is_reusable = |entry: &&Entry| {
            entry.stamp() == Some(&stamp)
                && !matches!(entry, Entry::Saved(version) if version.is_unread())
        };
        if let Some(known) = self.previous.get(path).filter(is_reusable) {
            return Ok(Some(known.clone()));
        }
        // The blob must hold the file's very bytes. Converted line ends, and most other conversions,
        // change the size.
        if let Some((entry, index)) = self.tracked.get(path)
            && entry.is_clean(&stamp, index)
            && stamp.size <= MAX_BLOB
            && self.objects.blob_size(&entry.id) == Some(stamp.size)
        {
            return Ok(Some(Entry::Tracked(stamp, entry.id)));
        }
        let settled =
            (SystemTime::now() - TICK).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let is_recent = stamp.changed >= (settled.as_secs() as i64, settled.subsec_nanos());
        // Without a snapshot, the file server keeps a file when the guest first uses it.
        if !(self.review.snapshot
            || stamp.kind().is_symlink()
            || is_recent && stamp.size <= MAX_TEXT)
        {
            return Ok(Some(Entry::saved(Version::stamped(stamp))));
        }
        self.copied += stamp.size.min(status.st_blocks as u64 * 512);
        if self.copied > MAX_COPIED && self.review.snapshot {
            return Err(
                self.too_large(format!("over {} that git does not hold", text::size(MAX_COPIED)))
            );
        }
        match open_path_beneath(parent, name.as_ref())
            .map_err(Into::into)
            .and_then(|file| self.store.keep(Some(&file)))
        {
            Ok(mut version) => {
                if is_recent {
                    // The file could change and keep its stamp. With inode 0 no host file matches, so
                    // the copy is served.
                    version.stamp.inode = 0;
                }
                Ok(Some(Entry::saved(version)))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Some(Entry::Live)),
            Err(error) => Err(error).or_cannot(format_args!("keep a copy of {}", path.display())),
        }
    }

    fn too_large(&self, what: String) -> Failure {
        Failure::general(format!(
            "{} is too large for --snapshot: it has {what}",
            self.root.display()
        ))
        .action("list what the agent need not have fixed in .gitignore, or use --review")
    }

    /// Notes what the repository at `top` ignores, and which of its files git holds.
    fn read_repository(&mut self, top: &Path) {
        let directory = self.root.join(top);
        let Some(git) = Git::at(self.context, &directory) else { return };
        let ignored =
            git.paths(&["ls-files", "-z", "-oi", "--exclude-standard", "--directory"], b"");
        self.ignored.extend(ignored.iter().map(|path| top.join(path)));
        // Without an index that can be read, every file is taken to be untracked.
        let Ok((entries, index)) = self.read_index(&directory) else { return };
        let filtered: HashSet<_> =
            git.paths(&["ls-files", "-z", ":(exclude,attr:!filter)"], b"").into_iter().collect();
        let plain = entries.into_iter().filter(|entry| !filtered.contains(&entry.path));
        self.tracked.extend(plain.map(|entry| (top.join(&entry.path), (entry, index))));
    }

    /// Returns the entries and the stamp of the index of the worktree at `top`, and keeps its repository's objects.
    fn read_index(&mut self, top: &Path) -> io::Result<(Vec<git_index::Entry>, Stamp)> {
        let follow = |file: &Path, prefix: &str| {
            let text = String::from_utf8(self.read(file).ok()?.0).ok()?;
            Some(normal(&file.parent()?.join(text.strip_prefix(prefix)?.trim())))
        };
        let own = follow(&top.join(".git"), "gitdir:").unwrap_or(top.join(".git"));
        let common = follow(&own.join("commondir"), "").unwrap_or(own.clone());
        let (bytes, stamp) = self.read(&own.join("index"))?;
        self.keep_objects(&common.join("objects"))?;
        Ok((git_index::parse(&bytes).ok_or(io::ErrorKind::InvalidData)?, stamp))
    }

    /// Keeps the git objects in the directory `path`, and returns the name that they are kept under.
    fn keep_objects(&mut self, path: &Path) -> io::Result<String> {
        let held = self.open_path(path)?;
        let name = Digest::of(path.as_os_str().as_encoded_bytes()).hex()[..16].to_owned();
        self.objects.keep(&name, &held)?;
        self.prunes.then(|| self.objects.prune(&name, &held)).transpose()?;
        Ok(name)
    }

    fn read(&self, path: &Path) -> io::Result<(Vec<u8>, Stamp)> {
        let file = self.open_path(path)?;
        if !kind(&file)?.is_file() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok((files::read_limited(reopen(&file)?, git_index::MAX_SIZE)?, Stamp::of(&file)?))
    }

    /// Opens `path` only if it is in the project or its repository, since a guest may have written the
    /// `.git` or `commondir` file that names it.
    fn open_path(&self, path: &Path) -> io::Result<OwnedFd> {
        let mut shared = [&self.review.project].into_iter().chain(&self.review.git_directory);
        if !shared.any(|top| path.starts_with(top)) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(open_path_absolute(path)?)
    }
}
