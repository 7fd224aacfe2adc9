//! Carries out the file server's orders for dependency directories. See [`brig_protocol::dependencies`].
//!
//! Each dependency directory is a mount, made when a program first touches it. A mount cannot be removed or
//! renamed, so [`calls`] sees those system calls first, and takes the mount away.

mod calls;
mod changes;
mod filter;
mod mountinfo;
mod mounts;
mod trees;

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use brig_protocol::dependencies::{
    Dependencies, INSTALLS_SHARE, MOUNTING_GROUP, Order, Place, REPORT_ATTRIBUTE, Report, Task,
};
use brig_protocol::write_frame;
use rustix::fs::XattrFlags;

use crate::disk::Disk;
use crate::errors::ResultExt;
use crate::groups::act_as;

/// How soon the host learns that an install has been changed, and stores its snapshot.
const CHECK_PERIOD: Duration = Duration::from_secs(10);

/// Descriptors for the places that no path leads to once PID 1 has switched to the sandbox's root.
pub struct Handles {
    pub disk: Disk,
    /// The root of the file server's device.
    pub device: OwnedFd,
    /// A directory in which each overlay stays mounted, to be cloned from there.
    pub overlays: OwnedFd,
    /// Each share's mount in the root.
    pub shares: HashMap<String, OwnedFd>,
}

struct Directories {
    handles: Handles,
    /// The number of the file server's device.
    device: u64,
    ignored: Vec<String>,
    installs_root: OnceLock<File>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last names of the directories that are mounts, or can be.
    names: HashSet<OsString>,
    /// The name on the disk of each mounted directory, by the device and inode of the mount's root.
    mounted: HashMap<(u64, u64), String>,
    /// The installs that are mounted, and have not been found changed.
    unchanged: HashSet<String>,
    /// For each thread of PID 1's that handles a stopped call, the program's thread that made the call.
    clients: HashMap<i32, i32>,
}

enum Job {
    Order(Order),
    /// A request to be told when all earlier orders are done, and the host knows of every change.
    Settle(Sender<()>),
}

/// The queue of the thread that carries out the file server's orders.
#[derive(Clone)]
pub struct Queue(Sender<Job>);

impl Queue {
    pub fn add(&self, order: Order) {
        self.0.send(Job::Order(order)).expect("that thread never ends");
    }

    /// Waits until the earlier orders are done, other than exports, and the host knows of every changed install.
    pub fn settle(&self) {
        let (done, awaited) = mpsc::channel();
        self.0
            .send(Job::Settle(done))
            .ok()
            .and_then(|()| awaited.recv().ok())
            .expect("that thread never ends");
    }
}

/// Starts the threads that serve dependency directories, and installs the seccomp filter. The filter covers the
/// calling thread, and every thread and process that descends from it from here on.
pub fn start(settings: &Dependencies, handles: Handles) -> io::Result<Queue> {
    let state =
        State { names: settings.names.iter().map(Into::into).collect(), ..State::default() };
    let ignored = settings.ignored.clone();
    let directories = Arc::new(Directories {
        device: rustix::fs::fstat(&handles.device)?.st_dev,
        handles,
        ignored,
        installs_root: OnceLock::new(),
        state: state.into(),
    });
    let (queue, jobs) = mpsc::channel();
    let (exports, exported) = mpsc::channel();
    let ordered = Arc::clone(&directories);
    let exporting = Arc::clone(&directories);
    std::thread::spawn(move || ordered.work(&jobs, &exports));
    // An export touches the directory as any program does, and so may wait for the thread above.
    std::thread::spawn(move || {
        exported
            .into_iter()
            .for_each(|(ticket, place)| exporting.finish(ticket, exporting.export(&place)))
    });
    calls::start(directories)?;
    // No order can be received yet, so the parents are made as the group that causes none. A parent that lies
    // inside a dependency directory is on the disk anyway.
    act_as(MOUNTING_GROUP);
    let made = settings.parents.iter().try_for_each(|parent| match fs::create_dir_all(parent) {
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => Ok(()),
        made => made.or_cannot(format_args!("create {parent}")),
    });
    act_as(0);
    made?;
    Ok(Queue(queue))
}

/// A path to what PID 1 holds open.
fn path_of(held: &impl AsRawFd) -> PathBuf {
    format!("/proc/1/fd/{}", held.as_raw_fd()).into()
}

impl Directories {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("panics abort")
    }

    fn work(&self, jobs: &Receiver<Job>, exports: &Sender<(u64, Place)>) {
        act_as(MOUNTING_GROUP);
        let mut last_usage = None;
        loop {
            let period =
                if self.state().unchanged.is_empty() { Duration::MAX } else { CHECK_PERIOD };
            match jobs.recv_timeout(period) {
                Ok(Job::Order(Order { ticket, task })) => match task {
                    Task::Export(place) => {
                        exports.send((ticket, place)).expect("that thread never ends")
                    }
                    Task::Mount(mounting) => self.finish(ticket, self.mount(&mounting)),
                    Task::Check(names) => self.finish(ticket, self.report_changes(&names)),
                    Task::Rename { from, to } => self.finish(ticket, self.rename(&from, &to)),
                    Task::Delete(name) => self.finish(
                        ticket,
                        self.delete(&name).and_then(|()| self.report(&Report::Deleted(name))),
                    ),
                },
                Ok(Job::Settle(done)) => {
                    self.check_all();
                    // Sending fails if the caller has stopped waiting.
                    let _ = done.send(());
                }
                Err(RecvTimeoutError::Timeout) => {
                    let usage = rustix::fs::fstatvfs(&self.handles.disk.0)
                        .ok()
                        .map(|usage| (usage.f_ffree, usage.f_bfree));
                    (std::mem::replace(&mut last_usage, usage) != usage).then(|| self.check_all());
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn finish(&self, ticket: u64, outcome: io::Result<()>) {
        let reported = if ticket == 0 { Ok(()) } else { self.report(&Report::Done(ticket)) };
        outcome
            .and(reported)
            .unwrap_or_else(|error| eprintln!("brig-init: a dependency directory: {error}"));
    }

    /// Sends `report` to the file server, which has acted on it when this returns.
    fn report(&self, report: &Report) -> io::Result<()> {
        if self.installs_root.get().is_none() {
            let opened = File::open(path_of(&self.handles.device).join(INSTALLS_SHARE))?;
            self.installs_root.get_or_init(|| opened);
        }
        let root = self.installs_root.get().ok_or(io::ErrorKind::NotFound)?;
        let mut frame = Vec::new();
        write_frame(&mut frame, report)?;
        rustix::fs::fsetxattr(root, REPORT_ATTRIBUTE, &frame, XattrFlags::empty())
            .or_cannot("report to the file server")
    }

    fn check_all(&self) {
        let names = Vec::from_iter(self.state().unchanged.iter().cloned());
        self.finish(0, self.report_changes(&names));
    }

    fn report_changes(&self, names: &[String]) -> io::Result<()> {
        for name in names {
            if changes::any_in(self.on_disk(name).as_ref(), &self.ignored) {
                self.report(&Report::Changed(name.clone()))?;
                self.state().unchanged.remove(name);
            }
        }
        Ok(())
    }

    fn path_in_root(&self, Place { share, path }: &Place) -> io::Result<PathBuf> {
        Ok(path_of(self.handles.shares.get(share).ok_or(io::ErrorKind::NotFound)?)
            .join(OsStr::from_bytes(path)))
    }

    /// Moves a dependency directory's content to the host, because git now tracks it. The directory is renamed
    /// aside and then moved back, and the file server makes an ordinary directory under the old name.
    fn export(&self, place: &Place) -> io::Result<()> {
        let path = self.path_in_root(place)?;
        let aside = trees::name_beside(&path);
        let rename = |from: &Path, to: &Path| {
            self.prepare_move(from, None).and_then(|()| fs::rename(from, to))
        };
        rename(&path, &aside).or_cannot("move it aside")?;
        let moved =
            trees::move_across(&aside, &path, &|directory: &Path| self.prepare_removal(directory));
        // If nothing has the old name, the copy failed and the original is whole, so the original is put back.
        moved.or_cannot("move it to the host").or_else(|error| {
            path.symlink_metadata()
                .is_err()
                .then(|| rename(&aside, &path))
                .transpose()
                .and(Err(error))
        })
    }
}
