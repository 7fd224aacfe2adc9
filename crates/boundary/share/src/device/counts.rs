//! Counts the guest's requests, for `BRIG_LOG=debug`. Unlike times, these are the same on every host.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fuse_backend_rs::abi::fuse_abi::Opcode;

const OPCODES: usize = 64;

/// Names a request's number. `Opcode::from` transmutes, so it must not see a number that FUSE leaves unused.
pub fn opcode(number: u32) -> Option<Opcode> {
    (!matches!(number, 0 | 7 | 19) && number < Opcode::MaxOpcode as u32).then(|| number.into())
}

pub struct Counts {
    requests: [AtomicU64; OPCODES],
    /// Each cost the guest an exit.
    wakeups: AtomicU64,
}

impl Counts {
    pub fn new() -> Counts {
        Counts { requests: [const { AtomicU64::new(0) }; OPCODES], wakeups: AtomicU64::new(0) }
    }

    pub fn add(&self, opcode: Opcode) {
        self.requests.get(opcode as usize).inspect(|count| _ = count.fetch_add(1, Relaxed));
    }

    pub fn add_wakeup(&self) {
        self.wakeups.fetch_add(1, Relaxed);
    }

    /// Logs those since the last time.
    pub fn log(&self) {
        let taken = (0..)
            .zip(&self.requests)
            .map(|(opcode, count): (u32, _)| (opcode, count.swap(0, Relaxed)));
        let named = taken
            .filter(|(_, count)| *count > 0)
            .filter_map(|(opcode, count)| Some(format!(" {:?}={count}", self::opcode(opcode)?)));
        let requests = String::from_iter(named);
        let wakeups = self.wakeups.swap(0, Relaxed);
        if !requests.is_empty() {
            tracing::debug!("file requests:{requests} wakeups={wakeups}");
        }
    }
}
