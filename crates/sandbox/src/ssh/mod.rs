//! An SSH server for one connection, on pipes that the caller has. Nothing listens.
//!
//! The client is the user's own and is trusted. The guest's bytes pass only as a channel's data, and
//! it can open no channel.

mod channel;
pub mod config;
mod handler;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread;

use brig_base::{Context, Failure, Result, ResultExt};
use brig_config::profile::Catalog;
use brig_plan::session::Session;
use brig_runtime::exec::{Author, Command, Process, Terminal};
use brig_state::record::{self, Record};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::Config;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use self::handler::Handler;
use crate::running::Running;

/// What a channel wants to have started in the guest.
enum Job {
    /// A script to run or, with no script, a login shell.
    Shell(Option<Vec<u8>>, Option<Terminal>),
    Sftp,
    /// A connection to the first of these addresses or socket paths that answers.
    Connect(Vec<String>),
}

type Jobs = mpsc::Sender<(Job, oneshot::Sender<Result<Process>>)>;

/// The name by which ssh reaches the sandbox.
pub fn host_name(sandbox: &str) -> String {
    format!("{sandbox}{}", config::SUFFIX)
}

/// Finds the session that has this SSH host name. Case is ignored, since ssh passes the name in lower case,
/// and the prefix `brig-` may be left out.
pub fn session(context: &Context, host: &str) -> Result<Session> {
    let is_named = |record: &Record| {
        let own = host_name(&record.sandbox);
        own.eq_ignore_ascii_case(host) || own.eq_ignore_ascii_case(&format!("brig-{host}"))
    };
    let record = record::readable(context).into_iter().find(is_named).ok_or_else(|| {
        Failure::not_found(format!("no sandbox has the host name {host}"))
            .action("`brig ssh-config <ref>` prints a session's")
    })?;
    let session = Session::of_record(context, &Catalog::load(context), &record)?;
    Ok(Session { sandbox: record.sandbox, ..session })
}

impl Running {
    /// Serves one SSH client on `pipes`, its input and its output, and returns when the client has left.
    /// `shell` makes the command for a script, or for a login shell if there is none.
    pub fn serve_ssh(
        &self,
        pipes: [OwnedFd; 2],
        shell: &dyn Fn(Option<Vec<u8>>) -> Result<Command>,
    ) -> Result<()> {
        let runtime = self.selection.runtime()?;
        let files = runtime.files().ok_or_else(|| runtime.cannot("serve SSH"))?;
        let (jobs, asked) = mpsc::channel();
        let server = thread::spawn(move || serve(pipes, jobs));
        // A runtime cannot be shared among threads, so each job is started here.
        for (job, reply) in asked {
            let started = match job {
                Job::Shell(script, terminal) => shell(script).and_then(|command| {
                    self.exec(Command { terminal, author: Author::Ssh, ..command })
                }),
                Job::Sftp => files.sftp(&self.plan),
                Job::Connect(places) => files.connect(&self.plan, &places),
            };
            // If the client has left meanwhile, dropping the process hangs up on it.
            let _ = reply.send(started);
        }
        server
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("it panicked")))
            .or_cannot("serve SSH")
    }
}

fn serve([input, output]: [OwnedFd; 2], jobs: Jobs) -> io::Result<()> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)?;
    let mut config = Config::default();
    config.keys = vec![Ed25519Keypair::from_seed(&seed).into()];
    config.inactivity_timeout = None;
    [&input, &output].into_iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // The descriptors are not checked to be pipes, since some clients give their proxy a socket.
        let stream = tokio::io::join(
            pipe::Receiver::from_owned_fd_unchecked(input)?,
            pipe::Sender::from_owned_fd_unchecked(output)?,
        );
        let session = async {
            russh::server::run_stream(Arc::new(config), stream, Handler::new(jobs)).await?.await
        };
        match session.await {
            // A client that is killed closes the connection without a message, which is no failure.
            Ok(()) | Err(russh::Error::IO(_) | russh::Error::Disconnect) => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    })
}
