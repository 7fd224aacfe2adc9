//! QEMU's monitor.

use std::io::{self, BufRead, BufReader, Read};

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use brig_unix::descriptors;
use serde_json::{Value, json};

const MAX_LINE: u64 = 1 << 20;
const RETRY: Duration = Duration::from_secs(1);

/// Whether the guest waits for room on a full disk.
#[derive(Clone, Default)]
pub struct Pause(Arc<Mutex<Stage>>);

#[derive(Default)]
enum Stage {
    #[default]
    Never,
    Stopped,
    /// A retry that fails stops the guest anew, so one that has lasted has worked.
    Retried(Instant),
}

impl Pause {
    pub fn holds(&self) -> bool {
        self.0.lock().is_ok_and(|stage| match *stage {
            Stage::Never => false,
            Stage::Stopped => true,
            Stage::Retried(then) => then.elapsed() < RETRY,
        })
    }

    fn enter(&self, next: Stage) {
        *self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner) = next;
    }
}

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn open(stream: UnixStream, timeout: Duration) -> io::Result<Monitor> {
        stream.set_read_timeout(Some(timeout))?;
        let mut monitor = Monitor(BufReader::new(stream));
        monitor.wait_for(|message| message.get("QMP").is_some())?;
        monitor.run("qmp_capabilities", json!({})).map(|()| monitor)
    }

    pub fn run(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.send(command, arguments, &[])?;
        self.wait_for(|message| message.get("return").is_some())
    }

    /// Runs `migrate` or `migrate-incoming` on `channel`, for all of the machine but its memory.
    pub fn migrate(&mut self, command: &str, channel: impl AsFd) -> io::Result<()> {
        let on =
            ["events", "x-ignore-shared"].map(|name| json!({"capability": name, "state": true}));
        self.run("migrate-set-capabilities", json!({"capabilities": on}))?;
        self.send("getfd", json!({"fdname": "state"}), &[channel.as_fd()])?;
        self.wait_for(|message| message.get("return").is_some())?;
        drop(channel);
        // The event may come before the reply, so both are waited for.
        self.send(command, json!({"uri": "fd:state"}), &[])?;
        let (mut replied, mut completed) = (false, false);
        self.wait_for(|message| {
            replied |= message.get("return").is_some();
            completed |= message["data"]["status"] == "completed";
            replied && completed
        })
    }

    /// QEMU pauses a guest whose write finds the host's disk full, and keeps that write. This has it
    /// try again until there is room, and returns when QEMU has ended.
    pub fn retry_when_paused(mut self, pause: &Pause, on_pause: impl Fn()) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(None)?;
        loop {
            self.wait_for(|message| message["event"] == "STOP")?;
            if !pause.holds() {
                on_pause();
            }
            pause.enter(Stage::Stopped);
            std::thread::sleep(RETRY);
            self.send("cont", json!({}), &[])?;
            self.wait_for(|message| message["event"] == "RESUME")?;
            pause.enter(Stage::Retried(Instant::now()));
        }
    }

    fn send(
        &mut self,
        command: &str,
        arguments: Value,
        passed: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let line = json!({"execute": command, "arguments": arguments}).to_string();
        descriptors::send(self.0.get_ref(), line.as_bytes(), passed)
    }

    fn wait_for(&mut self, mut is_awaited: impl FnMut(&Value) -> bool) -> io::Result<()> {
        loop {
            let mut line = String::new();
            self.0.by_ref().take(MAX_LINE).read_line(&mut line)?;
            let message: Value =
                serde_json::from_str(&line).map_err(|_| io::Error::other("QEMU ended"))?;
            if message.get("error").is_some() || message["data"]["status"] == "failed" {
                return Err(io::Error::other(format!("QEMU said {}", line.trim())));
            } else if is_awaited(&message) {
                return Ok(());
            }
        }
    }
}
