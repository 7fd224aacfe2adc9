//! The secret proxy. The guest holds placeholders, and this process holds the values.
//!
//! This is a trust boundary. It opens no file and dials nothing: the gateway hands it both ends of
//! each connection that the policy has admitted and that may be for a granted host. `builtin` runs
//! it, as a helper process.
//!
//! ```text
//! guest ─ TLS, our CA ─► connection ─► exchange ─► inject ─► rules, git ─► TLS, verified ─► host
//!                                          └────────────────── reply, websocket ◄─ mask ◄────┘
//! ```
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod authority;
mod body;
mod connection;
mod exchange;
mod git;
mod grants;
mod inject;
mod refusals;
mod reply;
mod rules;
mod stream;
mod target;
mod upstream;
mod usage;
mod websocket;

use std::fs::File;
use std::io::{self};

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use brig_confine::{Confinement, Mechanisms};
use brig_egress::Host;
use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};

pub use crate::authority::Authority;
pub use crate::connection::Setup;
pub use crate::git::{Branch, GitScope};
pub use crate::grants::Grant;
pub use crate::rules::Rule;
pub use crate::usage::Event;

/// `control` brings a [`Setup`], then lists of [`Grant`]s.
pub fn serve(control: UnixStream, gateway: OwnedFd, refusals: File, usage: File) -> io::Result<()> {
    usage::write_to(usage);
    refusals::write_to(refusals);
    let setup: Setup = read_frame(&control, MAX_HOST_FRAME)?;
    let proxy = Arc::new(connection::Proxy::new(setup)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Confinement::proxy(Mechanisms::of_host())?.apply()?;
    let (tasks, accepting) = (runtime.handle().clone(), Arc::clone(&proxy));
    std::thread::spawn(move || {
        while let Ok((names, ends)) = receive(&gateway) {
            let proxy = Arc::clone(&accepting);
            tasks.spawn(async move { proxy.carry(names, ends).await });
        }
    });
    let granting = runtime.spawn_blocking(move || -> io::Result<()> {
        loop {
            read_frame::<Vec<Grant>>(&control, MAX_HOST_FRAME)?
                .into_iter()
                .for_each(|grant| proxy.grants.add(grant));
            write_frame(&control, &())?;
        }
    });
    runtime.block_on(granting)?
}

/// Takes a connection from the gateway: the names that the guest looked up to dial it, then the
/// guest's end and the server's.
fn receive(gateway: &OwnedFd) -> io::Result<(Vec<Host>, Vec<OwnedFd>)> {
    let mut text = [0; 8192];
    let (size, ends) = brig_unix::descriptors::receive(gateway, &mut text)?;
    Ok((String::from_utf8_lossy(&text[..size]).split(' ').filter_map(Host::parse).collect(), ends))
}
