//! The spelling of a program's `exec`.

pub struct Dialect {
    pub exec: &'static [&'static str],
    pub directory: &'static str,
    pub variable: &'static str,
    /// How the program names the root user. An image need not have a name for it.
    pub root: &'static str,
    pub before_command: Option<&'static str>,
    /// Whether `run` mounts the profile's volumes. Else the guest is made to.
    pub mounts_volumes: bool,
    /// Whether a variable's `NAME=value` may be split at its commas.
    pub splits_at_commas: bool,
    /// Whether `exec` exits 1 for any failure, and logs the command's status.
    pub logs_status: bool,
}
