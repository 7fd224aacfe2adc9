//! Tells a client that brig has refused its connection, so that the refusal does not look like an outage.
//!
//! The connection is accepted only to see what the client speaks. Plain HTTP gets a 403, TLS gets an alert, and
//! anything else a reset. Nothing that the client sends goes anywhere.

use std::time::{Duration, Instant};

use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};

/// The most refused connections that are being answered. Further ones are reset.
pub const MAX_REFUSALS: usize = 256;
const BUFFER: usize = 16 << 10;
/// How long a client gets to speak first. On other ports than the web's it may be waiting for a server's greeting.
const PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(1)];
/// A fatal TLS alert, `access_denied` (RFC 8446, section 6).
const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// One refused connection.
pub struct Refusal {
    pub socket: SocketHandle,
    /// What an HTTP client is told. It is taken when the client has been answered.
    text: Option<String>,
    pub deadline: Instant,
}

/// Whether a client of this port may speak HTTP or TLS. The other well-known ports have protocols of their own.
pub fn may_be_web(port: u16) -> bool {
    matches!(port, 80 | 443 | 1024..)
}

pub fn socket() -> Socket<'static> {
    let buffer = || SocketBuffer::new(vec![0; BUFFER]);
    Socket::new(buffer(), buffer())
}

impl Refusal {
    pub fn new(socket: SocketHandle, port: u16, text: String) -> Refusal {
        let patience = PATIENCE[usize::from(!matches!(port, 80 | 443))];
        Refusal { socket, text: Some(text), deadline: Instant::now() + patience }
    }

    /// Answers the client once it has spoken, and drops all that it sends.
    pub fn advance(&mut self, socket: &mut Socket<'_>) {
        while socket.can_recv() {
            let text = self.text.take();
            let Ok(Some(reply)) =
                socket.recv(|bytes| (bytes.len(), text.map(|text| reply(bytes, &text))))
            else {
                continue;
            };
            match reply.map(|reply| socket.send_slice(&reply)) {
                Some(Ok(_)) => socket.close(),
                _ => socket.abort(),
            }
            self.deadline = Instant::now() + PATIENCE[0];
        }
        let has_left = matches!(socket.state(), State::Listen | State::CloseWait);
        if has_left || self.deadline <= Instant::now() {
            socket.abort();
        }
    }
}

/// The reply to a client whose first bytes are `start`, or `None` if it speaks neither HTTP nor TLS.
fn reply(start: &[u8], text: &str) -> Option<Vec<u8>> {
    if start.starts_with(&[0x16, 3]) {
        return Some(ACCESS_DENIED.into());
    }
    let mut request = httparse::Request::new(&mut []);
    // Parsing fails at the first header, for which there is no room. By then it has read the request's line.
    let _ = request.parse(start);
    request.version?;
    let body = format!("{text}\n");
    let head = format!(
        "HTTP/1.1 403 Refused by brig\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    Some(if request.method == Some("HEAD") { head } else { head + &body }.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_gets_a_403_tls_an_alert_and_another_protocol_nothing() {
        let text =
            |start: &[u8]| reply(start, "why").map(|reply| String::from_utf8(reply).unwrap());
        let to_get = text(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").unwrap();
        assert!(to_get.starts_with("HTTP/1.1 403 ") && to_get.ends_with("\r\n\r\nwhy\n"));
        assert!(text(b"HEAD / HTTP/1.0\r\n\r\n").unwrap().ends_with("\r\n\r\n"));
        assert_eq!(reply(&[0x16, 3, 1, 2, 0], ""), Some(ACCESS_DENIED.into()));
        assert_eq!([text(b"SSH-2.0-x\r\n"), text(b"PING x\r\n"), text(b"")], [None, None, None]);
    }
}
