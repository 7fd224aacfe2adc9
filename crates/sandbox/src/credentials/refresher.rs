//! Keeps a running sandbox's imported, proxied logins from expiring.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use brig_base::{Context, Result, ResultExt};
use brig_config::profile::{FileSpec, Proxying};
use brig_plan::Plan;
use brig_secrets::Vault;
use brig_state::record::{self, Record};

use super::imported::{RETRY_MS, now};
use super::ledger::{self, Ledger, Trigger};

/// How often the wall clock is checked. It is polled, since a timer would stand still while the host sleeps.
const TICK: Duration = Duration::from_secs(1);

/// A thread that refreshes a sandbox's imported logins when they are due. Dropping it waits for a refresh
/// that has begun, since exiting before the new token is stored would lose the login.
pub struct Refresher(Option<(Sender<()>, JoinHandle<()>)>);

impl Refresher {
    /// Starts the thread. Returns `None` if the plan has no proxied login to refresh.
    pub(crate) fn start(context: &Context, plan: &Plan) -> Option<Refresher> {
        let is_refreshed =
            |file: &FileSpec| file.proxy.as_ref().is_some_and(|proxy| proxy.refresh.is_some());
        if plan.proxying == Proxying::Never || !plan.profile.files.iter().any(is_refreshed) {
            return None;
        }
        // A warning now would land in the middle of the agent's screen.
        let context = context.without_warnings();
        let sandbox = plan.sandbox.clone();
        let (stop, stopped) = mpsc::channel();
        Some(Refresher(Some((stop, thread::spawn(move || run(&context, &sandbox, &stopped))))))
    }
}

impl Drop for Refresher {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            thread.join().map_err(|_| "it panicked").or_log("refresh the logins");
        }
    }
}

fn run(context: &Context, sandbox: &str, stopped: &Receiver<()>) {
    let mut pause = TICK;
    while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        pause = TICK;
        for secret in Ledger::due_logins(context, sandbox, now()) {
            if refresh(context, sandbox, &secret).or_log("refresh a login").is_none() {
                pause = Duration::from_millis(RETRY_MS as u64);
            }
        }
    }
}

fn refresh(context: &Context, sandbox: &str, secret: &str) -> Result<()> {
    // If another command holds the sandbox's lock, the next tick tries again.
    let Some(_lock) = record::try_lock(context, sandbox) else { return Ok(()) };
    let Some(record) = Record::load(context, sandbox)? else { return Ok(()) };
    ledger::with_recipient(context, &Vault::new(context), &record, |recipient| {
        recipient.refresh(Trigger::Secret(secret)).map(drop)
    })
}
