//! The command line's side of a supervisor: starting it, and the requests that it takes.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use brig_base::failure::Reason;
use brig_base::progress::{Progress, TICK};
use brig_base::{Failure, Notice, Result, ResultExt, text};
use brig_gateway::Change;
use brig_protocol::{Input, MAX_GUEST_FRAME, MAX_HOST_FRAME, Output, read_frame, write_frame};
use brig_unix::process::{detach, helper};
use brig_unix::sockets::at_short_path;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{PidfdFlags, Signal};
use serde::de::DeserializeOwned;

use crate::booted::Booted;
use crate::logs::{CONSOLE_LOG, SUPERVISOR_LOG};
use crate::machine::Machine;
use crate::request::{HALT_TIMEOUT, Request, SOCKET};
use crate::{network, process, qemu};

const CONSOLE_LINES: usize = 15;
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// The failure of any request to a sandbox that is not running.
pub fn stopped() -> Failure {
    Failure::general("the sandbox has stopped")
        .action("run the command again")
        .because(Reason::Stopped)
}

/// The failure of any request to a sandbox that runs another protocol.
pub fn other_protocol() -> Failure {
    Failure::general("another version of brig started the sandbox")
        .action("stop it with `brig stop`, and try again")
        .because(Reason::OtherProtocol)
}

/// Talks to one sandbox's supervisor, through the socket in `directory`. Each request has its own connection.
pub struct Client {
    directory: PathBuf,
}

impl Client {
    pub fn new(directory: PathBuf) -> Client {
        Client { directory }
    }

    /// Whether the supervisor is alive. A socket that a killed one left behind refuses connections.
    pub fn is_listening(&self) -> Result<bool> {
        Ok(self.connect()?.is_some())
    }

    fn connect(&self) -> Result<Option<UnixStream>> {
        match at_short_path(&self.directory, SOCKET, UnixStream::connect) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            other => other
                .map(Some)
                .or_cannot(format_args!("reach the sandbox in {}", self.directory.display())),
        }
    }

    /// Connects to the supervisor and sends `request`. Returns the connection, on which any answer arrives.
    pub fn open(&self, request: &Request) -> Result<UnixStream> {
        let stream = self.connect()?.ok_or_else(stopped)?;
        if Booted::is_foreign(&self.directory) {
            return Err(other_protocol());
        }
        write_frame(&stream, request).or_cannot("reach the sandbox")?;
        Ok(stream)
    }

    /// Sends `request`, and waits for its one answer.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.ask_within(request, REPLY_TIMEOUT)
    }

    fn ask_within<T: DeserializeOwned>(&self, request: &Request, timeout: Duration) -> Result<T> {
        let stream = self.open(request)?;
        let reply = stream
            .set_read_timeout(Some(timeout))
            .and_then(|()| read_frame(&stream, MAX_HOST_FRAME));
        reply.or_cannot("get an answer from the sandbox")
    }

    /// Returns a notice if the guest is paused because the host's disk is full. It is paused from the first
    /// write that does not fit until there is room.
    pub fn full_disk_notice(&self) -> Option<Notice> {
        // The timeout is short, since `stop` asks this too, and the supervisor may have hung.
        self.ask_within::<bool>(&Request::IsPaused, Duration::from_secs(1))
            .ok()
            .filter(|is_paused| *is_paused)?;
        let text = format!(
            "the disk that holds {} is full, so the sandbox is waiting",
            self.directory.display()
        );
        Some(Notice::new(text).action("free some space there; it then goes on by itself"))
    }

    /// Returns the supervisor's protocol version, or `None` if it does not answer or the guest is halting.
    pub fn ping(&self) -> Option<u32> {
        self.ask(&Request::Ping).ok()
    }

    /// Pings the guest itself, since the supervisor outlives one that has halted or hung.
    pub fn guest_answers(&self, timeout: Duration) -> Result<bool> {
        let stream = self.open(&Request::Channel)?;
        let answer = stream
            .set_read_timeout(Some(timeout))
            .and_then(|()| write_frame(&stream, &Input::Ping))
            .and_then(|()| read_frame::<Output>(&stream, MAX_GUEST_FRAME));
        Ok(answer.is_ok())
    }

    /// Puts the changes in force. Only a port that cannot be opened makes the gateway refuse.
    pub fn change_network(&self, changes: Vec<Change>) -> Result<()> {
        self.ask::<Result<(), String>>(&Request::Network(changes))?.map_err(network::unpublishable)
    }

    /// Makes a request that is answered with a `Result<T, String>`.
    pub fn change<T: DeserializeOwned>(&self, request: &Request, what: &str) -> Result<T> {
        self.ask::<Result<T, String>>(request)?.or_cannot(what)
    }

    /// Has the guest sync its files, and pauses it. It stays paused until the returned connection is closed.
    pub fn freeze(&self) -> Result<UnixStream> {
        self.full_disk_notice().map_or(Ok(()), |notice| Err(Failure::from(notice)))?;
        let stream = self.open(&Request::Freeze)?;
        let reply = stream
            .set_read_timeout(Some(2 * REPLY_TIMEOUT))
            .and_then(|()| read_frame(&stream, MAX_HOST_FRAME));
        let reply: Result<(), String> = reply.unwrap_or(Err("it has hung".into()));
        reply
            .or_cannot("freeze the sandbox")
            .map(|()| stream)
            .map_err(|failure| failure.action("stop it, and try again"))
    }

    /// Sends a change without waiting for it, since the gateway may have hung.
    pub fn post(&self, change: Change) -> Result<()> {
        self.open(&Request::Network(vec![change])).map(drop)
    }

    /// Halts the sandbox if it runs, and waits for the supervisor to end. A supervisor that takes too long is killed.
    pub fn stop(&self) -> Result<()> {
        let Some(mut stream) = self.connect()? else { return Ok(()) };
        let mut stop = || -> io::Result<()> {
            // The pidfd is opened first. If the connection is still open later, the pidfd is known to refer to
            // the supervisor, and not to a process that reused its pid.
            let supervisor = rustix::net::sockopt::socket_peercred(&stream)?.pid;
            let supervisor = rustix::process::pidfd_open(supervisor, PidfdFlags::empty());
            stream.set_read_timeout(Some(HALT_TIMEOUT * 2))?;
            // A supervisor that is ending already has closed the connection, as the read shows.
            let _ = write_frame(&stream, &Request::Stop);
            if stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                rustix::process::pidfd_send_signal(
                    supervisor.as_ref().map_err(|error| *error)?,
                    Signal::KILL,
                )?;
            }
            // Wait for the process to end, since its socket may still accept for a moment after this connection closes.
            if let Ok(supervisor) = &supervisor {
                let mut ended = [PollFd::new(supervisor, PollFlags::IN)];
                let timeout = HALT_TIMEOUT.try_into().ok();
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, timeout.as_ref()))?;
            }
            Ok(())
        };
        stop().or_cannot("stop the sandbox")
    }

    /// Starts a supervisor, and waits for the boot. If this process ends first, the supervisor sees
    /// its socket close and gives up.
    #[tracing::instrument(name = "boot", level = "debug", skip_all)]
    pub fn launch(&self, machine: &Machine, progress: &dyn Progress) -> Result<()> {
        progress.check_cancelled()?;
        let start = || -> io::Result<Result<(), String>> {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = helper(process::SUPERVISOR);
            command
                .arg(&machine.boot.hostname)
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            let mut supervisor = detach(&mut command).spawn()?;
            drop(command);
            write_frame(&ours, machine)?;
            let tick = TICK.try_into().ok();
            while rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut [PollFd::new(&ours, PollFlags::IN)], tick.as_ref())
            })? == 0
            {
                if progress.is_cancelled() {
                    ours.shutdown(std::net::Shutdown::Both)?;
                }
            }
            let outcome = read_frame(&ours, MAX_HOST_FRAME)
                .unwrap_or_else(|_| Err("its supervisor was killed".to_owned()));
            if outcome.is_err() {
                supervisor.wait()?;
            } else {
                // The supervisor must be reaped, or a long-lived caller such as brigd would gather zombies.
                std::thread::spawn(move || supervisor.wait());
            }
            Ok(outcome)
        };
        let Err(cause) = start().or_cannot("start the sandbox's supervisor")? else {
            return Ok(());
        };
        progress.check_cancelled()?;
        // QEMU's version is checked only after a failed boot, since the check costs a process.
        qemu::version(&machine.qemu)?;
        Err(self.with_console(Failure::general(format!(
            "the sandbox did not boot: {}",
            text::printable(&cause)
        ))))
    }

    /// Adds to `failure` the errors that the last boot logged, and the end of the guest's console.
    pub fn with_console(&self, failure: Failure) -> Failure {
        let log = std::fs::read(self.directory.join(CONSOLE_LOG)).unwrap_or_default();
        let log = text::printable(&String::from_utf8_lossy(&log));
        let supervisor =
            std::fs::read_to_string(self.directory.join(SUPERVISOR_LOG)).unwrap_or_default();
        let failure =
            errors_of_last_boot(&supervisor).take(CONSOLE_LINES).fold(failure, Failure::note);
        let mut lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        // A panic's cause comes before its register dump.
        let panic = lines.iter().position(|line| line.contains("Kernel panic"));
        lines.truncate(panic.map_or(lines.len(), |at| at + 1));
        let tail = &lines[lines.len().saturating_sub(CONSOLE_LINES)..];
        let failure = failure.note(if tail.is_empty() {
            "its console is empty"
        } else {
            "the end of its console:"
        });
        tail.iter().fold(failure, |failure, line| {
            failure.note(format!("  {}", line.chars().take(300).collect::<String>()))
        })
    }
}

/// What the helpers logged as errors, and what QEMU printed, which has no level.
fn errors_of_last_boot(log: &str) -> impl Iterator<Item = &str> {
    let last_boot = log.rsplit(": booting ").next().unwrap_or_default();
    last_boot.lines().skip(1).filter_map(|line| match line.split_whitespace().nth(1) {
        Some("ERROR") => line.split_once(": ").map(|(_, message)| message),
        Some("WARN" | "INFO" | "DEBUG" | "TRACE") => None,
        _ => Some(line),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_has_the_helpers_errors_and_the_cause_of_a_panic() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
        let boot = "T  INFO a: booting mem=1\nT  INFO a: started QEMU\n";
        let log = format!(
            "{boot}T ERROR b: older\n{boot}T ERROR b: gateway: cannot mount /run\nqemu: no\n"
        );
        write(SUPERVISOR_LOG, log.as_str());
        write(CONSOLE_LOG, "\x1b[2Jcause\n\nKernel panic\nregisters\n");
        let output = Client::new(directory.path().into()).with_console(Failure::general("no boot"));
        assert_eq!(
            output.notice.to_string(),
            "no boot\n↳ gateway: cannot mount /run\n↳ qemu: no\n↳ the end of its console:\n↳   cause\n↳   Kernel panic"
        );
    }

    #[test]
    fn stop_and_ping_are_what_every_earlier_supervisor_reads() {
        for (request, bytes) in [(Request::Stop, [1, 0, 0, 0, 0]), (Request::Ping, [1, 0, 0, 0, 1])]
        {
            let mut frame = Vec::new();
            write_frame(&mut frame, &request).unwrap();
            assert_eq!(frame, bytes);
        }
    }
}
