//! inotify on the host's directories that the guest knows of.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use brig_unix::descriptors::path_of;
use rustix::event::EventfdFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::nodes::NodeId;

/// The inotify events that count as a change.
pub const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::EXCL_UNLINK);
const MAX_PENDING: usize = 512;
/// The file systems on which every change goes through this kernel: ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs.
const LOCAL: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];

/// The events that the guest has not been told of, by directory and name.
pub type Pending = BTreeMap<(NodeId, CString), ReadFlags>;

/// Watches the host's directories, and collects their events until they are reported to the guest.
pub struct Watch {
    inotify: Option<Arc<OwnedFd>>,
    /// An eventfd that is readable while events are pending. It is needed since the thread that serves requests may
    /// have read them from inotify already.
    wakeup: Arc<OwnedFd>,
    room: usize,
    /// The nodes of each watch descriptor. There may be several, since two shares may have the same directory.
    by_descriptor: HashMap<i32, Vec<NodeId>>,
    /// Each node's watch descriptor, and whether its directory is on a local file system.
    by_node: HashMap<NodeId, (i32, bool)>,
    pending: Pending,
    /// Some changes are not among the pending events, so the guest must drop its whole cache.
    pub has_lost_events: bool,
}

/// Whether inotify reports every change in the directory.
pub fn is_local(directory: &OwnedFd) -> bool {
    rustix::fs::fstatfs(directory).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)))
}

impl Watch {
    /// `room` is the most directories that may be watched.
    pub fn new(room: usize) -> rustix::io::Result<Watch> {
        Ok(Watch {
            wakeup: Arc::new(rustix::event::eventfd(
                0,
                EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
            )?),
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok().map(Arc::new),
            room,
            by_descriptor: HashMap::new(),
            by_node: HashMap::new(),
            pending: Pending::new(),
            has_lost_events: false,
        })
    }

    /// The descriptors to poll, which become readable when there are events to take.
    pub fn wakeups(&self) -> Vec<Arc<OwnedFd>> {
        self.inotify.iter().chain([&self.wakeup]).cloned().collect()
    }

    /// Takes all pending events, with those that the kernel still holds.
    pub fn take(&mut self) -> Pending {
        self.gather(|_, _| false);
        // The read resets the eventfd, and fails when no wake-up is pending.
        let _ = rustix::io::read(&self.wakeup, &mut [0; 8]);
        std::mem::take(&mut self.pending)
    }

    /// Adds an event that the kernel has not reported.
    pub fn add_event(&mut self, place: (NodeId, CString), events: ReadFlags) {
        *self.pending.entry(place).or_insert(ReadFlags::empty()) |= events;
        // The write fails only when a wake-up is pending already.
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }

    pub fn has(&self, id: NodeId) -> bool {
        self.by_node.contains_key(&id)
    }

    /// Whether every change in the directory is reported: it is watched, and on a local file system.
    pub fn sees_all_in(&self, id: NodeId) -> bool {
        self.by_node.get(&id).is_some_and(|(_, is_local)| *is_local)
    }

    /// Watches the node's host directory, if there is room. A failure leaves it unwatched.
    pub fn add(&mut self, id: NodeId, directory: &OwnedFd) {
        let Some(inotify) = self.inotify.as_ref().filter(|_| self.by_node.len() < self.room) else {
            return;
        };
        if let Ok(descriptor) = inotify::add_watch(inotify, path_of(directory), EVENTS) {
            let is_local = is_local(directory);
            self.by_descriptor.entry(descriptor).or_default().push(id);
            self.by_node.insert(id, (descriptor, is_local));
        }
    }

    pub fn remove(&mut self, id: NodeId) {
        let Some(((descriptor, _), inotify)) = self.by_node.remove(&id).zip(self.inotify.as_ref())
        else {
            return;
        };
        let users = self.by_descriptor.entry(descriptor).or_default();
        users.retain(|user| *user != id);
        if users.is_empty() {
            self.by_descriptor.remove(&descriptor);
            // This fails if the directory was deleted, since the kernel has then dropped the watch itself.
            let _ = inotify::remove_watch(inotify, descriptor);
        }
    }

    /// Moves the kernel's events to `pending`, except for the entries that `is_own` says the guest has just changed.
    pub fn gather(&mut self, is_own: impl Fn(NodeId, &CStr) -> bool) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            self.has_lost_events |=
                event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT);
            let Some((name, users)) = event.file_name().zip(self.by_descriptor.get(&event.wd()))
            else {
                continue;
            };
            for id in users.iter().filter(|id| !is_own(**id, name)) {
                // The write fails only when a wake-up is pending already.
                let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
                let key = (*id, name.to_owned());
                match self.pending.len() < MAX_PENDING || self.pending.contains_key(&key) {
                    true => {
                        *self.pending.entry(key).or_insert(ReadFlags::empty()) |= event.events()
                    }
                    false => self.has_lost_events = true,
                }
            }
        }
    }
}
