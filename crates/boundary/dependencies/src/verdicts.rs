//! What each of the host's directories was found to be, before a guest could change its markers or git's index.
//!
//! All sandboxes of a project add to one log, so a later one is not misled by what an earlier guest did.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use brig_unix::descriptors::path_of;
use brig_versions::digest;
use brig_versions::log::{self, Log};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The name of the log. The number is the version of the format.
const FILE: &str = "verdicts.1";
const MAX_VERDICTS: usize = 1_000_000;

/// What one of the host's directories was found to be.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// It is a dependency directory that no guest has written.
    Dependency,
    /// It would be a dependency directory, but it holds a tracked file.
    Tracked,
    /// It was an ordinary directory until a guest placed its marker, so that marker does not count.
    Unmarked,
    /// It is a dependency directory, but it was not always one, so a guest may have written it.
    WasTracked,
}

/// Identifies a file across renames, by its inode number and time of birth. Where files have no such time, a hash of
/// the name stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(u64, u64);

impl Key {
    pub fn of(file: &OwnedFd, path: &Path) -> Result<Key> {
        let status = std::fs::metadata(path_of(file))?;
        let born =
            status.created().ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
        let of_name = || hash(path.file_name().unwrap_or_default());
        Ok(Key(status.ino(), born.map_or_else(of_name, |born| born.as_nanos() as u64)))
    }

    /// Returns a key that stands for whatever is at `path`. Its inode number is 0, which no file has.
    pub(crate) fn of_path(path: &Path) -> Key {
        Key(0, hash(path.as_os_str()))
    }
}

fn hash(text: &OsStr) -> u64 {
    u64::from_le_bytes(digest::of_bytes(text.as_bytes()).as_chunks().0[0])
}

/// The project's log of verdicts, with what this process has read of it or has yet to write.
pub struct Verdicts {
    directory: OwnedFd,
    known: HashMap<Key, Verdict>,
    /// How much of the log is in `known`.
    read: u64,
    unsaved: Vec<(Key, Verdict)>,
}

impl Verdicts {
    pub fn new(directory: OwnedFd) -> Verdicts {
        Verdicts { directory, known: HashMap::new(), read: 0, unsaved: Vec::new() }
    }

    pub fn get(&mut self, key: Key) -> Result<Option<Verdict>> {
        let (added, end) = log::read::<(Key, Verdict)>(&self.directory, FILE, self.read)?;
        self.known.extend(added);
        self.read = end;
        Ok(self.known.get(&key).copied())
    }

    pub fn set(&mut self, key: Key, verdict: Verdict) -> Result<()> {
        match self.known.get(&key) {
            Some(known) if *known == verdict => return Ok(()),
            None if self.known.len() >= MAX_VERDICTS => return Err(Errno::DQUOT.into()),
            _ => self.known.insert(key, verdict),
        };
        self.unsaved.push((key, verdict));
        // A failure is ignored, since a full disk must not keep the guest from reading. A change that could mislead a
        // later sandbox calls `save` first.
        let _ = self.save();
        Ok(())
    }

    /// Appends to the log the verdicts that could not be written so far.
    pub fn save(&mut self) -> Result<()> {
        while let Some(verdict) = self.unsaved.first() {
            Log::open(&self.directory, FILE)?.append(verdict)?;
            self.unsaved.remove(0);
        }
        Ok(())
    }
}
