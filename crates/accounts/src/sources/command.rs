//! Runs the user's helper on the host, unless a guest could have written it.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt, tool};

use crate::reading::{is_guests, substitute};

/// How long a helper may take: long enough to unlock a password manager.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_KEY: usize = 16 << 10;

pub fn in_shell(script: &str) -> Vec<String> {
    ["/bin/sh", "-c", script].map(String::from).into()
}

/// Runs a helper that prints one key.
pub fn key(context: &Context, words: &[String]) -> Result<String> {
    let printed = output(context, words)?;
    let key = printed.trim();
    match !key.is_empty() && key.len() <= MAX_KEY && !key.contains(char::is_control) {
        true => Ok(key.into()),
        false => Err(Failure::general("the key helper did not print one line of up to 16 KiB")),
    }
}

/// Runs a program in the user's home, and returns what it prints. Its output is in no failure's text, which a guest
/// may read, but only in the notes.
pub fn output(context: &Context, words: &[String]) -> Result<String> {
    let (name, arguments) = words.split_first().ok_or("it is empty").or_cannot("run the helper")?;
    if let Some(path) =
        words.iter().flat_map(|word| paths_in(context, word)).find(|path| is_guests(context, path))
    {
        let failure = Failure::general(format!(
            "not running the helper: a sandbox could have written {}",
            path.display()
        ));
        return Err(failure.action("keep the helper and its files outside the project"));
    }
    let home = &context.dirs.home;
    let program = match name.contains('/') {
        true => home.join(context.expand_home(name)),
        false => {
            context.which(name).ok_or_else(|| Failure::general(format!("{name} is not on PATH")))?
        }
    };
    // A variable such as PYTHONPATH could have the helper run the project's code.
    let mut variables = context.variables();
    variables.retain(|(_, value)| {
        !paths_in(context, &value.to_string_lossy()).any(|path| context.guests_have_had(&path))
    });
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(home)
        .env_clear()
        .envs(variables)
        .env("PATH", context.safe_path());
    let ran = tool::output_within(&mut command, b"", TIMEOUT).or_cannot("run the helper")?;
    if ran.status.success() {
        return Ok(String::from_utf8_lossy(&ran.stdout).into());
    }
    let failure = Failure::general(format!("the helper on the host failed ({})", ran.status));
    Err(tool::last_lines(&std::process::Output { stdout: Vec::new(), ..ran })
        .into_iter()
        .fold(failure, Failure::note))
}

/// The files that a command or a variable's value may name, as a shell in the user's home would find them.
fn paths_in(context: &Context, text: &str) -> impl Iterator<Item = PathBuf> {
    let with_values = |text: String, marks| substitute(&text, marks, |name| context.var(name));
    let expanded = [["${", "}"], ["$", ""]].into_iter().fold(text.to_owned(), with_values);
    let mut words = shlex::split(&expanded).unwrap_or_default();
    words.extend(
        expanded
            .split(|c: char| c.is_whitespace() || "\"'`;:=|&()<>".contains(c))
            .map(String::from),
    );
    // A word with no slash, such as `aws`, may by chance be the name of a project in the home.
    let changes_directory = words.iter().any(|word| word == "cd" || word == "-C");
    words.retain(|word| word.contains('/') || changes_directory && !word.is_empty());
    words.into_iter().map(|word| context.dirs.home.join(context.expand_home(&word)))
}
