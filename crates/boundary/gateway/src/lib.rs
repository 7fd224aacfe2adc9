//! A sandbox's network. The guest's Ethernet frames end here, and each connection that is allowed
//! is dialled again as an ordinary host socket, so nothing needs root.
//!
//! This is a trust boundary. The process has no file of the user's, and no secret but a proxy's
//! login. One thread runs it, with a few more that wait on the host's resolver. Every verdict is
//! the [`gate`]'s.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod control;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gate;
mod inspect;
mod ledger;
mod link;
mod names;
mod packet;
mod ports;
mod resolver;
mod switch;
mod tcp;
mod udp;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use brig_confine::{Means, Walls};
use mio::event::Source;
use mio::{Events, Interest, Poll, Registry, Token};

use crate::control::Control;
use crate::gate::Gate;
use crate::ledger::Ledger;
use crate::link::Link;
use crate::packet::Packet;
use crate::ports::Ports;
use crate::resolver::{Asker, Resolver};
use crate::switch::Switch;
pub use brig_egress::HOST_NAME;

pub use crate::control::{Change, Setup};
pub use crate::ledger::read as read_traffic;
pub use crate::ports::Forward;
pub use crate::switch::Seat;

/// From the range set aside for benchmarks, which no real network should use. Shared sandboxes
/// have 198.18.0.0/24, and 198.19.0.0/16 stands in for names.
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);
const LONE_GUEST: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 2);
/// Stands for the host's loopback, on the ports that the user opened.
pub const HOST: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 3);
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 254, 0);
pub const GUEST_MAC: [u8; 6] = [0x52, 0x54, 0, 0x12, 0x34, 0x56];
/// The link is memory, and each frame costs the guest an interrupt.
pub const MTU: u16 = 65520;

const ROUTER_MAC: [u8; 6] = [0x52, 0x54, 0, 0x12, 0x34, 0x01];
const RESOLVER: SocketAddrV4 = SocketAddrV4::new(ROUTER, 53);

const LINK: Token = Token(0);
const CONTROL: Token = Token(1);
const ANSWERS: Token = Token(2);
const SWITCH: Token = Token(3);

/// Watches host sockets, each under a token of its own.
struct Watcher {
    registry: Registry,
    last: usize,
}

impl Watcher {
    fn add(&mut self, socket: &mut impl Source, interest: Interest) -> io::Result<Token> {
        self.last += 1;
        self.registry.register(socket, Token(self.last), interest).map(|()| Token(self.last))
    }
}

struct Gateway {
    watcher: Watcher,
    link: Link,
    gate: Gate,
    resolver: Resolver,
    connections: tcp::Connections,
    flows: udp::Flows,
    ports: Ports,
    switch: Option<Switch>,
}

/// Serves the guest on `link` until it or the supervisor goes away.
pub fn serve(
    control: UnixStream,
    link: UnixStream,
    secret_proxy: Option<OwnedFd>,
) -> io::Result<()> {
    brig_unix::descriptors::raise_limit()?;
    let mut poll = Poll::new()?;
    let registry = poll.registry().try_clone()?;
    let (mut control, setup) = Control::new(control, &registry)?;
    let meeting = setup.seat.as_ref().map(|seat| seat.directory.as_path());
    let walls = Walls::gateway(Means::of_host(), &setup.traffic, meeting)?;
    let switch = setup.seat.as_ref().map(|seat| Switch::join(seat, &registry)).transpose()?;
    let ledger = Ledger::open(&setup)?;
    walls.raise()?;
    let mut gateway =
        Gateway { switch, ..Gateway::new(setup, ledger, link, secret_proxy, registry)? };

    let (mut events, mut timeout) = (Events::with_capacity(1024), Some(Duration::ZERO));
    loop {
        match poll.poll(&mut events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        while events.iter().any(|event| event.token() == CONTROL)
            && let Some(changes) = control.receive()?
        {
            control.reply(changes.into_iter().try_for_each(|change| gateway.apply(change)))?;
        }
        events.iter().for_each(|event| gateway.wake(event.token()));
        timeout = gateway.turn()?;
    }
}

impl Gateway {
    fn new(
        setup: Setup,
        ledger: Ledger,
        link: UnixStream,
        secret_proxy: Option<OwnedFd>,
        registry: Registry,
    ) -> io::Result<Gateway> {
        let mut link = Link::new(link, setup.guest(), &registry)?;
        Ok(Gateway {
            gate: Gate::new(ledger),
            resolver: Resolver::start(mio::Waker::new(&registry, ANSWERS)?, setup.seat),
            connections: tcp::Connections::new(&mut link, secret_proxy),
            flows: udp::Flows::default(),
            ports: Ports::default(),
            watcher: Watcher { registry, last: SWITCH.0 },
            link,
            switch: None,
        })
    }

    fn apply(&mut self, change: Change) -> Result<(), String> {
        match change {
            Change::Policy(filter) => self.gate.filter = filter,
            Change::HostPorts(ports) => self.gate.host_ports = ports,
            Change::Proxies(proxies) => self.gate.proxies = proxies,
            Change::Granted(hosts) => self
                .gate
                .granted
                .extend(hosts.iter().filter_map(|host| brig_egress::Host::parse(host))),
            Change::Publish(forwards) => {
                let published = self.ports.set(&forwards, &mut self.watcher);
                self.connections.close_unpublished(&self.ports);
                return published;
            }
            Change::SaveTraffic => {
                self.gate.ledger.save();
                return Ok(());
            }
        }
        self.connections.close_refused(&mut self.gate, &mut self.link);
        self.flows.close_refused(&mut self.gate);
        Ok(())
    }

    fn wake(&mut self, token: Token) {
        match token {
            LINK => self.link.wake(),
            CONTROL | ANSWERS => {}
            SWITCH => self.switch.iter_mut().for_each(Switch::wake),
            token => {
                self.connections.wake(token, &mut self.gate, &mut self.watcher, &mut self.link);
                self.flows.wake(token, &mut self.gate, &mut self.link);
                for (stream, forward) in self.ports.wake(token, &mut self.link) {
                    self.connections.bring_in(
                        stream,
                        forward,
                        &mut self.gate,
                        &mut self.watcher,
                        &self.link,
                    );
                }
            }
        }
    }

    /// Does what is due, and returns the time until more is.
    fn turn(&mut self) -> io::Result<Option<Duration>> {
        self.link.receive()?.into_iter().for_each(|frame| self.route(frame));
        for (asker, question) in self.connections.questions() {
            self.resolver.ask(asker, &question, &mut self.gate);
        }
        for (asker, answer) in self.resolver.answers(&mut self.gate) {
            match asker {
                Asker::Datagram(flow) => {
                    self.link.send(packet::datagram(self.link.guest, flow, &answer))
                }
                Asker::Stream(flow) => self.connections.answer(flow, &answer),
            }
        }
        // A policy makes a shared sandbox an isolated one.
        let is_shared = !self.gate.filter.is_bound();
        let timers = [
            self.switch.as_mut().and_then(|switch| switch.exchange(&mut self.link, is_shared)),
            self.connections.relay(&mut self.gate, &mut self.link),
            self.flows.expire(),
            self.gate.ledger.save_when_due(),
            self.link.flush()?,
        ];
        Ok(timers.into_iter().flatten().min())
    }

    fn route(&mut self, frame: Vec<u8>) {
        let Gateway { gate, watcher, link, .. } = self;
        let peer =
            packet::ipv4(&frame).filter(|ip| ip.src_addr() == link.guest).map(|ip| ip.dst_addr());
        if let (Some(switch), Some(peer), false) = (&mut self.switch, peer, gate.filter.is_bound())
            && switch.send(peer, &frame)
        {
            return;
        }
        match Packet::parse(&frame, link.guest) {
            Packet::Syn(flow) => self.connections.open(flow, frame, gate, watcher, link),
            Packet::ForStack => self.connections.deliver(frame, link),
            Packet::Datagram(flow, query) if flow.remote == RESOLVER => {
                self.resolver.ask(Asker::Datagram(flow), query, gate);
            }
            Packet::Datagram(flow, reply) if self.ports.reply(flow, reply) => {}
            Packet::Datagram(flow, payload) => {
                if self.flows.send(flow, payload, gate, watcher).is_none() {
                    link.send(packet::unreachable(&frame));
                }
            }
            Packet::Unsupported(address) => {
                gate.refuse_protocol(address);
                link.send(packet::unreachable(&frame));
            }
            Packet::Ignored => {}
        }
    }
}

/// Treats "not now" as nothing.
fn ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

/// As [`ready`], on a socket whose close ends the gateway.
fn transferred(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match ready(result)? {
        Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}
