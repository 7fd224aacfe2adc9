//! What the tree and the slow work for dependency directories share: the orders for PID 1, the snapshots that are
//! served, and the watch on the host's installs.

mod installs;
mod orders;
mod watch;

use std::io::{self, Result};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use brig_base::sync::locked;
use brig_dependencies::snapshot::{Descriptors, Listing, QUIET, Scan};
use brig_dependencies::table::Entry;
use brig_protocol::dependencies::{Mounting as Mount, Order, Task};
use brig_versions::version::Stamp;

pub use self::installs::{Installs, ROOT as INSTALLS_ROOT, names as installed_names};
use self::orders::Orders;
use self::watch::InstallWatch;
pub use self::watch::Key;
use crate::hiding::Hiding;
use crate::quota::Quota;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// The ticket, the object and the mount of an install that has yet to get its snapshot.
pub type Job = (u64, String, Mount);

/// An entry of the table, with all that is needed to scan the host's directory without holding the tree's lock.
pub struct Install {
    pub share: usize,
    pub entry: Entry,
    /// The path of the host's directory, and the directory itself if it exists. The path differs from the entry's
    /// if the guest has moved the entry.
    pub source: (PathBuf, Option<OwnedFd>),
    pub hiding: Hiding,
    /// The names that are no part of an install's fingerprint, and whose events do not count as a change.
    pub ignored: Vec<String>,
}

/// The state for mounting dependency directories, which is used without the tree's lock.
pub struct Mounting {
    pub orders: Orders,
    pub installs: Installs,
    /// The socket for questions to the supervisor. It is present only if the sandbox has a history.
    pub supervisor: Option<Arc<UnixStream>>,
    jobs: Sender<Job>,
    pub watch: Mutex<InstallWatch>,
    /// The allowance of the host's files that snapshots may hold open.
    pub descriptors: Descriptors,
    /// This lock is held while snapshots are written to disk.
    pub storing: Mutex<()>,
}

/// The receiving ends of a [`Mounting`]'s queues. Each must be read by a thread of its own.
pub struct Queues {
    pub orders: Receiver<Order>,
    pub jobs: Receiver<Job>,
}

impl Mounting {
    pub fn new(quota: &Quota, supervisor: Option<Arc<UnixStream>>) -> (Mounting, Queues) {
        let (orders, given) = Orders::new();
        let (jobs, waiting) = mpsc::channel();
        let mounting = Mounting {
            orders,
            installs: Installs::default(),
            supervisor,
            jobs,
            watch: Mutex::new(InstallWatch::new(quota.watches)),
            descriptors: Descriptors::new(quota.held),
            storing: Mutex::default(),
        };
        (mounting, Queues { orders: given, jobs: waiting })
    }

    /// Orders the mount once the object has its snapshot. Returns the order's ticket.
    pub fn mount_install(&self, object: String, mount: Mount) -> rustix::io::Result<u64> {
        let ticket = self.orders.new_ticket()?;
        self.jobs.send((ticket, object, mount)).map(|()| ticket).map_err(|_| rustix::io::Errno::IO)
    }

    /// Lists the host's directory and starts watching it, or returns `None` if there is none. While an install
    /// seems to be under way there, it scans again, for up to `patience`.
    pub fn scan(&self, install: &Install, patience: Duration) -> Result<Option<Listing>> {
        let (path, Some(top)) = &install.source else { return Ok(None) };
        let key = Key::new((install.share, path.clone()));
        let began = Instant::now();
        loop {
            let mut watch = locked(&self.watch);
            watch.gather(&install.ignored);
            watch.begin(&key, top, Stamp::of(top)?.inode);
            drop(watch);
            let scan = Scan {
                is_hidden: &|inner, status| install.hiding.hides(&path.join(inner), status),
                is_ignored: &|name| install.ignored.iter().any(|ignored| name == &**ignored),
                on_directory: &mut |directory| locked(&self.watch).add(&key, directory),
            };
            let listing =
                Listing::scan(top, scan).inspect_err(|_| locked(&self.watch).forget(&key))?;
            if !listing.is_settling || began.elapsed() >= patience {
                return Ok(Some(listing));
            }
            std::thread::sleep(QUIET);
        }
    }

    /// Has PID 1 report which of these directories the guest has changed.
    pub fn check(&self, directories: Vec<String>) -> Result<()> {
        let ticket = self.orders.ask(Task::Check(directories))?;
        let began = Instant::now();
        let has_ended = self.orders.wait(ticket, || began.elapsed() < CHECK_TIMEOUT);
        if has_ended {
            Ok(())
        } else {
            Err(io::Error::other("the guest did not say whether it has changed it"))
        }
    }
}
