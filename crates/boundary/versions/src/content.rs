//! A version, together with where its bytes are.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Result, Take, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::digest;
use crate::state::{State, find, kind, reopen};
use crate::store::{self, Store};
use crate::version::Version;

/// A larger file is neither shown in a patch nor merged.
pub const MAX_TEXT: u64 = 16 << 20;

#[derive(Clone, Default)]
pub struct Content {
    pub version: Version,
    source: Source,
}

#[derive(Clone, Default)]
enum Source {
    #[default]
    Missing,
    At(Arc<OwnedFd>, PathBuf),
    Bytes(Arc<[u8]>),
}

impl From<Version> for Content {
    /// A version whose bytes were not kept, or that has none.
    fn from(version: Version) -> Content {
        Content { version, source: Source::Missing }
    }
}

impl Content {
    /// What is at `path` now.
    pub fn at(tree: &Arc<OwnedFd>, path: &Path) -> Result<Content> {
        Ok(Content::known(tree, path, Version::of(find(tree, path)?.as_ref())?))
    }

    /// For a caller that knows what is at `path`.
    pub fn known(tree: &Arc<OwnedFd>, path: &Path, version: Version) -> Content {
        Content { version, source: Source::At(Arc::clone(tree), path.into()) }
    }

    pub fn stored(store: &Store, version: Version) -> Content {
        match store::name_of(version.state).filter(|_| store.has(version.state)) {
            Some(name) => Content::known(&store.0, &name, version),
            None => version.into(),
        }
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
        Content { version, source: Source::Bytes(bytes.into()) }
    }

    pub fn state(&self) -> State {
        self.version.state
    }

    /// The same bytes, under another description.
    pub fn described_as(&self, version: Version) -> Content {
        Content { version, source: self.source.clone() }
    }

    /// Whether it can be made again.
    pub fn is_kept(&self) -> bool {
        !matches!(self.source, Source::Missing) || self.state().digest().is_none()
    }

    /// Its bytes, which are none if it is no file or link. Nothing if they are binary, too many,
    /// or were not kept.
    pub fn text(&self) -> Result<Option<Vec<u8>>> {
        // Stops at the first hole.
        let bytes = self.read(|file, bytes| BufReader::new(file).read_until(0, bytes))?;
        Ok(bytes.filter(|bytes| !bytes.contains(&0)))
    }

    /// As [`Content::text`], but they may be binary.
    pub fn bytes(&self) -> Result<Option<Vec<u8>>> {
        self.read(|mut file, bytes| file.read_to_end(bytes))
    }

    fn read(&self, read: fn(Take<File>, &mut Vec<u8>) -> Result<usize>) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        match &self.source {
            _ if self.state().digest().is_none() => {}
            Source::Missing => return Ok(None),
            Source::Bytes(held) => bytes = held.to_vec(),
            Source::At(tree, path) => match find(tree, path)? {
                Some(link) if kind(&link)?.is_symlink() => {
                    bytes = rustix::fs::readlinkat(link, c"", Vec::new())?.into_bytes();
                }
                Some(file) if kind(&file)?.is_file() => {
                    let file = reopen(&file)?;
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

    /// Fills an empty file. The error is `InvalidData` if the bytes are no longer this version's.
    pub fn write_to(&self, mut file: &File) -> Result<()> {
        match &self.source {
            Source::Missing => Err(io::Error::other("its content was not kept")),
            Source::Bytes(bytes) => file.write_all(bytes),
            Source::At(tree, path) => {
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

    /// Makes `name` in `directory` this file or link, in place of any that is there. A file starts with
    /// the permissions `mode`, less the umask.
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
