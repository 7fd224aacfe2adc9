//! The one way in which brig runs the host's git. A guest may have written the repository's config,
//! so git runs no hook, fsmonitor or transport.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use crate::{Context, Failure, Result, ResultExt, tool};

const TIMEOUT: Duration = Duration::from_secs(300);
/// The time allowed for reading git's config. It is short, since a guest can make the project's config include a FIFO.
const CONFIG_TIMEOUT: Duration = Duration::from_secs(5);

/// One of git's settings, and where it comes from.
pub struct ConfigEntry {
    pub key: String,
    pub value: String,
    pub file: PathBuf,
    /// As `git config --show-scope` names it: `system`, `global`, `local` and so on.
    pub scope: String,
}

impl ConfigEntry {
    /// Whether the entry comes from the system's config or the user's, and not from a repository's.
    pub fn is_users(&self) -> bool {
        matches!(&*self.scope, "system" | "global")
    }
}

/// Reads git's settings whose keys match the regular expression `pattern`, as git sees them in `directory`. They are in
/// git's order, in which the last one wins. A host with no git has none.
pub fn config(context: &Context, directory: &Path, pattern: &str) -> Result<Vec<ConfigEntry>> {
    let Some(git) = Git::at(context, directory) else { return Ok(Vec::new()) };
    let mut command =
        git.command(&["config", "-z", "--show-scope", "--show-origin", "--get-regexp", pattern]);
    let unreadable = |cause: String| {
        Failure::general(format!("cannot read git's settings: {cause}"))
            .action("look at this repository's .git/config, which a sandbox can write")
    };
    let output = tool::output_within(&mut command, b"", CONFIG_TIMEOUT);
    let output = output.map_err(|error| unreadable(error.to_string()))?;
    // git exits 1 when no key matches.
    if !matches!(output.status.code(), Some(0 | 1)) {
        return Err(unreadable(tool::last_lines(&output).pop().unwrap_or_default()));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let entry = |[scope, origin, entry]: &[&str; 3]| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        let file = origin.trim_start_matches("file:").into();
        ConfigEntry { key: key.into(), value: value.into(), file, scope: scope.to_string() }
    };
    let is_ours = |entry: &ConfigEntry| {
        entry.scope == "command" && ["core.fsmonitor", "core.hookspath"].contains(&&*entry.key)
    };
    Ok(Vec::from_iter(text.split('\0'))
        .as_chunks()
        .0
        .iter()
        .map(entry)
        .filter(|entry| !is_ours(entry))
        .collect())
}

/// The host's git, in one directory.
pub struct Git<'a> {
    program: PathBuf,
    context: &'a Context,
    project: &'a Path,
    /// Whether `project` is the git directory itself, so that git must not look for another.
    is_repository: bool,
}

impl<'a> Git<'a> {
    /// Finds the host's git, to run in `project`. Returns `None` on a host that has no trusted git.
    pub fn at(context: &'a Context, project: &'a Path) -> Option<Git<'a>> {
        Some(Git { program: context.which("git")?, context, project, is_repository: false })
    }

    /// As [`Git::at`], in a repository's own directory.
    pub fn of_repository(context: &'a Context, repository: &'a Path) -> Option<Git<'a>> {
        Git::at(context, repository).map(|git| Git { is_repository: true, ..git })
    }

    /// Builds a git command that runs no hook, fsmonitor or transport. Of the user's variables, it gets only a safe
    /// `PATH` and those that lead to their config.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("HOME", &self.context.dirs.home)
            .env("PATH", self.context.safe_path());
        let names_config =
            |name: &OsStr| name == "XDG_CONFIG_HOME" || name.as_bytes().starts_with(b"GIT_CONFIG_");
        command.envs(self.context.variables().into_iter().filter(|(name, _)| names_config(name)));
        command.envs(self.is_repository.then_some(("GIT_DIR", ".")));
        // An older git ignores `GIT_NO_LAZY_FETCH`, and would fetch a missing object with a command that the config
        // names. So every protocol is forbidden too.
        command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "");
        command
            .args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"])
            .args(arguments)
            .current_dir(self.project);
        command
    }

    /// Runs a command with `input` on its stdin, and returns its output whatever its exit status.
    pub fn output(&self, arguments: &[&str], input: &[u8]) -> io::Result<Output> {
        tool::output_within(&mut self.command(arguments), input, TIMEOUT)
    }

    /// The paths that a command prints with `-z`, whatever its exit status. The list is empty if git cannot be run.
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
