//! Writes a file or a tree to a stream.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, FileType, OFlags};
use rustix::io::Errno;

use super::{Copied, TOP, at, place};
use crate::{Kind, Member, Writer};

pub struct Source {
    parent: OwnedFd,
    /// For messages.
    path: PathBuf,
    /// The depth and name of each, a directory before what it holds. They are listed before any is
    /// sent, so that a copy into the tree itself comes to an end.
    entries: Vec<(usize, OsString)>,
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Source> {
        let (parent, name) = place::find(path)?;
        let mut entries = Vec::new();
        list(&parent, name, (path, 0), &mut entries, &mut Copied::default())?;
        Ok(Source { parent, path: path.into(), entries })
    }

    pub fn pack(self, to: &mut dyn Write) -> io::Result<Copied> {
        // When dropped it would write zeros, which could pass for the end of a file that failed.
        let mut writer = ManuallyDrop::new(Writer::new(to));
        let (mut copied, mut directories) =
            (Copied::default(), vec![(self.parent, PathBuf::new())]);
        for (depth, name) in &self.entries {
            directories.truncate(depth + 1);
            // Its directory has gone since it was listed.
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

fn list(
    directory: &OwnedFd,
    name: &OsStr,
    (shown, depth): (&Path, usize),
    entries: &mut Vec<(usize, OsString)>,
    total: &mut Copied,
) -> io::Result<()> {
    let (kind, status) = match place::status(directory, name) {
        Err(Errno::NOENT) if depth > 0 => return Ok(()),
        found => found.map_err(at(shown))?,
    };
    if depth == 0 && !kind.is_file() && !kind.is_dir() {
        return Err(io::Error::other(format!("{} is no file or directory", shown.display())));
    }
    total.add(depth, if kind.is_file() { status.st_size.unsigned_abs() } else { 0 })?;
    entries.push((depth, name.into()));
    if kind.is_dir() {
        let opened = place::open(directory, name, OFlags::DIRECTORY).map_err(at(shown))?;
        for entry in Dir::read_from(&opened).map_err(at(shown))? {
            let entry = entry.map_err(at(shown))?;
            let child = OsStr::from_bytes(entry.file_name().to_bytes());
            if child != "." && child != ".." {
                list(&opened, child, (&shown.join(child), depth + 1), entries, total)?;
            }
        }
    }
    Ok(())
}

/// Returns its size.
fn add_file(
    writer: &mut Writer<&mut dyn Write>,
    member: Member,
    directory: &OwnedFd,
    name: &OsStr,
) -> io::Result<u64> {
    // It may have become a FIFO.
    let file = File::from(place::open(directory, name, OFlags::NONBLOCK | OFlags::NOCTTY)?);
    let size = file.metadata()?.size();
    writer.add(&Member { kind: Kind::File(size), ..member }, file.chain(Shrunk)).map(|()| size)
}

/// Fails where the writer would pad a file with zeros.
struct Shrunk;

impl Read for Shrunk {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("it got shorter while it was copied"))
    }
}
