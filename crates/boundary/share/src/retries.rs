//! The guest's threads that were answered with ESTALE.
//!
//! After ESTALE the guest's kernel looks the path up again, but only once. So the file that this lookup finds is
//! held open, and the retried open gets that version even if the host has replaced it again.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::nodes::NodeId;

const MAX_RETRIES: usize = 256;
const LIFETIME: Duration = Duration::from_secs(30);

/// The retries that are expected, at most one for each thread, the newest first.
#[derive(Default)]
pub struct Retries(VecDeque<Retry>);

/// A request that a guest thread is expected to repeat.
pub struct Retry {
    thread: i32,
    since: Instant,
    /// The node that got ESTALE or, after the thread's next lookup of a file, the node that this found.
    pub node: NodeId,
    /// The file that the lookup found, held so that it stays reachable for the retried open.
    pub held: Option<Arc<File>>,
}

impl Retries {
    /// Notes that `thread` was answered with ESTALE for `node`.
    pub fn expect(&mut self, thread: i32, node: NodeId) {
        self.take(thread);
        self.0.truncate(MAX_RETRIES - 1);
        self.0.push_front(Retry { thread, since: Instant::now(), node, held: None });
    }

    /// The retry that is expected of `thread`, unless it has expired.
    pub fn of(&mut self, thread: i32) -> Option<&mut Retry> {
        self.0.retain(|retry| retry.since.elapsed() < LIFETIME);
        self.0.iter_mut().find(|retry| retry.thread == thread)
    }

    pub fn take(&mut self, thread: i32) -> Option<Retry> {
        self.0.remove(self.0.iter().position(|retry| retry.thread == thread)?)
    }
}
