//! An egress policy on a Linux bridge, for nerdctl: an nftables table, and a resolver that opens it
//! for the addresses of allowed names. The verdicts are those of `brig-egress`.
//!
//! One process per sandbox keeps the table, and renews a heartbeat in it. Without that heartbeat
//! the table admits no new connection. This is a trust boundary: the process reads a guest's DNS.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod keeper;
mod namespace;
mod resolver;
mod table;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use brig_base::{Attempt, Context, Failure, Result, files};
use brig_egress::Filter;
use brig_unix::process;
use ipnet::Ipv4Net;
use rustix::process::{Pid, PidfdFlags, Signal};
use serde::{Deserialize, Serialize};

use crate::namespace::Namespace;

const KEEPER: &str = "__egress";
const BINDER: &str = "__egress-sockets";

/// Runs the helper that `role` names, if it names one.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    let run = match role {
        KEEPER => keeper::main,
        BINDER => namespace::send_sockets,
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

#[derive(Serialize, Deserialize)]
pub struct Bridge {
    pub name: String,
    pub address: Ipv4Addr,
    pub subnet: Ipv4Net,
}

#[derive(Serialize, Deserialize)]
struct Setup {
    table: String,
    bridge: Bridge,
    filter: Filter,
    namespace: Namespace,
    lock: PathBuf,
}

pub struct Firewall<'a> {
    context: &'a Context,
    sandbox: &'a str,
}

impl<'a> Firewall<'a> {
    pub fn new(context: &'a Context, sandbox: &'a str) -> Firewall<'a> {
        Firewall { context, sandbox }
    }

    pub fn probe(&self) -> Result<()> {
        Namespace::find(self.context)?.nft(&["list", "tables"], "").map(drop)
    }

    pub fn log(&self) -> PathBuf {
        self.path("log")
    }

    /// Returns once the rules are in force.
    pub fn start(&self, bridge: Bridge, filter: &Filter) -> Result<()> {
        self.stop()?;
        let (namespace, lock) = (Namespace::find(self.context)?, self.path("lock"));
        drop(files::lock(&lock, || {})?);
        let setup = Setup { table: self.table(), bridge, filter: filter.clone(), namespace, lock };
        let launch = || -> io::Result<bool> {
            let mut command = process::helper(KEEPER);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(self.log())?);
            let mut keeper = process::detach(&mut command).spawn()?;
            let text = serde_json::to_vec(&setup)?;
            keeper.stdin.take().into_iter().try_for_each(|mut stdin| stdin.write_all(&text))?;
            let said =
                keeper.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next());
            std::thread::spawn(move || keeper.wait());
            Ok(said.is_some())
        };
        if launch().or_cannot("start the egress resolver")? {
            return Ok(());
        }
        let said = fs::read_to_string(self.log()).unwrap_or_default();
        Err(said.lines().fold(Failure::general("the egress resolver did not start"), Failure::note))
    }

    pub fn is_running(&self) -> bool {
        File::open(self.path("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Only for a sandbox that is known to have stopped.
    pub fn stop(&self) -> Result<()> {
        let path = self.path("lock");
        let Ok(written) = fs::read_to_string(&path) else { return Ok(()) };
        // Opened first: if the lock is still held after that, this is still its holder.
        let keeper = written.trim().parse().ok().and_then(Pid::from_raw);
        let keeper =
            keeper.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(keeper) = keeper.filter(|_| self.is_running()) {
            let _ = rustix::process::pidfd_send_signal(keeper, Signal::KILL);
            drop(files::lock(&path, || {})?);
        }
        // A namespace that has gone took its table along, and one left behind admits nothing.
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
