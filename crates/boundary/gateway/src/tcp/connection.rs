//! Moves one connection's bytes between the guest's socket and the host's.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::net::TcpStream;
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, State};

use crate::gate::{Admitted, Gate};
use crate::inspect::{Claim, Inspector};
use crate::packet::Flow;
use crate::poll::ready;
use crate::ports::Forward;

/// The time between keep-alive probes. A guest that has closed its socket for good answers with a
/// reset.
const PROBE: Duration = Duration::from_secs(60);

/// Which side opened a connection.
pub enum Direction {
    /// The guest opened it, and the gate admitted it.
    Out(Admitted),
    /// A client opened it, on a published port.
    In(Forward),
}

/// One TCP connection: the guest's socket in the stack, and the host socket that carries its bytes on.
pub struct Connection {
    pub direction: Direction,
    /// The guest's socket, or `None` once that side is over. What it sent may still be on its way to the host.
    pub guest: Option<(Flow, SocketHandle)>,
    host: TcpStream,
    inspector: Inspector,
    outbound: Vec<u8>,
    greeted: bool,
    readable: bool,
    writable: bool,
    host_ended: bool,
    /// Whether the host's side has failed. What it sent before still goes to the guest, and then a reset.
    host_failed: bool,
    guest_ended: bool,
    shut: bool,
    cut: bool,
}

impl Connection {
    pub fn new(
        direction: Direction,
        guest: (Flow, SocketHandle),
        host: TcpStream,
        inspector: Inspector,
    ) -> Connection {
        let (outbound, [greeted, host_ended, host_failed, guest_ended, shut, cut]) =
            Default::default();
        let guest = Some(guest);
        let readable = true;
        let writable = true;
        Connection {
            direction,
            guest,
            host,
            inspector,
            outbound,
            greeted,
            readable,
            writable,
            host_ended,
            host_failed,
            guest_ended,
            shut,
            cut,
        }
    }

    pub fn wake(&mut self) {
        (self.readable, self.writable) = (true, true);
    }

    /// Marks the connection to be reset at the next [`Connection::relay`].
    pub fn cut(&mut self) {
        self.cut = true;
    }

    /// Moves the bytes that can move in both directions. On a failure or a refusal, it resets the guest's side.
    pub fn relay(&mut self, mut guest: Option<&mut Socket<'_>>, gate: &mut Gate) {
        // A reset during the handshake sets a socket listening again.
        self.cut |= guest.as_ref().is_some_and(|guest| guest.state() == State::Listen);
        if !self.cut {
            self.cut = self.transfer(guest.as_deref_mut(), gate).is_err();
        }
        guest.filter(|_| self.cut).into_iter().for_each(Socket::abort);
    }

    /// Whether the connection can be dropped. One that carried nothing is counted in the traffic log here.
    pub fn is_over(&mut self, gate: &mut Gate) -> bool {
        let is_over = self.guest.is_none() && (self.cut || self.shut || !self.guest_ended);
        if is_over && !self.shut {
            // A zero linger time sends a reset, so that the far end does not take a cut-off stream for a whole one. If
            // setting it fails, the far end gets a plain close.
            let _ = rustix::net::sockopt::set_socket_linger(&self.host, Some(Duration::ZERO));
        }
        if is_over
            && !self.cut
            && let Direction::Out(admitted) = &mut self.direction
        {
            gate.count_bytes(admitted, 0, 0);
        }
        is_over
    }

    fn transfer(&mut self, mut guest: Option<&mut Socket<'_>>, gate: &mut Gate) -> io::Result<()> {
        if guest
            .as_ref()
            .is_some_and(|guest| matches!(guest.state(), State::SynReceived | State::SynSent))
        {
            return Ok(());
        }
        let mut sent = self.send();
        let mut received = 0;
        if let Some(guest) = &mut guest {
            // The stack forgets its buffer soon after both sides have closed, so all of it is taken once the guest has.
            let has_ended = [State::CloseWait, State::LastAck, State::Closing, State::TimeWait]
                .contains(&guest.state());
            while guest.can_recv() && (self.outbound.is_empty() || has_ended) {
                let taken = guest.recv(|bytes| {
                    (
                        bytes.len(),
                        self.inspect(gate, |inspector, out, approve| {
                            inspector.feed(bytes, out, approve)
                        }),
                    )
                });
                taken.map_err(io::Error::other)??;
                sent += self.send();
            }
            if has_ended && !std::mem::replace(&mut self.guest_ended, true) {
                guest.set_keep_alive(Some(PROBE.into()));
                self.inspect(gate, |inspector, out, approve| inspector.finish(out, approve))?;
                sent += self.send();
            }
            received = self.receive(guest)?;
        }
        if self.guest_ended && self.outbound.is_empty() && !std::mem::replace(&mut self.shut, true)
        {
            self.host_failed |= self.host.shutdown(Shutdown::Write).is_err();
        }
        if sent + received > 0
            && let Direction::Out(admitted) = &mut self.direction
        {
            gate.count_bytes(admitted, sent, received);
        }
        let is_drained = self.host_ended && guest.is_none_or(|guest| guest.send_queue() == 0);
        if self.host_failed && is_drained {
            Err(io::ErrorKind::ConnectionReset.into())
        } else {
            Ok(())
        }
    }

    fn inspect(
        &mut self,
        gate: &mut Gate,
        action: impl FnOnce(&mut Inspector, &mut Vec<u8>, &mut dyn FnMut(Claim) -> bool) -> bool,
    ) -> io::Result<()> {
        let mut approve = |claim| match &mut self.direction {
            Direction::Out(admitted) => gate.allows_claim(admitted, claim),
            Direction::In(_) => true,
        };
        action(&mut self.inspector, &mut self.outbound, &mut approve)
            .then_some(())
            .ok_or(io::ErrorKind::PermissionDenied.into())
    }

    fn send(&mut self) -> usize {
        let mut sent = 0;
        while self.writable && !self.host_failed && sent < self.outbound.len() {
            match ready(self.host.write(&self.outbound[sent..])) {
                Ok(Some(count)) => sent += count,
                Ok(None) => self.writable = false,
                Err(_) => (self.host_failed, self.readable) = (true, true),
            }
        }
        self.outbound.drain(..if self.host_failed { self.outbound.len() } else { sent });
        sent
    }

    fn receive(&mut self, guest: &mut Socket<'_>) -> io::Result<usize> {
        if let (Direction::In(forward), false) =
            (&self.direction, std::mem::replace(&mut self.greeted, true))
        {
            guest.set_timeout(None);
            guest.send_slice(&forward.guest.to_be_bytes()).map_err(io::Error::other)?;
        }
        let mut received = 0;
        while self.readable && !self.host_ended && guest.can_send() {
            let read = guest.send(|room| {
                let read = self.host.read(room);
                (*read.as_ref().unwrap_or(&0), read)
            });
            let count = ready(read.map_err(io::Error::other)?).unwrap_or_else(|_| {
                self.host_failed = true;
                Some(0)
            });
            (self.readable, self.host_ended) = (count.is_some(), count == Some(0));
            received += count.unwrap_or(0);
        }
        if self.host_ended && !self.host_failed {
            guest.close();
        }
        Ok(received)
    }
}
