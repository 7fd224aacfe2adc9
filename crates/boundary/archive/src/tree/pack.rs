//! Writes a file or a tree to a stream.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_unix::tree::Listing;
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::{Copied, TOP, at, place};
use crate::{Kind, Member, Writer};

/// A file or a tree that has been listed, and is ready to be sent.
pub struct Source {
    parent: OwnedFd,
    /// The path as it was given, which is used only in messages.
    path: PathBuf,
    /// The depth and name of each entry, with a directory before what it holds. All are listed before any is sent, so
    /// that a copy into the tree itself comes to an end.
    entries: Vec<(usize, OsString)>,
}

impl Source {
    /// Lists the file or the tree at `path`, and fails if it is over a limit.
    pub fn open(path: &Path) -> io::Result<Source> {
        let (parent, name) = place::find(path)?;
        let mut entries = Vec::new();
        let mut total = Copied::default();
        Listing::one(&parent, name, ()).map_err(at(path))?.walk(|entry, ()| {
            let kind = entry.kind();
            if entry.depth == 0 && !kind.is_file() && !kind.is_dir() {
                return Err(io::Error::other(format!(
                    "{} is no file or directory",
                    path.display()
                )));
            }
            total.add(
                entry.depth,
                if kind.is_file() { entry.status.st_size.unsigned_abs() } else { 0 },
            )?;
            entries.push((entry.depth, entry.name.into()));
            let shown = || PathBuf::from_iter(path.iter().chain(entry.path.iter().skip(1)));
            kind.is_dir().then(|| entry.enter(()).map_err(at(&shown()))).transpose()
        })?;
        Ok(Source { parent, path: path.into(), entries })
    }

    /// Writes the listed entries to `to` as a tar. An entry below the top that has gone meanwhile is left out.
    pub fn pack(self, to: &mut dyn Write) -> io::Result<Copied> {
        // A dropped writer would write zeros, which could pass for the end of a file that failed.
        let mut writer = ManuallyDrop::new(Writer::new(to));
        let mut copied = Copied::default();
        let mut directories = vec![(self.parent, PathBuf::new())];
        for (depth, name) in &self.entries {
            directories.truncate(depth + 1);
            // The entry is skipped if its directory has gone since it was listed.
            let Some((directory, above)) = directories.get(*depth) else { continue };
            let inner = if *depth == 0 { PathBuf::new() } else { above.join(name) };
            let shown: PathBuf = self.path.iter().chain(&inner).collect();
            let (kind, status) = match place::status(directory, name) {
                Err(Errno::NOENT) if *depth > 0 => continue,
                found => found.map_err(at(&shown))?,
            };
            let path: PathBuf = Path::new(TOP).iter().chain(&inner).collect();
            let mut member = Member::new(path.into_os_string().into_vec(), Kind::Fifo);
            member.mode = status.st_mode as _;
            match kind {
                FileType::RegularFile => {
                    let size =
                        add_file(&mut writer, member, directory, name).map_err(at(&shown))?;
                    copied.add(*depth, size)?;
                    continue;
                }
                FileType::Directory => {
                    directories.push((place::enter(directory, name).map_err(at(&shown))?, inner));
                    member.kind = Kind::Directory;
                }
                FileType::Symlink => {
                    let target = rustix::fs::readlinkat(directory, name, Vec::new());
                    member.kind = Kind::Symlink(target.map_err(at(&shown))?.into_bytes());
                }
                _ => copied.skipped += 1,
            }
            copied.add(*depth, 0)?;
            writer.add(&member, io::empty())?;
        }
        ManuallyDrop::into_inner(writer).finish().map(|()| copied)
    }
}

/// Adds the regular file `name` to the stream, and returns its size.
fn add_file(
    writer: &mut Writer<&mut dyn Write>,
    member: Member,
    directory: &OwnedFd,
    name: &OsStr,
) -> io::Result<u64> {
    // The open must not block, since the file may have become a FIFO.
    let file = File::from(place::open(directory, name, OFlags::NONBLOCK | OFlags::NOCTTY)?);
    let size = file.metadata()?.size();
    writer.add(&Member { kind: Kind::File(size), ..member }, file.chain(Shrunk)).map(|()| size)
}

/// A reader that always fails. Chained after a file that has shrunk, it keeps the writer from padding that with zeros.
struct Shrunk;

impl Read for Shrunk {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("it got shorter while it was copied"))
    }
}
