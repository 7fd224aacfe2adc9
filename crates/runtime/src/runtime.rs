//! The life cycle of a sandbox, which every runtime has.

use std::path::PathBuf;

use brig_base::check::Check;
use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Failure, Result};
use brig_plan::Plan;
use brig_plan::plan::RuntimeInfo;
use brig_plan::request::RuntimeStatus;

use crate::checkpoints::Checkpoints;
use crate::exec::{Command, Process};
use crate::files::Files;
use crate::handover::Handover;
use crate::images::Images;
use crate::layers::Layers;
use crate::logins::Logins;
use crate::network::{Gateway, Ports};
use crate::requests::Requests;
use crate::review::Reviews;
use crate::services::Services;

/// What boots sandboxes and runs commands in them. Each optional feature has a method that returns its trait,
/// or `None` if this runtime lacks it.
pub trait Runtime: Send + Sync {
    /// Describes the runtime, for plans and messages.
    fn info(&self) -> RuntimeInfo;

    /// What a plan for this sandbox needs to know of the runtime. Starts nothing.
    fn status(&self, sandbox: &str) -> Result<RuntimeStatus>;

    /// Fails, with exit code 4, when nothing can be booted.
    fn check_usable(&self) -> Result<()>;

    /// Fails, with exit code 7, unless the tools that would enforce the plan confirm that they do.
    fn check_enforceable(&self, plan: &Plan) -> Result<()>;

    /// The `virtual`, `runtime` and `boot` lines of `brig doctor`, then any of its own.
    fn doctor(&self) -> Vec<Check>;

    fn state(&self, sandbox: &str) -> Result<State>;

    /// Every `brig-*` sandbox that the runtime holds, with its own word for the state.
    fn list(&self) -> Result<Vec<(String, String)>>;

    /// Whether a recorded sandbox that is not listed is sure to have been removed behind brig's back.
    fn was_removed(&self, sandbox: &str) -> bool;

    /// Whether the sandbox runs, and another program or another version of brig started it. Such a sandbox
    /// can be listed, stopped and removed, and must be restarted for anything else.
    fn is_foreign(&self, sandbox: &str) -> Result<bool>;

    /// How the running sandbox differs from `plan`, where only a new boot can close the gap.
    fn drift(&self, plan: &Plan) -> Result<Option<String>>;

    /// Boots the plan's sandbox, and returns once the guest takes commands. A failure leaves nothing running.
    fn boot(&self, plan: &Plan, env: &[(String, Secret)], progress: &dyn Progress) -> Result<()>;

    /// Applies what can change on a running sandbox. `record` is called once the guest is known to
    /// answer, and before anything is opened for it.
    fn update(&self, plan: &Plan, record: &dyn Fn() -> Result<()>) -> Result<()>;

    /// Writes each file whose value has changed since the running sandbox last got it, and takes
    /// back those that are not listed, unless the guest has changed them.
    fn deliver(&self, sandbox: &str, files: &[SecretFile]) -> Result<()>;

    /// Starts a command in the plan's directory. A runtime that has a [`Runtime::handover`] gives it
    /// no terminal.
    fn spawn(&self, plan: &Plan, command: Command) -> Result<Process>;

    /// The host program that runs a command on the caller's own streams, if this runtime is such a
    /// program. That is then the only way to give a command a terminal.
    fn handover(
        &self,
        plan: &Plan,
        command: &Command,
        on_terminal: bool,
    ) -> Option<Result<Handover>>;

    fn stop(&self, sandbox: &str) -> Result<()>;

    /// Deletes what the runtime keeps of a stopped sandbox.
    fn remove(&self, sandbox: &str) -> Result<()>;

    /// Removes the networks and gateways that no sandbox is on.
    fn prune(&self) -> Result<()>;

    /// Tells where one of the sandbox's logs can be read.
    fn log(&self, sandbox: &str, log: Log) -> Result<LogSource>;

    fn ports(&self) -> &dyn Ports;

    fn gateway(&self) -> Option<&dyn Gateway> {
        None
    }

    fn logins(&self) -> Option<&dyn Logins> {
        None
    }

    fn requests(&self) -> Option<&dyn Requests> {
        None
    }

    fn images(&self) -> Option<&dyn Images> {
        None
    }

    fn files(&self) -> Option<&dyn Files> {
        None
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        None
    }

    fn layers(&self) -> Option<&dyn Layers> {
        None
    }

    fn services(&self) -> Option<&dyn Services> {
        None
    }

    fn reviews(&self) -> Option<&dyn Reviews> {
        None
    }
}

impl dyn Runtime + '_ {
    /// The refusal for a feature that this runtime does not offer.
    pub fn cannot(&self, what: &str) -> Failure {
        let kind = self.info().kind.unwrap_or_default();
        Failure::new(Kind::Unenforceable, format!("the {kind} runtime cannot {what}"))
            .note("BRIG_RUNTIME=builtin can, on Linux")
    }
}

/// Whether a runtime holds a sandbox, and whether that runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Absent,
    Stopped,
    Running,
}

impl State {
    /// The state's name in messages and logs.
    pub fn word(self) -> &'static str {
        match self {
            State::Absent => "absent",
            State::Stopped => "stopped",
            State::Running => "running",
        }
    }
}

/// One of the logs that a runtime keeps of a sandbox.
#[derive(Clone, Copy)]
pub enum Log {
    Console {
        follow: bool,
        tail: Option<usize>,
    },
    Gateway,
    /// The log of the gateway that the sandboxes with the `shared` posture use.
    SharedGateway,
    /// What the sandbox's own processes on the host have logged.
    Supervisor,
}

/// Where a log can be read.
pub enum LogSource {
    File(PathBuf),
    /// A program that prints the log. Its arguments already say whether to follow, and how many lines to show.
    Program(Box<std::process::Command>),
}

/// A credential that is delivered as a file in the guest.
#[derive(Debug)]
pub struct SecretFile {
    pub guest_path: String,
    /// The file's permission bits.
    pub mode: u32,
    pub content: Secret,
}
