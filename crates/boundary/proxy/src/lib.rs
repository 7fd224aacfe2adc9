//! The secret proxy. The guest holds placeholders, and this process holds the values.
//!
//! This is a trust boundary. It opens no file and dials nothing: the gateway hands it both ends of
//! each connection that the policy has admitted and that may be for a granted host.
//!
//! ```text
//! guest ─ TLS, our CA ─► connection ─► exchange ─► inject ─► TLS, verified ─► host
//!                                          └────── reply, websocket ◄─ mask ◄──┘
//! ```
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod authority;
mod connection;
mod exchange;
mod inject;
mod mask;
mod reply;
mod websocket;

use std::io::{self, Write};

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use brig_confine::{Means, Walls};
use brig_egress::Host;
use brig_protocol::{MAX_HOST_FRAME, Sensitive, read_frame, write_frame};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::sync::Notify;

pub use crate::authority::Authority;
use crate::mask::Patterns;

/// Earlier values go on being masked, up to this many.
const MAX_REMEMBERED: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub authority: Authority,
    /// The host's trust store.
    pub roots: Vec<ByteBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub placeholder: String,
    pub value: Sensitive,
    pub hosts: Vec<String>,
    pub header: String,
}

#[derive(Default)]
struct Grants {
    /// The newest last. One with no hosts is only masked.
    all: Mutex<Vec<Grant>>,
    changed: Notify,
}

impl Grants {
    fn all(&self) -> MutexGuard<'_, Vec<Grant>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, new: Grant) {
        let mut all = self.all();
        all.retain(|old| old.placeholder != new.placeholder || old.value.0 != new.value.0);
        all.iter_mut()
            .filter(|old| old.placeholder == new.placeholder)
            .for_each(|old| old.hosts.clear());
        if let Some(oldest) =
            all.iter().position(|old| old.hosts.is_empty()).filter(|_| all.len() >= MAX_REMEMBERED)
        {
            all.remove(oldest);
        }
        all.push(new);
        self.changed.notify_waiters();
    }

    fn placeholders_for(&self, host: &Host) -> Vec<String> {
        self.all()
            .iter()
            .filter(|grant| grant.is_for(host))
            .map(|grant| grant.placeholder.clone())
            .collect()
    }

    /// Returns once one of `placeholders` is no longer granted for `host`.
    async fn revoked(&self, host: &Host, placeholders: &[String]) {
        loop {
            let changed = self.changed.notified();
            let granted = self.placeholders_for(host);
            if !placeholders.iter().all(|placeholder| granted.contains(placeholder)) {
                return;
            }
            changed.await;
        }
    }

    fn cover(&self, host: &Host) -> bool {
        self.all().iter().any(|grant| grant.is_for(host))
    }

    fn patterns(&self) -> Arc<Patterns> {
        Arc::new(Patterns::of(self.all().iter().map(|grant| &grant.value.0[..])))
    }
}

impl Grant {
    fn is_for(&self, host: &Host) -> bool {
        self.hosts.iter().any(|granted| Host::parse(granted).as_ref() == Some(host))
    }
}

/// `control` brings a [`Setup`], then lists of [`Grant`]s.
pub fn serve(control: UnixStream, gateway: OwnedFd) -> io::Result<()> {
    let setup: Setup = read_frame(&control, MAX_HOST_FRAME)?;
    let proxy = Arc::new(connection::Proxy::new(setup)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Walls::proxy(Means::of_host())?.raise()?;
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

/// The names that the guest looked up to dial it, then the guest's end and the server's.
fn receive(gateway: &OwnedFd) -> io::Result<(Vec<Host>, Vec<OwnedFd>)> {
    let mut text = [0; 8192];
    let (size, ends) = brig_unix::descriptors::receive(gateway, &mut text)?;
    Ok((String::from_utf8_lossy(&text[..size]).split(' ').filter_map(Host::parse).collect(), ends))
}

fn log(host: &Host, text: &str) {
    let _ = io::stderr().write_all(format!("proxy refused {host}: {text}\n").as_bytes());
}
