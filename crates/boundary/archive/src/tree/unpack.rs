//! Makes a file or a tree from a hostile stream.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{Copied, TOP, at, place};
use crate::{Kind, Member};

/// The place where a copied file or tree is to be made.
pub struct Target {
    parent: OwnedFd,
    name: OsString,
    pub path: PathBuf,
    /// Whether the path was typed with a final `/`, so that only a directory may be made there.
    must_be_directory: bool,
    /// A limit on the size of all its files together, below the general one. Holes can make them larger than the
    /// stream.
    pub max_bytes: u64,
}

impl Target {
    /// Chooses the place as `cp -r` does: `path` itself, or `name` inside `path` if that is a directory. With no name,
    /// such a directory gets the contents.
    pub fn open(path: &Path, name: Option<&OsStr>) -> io::Result<Target> {
        let (parent, last) = place::find(path)?;
        let must_be_directory = path.as_os_str().as_bytes().ends_with(b"/");
        Ok(match name.zip(place::enter(&parent, last).ok()) {
            Some((name, parent)) => Target {
                parent,
                name: name.into(),
                path: path.join(name),
                must_be_directory: false,
                max_bytes: u64::MAX,
            },
            None => Target {
                parent,
                name: last.into(),
                path: path.into(),
                must_be_directory,
                max_bytes: u64::MAX,
            },
        })
    }

    /// Makes the files of the stream `from`. Calls `on_link` for each symlink that it makes, with its path below the
    /// top and its target.
    pub fn unpack(
        self,
        from: impl Read,
        mut on_link: impl FnMut(&Path, &Path),
    ) -> io::Result<Copied> {
        let Target { parent, name: top, path, must_be_directory, max_bytes } = self;
        // `directories` has those above the last member, each with the stream's name for it.
        let mut copied = Copied::default();
        let mut directories = vec![(parent, Vec::new())];
        crate::read(from, |member, content| {
            let names: Vec<_> = member.path.split(|byte| *byte == b'/').collect();
            let depth = names.len() - 1;
            directories.truncate(depth + 1);
            let is_in_place = match depth {
                0 => copied.entries == 0 && member.path == TOP.as_bytes(),
                _ => directories[1..].iter().map(|(_, name)| name).eq(&names[..depth]),
            };
            if !is_in_place || matches!(names[depth], b"" | b"." | b"..") {
                return Err(io::Error::other(
                    "it holds a path that lies outside what was asked for",
                ));
            } else if depth == 0 && !matches!(member.kind, Kind::File(_) | Kind::Directory) {
                return Err(io::Error::other("it is no file or directory"));
            } else if depth == 0 && must_be_directory && member.kind != Kind::Directory {
                return Err(io::Error::other(format!("{} is no directory", path.display())));
            }
            copied.add(depth, if let Kind::File(size) = member.kind { size } else { 0 })?;
            if copied.bytes > max_bytes {
                return Err(io::Error::other(format!(
                    "it is over the limit of {} MiB",
                    max_bytes >> 20
                )));
            }
            let name = if depth == 0 { &top } else { OsStr::from_bytes(names[depth]) };
            let inner: PathBuf = names[1..].iter().map(|name| OsStr::from_bytes(name)).collect();
            let directory = &directories[depth].0;
            let shown = PathBuf::from_iter(path.iter().chain(&inner));
            match &member.kind {
                Kind::Directory => {
                    let made = make_directory(directory, name, member.mode).map_err(at(&shown))?;
                    directories.push((made, names[depth].to_vec()));
                }
                Kind::File(_) => replace(directory, name, &member, content).map_err(at(&shown))?,
                Kind::Symlink(target) => {
                    replace(directory, name, &member, content).map_err(at(&shown))?;
                    on_link(&inner, OsStr::from_bytes(target).as_ref());
                }
                _ => copied.skipped += 1,
            }
            Ok(())
        })?;
        if copied.entries == 0 { Err(io::Error::other("nothing came")) } else { Ok(copied) }
    }
}

/// Returns `mode` without the set-id and sticky bits. The umask applies too.
fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode((mode & 0o777) as _)
}

fn make_directory(directory: &OwnedFd, name: &OsStr, mode: u32) -> io::Result<OwnedFd> {
    match rustix::fs::mkdirat(directory, name, permissions(mode) | Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    place::enter(directory, name).map_err(|error| match error {
        Errno::NOTDIR | Errno::LOOP => io::Error::other("a file or a link is in the way"),
        other => other.into(),
    })
}

/// Writes a file or a link as a draft, and renames that to `name`. So what was there is never written through, nor lost
/// to a copy that fails.
fn replace(
    directory: &OwnedFd,
    name: &OsStr,
    member: &Member,
    content: &mut dyn Read,
) -> io::Result<()> {
    let draft = format!(".brig-cp-{}", std::process::id());
    // A copy that was killed may have left a draft. If it cannot be removed, creating the new one reports the error.
    let _ = rustix::fs::unlinkat(directory, &draft, AtFlags::empty());
    let written = match &member.kind {
        Kind::Symlink(target) => Ok(rustix::fs::symlinkat(&target[..], directory, &draft)?),
        kind => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = rustix::fs::openat(directory, &draft, flags, permissions(member.mode))?;
            io::copy(content, &mut File::from(file)).and_then(|size| {
                (*kind == Kind::File(size)).then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
            })
        }
    };
    written
        .and_then(|()| Ok(rustix::fs::renameat(directory, &draft, directory, name)?))
        .inspect_err(|_| {
            // The first error is the one to report.
            let _ = rustix::fs::unlinkat(directory, &draft, AtFlags::empty());
        })
}
