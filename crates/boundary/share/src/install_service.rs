//! FUSE requests for the snapshots of the host's installs. None of them changes a file.
//!
//! After one ENOSYS, the guest's kernel never sends that kind of request again, for any share. So this service must
//! answer every request that the tree serves and that an honest kernel makes of an overlay's lower layer.

use std::ffi::CStr;
use std::io::Result;
use std::time::Duration;

use brig_protocol::dependencies::REPORT_ATTRIBUTE;
use brig_protocol::{MAX_GUEST_FRAME, read_frame};
use fuse_backend_rs::abi::fuse_abi::stat64;
use fuse_backend_rs::api::filesystem::{
    Context, Entry, FileSystem, GetxattrReply, ListxattrReply, OpenOptions, ROOT_ID, ZeroCopyWriter,
};
use rustix::io::Errno;

use crate::mounting::{INSTALLS_ROOT, installed_names};
use crate::replies::{self, AddEntry, AddName, NO_FLUSH};
use crate::server::Server;

/// The read-only file system of the snapshots. PID 1 also sends its reports here, by setting an attribute of the root.
pub struct Service(pub Server);

impl FileSystem for Service {
    type Inode = u64;
    type Handle = u64;

    fn lookup(&self, _: &Context, parent: u64, name: &CStr) -> Result<Entry> {
        self.0.mounting.installs.lookup(parent, name)
    }

    fn getattr(&self, _: &Context, node: u64, _: Option<u64>) -> Result<(stat64, Duration)> {
        self.0.mounting.installs.entry(node).map(|entry| (entry.attr, entry.attr_timeout))
    }

    fn readlink(&self, _: &Context, node: u64) -> Result<Vec<u8>> {
        let (snapshot, at) = self.0.mounting.installs.find(node)?;
        Ok(snapshot.listing.nodes[at].target.as_ref().ok_or(Errno::INVAL)?.to_bytes().into())
    }

    fn open(
        &self,
        _: &Context,
        node: u64,
        flags: u32,
        _: u32,
    ) -> Result<(Option<u64>, OpenOptions, Option<u32>)> {
        if flags as i32 & (libc::O_ACCMODE | libc::O_TRUNC) != libc::O_RDONLY {
            return Err(Errno::ROFS.into());
        }
        self.0
            .mounting
            .installs
            .count_open(node, 1)
            .map(|()| (Some(0), OpenOptions::KEEP_CACHE | NO_FLUSH, None))
    }

    fn read(
        &self,
        _: &Context,
        node: u64,
        _: u64,
        to: &mut dyn ZeroCopyWriter,
        size: u32,
        offset: u64,
        _: Option<u64>,
        _: u32,
    ) -> Result<usize> {
        let bytes = self.0.mounting.installs.read(node, offset, size)?;
        to.write_all(&bytes).map(|()| bytes.len())
    }

    fn release(
        &self,
        _: &Context,
        node: u64,
        _: u32,
        _: u64,
        _: bool,
        _: bool,
        _: Option<u64>,
    ) -> Result<()> {
        self.0.mounting.installs.count_open(node, -1)
    }

    fn lseek(&self, _: &Context, node: u64, _: u64, offset: u64, whence: u32) -> Result<u64> {
        let size = self.0.mounting.installs.entry(node)?.attr.st_size as u64;
        match whence as i32 {
            _ if offset >= size => Err(Errno::NXIO.into()),
            libc::SEEK_DATA => Ok(offset),
            libc::SEEK_HOLE => Ok(size),
            _ => Err(Errno::INVAL.into()),
        }
    }

    fn fsync(&self, _: &Context, _: u64, _: bool, _: u64) -> Result<()> {
        Ok(())
    }

    fn fsyncdir(&self, _: &Context, _: u64, _: bool, _: u64) -> Result<()> {
        Ok(())
    }

    fn statfs(&self, context: &Context, _: u64) -> Result<libc::statvfs64> {
        self.0.statfs(context, ROOT_ID + 1)
    }

    fn opendir(&self, _: &Context, _: u64, _: u32) -> Result<(Option<u64>, OpenOptions)> {
        Ok((Some(0), OpenOptions::KEEP_CACHE | OpenOptions::CACHE_DIR))
    }

    fn readdir(
        &self,
        _: &Context,
        directory: u64,
        _: u64,
        _: u32,
        offset: u64,
        add: AddName<'_>,
    ) -> Result<()> {
        let (snapshot, _) = self.0.mounting.installs.find(directory)?;
        replies::add_names(installed_names(&snapshot, directory, offset), add)
    }

    fn readdirplus(
        &self,
        context: &Context,
        directory: u64,
        _: u64,
        _: u32,
        offset: u64,
        add: AddEntry<'_>,
    ) -> Result<()> {
        let (snapshot, _) = self.0.mounting.installs.find(directory)?;
        replies::add_entries(
            self,
            (context, directory),
            installed_names(&snapshot, directory, offset),
            add,
        )
    }

    fn releasedir(&self, _: &Context, _: u64, _: u32, _: u64) -> Result<()> {
        Ok(())
    }

    fn getxattr(&self, _: &Context, _: u64, _: &CStr, _: u32) -> Result<GetxattrReply> {
        Err(Errno::NODATA.into())
    }

    fn listxattr(&self, _: &Context, _: u64, size: u32) -> Result<ListxattrReply> {
        Ok(if size == 0 { ListxattrReply::Count(0) } else { ListxattrReply::Names(Vec::new()) })
    }

    fn setxattr(&self, _: &Context, node: u64, name: &CStr, value: &[u8], _: u32) -> Result<()> {
        if node != INSTALLS_ROOT || name.to_bytes() != REPORT_ATTRIBUTE.as_bytes() {
            return Err(Errno::ROFS.into());
        }
        self.0.take_report(read_frame(value, MAX_GUEST_FRAME).map_err(|_| Errno::INVAL)?)
    }
}
