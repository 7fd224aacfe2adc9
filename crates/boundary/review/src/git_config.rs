//! Which of the settings that a guest wrote to a repository's config could start a program.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use brig_base::{Context, tool};

/// The settings that git writes in everyday work, by section and key. None starts a program.
const HARMLESS: [(&str, &[&str]); 7] = [
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "ignorecase",
            "symlinks",
            "autocrlf",
        ],
    ),
    ("user", &["name", "email"]),
    ("branch", &["remote", "merge", "rebase", "description"]),
    ("remote", &["url", "fetch"]),
    ("submodule", &["url", "active"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
];

/// The settings that `new` adds, but for the harmless ones, each as `key = value`. Nothing if it
/// cannot be read.
pub fn risky(context: &Context, old: Option<&str>, new: &str) -> Option<Vec<String>> {
    let old = old.and_then(|old| settings(context, old)).unwrap_or_default();
    let new = settings(context, new)?;
    let added = new.difference(&old).filter(|setting| !is_harmless(setting));
    Some(added.map(|setting| setting.replace('\n', " = ")).collect())
}

/// The settings in a config's text, each a key, a newline and a value. It is read from stdin, so
/// that no include is followed.
fn settings(context: &Context, text: &str) -> Option<BTreeSet<String>> {
    let mut command = Command::new(context.which("git")?);
    command.args(["config", "--file", "-", "--no-includes", "--list", "-z"]).current_dir("/");
    let output =
        tool::run(&mut command, "git config", text.as_bytes(), Duration::from_secs(5)).ok()?;
    Some(output.split_terminator('\0').map(String::from).collect())
}

fn is_harmless(setting: &str) -> bool {
    let key = setting.split('\n').next().unwrap_or_default();
    HARMLESS.iter().any(|(section, names)| {
        key.split('.').next() == Some(section)
            && key.rsplit('.').next().is_some_and(|name| names.contains(&name))
    })
}
