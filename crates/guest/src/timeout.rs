//! `--timeout`: ends a command's whole process tree. A cgroup holds it, since a process can leave
//! its session and its parent.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use brig_protocol::ChannelId;
use rustix::process::{Pid, Signal};

const GRACE: Duration = Duration::from_secs(5);
const PROCESSES: &str = "cgroup.procs";

/// The time limit of one command. It keeps running when dropped, so that a command whose client has left still
/// ends in time.
pub struct Timer {
    cancel: Sender<()>,
    thread: JoinHandle<bool>,
}

impl Timer {
    /// Starts the timer, and has `process` join a new cgroup. Call this before `process` is spawned.
    pub fn start(id: ChannelId, limit: Duration, process: &mut Command) -> io::Result<Timer> {
        let group = PathBuf::from(format!("/sys/fs/cgroup/brig-{id}"));
        fs::create_dir(&group)?;
        let members = File::options().write(true).open(group.join(PROCESSES))?;
        // SAFETY: the closure makes one system call.
        unsafe { process.pre_exec(move || (&members).write_all(b"0")) };
        let (cancel, cancelled) = mpsc::channel();
        let kept_open = cancel.clone();
        let thread = thread::Builder::new().spawn(move || {
            let is_due = cancelled.recv_timeout(limit).is_err();
            drop(kept_open);
            if is_due {
                end_all(&group);
            }
            // The cgroup cannot be removed while a process that the command left behind is in it.
            let _ = fs::remove_dir(&group);
            is_due
        })?;
        Ok(Timer { cancel, thread })
    }

    /// Cancels the timer, and returns whether the time had run out. If it had, this first waits for the whole
    /// process tree to be ended.
    pub fn stop(self) -> bool {
        // Sending fails if the timer's thread has already finished.
        let _ = self.cancel.send(());
        self.thread.join().unwrap_or(false)
    }
}

fn end_all(group: &Path) {
    let members = || -> Vec<Pid> {
        let listed = fs::read_to_string(group.join(PROCESSES)).unwrap_or_default();
        listed.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    };
    // A signal fails for a process that has just ended.
    let send = |signal: Signal| {
        members().into_iter().for_each(|pid| _ = rustix::process::kill_process(pid, signal))
    };
    let wait = |limit: Duration, each_time: &dyn Fn()| {
        let began = Instant::now();
        while !members().is_empty() && began.elapsed() < limit {
            each_time();
            thread::sleep(Duration::from_millis(20));
        }
    };
    send(Signal::TERM);
    send(Signal::CONT);
    wait(GRACE, &|| ());
    // Interactive shells ignore TERM, and save their history on HUP.
    send(Signal::HUP);
    wait(GRACE / 5, &|| ());
    wait(GRACE, &|| send(Signal::KILL));
}
