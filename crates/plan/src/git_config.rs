//! The host's git settings as a directory sees them, each with where it comes from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use brig_base::{Context, Failure, Result, tool};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Setting {
    pub key: String,
    pub value: String,
    pub file: PathBuf,
    /// It is in the system's config or the user's, and not in a repository's.
    pub is_users: bool,
}

/// The settings whose keys match `pattern`, in git's order, where the last counts. `git config`
/// runs no hook and no fsmonitor.
pub fn read(context: &Context, directory: &Path, pattern: &str) -> Result<Vec<Setting>> {
    let Some(git) = context.which("git") else { return Ok(Vec::new()) };
    let mut command = Command::new(git);
    command.args(["config", "-z", "--show-scope", "--show-origin", "--get-regexp", pattern]);
    command.current_dir(directory).env_clear().envs(context.variables());
    let unreadable = |cause: String| {
        Failure::general(format!("cannot read git's settings: {cause}"))
            .action("look at this repository's .git/config, which a sandbox can write")
    };
    // The guest can make the project's config include a FIFO.
    let output = tool::output_within(&mut command, b"", TIMEOUT);
    let output = output.map_err(|error| unreadable(error.to_string()))?;
    // git exits 1 when no key matches.
    if !matches!(output.status.code(), Some(0 | 1)) {
        return Err(unreadable(tool::last_lines(&output).pop().unwrap_or_default()));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    let setting = |[scope, origin, entry]: &[&str; 3]| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        Setting {
            key: key.into(),
            value: value.into(),
            file: origin.trim_start_matches("file:").into(),
            is_users: matches!(*scope, "system" | "global"),
        }
    };
    Ok(Vec::from_iter(text.split('\0')).as_chunks().0.iter().map(setting).collect())
}
