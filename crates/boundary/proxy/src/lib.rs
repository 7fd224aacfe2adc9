//! The secret proxy. The guest holds placeholders, and this process holds the values.
//!
//! This is a trust boundary. It opens no file and dials nothing: the gateway hands it both ends of
//! each connection that the policy has admitted and that may be for a granted host. `builtin` runs
//! it, as a helper process.
//!
//! ```text
//! guest ─ TLS, our CA ─► connection ─► exchange ─► inject ─► rules, git ─► accounts ─► TLS, verified ─► host
//!                                          └────────────────── reply, websocket ◄─ mask ◄────────────────┘
//! ```
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

mod accounts;
mod authority;
mod body;
mod connection;
mod exchange;
#[cfg(fuzzing)]
pub mod fuzzing;
mod git;
mod grants;
mod inject;
mod login;
mod permissions;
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
use brig_egress::{Access, Answer, Host, Origin, Subject};
use brig_protocol::account::Account;
use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};
use serde::{Deserialize, Serialize};

pub use crate::authority::Authority;
pub use crate::connection::Setup;
pub use crate::git::{Branch, GitScope};
pub use crate::grants::Grant;
pub use crate::login::Endpoint;
pub use crate::usage::Event;

/// A message from the supervisor. Each is answered with the tokens of a new login, if one has been captured.
#[derive(Serialize, Deserialize)]
pub enum Control {
    /// Adds these grants, each in place of an earlier one with the same placeholder.
    Grant(Vec<Grant>),
    /// Adds these accounts, in place of earlier ones with the same placeholders.
    Accounts(Vec<Account>),
    /// Sets the login's token endpoint, or revokes the login.
    Login(Option<Endpoint>),
    /// Sets whether the sandbox asks, and which URLs get no credential.
    Access(Access),
    /// Replaces the user's answers, the oldest first.
    Answers(Vec<Answer>),
    /// Ends the wait of the requests that have asked about `subject`.
    EndWait { subject: Subject, allows: bool },
}

impl Control {
    /// The hosts whose connections the proxy needs from now on, each on one port or on all.
    pub fn hosts(&self) -> Vec<(String, Option<u16>)> {
        let on_all_ports = |name: &String| Some((Host::parse(name)?.to_string(), None));
        match self {
            Control::Grant(grants) => {
                grants.iter().flat_map(|grant| &grant.hosts).filter_map(on_all_ports).collect()
            }
            Control::Login(endpoint) => endpoint
                .iter()
                .flat_map(|own| own.grant.hosts.iter().chain([&own.host]))
                .filter_map(on_all_ports)
                .collect(),
            Control::Accounts(accounts) => accounts
                .iter()
                .flat_map(|account| &account.origins)
                .filter_map(|origin| Origin::parse(origin))
                .map(|origin| (origin.host.to_string(), Some(origin.port)))
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// Runs the proxy until the supervisor goes away. `control` brings a [`Setup`] and then [`Control`]s, and `gateway`
/// brings connections. `usage` takes [`Event`]s, and `store` leads to the secret store, which holds the login.
/// On `renewals` the supervisor gives an account a new value.
pub fn serve(
    control: UnixStream,
    gateway: OwnedFd,
    refusals: File,
    usage: File,
    store: UnixStream,
    renewals: UnixStream,
) -> io::Result<()> {
    usage::write_to(usage);
    refusals::write_to(refusals);
    let setup: Setup = read_frame(&control, MAX_HOST_FRAME)?;
    let proxy = Arc::new(connection::Proxy::new(
        setup,
        login::Login::new(store),
        accounts::Accounts::new(renewals),
    )?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Confinement::proxy(Mechanisms::of_host())?.apply()?;
    let tasks = runtime.handle().clone();
    let accepting = Arc::clone(&proxy);
    std::thread::spawn(move || {
        while let Ok((dialled, ends)) = receive(&gateway) {
            let proxy = Arc::clone(&accepting);
            tasks.spawn(async move { proxy.carry(dialled, ends).await });
        }
    });
    let granting = runtime.spawn_blocking(move || -> io::Result<()> {
        loop {
            match read_frame(&control, MAX_HOST_FRAME)? {
                Control::Grant(grants) => {
                    grants.into_iter().for_each(|grant| proxy.grants.add(grant))
                }
                Control::Accounts(accounts) => proxy.accounts.add(accounts),
                Control::Login(endpoint) => proxy.login.set(endpoint, &proxy.grants),
                Control::Access(access) => proxy.grants.permissions.set_access(access),
                Control::Answers(answers) => proxy.grants.permissions.set_answers(answers),
                Control::EndWait { subject, allows } => {
                    proxy.grants.permissions.end_wait(subject, allows)
                }
            }
            write_frame(&control, &proxy.login.captured())?;
        }
    });
    runtime.block_on(granting)?
}

/// Takes a connection from the gateway: what the guest dialled, then the guest's end and the server's.
fn receive(gateway: &OwnedFd) -> io::Result<(connection::Dialled, Vec<OwnedFd>)> {
    let mut text = [0; 8192];
    let (size, ends) = brig_unix::descriptors::receive(gateway, &mut text)?;
    let text = String::from_utf8_lossy(&text[..size]);
    let (port, names) = text.split_once(' ').unwrap_or_default();
    let port = port.parse().map_err(io::Error::other)?;
    let hosts = names.split(' ').filter_map(Host::parse_or_address).collect();
    Ok((connection::Dialled { hosts, port }, ends))
}
