//! A tree of versions in one file, of which a reader decodes only the directories that it visits.
//!
//! The file is a block for each directory, then the header, then the header's offset as a little-endian
//! `u64`. All are in postcard. It is replaced whole, so a fork can share it by a hard link.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Result, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::directory;
use crate::objects::ObjectId;
use crate::state::{State, find, reopen};
use crate::version::{Stamp, Version};

const VERSION: u32 = 1;
const FILE: &str = "manifest";
const DRAFT: &str = "manifest.draft";

/// What a manifest has at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Directory,
    /// A file or link whose bytes are a git blob's.
    Tracked(Stamp, ObjectId),
    /// Any other file or link. The store has its bytes, if they were kept.
    Saved(Box<Version>),
    /// An ignored or hidden path, which is not recorded: whatever the host has at and below it counts.
    Live,
    /// A git object directory. It is live, and what it held is also kept under this name.
    Objects(String),
}

impl Entry {
    /// The entry for a version that git does not hold.
    pub fn saved(version: Version) -> Entry {
        if version.state == State::Directory {
            Entry::Directory
        } else {
            Entry::Saved(version.into())
        }
    }

    pub fn stamp(&self) -> Option<&Stamp> {
        match self {
            Entry::Tracked(stamp, _) => Some(stamp),
            Entry::Saved(version) => Some(&version.stamp),
            _ => None,
        }
    }

    /// Whether the host's present files count at and below this entry, in place of recorded ones.
    pub fn is_live(&self) -> bool {
        matches!(self, Entry::Live | Entry::Objects(_))
    }

    pub(crate) fn kind(&self) -> FileType {
        match self {
            Entry::Saved(version) if version.state.is_file() => FileType::RegularFile,
            Entry::Saved(_) => FileType::Symlink,
            Entry::Tracked(stamp, _) => stamp.kind(),
            _ => FileType::Directory,
        }
    }
}

/// A whole tree: every entry by its path. Each entry's parent directories are there too, except the top.
pub type Entries = BTreeMap<PathBuf, Entry>;
pub type Directory = BTreeMap<OsString, Entry>;

/// What a manifest holds besides its entries.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Header {
    /// Whether the guest is served these versions, and not the host's files.
    pub is_snapshot: bool,
    /// The offset from which the records count in the log of what the guest has read.
    pub seen_from: u64,
    /// The records from before `seen_from` that still count.
    pub seen: Vec<(OsString, Version)>,
    /// What earlier manifests had, where the guest may still hold it.
    pub earlier: Vec<(OsString, Option<Entry>)>,
}

/// A block's offset and size.
type Span = (u64, u64);

/// A manifest that is open for reading.
pub struct Manifest {
    file: File,
    pub header: Header,
    spans: HashMap<OsString, Span>,
    decoded: RefCell<HashMap<PathBuf, Arc<Directory>>>,
}

impl Manifest {
    /// Opens the manifest in `directory`. Returns `None` if there is none.
    pub fn open(directory: &OwnedFd) -> Result<Option<Manifest>> {
        let Some(file) = find(directory, FILE.as_ref())?.as_ref().map(reopen).transpose()? else {
            return Ok(None);
        };
        let end = file.metadata()?.len().saturating_sub(8);
        let mut offset = [0; 8];
        file.read_exact_at(&mut offset, end)?;
        let offset = u64::from_le_bytes(offset).min(end);
        let version: u32 = decode(&file, (offset, (end - offset).min(5)))?;
        if version != VERSION {
            return Err(io::Error::other(format!(
                "its base has format version {version}, and this brig reads {VERSION}"
            )));
        }
        let (_, header, spans): (u32, _, _) = decode(&file, (offset, end - offset))?;
        Ok(Some(Manifest { file, header, spans, decoded: RefCell::default() }))
    }

    /// Writes the manifest in `directory`, replacing any other in one rename.
    pub fn write(directory: &OwnedFd, header: &Header, entries: &Entries) -> Result<()> {
        let mut blocks = BTreeMap::<_, Vec<_>>::new();
        for (path, entry) in entries {
            let (parent, name) = directory::split(path)?;
            blocks.entry(parent.as_os_str()).or_default().push((name, entry));
        }
        let mut bytes = Vec::new();
        let mut spans = Vec::new();
        for (path, block) in blocks {
            let offset = bytes.len() as u64;
            bytes = postcard::to_extend(&block, bytes).map_err(io::Error::other)?;
            spans.push((path, (offset, bytes.len() as u64 - offset)));
        }
        let offset = bytes.len() as u64;
        bytes = postcard::to_extend(&(VERSION, header, spans), bytes).map_err(io::Error::other)?;
        bytes.extend(offset.to_le_bytes());
        let mut draft = directory::create_file(directory, DRAFT, Mode::RUSR)?;
        draft.write_all(&bytes).and_then(|()| draft.sync_all())?;
        Ok(rustix::fs::renameat(directory, DRAFT, directory, FILE)?)
    }

    /// The entries of the directory at `path`. They are empty if the manifest has no such directory.
    pub fn directory(&self, path: &Path) -> Result<Arc<Directory>> {
        let Some(span) = self.spans.get(path.as_os_str()) else { return Ok(Arc::default()) };
        if let Some(known) = self.decoded.borrow().get(path) {
            return Ok(Arc::clone(known));
        }
        let decoded = Arc::new(decode::<Directory>(&self.file, *span)?);
        self.decoded.borrow_mut().insert(path.into(), Arc::clone(&decoded));
        Ok(decoded)
    }

    /// The entry at `path`, or the live one above it, with the rest of the path.
    pub fn find<'a>(&self, path: &'a Path) -> Result<Option<(Entry, &'a Path)>> {
        let mut parent = PathBuf::new();
        let mut rest = path.iter();
        while let Some(name) = rest.next() {
            match self.directory(&parent)?.get(name) {
                Some(Entry::Directory) => parent.push(name),
                Some(entry) if entry.is_live() || rest.as_path().as_os_str().is_empty() => {
                    return Ok(Some((entry.clone(), rest.as_path())));
                }
                _ => return Ok(None),
            }
        }
        Ok(Some((Entry::Directory, rest.as_path())))
    }

    /// Decodes the whole tree.
    pub fn entries(&self) -> Result<Entries> {
        let mut entries = Vec::new();
        for (path, span) in &self.spans {
            let block: Vec<(OsString, Entry)> = decode(&self.file, *span)?;
            entries
                .extend(block.into_iter().map(|(name, entry)| (Path::new(path).join(name), entry)));
        }
        Ok(entries.into_iter().collect())
    }
}

fn decode<T: DeserializeOwned>(file: &File, (offset, size): Span) -> Result<T> {
    let mut bytes = vec![0; size.min(file.metadata()?.len()) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    postcard::from_bytes(&bytes)
        .map_err(|error| io::Error::other(format!("its base is damaged: {error}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

        #[test]
        fn a_tree_is_read_back_and_a_damaged_one_is_no_panic(
            paths in prop::collection::vec("([ab]/){0,3}[cd]", 0..8),
            (at, byte) in (0..200u64, any::<u8>()),
        ) {
            let scratch = tempfile::tempdir().unwrap();
            let directory = File::open(&scratch).unwrap().into();
            let mut entries = Entries::new();
            for path in paths.iter().map(Path::new) {
                let parents = path.ancestors().skip(1).filter(|parent| parent.file_name().is_some());
                entries.extend(parents.map(|parent| (parent.into(), Entry::Directory)));
                entries.insert(path.into(), Entry::Live);
            }
            Manifest::write(&directory, &Header::default(), &entries).unwrap();
            let manifest = Manifest::open(&directory).unwrap().unwrap();
            prop_assert_eq!(manifest.entries().unwrap(), entries);
            for below in paths.iter().map(|path| Path::new(path).join("x/y")) {
                prop_assert_eq!(manifest.find(&below).unwrap(), Some((Entry::Live, "x/y".as_ref())));
            }

            let mut bytes = std::fs::read(scratch.path().join(FILE)).unwrap();
            let at = at as usize % bytes.len();
            bytes[at] = byte;
            directory::create_file(&directory, FILE, Mode::RUSR).unwrap().write_all(&bytes).unwrap();
            drop(Manifest::open(&directory).map(|manifest| manifest.unwrap().entries()));
        }
    }
}
