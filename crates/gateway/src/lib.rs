//! A sandbox's network. The guest's Ethernet frames end here, and each connection that is allowed
//! is dialled again as an ordinary host socket, so nothing needs root.
//!
//! This is a trust boundary. The process holds no secret and no file of the user's. One thread
//! runs it, with a few more that wait on the host's resolver.
#![cfg(target_os = "linux")]

mod control;
mod dns;
mod guard;
mod link;
mod packet;
mod tcp;
mod udp;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError};
use mio::{Events, Poll, Token};
use rustix::process::Resource;
use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::link::Link;
use crate::packet::Packet;

/// From the range set aside for benchmarks, which no real network should use.
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);
pub const GUEST: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 2);
/// Stands for the host's loopback, on the ports that the user opened.
pub const HOST: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 3);
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);
pub const HOST_NAME: &str = "host.brig.internal";
pub const GUEST_MAC: [u8; 6] = [0x52, 0x54, 0, 0x12, 0x34, 0x56];
/// The link is memory, and each frame costs the guest an interrupt.
pub const MTU: u16 = 65520;

const ROUTER_MAC: [u8; 6] = [0x52, 0x54, 0, 0x12, 0x34, 0x01];
const RESOLVER: SocketAddrV4 = SocketAddrV4::new(ROUTER, 53);

const LINK: Token = Token(0);
const CONTROL: Token = Token(1);
const ANSWERS: Token = Token(2);

/// Sent as a line of JSON, first and at each change. An empty line acknowledges it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub host_ports: Vec<u16>,
}

/// Hands out the tokens of host sockets.
struct Tokens(usize);

impl Tokens {
    fn take(&mut self) -> Token {
        self.0 += 1;
        Token(self.0)
    }
}

/// Serves the guest on `link` until it or the supervisor goes away.
pub fn serve(control: UnixStream, link: UnixStream) -> io::Result<()> {
    let mut files = rustix::process::getrlimit(Resource::Nofile);
    files.current = files.maximum;
    rustix::process::setrlimit(Resource::Nofile, files)?;
    // A second wall, where the kernel has one. `brig doctor` says whether it does.
    let _ = confine();

    let mut poll = Poll::new()?;
    let registry = poll.registry().try_clone()?;
    let mut control = Control::new(control, &registry)?;
    let mut link = Link::new(link, &registry)?;
    let mut resolver = dns::Resolver::start(mio::Waker::new(&registry, ANSWERS)?);
    let mut connections = tcp::Connections::new(&mut link);
    let mut flows = udp::Flows::default();
    let mut tokens = Tokens(ANSWERS.0);
    let mut settings = Settings::default();
    let mut events = Events::with_capacity(1024);
    let mut timeout = Some(Duration::ZERO);

    loop {
        match poll.poll(&mut events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            match event.token() {
                LINK => link.wake(),
                ANSWERS => {}
                CONTROL => {
                    while let Some(next) = control.receive()? {
                        settings = next;
                        connections.close_refused(&settings);
                        flows.close_refused(&settings);
                        control.acknowledge()?;
                    }
                }
                token => {
                    connections.wake(token, &mut link);
                    flows.wake(token, &mut link);
                }
            }
        }
        for frame in link.receive()? {
            match Packet::parse(&frame) {
                Packet::Syn(flow) => {
                    connections.open(flow, frame, &settings, &registry, &mut tokens, &mut link);
                }
                Packet::ForStack => connections.deliver(frame, &mut link),
                Packet::Datagram(flow, query) if flow.remote == RESOLVER => {
                    resolver.ask(flow, query);
                }
                Packet::Datagram(flow, payload) => {
                    if flows.send(flow, payload, &settings, &registry, &mut tokens).is_err() {
                        link.send(packet::unreachable(&frame));
                    }
                }
                Packet::Unsupported => link.send(packet::unreachable(&frame)),
                Packet::Ignored => {}
            }
        }
        for (flow, answer) in resolver.answers() {
            link.send(packet::datagram(flow, &answer));
        }
        let timers = [connections.relay(&mut link), flows.expire(), link.flush()?];
        timeout = timers.into_iter().flatten().min();
    }
}

/// Leaves readable only what the system's resolver needs.
fn confine() -> Result<(), RulesetError> {
    let system = ["/etc", "/usr", "/lib", "/lib64", "/run", "/nix/store", "/mnt/wsl"];
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V3))?
        .create()?
        .add_rules(landlock::path_beneath_rules(system, AccessFs::ReadFile | AccessFs::ReadDir))?
        .restrict_self()
        .map(drop)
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
