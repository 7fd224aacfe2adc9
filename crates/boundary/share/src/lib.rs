//! The file server: one virtio-fs device whose root lists a sandbox's shares.
//!
//! This is a trust boundary, and the guest's kernel is hostile. `virtiofsd` supplies the transport
//! and decodes FUSE; what a request may touch is decided here:
//!
//! - a name is one path component ([`name`]);
//! - a node is reached from its share's held directory, through no symlink, and must still be the
//!   file that was looked up ([`nodes`]);
//! - a read-only share refuses every change, and hidden directories do not exist ([`share`]).
//!
//! A node holds no descriptor, so a tree of any size is served with as many as the guest has open.
#![cfg(target_os = "linux")]

mod allowance;
mod fuse;
mod herald;
mod host;
mod listing;
mod name;
mod nodes;
mod share;
#[cfg(test)]
mod tests;
mod tree;
mod watch;

use std::io;

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;

use brig_confine::{Means, Walls};
use brig_unix::descriptors;
use serde::{Deserialize, Serialize};
use vhost_user_backend::VhostUserDaemon;
use virtiofsd::vhost_user::VhostUserFsBackendBuilder;
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use crate::allowance::Allowance;
use crate::share::Share;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShareSpec {
    /// Its entry in the device's root.
    pub name: String,
    /// A directory or a file. No part of the path may be a symlink.
    pub path: PathBuf,
    /// Serve whatever has this name under `path`, even after the host renames a file over it.
    pub member: Option<PathBuf>,
    pub writable: bool,
    /// The guest may cache it for good.
    pub is_fixed: bool,
    pub hidden: Vec<PathBuf>,
    pub hidden_patterns: Option<Patterns>,
    /// Readable, and not to be changed.
    pub frozen_patterns: Option<Patterns>,
    /// Where the guest's changes go, in place of `path`.
    pub layer: Option<PathBuf>,
}

/// Lines of a `.gitignore` that stands in `top`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Patterns {
    pub top: PathBuf,
    pub lines: Vec<String>,
}

/// Serves the one QEMU that connects to `listener`, until it leaves.
pub fn serve(
    specs: &[ShareSpec],
    listener: UnixListener,
    supervisor: UnixStream,
) -> io::Result<()> {
    descriptors::raise_limit()?;
    // A user namespace shows a limit of its own.
    let allowance = Allowance::of_host();
    let tops: Vec<_> =
        specs.iter().filter(|spec| !spec.is_fixed).map(|spec| spec.path.as_path()).collect();
    let mut walls = Walls::file_server(Means::of_host(), &tops)?;
    let shares = specs
        .iter()
        .map(|spec| Share::open(spec)?.admitted(&mut walls))
        .collect::<io::Result<_>>()?;
    // The guest has applied its own.
    rustix::process::umask(rustix::fs::Mode::empty());
    walls.raise()?;
    let server = fuse::Server::new(shares, allowance)?;
    let heralded = server.clone();
    std::thread::spawn(move || herald::run(&heralded, &supervisor));

    let failed = |error: &dyn std::fmt::Display| io::Error::other(error.to_string());
    let backend = VhostUserFsBackendBuilder::default().build(server)?;
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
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
