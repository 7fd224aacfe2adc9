//! PID 1 reaps every orphan, so it must also be the one to wait for the commands it starts.

use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};

type Watcher = Box<dyn Fn(WaitStatus) + Send>;

/// PID 1's child processes, with a callback for each one that it started itself.
#[derive(Default)]
pub struct Children {
    watchers: Mutex<HashMap<Pid, Watcher>>,
    spawned: Condvar,
}

impl Children {
    /// Starts the thread that reaps every child.
    pub fn start() -> Arc<Children> {
        let children = Arc::new(Children::default());
        let reaper = Arc::clone(&children);
        std::thread::spawn(move || {
            loop {
                reaper.reap();
            }
        });
        children
    }

    /// Starts a process. `watcher` is told of each stop, and of the exit.
    pub fn spawn(&self, command: &mut Command, watcher: Watcher) -> io::Result<Pid> {
        // The lock is held across the spawn. The child may exit before its watcher is registered, and a spawn
        // that fails must be left to reap its own child.
        let mut watchers = self.lock();
        let pid = Pid::from_child(&command.spawn()?);
        watchers.insert(pid, watcher);
        self.spawned.notify_one();
        Ok(pid)
    }

    /// Asks every process to end, then ends those that have not.
    pub fn end_all(&self, grace: Duration) {
        // Interactive shells ignore TERM and leave on HUP.
        for signals in [&[Signal::TERM, Signal::HUP, Signal::CONT][..], &[Signal::KILL]] {
            for signal in signals {
                // Signalling process group 1 is how rustix spells `kill(-1)`, which reaches every process.
                let _ = rustix::process::kill_process_group(Pid::INIT, *signal);
            }
            let deadline = Instant::now() + grace;
            while any_child() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }

    fn reap(&self) {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        // This call only blocks until a child has changed state. The call below finds out which, and reaps it.
        let _ = rustix::process::waitid(WaitId::All, peek);
        let mut watchers = self.lock();
        match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some((pid, status))) => {
                if let Some(watcher) = watchers.get(&pid) {
                    watcher(status);
                }
                if !status.stopped() {
                    watchers.remove(&pid);
                }
            }
            Err(Errno::CHILD) => drop(self.spawned.wait(watchers)),
            Ok(None) | Err(_) => {}
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Pid, Watcher>> {
        self.watchers.lock().expect("panics abort")
    }
}

fn any_child() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::All, peek).is_ok()
}

/// Whether the kernel has killed a process for memory since this was last asked.
pub fn has_killed_for_memory() -> bool {
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    let counters = std::fs::read_to_string("/proc/vmstat").unwrap_or_default();
    let kills = counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
    kills.is_some_and(|kills| KNOWN.swap(kills, Ordering::Relaxed) < kills)
}

/// The status as a shell reports it.
pub fn exit_status(status: WaitStatus) -> u8 {
    let signalled = status.terminating_signal().map(|signal| 128 + signal);
    status.exit_status().or(signalled).unwrap_or(1) as u8
}
