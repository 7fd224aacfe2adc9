//! The guest's threads that were answered with ESTALE.
//!
//! Their kernel then looks the path up again, but once only. So the file that it finds is held, and
//! the open gets that version even if the host has replaced it again.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::nodes::NodeId;

const MAX_RETRIES: usize = 256;
const LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Retries(VecDeque<Retry>);

pub struct Retry {
    thread: i32,
    since: Instant,
    pub node: NodeId,
    pub held: Option<Arc<File>>,
}

impl Retries {
    pub fn expect(&mut self, thread: i32, node: NodeId) {
        self.take(thread);
        self.0.truncate(MAX_RETRIES - 1);
        self.0.push_front(Retry { thread, since: Instant::now(), node, held: None });
    }

    pub fn of(&mut self, thread: i32) -> Option<&mut Retry> {
        self.0.retain(|retry| retry.since.elapsed() < LIFETIME);
        self.0.iter_mut().find(|retry| retry.thread == thread)
    }

    pub fn take(&mut self, thread: i32) -> Option<Retry> {
        self.0.remove(self.0.iter().position(|retry| retry.thread == thread)?)
    }
}
