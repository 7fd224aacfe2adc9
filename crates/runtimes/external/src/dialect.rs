//! The flags and quirks of each program's `exec` command.

/// How one program's `exec` is called, and how it behaves.
pub struct Dialect {
    /// The first arguments of every `exec`.
    pub exec: &'static [&'static str],
    /// The flag that sets the working directory.
    pub directory: &'static str,
    /// The flag that sets an environment variable.
    pub variable: &'static str,
    /// How the program names the root user. An image need not have a name for it.
    pub root: &'static str,
    /// The argument that must come between the sandbox's name and the command, if any.
    pub before_command: Option<&'static str>,
    /// Whether `run` mounts the profile's volumes. If not, brig mounts them with a script in the guest.
    pub mounts_volumes: bool,
    /// Whether a variable's `NAME=value` may be split at its commas.
    pub splits_at_commas: bool,
    /// Whether `exec` exits 1 for any failure, and logs the command's status.
    pub logs_status: bool,
}
