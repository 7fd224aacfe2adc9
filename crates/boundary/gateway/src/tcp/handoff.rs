//! Puts the secret proxy between the guest and a server that may be granted a credential.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use brig_unix::descriptors;
use mio::net::TcpStream;
use mio::{Interest, Token};

use crate::poll::Watcher;

/// Hands a connection to the proxy, and returns the socket that replaces the server's. `names` are
/// those that the guest dialled.
pub fn through(
    proxy: &OwnedFd,
    names: &[String],
    port: u16,
    mut server: TcpStream,
    watcher: &mut Watcher,
) -> io::Result<(Token, TcpStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    theirs.set_nonblocking(true)?;
    watcher.registry.deregister(&mut server)?;
    descriptors::send(
        proxy,
        format!("{port} {}", names.join(" ")).as_bytes(),
        &[theirs.as_fd(), server.as_fd()],
    )?;
    // The unix socket can pose as a `TcpStream`, since it is only read, written and shut down.
    let mut ours = TcpStream::from(OwnedFd::from(ours));
    Ok((watcher.add(&mut ours, Interest::READABLE | Interest::WRITABLE)?, ours))
}
