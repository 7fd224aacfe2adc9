//! Repeats the host's edits, so that watchers fire and caches follow. See [`brig_protocol::Edits`].

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use brig_protocol::{Action, CREATING_GROUP, Edit, Edits, REMOVING_GROUP, WRITING_GROUP};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT,
};
use rustix::io::Errno;
use rustix::mount::FsPickFlags;

use crate::groups::{act_as, detach};

/// Beyond this many waiting batches, dropping the caches is quicker than mending them.
const MAX_BACKLOG: usize = 8;

/// The queue of the thread that repeats the host's edits in the guest.
#[derive(Clone)]
pub struct Replay {
    queue: Sender<Edits>,
    counts: Arc<(Mutex<Counts>, Condvar)>,
}

#[derive(Default)]
struct Counts {
    added: usize,
    done: usize,
}

impl Replay {
    /// Starts the thread. Each of `shares` must be a mount of its own with nothing mounted inside, since an
    /// edit that is repeated in an inner mount would really happen. `store_layers` are the mounts through which
    /// the guest sees the host's package stores, from the top down.
    pub fn start(shares: HashMap<String, OwnedFd>, store_layers: Vec<OwnedFd>) -> Replay {
        let (queue, batches) = mpsc::channel();
        let replay = Replay { queue, counts: Arc::default() };
        let own = replay.clone();
        std::thread::spawn(move || {
            for (number, Edits { edits, is_stale, are_stores_stale, .. }) in
                batches.into_iter().enumerate()
            {
                let is_behind = own.counts().added > number + MAX_BACKLOG;
                // A backlog is skipped in favour of dropping the caches. That misses files that are open, so
                // the `Outdated` edits from the server's checks are still repeated.
                for edit in
                    edits.iter().filter(|edit| !is_behind || edit.action == Action::Outdated)
                {
                    // A failure can be ignored: the host may have changed the name again, and then a later edit
                    // follows.
                    let _ = shares.get(&edit.share).map(|share| repeat(share, edit));
                    act_as(0);
                }
                // One share is enough, since all of them have the same superblock.
                shares
                    .values()
                    .take(usize::from(is_stale || is_behind))
                    .for_each(forget_cached_names);
                store_layers.iter().filter(|_| are_stores_stale).for_each(forget_cached_names);
                own.counts().done += 1;
                own.counts.1.notify_all();
            }
        });
        replay
    }

    pub fn add(&self, edits: Edits) {
        self.counts().added += 1;
        self.queue.send(edits).expect("that thread never ends");
    }

    /// Returns once what has been added so far is done.
    pub fn catch_up(&self) {
        let counts = self.counts();
        let awaited = counts.added;
        drop(self.counts.1.wait_while(counts, |counts| counts.done < awaited));
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.0.lock().expect("panics abort")
    }
}

fn repeat(share: &OwnedFd, Edit { directory, name, action, .. }: &Edit) -> rustix::io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let directory = rustix::fs::openat2(share, &directory[..], flags, Mode::empty(), resolve)?;
    let name = &name[..];
    act_as(match action {
        Action::Removed { .. } => REMOVING_GROUP,
        Action::Created { .. } => CREATING_GROUP,
        Action::Written | Action::Touched | Action::Outdated => WRITING_GROUP,
    });
    let touch = |access: i64| {
        let time = |tv_nsec: i64| Timespec { tv_sec: 0, tv_nsec };
        let times = Timestamps { last_access: time(access), last_modification: time(UTIME_NOW) };
        rustix::fs::utimensat(&directory, name, &times, AtFlags::SYMLINK_NOFOLLOW)
    };
    match *action {
        Action::Removed { is_directory: true } => {
            let remove = || rustix::fs::unlinkat(&directory, name, AtFlags::REMOVEDIR);
            remove().or_else(|error| match error {
                // A dependency directory is a mount, which must be detached first.
                Errno::BUSY => {
                    detach(&directory, OsStr::from_bytes(name));
                    remove()
                }
                _ => Err(error),
            })
        }
        Action::Removed { .. } => rustix::fs::unlinkat(&directory, name, AtFlags::empty()),
        Action::Created { mode } => match FileType::from_raw_mode(mode) {
            FileType::Directory => rustix::fs::mkdirat(&directory, name, Mode::empty()),
            FileType::Symlink => rustix::fs::symlinkat("-", &directory, name),
            kind => rustix::fs::mknodat(&directory, name, kind, Mode::empty(), 0),
        },
        // Setting one time counts as IN_MODIFY, and both as IN_ATTRIB.
        Action::Touched => touch(UTIME_NOW),
        // Before it makes a name the kernel always looks it up, and the server makes nothing for this group.
        Action::Outdated => rustix::fs::mkdirat(&directory, name, Mode::empty()),
        Action::Written => {
            let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            touch(UTIME_OMIT)
                .and_then(|()| rustix::fs::openat(&directory, name, flags, Mode::empty()).map(drop))
        }
    }
}

/// Reconfiguring a filesystem, even with no change, drops its unused dentries.
fn forget_cached_names(share: &OwnedFd) {
    let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
    // If this fails, the names expire by themselves.
    let _ = rustix::mount::fspick(share, "", flags).and_then(rustix::mount::fsconfig_reconfigure);
}
