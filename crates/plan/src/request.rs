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
    pub home: Option<PathBuf>,
    /// Use the home in the record, whatever `BRIG_WORKSPACE` says.
    pub recorded_home: bool,
    /// The settings of the flags.
    pub settings: Layer,
    /// Settings of the sandbox's record that hold whatever the variables say now.
    pub recorded: Layer,
    /// Set for a sandbox that brig makes for a job of its own.
    pub purpose: Option<Purpose>,
    /// The remotes of `--git-remote`, which need no confirming.
    pub git_remotes: Vec<String>,
    /// Each name of `--env`, with its value if one was given.
    pub env: Vec<(String, Option<String>)>,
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
