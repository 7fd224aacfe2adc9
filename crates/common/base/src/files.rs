//! Reading and writing brig's own files.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Dir, DirEntry, FileType, Mode, OFlags};

use crate::{Result, ResultExt};

const MAX_TEXT: usize = 1 << 20;
/// The prefix of temporary files. It names brig, since a linked profile is written among the user's
/// own files.
const DRAFT: &str = ".brig-draft-";
/// The age at which a temporary file counts as abandoned: far longer than any write takes.
const ABANDONED: Duration = Duration::from_secs(600);

/// Creates a directory and its missing parents, so that only the user can enter the new ones.
pub fn make_private_directory(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .or_cannot(format_args!("create {}", path.display()))
}

/// Turns a "not found" error into `Ok(None)`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Reads all of `source`, and fails as soon as it is over `limit` bytes, so that a huge or endless one is refused
/// quickly.
pub fn read_limited(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        let cause = format!("it is over the limit of {} KiB", limit >> 10);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}

/// Reads a small text file as editors save it, with or without a byte order mark.
pub fn read_user_text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_limited(File::open(path)?, MAX_TEXT)?).0.into_owned())
}

/// Reads a small file that a guest can replace. Returns `None` for a link, a FIFO, or anything else that is not a
/// readable file of UTF-8 text.
pub fn read_text(path: &Path) -> Option<String> {
    let flags = (OFlags::NONBLOCK | OFlags::NOFOLLOW).bits() as i32;
    let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    String::from_utf8(read_limited(file, MAX_TEXT).ok()?).ok()
}

/// Replaces the file whole or not at all. An existing file keeps its mode, and a symlink, as
/// dotfile managers make, keeps pointing at it.
pub fn replace(path: &Path, bytes: &[u8], new_mode: u32) -> Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let directory = path.parent().unwrap_or(path);
    make_private_directory(directory)?;
    sweep_drafts(directory);
    let write = || -> io::Result<()> {
        let existing = optional(fs::metadata(path))?.map(|metadata| metadata.permissions());
        let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT, directory)?;
        draft.write_all(bytes)?;
        draft.as_file().set_permissions(existing.unwrap_or(Permissions::from_mode(new_mode)))?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().or_cannot(format_args!("write {}", path.display()))
}

/// Deletes the temporary files of a writer that was killed. Such a file may hold secrets that have since been deleted.
fn sweep_drafts(directory: &Path) {
    let is_abandoned = |entry: &fs::DirEntry| {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        entry.file_name().to_str().is_some_and(|name| name.starts_with(DRAFT))
            && age() > Some(ABANDONED)
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    for entry in entries.filter(is_abandoned) {
        fs::remove_file(entry.path()).or_log("remove an abandoned temporary file");
    }
}

/// Holds an exclusive lock on `path` until the result is dropped. `waiting` is called if another
/// process has it.
pub fn lock(path: &Path, waiting: impl FnOnce()) -> Result<File> {
    take_lock(path, waiting, File::try_lock, File::lock)
}

/// As [`lock`], but shared with others who take it this way.
pub fn lock_shared(path: &Path, waiting: impl FnOnce()) -> Result<File> {
    take_lock(path, waiting, File::try_lock_shared, File::lock_shared)
}

/// Takes the exclusive lock of a file that exists, unless another process has any.
pub fn try_lock(path: &Path) -> Option<File> {
    File::open(path).ok().filter(|file| file.try_lock().is_ok())
}

/// Whether someone holds a lock, shared or exclusive, on the file.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_err())
}

fn take_lock(
    path: &Path,
    waiting: impl FnOnce(),
    attempt: fn(&File) -> Result<(), fs::TryLockError>,
    wait: fn(&File) -> io::Result<()>,
) -> Result<File> {
    make_private_directory(path.parent().unwrap_or(path))?;
    let take = || -> io::Result<File> {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        if attempt(&file).is_err() {
            waiting();
            wait(&file)?;
        }
        Ok(file)
    };
    take().or_cannot(format_args!("lock {}", path.display()))
}

/// Deletes a tree that the guest has written, read-only directories included. Follows no link.
///
/// Each directory is moved to the top before it is entered, so any depth takes two descriptors.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match optional(path.symlink_metadata())? {
        Some(metadata) if metadata.is_dir() => {}
        found => return found.map_or(Ok(()), |_| fs::remove_file(path)),
    }
    let open = |parent: BorrowedFd<'_>, name: &Path| {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::openat(parent, name, flags, Mode::empty())
    };
    // An error is ignored here: if the mode still keeps us out, the `open` below reports that.
    let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
    let top = open(CWD, path)?;
    let mut pending = vec![".".to_owned()];
    let mut numbers = 0u64..;
    while let Some(name) = pending.pop() {
        let directory = open(top.as_fd(), name.as_ref())?;
        let entries = Dir::read_from(&directory)?.collect::<Result<Vec<_>, _>>()?;
        for entry in entries.iter().map(DirEntry::file_name).filter(|e| ![c".", c".."].contains(e))
        {
            let mode = rustix::fs::statat(&directory, entry, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
            if !FileType::from_raw_mode(mode).is_dir() {
                rustix::fs::unlinkat(&directory, entry, AtFlags::empty())?;
                continue;
            } else if !Mode::from_raw_mode(mode).contains(Mode::RWXU) {
                rustix::fs::chmodat(&directory, entry, Mode::RWXU, AtFlags::empty())?;
            }
            let mut names = numbers.by_ref().map(|number| format!(".{number}"));
            let free = names.find(|name| path.join(name).symlink_metadata().is_err());
            let free = free.unwrap_or_default();
            rustix::fs::renameat(&directory, entry, &top, &free)?;
            pending.push(free);
        }
        if name != "." {
            rustix::fs::unlinkat(&top, name, AtFlags::REMOVEDIR)?;
        }
    }
    fs::remove_dir(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_killed_writers_draft_is_swept_once_it_is_old() {
        let directory = tempfile::tempdir().unwrap();
        let draft =
            || tempfile::NamedTempFile::with_prefix_in(DRAFT, &directory).unwrap().keep().unwrap();
        let (file, old) = draft();
        let (_, new) = draft();
        let users = directory.path().join(".draft-readme");
        for file in [file, File::create(&users).unwrap()] {
            file.set_modified(std::time::SystemTime::now() - 2 * ABANDONED).unwrap();
        }
        replace(&directory.path().join("file"), b"", 0o600).unwrap();
        assert!(!old.exists() && new.exists() && users.exists());
    }
}
