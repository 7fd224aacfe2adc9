//! A sandbox's network. The guest's Ethernet frames end here, and each connection that is allowed
//! is dialled again as an ordinary host socket, so nothing needs root.
//!
//! This is a trust boundary. The process has no file of the user's, and no secret but a proxy's login. One thread runs
//! it, with a few more that wait on the host's resolver. Every verdict comes from [`gate`]. `builtin` runs it, as a
//! helper process.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod addresses;
mod control;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gate;
mod inspect;
mod link;
mod names;
mod packet;
mod poll;
mod ports;
mod resolver;
mod setup;
mod switch;
mod tcp;
mod traffic_log;
mod udp;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use brig_confine::{Confinement, Mechanisms};
use mio::{Events, Poll, Registry, Token};

use crate::addresses::RESOLVER;
use crate::control::Control;
use crate::gate::Gate;
use crate::link::Link;
use crate::packet::Packet;
use crate::poll::{ANSWERS, CONTROL, LINK, SWITCH, Watcher};
use crate::ports::Ports;
use crate::resolver::{Client, Resolver};
use crate::switch::Switch;
use crate::tcp::Surroundings;
use crate::traffic_log::TrafficLog;
pub use brig_egress::HOST_NAME;

pub use crate::addresses::{GUEST_MAC, HOST, MTU, NETMASK, ROUTER, own_networks};
pub use crate::control::Change;
pub use crate::ports::Forward;
pub use crate::setup::Setup;
pub use crate::switch::SwitchPort;
pub use crate::traffic_log::{FILE as TRAFFIC_FILE, read as read_traffic, read_lookups};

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

/// Serves the guest on `link` until it or the supervisor goes away. Each question for the user is written to `questions`.
pub fn serve(
    control: UnixStream,
    link: UnixStream,
    refusals: std::fs::File,
    questions: std::fs::File,
    secret_proxy: Option<OwnedFd>,
) -> io::Result<()> {
    brig_unix::descriptors::raise_limit()?;
    let mut poll = Poll::new()?;
    let registry = poll.registry().try_clone()?;
    let (mut control, setup) = Control::new(control, &registry)?;
    let switch_directory =
        setup.switch_port.as_ref().map(|switch_port| switch_port.directory.as_path());
    let confinement =
        Confinement::gateway(Mechanisms::of_host(), &setup.traffic, switch_directory)?;
    let switch = setup
        .switch_port
        .as_ref()
        .map(|switch_port| Switch::join(switch_port, &registry))
        .transpose()?;
    let traffic_log = TrafficLog::open(&setup, refusals)?;
    confinement.apply()?;
    let mut gateway =
        Gateway { switch, ..Gateway::new(setup, traffic_log, link, secret_proxy, registry)? };

    let mut events = Events::with_capacity(1024);
    let mut timeout = Some(Duration::ZERO);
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
        timeout = gateway.run_due()?;
        for question in gateway.connections.take_questions() {
            brig_protocol::write_frame(&questions, &question)?;
        }
    }
}

impl Gateway {
    fn new(
        setup: Setup,
        traffic_log: TrafficLog,
        link: UnixStream,
        secret_proxy: Option<OwnedFd>,
        registry: Registry,
    ) -> io::Result<Gateway> {
        let mut link = Link::new(link, setup.guest(), &registry)?;
        Ok(Gateway {
            gate: Gate::new(traffic_log),
            resolver: Resolver::start(mio::Waker::new(&registry, ANSWERS)?, setup.switch_port),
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
            Change::Policy(filter) => self.gate.rules.policy = filter,
            Change::Access(access) => self.gate.rules.access = access,
            Change::Answers(answers) => self.gate.rules.answers = answers,
            Change::EndWait { subject, allows } => {
                let (connections, around) = &mut self.tcp();
                connections.end_wait(&subject, allows, around);
                return Ok(());
            }
            Change::HostPorts(ports) => self.gate.host_ports = ports,
            Change::Proxies(proxies) => self.gate.proxies = proxies,
            Change::Granted(hosts) => self.gate.granted.extend(hosts),
            Change::Publish(forwards) => {
                let published = self.ports.publish(forwards, &mut self.watcher);
                self.connections.close_unpublished(&self.ports);
                return published;
            }
            Change::Temporary(ports) => {
                let opened = self.ports.set_temporary(&ports, &mut self.watcher);
                self.connections.close_unpublished(&self.ports);
                return opened;
            }
            Change::SaveTraffic => {
                self.gate.traffic_log.save();
                return Ok(());
            }
        }
        self.connections.close_refused(&mut self.gate, &mut self.link);
        self.flows.close_refused(&mut self.gate);
        let (connections, around) = &mut self.tcp();
        connections.reconsider(around);
        Ok(())
    }

    fn tcp(&mut self) -> (&mut tcp::Connections, Surroundings<'_>) {
        let Gateway { gate, watcher, link, connections, .. } = self;
        (connections, Surroundings { gate, watcher, link })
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
                    self.connections.accept_published(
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

    /// Handles the frames, answers and timers that are due, and returns the time until there is more to do.
    fn run_due(&mut self) -> io::Result<Option<Duration>> {
        self.link.receive()?.into_iter().for_each(|frame| self.route(frame));
        for (client, question) in self.connections.dns_questions() {
            self.resolver.ask(client, &question, &mut self.gate);
        }
        for (flow, name) in self.connections.take_lookups() {
            self.resolver.look_up(flow, name, &mut self.gate);
        }
        for (client, answer) in self.resolver.answers(&mut self.gate) {
            match client {
                Client::Datagram(flow) => {
                    self.link.send(packet::datagram(self.link.guest, flow, &answer))
                }
                Client::Stream(flow) => self.connections.answer(flow, &answer),
            }
        }
        for (flow, found) in self.resolver.take_resolved() {
            let (connections, around) = &mut self.tcp();
            connections.resolved(flow, found, around);
        }
        // A shared sandbox that has a policy is cut off from the others, as an isolated one is.
        let is_shared = !self.gate.rules.policy.is_bound();
        let timers = [
            self.switch.as_mut().and_then(|switch| switch.exchange(&mut self.link, is_shared)),
            self.connections.relay(&mut self.gate, &mut self.link),
            self.flows.expire(),
            self.gate.traffic_log.save_when_due(),
            self.link.flush()?,
        ];
        Ok(timers.into_iter().flatten().min())
    }

    fn route(&mut self, frame: Vec<u8>) {
        let Gateway { gate, watcher, link, .. } = self;
        let peer =
            packet::ipv4(&frame).filter(|ip| ip.src_addr() == link.guest).map(|ip| ip.dst_addr());
        if let (Some(switch), Some(peer), false) =
            (&mut self.switch, peer, gate.rules.policy.is_bound())
            && switch.send(peer, &frame)
        {
            return;
        }
        match Packet::parse(&frame, link.guest) {
            Packet::Syn(flow) => {
                self.connections.open(flow, frame, &mut Surroundings { gate, watcher, link })
            }
            Packet::ForStack => self.connections.deliver(frame, link),
            Packet::Datagram(flow, query) if flow.remote == RESOLVER => {
                self.resolver.ask(Client::Datagram(flow), query, gate);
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
