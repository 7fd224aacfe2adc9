//! A queue that stops only when each request that was taken from it has its reply.
//!
//! QEMU stops the queues when it pauses the guest. A later reply would lose its interrupt, and a
//! checkpoint would copy files that are still being written.

use std::fs::File;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use brig_base::sync::locked;
use vhost_user_backend::bitmap::BitmapMmapRegion;
use vhost_user_backend::{VringMutex, VringState, VringStateGuard, VringStateMutGuard, VringT};
use virtio_queue::{DescriptorChain, Error, QueueOwnedT, QueueT};
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic, GuestMemoryLoadGuard, GuestMemoryMmap};

pub type Memory = GuestMemoryAtomic<GuestMemoryMmap<BitmapMmapRegion>>;
type Chain = DescriptorChain<GuestMemoryLoadGuard<GuestMemoryMmap<BitmapMmapRegion>>>;

#[derive(Clone)]
pub struct Ring {
    vring: VringMutex<Memory>,
    memory: Memory,
    unanswered: Arc<(Mutex<usize>, Condvar)>,
}

pub struct Request {
    pub chain: Chain,
    ring: Ring,
}

fn is_live(state: &VringState<Memory>) -> bool {
    state.is_enabled() && state.get_queue().ready()
}

impl Ring {
    pub fn is_live(&self) -> bool {
        is_live(&self.get_ref())
    }

    /// Fails if the guest offers more requests than the queue holds.
    pub fn take(&self) -> Result<Option<Request>, Error> {
        let mut state = self.get_mut();
        if !is_live(&state) {
            return Ok(None);
        }
        let chain = state.get_queue_mut().iter(self.memory.memory())?.next();
        Ok(chain.map(|chain| {
            *locked(&self.unanswered.0) += 1;
            Request { chain, ring: self.clone() }
        }))
    }
}

impl Request {
    pub fn is_live(&self) -> bool {
        self.ring.is_live()
    }

    pub fn reply(self, length: u32) -> io::Result<()> {
        let mut state = self.ring.get_mut();
        state.add_used(self.chain.head_index(), length).map_err(io::Error::other)?;
        match state.needs_notification().map_err(io::Error::other)? {
            true => state.signal_used_queue(),
            false => Ok(()),
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let (count, changed) = &*self.ring.unanswered;
        *locked(count) -= 1;
        // Waking is a system call, and only a queue that stops has a waiter.
        (!self.ring.is_live()).then(|| changed.notify_all());
    }
}

impl<'a> VringStateGuard<'a, Memory> for Ring {
    type G = MutexGuard<'a, VringState<Memory>>;
}

impl<'a> VringStateMutGuard<'a, Memory> for Ring {
    type G = MutexGuard<'a, VringState<Memory>>;
}

macro_rules! unchanged {
    ($($method:ident($($name:ident: $kind:ty),*) $(-> $result:ty)?;)+) => {$(
        fn $method(&self, $($name: $kind),*) $(-> $result)? {
            self.vring.$method($($name),*)
        }
    )+};
}

impl VringT<Memory> for Ring {
    fn new(memory: Memory, size: u16) -> Result<Ring, Error> {
        Ok(Ring {
            vring: VringMutex::new(memory.clone(), size)?,
            memory,
            unanswered: Arc::default(),
        })
    }

    fn set_queue_ready(&self, is_ready: bool) {
        self.vring.set_queue_ready(is_ready);
        let (count, changed) = &*self.unanswered;
        drop(changed.wait_while(locked(count), |count| !is_ready && *count > 0));
    }

    unchanged! {
        get_ref() -> MutexGuard<'_, VringState<Memory>>;
        get_mut() -> MutexGuard<'_, VringState<Memory>>;
        add_used(index: u16, length: u32) -> Result<(), Error>;
        signal_used_queue() -> io::Result<()>;
        enable_notification() -> Result<bool, Error>;
        disable_notification() -> Result<(), Error>;
        needs_notification() -> Result<bool, Error>;
        set_enabled(is_enabled: bool);
        set_queue_info(table: u64, available: u64, used: u64) -> Result<(), Error>;
        queue_next_avail() -> u16;
        set_queue_next_avail(index: u16);
        set_queue_next_used(index: u16);
        queue_used_idx() -> Result<u16, Error>;
        set_queue_size(size: u16);
        set_queue_event_idx(is_enabled: bool);
        set_kick(file: Option<File>);
        read_kick() -> io::Result<bool>;
        set_call(file: Option<File>);
        set_err(file: Option<File>);
    }
}

#[cfg(test)]
mod tests {
    use vm_memory::{Bytes, GuestAddress};

    use super::*;

    /// A live queue of 16, on which the guest has offered `count` requests.
    fn offering(count: u16) -> Ring {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 0x4000)]).unwrap();
        memory.write_obj(count, GuestAddress(0x2002)).unwrap();
        let ring = Ring::new(Memory::new(memory), 16).unwrap();
        ring.set_queue_info(0x1000, 0x2000, 0x3000).unwrap();
        ring.set_queue_ready(true);
        ring.set_enabled(true);
        ring
    }

    #[test]
    fn a_queue_stops_only_after_its_last_reply() {
        let ring = offering(2);
        let request = ring.take().unwrap().unwrap();
        let stopping = ring.clone();
        let stopped = std::thread::spawn(move || {
            stopping.set_queue_ready(false);
            stopping.queue_used_idx().unwrap()
        });
        while ring.is_live() {}
        assert!(ring.take().unwrap().is_none());
        // Time enough for a stop that does not wait.
        std::thread::sleep(std::time::Duration::from_millis(50));
        request.reply(0).unwrap();
        assert_eq!(stopped.join().unwrap(), 1);
    }

    #[test]
    fn more_requests_than_the_queue_holds_are_an_error() {
        assert!(offering(17).take().is_err());
    }
}
