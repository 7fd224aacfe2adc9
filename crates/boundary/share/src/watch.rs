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

pub const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::EXCL_UNLINK);
const MAX_PENDING: usize = 512;
/// On these, every change goes through this kernel: ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs.
const LOCAL: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];

pub type Pending = BTreeMap<(NodeId, CString), ReadFlags>;

pub struct Watch {
    inotify: Option<Arc<OwnedFd>>,
    /// Rings while something is pending, which the thread that serves requests may have gathered.
    wakeup: Arc<OwnedFd>,
    room: usize,
    /// Two shares may have one directory.
    by_descriptor: HashMap<i32, Vec<NodeId>>,
    /// With whether it is on a local filesystem.
    by_node: HashMap<NodeId, (i32, bool)>,
    pending: Pending,
    pub has_lost_events: bool,
}

/// Whether inotify reports every change in the directory.
pub fn is_local(directory: &OwnedFd) -> bool {
    rustix::fs::fstatfs(directory).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)))
}

impl Watch {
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

    pub fn wakeups(&self) -> Vec<Arc<OwnedFd>> {
        self.inotify.iter().chain([&self.wakeup]).cloned().collect()
    }

    pub fn take(&mut self) -> Pending {
        self.gather(|_, _| false);
        // It fails when no wake-up is pending.
        let _ = rustix::io::read(&self.wakeup, &mut [0; 8]);
        std::mem::take(&mut self.pending)
    }

    /// Adds an event that the kernel has not reported.
    pub fn add_event(&mut self, place: (NodeId, CString), events: ReadFlags) {
        *self.pending.entry(place).or_insert(ReadFlags::empty()) |= events;
        // It fails only when a wake-up is pending already.
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }

    pub fn has(&self, id: NodeId) -> bool {
        self.by_node.contains_key(&id)
    }

    pub fn sees_all_in(&self, id: NodeId) -> bool {
        self.by_node.get(&id).is_some_and(|(_, is_local)| *is_local)
    }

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
            // The kernel has dropped the watch of a directory that was deleted.
            let _ = inotify::remove_watch(inotify, descriptor);
        }
    }

    /// Moves the kernel's events to `pending`, but for the entries that the guest has just changed.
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
                // It fails only when a wake-up is pending already.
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
