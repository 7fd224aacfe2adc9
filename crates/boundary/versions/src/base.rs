//! A tree as it was when a review began: what the guest's changes are measured against and, under
//! `--snapshot`, what it is served.
//!
//! The file server can only read the directory of the manifest and git's objects, since those are links
//! to the host's own. What it writes lies in the layer's directory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use brig_unix::descriptors::open_path_beneath;
use rustix::fs::Mode;
use sha2::{Digest, Sha256};

use crate::content::{Content, MAX_TEXT};
use crate::directory::{self, Listed};
use crate::log::{self, Log};
use crate::manifest::{Entry, Manifest};
use crate::objects::Objects;
use crate::state::{find, kind};
use crate::store::Store;
use crate::version::{Stamp, Version};

/// The directory, beside the manifest, that holds the kept git objects.
pub const OBJECTS: &str = "objects";
/// The directory of a store, which holds the kept bytes of files.
pub const CONTENTS: &str = "contents";
/// The directory of the files that stand in for those that the host has changed since the snapshot.
pub const SERVED: &str = "served";
const SEEN: &str = "seen";

/// Versions that the guest has read, for each path the oldest first.
pub type Seen = HashMap<PathBuf, Vec<Version>>;

/// A review's base: a manifest of the tree, with its files' bytes in git's objects or in a store.
pub struct Base {
    pub manifest: Manifest,
    pub objects: Objects,
    pub store: Store,
    layer: OwnedFd,
    noted: RefCell<HashMap<PathBuf, Stamp>>,
}

impl Base {
    /// Opens the base in `directory`, or returns `None` if that has no manifest yet. `layer` is the
    /// layer's directory.
    pub fn open(directory: &OwnedFd, layer: &OwnedFd) -> Result<Option<Base>> {
        let Some(manifest) = Manifest::open(directory)? else { return Ok(None) };
        let objects = Objects::open(directory, OBJECTS)?;
        let store = Store::open(layer, CONTENTS)?;
        Ok(Some(Base {
            manifest,
            objects,
            store,
            layer: layer.try_clone()?,
            noted: RefCell::default(),
        }))
    }

    /// Whether the guest is served the base's versions, and not the host's present files.
    pub fn is_snapshot(&self) -> bool {
        self.manifest.header.is_snapshot
    }

    /// Whether the host's edits at `path` are kept from the guest.
    pub fn is_fixed(&self, path: &Path) -> bool {
        self.is_snapshot()
            && !matches!(self.manifest.find(path), Ok(Some((entry, _))) if entry.is_live())
    }

    /// The version that a manifest's entry describes, with its bytes if they were kept. It is absent
    /// for a directory or a live entry.
    pub fn content(&self, entry: Option<&Entry>) -> Content {
        match entry {
            Some(Entry::Saved(version)) => Content::stored(&self.store, (**version).clone()),
            Some(Entry::Tracked(stamp, id)) => {
                let version = Version::stamped(*stamp);
                let blob = self.objects.blob(id).or_log("read a file from git");
                blob.map(|blob| Content::of_bytes(blob, &version)).unwrap_or(version.into())
            }
            _ => Content::default(),
        }
    }

    /// Opens a path descriptor for what the guest is served at `path`, where it has no change of its own.
    pub fn find(&self, host: &OwnedFd, path: &Path) -> Result<Option<OwnedFd>> {
        let hosts = || find(host, path);
        match self.manifest.find(path)? {
            Some((Entry::Objects(name), rest)) => match hosts()? {
                None => find(self.objects.top(), &Path::new(&name).join(rest)),
                found => Ok(found),
            },
            Some((Entry::Live, _)) => hosts(),
            _ if !self.is_snapshot() => hosts(),
            None => Ok(None),
            Some((Entry::Directory, _)) => match hosts() {
                Ok(Some(found)) if kind(&found)?.is_dir() => Ok(Some(found)),
                _ => directory::make_all(
                    &self.layer,
                    &Path::new(SERVED).join("empty"),
                    Mode::from_raw_mode(0o755),
                )
                .map(Some),
            },
            Some((entry, _)) => match hosts() {
                Ok(Some(found)) if entry.stamp() == Some(&Stamp::of(&found)?) => Ok(Some(found)),
                found => self.stand_in(&entry)?.map_or(found, |served| Ok(Some(served))),
            },
        }
    }

    /// Makes or reuses a file with the entry's bytes, mode and time. Returns `None` if the bytes were not kept.
    fn stand_in(&self, entry: &Entry) -> Result<Option<OwnedFd>> {
        let served = directory::make_all(&self.layer, SERVED.as_ref(), Mode::RWXU)?;
        let name =
            hex::encode(Sha256::digest(postcard::to_stdvec(entry).map_err(std::io::Error::other)?));
        if let Some(found) = find(&served, name.as_ref())? {
            return Ok(Some(found));
        }
        let content = self.content(Some(entry));
        let draft = format!("draft-{}", std::process::id());
        if !content.is_kept() {
            return Ok(None);
        } else if let Some(file) = content.create(&served, draft.as_ref(), 0o600)? {
            rustix::fs::fchmod(
                &file,
                Mode::from_raw_mode(content.version.permissions() as _) | Mode::RUSR,
            )?;
            file.set_modified(content.version.stamp.modified_time())?;
        }
        rustix::fs::renameat(&served, &draft, &served, &name)?;
        Ok(Some(open_path_beneath(&served, name.as_ref())?))
    }

    /// The names that [`Base::find`] finds in a directory.
    pub fn list(&self, host: &OwnedFd, path: &Path) -> Result<Listed> {
        match self.manifest.find(path)? {
            Some((Entry::Objects(name), rest)) => {
                let mut listed =
                    directory::list_at(self.objects.top(), &Path::new(&name).join(rest))?;
                listed.extend(directory::list_at(host, path)?);
                Ok(listed)
            }
            _ if !self.is_fixed(path) => directory::list_at(host, path),
            _ => {
                let mut listed = Listed::new();
                for (name, entry) in self.manifest.directory(path)?.iter() {
                    let found = match entry {
                        Entry::Live => {
                            find(host, &path.join(name))?.as_ref().map(kind).transpose()?
                        }
                        _ => Some(entry.kind()),
                    };
                    listed.extend(found.map(|kind| (name.clone(), kind)));
                }
                Ok(listed)
            }
        }
    }

    /// Keeps the host's file at `path`, which the guest is about to use, if the manifest lacks that
    /// version. Without `is_read` the guest only replaces the file, which is then kept only if the
    /// review began with it.
    pub fn note(&self, path: &Path, file: &OwnedFd, is_read: bool) -> Result<()> {
        let stamp = Stamp::of(file)?;
        let is_repository = path.iter().any(|name| name == ".git");
        if self.is_snapshot()
            || is_repository
            || stamp.kind().is_dir()
            || self.noted.borrow().get(path) == Some(&stamp)
        {
            return Ok(());
        }
        let is_needed = match self.manifest.find(path)?.map(|(entry, _)| entry) {
            Some(entry) if entry.is_live() => false,
            Some(Entry::Saved(version)) if version.stamp == stamp => version.is_unread(),
            entry => is_read && entry.as_ref().and_then(Entry::stamp) != Some(&stamp),
        };
        if is_needed {
            // Even without its bytes, the record tells that the guest has seen this version.
            let kept = (stamp.size <= MAX_TEXT)
                .then(|| self.store.keep(Some(file)).or_log("keep a file"))
                .flatten();
            let version = kept.map_or_else(|| Version::unread(Some(file)), Ok)?;
            Log::open(&self.layer, SEEN)?.append(&(path.as_os_str(), version))?;
            self.noted.borrow_mut().insert(path.into(), stamp);
        }
        Ok(())
    }

    /// What [`Base::note`] has kept, and the offset in its log up to which that goes.
    pub fn seen(&self) -> Result<(Seen, u64)> {
        let header = &self.manifest.header;
        let (newer, end) = log::read::<(OsString, Version)>(&self.layer, SEEN, header.seen_from)?;
        let mut seen = Seen::new();
        for (path, version) in header.seen.iter().cloned().chain(newer) {
            let versions = seen.entry(path.into()).or_default();
            versions.retain(|older| older.stamp != version.stamp);
            versions.push(version);
        }
        Ok((seen, end))
    }
}
