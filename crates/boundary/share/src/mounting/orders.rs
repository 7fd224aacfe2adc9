//! Gives orders to the guest's PID 1, and waits for it to carry them out.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use brig_base::sync::locked;
use brig_protocol::dependencies::{Order, Task};
use rustix::io::{Errno, Result};

/// How long an order may take. It is enough to copy a large tree under emulation, and only a hostile guest never
/// answers.
const TIMEOUT: Duration = Duration::from_secs(300);
/// How many orders may be pending. Each request that waits for one takes a place in the device's queue, which must
/// have room left for PID 1's own requests.
const MAX_PENDING: usize = 512;
const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Tickets {
    last: u64,
    pending: HashMap<u64, Instant>,
}

/// The queue of orders for PID 1. An order that is waited for has a ticket, a number by which PID 1 reports its end.
#[derive(Clone)]
pub struct Orders {
    queue: Sender<Order>,
    tickets: Arc<(Mutex<Tickets>, Condvar)>,
}

impl Orders {
    pub fn new() -> (Orders, Receiver<Order>) {
        let (queue, orders) = mpsc::channel();
        (Orders { queue, tickets: Arc::default() }, orders)
    }

    /// Gives an order whose end nobody waits for. PID 1 carries out orders in turn.
    pub fn send(&self, task: Task) {
        self.send_as(0, task);
    }

    /// Gives an order under a ticket from [`Orders::new_ticket`].
    pub fn send_as(&self, ticket: u64, task: Task) {
        // The send fails only when the sandbox is ending.
        let _ = self.queue.send(Order { ticket, task });
    }

    /// Issues a ticket, which is pending until it is finished or times out. Fails with `ENFILE` if too many are
    /// pending.
    pub fn new_ticket(&self) -> Result<u64> {
        let tickets = &mut *locked(&self.tickets.0);
        tickets.pending.retain(|_, since| since.elapsed() < TIMEOUT);
        if tickets.pending.len() >= MAX_PENDING {
            return Err(Errno::NFILE);
        }
        tickets.last += 1;
        tickets.pending.insert(tickets.last, Instant::now());
        Ok(tickets.last)
    }

    /// Gives an order, and returns the ticket to wait for.
    pub fn ask(&self, task: Task) -> Result<u64> {
        self.new_ticket().inspect(|ticket| self.send_as(*ticket, task))
    }

    /// Marks the ticket's order as ended, and wakes the threads that wait for it.
    pub fn finish(&self, ticket: u64) {
        locked(&self.tickets.0).pending.remove(&ticket);
        self.tickets.1.notify_all();
    }

    pub fn is_pending(&self, ticket: u64) -> bool {
        locked(&self.tickets.0).pending.get(&ticket).is_some_and(|since| since.elapsed() < TIMEOUT)
    }

    /// Waits for as long as `goes_on` holds, and returns whether the order has ended.
    pub fn wait(&self, ticket: u64, goes_on: impl Fn() -> bool) -> bool {
        let began = Instant::now();
        while began.elapsed() < TIMEOUT && goes_on() {
            let is_pending = |tickets: &mut Tickets| tickets.pending.contains_key(&ticket);
            let waited =
                self.tickets.1.wait_timeout_while(locked(&self.tickets.0), POLL, is_pending);
            if waited.is_ok_and(|(_, wait)| !wait.timed_out()) {
                return true;
            }
        }
        false
    }
}
