//! Makes a mount behave as a directory, for the system calls in which it would not.
//!
//! Nearly always the mount is only taken away, and the program's own call then goes on, with the program's own
//! rights. Only a rename from one mount to another has to be made for it.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::fs::{Access, AtFlags, CWD, StatxFlags};
use rustix::io::Errno;

use super::filter::{Argument, Call, Listener, Notification};
use super::mounts::{DIRECTORIES, SOURCE};
use super::{Directories, mountinfo, trees};
use crate::errors::ResultExt;
use crate::groups::act_as;

struct Handler {
    directories: Arc<Directories>,
    listener: OnceLock<Listener>,
    /// How many of the handler's threads are free to take a call.
    free: AtomicUsize,
}

/// Installs the seccomp filter on the calling thread, and starts to handle the calls that it stops.
pub(super) fn start(directories: Arc<Directories>) -> io::Result<()> {
    let handler = Arc::new(Handler { directories, listener: OnceLock::new(), free: 0.into() });
    // The handler's thread starts before the filter is installed, so that neither it nor the threads that it
    // starts are filtered.
    handler.add_thread()?;
    let listener = Listener::install().or_cannot("filter system calls")?;
    handler.listener.get_or_init(|| listener);
    Ok(())
}

/// Turns a thread's path argument into a path by which PID 1 reaches the same file. Returns `None` for a path
/// in `/proc`, `/dev` or `/sys`, which could lead PID 1 to its own descriptors.
fn resolve(thread: i32, Argument { directory, path }: &Argument) -> Option<PathBuf> {
    let start = match *directory {
        _ if ["/proc", "/dev", "/sys"].iter().any(|top| path.starts_with(top)) => return None,
        _ if path.is_absolute() => "root".into(),
        libc::AT_FDCWD => "cwd".into(),
        descriptor => format!("fd/{descriptor}"),
    };
    Some(Path::new(&format!("/proc/{thread}/{start}")).join(path.strip_prefix("/").unwrap_or(path)))
}

/// The mount, the inode and the device of the directory that `path` is in.
fn parent_of(path: &Path) -> Option<(u64, u64, u64)> {
    let status = rustix::fs::statx(
        CWD,
        path.parent()?.join("."),
        AtFlags::STATX_DONT_SYNC,
        StatxFlags::MNT_ID,
    )
    .ok()?;
    Some((
        status.stx_mnt_id,
        status.stx_ino,
        rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor),
    ))
}

/// The user and group as which the thread accesses files. Returns `None` for a thread with `no_new_privs`: it
/// may be in a sandbox of its own, whose limits PID 1 would bypass by making the call for it.
fn identity_of(thread: i32) -> Option<(u32, u32)> {
    let status = std::fs::read_to_string(format!("/proc/{thread}/status")).ok()?;
    let last = |key: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(key))?
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    };
    (last("NoNewPrivs:")? == 0).then_some((last("Uid:")?, last("Gid:")?))
}

/// Runs `action` with this thread accessing files as that user and group.
#[allow(unsafe_code)]
fn as_user<T>((user, group): (u32, u32), action: impl FnOnce() -> T) -> T {
    // SAFETY: it takes a number, changes only this thread, and returns the number before.
    let become_user = |user: u32| unsafe { libc::setfsuid(user) } as u32;
    let before = (become_user(user), act_as(group));
    let outcome = action();
    become_user(before.0);
    act_as(before.1);
    outcome
}

/// Whether `path` lies below the directory, by whatever names.
fn is_below(path: &Path, directory: &Metadata) -> bool {
    let identity = |found: &Metadata| (found.dev(), found.ino());
    let upward =
        std::iter::successors(path.parent().map(Path::to_owned), |path| Some(path.join("..")));
    let mut seen = HashSet::new();
    let above = upward.map_while(|path| path.metadata().ok()).map(|found| identity(&found));
    above.take_while(|found| seen.insert(*found)).any(|found| found == identity(directory))
}

impl Handler {
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let handler = Arc::clone(self);
        self.free.fetch_add(1, Ordering::Relaxed);
        std::thread::Builder::new().spawn(move || handler.serve()).map(drop)
    }

    fn serve(self: Arc<Self>) {
        let listener = self.listener.wait();
        let own = rustix::thread::gettid();
        // A program waits for each answer, so this thread gets the highest priority. If that fails, the answers
        // are only slower.
        let _ = rustix::process::setpriority_process(Some(own), -20);
        loop {
            let Some(notification) = listener.receive() else { continue };
            let Notification { thread, call: Some(call), .. } = &notification else {
                listener.answer(&notification, None);
                continue;
            };
            if !self.may_concern(call) {
                listener.answer(&notification, None);
                continue;
            }
            // Another thread is started if this was the last free one. Following a path can wait for a mount,
            // or for a file system of the user's that makes such calls itself.
            if self.free.fetch_sub(1, Ordering::Relaxed) == 1 && self.add_thread().is_err() {
                self.free.fetch_sub(1, Ordering::Relaxed);
            }
            self.directories.state().clients.insert(own.as_raw_pid(), *thread);
            listener.answer(&notification, self.handle(*thread, call));
            self.free.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn may_be_mount(&self, argument: &Argument) -> bool {
        let is_named = !argument.path.as_os_str().as_bytes().ends_with(b"/.");
        is_named
            && argument
                .path
                .file_name()
                .is_some_and(|name| self.directories.state().names.contains(name))
    }

    /// Whether the call may involve a dependency directory. This rules out most calls by their arguments alone,
    /// without touching a file.
    fn may_concern(&self, call: &Call) -> bool {
        match call {
            Call::OpenPath(_) => true,
            Call::RemoveDirectory(path) => self.may_be_mount(path),
            Call::Rename(from, to, _) => {
                (from.directory, from.path.parent()) != (to.directory, to.path.parent())
                    || self.may_be_mount(from)
                    || self.may_be_mount(to)
            }
        }
    }

    fn handle(&self, thread: i32, call: &Call) -> Option<io::Result<()>> {
        match call {
            Call::OpenPath(path) => resolve(thread, path)?.metadata().ok().and(None),
            Call::RemoveDirectory(path) => {
                self.directories.prepare_removal(&resolve(thread, path)?).err().map(Err)
            }
            Call::Rename(from, to, flags) => self.rename(thread, from, to, *flags),
        }
    }

    fn rename(
        &self,
        thread: i32,
        from: &Argument,
        to: &Argument,
        flags: u32,
    ) -> Option<io::Result<()>> {
        let old = resolve(thread, from)?;
        let new = resolve(thread, to)?;
        let source = parent_of(&old)?;
        let target = parent_of(&new)?;
        let is_taken = || flags == libc::RENAME_NOREPLACE && new.symlink_metadata().is_ok();

        if flags & !libc::RENAME_NOREPLACE != 0
            || (source, old.file_name()) == (target, new.file_name())
        {
            return None;
        } else if source.0 != target.0 {
            let user = self
                .is_project_and_ours(thread, [source.0, target.0])
                .then(|| identity_of(thread))??;
            return Some(if is_taken() {
                Err(Errno::EXIST.into())
            } else {
                as_user(user, || self.move_across(&old, &new))
            });
        } else if source.2 != self.directories.device || is_taken() {
            return None;
        }
        let is_directory = old.symlink_metadata().ok()?.is_dir();
        if self.may_be_mount(from) {
            self.directories.state().names.extend(to.path.file_name().map(Into::into));
        }
        let prepared = if self.may_be_mount(to) && is_directory {
            self.directories.prepare_removal(&new)
        } else {
            Ok(())
        };
        prepared
            .and_then(|()| {
                self.directories.prepare_move(&old, (source != target).then_some(thread))
            })
            .err()
            .map(Err)
    }

    /// Whether the two mounts would be one file system if there were no dependency directories.
    fn is_project_and_ours(&self, thread: i32, ids: [u64; 2]) -> bool {
        let mounts = mountinfo::of_thread(thread);
        let handles = &self.directories.handles;
        let disk = handles.disk.0.metadata().map_or(0, |disk| disk.dev());
        let device = self.directories.device;
        let is_ours = |mount: &mountinfo::Mount| {
            mount.source == Path::new(SOURCE)
                || mount.device == disk && mount.root.starts_with(Path::new("/").join(DIRECTORIES))
        };
        let both = Vec::from_iter(mounts.iter().filter(|mount| ids.contains(&mount.id)));
        both.len() == 2
            && both.iter().any(|mount| is_ours(mount))
            && both.iter().all(|mount| is_ours(mount) || mount.device == device)
    }

    fn move_across(&self, old: &Path, new: &Path) -> io::Result<()> {
        let parent = old.parent().ok_or(Errno::INVAL)?.join(".");
        rustix::fs::accessat(CWD, parent, Access::WRITE_OK, AtFlags::EACCESS)?;
        let moved = old.symlink_metadata()?;
        if moved.is_dir() && is_below(new, &moved) {
            return Err(Errno::INVAL.into());
        }
        // Only root may report to the file server.
        trees::move_across(old, new, &|directory: &Path| {
            as_user((0, 0), || self.directories.prepare_removal(directory))
        })
    }
}
