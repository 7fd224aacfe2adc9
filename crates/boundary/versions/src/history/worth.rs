//! Judges what would be lost with a version of a file. In doubt it is the user's.
//!
//! The guest must not be able to make the user's file expendable. So a version counts as the guest's
//! only by a stamp that it cannot set, and a directory as rebuildable only if the guest has neither
//! made its marker nor moved anything on the way to the file.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Result, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use rustix::fs::AtFlags;
use sha2::{Digest, Sha256};

use super::space::Worth;
use super::{rebuildable, step};
use crate::directory;
use crate::log::open_to_append;
use crate::state::{find, reopen};
use crate::version::Stamp;

/// A step's file of the hashes of the stamps of the versions that the guest made, as little-endian `u64`s.
const MADE: &str = "made";
/// The file of the inodes that guests have moved, or made as markers, as little-endian `u64`s. It never
/// expires, or a marker that a guest has planted would in time pass for the user's.
const PLACED: &str = "placed";
const MAX_DIRECTORIES: usize = 50_000;

/// Whether a directory lies in a rebuildable one, and who put the marker there.
#[derive(Clone, Copy, Default)]
struct Marking {
    by_user: bool,
    by_anyone: bool,
    is_moved: bool,
}

/// Decides the [`Worth`] of a version, from what guests have made and moved.
#[derive(Default)]
pub struct Classifier {
    /// What the `MADE` files hold. It is read when it is first needed, as is `placed`.
    made: Option<HashSet<u64>>,
    placed: Option<HashSet<u64>>,
    /// The directories that have been judged. They are remembered, since `rm -r` takes a marker away
    /// before the files that it marks.
    directories: HashMap<(usize, PathBuf), Marking>,
}

fn hash(stamp: &Stamp) -> u64 {
    let bytes = postcard::to_stdvec(stamp).unwrap_or_default();
    u64::from_le_bytes(Sha256::digest(bytes).as_chunks().0[0])
}

fn read_numbers(steps: &OwnedFd, path: &Path, into: &mut HashSet<u64>) -> Result<()> {
    let mut bytes = Vec::new();
    if let Some(file) = find(steps, path)? {
        reopen(&file)?.read_to_end(&mut bytes)?;
    }
    into.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    Ok(())
}

/// Makes all that guests have made so far count as the user's, as a checkpoint needs.
pub fn forget_made(steps: &OwnedFd) -> Result<()> {
    step::list(steps)?.iter().try_for_each(|step| {
        let unlinked = rustix::fs::unlinkat(
            directory::open_path(steps, &step.path())?,
            MADE,
            AtFlags::empty(),
        );
        brig_base::files::optional(unlinked.map_err(Into::into)).map(drop)
    })
}

/// The versions that the guest has made in one step, until they are written there.
#[derive(Default)]
pub struct Made(Vec<u8>);

impl Made {
    /// Appends the versions to the step's file. A failure only makes them count as the user's later on.
    pub fn save(&mut self, step: &OwnedFd) {
        let hashes = std::mem::take(&mut self.0);
        if !hashes.is_empty() {
            let saved = open_to_append(step, MADE).and_then(|mut file| file.write_all(&hashes));
            saved.or_log("note what the guest has made");
        }
    }
}

impl Classifier {
    fn made(&mut self, steps: &OwnedFd) -> &mut HashSet<u64> {
        self.made.get_or_insert_with(|| {
            let mut made = HashSet::new();
            let read = step::list(steps).and_then(|all| {
                all.iter()
                    .try_for_each(|step| read_numbers(steps, &step.path().join(MADE), &mut made))
            });
            read.or_log("read what guests have made");
            made
        })
    }

    /// Whether a guest made the version that has this stamp.
    pub fn is_made(&mut self, steps: &OwnedFd, stamp: &Stamp) -> bool {
        self.made(steps).contains(&hash(stamp))
    }

    /// Notes that the guest made the version with this stamp, and adds it to `in_step` to be saved.
    pub fn note_made(&mut self, steps: &OwnedFd, stamp: &Stamp, in_step: &mut Made) {
        if self.made(steps).insert(hash(stamp)) {
            in_step.0.extend(hash(stamp).to_le_bytes());
        }
    }

    fn placed(&mut self, steps: &OwnedFd) -> Result<&mut HashSet<u64>> {
        let mut placed = self.placed.take();
        if placed.is_none() {
            read_numbers(steps, PLACED.as_ref(), placed.insert(HashSet::new()))?;
        }
        Ok(self.placed.insert(placed.unwrap_or_default()))
    }

    /// Notes a file or directory that the guest moves, or a marker that it makes.
    pub fn note_placed(&mut self, steps: &OwnedFd, inode: u64) -> Result<()> {
        if self.placed(steps)?.insert(inode) {
            let mut file: File = open_to_append(steps, PLACED)?;
            // A full disk may have cut the last number.
            let length = file.metadata()?.len();
            (length % 8 > 0).then(|| file.set_len(length / 8 * 8)).transpose()?;
            file.write_all(&inode.to_le_bytes())?;
        }
        Ok(())
    }

    /// Forgets what is cached, so that directories are judged anew and what other sandboxes have placed is read.
    pub fn begin_step(&mut self) {
        self.placed = None;
        self.directories.clear();
    }

    /// Forgets how directories were judged. That is needed when one moves, since it takes other paths along.
    pub fn forget_directories(&mut self) {
        self.directories.clear();
    }

    /// Judges the file at `path`, whose stamp is `stamp`. `tree` is the shared directory that holds it,
    /// with its number.
    pub fn worth(
        &mut self,
        steps: &OwnedFd,
        tree: (usize, &OwnedFd),
        path: &Path,
        stamp: &Stamp,
    ) -> Result<Worth> {
        let marking = self.marking(steps, tree, path.parent().unwrap_or(path))?;
        Ok(if self.is_made(steps, stamp) {
            if marking.by_anyone { Worth::Rebuildable } else { Worth::Guests }
        } else if marking.by_user
            && !marking.is_moved
            && !self.placed(steps)?.contains(&stamp.inode)
        {
            Worth::Rebuildable
        } else {
            Worth::Users
        })
    }

    fn marking(
        &mut self,
        steps: &OwnedFd,
        (number, tree): (usize, &OwnedFd),
        directory: &Path,
    ) -> Result<Marking> {
        if self.directories.len() > MAX_DIRECTORIES {
            self.directories.clear();
        }
        let mut marking = Marking::default();
        let mut unknown = Vec::new();
        for above in directory.ancestors().filter(|above| above.file_name().is_some()) {
            if let Some(known) = self.directories.get(&(number, above.into())) {
                marking = *known;
                break;
            }
            unknown.push(above);
        }
        for directory in unknown.into_iter().rev() {
            let placed = self.placed(steps)?;
            let is_placed = |path: &Path| {
                Some(placed.contains(&Stamp::of(find(tree, path).ok()??).ok()?.inode))
            };
            marking.is_moved |= is_placed(directory) != Some(false);
            for is_guests in rebuildable::markers_of(directory).filter_map(|path| is_placed(&path))
            {
                marking.by_anyone = true;
                marking.by_user |= !is_guests;
            }
            self.directories.insert((number, directory.into()), marking);
        }
        Ok(marking)
    }
}
