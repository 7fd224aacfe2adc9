//! The command line's side of a supervisor: starting it, and the requests that it takes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use brig_base::{Attempt, Failure, Notice, Result, text};
use brig_gateway::Change;
use brig_protocol::{
    Input, MAX_GUEST_FRAME, MAX_HOST_FRAME, Output, Stream, read_frame, write_frame,
};
use brig_unix::process::{detach, helper};
use rustix::process::{PidfdFlags, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::machine::Machine;
use crate::supervisor::HALT_TIMEOUT;
use crate::{CONSOLE_LOG, GATEWAY_LOG, network, process, qemu};

pub const SOCKET: &str = "control.sock";

const CONSOLE_LINES: usize = 15;
const CAPTURE_STALL: Duration = Duration::from_secs(300);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// The first frame of a connection. `Stop` and `Ping` keep their places and meanings for good, so
/// that any brig can end a sandbox that another started.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The connection closes when the sandbox has ended.
    Stop,
    /// Answered with the protocol's version.
    Ping,
    /// Answered with a `Result<(), String>`.
    Network(Vec<Change>),
    /// Followed by one session's `Input`, and answered with its `Output`.
    Session,
    /// Answered as `Network` is.
    Grant(Vec<brig_proxy::Grant>),
    /// Answered when it is done.
    Tidy(brig_overlay::tidy::Discards),
    /// Answered with a `bool`. A supervisor that does not know it closes the connection.
    IsPaused,
}

/// Reaches a socket through its open directory, as a socket's path holds only 107 bytes.
pub fn at_short_path<T>(
    directory: &Path,
    name: &str,
    action: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(directory)?;
    action(format!("{}/{name}", brig_unix::descriptors::path_of(&directory)))
}

pub fn has_stopped() -> Failure {
    Failure::general("the sandbox has stopped").action("run the command again")
}

pub struct Client {
    directory: PathBuf,
}

impl Client {
    pub fn new(directory: PathBuf) -> Client {
        Client { directory }
    }

    /// A socket that a killed supervisor left behind refuses connections, so this tells the truth.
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

    pub fn open(&self, request: &Request) -> Result<UnixStream> {
        let stream = self.connect()?.ok_or_else(has_stopped)?;
        write_frame(&stream, request).or_cannot("reach the sandbox")?;
        Ok(stream)
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.ask_within(request, REPLY_TIMEOUT)
    }

    fn ask_within<T: DeserializeOwned>(&self, request: &Request, patience: Duration) -> Result<T> {
        let stream = self.open(request)?;
        let reply = stream
            .set_read_timeout(Some(patience))
            .and_then(|()| read_frame(&stream, MAX_HOST_FRAME));
        reply.or_cannot("get an answer from the sandbox")
    }

    /// A guest waits from its first write that does not fit until there is room again.
    pub fn lack_of_room(&self) -> Option<Notice> {
        // Briefly, since `stop` asks too, and the supervisor may have hung.
        self.ask_within::<bool>(&Request::IsPaused, Duration::from_secs(1))
            .ok()
            .filter(|is_paused| *is_paused)?;
        let text = format!(
            "the disk that holds {} is full, so the sandbox is waiting",
            self.directory.display()
        );
        Some(Notice::new(text).action("free some space there; it then goes on by itself"))
    }

    pub fn ping(&self) -> Option<u32> {
        self.ask(&Request::Ping).ok()
    }

    /// The supervisor outlives a guest that has halted or hung, so this asks the guest itself.
    pub fn guest_answers(&self, patience: Duration) -> Result<bool> {
        let stream = self.open(&Request::Session)?;
        let answer = stream
            .set_read_timeout(Some(patience))
            .and_then(|()| write_frame(&stream, &Input::Ping))
            .and_then(|()| read_frame::<Output>(&stream, MAX_GUEST_FRAME));
        Ok(answer.is_ok())
    }

    /// Writes the stdout of the session that `first` begins.
    pub fn capture(&self, first: &Input, to: &mut dyn Write, what: &str) -> Result<()> {
        self.capture_within(first, to, what, CAPTURE_STALL)
    }

    /// Gives up on a guest that is silent for `patience`.
    pub fn capture_within(
        &self,
        first: &Input,
        to: &mut dyn Write,
        what: &str,
        patience: Duration,
    ) -> Result<()> {
        let stream = self.open(&Request::Session)?;
        let mut receive = || -> io::Result<()> {
            stream.set_read_timeout(Some(patience))?;
            stream.set_write_timeout(Some(patience))?;
            write_frame(&stream, first)?;
            let mut said = String::new();
            loop {
                match read_frame(&stream, MAX_GUEST_FRAME)? {
                    Output::Data(Stream::Stdout, bytes) => to.write_all(&bytes)?,
                    Output::Data(_, bytes) => said = String::from_utf8_lossy(&bytes).into_owned(),
                    Output::Exited(0) => return Ok(()),
                    Output::Failed { cause, .. } => return Err(io::Error::other(cause)),
                    _ => return Err(io::Error::other(said)),
                }
                write_frame(&stream, &Input::OutputTaken)?;
            }
        };
        let silent =
            || io::Error::other(format!("it has not answered in {} s", patience.as_secs()));
        let is_silence = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        receive().map_err(|error| if is_silence(&error) { silent() } else { error }).or_cannot(what)
    }

    /// Only a port that cannot be opened makes the gateway refuse.
    pub fn change_network(&self, changes: Vec<Change>) -> Result<()> {
        self.ask::<Result<(), String>>(&Request::Network(changes))?.map_err(network::unpublishable)
    }

    pub fn grant(&self, grants: Vec<brig_proxy::Grant>) -> Result<()> {
        self.ask::<Result<(), String>>(&Request::Grant(grants))?
            .or_cannot("give the sandbox its credentials")
    }

    /// Does not wait, since the gateway may have hung.
    pub fn post(&self, change: Change) -> Result<()> {
        self.open(&Request::Network(vec![change])).map(drop)
    }

    pub fn stop(&self) -> Result<()> {
        let Some(mut stream) = self.connect()? else { return Ok(()) };
        let mut stop = || -> io::Result<()> {
            // Taken first: if the connection is still open later, this is still that process.
            let supervisor = rustix::net::sockopt::socket_peercred(&stream)?.pid;
            let supervisor = rustix::process::pidfd_open(supervisor, PidfdFlags::empty());
            stream.set_read_timeout(Some(HALT_TIMEOUT * 2))?;
            let _ = write_frame(&stream, &Request::Stop);
            if stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                rustix::process::pidfd_send_signal(supervisor?, Signal::KILL)?;
                let _ = stream.read(&mut [0]);
            }
            Ok(())
        };
        stop().or_cannot("stop the sandbox")
    }

    /// If this process ends first, the supervisor sees its socket close and gives the boot up.
    pub fn launch(&self, machine: &Machine) -> Result<()> {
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
            let outcome = read_frame(&ours, MAX_HOST_FRAME)
                .unwrap_or_else(|_| Err("its supervisor was killed".to_owned()));
            if outcome.is_err() {
                supervisor.wait()?;
            } else {
                // brigd outlives it, and would gather zombies.
                std::thread::spawn(move || supervisor.wait());
            }
            Ok(outcome)
        };
        let Err(cause) = start().or_cannot("start the sandbox's supervisor")? else {
            return Ok(());
        };
        // Asked only now, as it costs a process.
        qemu::version(&machine.qemu)?;
        Err(self.with_console(Failure::general(format!(
            "the sandbox did not boot: {}",
            text::printable(&cause)
        ))))
    }

    pub fn with_console(&self, failure: Failure) -> Failure {
        let log = std::fs::read(self.directory.join(CONSOLE_LOG)).unwrap_or_default();
        let log = text::printable(&String::from_utf8_lossy(&log));
        let network = std::fs::read_to_string(self.directory.join(GATEWAY_LOG)).unwrap_or_default();
        let last_words = network
            .lines()
            .filter(|line| line.starts_with("gateway: ") || line.starts_with("proxy: "));
        let failure = last_words.fold(failure, Failure::note);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_has_the_helpers_last_words_and_the_cause_of_a_panic() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
        write(GATEWAY_LOG, "refused a.test\ngateway: cannot mount /run\n");
        write(CONSOLE_LOG, "\x1b[2Jcause\n\nKernel panic\nregisters\n");
        let said = Client::new(directory.path().into()).with_console(Failure::general("no boot"));
        assert_eq!(
            said.notice.to_string(),
            "no boot\n↳ gateway: cannot mount /run\n↳ the end of its console:\n↳   cause\n↳   Kernel panic"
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
