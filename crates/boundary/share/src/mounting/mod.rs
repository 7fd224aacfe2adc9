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

pub use self::installs::{Entries, Installs, ROOT as INSTALLS_ROOT};
use self::orders::Orders;
use self::watch::InstallWatch;
pub use self::watch::Key;
use crate::hiding::Hiding;
use crate::quota::Quota;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// The ticket, the object and the mount of an install that has yet to get its snapshot.
pub type Job = (u64, String, Mount);

/// An entry, with all that is needed to scan the host's directory while the tree serves requests.
pub struct Install {
    pub share: usize,
    pub entry: Entry,
    /// The host's directory and its path, which is not the entry's if the guest has moved that.
    pub source: (PathBuf, Option<OwnedFd>),
    pub hiding: Hiding,
    pub ignored: Vec<String>,
}

pub struct Mounting {
    pub orders: Orders,
    pub installs: Installs,
    /// Takes the questions of a share that has a history.
    pub supervisor: Option<Arc<UnixStream>>,
    jobs: Sender<Job>,
    pub watch: Mutex<InstallWatch>,
    pub descriptors: Descriptors,
    /// Held while snapshots are stored.
    pub storing: Mutex<()>,
}

/// What must be read by a thread each, for a [`Mounting`] to work.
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

    /// Nothing if the host has no such directory. With `patience`, it waits that long for an install to end.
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
