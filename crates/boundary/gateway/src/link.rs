//! QEMU's stream network back end: each frame follows its length, as a big-endian `u32`.

use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use mio::net::UnixStream;
use mio::{Interest, Registry};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

use crate::addresses::MTU;
use crate::poll::{LINK, transferred};

const PREFIX: usize = size_of::<u32>();
/// The size of the largest frame that QEMU sends.
pub const MAX_FRAME: usize = 4096 + 65536;
const READ_BUFFER: usize = 512 << 10;
/// The most that is queued for the guest. Past this, TCP waits and datagrams are dropped.
const MAX_BACKLOG: usize = 2 << 20;

/// The gateway's end of the guest's Ethernet link, which is also the TCP stack's device.
pub struct Link {
    /// The only address that the guest may use.
    pub guest: Ipv4Addr,
    stream: UnixStream,
    readable: bool,
    incoming: Vec<u8>,
    filled: usize,
    outgoing: Vec<u8>,
    /// The frame that the TCP stack reads next.
    pub for_stack: Option<Vec<u8>>,
}

impl Link {
    pub fn new(
        stream: std::os::unix::net::UnixStream,
        guest: Ipv4Addr,
        registry: &Registry,
    ) -> io::Result<Link> {
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream);
        registry.register(&mut stream, LINK, Interest::READABLE | Interest::WRITABLE)?;
        let incoming = vec![0; READ_BUFFER];
        let outgoing = Vec::new();
        Ok(Link { guest, stream, readable: false, incoming, filled: 0, outgoing, for_stack: None })
    }

    pub fn wake(&mut self) {
        self.readable = true;
    }

    /// Reads one buffer's worth of frames, so that a flood from the guest cannot starve the host's
    /// side.
    pub fn receive(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut frames = Vec::new();
        if !self.readable || self.is_congested() {
            return Ok(frames);
        }
        let count = transferred(self.stream.read(&mut self.incoming[self.filled..]))?;
        self.readable = count.is_some();
        self.filled += count.unwrap_or(0);
        let mut rest = &self.incoming[..self.filled];
        while let Some((prefix, body)) = rest.split_first_chunk::<PREFIX>() {
            let size = u32::from_be_bytes(*prefix) as usize;
            if size > MAX_FRAME {
                return Err(io::Error::other(format!("a frame of {size} bytes is over the limit")));
            }
            let Some((frame, after)) = body.split_at_checked(size) else { break };
            frames.push(frame.to_vec());
            rest = after;
        }
        let used = self.filled - rest.len();
        self.incoming.copy_within(used..self.filled, 0);
        self.filled -= used;
        Ok(frames)
    }

    /// Queues a frame for the guest, if there is one. It is dropped if the link is congested.
    pub fn send(&mut self, frame: Option<Vec<u8>>) {
        if let Some(frame) = frame.filter(|_| !self.is_congested()) {
            phy::TxToken::consume(Slot(&mut self.outgoing), frame.len(), |slot| {
                slot.copy_from_slice(&frame);
            });
        }
    }

    /// Writes queued frames. Returns a zero timeout when there is more to do at once.
    pub fn flush(&mut self) -> io::Result<Option<Duration>> {
        let was_congested = self.is_congested();
        let mut sent = 0;
        while sent < self.outgoing.len() {
            match transferred(self.stream.write(&self.outgoing[sent..]))? {
                Some(count) => sent += count,
                None => break,
            }
        }
        self.outgoing.drain(..sent);
        Ok(((self.readable || was_congested) && !self.is_congested()).then_some(Duration::ZERO))
    }

    /// Whether the queue for the guest is full.
    pub fn is_congested(&self) -> bool {
        self.outgoing.len() >= MAX_BACKLOG
    }
}

/// The token through which smoltcp reads one frame of the guest's.
pub struct Frame(Vec<u8>);
/// The token through which smoltcp writes one frame to the queue for the guest.
pub struct Slot<'a>(&'a mut Vec<u8>);

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for Slot<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, size: usize, fill: F) -> R {
        self.0.extend_from_slice(&(size as u32).to_be_bytes());
        let start = self.0.len();
        self.0.append(&mut vec![0; size]);
        fill(&mut self.0[start..])
    }
}

impl phy::Device for Link {
    type RxToken<'a> = Frame;
    type TxToken<'a> = Slot<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Frame, Slot<'_>)> {
        Some((Frame(self.for_stack.take()?), Slot(&mut self.outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Slot<'_>> {
        (!self.is_congested()).then_some(Slot(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = usize::from(MTU) + smoltcp::wire::ETHERNET_HEADER_LEN;
        // The checksums of incoming segments are not checked, since the link is memory and corrupts nothing.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}
