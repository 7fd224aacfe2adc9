//! Puts the secret proxy between the guest and a server that may be granted a credential.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use mio::net::TcpStream;
use mio::{Interest, Token};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::Watcher;

/// Returns what stands for the server from here on. `names` are those that the guest dialled.
pub fn through(
    proxy: &OwnedFd,
    names: &[String],
    mut server: TcpStream,
    watcher: &mut Watcher,
) -> io::Result<(Token, TcpStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    theirs.set_nonblocking(true)?;
    watcher.registry.deregister(&mut server)?;
    let (ends, mut space) = (
        [theirs.as_fd(), server.as_fd()],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))],
    );
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&ends));
    rustix::net::sendmsg(
        proxy,
        &[IoSlice::new(names.join(" ").as_bytes())],
        &mut rights,
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    )?;
    // Only read, written and shut down, as any stream socket can be.
    let mut ours = TcpStream::from(OwnedFd::from(ours));
    Ok((watcher.add(&mut ours, Interest::READABLE | Interest::WRITABLE)?, ours))
}
