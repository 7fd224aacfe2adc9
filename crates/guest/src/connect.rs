//! The guest's end of a port that SSH forwards: joins stdin and stdout to a socket.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use brig_protocol::CHUNK;

/// Connects to the first of `places` that answers, and relays until the peer closes. `places` are addresses
/// with their ports, or one Unix socket's path. A `+` on stdout tells the host that the connection is made.
pub fn main(places: &[OsString]) -> io::Result<()> {
    let addresses: Vec<SocketAddr> =
        places.iter().filter_map(|place| place.to_str()?.parse().ok()).collect();
    let socket = File::from(match places {
        [path] if addresses.is_empty() => OwnedFd::from(UnixStream::connect(path)?),
        _ => {
            let stream = TcpStream::connect(&addresses[..])?;
            stream.set_nodelay(true)?;
            stream.into()
        }
    });
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut sending = socket.try_clone()?;
    stdout.write_all(b"+")?;
    std::thread::spawn(move || {
        // An error can be ignored, since the server sees the end of the stream either way.
        let _ = copy(&mut io::stdin(), &mut sending);
        rustix::net::shutdown(&sending, rustix::net::Shutdown::Write)
    });
    copy(&mut &socket, &mut stdout)
}

/// Copies through trait objects, which keeps `io::copy` from using `splice`. That would lock the pipe while it
/// waits on the socket.
fn copy(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(CHUNK, from), to).map(drop)
}
