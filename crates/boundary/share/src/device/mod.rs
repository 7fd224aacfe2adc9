//! The vhost-user device: takes requests from the guest's queues, and returns their replies.
//!
//! One thread serves them in order, since a hand-over costs more than most of them do. Only a sync,
//! which waits for the host's disk, goes to a worker, and a reply that waits for a mount.

mod counts;
mod polling;
mod ring;
mod workers;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use brig_base::ResultExt;
use brig_base::sync::locked;
use fuse_backend_rs::abi::fuse_abi::{InHeader, Opcode};
use fuse_backend_rs::api::filesystem::FileSystem;
use fuse_backend_rs::api::server::{MAX_BUFFER_SIZE, Server as Decoder};
use fuse_backend_rs::transport::{Reader, VirtioFsWriter};
use vhost::vhost_user::message::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::bitmap::BitmapMmapRegion;
use vhost_user_backend::{VhostUserBackend, VringT};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::event::{
    EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier,
};

pub use self::counts::Counts;
use self::counts::opcode;
use self::polling::Polling;
pub use self::ring::Memory;
use self::ring::{Request, Ring};
use self::workers::Workers;
use crate::install_service::Service;
use crate::mounting::INSTALLS_ROOT;
use crate::server::Server;

/// One for requests that need no reply, and one for the rest.
const QUEUES: usize = 2;
const QUEUE_SIZE: usize = 1024;
/// The largest write, with its headers. A chain's buffers may overlap, so a small guest can offer 4 GiB, and for an
/// `ioctl` the decoder would allocate it all.
const MAX_REQUEST: usize = MAX_BUFFER_SIZE as usize + 4096;

pub struct Device {
    server: Server,
    decoder: Arc<Decoder<Server>>,
    installs: Decoder<Service>,
    counts: Arc<Counts>,
    workers: Mutex<Workers>,
    /// Apart from the others, so that a sync is never held up behind the guest.
    waiters: Mutex<Workers>,
    polling: Mutex<Polling>,
}

impl Device {
    pub fn new(server: Server, counts: Arc<Counts>, cores: usize) -> Device {
        Device {
            decoder: Arc::new(Decoder::new(server.clone())),
            installs: Decoder::new(Service(server.clone())),
            server,
            waiters: Mutex::default(),
            counts,
            workers: Mutex::default(),
            polling: Mutex::new(Polling::new(cores)),
        }
    }

    /// Serves the queue's next request, and returns whether it had one.
    fn serve_one(&self, vring: &Ring) -> io::Result<bool> {
        let Some(request) = vring.take().map_err(io::Error::other)? else { return Ok(false) };
        // The guest can change it before it is read again, and so only choose the thread.
        let header = Reader::from_descriptor_chain(request.chain.memory(), request.chain.clone())
            .ok()
            .and_then(|mut request| request.read_obj::<InHeader>().ok());
        let opcode = header.and_then(|header| opcode(header.opcode));
        opcode.inspect(|opcode| self.counts.add(*opcode));
        if header.is_some_and(|header| header.nodeid >= INSTALLS_ROOT) {
            answer(&self.installs, request)?;
        } else if matches!(opcode, Some(Opcode::Fsync | Opcode::Fsyncdir)) {
            let decoder = Arc::clone(&self.decoder);
            locked(&self.workers).run(Box::new(move || or_exit(answer(&decoder, request))))?;
        } else {
            let length = decode(&self.decoder, &request)?;
            let Some(ticket) = self.server.tree().awaited.take() else {
                return request.reply(length).map(|()| true);
            };
            let mounting = Arc::clone(&self.server.mounting);
            locked(&self.waiters).run(Box::new(move || {
                // A guest that is being paused cannot carry the order out, and the pause waits for this reply.
                mounting.orders.wait(ticket, || request.is_live());
                or_exit(request.reply(length))
            }))?;
        }
        Ok(true)
    }

    fn serve(&self, vrings: &[Ring]) -> io::Result<()> {
        let mut polling = locked(&self.polling);
        let live = || vrings.iter().filter(|vring| vring.is_live());
        self.counts.add_wakeup();
        loop {
            let polls = polling.begins();
            live().try_for_each(VringT::disable_notification).map_err(io::Error::other)?;
            loop {
                let since = Instant::now();
                let mut has_served = false;
                for vring in vrings {
                    has_served |= self.serve_one(vring)?;
                }
                if has_served {
                    polling.note_request();
                } else if !polls || !polling.goes_on(since) {
                    break;
                }
            }
            let mut has_more = false;
            for vring in live() {
                has_more |= vring.enable_notification().map_err(io::Error::other)?;
            }
            if !has_more {
                return Ok(());
            }
        }
    }
}

fn answer(decoder: &Decoder<impl FileSystem + Sync>, request: Request) -> io::Result<()> {
    let length = decode(decoder, &request)?;
    request.reply(length)
}

/// Carries the request out, and returns the length of the reply that it has written.
fn decode(decoder: &Decoder<impl FileSystem + Sync>, request: &Request) -> io::Result<u32> {
    let chain = &request.chain;
    let reader =
        Reader::from_descriptor_chain(chain.memory(), chain.clone()).map_err(io::Error::other)?;
    if reader.available_bytes() > MAX_REQUEST {
        return Err(io::Error::other("the request is larger than any that FUSE allows"));
    }
    let writer = VirtioFsWriter::new(chain.memory(), chain.clone()).map_err(io::Error::other)?;
    let length =
        decoder.handle_message(reader, writer.into(), None, None).map_err(io::Error::other)?;
    length.try_into().map_err(io::Error::other)
}

/// A request that cannot be decoded has no reply, and would hang the guest. Ending here halts it.
fn or_exit(served: io::Result<()>) {
    if served.or_log("serve a request").is_none() {
        std::process::exit(1);
    }
}

impl VhostUserBackend for Device {
    type Bitmap = BitmapMmapRegion;
    type Vring = Ring;

    fn num_queues(&self) -> usize {
        QUEUES
    }

    fn max_queue_size(&self) -> usize {
        QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        let ring = [VIRTIO_F_VERSION_1, VIRTIO_RING_F_INDIRECT_DESC, VIRTIO_RING_F_EVENT_IDX];
        ring.iter()
            .fold(VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits(), |all, bit| all | 1 << bit)
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::MQ | VhostUserProtocolFeatures::REPLY_ACK
    }

    // Each queue is told by the daemon.
    fn set_event_idx(&self, _: bool) {}

    fn update_memory(&self, _: Memory) -> io::Result<()> {
        Ok(())
    }

    fn exit_event(&self, _: usize) -> Option<(EventConsumer, EventNotifier)> {
        new_event_consumer_and_notifier(EventFlag::NONBLOCK).ok()
    }

    fn handle_event(&self, _: u16, _: EventSet, vrings: &[Ring], _: usize) -> io::Result<()> {
        or_exit(self.serve(vrings));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use virtio_queue::desc::split::Descriptor;
    use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

    use super::*;
    use crate::quota::Quota;

    /// The length of the reply to a request whose one buffer has `size` bytes.
    fn reply_to(size: usize) -> io::Result<u32> {
        const NEXT: u16 = 1;
        const WRITE: u16 = 2;
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 4 << 20)]).unwrap();
        memory
            .write_obj(Descriptor::new(0x5000, size as u32, NEXT, 1), GuestAddress(0x1000))
            .unwrap();
        memory.write_obj(Descriptor::new(0x4000, 64, WRITE, 0), GuestAddress(0x1010)).unwrap();
        memory.write_obj(1u16, GuestAddress(0x2002)).unwrap();
        let header = InHeader { opcode: Opcode::Ioctl as u32, ..InHeader::default() };
        memory.write_obj(header, GuestAddress(0x5000)).unwrap();
        let ring = Ring::new(Memory::new(memory), 16).unwrap();
        ring.set_queue_info(0x1000, 0x2000, 0x3000).unwrap();
        ring.set_queue_ready(true);
        ring.set_enabled(true);
        let server = Server::new(Vec::new(), Quota::of_host(), None).unwrap().0;
        decode(&Decoder::new(server), &ring.take().unwrap().unwrap())
    }

    #[test]
    fn a_request_larger_than_a_write_is_not_read() {
        assert_eq!(
            [MAX_REQUEST, MAX_REQUEST + 1].map(|size| reply_to(size).ok()),
            [Some(16), None]
        );
    }
}
