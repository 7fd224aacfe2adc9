//! An egress policy on a Linux bridge, for nerdctl: an nftables table, and a resolver that opens it
//! for the addresses of allowed names. The verdicts are those of `brig-egress`.
//!
//! One process per sandbox keeps the table, and renews a heartbeat in it. Without that heartbeat
//! the table admits no new connection. This is a trust boundary: the process reads a guest's DNS.
//! `external` calls it.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod daemon;
mod namespace;
mod resolver;
mod setup;
mod table;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_egress::Filter;
use brig_unix::process;
use rustix::process::{Pid, PidfdFlags, Signal};

use crate::namespace::Namespace;
pub use crate::setup::Bridge;
use crate::setup::Setup;

const DAEMON_ROLE: &str = "__egress";

/// Runs the helper that `role` names, if it names one.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    let run = match role {
        DAEMON_ROLE => daemon::main,
        namespace::SOCKETS_ROLE => namespace::send_sockets,
        _ => return None,
    };
    Some(run().map_or_else(
        |failure| {
            eprintln!("{failure}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

/// Starts and stops the process that enforces one sandbox's policy.
pub struct Firewall<'a> {
    context: &'a Context,
    sandbox: &'a str,
}

impl<'a> Firewall<'a> {
    pub fn new(context: &'a Context, sandbox: &'a str) -> Firewall<'a> {
        Firewall { context, sandbox }
    }

    /// Fails unless `nft` is installed and works in the network namespace of the containers.
    pub fn probe(&self) -> Result<()> {
        Namespace::find(self.context)?.nft(&["list", "tables"], "").map(drop)
    }

    /// The path of the log that holds the refused names and the process's errors.
    pub fn log(&self) -> PathBuf {
        self.path("log")
    }

    /// Starts the process that enforces `filter` on `bridge`, and returns once the rules are in force.
    pub fn start(&self, bridge: Bridge, filter: &Filter) -> Result<()> {
        self.stop()?;
        let namespace = Namespace::find(self.context)?;
        let lock = self.path("lock");
        drop(files::lock(&lock, || {})?);
        let setup = Setup { table: self.table(), bridge, filter: filter.clone(), namespace, lock };
        let launch = || -> io::Result<bool> {
            let mut command = process::helper(DAEMON_ROLE);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(self.log())?);
            let mut daemon = process::detach(&mut command).spawn()?;
            let text = serde_json::to_vec(&setup)?;
            daemon.stdin.take().into_iter().try_for_each(|mut stdin| stdin.write_all(&text))?;
            let output =
                daemon.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next());
            std::thread::spawn(move || daemon.wait());
            Ok(output.is_some())
        };
        if launch().or_cannot("start the egress resolver")? {
            return Ok(());
        }
        let output = fs::read_to_string(self.log()).unwrap_or_default();
        Err(output
            .lines()
            .fold(Failure::general("the egress resolver did not start"), Failure::note))
    }

    pub fn is_running(&self) -> bool {
        File::open(self.path("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Removes the rules. The sandbox must be known to have stopped.
    pub fn stop(&self) -> Result<()> {
        let path = self.path("lock");
        let Ok(written) = fs::read_to_string(&path) else { return Ok(()) };
        // The pidfd is opened first. If the lock is still held after that, the pidfd is known to refer to the
        // lock's holder, and not to a process that reused its pid.
        let daemon = written.trim().parse().ok().and_then(Pid::from_raw);
        let daemon =
            daemon.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(daemon) = daemon.filter(|_| self.is_running()) {
            rustix::process::pidfd_send_signal(daemon, Signal::KILL)
                .or_log("end the firewall's process");
            drop(files::lock(&path, || {})?);
        }
        // A failure here is harmless. If the namespace has gone, its table went with it, and a table that stays
        // has no heartbeat, and so admits no new connection.
        let _ = Namespace::find(self.context)
            .and_then(|inside| inside.nft(&["-f", "-"], &table::removal(&self.table())));
        [self.log(), path]
            .iter()
            .try_for_each(|path| files::optional(fs::remove_file(path)).map(drop))
            .or_cannot("remove the egress resolver's files")
    }

    fn table(&self) -> String {
        format!("brig_egress_{}", self.sandbox)
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.context.dirs.gateway.join(format!("egress/{}.{extension}", self.sandbox))
    }
}
