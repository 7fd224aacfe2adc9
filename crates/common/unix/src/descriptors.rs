//! Getting descriptors safely, and passing them to another process.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::Resource;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const PATH_MAX: usize = 4096;
const ROOM: usize = rustix::cmsg_space!(ScmRights(2));

/// Opens `path` below `directory` with `O_PATH`. A symlink is opened itself when last, and refused
/// elsewhere. An empty path is `directory`, and one may be longer than the kernel takes at once.
pub fn open_path_beneath(directory: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let mut above = None::<OwnedFd>;
    let mut rest = if path.as_os_str().is_empty() { b"." } else { path.as_os_str().as_bytes() };
    loop {
        let from = above.as_ref().map_or(directory.as_fd(), AsFd::as_fd);
        let last_slash = |start: &[u8]| start.iter().rposition(|byte| *byte == b'/');
        let Some(end) = rest.get(..PATH_MAX).and_then(last_slash) else {
            return rustix::fs::openat2(
                from,
                rest,
                PATH_ONLY | OFlags::NOFOLLOW,
                Mode::empty(),
                resolve,
            );
        };
        above = Some(rustix::fs::openat2(from, &rest[..end], PATH_ONLY, Mode::empty(), resolve)?);
        rest = &rest[end + 1..];
    }
}

/// Opens `path` with `O_PATH`. No part of it may be a symlink.
pub fn open_path_absolute(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(CWD, path, PATH_ONLY, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A short path, under `/proc/self/fd`, to the file that a descriptor holds, even if that has been renamed or deleted.
pub fn path_of(held: impl AsFd) -> String {
    format!("/proc/self/fd/{}", held.as_fd().as_raw_fd())
}

/// Raises this process's limit on open files to its hard limit.
pub fn raise_limit() -> io::Result<()> {
    let mut files = rustix::process::getrlimit(Resource::Nofile);
    files.current = files.maximum;
    Ok(rustix::process::setrlimit(Resource::Nofile, files)?)
}

/// Sends one message, with up to two descriptors. It fails rather than block.
pub fn send(socket: impl AsFd, bytes: &[u8], passed: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); ROOM];
    let mut rights = SendAncillaryBuffer::new(&mut room);
    if !passed.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(passed));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut rights, flags).map(drop)?)
}

/// Receives one message, and returns its size and its descriptors.
pub fn receive(socket: impl AsFd, into: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut room = [MaybeUninit::uninit(); ROOM];
    let mut rights = RecvAncillaryBuffer::new(&mut room);
    let parts = &mut [IoSliceMut::new(into)];
    let size = rustix::net::recvmsg(socket, parts, &mut rights, RecvFlags::CMSG_CLOEXEC)?.bytes;
    match rights.drain().next() {
        _ if size == 0 => Err(io::ErrorKind::UnexpectedEof.into()),
        Some(RecvAncillaryMessage::ScmRights(passed)) => Ok((size, passed.collect())),
        _ => Ok((size, Vec::new())),
    }
}
