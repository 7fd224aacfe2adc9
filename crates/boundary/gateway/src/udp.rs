//! UDP: a connected host socket for each flow, kept while it is in use.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use brig_egress::Transport;
use mio::net::UdpSocket;
use mio::{Interest, Token};

use crate::gate::{Admitted, Gate};
use crate::link::Link;
use crate::packet::{self, Flow};
use crate::poll::{Watcher, ready};

/// The most flows that are open. Past this, the one that has been idle longest is closed to make room.
pub const MAX_FLOWS: usize = 1024;
const IDLE: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct Flows {
    open: HashMap<Flow, Open>,
}

struct Open {
    token: Token,
    socket: UdpSocket,
    admitted: Admitted,
    used: Instant,
}

impl Flows {
    /// Sends a datagram. Returns nothing if it is refused or cannot be sent.
    pub fn send(
        &mut self,
        flow: Flow,
        payload: &[u8],
        gate: &mut Gate,
        watcher: &mut Watcher,
    ) -> Option<()> {
        if !self.open.contains_key(&flow) {
            let admitted = gate.admit(Transport::Udp, flow.remote)?;
            if self.open.len() >= MAX_FLOWS {
                let oldest = self.open.values().map(|open| open.used).min();
                self.open.retain(|_, open| Some(open.used) != oldest);
            }
            let (token, socket) =
                connect(&admitted, watcher).map_err(|error| gate.failed(&admitted, error)).ok()?;
            self.open.insert(flow, Open { token, socket, admitted, used: Instant::now() });
        }
        let open = self.open.get_mut(&flow)?;
        open.used = Instant::now();
        let sent = ready(open.socket.send(payload)).ok()?;
        gate.count_bytes(&mut open.admitted, sent.unwrap_or(0), 0);
        Some(())
    }

    /// Passes to the guest the datagrams that wait on the socket with this token.
    pub fn wake(&mut self, token: Token, gate: &mut Gate, link: &mut Link) {
        let Some((flow, open)) = self.open.iter_mut().find(|(_, open)| open.token == token) else {
            return;
        };
        let mut buffer = vec![0; usize::from(u16::MAX)];
        loop {
            match open.socket.recv(&mut buffer) {
                Ok(size) => {
                    gate.count_bytes(&mut open.admitted, 0, size);
                    link.send(packet::datagram(link.guest, *flow, &buffer[..size]));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(_) => break,
            }
        }
        open.used = Instant::now();
    }

    /// Judges every flow again after a change of settings, and closes those that are refused.
    pub fn close_refused(&mut self, gate: &mut Gate) {
        self.open.retain(|_, open| gate.allows(&open.admitted));
    }

    /// Closes idle flows, and returns the time until the next is due.
    pub fn expire(&mut self) -> Option<Duration> {
        let now = Instant::now();
        self.open.retain(|_, open| now < open.used + IDLE);
        self.open.values().map(|open| open.used + IDLE - now).min()
    }
}

fn connect(admitted: &Admitted, watcher: &mut Watcher) -> io::Result<(Token, UdpSocket)> {
    let socket =
        admitted.targets().find_map(|target| brig_dns::lookup::datagram_socket(target).ok());
    let socket = socket.ok_or(io::ErrorKind::NetworkUnreachable)?;
    socket.set_nonblocking(true)?;
    let mut socket = UdpSocket::from_std(socket);
    Ok((watcher.add(&mut socket, Interest::READABLE)?, socket))
}
