//! Hands a command to a new holder.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use brig_base::{Result, ResultExt};
use brig_protocol::{MAX_HOST_FRAME, WindowSize, read_frame, write_frame};
use brig_runtime::exec::{Command, Process};
use brig_runtime::{Log, LogSource};
use brig_state::runs::{Run, RunWriter};
use brig_unix::process::{detach, helper};

use super::client;
use super::messages::{Job, ROLE, sensitive};
use crate::running::Running;

impl Running {
    /// Whether the sandbox holds its agent when that is started on a terminal.
    pub fn holds_its_agent(&self) -> bool {
        self.plan.record.project_root.is_some() && self.can_hold
    }

    /// Starts a held command on a terminal of `size`, with the caller attached from its first byte.
    pub fn hold(&self, command: Command, size: WindowSize) -> Result<(Run, Process)> {
        let (run, connection) = self.launch(command, size, true)?;
        client::process(connection, &run).map(|process| (run, process))
    }

    /// Starts a held command with nobody attached.
    pub fn hold_in_background(&self, command: Command, size: WindowSize) -> Result<Run> {
        self.launch(command, size, false).map(|(run, _)| run)
    }

    fn launch(
        &self,
        command: Command,
        size: WindowSize,
        is_attached: bool,
    ) -> Result<(Run, UnixStream)> {
        let context = &self.context;
        let plan = &self.plan;
        let LogSource::File(log) = self.selection.runtime()?.log(&plan.sandbox, Log::Supervisor)?
        else {
            return Err(self.selection.runtime()?.cannot("hold a command"));
        };
        let (run, record) = self.record_start(&command, true)?;
        let command = self.complete(command);
        let job = Job {
            variables: context.variables(),
            cwd: context.cwd.clone().into(),
            agent: plan.record.reference().agent,
            session: plan.record.session.clone().filter(|_| plan.target.is_none()),
            run: run.number,
            directory: plan.directory.clone(),
            env: command.env.iter().map(|(name, value)| (name.clone(), sensitive(value))).collect(),
            argv: command.argv,
            fallback: command.fallback,
            size,
            timeout: command.timeout,
            masks: self.masks.iter().map(sensitive).collect(),
            remove: plan.command.remove,
            is_attached,
        };
        let log = File::options().append(true).open(log).map_or(Stdio::null(), Stdio::from);
        match spawn(&job, record, log).or_cannot("hold the command") {
            Ok(connection) => Ok((run, connection)),
            Err(failure) => {
                run.delete();
                Err(failure)
            }
        }
    }
}

/// Starts the holder, and returns the connection to it once it has started the command. The holder inherits
/// the lock on the run's record, so there is no moment at which the run seems to have ended.
fn spawn(job: &Job, record: RunWriter, log: Stdio) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = helper(ROLE);
    command.stdin(OwnedFd::from(theirs)).stdout(record.0).stderr(log);
    let mut holder = detach(&mut command).spawn()?;
    drop(command);
    // A caller that lives on would gather zombies.
    std::thread::spawn(move || holder.wait());
    write_frame(&ours, job)?;
    read_frame::<Result<(), String>>(&ours, MAX_HOST_FRAME)?.map_err(io::Error::other)?;
    Ok(ours)
}
