//! inotify on the host's installs, so that a command need not scan one that has not changed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use brig_unix::descriptors::path_of;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags};

use crate::watch::{EVENTS, is_local};

/// A share, and the path of an install in it.
pub type Key = Arc<(usize, PathBuf)>;

/// Tracks which of the host's installs have not changed since they were scanned.
pub struct InstallWatch {
    /// The inotify instance. It is made only when first needed, since a user may have only a few.
    inotify: Option<OwnedFd>,
    room: usize,
    watched: HashMap<i32, Key>,
    /// The installs that have had no event since their scan, each with the inode of its top.
    clean: HashMap<Key, u64>,
    /// The installs that cannot be watched: they have more directories than there is room for, or their file system
    /// does not report every change.
    unwatched: HashSet<Key>,
}

impl InstallWatch {
    /// `room` is the most directories that may be watched.
    pub fn new(room: usize) -> InstallWatch {
        InstallWatch {
            inotify: None,
            room,
            watched: HashMap::new(),
            clean: HashMap::new(),
            unwatched: HashSet::new(),
        }
    }

    /// Marks an install as unchanged, at the start of its scan. The scan must then call [`InstallWatch::add`] for
    /// each directory.
    pub fn begin(&mut self, key: &Key, top: &OwnedFd, inode: u64) {
        self.inotify = self
            .inotify
            .take()
            .or_else(|| inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok());
        self.unwatched.remove(key);
        self.clean.insert(key.clone(), inode);
        (!is_local(top)).then(|| self.give_up(key));
    }

    /// Watches one directory of an install. If that fails, the whole install counts as unwatched.
    pub fn add(&mut self, key: &Key, directory: &OwnedFd) {
        let inotify = self
            .inotify
            .as_ref()
            .filter(|_| self.watched.len() < self.room && !self.unwatched.contains(key));
        match inotify
            .and_then(|inotify| inotify::add_watch(inotify, path_of(directory), EVENTS).ok())
        {
            Some(descriptor) => drop(self.watched.insert(descriptor, key.clone())),
            None => self.give_up(key),
        }
    }

    fn give_up(&mut self, key: &Key) {
        self.clean.remove(key);
        self.unwatched.insert(key.clone());
    }

    /// Marks an install as changed, so that the next command scans it again.
    pub fn forget(&mut self, key: &Key) {
        self.clean.remove(key);
    }

    /// Reads the kernel's events, and marks their installs as changed. An event for an `ignored` name does not count.
    pub fn gather(&mut self, ignored: &[String]) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.clean.clear();
            } else if !name.is_some_and(|name| ignored.iter().any(|ignored| name == &**ignored)) {
                self.watched.get(&event.wd()).and_then(|key| self.clean.remove(key));
            }
            event.events().contains(ReadFlags::IGNORED).then(|| self.watched.remove(&event.wd()));
        }
    }

    /// Whether the install has had no event since its scan, and its top directory still has this `inode`.
    pub fn is_clean(&self, key: &Key, inode: u64) -> bool {
        self.clean.get(key) == Some(&inode)
    }

    pub fn is_unwatched(&self, key: &Key) -> bool {
        self.unwatched.contains(key)
    }
}
