//! FUSE requests, checked and passed to the tree.
//!
//! Locks are left out, so the guest's kernel keeps them among its own processes. It also enforces
//! owners and modes: here they are only recorded.

use std::ffi::CStr;
use std::io::Result;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use brig_protocol::dependencies::{DETACHING_GROUP, INSTALLS_SHARE, MOUNTING_GROUP};
use brig_protocol::{CREATING_GROUP, REMOVING_GROUP, WRITING_GROUP};
use brig_versions::attributes::Owner;
use brig_versions::history::recorder::Edit;
use fuse_backend_rs::abi::fuse_abi::{CreateIn, WRITE_KILL_PRIV, stat64};
use fuse_backend_rs::api::filesystem::{
    Context, Entry, FileSystem, FsOptions, GetxattrReply, ListxattrReply, OpenOptions, ROOT_ID,
    SetattrValid, ZeroCopyReader, ZeroCopyWriter,
};
use rustix::fs::{AtFlags, FallocateFlags, FileType, Mode, RenameFlags, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags};

use crate::host::errno;
use crate::mounting::INSTALLS_ROOT;
use crate::name::Name;
use crate::replies::{self, AddEntry, AddName, NO_FLUSH};
use crate::server::Server;
use crate::transfer::Transfer;
use crate::tree::{Creation, NameChange, Requester};

impl Server {
    fn make(
        &self,
        context: &Context,
        parent: u64,
        name: &CStr,
        (kind, mode): (FileType, u32),
        make: impl Fn(&OwnedFd, &CStr, Mode) -> rustix::io::Result<()>,
    ) -> Result<Entry> {
        match group(context) {
            CREATING_GROUP => Ok(self.tree().lookup(parent, Name::new(name)?, context.pid)?),
            WRITING_GROUP | DETACHING_GROUP => Err(Errno::EXIST.into()),
            _ => {
                let names = NameChange::Create { entry: (parent, name), kind, is_open: false };
                Ok(self.tree().change_names(context.pid, names, |tree, route| {
                    tree.make(
                        (parent, Name::new(name)?),
                        route,
                        (kind, creation(context, mode)),
                        &make,
                    )
                })?)
            }
        }
    }

    /// Fails for a dependency directory that is yet to be mounted. The reply waits for the mount, which the kernel
    /// finds when it then walks the path again.
    fn await_mount(&self, context: &Context, node: u64) -> Result<()> {
        let is_inits = (REMOVING_GROUP..=DETACHING_GROUP).contains(&group(context));
        if !is_inits && self.tree().order_mount(node, context.pid)? {
            Err(Errno::STALE.into())
        } else {
            Ok(())
        }
    }

    fn remove(&self, context: &Context, parent: u64, name: &CStr, flags: AtFlags) -> Result<()> {
        match group(context) {
            REMOVING_GROUP if flags.is_empty() => Ok(()),
            REMOVING_GROUP => Ok(self.tree().check_gone(parent, Name::new(name)?)?),
            _ => Ok(self.tree().change_names(
                context.pid,
                NameChange::Remove((parent, name)),
                |tree, route| tree.remove((parent, Name::new(name)?), route, flags),
            )?),
        }
    }
}

/// The requester's group. Some groups mark a request that only repeats an edit of the host's.
fn group(context: &Context) -> u32 {
    context.gid
}

fn by(context: &Context, handle: Option<u64>) -> Requester {
    Requester { thread: context.pid, handle }
}

fn creation(context: &Context, mode: u32) -> Creation {
    let group = if group(context) == MOUNTING_GROUP { 0 } else { group(context) };
    Creation { owner: Owner::new(context.uid, group), mode }
}

/// The bytes, or their number if the guest has asked for only that.
fn fitted<T>(bytes: Vec<u8>, room: u32, whole: fn(Vec<u8>) -> T, count: fn(u32) -> T) -> Result<T> {
    match room {
        0 => Ok(count(bytes.len() as u32)),
        _ if bytes.len() > room as usize => Err(Errno::RANGE.into()),
        _ => Ok(whole(bytes)),
    }
}

impl FileSystem for Server {
    type Inode = u64;
    type Handle = u64;

    fn init(&self, _: FsOptions) -> Result<FsOptions> {
        Ok(FsOptions::ASYNC_READ
            | FsOptions::ASYNC_DIO
            | FsOptions::ATOMIC_O_TRUNC
            | FsOptions::AUTO_INVAL_DATA
            | FsOptions::BIG_WRITES
            | FsOptions::MAX_PAGES
            | FsOptions::PARALLEL_DIROPS
            | FsOptions::SUBMOUNTS
            | FsOptions::DO_READDIRPLUS
            | FsOptions::READDIRPLUS_AUTO
            | FsOptions::CACHE_SYMLINKS
            | FsOptions::HANDLE_KILLPRIV_V2)
    }

    fn lookup(&self, context: &Context, parent: u64, name: &CStr) -> Result<Entry> {
        if parent == ROOT_ID && name.to_bytes() == INSTALLS_SHARE.as_bytes() {
            return self.mounting.installs.entry(INSTALLS_ROOT);
        }
        let mut tree = self.tree();
        let name = Name::new(name)?;
        Ok(match group(context) {
            REMOVING_GROUP => tree.lookup_removed(parent, name),
            CREATING_GROUP | DETACHING_GROUP => Err(Errno::NOENT),
            _ => match tree.lookup(parent, name, context.pid) {
                Err(Errno::NOENT) if parent != ROOT_ID => tree.negative_entry(parent),
                found => found,
            },
        }?)
    }

    fn forget(&self, _: &Context, node: u64, count: u64) {
        self.tree().forget(node, count);
    }

    fn getattr(
        &self,
        context: &Context,
        node: u64,
        handle: Option<u64>,
    ) -> Result<(stat64, Duration)> {
        self.await_mount(context, node)?;
        let attributes = self.tree().attributes(node, handle);
        self.answer(context, node, attributes)
    }

    fn listxattr(&self, _: &Context, node: u64, size: u32) -> Result<ListxattrReply> {
        fitted(
            self.tree().list_attributes(node)?,
            size,
            ListxattrReply::Names,
            ListxattrReply::Count,
        )
    }

    fn getxattr(&self, _: &Context, node: u64, name: &CStr, size: u32) -> Result<GetxattrReply> {
        let value = self.tree().attribute(node, name.to_bytes())?;
        fitted(value, size, GetxattrReply::Value, GetxattrReply::Count)
    }

    fn setxattr(
        &self,
        context: &Context,
        node: u64,
        name: &CStr,
        value: &[u8],
        flags: u32,
    ) -> Result<()> {
        Ok(self.tree().change_node((node, by(context, None)), Some(Edit::Metadata), |tree| {
            tree.set_attribute(node, name.to_bytes(), Some(value), flags)
        })?)
    }

    fn removexattr(&self, context: &Context, node: u64, name: &CStr) -> Result<()> {
        Ok(self.tree().change_node((node, by(context, None)), Some(Edit::Metadata), |tree| {
            tree.set_attribute(node, name.to_bytes(), None, 0)
        })?)
    }

    fn setattr(
        &self,
        context: &Context,
        node: u64,
        wanted: stat64,
        handle: Option<u64>,
        valid: SetattrValid,
    ) -> Result<(stat64, Duration)> {
        let edit = if valid.contains(SetattrValid::SIZE) {
            Edit::Truncate(wanted.st_size as u64)
        } else if valid.intersects(SetattrValid::MODE | SetattrValid::UID | SetattrValid::GID) {
            Edit::Metadata
        } else {
            Edit::Times
        };
        Ok(match group(context) {
            WRITING_GROUP => self.tree().attributes(node, handle),
            _ => self.tree().change_node((node, by(context, handle)), Some(edit), |tree| {
                tree.change(node, handle, &wanted, valid)
            }),
        }?)
    }

    fn readlink(&self, _: &Context, node: u64) -> Result<Vec<u8>> {
        let (link, _) = self.tree().nodes.open_path(node)?;
        Ok(rustix::fs::readlinkat(link, c"", Vec::new())?.into_bytes())
    }

    fn symlink(&self, context: &Context, to: &CStr, parent: u64, name: &CStr) -> Result<Entry> {
        if brig_overlay::layer::Layer::is_reserved_target(to.to_bytes()) {
            return Err(Errno::PERM.into());
        }
        let make = |directory: &_, name: &CStr, _| rustix::fs::symlinkat(to, directory, name);
        self.make(context, parent, name, (FileType::Symlink, 0o777), make)
    }

    fn mknod(
        &self,
        context: &Context,
        parent: u64,
        name: &CStr,
        mode: u32,
        _device: u32,
        _umask: u32,
    ) -> Result<Entry> {
        let kind = FileType::from_raw_mode(mode);
        if !matches!(kind, FileType::RegularFile | FileType::Fifo | FileType::Socket) {
            return Err(Errno::PERM.into());
        }
        let make =
            |directory: &_, name: &CStr, safe| rustix::fs::mknodat(directory, name, kind, safe, 0);
        self.make(context, parent, name, (kind, mode), make)
    }

    fn mkdir(
        &self,
        context: &Context,
        parent: u64,
        name: &CStr,
        mode: u32,
        _umask: u32,
    ) -> Result<Entry> {
        let make = |directory: &_, name: &CStr, safe| rustix::fs::mkdirat(directory, name, safe);
        self.make(context, parent, name, (FileType::Directory, mode), make)
    }

    fn unlink(&self, context: &Context, parent: u64, name: &CStr) -> Result<()> {
        self.remove(context, parent, name, AtFlags::empty())
    }

    fn rmdir(&self, context: &Context, parent: u64, name: &CStr) -> Result<()> {
        self.remove(context, parent, name, AtFlags::REMOVEDIR)
    }

    fn rename(
        &self,
        context: &Context,
        from: u64,
        old: &CStr,
        to: u64,
        new: &CStr,
        flags: u32,
    ) -> Result<()> {
        let flags = RenameFlags::from_bits_retain(flags);
        Ok(self.tree().move_entry(context.pid, (from, old), (to, new), flags)?)
    }

    fn link(&self, context: &Context, node: u64, parent: u64, name: &CStr) -> Result<Entry> {
        let names = NameChange::Link { source: node, entry: (parent, name) };
        Ok(self.tree().change_names(context.pid, names, |tree, route| {
            tree.link(node, (parent, Name::new(name)?), route)
        })?)
    }

    fn open(
        &self,
        context: &Context,
        node: u64,
        flags: u32,
        _fuse_flags: u32,
    ) -> Result<(Option<u64>, OpenOptions, Option<u32>)> {
        let flags = if group(context) == WRITING_GROUP { libc::O_RDONLY as u32 } else { flags };
        let edit = (flags & libc::O_TRUNC as u32 != 0).then_some(Edit::Write(0..u64::MAX));
        let opened = self.tree().change_node((node, by(context, None)), edit, |tree| {
            tree.open(node, context.pid, flags)
        });
        let (handle, options) = self.answer(context, node, opened)?;
        Ok((Some(handle), options, None))
    }

    fn create(
        &self,
        context: &Context,
        parent: u64,
        name: &CStr,
        CreateIn { mode, flags, .. }: CreateIn,
    ) -> Result<(Entry, Option<u64>, OpenOptions, Option<u32>)> {
        let names = NameChange::Create {
            entry: (parent, name),
            kind: FileType::RegularFile,
            is_open: true,
        };
        let (entry, handle) = self.tree().change_names(context.pid, names, |tree, route| {
            tree.create((parent, Name::new(name)?), route, creation(context, mode), flags)
        })?;
        Ok((entry, Some(handle), NO_FLUSH, None))
    }

    fn read(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        to: &mut dyn ZeroCopyWriter,
        size: u32,
        offset: u64,
        _lock_owner: Option<u64>,
        _flags: u32,
    ) -> Result<usize> {
        let mut tree = self.tree();
        tree.keep_fixed(node)?;
        let file = tree.shared_file(node, handle)?;
        drop(tree);
        to.write_from(&mut Transfer(&file, ReadWriteFlags::empty()), size as usize, offset)
    }

    fn write(
        &self,
        context: &Context,
        node: u64,
        handle: u64,
        from: &mut dyn ZeroCopyReader,
        size: u32,
        offset: u64,
        _lock_owner: Option<u64>,
        from_page_cache: bool,
        flags: u32,
        fuse_flags: u32,
    ) -> Result<usize> {
        let has = |wanted: i32| !from_page_cache && flags & wanted as u32 == wanted as u32;
        let mut flags = ReadWriteFlags::empty();
        // The host may have appended too, so the guest's idea of the end is not to be trusted.
        flags.set(ReadWriteFlags::APPEND, has(libc::O_APPEND));
        // The guest's kernel sends no sync after a direct write that was asynchronous.
        flags.set(ReadWriteFlags::DSYNC, has(libc::O_DIRECT | libc::O_DSYNC));
        flags.set(ReadWriteFlags::SYNC, has(libc::O_DIRECT | libc::O_SYNC));
        let start = if has(libc::O_APPEND) { u64::MAX } else { offset };
        let edit = Edit::Write(start..start.saturating_add(size.into()));
        Ok(self.tree().change_node((node, by(context, Some(handle))), Some(edit), |tree| {
            if fuse_flags & WRITE_KILL_PRIV != 0 {
                tree.drop_set_id(node, handle)?;
            }
            tree.write(node, handle, |file| {
                from.read_to(&mut Transfer(file, flags), size as usize, offset).map_err(errno)
            })
        })?)
    }

    fn fsync(&self, _: &Context, node: u64, data_only: bool, handle: u64) -> Result<()> {
        let file = self.tree().shared_file(node, handle)?;
        if data_only { file.sync_data() } else { file.sync_all() }
    }

    fn fallocate(
        &self,
        context: &Context,
        node: u64,
        handle: u64,
        mode: u32,
        at: u64,
        size: u64,
    ) -> Result<()> {
        let mode = FallocateFlags::from_bits_retain(mode);
        let allocate = |file: &_| rustix::fs::fallocate(file, mode, at, size);
        let overwritten = match mode - FallocateFlags::KEEP_SIZE {
            rest if rest.is_empty() => u64::MAX..u64::MAX,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE => at..at.saturating_add(size),
            // The others shift all that follows.
            _ => at..u64::MAX,
        };
        let edit = Edit::Write(overwritten);
        let requester = by(context, Some(handle));
        Ok(self.tree().change_node((node, requester), Some(edit), |tree| {
            tree.write(node, handle, allocate)
        })?)
    }

    fn lseek(&self, _: &Context, node: u64, handle: u64, offset: u64, whence: u32) -> Result<u64> {
        let position = match whence as i32 {
            libc::SEEK_DATA => SeekFrom::Data(offset),
            libc::SEEK_HOLE => SeekFrom::Hole(offset),
            _ => return Err(Errno::INVAL.into()),
        };
        Ok(rustix::fs::seek(self.tree().file(node, handle)?, position)?)
    }

    fn release(
        &self,
        context: &Context,
        node: u64,
        _flags: u32,
        handle: u64,
        _flush: bool,
        _flock_release: bool,
        _lock_owner: Option<u64>,
    ) -> Result<()> {
        Ok(self.tree().change_node((node, by(context, Some(handle))), None, |tree| {
            tree.release_file(node, handle);
            Ok(())
        })?)
    }

    #[allow(unsafe_code)]
    fn statfs(&self, context: &Context, node: u64) -> Result<libc::statvfs64> {
        self.await_mount(context, node)?;
        let (file, _) = self.tree().nodes.open_path_or_file(node)?;
        let mut usage = std::mem::MaybeUninit::uninit();
        // SAFETY: `usage` has room for the result, and is read only after the call has filled it.
        unsafe {
            match libc::fstatvfs64(file.as_raw_fd(), usage.as_mut_ptr()) {
                0 => Ok(usage.assume_init()),
                _ => Err(std::io::Error::last_os_error()),
            }
        }
    }

    fn opendir(&self, _: &Context, node: u64, _flags: u32) -> Result<(Option<u64>, OpenOptions)> {
        let (handle, options) = self.tree().open_directory(node)?;
        Ok((Some(handle), options))
    }

    fn readdir(
        &self,
        _: &Context,
        node: u64,
        handle: u64,
        size: u32,
        offset: u64,
        add: AddName<'_>,
    ) -> Result<()> {
        let listing = self.tree().list(node, handle, offset, size)?;
        replies::add_names(listing.names(), add)
    }

    fn readdirplus(
        &self,
        context: &Context,
        node: u64,
        handle: u64,
        size: u32,
        offset: u64,
        add: AddEntry<'_>,
    ) -> Result<()> {
        let listing = self.tree().list(node, handle, offset, size)?;
        replies::add_entries(self, (context, node), listing.names(), add)
    }

    fn fsyncdir(&self, context: &Context, node: u64, data_only: bool, handle: u64) -> Result<()> {
        self.fsync(context, node, data_only, handle)
    }

    fn releasedir(&self, _: &Context, _node: u64, _flags: u32, handle: u64) -> Result<()> {
        self.tree().release(handle);
        Ok(())
    }
}
