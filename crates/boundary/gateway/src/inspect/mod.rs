//! Reads the names that the guest gives inside a connection: in a TLS hello, and in each HTTP request. The bytes that
//! carry a name are held back until that name has been judged.

mod http;
#[cfg(test)]
mod tests;

use brig_egress::Host;

pub use self::http::Relayed;

const MAX_HELD: usize = 64 << 10;
const WEB_PORTS: [u16; 2] = [80, 443];
/// How an SSH stream begins. Code hosts offer SSH on port 443.
const SSH: &[u8] = b"SSH-";

/// The server that the guest says, inside a connection, that it wants.
#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    Name(Host),
    /// An HTTP request gives an IP address in place of a name.
    Address,
    /// The stream is TLS or HTTP that cannot be parsed here, though a server might read a name in it.
    Unreadable,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    /// A request has asked to switch protocols. Any protocol may follow, or more requests if the server declined.
    Upgraded,
    /// Another HTTP request must follow.
    Request,
    Body(u64),
    ChunkSize,
    /// Inside a chunk, with the bytes left before its line end, and whether it is the last chunk.
    Chunk(u64, bool),
    Opaque,
}

enum Step {
    More,
    /// An unfinished first line, which may be any protocol's. It is passed on, and only its line end is held back.
    Undecided,
    Pass(usize, State),
    /// This many bytes may pass once their claims are allowed. If other bytes are given, those go in their place.
    Judge(usize, State, Vec<Claim>, Option<Vec<u8>>),
    Unreadable,
}

/// Follows what the guest sends on one connection, and has each claim approved before it goes on.
#[derive(Default)]
pub struct Inspector {
    state: State,
    held: Vec<u8>,
    /// How much of `held` has been passed on already.
    sent_early: usize,
    /// Whether the port is 80 or 443, where a stream that is not recognised counts as unreadable.
    is_web: bool,
    /// Set if the other end is a proxy that would act on anything, so that only whole requests may reach it.
    relayed: Option<Relayed>,
}

impl Inspector {
    pub fn new(port: u16, relayed: Option<Relayed>) -> Inspector {
        Inspector { is_web: WEB_PORTS.contains(&port), relayed, ..Inspector::default() }
    }

    /// Returns an inspector that passes everything on unread, for a connection that comes in to the guest.
    pub fn idle() -> Inspector {
        Inspector { state: State::Opaque, ..Inspector::default() }
    }

    /// Takes bytes from the guest, and adds to `out` those that may go on. Returns false once the connection must end.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        out: &mut Vec<u8>,
        approve: &mut dyn FnMut(Claim) -> bool,
    ) -> bool {
        if self.state == State::Opaque {
            out.extend_from_slice(bytes);
            return true;
        }
        self.held.extend_from_slice(bytes);
        let mut at = 0;
        while at < self.held.len() {
            let rest = &self.held[at..];
            let (count, next, replacement) = match self.step(rest) {
                Step::More if rest.len() <= MAX_HELD => break,
                Step::Undecided => {
                    out.extend_from_slice(&rest[self.sent_early..]);
                    self.sent_early = rest.len();
                    break;
                }
                Step::Pass(count, next) => (count, next, None),
                Step::Judge(count, next, claims, replacement) => {
                    if !claims.into_iter().all(&mut *approve) {
                        return false;
                    }
                    (count, next, replacement)
                }
                _ if self.relayed.is_none() && approve(Claim::Unreadable) => {
                    (rest.len(), State::Opaque, None)
                }
                _ => return false,
            };
            out.extend_from_slice(replacement.as_deref().unwrap_or(&rest[self.sent_early..count]));
            (at, self.sent_early, self.state) = (at + count, 0, next);
        }
        self.held.drain(..at);
        true
    }

    /// Judges what is still held back when the stream ends.
    pub fn finish(&mut self, out: &mut Vec<u8>, approve: &mut dyn FnMut(Claim) -> bool) -> bool {
        let unsent = self.held.split_off(self.sent_early);
        let passes = unsent.is_empty() || self.relayed.is_none() && approve(Claim::Unreadable);
        out.extend(unsent.into_iter().filter(|_| passes));
        passes
    }

    fn step(&self, bytes: &[u8]) -> Step {
        let up_to = |left: u64| left.min(bytes.len() as u64);
        match self.state {
            State::Opaque => Step::Pass(bytes.len(), State::Opaque),
            State::Start | State::Upgraded if self.relayed.is_some() => {
                http::request(bytes, self.relayed.as_ref())
            }
            State::Start => recognise(bytes, self.is_web, State::Start),
            State::Upgraded => recognise(bytes, false, State::Upgraded),
            State::Request => http::request(bytes, self.relayed.as_ref()),
            State::Body(left) if left == up_to(left) => Step::Pass(left as usize, State::Request),
            State::Body(left) => Step::Pass(bytes.len(), State::Body(left - up_to(left))),
            State::ChunkSize => http::chunk_size(bytes),
            State::Chunk(0, is_last) => match bytes {
                [b'\r', b'\n', ..] => {
                    Step::Pass(2, if is_last { State::Request } else { State::ChunkSize })
                }
                [b'\r'] => Step::More,
                _ => Step::Unreadable,
            },
            State::Chunk(left, is_last) => {
                Step::Pass(up_to(left) as usize, State::Chunk(left - up_to(left), is_last))
            }
        }
    }
}

fn recognise(bytes: &[u8], is_web: bool, state: State) -> Step {
    // Servers skip blank space before a request.
    let blank = bytes.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
    let line_end = bytes.iter().position(|byte| *byte == b'\n');
    let line = &bytes[..line_end.unwrap_or(bytes.len())];
    let has_version = || {
        line.windows(6).any(|at| at[..5].eq_ignore_ascii_case(b"http/") && at[5].is_ascii_digit())
    };
    // Some servers take a request with no version, and read its headers too.
    let has_target = || {
        let target = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .nth(1)
            .unwrap_or_default();
        line[0].is_ascii_alphabetic()
            && (target == b"*"
                || target.starts_with(b"/")
                || target.windows(3).any(|at| at == b"://"))
    };
    let other = if is_web && !bytes.starts_with(SSH) {
        Step::Unreadable
    } else {
        Step::Pass(bytes.len(), State::Opaque)
    };
    match (bytes, line_end) {
        _ if blank > 0 => Step::Pass(blank, state),
        // Any TLS record counts, since a server may skip an alert that comes before the hello.
        ([0x14..=0x17] | [0x14..=0x17, 0x03, ..], _) => hello(bytes),
        ([first, ..], _) if !first.is_ascii_graphic() => other,
        (_, Some(_)) if has_version() => http::request(bytes, None),
        (_, None) if bytes.len() <= MAX_HELD => Step::Undecided,
        _ if has_target() => Step::Unreadable,
        _ => other,
    }
}

fn hello(bytes: &[u8]) -> Step {
    let mut acceptor = rustls::server::Acceptor::default();
    let mut unread = bytes;
    while !unread.is_empty() {
        match acceptor.read_tls(&mut unread).map(|_| acceptor.accept()) {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(accepted))) => {
                let claim = accepted.client_hello().server_name().map(Host::parse);
                let claim = claim.map(|name| name.map_or(Claim::Unreadable, Claim::Name));
                return Step::Judge(bytes.len(), State::Opaque, claim.into_iter().collect(), None);
            }
            _ => return Step::Unreadable,
        }
    }
    Step::More
}
