//! A guest's system calls, as the requests that its kernel makes of them.

use std::ffi::CString;
use std::io::{Read, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fuse_backend_rs::abi::fuse_abi::SetattrIn;
use fuse_backend_rs::api::filesystem::{Entry, FileSystem, ROOT_ID, SetattrValid, ZeroCopyReader};
use fuse_backend_rs::file_buf::FileVolatileSlice;
use fuse_backend_rs::file_traits::FileReadWriteVolatile;
use vm_memory::VolatileSlice;

use super::super::{creating, guest, names};
use crate::server::Server;

pub struct Guest(pub Server);

/// A file that the guest has open.
#[derive(Clone, Copy)]
pub struct Open {
    pub node: u64,
    handle: u64,
}

struct Written<'a>(&'a [u8]);

impl Read for Written<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.0.read(buffer)
    }
}

impl ZeroCopyReader for Written<'_> {
    fn read_to(
        &mut self,
        file: &mut dyn FileReadWriteVolatile,
        _: usize,
        offset: u64,
    ) -> Result<usize> {
        let mut bytes = self.0.to_vec();
        let memory = VolatileSlice::from(bytes.as_mut_slice());
        file.write_at_volatile(FileVolatileSlice::from_volatile_slice(&memory), offset)
    }
}

fn name_of(path: &Path) -> CString {
    CString::new(path.file_name().unwrap().as_bytes()).unwrap()
}

impl Guest {
    pub fn entry(&self, path: &Path) -> Result<Entry> {
        let top = self.0.lookup(&guest(), ROOT_ID, c"project")?;
        path.iter().try_fold(top, |parent, name| {
            match self.0.lookup(&guest(), parent.inode, &name_of(name.as_ref()))? {
                Entry { inode: 0, .. } => Err(rustix::io::Errno::NOENT.into()),
                entry => Ok(entry),
            }
        })
    }

    pub fn node(&self, path: impl AsRef<Path>) -> Result<u64> {
        self.entry(path.as_ref()).map(|entry| entry.inode)
    }

    fn place(&self, path: impl AsRef<Path>) -> Result<(u64, CString)> {
        Ok((self.node(path.as_ref().parent().unwrap())?, name_of(path.as_ref())))
    }

    pub fn open(&self, path: impl AsRef<Path>, flags: i32) -> Result<Open> {
        let (parent, name) = self.place(&path)?;
        match self.entry(path.as_ref()) {
            Ok(entry) if entry.attr.st_mode & libc::S_IFMT != libc::S_IFREG => {
                Err(rustix::io::Errno::ISDIR.into())
            }
            Ok(entry) => self.reopen(entry.inode, flags),
            Err(_) => {
                let (entry, handle, ..) =
                    self.0.create(&guest(), parent, &name, creating(0o644, flags as u32))?;
                Ok(Open { node: entry.inode, handle: handle.unwrap() })
            }
        }
    }

    /// As through `/proc/self/fd`, which the kernel tries twice.
    pub fn reopen(&self, node: u64, flags: i32) -> Result<Open> {
        let open = || self.0.open(&guest(), node, flags as u32, 0);
        let again = |error: std::io::Error| {
            if error.raw_os_error() == Some(libc::ESTALE) { open() } else { Err(error) }
        };
        open().or_else(again).map(|(handle, ..)| Open { node, handle: handle.unwrap() })
    }

    /// With no offset, it appends.
    pub fn put(
        &self,
        Open { node, handle }: Open,
        offset: Option<u64>,
        bytes: &[u8],
    ) -> Result<()> {
        let flags = if offset.is_none() { libc::O_APPEND as u32 } else { 0 };
        self.0
            .write(
                &guest(),
                node,
                handle,
                &mut Written(bytes),
                bytes.len() as u32,
                offset.unwrap_or(0),
                None,
                false,
                flags,
                0,
            )
            .map(drop)
    }

    pub fn close(&self, Open { node, handle }: Open) {
        self.0.release(&guest(), node, 0, handle, false, false, None).unwrap();
    }

    fn edit(
        &self,
        path: impl AsRef<Path>,
        flags: i32,
        edit: impl FnOnce(Open) -> Result<()>,
    ) -> Result<()> {
        let open = self.open(path, libc::O_WRONLY | flags)?;
        let edited = edit(open);
        self.close(open);
        edited
    }

    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.edit(path, libc::O_TRUNC, |open| self.put(open, Some(0), bytes.as_ref()))
    }

    pub fn write_at(
        &self,
        path: impl AsRef<Path>,
        offset: Option<u64>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.edit(path, 0, |open| self.put(open, offset, bytes.as_ref()))
    }

    pub fn punch(&self, path: impl AsRef<Path>, offset: u64, size: u64) -> Result<()> {
        let mode = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE) as u32;
        self.edit(path, 0, |Open { node, handle }| {
            self.0.fallocate(&guest(), node, handle, mode, offset, size)
        })
    }

    /// Writes it aside and renames that into place, as `sed -i` and git do.
    pub fn replace(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let draft = path.as_ref().with_file_name("draft.lock");
        self.write(&draft, bytes)?;
        self.rename(&draft, path).inspect_err(|_| drop(self.remove(&draft)))
    }

    fn set(&self, path: impl AsRef<Path>, wanted: SetattrIn, valid: SetattrValid) -> Result<()> {
        self.0.setattr(&guest(), self.node(path)?, wanted.into(), None, valid).map(drop)
    }

    pub fn truncate(&self, path: impl AsRef<Path>, size: u64) -> Result<()> {
        self.set(path, SetattrIn { size, ..SetattrIn::default() }, SetattrValid::SIZE)
    }

    pub fn chmod(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.set(path, SetattrIn { mode, ..SetattrIn::default() }, SetattrValid::MODE)
    }

    pub fn set_time(&self, path: impl AsRef<Path>, (seconds, mtimensec): (i64, u32)) -> Result<()> {
        self.set(
            path,
            SetattrIn { mtime: seconds as u64, mtimensec, ..SetattrIn::default() },
            SetattrValid::MTIME,
        )
    }

    pub fn mkdir(&self, path: impl AsRef<Path>) -> Result<()> {
        let (parent, name) = self.place(path)?;
        self.0.mkdir(&guest(), parent, &name, 0o755, 0).map(drop)
    }

    pub fn symlink(&self, target: &str, path: impl AsRef<Path>) -> Result<()> {
        let (parent, name) = self.place(path)?;
        self.0.symlink(&guest(), &CString::new(target).unwrap(), parent, &name).map(drop)
    }

    pub fn link(&self, source: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<()> {
        let (parent, name) = self.place(path)?;
        self.0.link(&guest(), self.node(source)?, parent, &name).map(drop)
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        self.rename_with(from, to, 0)
    }

    pub fn rename_with(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
        flags: u32,
    ) -> Result<()> {
        let (source, old) = self.place(from)?;
        let (target, new) = self.place(to)?;
        self.0.rename(&guest(), source, &old, target, &new, flags)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<String> {
        let open = self.reopen(self.node(path)?, libc::O_RDONLY)?;
        let text = std::io::read_to_string(self.0.tree().file(open.node, open.handle)?);
        self.close(open);
        text
    }

    pub fn target(&self, link: &Path) -> Result<Vec<u8>> {
        self.0.readlink(&guest(), self.node(link)?)
    }

    /// The names in a directory, sorted.
    pub fn list(&self, path: &Path) -> Result<Vec<String>> {
        let node = self.node(path)?;
        let handle = self.0.opendir(&guest(), node, 0)?.0.unwrap();
        let mut names = names(&self.0, node, handle)?;
        self.0.releasedir(&guest(), node, 0, handle)?;
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// As `rm -r`. The empty path stands for all that the project holds.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let entry = self.entry(path)?;
        if entry.attr.st_mode & libc::S_IFMT != libc::S_IFDIR {
            return self
                .place(path)
                .and_then(|(parent, name)| self.0.unlink(&guest(), parent, &name));
        }
        self.list(path)?.iter().try_for_each(|name| self.remove(path.join(name)))?;
        path.parent().map_or(Ok(()), |_| {
            self.place(path).and_then(|(parent, name)| self.0.rmdir(&guest(), parent, &name))
        })
    }
}
