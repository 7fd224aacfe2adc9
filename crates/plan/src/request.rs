//! The inputs of a plan that are not files: the run line, and what the runtime says.

use std::path::PathBuf;
use std::time::Duration;

use brig_base::Result;
use brig_config::posture::Posture;
use brig_config::settings::{Layer, Purpose};

use crate::capabilities::Capabilities;
use crate::plan::RuntimeInfo;

/// What the run line asks for.
#[derive(Clone, Default, PartialEq)]
pub struct Request {
    pub project: Option<PathBuf>,
    pub no_project: bool,
    /// The guest home that the run line names.
    pub home: Option<PathBuf>,
    /// Whether to use the home in the record, whatever `BRIG_WORKSPACE` says.
    pub recorded_home: bool,
    /// The settings of the flags.
    pub settings: Layer,
    /// Settings of the sandbox's record that hold whatever the variables say now.
    pub recorded: Layer,
    /// The job that the sandbox is for, if brig makes it for one of its own.
    pub purpose: Option<Purpose>,
    /// The remotes of `--git-remote`, which need no confirming.
    pub git_remotes: Vec<String>,
    /// Each name of `--env`, with its value if one was given.
    pub env: Vec<(String, Option<String>)>,
    /// The files of `--env-file`.
    pub env_files: Vec<PathBuf>,
    pub command: CommandOptions,
}

/// How one command is run. None of it is remembered, or is a permission.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CommandOptions {
    pub background: bool,
    pub timeout: Option<Duration>,
    /// Whether the sandbox is made for this command, and removed after it.
    pub remove: bool,
    /// Whether the command makes the login that all sandboxes share.
    pub logs_in: bool,
    /// Whether the command is run only if the target's services are ready. Any other command only gets a warning.
    pub needs_services: bool,
    /// Whether a target's sandbox is first made anew, with the same home.
    pub recreates: bool,
    /// Whether the command serves an SSH connection, which is part of no run.
    pub serves_ssh: bool,
}

/// What the runtime says of itself and of the sandbox.
#[derive(Clone, Debug)]
pub struct RuntimeStatus {
    pub runtime: RuntimeInfo,
    /// How the runtime isolates the guest, in words.
    pub isolation: String,
    /// What the runtime can do, or `None` if there is no runtime to ask.
    pub capabilities: Option<Capabilities>,
    pub is_running: bool,
    /// The posture that the sandbox was booted with, or why that cannot be told. It is `None` if the runtime has no
    /// such sandbox.
    pub booted: Option<Result<Posture>>,
}
