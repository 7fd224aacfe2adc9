//! What each request does to the host's files.

mod changes;
mod dependencies;
mod edits;
mod handles;
mod layered;
mod leases;
mod moves;
mod owners;
mod parting;
mod protected;
mod recording;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brig_protect::Protection;
use brig_unix::descriptors::open_path_beneath;
use fuse_backend_rs::abi::fuse_abi::{ATTR_SUBMOUNT, Attr, stat64};
use fuse_backend_rs::api::filesystem::{Entry, ROOT_ID, SetattrValid};
use rustix::fs::{FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

pub use self::owners::Creation;
use self::owners::without_set_id;
pub use self::protected::Route;
pub use self::recording::{NameChange, Recording, Requester};
use crate::dependency_state::{Dependencies, Sources};
use crate::hiding::Visibility;
use crate::host::{ProcFds, Status};
use crate::listing::Snapshot;
use crate::mounting::Mounting;
use crate::name::Name;
use crate::nodes::{NodeId, Nodes};
use crate::quota::Quota;
use crate::replies;
use crate::retries::Retries;
use crate::share::Share;
use crate::watch::Watch;

/// The number by which the guest names a file or directory that it has open.
pub type HandleId = u64;

/// All the shares as the guest sees them, with its nodes and handles. It carries out the guest's requests.
pub struct Tree {
    pub nodes: Nodes,
    pub watch: Watch,
    quota: Quota,
    recording: Option<Recording>,
    /// The protection of each share, by the share's index. It is in a `RefCell` since even a lookup may have to
    /// bring the view of a git config up to date.
    protections: HashMap<usize, RefCell<Protection>>,
    /// The host's entries that the current request has changed besides those that it names.
    also_written: Vec<PathBuf>,
    /// The state of each share that has dependency directories, by the share's index.
    dependencies: HashMap<usize, Dependencies>,
    sources: Sources,
    mounting: Arc<Mounting>,
    /// The ticket of an order that PID 1 must carry out before the current request gets its reply.
    pub awaited: Option<u64>,
    /// The entries whose events come from a change of a table, and not from the host.
    announced: HashSet<(NodeId, CString)>,
    command_began: Instant,
    edit_state: edits::EditState,
    /// The leased nodes, each once, in the order of their next check.
    checks: VecDeque<(Instant, NodeId)>,
    descriptors: ProcFds,
    handles: HashMap<HandleId, (NodeId, Arc<File>)>,
    /// The entries of each open directory in a layer, which come from two places.
    snapshots: HashMap<HandleId, Snapshot>,
    next_handle: HandleId,
    pub retries: Retries,
}

impl Tree {
    pub fn new(
        shares: Vec<Share>,
        quota: Quota,
        recording: Option<Recording>,
        mounting: Arc<Mounting>,
    ) -> std::io::Result<Tree> {
        let mut tree = Tree {
            dependencies: HashMap::new(),
            sources: Sources::default(),
            mounting,
            awaited: None,
            announced: HashSet::new(),
            command_began: Instant::now(),
            recording,
            protections: crate::share::protections(&shares)?,
            also_written: Vec::new(),
            nodes: Nodes::new(shares),
            watch: Watch::new(quota.watches)?,
            quota,
            edit_state: edits::EditState::default(),
            checks: VecDeque::new(),
            descriptors: ProcFds::open()?,
            handles: HashMap::new(),
            snapshots: HashMap::new(),
            next_handle: 1,
            retries: Retries::default(),
        };
        tree.open_dependencies().map(|()| tree)
    }

    /// Looks up `name` in `parent` for a guest thread, and counts the lookup. A dependency directory is claimed
    /// here, so the entry is the guest's own.
    pub fn lookup(&mut self, parent: NodeId, name: Name<'_>, thread: i32) -> Result<Entry> {
        if parent == ROOT_ID {
            let share = self.nodes.shares.iter().position(|share| *share.name == *name.as_c_str());
            let id = Nodes::root_of(share.ok_or(Errno::NOENT)?);
            let (root, status) = self.nodes.open_path(id)?;
            self.keep_watch(id, &status)?;
            let mut entry = self.entry(id, root, &status)?;
            // As a submount, a fixed share has its own superblock, and so keeps its cache when that of the other
            // shares is dropped. Those stay on the first superblock, the only one where the guest does not ask for
            // `security.capability` before every write.
            if status.kind().is_dir() && self.nodes.share_of(id)?.is_fixed {
                entry.attr_flags = ATTR_SUBMOUNT;
            }
            return Ok(entry);
        }
        self.prepare_stores(parent);
        let mut path_fd = self.open_path_at(parent, name)?;
        let mut status = Status::of(&path_fd)?;
        if self.dependencies.contains_key(&self.nodes.get(parent)?.share) {
            self.check_visible(parent, name, &status)?;
        }
        if self.claim_entry((parent, name), (&path_fd, &status))? {
            path_fd = self.open_path_at(parent, name)?;
            status = Status::of(&path_fd)?;
        }
        let entry = self.adopt(parent, name, &path_fd, status)?;
        self.note_lookup(entry.inode, thread);
        if let Some(retry) = self.retries.of(thread).filter(|_| status.kind().is_file()) {
            let held = Arc::new(File::from(path_fd));
            self.nodes.get_mut(entry.inode)?.note_open(&held);
            (retry.node, retry.held) = (entry.inode, Some(held));
        }
        Ok(entry)
    }

    /// The reply to a lookup that lets the guest cache that the name is not in `parent`.
    pub fn negative_entry(&mut self, parent: NodeId) -> Result<Entry> {
        let cache_timeout = self.cache_timeout(parent, false)?;
        Ok(replies::entry(0, Attr::default(), cache_timeout))
    }

    /// Takes back `lookups` lookups of the node. At the last one, the node and its watch are dropped.
    pub fn forget(&mut self, id: NodeId, lookups: u64) {
        self.nodes.forget(id, lookups);
        if self.nodes.get(id).is_err() {
            self.watch.remove(id);
            self.dependencies.values_mut().for_each(|state| state.forget(id));
        }
    }

    fn open_path_at(&self, parent: NodeId, name: Name<'_>) -> Result<OwnedFd> {
        let share = self.nodes.share_of(parent)?;
        let directory = self.nodes.open_path(parent)?.0;
        self.show_config(parent, name.as_c_str())?;
        match share.is_composed() || share.protected.is_some() || share.table.is_some() {
            true => share.open_path(&self.nodes.path(parent, name.as_c_str())?),
            false => {
                open_path_beneath(directory, OsStr::from_bytes(name.as_c_str().to_bytes()).as_ref())
            }
        }
    }

    fn status_at(&self, parent: NodeId, name: Name<'_>) -> Result<Status> {
        Status::of(self.open_path_at(parent, name)?)
    }

    fn find(&self, parent: NodeId, name: Name<'_>) -> Result<Status> {
        self.status_at(parent, name)
            .and_then(|status| self.check_visible(parent, name, &status).map(|()| status))
    }

    fn check_visible(&self, parent: NodeId, name: Name<'_>, status: &Status) -> Result<()> {
        let visibility = self.nodes.visibility(parent, name.as_c_str(), status.kind().is_dir())?;
        if visibility == Visibility::Hidden || self.nodes.share_of(parent)?.hides(status) {
            Err(Errno::NOENT)
        } else {
            Ok(())
        }
    }

    /// Whether the host's edit of this entry is one that the guest sees.
    fn follows_host(&self, parent: NodeId, name: Name<'_>, is_directory: bool) -> Result<bool> {
        let path = self.nodes.path(parent, name.as_c_str())?;
        let share = self.nodes.share_of(parent)?;
        let is_covered = share.is_grafted(&path)
            || share.is_local(&path)
            || share.layer().is_some_and(|layer| layer.covers(&path) || layer.is_fixed(&path))
            || !self.protected_follows_host(parent, &path)?;
        Ok(!is_covered
            && self.nodes.visibility(parent, name.as_c_str(), is_directory)? != Visibility::Hidden)
    }

    fn keep_watch(&mut self, id: NodeId, status: &Status) -> Result<()> {
        let share = self.nodes.share_of(id)?;
        if status.kind().is_dir() && !share.is_fixed && !self.watch.has(id) {
            let of_host = match self.nodes.layer_of(id)? {
                Some(layer) => layer.open_host_path(&self.nodes.path_of(id)?).ok(),
                None => self.nodes.open_path(id).ok().map(|(directory, _)| directory),
            };
            of_host.iter().for_each(|directory| self.watch.add(id, directory));
        }
        Ok(())
    }

    /// Answers a `getattr`: the node's attributes, and how long the guest may cache them.
    pub fn attributes(
        &mut self,
        id: NodeId,
        handle: Option<HandleId>,
    ) -> Result<(stat64, Duration)> {
        if id == ROOT_ID {
            let root =
                Attr { ino: ROOT_ID, mode: libc::S_IFDIR | 0o555, nlink: 2, ..Attr::default() };
            return Ok((root.into(), Duration::from_secs(3600)));
        }
        self.keep_fixed(id)?;
        let file = match handle {
            Some(handle) => rustix::io::fcntl_dupfd_cloexec(self.file(id, handle)?, 0)?,
            None => self.nodes.open_path_or_file(id)?.0,
        };
        self.entry(id, &file, &Status::of(&file)?).map(|entry| (entry.attr, entry.attr_timeout))
    }

    /// Answers a `setattr`: changes the owner, mode, size and times that `valid` selects, and returns the new
    /// attributes.
    pub fn change(
        &mut self,
        id: NodeId,
        handle: Option<HandleId>,
        wanted: &stat64,
        valid: SetattrValid,
    ) -> Result<(stat64, Duration)> {
        self.nodes.share_of(id)?.check_writable()?;
        if self.is_protected_directory(id) {
            return self.attributes(id, handle);
        }
        let (path_fd, status) = self.nodes.open_path_or_file(id)?;
        let old_owner = self.owner(id, path_fd, &status);
        let mut owner = old_owner;
        let old_mode = old_owner.mode(status.mode());
        let mut mode = if valid.contains(SetattrValid::MODE) { wanted.st_mode } else { old_mode };
        if valid.contains(SetattrValid::KILL_SUIDGID) && status.kind().is_file() {
            mode = without_set_id(mode);
        }
        if valid.contains(SetattrValid::UID) {
            owner.uid = wanted.st_uid;
        }
        if valid.contains(SetattrValid::GID) {
            owner.gid = wanted.st_gid;
        }
        // A `chown` that changes nothing, as `tar` makes, must not copy a file into a layer.
        let sets_owner =
            valid.contains(SetattrValid::MODE) || (owner, mode) != (old_owner, old_mode);
        if sets_owner
            || valid.intersects(SetattrValid::SIZE | SetattrValid::ATIME | SetattrValid::MTIME)
        {
            self.prepare_change(id)?;
        }
        if valid.contains(SetattrValid::MODE) {
            if status.kind().is_symlink() {
                return Err(Errno::OPNOTSUPP);
            }
            self.nodes.share_of(id)?.check_movable(&status)?;
        }
        let (path_fd, status) = self.nodes.open_path_or_file(id)?;
        if sets_owner {
            self.set_owner(id, &path_fd, &status, owner, mode)?;
        }
        if valid.contains(SetattrValid::SIZE) {
            match handle {
                Some(handle) => {
                    rustix::fs::ftruncate(self.file(id, handle)?, wanted.st_size as u64)?
                }
                None => {
                    let file = self.reopen(id, &path_fd, &status, OFlags::WRONLY)?;
                    rustix::fs::ftruncate(file, wanted.st_size as u64)?;
                }
            }
        }
        if valid.intersects(SetattrValid::ATIME | SetattrValid::MTIME) {
            self.descriptors.set_times(&path_fd, &timestamps(wanted, valid))?;
        }
        self.attributes(id, handle)
    }

    /// Makes `name` with `make`, which gets the mode to give it, and looks it up.
    pub fn make(
        &mut self,
        (parent, name): (NodeId, Name<'_>),
        route: Route,
        (kind, creation): (FileType, Creation),
        make: impl Fn(&OwnedFd, &CStr, Mode) -> Result<()>,
    ) -> Result<Entry> {
        let mode =
            self.nodes.share_of(parent)?.safe_mode(creation.mode, kind, route != Route::Usual);
        let make = |directory: &OwnedFd, name: &CStr| make(directory, name, mode);
        if let Route::Local(own) = route {
            // The host's own directory is shown again, and stays as it is.
            if self.place_locally((parent, name), (own, kind.is_dir()), make)?.is_none() {
                return self.lookup(parent, name, 0);
            }
        } else {
            self.place((parent, name), route, kind.is_dir(), make)?;
        }
        let entry = self.adopt_new(parent, name, &self.open_path_at(parent, name)?, creation)?;
        self.note_made(entry.inode, route).map(|()| entry)
    }

    /// Opens a path descriptor for `parent`, if the guest may change its entry `name`.
    fn directory_for(&self, parent: NodeId, name: Name<'_>, is_mkdir: bool) -> Result<OwnedFd> {
        self.nodes.share_of(parent)?.check_writable()?;
        self.check_served(parent)?;
        if !is_mkdir || self.nodes.visibility(parent, name.as_c_str(), true)? != Visibility::Anchor
        {
            self.check_free(parent, name, is_mkdir)?;
        }
        Ok(self.nodes.open_path(parent)?.0)
    }

    fn check_free(&self, parent: NodeId, name: Name<'_>, is_directory: bool) -> Result<()> {
        match self.nodes.visibility(parent, name.as_c_str(), is_directory)? {
            Visibility::Normal => Ok(()),
            Visibility::Frozen => Err(Errno::ROFS),
            Visibility::Anchor | Visibility::Hidden => Err(Errno::BUSY),
        }
    }

    fn check_same_share(&self, one: NodeId, other: NodeId) -> Result<()> {
        if self.nodes.get(one)?.share == self.nodes.get(other)?.share {
            Ok(())
        } else {
            Err(Errno::XDEV)
        }
    }

    fn movable(&self, parent: NodeId, name: Name<'_>) -> Result<Option<Status>> {
        let status = match self.status_at(parent, name) {
            Err(Errno::NOENT) => return Ok(None),
            status => status?,
        };
        self.check_free(parent, name, status.kind().is_dir())?;
        self.nodes.share_of(parent)?.check_movable(&status).map(|()| Some(status))
    }

    fn adopt(
        &mut self,
        parent: NodeId,
        name: Name<'_>,
        file: &OwnedFd,
        status: Status,
    ) -> Result<Entry> {
        self.check_visible(parent, name, &status)?;
        let id = self.nodes.remember(parent, name, &status)?;
        self.keep_watch(id, &status)?;
        self.entry(id, file, &status)
    }

    fn entry(&mut self, id: NodeId, file: impl AsFd, status: &Status) -> Result<Entry> {
        let owner = self.owner(id, file, status);
        let node = self.nodes.get_mut(id)?;
        node.reported = Some(status.version());
        // A file that is mounted by itself is never looked up again.
        let is_mounted_file = node.is_share_root() && status.kind().is_file();
        let parent = node.parent().unwrap_or(id);
        let stable_inode = node.identity.and_then(|identity| identity.stable_inode());
        let has_other_names = !status.kind().is_dir() && status.0.stx_nlink != 1;
        let cache_timeout = match self.cache_timeout(parent, has_other_names)? {
            edits::WATCHED_TIMEOUT if status.kind().is_file() => self.lease(id)?,
            timeout => timeout,
        };
        let share = self.nodes.share_of(id)?;
        let host = &status.0;
        let attr = Attr {
            ino: stable_inode.unwrap_or(share.guest_inode(status.inode())),
            size: host.stx_size,
            blocks: host.stx_blocks,
            atime: host.stx_atime.tv_sec as u64,
            mtime: host.stx_mtime.tv_sec as u64,
            ctime: host.stx_ctime.tv_sec as u64,
            atimensec: host.stx_atime.tv_nsec,
            mtimensec: host.stx_mtime.tv_nsec,
            ctimensec: host.stx_ctime.tv_nsec,
            mode: owner.mode(status.mode()),
            uid: owner.uid,
            gid: owner.gid,
            // A link count of 1 tells programs that the number of subdirectories is not known.
            nlink: if share.layer.is_some() && status.kind().is_dir() {
                host.stx_nlink.min(1)
            } else {
                host.stx_nlink
            },
            blksize: host.stx_blksize,
            ..Attr::default()
        };
        let attr_timeout = if is_mounted_file && !share.is_fixed || self.is_mount_point(id) {
            Duration::ZERO
        } else {
            cache_timeout
        };
        Ok(Entry { attr_timeout, ..replies::entry(id, attr, cache_timeout) })
    }
}

fn timestamps(wanted: &stat64, valid: SetattrValid) -> Timestamps {
    let time = |set: SetattrValid, now: SetattrValid, seconds: i64, nanoseconds: i64| Timespec {
        tv_sec: seconds,
        tv_nsec: match (valid.contains(now), valid.contains(set)) {
            (true, _) => rustix::fs::UTIME_NOW,
            (_, true) => nanoseconds,
            _ => rustix::fs::UTIME_OMIT,
        },
    };
    use SetattrValid as Valid;
    Timestamps {
        last_access: time(Valid::ATIME, Valid::ATIME_NOW, wanted.st_atime, wanted.st_atime_nsec),
        last_modification: time(
            Valid::MTIME,
            Valid::MTIME_NOW,
            wanted.st_mtime,
            wanted.st_mtime_nsec,
        ),
    }
}
