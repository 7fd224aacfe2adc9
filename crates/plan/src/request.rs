//! The inputs of a plan that are not files: the run line, and what the runtime says.

use std::path::PathBuf;
use std::time::Duration;

use brig_base::Result;
use brig_config::duration::IdleStop;
use brig_config::port::Port;
use brig_config::posture::Posture;
use brig_config::size::HistoryLimit;

use crate::capabilities::Capabilities;
use crate::plan::RuntimeInfo;

/// What the run line asks for.
#[derive(Clone, Default, PartialEq)]
pub struct Request {
    pub project: Option<PathBuf>,
    pub no_project: bool,
    pub image: Option<String>,
    pub home: Option<PathBuf>,
    /// Use the home in the record, whatever `BRIG_WORKSPACE` says.
    pub recorded_home: bool,
    pub mem: Option<u32>,
    pub cpus: Option<u32>,
    pub skills: bool,
    pub network: Option<Posture>,
    pub publish: Vec<Port>,
    pub host_ports: Option<Vec<u16>>,
    pub proxy_secrets: Option<bool>,
    pub git_scope: Option<bool>,
    /// The remotes of `--git-remote`, which need no confirming.
    pub git_remotes: Vec<String>,
    pub browser: Option<bool>,
    pub sign: Option<bool>,
    pub clipboard: Option<bool>,
    pub auto_publish: Option<bool>,
    pub review: Option<bool>,
    pub snapshot: Option<bool>,
    pub docker: Option<bool>,
    pub same_path: Option<bool>,
    pub host_tools: Option<bool>,
    pub host_config: Option<bool>,
    pub guest_dirs: Option<Vec<String>>,
    /// Each name of `--env`, with its value if one was given.
    pub env: Vec<(String, Option<String>)>,
    pub hide: Option<Vec<String>>,
    pub protect: Option<Vec<String>>,
    pub live_dirs: Option<Vec<String>>,
    pub mounts: Option<Vec<String>>,
    pub idle_stop: Option<IdleStop>,
    pub history: Option<HistoryLimit>,
    pub command: CommandOptions,
}

/// How one command is run. None of it is remembered, or is a permission.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CommandOptions {
    pub background: bool,
    pub timeout: Option<Duration>,
    /// The sandbox is made for it, and removed after it.
    pub remove: bool,
    /// It makes the login that all sandboxes share.
    pub logs_in: bool,
    /// It is not run unless the target's services are ready. Any other command is only warned.
    pub needs_services: bool,
    /// A target's sandbox is first made anew, with the same home.
    pub recreates: bool,
    /// It serves an SSH connection, which is part of no run.
    pub serves_ssh: bool,
}

/// What the runtime says of itself and of the sandbox.
#[derive(Clone, Debug)]
pub struct RuntimeStatus {
    pub runtime: RuntimeInfo,
    pub isolation: String,
    /// Absent when there is no runtime to ask.
    pub capabilities: Option<Capabilities>,
    pub is_running: bool,
    /// The posture that the sandbox was booted with, or why that cannot be told. Absent when the
    /// runtime holds none.
    pub booted: Option<Result<Posture>>,
}
