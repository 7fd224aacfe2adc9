//! The guest home, held open. Writes refuse symlinks and special files; reads follow the links
//! that stay inside.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use brig_base::{Failure, Result, files};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawMode};
use rustix::io::Errno;

/// The largest file that is read. Claude Code's state file grows with its history.
const MAX_READ: usize = 64 << 20;

/// An open guest home. Its methods take paths relative to it, and reach nothing outside it.
pub struct GuestHome {
    directory: Dir,
    pub path: PathBuf,
}

impl GuestHome {
    /// Opens the home at the real path `path`, and makes it if it is absent.
    pub fn open(path: &Path) -> Result<GuestHome> {
        let open = || descend(File::open("/")?.into(), path);
        let directory = open().map_err(|error| {
            Failure::general(format!(
                "cannot open the guest home {}: {}",
                path.display(),
                describe(&error)
            ))
        })?;
        Ok(GuestHome { directory: Dir::from_std_file(directory.into()), path: path.to_owned() })
    }

    /// Opens a directory, and makes what is missing of it.
    pub fn directory(&self, relative: &Path) -> Result<OwnedFd> {
        let open = || descend(self.directory.as_fd().try_clone_to_owned()?, relative);
        open().map_err(|error| self.refusal(relative, &error))
    }

    pub fn has(&self, relative: &str) -> bool {
        self.directory.symlink_metadata(relative).is_ok()
    }

    /// Whether a regular file that is not empty is at this path.
    pub fn has_content(&self, relative: &str) -> bool {
        self.directory
            .symlink_metadata(relative)
            .is_ok_and(|found| found.is_file() && found.len() > 0)
    }

    pub fn remove(&self, relative: &str) -> Result<()> {
        self.at_file(relative, |parent, name, _| {
            Ok(rustix::fs::unlinkat(parent, name, AtFlags::empty())?)
        })
    }

    /// Reads a regular file, or returns `None` if it does not exist.
    pub fn read(&self, relative: &str) -> Result<Option<Vec<u8>>> {
        let read = || {
            // Opening a FIFO would wait for a writer.
            let flags = OFlags::NONBLOCK.bits() as i32;
            let file = self
                .directory
                .open_with(relative, OpenOptions::new().read(true).custom_flags(flags))?;
            if !file.metadata()?.is_file() {
                return Err(not_regular());
            }
            files::read_limited(file, MAX_READ)
        };
        files::optional(read()).map_err(|error| self.refusal(relative.as_ref(), &error))
    }

    /// Replaces a file whole, unless it has these bytes already.
    pub fn write(&self, relative: &str, bytes: &[u8], mode: RawMode) -> Result<()> {
        self.at_file(relative, |parent, name, exists| {
            let has_mode = || {
                rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|old| old.st_mode & 0o777 == mode)
            };
            if exists
                && has_mode()
                && self.read(relative).is_ok_and(|old| old.as_deref() == Some(bytes))
            {
                return Ok(());
            }
            let draft = draft_name()?;
            create(parent, draft.as_ref(), mode, bytes)?.sync_all()?;
            Ok(rustix::fs::renameat(parent, &draft, parent, name)?)
        })
    }

    /// Creates an empty file, unless a regular file is there already.
    pub fn ensure_file(&self, relative: &str) -> Result<()> {
        self.at_file(relative, |parent, name, exists| match exists {
            true => Ok(()),
            false => create(parent, name, 0o600, io::empty()).map(drop),
        })
    }

    /// Moves a regular file of the home's top to `to`, unless a file is there.
    pub fn move_file(&self, name: &str, to: &str) -> Result<()> {
        if !self.directory.symlink_metadata(name).is_ok_and(|metadata| metadata.is_file()) {
            return Ok(());
        }
        self.at_file(to, |parent, new_name, exists| match exists {
            true => Ok(()),
            false => Ok(rustix::fs::renameat(&self.directory, name, parent, new_name)?),
        })
    }

    /// Gives `action` the parent and name of a regular file, and whether it exists.
    fn at_file(
        &self,
        relative: &str,
        action: impl FnOnce(&OwnedFd, &OsStr, bool) -> io::Result<()>,
    ) -> Result<()> {
        let relative = Path::new(relative);
        let parent = self.directory(relative.parent().unwrap_or(relative))?;
        let name = relative.file_name().unwrap_or_default();
        let outcome = match rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) if FileType::from_raw_mode(stat.st_mode).is_file() => {
                action(&parent, name, true)
            }
            Ok(_) => Err(not_regular()),
            Err(Errno::NOENT) => action(&parent, name, false),
            Err(error) => Err(error.into()),
        };
        outcome.map_err(|error| self.refusal(relative, &error))
    }

    /// Returns the failure for a path in the home that cannot be used, with advice for the user.
    pub fn refusal(&self, relative: &Path, error: &io::Error) -> Failure {
        Failure::general(format!(
            "cannot use {}: {}",
            self.path.join(relative).display(),
            describe(error)
        ))
        .action("the sandbox can write there, so look at it, then remove it and run again")
    }
}

fn not_regular() -> io::Error {
    io::Error::other("it is a symlink, or something else that is not a regular file")
}

fn describe(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::LOOP | Errno::NOTDIR) => {
            "a symlink or a file stands where a directory belongs".into()
        }
        _ => error.to_string(),
    }
}

/// Returns a random name for a file that is written whole before it is renamed into place.
pub fn draft_name() -> io::Result<String> {
    Ok(format!(
        ".brig-draft-{:016x}",
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?
    ))
}

/// Makes a new file. It is never opened through a link.
pub fn create(
    parent: &OwnedFd,
    name: &OsStr,
    mode: RawMode,
    mut content: impl Read,
) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?);
    io::copy(&mut content, &mut file)?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
    Ok(file)
}

/// Opens `path` below `directory` one component at a time, through no symlink, and makes the missing directories.
pub fn descend(mut directory: OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    // `O_PATH` is used where it exists, since a directory above the home may be searchable but not readable.
    #[cfg(target_os = "linux")]
    const PASSING: OFlags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    const PASSING: OFlags = OFlags::RDONLY;

    let flags = PASSING | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    for component in path.components().filter(|component| *component != Component::RootDir) {
        let Component::Normal(name) = component else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let open = || rustix::fs::openat(&directory, name, flags, Mode::empty());
        directory = match open() {
            Err(Errno::NOENT) => match rustix::fs::mkdirat(&directory, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => open()?,
                Err(error) => return Err(error.into()),
            },
            opened => opened?,
        };
    }
    Ok(directory)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nothing_is_written_or_read_through_a_link_out_of_the_home() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir(top.join("outside")).unwrap();
        fs::write(top.join("outside/file"), "private").unwrap();
        let home = GuestHome::open(&top.join("home")).unwrap();
        symlink("../outside", top.join("home/directory")).unwrap();
        symlink("../outside/file", top.join("home/file")).unwrap();
        symlink("../outside/new", top.join("home/dangling")).unwrap();

        for path in ["directory/file", "directory/new", "file", "dangling"] {
            assert!(home.write(path, b"x", 0o600).is_err(), "{path}");
            assert!(home.ensure_file(path).is_err(), "{path}");
        }
        assert!(home.read("file").is_err() && home.read("directory/file").is_err());
        assert_eq!(fs::read_dir(top.join("outside")).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(top.join("outside/file")).unwrap(), "private");
    }

    #[test]
    fn a_read_follows_a_link_that_stays_inside_and_never_waits_on_a_fifo() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        let home = GuestHome::open(&top).unwrap();
        home.write("a/real", b"inside", 0o600).unwrap();
        symlink("a/real", top.join("link")).unwrap();
        assert!(
            std::process::Command::new("mkfifo").arg(top.join("fifo")).status().unwrap().success()
        );
        assert_eq!(home.read("link").unwrap().unwrap(), b"inside");
        assert!(home.read("fifo").is_err());
    }
}
