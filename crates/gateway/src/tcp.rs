//! TCP: the guest's connection ends in smoltcp, and its bytes go on through a host socket.
//!
//! The guest's SYN is held until the host's dial has ended, so it sees a refusal as a refusal.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{RecvError, Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

use crate::link::Link;
use crate::packet::Flow;
use crate::{NETMASK, ROUTER, ROUTER_MAC, Settings, Tokens, guard, ready};

const MAX_CONNECTIONS: usize = 4096;
const BUFFER: usize = 256 << 10;

pub struct Connections {
    stack: Interface,
    sockets: SocketSet<'static>,
    tokens: HashMap<Flow, Token>,
    dialling: HashMap<Token, Dial>,
    open: HashMap<Token, Connection>,
}

struct Dial {
    flow: Flow,
    host: TcpStream,
    syn: Vec<u8>,
}

struct Connection {
    flow: Flow,
    host: TcpStream,
    guest: SocketHandle,
    readable: bool,
    writable: bool,
    host_ended: bool,
    guest_ended: bool,
}

impl Connections {
    pub fn new(link: &mut Link) -> Connections {
        let config = Config::new(EthernetAddress(ROUTER_MAC).into());
        let mut stack = Interface::new(config, link, Instant::now());
        let prefix = NETMASK.to_bits().count_ones() as u8;
        stack.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(ROUTER.into(), prefix)]));
        // With these two, the stack takes every address for its own.
        stack.set_any_ip(true);
        let _ = stack.routes_mut().add_default_ipv4_route(ROUTER);
        let sockets = SocketSet::new(Vec::new());
        let (tokens, dialling, open) = Default::default();
        Connections { stack, sockets, tokens, dialling, open }
    }

    pub fn open(
        &mut self,
        flow: Flow,
        syn: Vec<u8>,
        settings: &Settings,
        registry: &Registry,
        tokens: &mut Tokens,
        link: &mut Link,
    ) {
        match self.tokens.get(&flow) {
            Some(token) if self.dialling.contains_key(token) => return,
            Some(_) => return self.deliver(syn, link),
            None => {}
        }
        let token = tokens.take();
        match self.dial(flow, settings, registry, token) {
            Some(host) => {
                self.tokens.insert(flow, token);
                self.dialling.insert(token, Dial { flow, host, syn });
            }
            // With nothing listening, the stack answers with a reset.
            None => self.deliver(syn, link),
        }
    }

    fn dial(
        &self,
        flow: Flow,
        settings: &Settings,
        registry: &Registry,
        token: Token,
    ) -> Option<TcpStream> {
        if self.tokens.len() >= MAX_CONNECTIONS {
            eprintln!("refused tcp {}: {MAX_CONNECTIONS} connections are open", flow.remote);
            return None;
        }
        let address = guard::admit("tcp", flow.remote, settings)?;
        let connect = || -> io::Result<TcpStream> {
            let mut host = TcpStream::connect(address)?;
            host.set_nodelay(true)?;
            registry.register(&mut host, token, Interest::READABLE | Interest::WRITABLE)?;
            Ok(host)
        };
        connect().inspect_err(|error| eprintln!("failed tcp {}: {error}", flow.remote)).ok()
    }

    pub fn deliver(&mut self, frame: Vec<u8>, link: &mut Link) {
        link.for_stack = Some(frame);
        self.stack.poll_ingress_single(Instant::now(), link, &mut self.sockets);
    }

    pub fn wake(&mut self, token: Token, link: &mut Link) {
        if let Some(connection) = self.open.get_mut(&token) {
            (connection.readable, connection.writable) = (true, true);
        }
        let Some(dial) = self.dialling.remove(&token) else { return };
        if let Ok(Some(error)) | Err(error) = dial.host.take_error() {
            eprintln!("failed tcp {}: {error}", dial.flow.remote);
            self.tokens.remove(&dial.flow);
            return self.deliver(dial.syn, link);
        }
        let buffer = || SocketBuffer::new(vec![0; BUFFER]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        let _ = socket.listen(dial.flow.remote);
        let guest = self.sockets.add(socket);
        self.deliver(dial.syn, link);
        let Dial { flow, host, .. } = dial;
        let (readable, writable, host_ended, guest_ended) = (true, true, false, false);
        self.open.insert(
            token,
            Connection { flow, host, guest, readable, writable, host_ended, guest_ended },
        );
    }

    pub fn close_refused(&mut self, settings: &Settings) {
        let refused = |flow: &Flow| guard::admit("tcp", flow.remote, settings).is_none();
        for (_, dial) in self.dialling.extract_if(|_, dial| refused(&dial.flow)) {
            self.tokens.remove(&dial.flow);
        }
        for connection in self.open.values().filter(|connection| refused(&connection.flow)) {
            self.sockets.get_mut::<Socket<'_>>(connection.guest).abort();
        }
    }

    /// Moves what can be moved, and returns the time until the stack's next timer.
    pub fn relay(&mut self, link: &mut Link) -> Option<Duration> {
        for connection in self.open.values_mut() {
            let socket = self.sockets.get_mut::<Socket<'_>>(connection.guest);
            // A reset during the handshake sets a socket listening again.
            if socket.state() == State::Listen || connection.relay(socket).is_err() {
                socket.abort();
            }
        }
        let now = Instant::now();
        self.stack.poll(now, link, &mut self.sockets);
        if link.is_congested() {
            return None;
        }
        self.open.retain(|_, connection| {
            let socket = self.sockets.get::<Socket<'_>>(connection.guest);
            let done = !socket.is_open() && (socket.recv_queue() == 0 || connection.writable);
            if done {
                if !connection.guest_ended {
                    // The far end must not take a cut-off stream for a whole one.
                    let _ = rustix::net::sockopt::set_socket_linger(
                        &connection.host,
                        Some(Duration::ZERO),
                    );
                }
                self.sockets.remove(connection.guest);
                self.tokens.remove(&connection.flow);
            }
            !done
        });
        self.stack.poll_delay(now, &self.sockets).map(Duration::from)
    }
}

impl Connection {
    fn relay(&mut self, guest: &mut Socket<'_>) -> io::Result<()> {
        if guest.state() == State::SynReceived {
            return Ok(());
        }
        while self.writable && guest.can_recv() {
            let written = guest.recv(|bytes| counted(self.host.write(bytes)));
            self.writable = ready(written.map_err(io::Error::other)?)?.is_some();
        }
        if !self.guest_ended && guest.recv_slice(&mut []) == Err(RecvError::Finished) {
            self.guest_ended = true;
            self.host.shutdown(Shutdown::Write)?;
        }
        while self.readable && !self.host_ended && guest.can_send() {
            let read = guest.send(|room| counted(self.host.read(room)));
            match ready(read.map_err(io::Error::other)?)? {
                Some(0) => {
                    self.host_ended = true;
                    guest.close();
                }
                count => self.readable = count.is_some(),
            }
        }
        Ok(())
    }
}

fn counted(result: io::Result<usize>) -> (usize, io::Result<usize>) {
    (*result.as_ref().unwrap_or(&0), result)
}
