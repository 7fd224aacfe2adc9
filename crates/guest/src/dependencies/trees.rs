//! Copies and moves a file or a tree from one file system to another.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};
use rustix::io::Errno;

/// A callback that runs before each directory is removed.
type Prepare<'a> = &'a dyn Fn(&Path) -> io::Result<()>;

/// Returns an unused temporary name in the same directory as `path`.
pub fn name_beside(path: &Path) -> PathBuf {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let names = std::iter::repeat_with(|| {
        path.with_file_name(format!(".brig-moving-{}", LAST.fetch_add(1, Ordering::Relaxed)))
    });
    names.into_iter().find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}

/// Copies a file or a tree, with its modes, owners and times. `to` must not exist.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let original = from.symlink_metadata()?;
    let permissions = Permissions::from_mode(original.mode());
    match FileType::from_raw_mode(original.mode()) {
        FileType::Directory => {
            fs::create_dir(to)?;
            fs::read_dir(from)?.try_for_each(|entry| {
                entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name())))
            })?;
        }
        FileType::Symlink => symlink(fs::read_link(from)?, to)?,
        FileType::RegularFile => drop(fs::copy(from, to)?),
        kind => rustix::fs::mknodat(CWD, to, kind, Mode::empty(), original.rdev())?,
    }
    // As with `mv`, a user who may not give a file away keeps it.
    let _ = lchown(to, Some(original.uid()), Some(original.gid()));
    (!original.is_symlink()).then(|| fs::set_permissions(to, permissions)).transpose()?;
    let times = Timestamps {
        last_access: Timespec { tv_sec: original.atime(), tv_nsec: original.atime_nsec() },
        last_modification: Timespec { tv_sec: original.mtime(), tv_nsec: original.mtime_nsec() },
    };
    Ok(rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn remove(path: &Path, prepare: Prepare<'_>) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path(), prepare))?;
    prepare(path).and_then(|()| fs::remove_dir(path))
}

/// Does what `rename` would, across file systems. A file appears at `to` atomically, and a directory entry by
/// entry. The original is removed only when the whole copy is made.
pub fn move_across(from: &Path, to: &Path, prepare: Prepare<'_>) -> io::Result<()> {
    let is_directory = from.symlink_metadata()?.is_dir();
    let replaced = to.symlink_metadata().ok();
    match replaced.map(|replaced| replaced.is_dir()) {
        Some(true) if is_directory => prepare(to).and_then(|()| fs::remove_dir(to))?,
        Some(true) => return Err(Errno::ISDIR.into()),
        Some(false) if is_directory => return Err(Errno::NOTDIR.into()),
        _ => {}
    }
    let draft = if is_directory { to.to_owned() } else { name_beside(to) };
    let copied = copy(from, &draft)
        .and_then(|()| if is_directory { Ok(()) } else { fs::rename(&draft, to) });
    // If the destination already existed, another program made it, and it must not be removed.
    let is_ours = |error: &io::Error| error.kind() != io::ErrorKind::AlreadyExists;
    copied.inspect_err(|error| drop(is_ours(error).then(|| remove(&draft, prepare))))?;
    remove(from, prepare)
}
