//! `--docker`: listens on Docker's socket, and starts the root's own `dockerd` when it is first used.

pub mod runc;

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use brig_protocol::{HOST_CAS, INIT, NO_DOCKERD};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::children::{Children, exit_status};
use crate::disk::Disk;
use crate::launch;

/// The name under which this program becomes `dockerd`.
pub const ROLE: &str = "brig-dockerd";
const SOCKET: &str = "/run/docker.sock";
/// The path at which clients look for the socket.
const USUAL_SOCKET: &str = "/var/run/docker.sock";
const LOG: &str = "/var/log/docker.log";
/// How often `dockerd` is started before giving up. It waits only 15 seconds for its containerd, and a first
/// start under emulation can take longer.
const ATTEMPTS: usize = 3;
/// After a failed start, clients are refused until none has connected for this long. A client connects several
/// times in a row, and each attempt should get the same refusal.
const QUIET: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// Opens Docker's socket, and starts the thread that runs `dockerd` with `environment` when a client connects.
pub fn listen(
    disk: &Disk,
    environment: Vec<(String, String)>,
    children: &Arc<Children>,
) -> io::Result<()> {
    // overlay2 cannot keep its layers on an overlay.
    disk.bind("docker", 0o710, "/var/lib/docker")?;
    let listener = UnixListener::bind(SOCKET)?;
    fs::set_permissions(SOCKET, Permissions::from_mode(0o660))?;
    if !fs::exists(USUAL_SOCKET)? {
        fs::create_dir_all("/var/run")?;
        symlink(SOCKET, USUAL_SOCKET)?;
    }
    let children = Arc::clone(children);
    std::thread::spawn(move || {
        loop {
            is_wanted(&listener, None);
            if let Err(error) = run_engine(&listener, &environment, &children) {
                while is_wanted(&listener, Some(&QUIET)) {
                    // A client that has left needs no answer.
                    let _ = listener.accept().and_then(|(client, _)| refuse(&client, &error));
                }
            }
        }
    });
    Ok(())
}

fn is_wanted(listener: &UnixListener, timeout: Option<&Timespec>) -> bool {
    rustix::io::retry_on_intr(|| {
        rustix::event::poll(&mut [PollFd::new(listener, PollFlags::IN)], timeout)
    }) == Ok(1)
}

/// Runs `dockerd` on `listener`, and returns when it has ended.
fn run_engine(
    listener: &UnixListener,
    environment: &[(String, String)],
    children: &Children,
) -> io::Result<()> {
    let mut path = environment
        .iter()
        .rfind(|(name, _)| name == "PATH")
        .map(|(_, path)| path.clone())
        .unwrap_or_default();
    let dockerd = launch::on_path(path.as_ref(), "/".as_ref(), "dockerd".as_ref())
        .ok_or(io::Error::other(NO_DOCKERD))?;
    if Path::new(HOST_CAS).exists() {
        path = format!("{}:{path}", runc::install()?);
    }
    if let Some(gid) = group_id("docker") {
        std::os::unix::fs::chown(SOCKET, None, Some(gid))?;
    }
    fs::create_dir_all("/var/log")?;
    for _ in 0..ATTEMPTS {
        let log = File::create(LOG)?;
        let (ended, status) = mpsc::channel();
        let mut command = Command::new(INIT);
        command
            .arg0(ROLE)
            .arg(&dockerd)
            .env_clear()
            .envs(environment.iter().cloned())
            .env("PATH", &path);
        command
            .stdin(OwnedFd::from(listener.try_clone()?))
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        // Sending the status fails only if this thread no longer waits for it.
        children.spawn(&mut command, Box::new(move |status| _ = ended.send(status)))?;
        if status.iter().find(|status| !status.stopped()).map(exit_status) == Some(0) {
            return Ok(());
        }
    }
    let log = String::from_utf8_lossy(&fs::read(LOG)?).into_owned();
    Err(io::Error::other(format!(
        "dockerd did not start (see {LOG}): {}",
        log.trim_end().lines().last().unwrap_or_default()
    )))
}

fn group_id(name: &str) -> Option<u32> {
    let groups = fs::read_to_string("/etc/group").ok()?;
    groups.lines().find_map(|line| {
        line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1)?.parse().ok()
    })
}

/// Answers as the engine would, so that the client prints the cause.
fn refuse(mut client: &UnixStream, cause: &io::Error) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    BufReader::new(client).lines().map_while(Result::ok).find(String::is_empty);
    let body = serde_json::json!({"message": cause.to_string()}).to_string();
    let head =
        "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json";
    client.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
}

/// Becomes `dockerd`, and hands it the socket on stdin as systemd would.
pub fn main(dockerd: &std::ffi::OsStr) -> io::Result<()> {
    // The duplicate gets the lowest free descriptor, 3, and stays open across the exec.
    let _socket = rustix::io::dup(io::stdin().as_fd())?;
    let mut command = Command::new(dockerd);
    command.args(["--host", "fd://"]).stdin(File::open("/dev/null")?);
    Err(command.env("LISTEN_PID", std::process::id().to_string()).env("LISTEN_FDS", "1").exec())
}
