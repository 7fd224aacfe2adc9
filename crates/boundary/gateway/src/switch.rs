//! The network of the shared sandboxes. It is a directory, with no process of its own. Each gateway has a datagram
//! socket there, named by the last byte of its guest's address, and a link to that from the sandbox's name.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mio::net::UnixDatagram;
use mio::{Interest, Registry};
use serde::{Deserialize, Serialize};
use smoltcp::wire::EthernetFrame;

use crate::link::{Link, MAX_FRAME};
use crate::packet;
use crate::poll::SWITCH;

const NETWORK: [u8; 3] = [198, 18, 0];
const MAX_WAITING: usize = 256;
/// How long a frame waits for a peer. A peer that does not read must not hold up the others.
const MAX_WAIT: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(1);

/// A sandbox's port on the switch, which gives it its address. The sandbox keeps it until it is removed.
#[derive(Clone, Serialize, Deserialize)]
pub struct SwitchPort {
    /// The switch's directory.
    pub directory: PathBuf,
    /// The sandbox's name, by which the other sandboxes look it up.
    pub name: String,
    number: u8,
}

fn number_of(link: &Path) -> Option<u8> {
    link.read_link().ok()?.to_str()?.parse().ok()
}

fn address_of(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(NETWORK[0], NETWORK[1], NETWORK[2], number)
}

impl SwitchPort {
    /// Returns the port of the sandbox `name`, and gives it the first free one if it has none.
    pub fn take(directory: &Path, name: &str) -> io::Result<SwitchPort> {
        let held = File::open(directory)?;
        held.lock()?;
        let link = directory.join(name);
        if number_of(&link).is_none() {
            let taken: Vec<_> = fs::read_dir(directory)?
                .flatten()
                .filter_map(|entry| number_of(&entry.path()))
                .collect();
            let free = (2..=254).find(|number| !taken.contains(number));
            let free = free.ok_or_else(|| {
                io::Error::other("its 253 addresses are taken; `brig rm` frees one")
            })?;
            std::os::unix::fs::symlink(free.to_string(), &link)?;
        }
        let number = number_of(&link).ok_or(io::ErrorKind::NotFound)?;
        Ok(SwitchPort { directory: directory.into(), name: name.into(), number })
    }

    /// Frees the port of the sandbox `name`.
    pub fn release(directory: &Path, name: &str) {
        // A sandbox that never joined has no such file.
        let _ = fs::remove_file(directory.join(name));
    }

    /// The path of the log that the gateways of all shared sandboxes write to.
    pub fn log(directory: &Path) -> PathBuf {
        directory.join("gateway.log")
    }

    pub fn address(&self) -> Ipv4Addr {
        address_of(self.number)
    }

    /// The address of the shared sandbox with that name.
    pub(crate) fn find(&self, name: &str) -> Option<Ipv4Addr> {
        number_of(&self.directory.join(name)).map(address_of)
    }
}

/// One gateway's socket on the switch, with the frames that wait for a slow peer.
pub struct Switch {
    /// The switch's directory. A socket's path holds only 107 bytes, so sockets are reached through
    /// this.
    directory: File,
    socket: UnixDatagram,
    readable: bool,
    waiting: VecDeque<(u8, Vec<u8>, Instant)>,
    buffer: Vec<u8>,
}

fn socket_path(directory: &File, number: u8) -> String {
    format!("{}/{number}", brig_unix::descriptors::path_of(directory))
}

impl Switch {
    pub fn join(switch_port: &SwitchPort, registry: &Registry) -> io::Result<Switch> {
        let directory = File::open(&switch_port.directory)?;
        let path = socket_path(&directory, switch_port.number);
        // A socket is there only after an earlier boot. If it cannot be removed, binding reports the failure.
        let _ = fs::remove_file(&path);
        let mut socket = UnixDatagram::bind(path)?;
        rustix::net::sockopt::set_socket_send_buffer_size(&socket, 4 << 20)?;
        registry.register(&mut socket, SWITCH, Interest::READABLE)?;
        Ok(Switch {
            directory,
            socket,
            readable: false,
            waiting: VecDeque::new(),
            buffer: vec![0; MAX_FRAME],
        })
    }

    pub fn wake(&mut self) {
        self.readable = true;
    }

    /// Sends a frame, and returns whether `to` is a sandbox that is on the switch now.
    pub fn send(&mut self, to: Ipv4Addr, frame: &[u8]) -> bool {
        let [network @ .., number] = to.octets();
        if network != NETWORK {
            return false;
        }
        let queued = self.waiting.iter().any(|(peer, ..)| *peer == number);
        let sent = if queued { Ok(None) } else { self.try_send(number, frame) };
        if matches!(sent, Ok(None)) && self.waiting.len() < MAX_WAITING {
            self.waiting.push_back((number, frame.into(), Instant::now()));
        }
        sent.is_ok()
    }

    fn try_send(&self, number: u8, frame: &[u8]) -> io::Result<Option<usize>> {
        crate::poll::ready(self.socket.send_to(frame, socket_path(&self.directory, number)))
    }

    /// Moves frames both ways, and returns the time until there is more to do. Unless `is_shared`,
    /// every frame is refused.
    pub fn exchange(&mut self, link: &mut Link, is_shared: bool) -> Option<Duration> {
        while let Some((number, frame, since)) = self.waiting.front() {
            if is_shared
                && since.elapsed() < MAX_WAIT
                && matches!(self.try_send(*number, frame), Ok(None))
            {
                break;
            }
            self.waiting.pop_front();
        }
        for _ in 0..MAX_WAITING {
            let received =
                (self.readable && !link.is_congested()).then(|| self.socket.recv(&mut self.buffer));
            let Some(Ok(size)) = received else {
                self.readable &= received.is_none();
                break;
            };
            let frame = &self.buffer[..size];
            let Some(ip) = packet::ipv4(frame).filter(|ip| ip.dst_addr() == link.guest) else {
                continue;
            };
            if !is_shared {
                let [network @ .., sender] = ip.src_addr().octets();
                let refusal = packet::unreachable(frame).filter(|_| network == NETWORK);
                // If the refusal is lost, the sender only waits longer.
                refusal.iter().for_each(|refusal| drop(self.try_send(sender, refusal)));
            } else {
                let mut frame = EthernetFrame::new_unchecked(frame.to_vec());
                packet::address_to_guest(&mut frame);
                link.send(Some(frame.into_inner()));
            }
        }
        (!self.waiting.is_empty() || self.readable && !link.is_congested()).then_some(RETRY)
    }
}
