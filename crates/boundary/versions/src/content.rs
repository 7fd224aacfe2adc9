//! A version, together with where its bytes are.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Result, Seek, Take, Write};
use std::ops::{Deref, Range};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use sha2::{Digest, Sha256};

use crate::digest;
use crate::state::{State, find, kind, open_as_owner, reopen};
use crate::store::{self, Store};
use crate::version::Version;

/// The size of the largest file that is shown in a patch or merged.
pub const MAX_TEXT: u64 = 16 << 20;

/// A version, with a way to get its bytes. Clones share the data, since an undo's plan may hold several
/// hundred thousand, and most of them in two lists. The default is an absent file.
#[derive(Clone, Default)]
pub struct Content(Option<Arc<Described>>);

/// What a [`Content`] dereferences to.
#[derive(Default)]
pub struct Described {
    pub version: Version,
    source: Source,
}

#[derive(Clone, Default)]
enum Source {
    #[default]
    Missing,
    At(Arc<OwnedFd>, Box<Path>),
    /// A file that a step keeps, below the directory of steps. It may be moved back into the project.
    Kept(Arc<OwnedFd>, Box<Path>),
    Bytes(Arc<[u8]>),
    /// Another file's bytes, with some ranges replaced. That file is not known until [`Content::over`].
    Patched(Arc<Patch>, Option<Content>),
}

/// The ranges in which a version differs from another of the same file.
#[derive(Default)]
pub struct Patch {
    /// A sparse file that has the ranges' bytes at the same offsets, as a directory and a path below it.
    pub file: Option<(Arc<OwnedFd>, PathBuf)>,
    pub ranges: Vec<Range<u64>>,
}

impl Deref for Content {
    type Target = Described;

    fn deref(&self) -> &Described {
        static ABSENT: LazyLock<Described> = LazyLock::new(Described::default);
        self.0.as_deref().unwrap_or(&ABSENT)
    }
}

impl From<Version> for Content {
    /// A version whose bytes were not kept, or that has none.
    fn from(version: Version) -> Content {
        Content::new(version, Source::Missing)
    }
}

impl Content {
    fn new(version: Version, source: Source) -> Content {
        Content((!version.is_absent()).then(|| Arc::new(Described { version, source })))
    }

    /// What is at `path` now.
    pub fn at(tree: &Arc<OwnedFd>, path: &Path) -> Result<Content> {
        Ok(Content::known(tree, path, Version::of(find(tree, path)?.as_ref())?))
    }

    /// As [`Content::at`], for a caller that already knows the version at `path`.
    pub fn known(tree: &Arc<OwnedFd>, path: &Path, version: Version) -> Content {
        Content::new(version, Source::At(Arc::clone(tree), path.into()))
    }

    /// Pairs `version` with its bytes in `store`, if they are there.
    pub fn stored(store: &Store, version: Version) -> Content {
        match store::name_of(version.state).filter(|_| store.has(version.state)) {
            Some(name) => Content::known(&store.0, &name, version),
            None => version.into(),
        }
    }

    /// Pairs `version` with the kept file at `path` below the directory of steps, unless that was evicted.
    pub fn kept(steps: &Arc<OwnedFd>, path: &Path, version: Version) -> Content {
        match find(steps, path) {
            Ok(Some(found)) if kind(&found).is_ok_and(|kind| kind.is_file()) => {
                Content::new(version, Source::Kept(Arc::clone(steps), path.into()))
            }
            _ => version.into(),
        }
    }

    /// Where a step keeps the whole file, below the directory of steps.
    pub fn kept_at(&self) -> Option<(&OwnedFd, &Path)> {
        if let Source::Kept(steps, path) = &self.source { Some((steps, path)) } else { None }
    }

    /// Opens the file that has all its bytes.
    pub fn open_path(&self) -> Result<OwnedFd> {
        match &self.source {
            Source::At(tree, path) | Source::Kept(tree, path) => {
                Ok(find(tree, path)?.ok_or(io::ErrorKind::NotFound)?)
            }
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Whether it is another version's bytes with some replaced, added or cut off.
    pub fn has_ranges(&self) -> bool {
        matches!(&self.source, Source::Patched(patch, _) if patch.file.is_some())
    }

    /// A version whose bytes are another's with `patch` applied. [`Content::over`] supplies the other.
    pub fn patched(version: Version, patch: Patch) -> Content {
        Content::new(version, Source::Patched(patch.into(), None))
    }

    /// Whether its bytes are known only together with another version's.
    pub fn needs_base(&self) -> bool {
        matches!(&self.source, Source::Patched(_, base) if base.as_ref().is_none_or(Content::needs_base))
    }

    /// Returns this content with `base` as the version that its patch applies to, if it lacks one.
    pub fn over(&self, base: &Content) -> Content {
        let Source::Patched(patch, inner) = &self.source else { return self.clone() };
        let base = inner.as_ref().map_or(base.clone(), |inner| inner.over(base));
        if !self.needs_base() || !base.state().is_file() {
            self.clone()
        } else if patch.ranges.is_empty() && base.version.stamp.size == self.version.stamp.size {
            base.described_as(self.version.clone().with_digest_of(&base.version))
        } else {
            Content::new(self.version.clone(), Source::Patched(Arc::clone(patch), Some(base)))
        }
    }

    /// The ranges in which it may differ from the very file `base`, if it is a patch of that.
    pub fn ranges_over(&self, base: &Content) -> Option<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        let mut content = self;
        while let Source::Patched(patch, inner) = &content.source {
            ranges.extend(patch.ranges.iter().cloned());
            content = inner.as_ref()?;
        }
        let is_base = matches!((&content.source, &base.source), (Source::At(_, one), Source::At(_, other)) if one == other);
        (is_base && !std::ptr::eq(content, self)).then_some(ranges)
    }

    /// Writes its patches into `file`, which holds their base, beginning with the patch that is nearest
    /// to the base.
    pub fn write_patches(&self, file: &File) -> Result<()> {
        let mut layers = Vec::new();
        let mut content = Some(self);
        while let Some(Described { version, source: Source::Patched(patch, base) }) =
            content.map(Deref::deref)
        {
            layers.push((patch, version.stamp.size));
            content = base.as_ref();
        }
        for (patch, size) in layers.into_iter().rev() {
            if let Some((steps, path)) = &patch.file {
                let saved = reopen(&find(steps, path)?.ok_or(io::ErrorKind::NotFound)?)?;
                patch
                    .ranges
                    .iter()
                    .try_for_each(|range| digest::copy_range(&saved, file, range.clone()))?;
            }
            file.set_len(size)?;
        }
        Ok(())
    }

    /// Returns this content with its digest, if it is a small file that has not been read yet.
    pub fn identified(&self) -> Content {
        let bytes = self.version.is_unread().then(|| self.bytes().ok().flatten()).flatten();
        bytes.map_or(self.clone(), |bytes| {
            self.described_as(self.version.clone().with_digest(digest::of_bytes(&bytes)))
        })
    }

    /// A file like `model` that holds `bytes`, or a link to them if `model` is a link.
    pub fn of_bytes(bytes: Vec<u8>, model: &Version) -> Content {
        let state = match model.stamp.kind().is_symlink() {
            true => State::Link { digest: Sha256::digest(&bytes).into() },
            false => State::File {
                digest: digest::of_bytes(&bytes),
                is_executable: model.permissions() & 0o100 != 0,
            },
        };
        let mut version = Version { state, ..model.clone() };
        version.stamp.size = bytes.len() as u64;
        Content::new(version, Source::Bytes(bytes.into()))
    }

    pub fn state(&self) -> State {
        self.version.state
    }

    /// Returns the same bytes as the content of another `version`.
    pub fn described_as(&self, version: Version) -> Content {
        Content::new(version, self.source.clone())
    }

    /// Whether it can be written out again: its bytes are available, or it has none.
    pub fn is_kept(&self) -> bool {
        match &self.source {
            Source::Missing => self.state().digest().is_none(),
            Source::Patched(_, base) => base.as_ref().is_some_and(Content::is_kept),
            _ => true,
        }
    }

    /// Reads its bytes, which are empty if it is no file or link. Returns `None` if they are binary,
    /// more than [`MAX_TEXT`], or were not kept.
    pub fn text(&self) -> Result<Option<Vec<u8>>> {
        // Reading stops at the first zero byte, so a sparse file is not read past its first hole.
        let bytes = self.read(|file, bytes| BufReader::new(file).read_until(0, bytes))?;
        Ok(bytes.filter(|bytes| !bytes.contains(&0)))
    }

    /// As [`Content::text`], but the bytes may be binary.
    pub fn bytes(&self) -> Result<Option<Vec<u8>>> {
        self.read(|mut file, bytes| file.read_to_end(bytes))
    }

    fn read(&self, read: fn(Take<File>, &mut Vec<u8>) -> Result<usize>) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        match &self.source {
            _ if self.state().digest().is_none() => {}
            Source::Missing => return Ok(None),
            Source::Bytes(held) => bytes = held.to_vec(),
            Source::Patched(..) if !self.is_kept() || self.version.stamp.size > MAX_TEXT => {
                return Ok(None);
            }
            Source::Patched(..) => {
                let mut file = tempfile::tempfile()?;
                self.write_to(&file).and_then(|()| file.rewind())?;
                read(file.take(MAX_TEXT), &mut bytes)?;
            }
            Source::At(tree, path) | Source::Kept(tree, path) => match find(tree, path)? {
                Some(link) if kind(&link)?.is_symlink() => {
                    bytes = rustix::fs::readlinkat(link, c"", Vec::new())?.into_bytes();
                }
                Some(file) if kind(&file)?.is_file() => {
                    let file = self.open(&file)?;
                    if file.metadata()?.len() > MAX_TEXT {
                        return Ok(None);
                    }
                    read(file.take(MAX_TEXT), &mut bytes)?;
                }
                _ => return Ok(None),
            },
        }
        Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= MAX_TEXT))
    }

    /// Opens the source for reading. A file kept by a link has the mode that the guest last gave it,
    /// which may deny that.
    fn open(&self, path_fd: &OwnedFd) -> Result<File> {
        if self.kept_at().is_some() { open_as_owner(path_fd) } else { reopen(path_fd) }
    }

    /// Writes its bytes into an empty file. The error is `InvalidData` if the source no longer has this version's.
    pub fn write_to(&self, mut file: &File) -> Result<()> {
        match &self.source {
            Source::Missing => Err(io::Error::other("its content was not kept")),
            Source::Bytes(bytes) => file.write_all(bytes),
            Source::Patched(..) => {
                let mut base = self;
                while let Source::Patched(_, inner) = &base.source {
                    base = inner
                        .as_ref()
                        .ok_or_else(|| io::Error::other("its content was not kept"))?;
                }
                base.write_to(file).and_then(|()| self.write_patches(file))
            }
            Source::At(tree, path) | Source::Kept(tree, path)
                if self.version.is_unread() || self.kept_at().is_some() =>
            {
                let found =
                    find(tree, path)?.filter(|found| kind(found).is_ok_and(|kind| kind.is_file()));
                digest::copy(&self.open(&found.ok_or(io::ErrorKind::InvalidData)?)?, file)
            }
            Source::At(tree, path) | Source::Kept(tree, path) => {
                match State::copying(find(tree, path)?.as_ref(), Some(file))?.digest()
                    == self.state().digest()
                {
                    true => Ok(()),
                    false => Err(io::Error::new(io::ErrorKind::InvalidData, "it has just changed")),
                }
            }
        }
    }

    /// The same content, with its bytes in `store`, unless they were never kept.
    pub fn kept_in(&self, store: &Store) -> Result<Content> {
        let has_bytes = self.is_kept() && self.state().digest().is_some();
        if has_bytes && !store.has(self.state()) {
            store.add(|draft| self.write_to(draft).map(|()| self.state()))?;
        }
        Ok(Content::stored(store, self.version.clone()))
    }

    /// Creates this file or link as `name` in `directory`, in place of any that is there. A file starts
    /// with the permissions `mode`, less the umask, and is returned open.
    pub fn create(&self, directory: &OwnedFd, name: &Path, mode: u32) -> Result<Option<File>> {
        let file = crate::directory::create_file(
            directory,
            name,
            rustix::fs::Mode::from_raw_mode(mode as _),
        )?;
        if self.state().is_file() {
            self.write_to(&file)?;
            crate::attributes::replace(&file, &self.version.attributes)?;
            return Ok(Some(file));
        }
        let target = self
            .text()?
            .filter(|target| Some(Sha256::digest(target).into()) == self.state().digest());
        rustix::fs::unlinkat(directory, name, rustix::fs::AtFlags::empty())?;
        rustix::fs::symlinkat(target.ok_or(io::ErrorKind::InvalidData)?, directory, name)?;
        Ok(None)
    }
}
