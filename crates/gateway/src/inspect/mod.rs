//! Reads the names that the guest gives inside a connection: a TLS hello's, and each HTTP
//! request's. What carries a name is held back until that name has been judged.

mod http;
#[cfg(test)]
mod tests;

use brig_egress::Host;

pub use self::http::Relayed;

const MAX_HELD: usize = 64 << 10;
const HANDSHAKE: [u8; 2] = [0x16, 0x03];

#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    Name(Host),
    Address,
    /// It is TLS or HTTP, and a server might read a name in it where we cannot.
    Unreadable,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Body(u64),
    ChunkSize,
    /// The bytes left before its line end, and whether it is the last.
    Chunk(u64, bool),
    Opaque,
}

enum Step {
    More,
    /// A first line that may be any protocol's. It goes on; only its end is held.
    Undecided,
    Pass(usize, State),
    /// With what to send in their place, if anything.
    Judge(usize, State, Vec<Claim>, Option<Vec<u8>>),
    Unreadable,
}

#[derive(Default)]
pub struct Inspector {
    state: State,
    held: Vec<u8>,
    /// How much of `held` has gone on already.
    sent_early: usize,
    /// The other end is a proxy that would act on anything, so only whole requests may reach it.
    relayed: Option<Relayed>,
}

impl Inspector {
    pub fn new(relayed: Option<Relayed>) -> Inspector {
        Inspector { relayed, ..Inspector::default() }
    }

    pub fn idle() -> Inspector {
        Inspector { state: State::Opaque, ..Inspector::default() }
    }

    /// Adds what may go on to `out`. False once the connection must end.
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

    fn step(&self, bytes: &[u8]) -> Step {
        let up_to = |left: u64| left.min(bytes.len() as u64);
        match self.state {
            State::Opaque => Step::Pass(bytes.len(), State::Opaque),
            State::Start if self.relayed.is_some() => http::request(bytes, self.relayed.as_ref()),
            State::Start => recognise(bytes),
            State::Body(left) if left == up_to(left) => Step::Pass(left as usize, State::Start),
            State::Body(left) => Step::Pass(bytes.len(), State::Body(left - up_to(left))),
            State::ChunkSize => http::chunk_size(bytes),
            State::Chunk(0, is_last) => match bytes {
                [b'\r', b'\n', ..] => {
                    Step::Pass(2, if is_last { State::Start } else { State::ChunkSize })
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

fn recognise(bytes: &[u8]) -> Step {
    // Servers skip blank space before a request.
    let blank = bytes.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
    let line_end = bytes.iter().position(|byte| *byte == b'\n');
    let line = &bytes[..line_end.unwrap_or(bytes.len())];
    let has_version = || {
        line.windows(6).any(|at| at[..5].eq_ignore_ascii_case(b"http/") && at[5].is_ascii_digit())
    };
    let has_method = || {
        line.split(u8::is_ascii_whitespace)
            .next()
            .is_some_and(|word| word.len() < 32 && word.is_ascii())
    };
    match line_end {
        _ if blank > 0 => Step::Pass(blank, State::Start),
        _ if bytes.iter().zip(HANDSHAKE).all(|(byte, expected)| *byte == expected) => hello(bytes),
        _ if !bytes[0].is_ascii_graphic() => Step::Pass(bytes.len(), State::Opaque),
        Some(_) if has_version() => http::request(bytes, None),
        None if bytes.len() <= MAX_HELD => Step::Undecided,
        None if has_method() => Step::Unreadable,
        _ => Step::Pass(bytes.len(), State::Opaque),
    }
}

fn hello(bytes: &[u8]) -> Step {
    let (mut acceptor, mut unread) = (rustls::server::Acceptor::default(), bytes);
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
