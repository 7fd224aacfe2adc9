//! TCP: the guest's connection ends in smoltcp, and its bytes go on through a host socket.
//!
//! The guest's SYN is held until the host's dial has ended, so it sees a refusal as a refusal.

mod admission;
mod connection;
mod dial;
mod handoff;
mod refusal;

use std::collections::HashMap;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::time::Duration;

use brig_egress::{Host, Question, Subject};
use brig_protocol::RELAY_PORT;
use mio::Token;
use mio::net::TcpStream;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

use self::admission::Attempt;
pub use self::admission::Surroundings;
use self::connection::{Connection, Direction};
use self::dial::{Dial, Progress, ProxyAddresses};
use self::refusal::Refusal;
use crate::addresses::{NETMASK, RESOLVER, ROUTER, ROUTER_MAC};
use crate::gate::{Admitted, Gate};
use crate::inspect::Inspector;
use crate::link::Link;
use crate::packet::Flow;
use crate::poll::Watcher;
use crate::ports::Forward;
use crate::ports::{FIRST_PORT, Ports};
use crate::resolver::Client;

const MAX_CONNECTIONS: usize = 4096;
const MAX_RESOLVER_STREAMS: usize = 64;
const BUFFER: usize = 256 << 10;
/// The buffer towards the guest while few connections are open. It keeps a download from pausing
/// for each ACK.
const LARGE_BUFFER: usize = 2 << 20;
const FEW: usize = 32;
const RELAY_PATIENCE: Duration = Duration::from_secs(60);

/// All of the guest's TCP connections, with the stack in which they end.
pub struct Connections {
    stack: Interface,
    sockets: SocketSet<'static>,
    /// The flows that are taken, and whether the SYN of each is still held.
    flows: HashMap<Flow, bool>,
    /// The connections that wait for the user, each with what it asks about.
    waiting: Vec<(Subject, Attempt)>,
    new_questions: Vec<Question>,
    /// The connections that wait for their name to be looked up.
    resolving: HashMap<Flow, Attempt>,
    lookups: Vec<(Flow, Host)>,
    refusals: HashMap<Flow, Refusal>,
    dialling: HashMap<Token, Pending>,
    open: HashMap<Token, Connection>,
    /// The TCP connections to our own resolver.
    resolver_streams: HashMap<Flow, (SocketHandle, Vec<u8>)>,
    proxies: ProxyAddresses,
    secret_proxy: Option<OwnedFd>,
    next_port: u16,
}

struct Pending {
    flow: Flow,
    syn: Vec<u8>,
    admitted: Admitted,
    dial: Dial,
}

fn socket(open: usize) -> Socket<'static> {
    let buffer = |size: usize| SocketBuffer::new(vec![0; size]);
    let mut socket =
        Socket::new(buffer(BUFFER), buffer(if open < FEW { LARGE_BUFFER } else { BUFFER }));
    socket.set_nagle_enabled(false);
    socket.set_ack_delay(None);
    socket
}

impl Connections {
    pub fn new(link: &mut Link, secret_proxy: Option<OwnedFd>) -> Connections {
        let config = Config::new(EthernetAddress(ROUTER_MAC).into());
        let mut stack = Interface::new(config, link, Instant::now());
        let prefix = NETMASK.to_bits().count_ones() as u8;
        stack.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(ROUTER.into(), prefix)]));
        // With `any_ip` and a default route through itself, the stack takes every address for its own.
        stack.set_any_ip(true);
        // Adding a route fails only if the table is full, and this one is new.
        let _ = stack.routes_mut().add_default_ipv4_route(ROUTER);
        let sockets = SocketSet::new(Vec::new());
        let (flows, dialling, open, resolver_streams, proxies) = Default::default();
        let (waiting, new_questions, resolving, lookups, refusals) = Default::default();
        Connections {
            stack,
            sockets,
            flows,
            dialling,
            open,
            resolver_streams,
            waiting,
            new_questions,
            resolving,
            lookups,
            refusals,
            proxies,
            secret_proxy,
            next_port: FIRST_PORT,
        }
    }

    /// Handles a SYN from the guest.
    pub fn open(&mut self, flow: Flow, syn: Vec<u8>, around: &mut Surroundings<'_>) {
        match self.flows.get(&flow) {
            Some(true) => {}
            None if flow.remote != RESOLVER => self.admit(flow, syn, around),
            None if self.resolver_streams.len() < MAX_RESOLVER_STREAMS => {
                let handle = self.accept(socket(self.flows.len()), flow, syn, around.link);
                self.resolver_streams.insert(flow, (handle, Vec::new()));
            }
            _ => self.deliver(syn, around.link),
        }
    }

    fn is_full(&self) -> bool {
        self.resolving.len() + self.dialling.len() + self.open.len() >= MAX_CONNECTIONS
    }

    fn accept(
        &mut self,
        mut socket: Socket<'static>,
        flow: Flow,
        syn: Vec<u8>,
        link: &mut Link,
    ) -> SocketHandle {
        // Listening fails only for port 0, and the stack then answers the SYN with a reset.
        let _ = socket.listen(flow.remote);
        let handle = self.sockets.add(socket);
        self.flows.insert(flow, false);
        self.deliver(syn, link);
        // A malformed SYN leaves the socket listening, and it would then accept a later one that was never admitted.
        let socket = self.sockets.get_mut::<Socket<'_>>(handle);
        if socket.is_listening() {
            socket.abort();
        }
        handle
    }

    /// Answers a held SYN with a reset, as the stack does when nothing listens.
    fn reset(&mut self, flow: Flow, syn: Vec<u8>, link: &mut Link) {
        self.flows.remove(&flow);
        self.deliver(syn, link);
    }

    /// Hands one of the guest's frames to the TCP stack.
    pub fn deliver(&mut self, frame: Vec<u8>, link: &mut Link) {
        link.for_stack = Some(frame);
        self.stack.poll_ingress_single(Instant::now(), link, &mut self.sockets);
    }

    pub fn wake(&mut self, token: Token, gate: &mut Gate, watcher: &mut Watcher, link: &mut Link) {
        self.open.get_mut(&token).into_iter().for_each(Connection::wake);
        let Some(mut pending) = self.dialling.remove(&token) else { return };
        match pending.dial.advance(watcher) {
            Ok(Progress::Waiting) => drop(self.dialling.insert(token, pending)),
            Ok(Progress::Moved(token)) => drop(self.dialling.insert(token, pending)),
            Ok(Progress::Connected(relayed)) => {
                let Pending { flow, syn, admitted, dial } = pending;
                let granted = gate.granted_names(&admitted);
                let host = match self.secret_proxy.as_ref().filter(|_| !granted.is_empty()) {
                    Some(proxy) => {
                        handoff::through(proxy, &granted, admitted.port(), dial.stream, watcher)
                    }
                    None => Ok((token, dial.stream)),
                };
                let Ok((token, host)) = host.map_err(|error| gate.failed(&admitted, error)) else {
                    return self.reset(flow, syn, link);
                };
                let guest = (flow, self.accept(socket(self.flows.len()), flow, syn, link));
                let connection = Connection::new(
                    Direction::Out(admitted),
                    guest,
                    host,
                    Inspector::new(flow.remote.port(), relayed),
                );
                self.open.insert(token, connection);
            }
            Err(error) => {
                gate.failed(&pending.admitted, error);
                self.reset(pending.flow, pending.syn, link);
            }
        }
    }

    /// Carries a connection to a published port to the guest's relay.
    pub fn accept_published(
        &mut self,
        mut host: TcpStream,
        forward: Forward,
        gate: &mut Gate,
        watcher: &mut Watcher,
        link: &Link,
    ) {
        if self.is_full() {
            return gate.traffic_log.log_line(format!(
                "refused a connection to {}: {MAX_CONNECTIONS} are open",
                forward.host
            ));
        }
        let flow = loop {
            self.next_port = self.next_port.checked_add(1).unwrap_or(FIRST_PORT);
            let flow =
                Flow { guest_port: RELAY_PORT, remote: SocketAddrV4::new(ROUTER, self.next_port) };
            if !self.flows.contains_key(&flow) {
                break flow;
            }
        };
        let mut socket = socket(self.flows.len());
        socket.set_timeout(Some(RELAY_PATIENCE.into()));
        let connecting =
            socket.connect(self.stack.context(), (link.guest, RELAY_PORT), flow.remote);
        if let (Ok(()), Ok(token)) = (connecting, dial::watch(&mut host, watcher)) {
            let guest = (flow, self.sockets.add(socket));
            self.flows.insert(flow, false);
            self.open.insert(
                token,
                Connection::new(Direction::In(forward), guest, host, Inspector::idle()),
            );
        }
    }

    /// Judges every outgoing connection and dial again after a change of settings, and resets those that are refused.
    pub fn close_refused(&mut self, gate: &mut Gate, link: &mut Link) {
        let refused: Vec<_> =
            self.dialling.extract_if(|_, pending| !gate.allows(&pending.admitted)).collect();
        refused.into_iter().for_each(|(_, pending)| self.reset(pending.flow, pending.syn, link));
        self.cut(
            |direction| matches!(direction, Direction::Out(admitted) if !gate.allows(admitted)),
        );
    }

    pub fn close_unpublished(&mut self, ports: &Ports) {
        self.cut(|direction| matches!(direction, Direction::In(forward) if !ports.has(forward)));
    }

    fn cut(&mut self, mut is_due: impl FnMut(&Direction) -> bool) {
        self.open
            .values_mut()
            .filter(|connection| is_due(&connection.direction))
            .for_each(Connection::cut);
    }

    /// The DNS messages that have come whole over TCP.
    pub fn dns_questions(&mut self) -> Vec<(Client, Vec<u8>)> {
        let mut questions = Vec::new();
        for (flow, (handle, unread)) in &mut self.resolver_streams {
            let socket = self.sockets.get_mut::<Socket<'_>>(*handle);
            while socket.can_recv()
                && socket.recv(|bytes| (bytes.len(), unread.extend_from_slice(bytes))).is_ok()
            {
            }
            while let Some((size, rest)) = unread.split_first_chunk()
                && let Some(question) =
                    rest.get(..u16::from_be_bytes(*size).into()).map(<[u8]>::to_vec)
            {
                unread.drain(..2 + question.len());
                questions.push((Client::Stream(*flow), question));
            }
            if matches!(socket.state(), State::CloseWait | State::Listen) {
                socket.close();
            }
        }
        questions
    }

    pub fn answer(&mut self, flow: Flow, answer: &[u8]) {
        if let Some((handle, _)) = self.resolver_streams.get(&flow) {
            // An answer that does not fit is lost, and the guest asks again.
            let _ = self
                .sockets
                .get_mut::<Socket<'_>>(*handle)
                .send_slice(&brig_dns::wire::framed(answer));
        }
    }

    /// Moves the bytes of every connection, drops those that are over, and returns the time until the next timer.
    pub fn relay(&mut self, gate: &mut Gate, link: &mut Link) -> Option<Duration> {
        let clock = std::time::Instant::now();
        for (_, pending) in self.dialling.extract_if(|_, pending| pending.dial.deadline < clock) {
            gate.failed(&pending.admitted, "no answer");
            self.flows.remove(&pending.flow);
        }
        for connection in self.open.values_mut() {
            connection
                .relay(connection.guest.map(|(_, handle)| self.sockets.get_mut(handle)), gate);
        }
        for refusal in self.refusals.values_mut() {
            refusal.advance(self.sockets.get_mut(refusal.socket));
        }
        let now = Instant::now();
        self.stack.poll(now, link, &mut self.sockets);
        // No socket is released while the link is congested, since its last segments may not have been sent.
        if link.is_congested() {
            return None;
        }
        let mut release = |flow: &Flow, handle: SocketHandle| {
            let is_closed = !self.sockets.get::<Socket<'_>>(handle).is_open();
            if is_closed {
                self.sockets.remove(handle);
                self.flows.remove(flow);
            }
            is_closed
        };
        self.resolver_streams.retain(|flow, (handle, _)| !release(flow, *handle));
        self.refusals.retain(|flow, refusal| !release(flow, refusal.socket));
        self.open.retain(|_, connection| {
            connection.guest.take_if(|(flow, handle)| release(flow, *handle));
            !connection.is_over(gate)
        });
        let deadlines = self.dialling.values().map(|pending| pending.dial.deadline);
        let deadlines = deadlines.chain(self.refusals.values().map(|refusal| refusal.deadline));
        let dials = deadlines.map(|deadline| deadline.saturating_duration_since(clock));
        self.stack.poll_delay(now, &self.sockets).map(Duration::from).into_iter().chain(dials).min()
    }
}
