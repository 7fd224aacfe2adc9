//! A client of QEMU's monitor, which speaks the QEMU Machine Protocol (QMP).

use std::io::{self, BufRead, BufReader, Read};

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use brig_base::ResultExt;
use brig_unix::descriptors;
use serde_json::{Value, json};

const MAX_LINE: u64 = 1 << 20;
const RETRY: Duration = Duration::from_secs(1);

/// The id of the command that freezes the guest.
const FREEZE: &str = "freeze";
const FREEZE_TIMEOUT: Duration = Duration::from_secs(50);

/// Tracks why the guest is paused: it waits for room on a full disk, or it is frozen, as for a checkpoint.
#[derive(Clone, Default)]
pub struct Pause {
    stage: Arc<Mutex<Stage>>,
    /// The monitor's socket, for writing, and where the reply to [`FREEZE`] arrives.
    line: Arc<Mutex<Option<Line>>>,
    is_frozen: Arc<AtomicBool>,
}

type Line = (UnixStream, Receiver<()>);

/// Keeps the guest frozen. The guest resumes when this is dropped.
pub struct Frozen<'a> {
    pause: &'a Pause,
    line: MutexGuard<'a, Option<Line>>,
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.pause.is_frozen.store(false, Ordering::SeqCst);
        if let Some((socket, _)) = &*self.line {
            descriptors::send(socket, json!({"execute": "cont"}).to_string().as_bytes(), &[])
                .or_log("thaw the guest");
        }
    }
}

/// Where the guest stands in waiting for room on a full disk.
#[derive(Default)]
enum Stage {
    #[default]
    Never,
    Stopped,
    /// The guest was resumed at this time. A write that fails again pauses it at once, so a guest that has run
    /// for [`RETRY`] since then has found room.
    Retried(Instant),
}

impl Pause {
    /// Returns when the guest's processors have stopped, and all its writes have reached the disk's file.
    pub fn freeze(&self) -> io::Result<Frozen<'_>> {
        let frozen =
            Frozen { pause: self, line: self.line.lock().unwrap_or_else(PoisonError::into_inner) };
        let (socket, replies) = frozen.line.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        replies.try_iter().for_each(drop);
        self.is_frozen.store(true, Ordering::SeqCst);
        descriptors::send(
            socket,
            json!({"execute": "stop", "id": FREEZE}).to_string().as_bytes(),
            &[],
        )?;
        replies.recv_timeout(FREEZE_TIMEOUT).map_err(|_| io::Error::other("QEMU did not stop"))?;
        Ok(frozen)
    }

    /// Whether the guest waits for room on a full disk.
    pub fn holds(&self) -> bool {
        self.stage.lock().is_ok_and(|stage| match *stage {
            Stage::Never => false,
            Stage::Stopped => true,
            Stage::Retried(then) => then.elapsed() < RETRY,
        })
    }

    fn enter(&self, next: Stage) {
        *self.stage.lock().unwrap_or_else(PoisonError::into_inner) = next;
    }
}

/// A connection to QEMU's monitor.
pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    /// Waits for QEMU's greeting and enters command mode. `timeout` limits each read.
    pub fn open(stream: UnixStream, timeout: Duration) -> io::Result<Monitor> {
        stream.set_read_timeout(Some(timeout))?;
        let mut monitor = Monitor(BufReader::new(stream));
        monitor.wait_for(|message| message.get("QMP").is_some())?;
        monitor.run("qmp_capabilities", json!({})).map(|()| monitor)
    }

    /// Runs a QMP command, and waits until it has succeeded or failed.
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
        let mut replied = false;
        let mut completed = false;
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
        let (replied, replies) = mpsc::channel();
        *pause.line.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((self.0.get_ref().try_clone()?, replies));
        loop {
            self.wait_for(|message| {
                (message["id"] == FREEZE).then(|| replied.send(()));
                message["event"] == "STOP" && !pause.is_frozen.load(Ordering::SeqCst)
            })?;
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
