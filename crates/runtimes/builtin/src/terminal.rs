//! Which terminal the user has. Agents choose their keys, colours and notifications by that.

use std::fs::File;
use std::path::{Path, PathBuf};

use brig_base::{Context, files};
use brig_protocol::Entry;

use crate::skeleton::file;

/// The variables that identify the terminal program. None of them names a socket, a host or a person.
const IDENTITY: [&str; 11] = [
    "COLORFGBG",
    "KITTY_WINDOW_ID",
    "KONSOLE_VERSION",
    "LC_TERMINAL",
    "LC_TERMINAL_VERSION",
    "TERMINAL_EMULATOR",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "VTE_VERSION",
    "WT_SESSION",
    "XTERM_VERSION",
];
/// The values of `TERM` for which every system has a terminfo description.
const COMMON: [&str; 10] = [
    "dumb",
    "linux",
    "vt100",
    "vt220",
    "xterm",
    "xterm-256color",
    "screen",
    "screen-256color",
    "tmux",
    "tmux-256color",
];
const IN_USR: [&str; 2] = ["/usr/lib/terminfo", "/usr/share/terminfo"];
const MAX_DESCRIPTION: usize = 32 << 10;
/// How a compiled description begins, in each of its two formats.
const MAGIC: [&[u8]; 2] = [b"\x1a\x01", b"\x1e\x02"];

/// The variables that identify the user's terminal program, with their values, where they are set.
pub fn identity(context: &Context) -> impl Iterator<Item = (&'static str, String)> {
    IDENTITY.into_iter().filter_map(|name| Some((name, context.var(name)?)))
}

/// Returns the user's `TERM` and a skeleton file with its terminfo description, unless every system has that one.
pub fn description(context: &Context) -> Option<(String, Entry)> {
    let name = context.var("TERM").filter(|name| !COMMON.contains(&name.as_str()))?;
    let listed = std::env::split_paths(context.raw("TERMINFO_DIRS").unwrap_or_default());
    let own = context
        .path("TERMINFO")
        .into_iter()
        .chain([context.dirs.home.join(".terminfo")])
        .chain(listed);
    let mut tops = own.chain(["/etc/terminfo"].iter().chain(&IN_USR).map(PathBuf::from));
    let bytes = tops.find_map(|top| read(&top, &name))?;
    let entry = file(&format!("/etc/terminfo/{}", relative(&name)?), bytes);
    Some((name, entry))
}

/// Returns the user's `TERM` if the guest has a description of it, and `xterm-256color` otherwise. `described`
/// is the `TERM` whose description the guest was given at its boot.
pub fn name(context: &Context, described: Option<&str>, has_host_usr: bool) -> String {
    let is_known = |name: &String| {
        COMMON.contains(&name.as_str())
            || described == Some(name)
            || has_host_usr && IN_USR.iter().any(|top| read(top.as_ref(), name).is_some())
    };
    context.var("TERM").filter(is_known).unwrap_or("xterm-256color".into())
}

fn relative(name: &str) -> Option<String> {
    let first = name.chars().next().filter(char::is_ascii_alphanumeric)?;
    (!name.contains('/')).then(|| format!("{first}/{name}"))
}

fn read(top: &Path, name: &str) -> Option<Vec<u8>> {
    let path = Some(top.join(relative(name)?)).filter(|path| path.is_file())?;
    let bytes = files::read_limited(File::open(path).ok()?, MAX_DESCRIPTION).ok()?;
    MAGIC.iter().any(|magic| bytes.starts_with(magic)).then_some(bytes)
}
