//! Published ports. What arrives goes to the guest's relay, which reaches its loopback too.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use brig_base::ResultExt;
use brig_protocol::RELAY_PORT;
use mio::net::{TcpListener, TcpStream, UdpSocket};
use mio::{Interest, Token};
use serde::{Deserialize, Serialize};

use crate::addresses::ROUTER;
use crate::link::Link;
use crate::packet::{self, Flow};
use crate::poll::Watcher;
use crate::udp::MAX_FLOWS;

/// The first of the router's ports, each of which stands for one client.
pub const FIRST_PORT: u16 = 1024;

/// A published port: an address on the host, and the guest's port that it leads to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forward {
    pub host: SocketAddrV4,
    pub guest: u16,
    pub is_udp: bool,
}

enum Listener {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

/// The host sockets that listen for the published and the temporary ports.
#[derive(Default)]
pub struct Ports {
    published: Vec<Forward>,
    temporary: Vec<Forward>,
    open: HashMap<Token, (Forward, Listener)>,
    /// The UDP clients, by the router's port that stands for each.
    clients: HashMap<u16, (Token, SocketAddr)>,
    next: u16,
}

impl Forward {
    /// Returns a TCP forward from `port` on 127.0.0.1 to the same port in the guest.
    pub fn loopback(port: u16) -> Forward {
        Forward { host: SocketAddrV4::new(Ipv4Addr::LOCALHOST, port), guest: port, is_udp: false }
    }

    /// Whether this forward gets the TCP connections to that port of 127.0.0.1.
    pub fn takes(&self, port: u16) -> bool {
        let addresses = [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED];
        !self.is_udp && self.host.port() == port && addresses.contains(self.host.ip())
    }

    /// Checks that the host port can be opened, by opening and closing it.
    pub fn check(&self) -> Result<(), String> {
        self.listen().map(drop)
    }

    fn listen(&self) -> Result<Listener, String> {
        let listener = match self.is_udp {
            true => UdpSocket::bind(self.host.into()).map(Listener::Udp),
            false => TcpListener::bind(self.host.into()).and_then(|listener| {
                rustix::net::listen(&listener, 4096)?;
                Ok(Listener::Tcp(listener))
            }),
        };
        listener.map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::AddrInUse => "that host port is taken".into(),
                io::ErrorKind::AddrNotAvailable => "this machine has no such address".into(),
                io::ErrorKind::PermissionDenied => "only root may open so low a port".into(),
                _ => error.to_string(),
            };
            format!(
                "cannot publish on {}{}: {cause}",
                self.host,
                if self.is_udp { "/udp" } else { "" }
            )
        })
    }
}

impl Ports {
    pub fn has(&self, forward: &Forward) -> bool {
        self.open.values().any(|(open, _)| open == forward)
    }

    pub fn publish(
        &mut self,
        published: Vec<Forward>,
        watcher: &mut Watcher,
    ) -> Result<(), String> {
        self.set(published, self.temporary.clone(), watcher)
    }

    pub fn set_temporary(&mut self, ports: &[u16], watcher: &mut Watcher) -> Result<(), String> {
        self.set(
            self.published.clone(),
            ports.iter().copied().map(Forward::loopback).collect(),
            watcher,
        )
    }

    fn set(
        &mut self,
        published: Vec<Forward>,
        mut temporary: Vec<Forward>,
        watcher: &mut Watcher,
    ) -> Result<(), String> {
        temporary.retain(|own| !published.iter().any(|port| port.takes(own.guest)));
        let before: Vec<_> = self.open.values().map(|(forward, _)| *forward).collect();
        self.replace(&[&published[..], &temporary].concat(), watcher).inspect_err(|_| {
            self.replace(&before, watcher).or_log("reopen the earlier ports");
        })?;
        (self.published, self.temporary) = (published, temporary);
        Ok(())
    }

    fn replace(&mut self, wanted: &[Forward], watcher: &mut Watcher) -> Result<(), String> {
        self.open.retain(|_, (forward, _)| wanted.contains(forward));
        for forward in wanted {
            if self.has(forward) {
                continue;
            }
            let mut listener = forward.listen()?;
            let token = match &mut listener {
                Listener::Tcp(socket) => watcher.add(socket, Interest::READABLE),
                Listener::Udp(socket) => watcher.add(socket, Interest::READABLE),
            };
            self.open.insert(token.map_err(|error| error.to_string())?, (*forward, listener));
        }
        Ok(())
    }

    /// Passes on the datagrams that wait, and returns the new connections.
    pub fn wake(&mut self, token: Token, link: &mut Link) -> Vec<(TcpStream, Forward)> {
        let (forward, socket) = match self.open.get(&token) {
            Some((forward, Listener::Udp(socket))) => (forward, socket),
            Some((forward, Listener::Tcp(listener))) => {
                return std::iter::from_fn(|| Some((listener.accept().ok()?.0, *forward)))
                    .collect();
            }
            None => return Vec::new(),
        };
        let mut buffer = [&forward.guest.to_be_bytes()[..], &vec![0; u16::MAX.into()]].concat();
        while let Ok((size, from)) = socket.recv_from(&mut buffer[2..]) {
            let known = self
                .clients
                .iter()
                .find(|(_, client)| **client == (token, from))
                .map(|(port, _)| *port);
            let port = known.unwrap_or_else(|| {
                // Ports are handed out in turn, so the oldest client loses its port when they run out.
                self.next = (self.next + 1) % MAX_FLOWS as u16;
                self.clients.insert(FIRST_PORT + self.next, (token, from));
                FIRST_PORT + self.next
            });
            let flow = Flow { guest_port: RELAY_PORT, remote: SocketAddrV4::new(ROUTER, port) };
            link.send(packet::datagram(link.guest, flow, &buffer[..2 + size]));
        }
        Vec::new()
    }

    /// Sends the guest's datagram on to its client, if it is an answer from the relay. Returns whether it was one.
    pub fn reply(&self, flow: Flow, payload: &[u8]) -> bool {
        let is_reply = (flow.guest_port, *flow.remote.ip()) == (RELAY_PORT, ROUTER);
        if let Some((token, client)) = self.clients.get(&flow.remote.port()).filter(|_| is_reply)
            && let Some((_, Listener::Udp(socket))) = self.open.get(token)
        {
            // An error is ignored, since UDP may lose any datagram.
            let _ = socket.send_to(payload, *client);
        }
        is_reply
    }
}
