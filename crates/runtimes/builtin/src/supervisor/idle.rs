//! Stops a sandbox that has had no command, no published port and no process for too long.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use brig_base::files;
use brig_protocol::{Input, Output};
use brig_state::record::{self, Record};

use super::event::Event;
use super::router::Router;
use crate::machine::Idle;

const MAX_PERIOD: Duration = Duration::from_secs(60);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Starts the thread that stops the sandbox when it is idle. Returns a sender for changing the limit.
pub fn watch(idle: Idle, router: Arc<Router>, events: Sender<Event>) -> Sender<Option<Duration>> {
    let (limits, received) = mpsc::channel();
    thread::spawn(move || {
        let lock = wait(idle, &router, &received)?;
        tracing::info!("it is idle, so it stops");
        // The lock is held until the process exits, so that a command that arrives meanwhile waits, and then
        // starts the sandbox again.
        std::mem::forget(lock);
        events.send(Event::Stop(None)).ok()
    });
    limits
}

/// Returns the sandbox's lock, once it is time to stop.
fn wait(mut idle: Idle, router: &Router, limits: &Receiver<Option<Duration>>) -> Option<File> {
    let mut last_use = Instant::now();
    loop {
        match limits.recv_timeout(idle.limit.map_or(MAX_PERIOD, |limit| MAX_PERIOD.min(limit / 10)))
        {
            Ok(limit) => (idle.limit, last_use) = (limit, Instant::now()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        let Some(limit) = idle.limit else { continue };
        if router.take_was_used() || !is_idle(&idle, router) {
            last_use = Instant::now();
        } else if last_use.elapsed() >= limit
            && let Some(lock) = files::try_lock(&idle.lock)
            && is_idle(&idle, router)
            && !router.take_was_used()
        {
            return Some(lock);
        }
    }
}

/// Whether the sandbox is unused. An unreadable record, or a guest that does not answer, counts as use.
fn is_idle(idle: &Idle, router: &Router) -> bool {
    let Some(record) = &idle.record else { return true };
    let record = record::FORMAT.read::<Record>(record);
    !files::is_locked(&idle.attached)
        && matches!(record, Ok(Some(record)) if record.ports().is_empty())
        && router.ask(Input::Idle, ANSWER_TIMEOUT) == Some(Output::Exited(0))
}
