//! The file server: one virtio-fs device whose root lists a sandbox's shares.
//!
//! This is a trust boundary, and the guest's kernel is hostile. `fuse-backend-rs` decodes FUSE;
//! what a request may touch is decided here:
//!
//! - a name is one path component ([`name`]);
//! - a node is reached from its share's held directory, through no symlink, and must still be the
//!   file that was looked up ([`nodes`]);
//! - a read-only share refuses every change, and hidden directories do not exist ([`share`]);
//! - a change of a protected file goes to a layer, and one of a file with another name outside goes to a copy ([`tree`]);
//! - no node leads into a dependency directory of the host's, whose snapshot is served read-only ([`install_service`]).
//!
//! A node holds no descriptor, so a tree of any size is served with as many as the guest has open.
#![cfg(target_os = "linux")]

mod authors;
pub mod control;
mod dependency_state;
mod device;
mod fuse;
mod hiding;
mod host;
mod install_service;
mod links;
mod listing;
mod mounting;
mod name;
mod nodes;
mod notifier;
mod quota;
mod replies;
mod retries;
mod selection;
mod server;
mod share;
mod snapshots;
mod spec;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
mod watch;

use std::io;

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use brig_confine::{Access, Confinement, Mechanisms};
use brig_unix::descriptors;
use vhost_user_backend::VhostUserDaemon;
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use crate::control::FromServer;
use crate::device::{Counts, Device};
use crate::mounting::Queues;
use crate::notifier::Replies;
use crate::quota::Quota;
use crate::share::Share;
pub use crate::spec::{DependencySpec, Graft, HistorySpec, Patterns, Selection, ShareSpec};
use crate::tree::Recording;

/// Serves the one QEMU that connects to `listener`, until it leaves. The supervisor gives its
/// instructions on the first socket, and answers questions on the second.
pub fn serve(
    specs: &[ShareSpec],
    history: Option<&HistorySpec>,
    listener: UnixListener,
    [supervisor, questions]: [UnixStream; 2],
) -> io::Result<()> {
    descriptors::raise_limit()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // The host's limits are read before confinement, since a user namespace shows a limit of its own.
    let quota = Quota::of_host();
    let tops: Vec<_> =
        specs.iter().filter(|spec| !spec.is_fixed).map(|spec| spec.path.as_path()).collect();
    let mut confinement = Confinement::file_server(Mechanisms::of_host(), &tops)?;
    let shares = specs
        .iter()
        .map(|spec| Share::open(spec)?.admitted(&mut confinement))
        .collect::<io::Result<Vec<_>>>()?;
    let record = |spec: &HistorySpec| {
        let steps = confinement.admit(std::fs::File::open(&spec.steps)?.into(), Access::Change)?;
        Recording::new(spec, steps, &shares, questions)
    };
    let recording = history.map(record).transpose()?;
    // The guest has already applied its own umask to the modes that it sends.
    rustix::process::umask(rustix::fs::Mode::empty());
    confinement.apply()?;
    let (server, Queues { orders, jobs }) = server::Server::new(shares, quota, recording)?;
    let counts = Arc::new(Counts::new());
    let replies = Arc::new(Replies::new(supervisor.try_clone()?));
    let notifying = server.clone();
    let counted = Arc::clone(&counts);
    let ordering = Arc::clone(&replies);
    let mounting = server.clone();
    std::thread::spawn(move || notifier::run(&notifying, &counted, &supervisor, &replies));
    std::thread::spawn(move || {
        orders.into_iter().try_for_each(|order| ordering.send(&FromServer::Order(order)))
    });
    std::thread::spawn(move || jobs.into_iter().for_each(|job| mounting.mount_when_ready(job)));

    let failed = |error: &dyn std::fmt::Display| io::Error::other(error.to_string());
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
    let backend = Device::new(server, counts, cores);
    let mut daemon = VhostUserDaemon::new("share".into(), Arc::new(backend), memory)
        .map_err(|error| failed(&error))?;
    daemon.start(&mut listener.into()).map_err(|error| failed(&error))?;
    match daemon.wait() {
        Err(vhost_user_backend::Error::HandleRequest(vhost::vhost_user::Error::Disconnected)) => {
            Ok(())
        }
        result => result.map_err(|error| failed(&error)),
    }
}
