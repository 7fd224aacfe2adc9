//! This program as `xdg-open`, and as git's `gpg.program`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use brig_protocol::{
    Answer, ByteBuf, MAX_HOST_FRAME, MAX_REQUEST, REQUESTS_DIR, Request, RequestKind, read_frame,
    write_frame,
};

use super::SOCKET;
use crate::errors::ResultExt;

/// Asks the host to open the link that is the only argument.
pub fn open(arguments: Vec<OsString>) -> io::Result<()> {
    let [link] = <[_; 1]>::try_from(arguments).map_err(|_| io::Error::other("give one link"))?;
    ask(RequestKind::Link, link.into_vec()).map(drop)
}

/// Has the host sign the commit on stdin, and passes any other call on to `gpg`. git uses whatever is printed
/// as the signature, so the host may also answer with an SSH signature.
pub fn sign(arguments: Vec<OsString>) -> io::Result<()> {
    if arguments.iter().all(|word| word != "-bsau") {
        return Err(Command::new("gpg").args(arguments).exec()).or_cannot("run gpg");
    }
    let mut commit = Vec::new();
    io::stdin().read_to_end(&mut commit)?;
    io::stdout().write_all(&ask(RequestKind::Signature, commit)?)?;
    // git takes the signing to have failed unless it sees this line.
    io::stderr().write_all(b"\n[GNUPG:] SIG_CREATED \n")
}

fn ask(kind: RequestKind, content: Vec<u8>) -> io::Result<ByteBuf> {
    if content.len() > MAX_REQUEST {
        return Err(io::Error::other(format!("the host takes up to {} KiB", MAX_REQUEST >> 10)));
    }
    let host =
        UnixStream::connect(format!("{REQUESTS_DIR}/{SOCKET}")).or_cannot("reach the host")?;
    write_frame(&host, &Request { kind, content: content.into() })?;
    read_frame::<Answer>(&host, MAX_HOST_FRAME)?.map_err(io::Error::other)
}
