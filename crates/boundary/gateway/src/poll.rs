//! What the gateway's one event loop needs: tokens, and reads and writes that do not block.

use std::io;

use mio::event::Source;
use mio::{Interest, Registry, Token};

pub const LINK: Token = Token(0);
pub const CONTROL: Token = Token(1);
/// The token by which the resolver's threads wake the loop when they have an answer.
pub const ANSWERS: Token = Token(2);
pub const SWITCH: Token = Token(3);

/// Watches host sockets, each under a token of its own.
pub struct Watcher {
    pub registry: Registry,
    /// The number of the last token that was handed out.
    pub last: usize,
}

impl Watcher {
    pub fn add(&mut self, socket: &mut impl Source, interest: Interest) -> io::Result<Token> {
        self.last += 1;
        self.registry.register(socket, Token(self.last), interest).map(|()| Token(self.last))
    }
}

/// Turns `WouldBlock` into `None`.
pub fn ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// Like [`ready`], for a socket whose close ends the gateway: a count of zero is an error.
pub fn transferred(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match ready(result)? {
        Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}
