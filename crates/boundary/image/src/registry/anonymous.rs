//! Trying again with no login, since one that has expired makes a registry refuse a public image.

use std::process::Command;

use brig_base::{Context, Notice, Result, files};

/// The warning that a registry refused the user's login, and that brig went on without it.
pub fn notice(registry: &str) -> Notice {
    Notice::new(format!("{registry} refused your login, so brig went on without it")).action(
        format!("`docker login {registry}` renews it, and `docker logout {registry}` drops it"),
    )
}

/// Whether a tool's output says that a registry turned it away.
pub fn was_refused(output: &str) -> bool {
    let output = output.to_lowercase();
    ["unauthorized", "denied", "forbidden"].iter().any(|word| output.contains(word))
}

/// Points a tool that reads Docker's `config.json` at an empty one.
pub fn without_login<'a>(context: &Context, command: &'a mut Command) -> Result<&'a mut Command> {
    let directory = context.dirs.cache.join("anonymous");
    files::replace(&directory.join("config.json"), b"{}", 0o600)?;
    Ok(command.env("DOCKER_CONFIG", directory))
}
