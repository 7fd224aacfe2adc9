//! What each request does to the host's files.

mod edits;

use std::collections::{HashMap, VecDeque};
use std::ffi::CStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{AtFlags, FileType, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use virtiofsd::filesystem::{Entry, OpenOptions, ROOT_ID, SetattrValid};
use virtiofsd::fuse::{ATTR_SUBMOUNT, Attr, SetattrIn};

use crate::host::{self, Descriptors, Status};
use crate::name::Name;
use crate::nodes::{NodeId, Nodes};
use crate::share::{Share, Standing};
use crate::watch::Watch;

pub type HandleId = u64;

/// What the guest may ask of an open. It sends its own offsets, so O_APPEND is applied per write.
const OPEN_FLAGS: OFlags = OFlags::ACCMODE.union(OFlags::TRUNC).union(OFlags::SYNC);
const MAX_SENT_BACK: usize = 1024;

pub struct Tree {
    pub nodes: Nodes,
    pub watch: Watch,
    told: edits::Told,
    descriptors: Descriptors,
    handles: HashMap<HandleId, (NodeId, Arc<File>)>,
    next_handle: HandleId,
    /// Opens answered with ESTALE, by guest thread. The kernel retries once only.
    sent_back: VecDeque<(NodeId, i32)>,
}

impl Tree {
    pub fn new(shares: Vec<Share>) -> Result<Tree> {
        Ok(Tree {
            nodes: Nodes::new(shares),
            watch: Watch::new()?,
            told: edits::Told::default(),
            descriptors: Descriptors::open()?,
            handles: HashMap::new(),
            next_handle: 1,
            sent_back: VecDeque::new(),
        })
    }

    pub fn lookup(&mut self, parent: NodeId, name: Name<'_>) -> Result<Entry> {
        if parent == ROOT_ID {
            let share = self.nodes.shares.iter().position(|share| *share.name == *name.as_c_str());
            let id = Nodes::root_of(share.ok_or(Errno::NOENT)?);
            let status = self.nodes.pin(id)?.1;
            self.keep_watch(id, &status)?;
            let mut entry = self.entry(id, &status)?;
            // A superblock for each share keeps their inode numbers and caches apart.
            if FileType::from_raw_mode(entry.attr.mode).is_dir() {
                entry.attr.flags = ATTR_SUBMOUNT;
            }
            return Ok(entry);
        }
        self.adopt(parent, name, self.find(parent, name)?)
    }

    /// Lets the guest remember that a name is not there.
    pub fn absence(&mut self, parent: NodeId) -> Result<Entry> {
        let lease = self.lease(parent, false)?;
        Ok(Entry {
            inode: 0,
            generation: 0,
            attr: Attr::default(),
            attr_timeout: lease,
            entry_timeout: lease,
        })
    }

    pub fn forget(&mut self, id: NodeId, lookups: u64) {
        self.nodes.forget(id, lookups);
        if self.nodes.get(id).is_err() {
            self.watch.remove(id);
        }
    }

    fn find(&self, parent: NodeId, name: Name<'_>) -> Result<Status> {
        let status = Status::at(self.nodes.pin(parent)?.0, name.as_c_str())?;
        if self.nodes.share_of(parent)?.hides(&status) { Err(Errno::NOENT) } else { Ok(status) }
    }

    /// Whether the host's edit of this entry is one that the guest sees.
    fn follows_host(&self, parent: NodeId, name: Name<'_>, _is_directory: bool) -> Result<bool> {
        Ok(self.nodes.standing(parent, name.as_c_str())? != Standing::Hidden)
    }

    fn keep_watch(&mut self, id: NodeId, status: &Status) -> Result<()> {
        if status.kind().is_dir() && !self.nodes.share_of(id)?.is_fixed && !self.watch.has(id) {
            self.nodes
                .pin(id)
                .into_iter()
                .for_each(|(directory, _)| self.watch.add(id, &directory));
        }
        Ok(())
    }

    pub fn attributes(&mut self, id: NodeId, handle: Option<HandleId>) -> Result<(Attr, Duration)> {
        if id == ROOT_ID {
            let root =
                Attr { ino: ROOT_ID, mode: libc::S_IFDIR | 0o555, nlink: 2, ..Attr::default() };
            return Ok((root, Duration::from_secs(3600)));
        }
        let status = match handle {
            Some(handle) => Status::of(self.file(id, handle)?)?,
            None => self.nodes.pin_or_open(id)?.1,
        };
        self.entry(id, &status).map(|entry| (entry.attr, entry.attr_timeout))
    }

    /// Owners are left alone: every file is the host user's, and shows as the guest root's.
    pub fn change(
        &mut self,
        id: NodeId,
        handle: Option<HandleId>,
        wanted: &SetattrIn,
        valid: SetattrValid,
    ) -> Result<(Attr, Duration)> {
        self.nodes.share_of(id)?.check_writable()?;
        let (pinned, status) = self.nodes.pin_or_open(id)?;
        if valid.contains(SetattrValid::MODE) {
            if status.kind().is_symlink() {
                return Err(Errno::OPNOTSUPP);
            }
            self.nodes.share_of(id)?.check_movable(&status)?;
            self.descriptors.chmod(&pinned, host::safe_mode(wanted.mode, status.kind()))?;
        }
        if valid.contains(SetattrValid::SIZE) {
            match handle {
                Some(handle) => rustix::fs::ftruncate(self.file(id, handle)?, wanted.size)?,
                None => {
                    let file = self.reopen(id, &pinned, &status, OFlags::WRONLY)?;
                    rustix::fs::ftruncate(file, wanted.size)?;
                }
            }
        }
        if valid.intersects(SetattrValid::ATIME | SetattrValid::MTIME) {
            self.descriptors.set_times(&pinned, &timestamps(wanted, valid))?;
        }
        self.attributes(id, handle)
    }

    /// Makes `name` with `make`, and looks it up.
    pub fn make(
        &mut self,
        parent: NodeId,
        name: Name<'_>,
        kind: FileType,
        make: impl Fn(&OwnedFd, &CStr) -> Result<()>,
    ) -> Result<Entry> {
        let directory = self.directory_for(parent, name, kind.is_dir())?;
        self.descriptors.as_root(&[&directory], || make(&directory, name.as_c_str()))?;
        self.adopt(parent, name, Status::at(directory, name.as_c_str())?)
    }

    pub fn link(&mut self, id: NodeId, parent: NodeId, name: Name<'_>) -> Result<Entry> {
        // Else a file of a read-only share would gain a name in a writable one.
        self.check_same_share(id, parent)?;
        let directory = self.directory_for(parent, name, false)?;
        let (pinned, _) = self.nodes.pin(id)?;
        let link = || self.descriptors.link(&pinned, &directory, name.as_c_str());
        self.descriptors.as_root(&[&directory], link)?;
        self.adopt(parent, name, Status::at(directory, name.as_c_str())?)
    }

    pub fn remove(&mut self, parent: NodeId, name: Name<'_>, flags: AtFlags) -> Result<()> {
        let directory = self.directory_for(parent, name, false)?;
        let status = self.movable(parent, &directory, name)?.ok_or(Errno::NOENT)?;
        let unlink = || rustix::fs::unlinkat(&directory, name.as_c_str(), flags);
        self.descriptors.as_root(&[&directory], unlink)?;
        self.nodes.moved(&status, (parent, name), None)
    }

    pub fn rename(
        &mut self,
        from: (NodeId, Name<'_>),
        to: (NodeId, Name<'_>),
        flags: RenameFlags,
    ) -> Result<()> {
        self.check_same_share(from.0, to.0)?;
        if !(RenameFlags::EXCHANGE | RenameFlags::NOREPLACE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let source = self.directory_for(from.0, from.1, false)?;
        let target = self.directory_for(to.0, to.1, false)?;
        let moved = self.movable(from.0, &source, from.1)?.ok_or(Errno::NOENT)?;
        let replaced = self.movable(to.0, &target, to.1)?;
        self.descriptors.as_root(&[&source, &target], || {
            rustix::fs::renameat_with(&source, from.1.as_c_str(), &target, to.1.as_c_str(), flags)
        })?;
        match replaced {
            // Two names of one file: the rename did nothing.
            Some(replaced) if replaced.identity() == moved.identity() => return Ok(()),
            Some(replaced) => {
                let exchanged = flags.contains(RenameFlags::EXCHANGE).then_some(from);
                self.nodes.moved(&replaced, to, exchanged)?;
            }
            None => {}
        }
        self.nodes.moved(&moved, from, Some(to))
    }

    pub fn open(&mut self, id: NodeId, thread: i32, flags: u32) -> Result<(HandleId, OpenOptions)> {
        let flags = OFlags::from_bits_retain(flags) & OPEN_FLAGS;
        let retry = self.sent_back.iter().position(|open| *open == (id, thread));
        let retry = retry.and_then(|index| self.sent_back.remove(index)).is_some();
        // On the retry the path has been looked up again, so a nameless file is really meant:
        // it is being opened through /proc/self/fd.
        let found = if retry { self.nodes.pin_or_open(id) } else { self.nodes.pin(id) };
        let reported = self.nodes.get(id)?.reported;
        let outdated =
            found.as_ref().map_or(true, |(_, status)| reported != Some(status.version()));
        if outdated && !retry {
            // The guest would read the new bytes up to the old size. Make it look again.
            self.sent_back.truncate(MAX_SENT_BACK);
            self.sent_back.push_front((id, thread));
            return Err(Errno::STALE);
        }
        let (pinned, status) = found?;
        let file = self.reopen(id, &pinned, &status, flags)?;
        let version = Some(Status::of(&file)?.version());
        let node = self.nodes.get_mut(id)?;
        let mut options = OpenOptions::NOFLUSH;
        options.set(OpenOptions::KEEP_CACHE, node.cached == version);
        node.cached = version;
        Ok((self.add_handle(id, file)?, options))
    }

    pub fn create(
        &mut self,
        parent: NodeId,
        name: Name<'_>,
        mode: u32,
        flags: u32,
    ) -> Result<(Entry, HandleId)> {
        let directory = self.directory_for(parent, name, false)?;
        let asked = OFlags::from_bits_retain(flags);
        let exclusive = asked & OPEN_FLAGS | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = host::safe_mode(mode, FileType::RegularFile);
        let create = || rustix::fs::openat(&directory, name.as_c_str(), exclusive, mode);
        let file = match self.descriptors.as_root(&[&directory], create) {
            // The host made it meanwhile. It may be anything, so it is pinned before it is opened.
            Err(Errno::EXIST) if !asked.contains(OFlags::EXCL) => {
                let pinned = host::pin_beneath(&directory, name.as_c_str().to_bytes())?;
                self.reopen(parent, &pinned, &Status::of(&pinned)?, asked & OPEN_FLAGS)?
            }
            created => created?,
        };
        let entry = self.adopt(parent, name, Status::of(&file)?)?;
        let handle = self.add_handle(entry.inode, file)?;
        Ok((entry, handle))
    }

    pub fn open_directory(&mut self, id: NodeId) -> Result<(HandleId, OpenOptions)> {
        let (pinned, status) = self.nodes.pin(id)?;
        let directory = self.descriptors.reopen(&pinned, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut options = OpenOptions::empty();
        if self.watch.sees_all_in(id) || self.nodes.share_of(id)?.is_fixed {
            let is_unchanged =
                self.nodes.get_mut(id)?.cached.replace(status.version()) == Some(status.version());
            options = OpenOptions::CACHE_DIR;
            options.set(OpenOptions::KEEP_CACHE, is_unchanged);
        }
        Ok((self.add_handle(id, directory)?, options))
    }

    pub fn file(&self, id: NodeId, handle: HandleId) -> Result<&File> {
        let open = self.handles.get(&handle).filter(|(owner, _)| *owner == id);
        open.map(|(_, file)| &**file).ok_or(Errno::BADF)
    }

    /// Runs a write of the guest's own, which leaves what it knows of the file up to date.
    pub fn write<T, E: From<Errno>>(
        &mut self,
        id: NodeId,
        handle: HandleId,
        write: impl FnOnce(&File) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.nodes.share_of(id)?.check_writable()?;
        let file = self.file(id, handle)?;
        let before = Some(Status::of(file)?.version());
        let written = write(file)?;
        let after = Some(Status::of(file)?.version());
        let node = self.nodes.get_mut(id)?;
        for known in [&mut node.reported, &mut node.cached] {
            if *known == before {
                *known = after;
            }
        }
        Ok(written)
    }

    pub fn release(&mut self, handle: HandleId) {
        self.handles.remove(&handle);
    }

    fn add_handle(&mut self, id: NodeId, file: OwnedFd) -> Result<HandleId> {
        let file = Arc::new(File::from(file));
        self.nodes.get_mut(id)?.note_open(&file);
        self.next_handle += 1;
        self.handles.insert(self.next_handle, (id, file));
        Ok(self.next_handle)
    }

    fn reopen(
        &self,
        id: NodeId,
        pinned: &OwnedFd,
        status: &Status,
        flags: OFlags,
    ) -> Result<OwnedFd> {
        // The guest's kernel serves its own FIFOs and devices. These would be the host's.
        if !status.kind().is_file() {
            return Err(Errno::PERM);
        }
        let share = self.nodes.share_of(id)?;
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) {
            share.check_writable()?;
        }
        let lendable: &[&OwnedFd] = if share.writable { &[pinned] } else { &[] };
        self.descriptors.as_root(lendable, || self.descriptors.reopen(pinned, flags))
    }

    /// Pins `parent`, if the guest may change its entry `name`.
    fn directory_for(&self, parent: NodeId, name: Name<'_>, is_mkdir: bool) -> Result<OwnedFd> {
        self.nodes.share_of(parent)?.check_writable()?;
        match self.nodes.standing(parent, name.as_c_str())? {
            Standing::Anchor if is_mkdir => {}
            Standing::Anchor | Standing::Hidden => return Err(Errno::BUSY),
            Standing::Free => {}
        }
        Ok(self.nodes.pin(parent)?.0)
    }

    fn check_same_share(&self, one: NodeId, other: NodeId) -> Result<()> {
        if self.nodes.get(one)?.share == self.nodes.get(other)?.share {
            Ok(())
        } else {
            Err(Errno::XDEV)
        }
    }

    fn movable(
        &self,
        parent: NodeId,
        directory: &OwnedFd,
        name: Name<'_>,
    ) -> Result<Option<Status>> {
        match Status::at(directory, name.as_c_str()) {
            Err(Errno::NOENT) => Ok(None),
            status => self.nodes.share_of(parent)?.check_movable(&status?).and(status).map(Some),
        }
    }

    fn adopt(&mut self, parent: NodeId, name: Name<'_>, status: Status) -> Result<Entry> {
        if self.nodes.share_of(parent)?.hides(&status)
            || self.nodes.standing(parent, name.as_c_str())? == Standing::Hidden
        {
            return Err(Errno::NOENT);
        }
        let id = self.nodes.remember(parent, name, &status)?;
        self.keep_watch(id, &status)?;
        self.entry(id, &status)
    }

    fn entry(&mut self, id: NodeId, status: &Status) -> Result<Entry> {
        let node = self.nodes.get_mut(id)?;
        node.reported = Some(status.version());
        // A file that is mounted by itself is never looked up again.
        let is_mounted_file = node.is_share_root() && status.kind().is_file();
        let parent = node.parent().unwrap_or(id);
        let lease = self.lease(parent, !status.kind().is_dir() && status.0.stx_nlink != 1)?;
        let share = self.nodes.share_of(id)?;
        let host = &status.0;
        let attr = Attr {
            ino: share.guest_inode(status.inode()),
            size: host.stx_size,
            blocks: host.stx_blocks,
            atime: host.stx_atime.tv_sec as u64,
            mtime: host.stx_mtime.tv_sec as u64,
            ctime: host.stx_ctime.tv_sec as u64,
            atimensec: host.stx_atime.tv_nsec,
            mtimensec: host.stx_mtime.tv_nsec,
            ctimensec: host.stx_ctime.tv_nsec,
            mode: host.stx_mode.into(),
            nlink: host.stx_nlink,
            blksize: host.stx_blksize,
            ..Attr::default()
        };
        let attr_timeout = if is_mounted_file && !share.is_fixed { Duration::ZERO } else { lease };
        Ok(Entry { inode: id, generation: 0, attr, attr_timeout, entry_timeout: lease })
    }
}

fn timestamps(wanted: &SetattrIn, valid: SetattrValid) -> Timestamps {
    let time = |set: SetattrValid, now: SetattrValid, seconds: u64, nanoseconds: u32| Timespec {
        tv_sec: seconds as i64,
        tv_nsec: match (valid.contains(now), valid.contains(set)) {
            (true, _) => rustix::fs::UTIME_NOW,
            (_, true) => nanoseconds.into(),
            _ => rustix::fs::UTIME_OMIT,
        },
    };
    use SetattrValid as Valid;
    Timestamps {
        last_access: time(Valid::ATIME, Valid::ATIME_NOW, wanted.atime, wanted.atimensec),
        last_modification: time(Valid::MTIME, Valid::MTIME_NOW, wanted.mtime, wanted.mtimensec),
    }
}
