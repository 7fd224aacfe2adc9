//! What brig asks of a runtime. Verbs use this trait and never ask which runtime they have.
#![forbid(unsafe_code)]

mod footing;
pub mod review;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

pub use crate::footing::Footing;
use brig_base::check::Check;
use brig_base::digest::Digest;
use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Failure, Result};
use brig_config::port::Port;
use brig_egress::{Filter, Traffic};
use brig_image::source::Source;
use brig_plan::Plan;
use brig_plan::plan::RuntimeInfo;
use brig_plan::resolve::Ground;

/// The methods that have a body here are those that only some runtimes have a use for.
pub trait Runtime {
    fn info(&self) -> RuntimeInfo;

    /// What a plan for this sandbox needs to know. Starts nothing.
    fn ground(&self, sandbox: &str) -> Result<Ground>;

    /// Fails, with exit code 4, when nothing can be booted.
    fn check_usable(&self) -> Result<()>;

    /// Fails, with exit code 7, unless the tools that would enforce the plan confirm that they do.
    fn probe(&self, _plan: &Plan) -> Result<()> {
        Ok(())
    }

    /// The `virtual`, `runtime` and `boot` lines of `brig doctor`, then any of its own.
    fn checks(&self) -> Vec<Check>;

    fn state(&self, sandbox: &str) -> Result<State>;

    /// Every `brig-*` sandbox that it holds, with its own word for the state.
    fn list(&self) -> Result<Vec<(String, String)>>;

    /// For a recorded sandbox that is not listed: whether it is sure to have been removed.
    fn has_lost(&self, _sandbox: &str) -> bool {
        false
    }

    /// How the running sandbox differs from `plan`, where only a new boot can close the gap.
    fn drift(&self, plan: &Plan) -> Result<Option<String>>;

    /// Whether the guest would have the host's `/usr`, and so needs the host's agent.
    fn has_host_usr(&self, _sandbox: &str, _image: &Source) -> bool {
        false
    }

    /// Pulls and verifies the plan's image for a root made afresh, before an old one is given up.
    fn fetch_image(&self, _plan: &Plan, _progress: &dyn Progress) -> Result<()> {
        Ok(())
    }

    /// The id of the image, among brig's own, that the sandbox's root stands on.
    fn image_of(&self, _sandbox: &str) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// Keeps the running sandbox's root as `image`, and returns its id.
    fn save_image(
        &self,
        _plan: &Plan,
        _image: &Source,
        _progress: &dyn Progress,
    ) -> Result<Digest> {
        Err(unable(&self.info(), "save a sandbox's root"))
    }

    /// Returns once the guest takes commands. A failure leaves nothing running.
    fn boot(&self, plan: &Plan, env: &[(String, Secret)], progress: &dyn Progress) -> Result<()>;

    /// Fails unless the running guest takes commands. The plan's policy holds either way.
    fn check_responsive(&self, _plan: &Plan) -> Result<()> {
        Ok(())
    }

    /// Applies what can change on a running sandbox. A failure opens nothing.
    fn update(&self, plan: &Plan) -> Result<()>;

    /// Puts the rules in force on a running sandbox, and closes the connections that they refuse.
    /// False where they wait for a boot.
    fn set_policy(&self, _sandbox: &str, _filter: &Filter) -> Result<bool> {
        Ok(false)
    }

    /// Opens exactly `ports` on a running sandbox. For any other, checks that `new` could be opened.
    fn set_ports(&self, sandbox: &str, ports: &[Port], new: &[Port]) -> Result<()>;

    /// Those of `ports` that are open now, if it can be asked.
    fn open_ports(&self, sandbox: &str, ports: &[Port]) -> Option<Vec<Port>>;

    /// What the sandbox has reached and been refused, up to now.
    fn traffic(&self, _sandbox: &str) -> Result<Vec<Traffic>> {
        Err(unable(&self.info(), "tell where a sandbox has connected"))
    }

    /// Writes each file whose value has changed since the running sandbox last got it, and takes
    /// back those that are not listed, unless the guest has changed them.
    fn deliver(&self, sandbox: &str, files: &[SecretFile]) -> Result<()>;

    /// Has the secret proxy put these in the running sandbox's requests. One with no hosts revokes.
    fn grant(&self, _sandbox: &str, _grants: &[Grant]) -> Result<()> {
        Err(unable(&self.info(), "proxy secrets"))
    }

    /// Runs a command in the project, and gives its stdout to `to`.
    fn capture(
        &self,
        _plan: &Plan,
        _argv: Vec<OsString>,
        _to: &mut dyn std::io::Write,
    ) -> Result<()> {
        Err(unable(&self.info(), "review changes"))
    }

    /// Has the running sandbox's file server drop these paths of each layer, and all that is unchanged.
    fn tidy_layers(&self, _sandbox: &str, _discards: &[(PathBuf, Vec<OsString>)]) -> Result<()> {
        Err(unable(&self.info(), "review changes"))
    }

    /// Runs a command on this process's standard streams.
    fn exec(&self, plan: &Plan, exec: Exec) -> Result<Exit>;

    fn stop(&self, sandbox: &str) -> Result<()>;

    /// Deletes what the runtime keeps of a stopped sandbox.
    fn remove(&self, sandbox: &str) -> Result<()>;

    /// Removes the networks and gateways that no sandbox is on.
    fn tidy(&self) -> Result<()> {
        Ok(())
    }

    fn log(&self, sandbox: &str, log: Log) -> Result<LogSource>;

    /// Fetches the current guest kernel, and returns its version.
    fn update_kernel(&self, _progress: &dyn Progress) -> Result<String> {
        Err(unable(&self.info(), "boot a distribution's kernel"))
    }
}

fn unable(runtime: &RuntimeInfo, what: &str) -> Failure {
    let kind = runtime.kind.as_deref().unwrap_or_default();
    Failure::new(Kind::Unenforceable, format!("the {kind} runtime cannot {what}"))
        .note("BRIG_RUNTIME=builtin can, on Linux")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Absent,
    Stopped,
    Running,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            State::Absent => "absent",
            State::Stopped => "stopped",
            State::Running => "running",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Log {
    Console {
        follow: bool,
        tail: Option<usize>,
    },
    Gateway,
    /// Of the network that the shared sandboxes are on.
    SharedGateway,
}

pub enum LogSource {
    File(PathBuf),
    /// Prints the log, and has been told what to follow and keep.
    Program(Box<Command>),
}

#[derive(Debug, Default)]
pub struct Exec {
    pub argv: Vec<OsString>,
    /// Run in place of `argv[0]` when the guest has no such program.
    pub fallback: Option<String>,
    pub env: Vec<(String, Secret)>,
    /// brig has nothing to print afterwards, so the runtime's program may take its process over.
    pub is_last: bool,
    /// brig prints to stdout afterwards, and must know whether the command's last line ended.
    pub adds_to_stdout: bool,
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub placeholder: String,
    pub value: Secret,
    pub proxy: brig_config::profile::Proxy,
}

#[derive(Debug)]
pub struct SecretFile {
    pub guest_path: String,
    pub mode: u32,
    pub content: Secret,
}

#[derive(Debug)]
pub enum Exit {
    /// `mid_line` says that its output did not end with a newline.
    Ended { status: u8, mid_line: bool },
    /// The guest could not start the command. The status is the one that a shell would give.
    NotStarted { status: u8, cause: String },
}
