//! The host's git, on the host's repository. It runs no hook, fsmonitor or transport.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use brig_base::{Context, Result, ResultExt, tool};

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Git<'a> {
    program: PathBuf,
    context: &'a Context,
    project: &'a Path,
    /// `project` is the repository's own directory, so git must not look for another.
    is_repository: bool,
}

impl<'a> Git<'a> {
    pub fn at(context: &'a Context, project: &'a Path) -> Option<Git<'a>> {
        Some(Git { program: context.which("git")?, context, project, is_repository: false })
    }

    pub fn of_repository(context: &'a Context, repository: &'a Path) -> Option<Git<'a>> {
        Git::at(context, repository).map(|git| Git { is_repository: true, ..git })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("HOME", &self.context.dirs.home)
            .env("PATH", self.context.safe_path());
        command.envs(self.context.raw("XDG_CONFIG_HOME").map(|path| ("XDG_CONFIG_HOME", path)));
        command.envs(self.is_repository.then_some(("GIT_DIR", ".")));
        // An older git ignores the first, and would fetch a missing object by a command of the config.
        command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
        command
            .args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"])
            .args(arguments)
            .current_dir(self.project);
        command
    }

    pub fn output(&self, arguments: &[&str], input: &[u8]) -> io::Result<Output> {
        tool::output_within(&mut self.command(arguments), input, TIMEOUT)
    }

    /// The paths that a command prints with `-z`, whatever its status. None if it cannot be run.
    pub fn paths(&self, arguments: &[&str], input: &[u8]) -> Vec<PathBuf> {
        let output = self.output(arguments, input).map(|output| output.stdout).unwrap_or_default();
        let paths = output.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        paths
            .map(|path| {
                Path::new(OsStr::from_bytes(path.strip_prefix(b"./").unwrap_or(path)))
                    .components()
                    .collect()
            })
            .collect()
    }

    /// The stdout of a command that must succeed.
    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        tool::run(&mut self.command(arguments), &format!("git {}", arguments[0]), input, TIMEOUT)
    }

    /// Runs a command that must succeed, with a new file for its stdout.
    pub fn run_into(&self, arguments: &[&str], input: &[u8], path: &Path) -> Result<()> {
        let what = format!("git {}", arguments[0]);
        let run =
            |file: File| tool::output_to(&mut self.command(arguments), input, file.into(), TIMEOUT);
        let output = File::create(path).and_then(run).or_cannot(format_args!("run `{what}`"))?;
        tool::succeeded(&what, &output).map(drop)
    }

    pub fn succeeds(&self, arguments: &[&str]) -> bool {
        self.run(arguments, b"").is_ok()
    }
}
