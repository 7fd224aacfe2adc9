//! Moves a file's bytes to and from the guest's memory, with no copy in between.
//!
//! The decoder does this for a `&mut File` only, and cannot pass flags such as `RWF_APPEND` to a write.

use std::fs::File;
use std::io::{Error, Result};
use std::os::fd::AsRawFd;

use fuse_backend_rs::file_buf::FileVolatileSlice;
use fuse_backend_rs::file_traits::FileReadWriteVolatile;
use libc::{c_int, iovec, off_t, ssize_t};
use rustix::io::{Errno, ReadWriteFlags};

/// A file, with the flags for its next read or write.
pub struct Transfer<'a>(pub &'a File, pub ReadWriteFlags);

type Call = unsafe extern "C" fn(c_int, *const iovec, c_int, off_t, c_int) -> ssize_t;

impl Transfer<'_> {
    #[allow(unsafe_code)]
    fn run(&self, call: Call, buffers: &[FileVolatileSlice<'_>], offset: u64) -> Result<usize> {
        // A negative offset would mean the descriptor's own position.
        let offset = off_t::try_from(offset).map_err(|_| Errno::INVAL)?;
        let count = c_int::try_from(buffers.len()).map_err(|_| Errno::INVAL)?;
        let vectors = Vec::from_iter(
            buffers
                .iter()
                .map(|buffer| iovec { iov_base: buffer.as_ptr().cast(), iov_len: buffer.len() }),
        );
        let flags = self.1.bits() as c_int;
        // SAFETY: `vectors` has `count` entries, and each is memory that stays mapped while `buffers` is borrowed.
        let moved = unsafe { call(self.0.as_raw_fd(), vectors.as_ptr(), count, offset, flags) };
        usize::try_from(moved).map_err(|_| Error::last_os_error())
    }
}

impl FileReadWriteVolatile for Transfer<'_> {
    fn read_vectored_at_volatile(
        &mut self,
        buffers: &[FileVolatileSlice<'_>],
        offset: u64,
    ) -> Result<usize> {
        self.run(libc::preadv2, buffers, offset)
    }

    fn write_vectored_at_volatile(
        &mut self,
        buffers: &[FileVolatileSlice<'_>],
        offset: u64,
    ) -> Result<usize> {
        self.run(libc::pwritev2, buffers, offset)
    }

    fn read_at_volatile(&mut self, buffer: FileVolatileSlice<'_>, offset: u64) -> Result<usize> {
        self.read_vectored_at_volatile(&[buffer], offset)
    }

    fn write_at_volatile(&mut self, buffer: FileVolatileSlice<'_>, offset: u64) -> Result<usize> {
        self.write_vectored_at_volatile(&[buffer], offset)
    }

    // Every FUSE request names its offset, so the descriptor's own position is never used.
    fn read_volatile(&mut self, _: FileVolatileSlice<'_>) -> Result<usize> {
        Err(Errno::SPIPE.into())
    }

    fn write_volatile(&mut self, _: FileVolatileSlice<'_>) -> Result<usize> {
        Err(Errno::SPIPE.into())
    }
}
