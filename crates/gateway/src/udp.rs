//! UDP: a connected host socket for each flow, kept while it is in use.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use mio::{Interest, Registry, Token};

use crate::link::Link;
use crate::packet::{self, Flow};
use crate::{Settings, Tokens, guard};

const MAX_FLOWS: usize = 1024;
const IDLE: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct Flows {
    open: HashMap<Flow, Open>,
}

struct Open {
    token: Token,
    socket: UdpSocket,
    used: Instant,
}

impl Flows {
    pub fn send(
        &mut self,
        flow: Flow,
        payload: &[u8],
        settings: &Settings,
        registry: &Registry,
        tokens: &mut Tokens,
    ) -> io::Result<()> {
        if !self.open.contains_key(&flow) {
            let address = guard::admit("udp", flow.remote, settings)
                .ok_or(io::ErrorKind::PermissionDenied)?;
            if self.open.len() >= MAX_FLOWS {
                let oldest = self.open.values().map(|open| open.used).min();
                self.open.retain(|_, open| Some(open.used) != oldest);
            }
            let mut socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
            socket.connect(address)?;
            let token = tokens.take();
            registry.register(&mut socket, token, Interest::READABLE)?;
            self.open.insert(flow, Open { token, socket, used: Instant::now() });
        }
        let open = self.open.get_mut(&flow).ok_or(io::ErrorKind::NotFound)?;
        open.used = Instant::now();
        match open.socket.send(payload) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    pub fn wake(&mut self, token: Token, link: &mut Link) {
        let Some((flow, open)) = self.open.iter_mut().find(|(_, open)| open.token == token) else {
            return;
        };
        let mut buffer = vec![0; usize::from(u16::MAX)];
        loop {
            match open.socket.recv(&mut buffer) {
                Ok(size) => link.send(packet::datagram(*flow, &buffer[..size])),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(_) => break,
            }
        }
        open.used = Instant::now();
    }

    pub fn close_refused(&mut self, settings: &Settings) {
        self.open.retain(|flow, _| guard::admit("udp", flow.remote, settings).is_some());
    }

    /// Returns the time until the next flow is due to go.
    pub fn expire(&mut self) -> Option<Duration> {
        let now = Instant::now();
        self.open.retain(|_, open| now < open.used + IDLE);
        self.open.values().map(|open| open.used + IDLE - now).min()
    }
}
