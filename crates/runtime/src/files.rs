//! What a runtime offers if it can copy a guest's files, and serve SFTP and forwarded connections for SSH.

use std::ffi::OsStr;
use std::path::Path;

use brig_base::Result;
use brig_plan::Plan;

use crate::exec::Process;

/// Starts the guest's end of a copy or of an SSH channel, and needs no program in the image for that. A copy
/// travels in the stream format of `brig_archive::tree`.
pub trait Files {
    /// Starts a process that writes the file or tree at `path` to its stdout.
    fn pack(&self, plan: &Plan, path: &Path) -> Result<Process>;

    /// Starts a process that unpacks its stdin at `path`. If `path` is a directory, the copy goes inside it as `name`.
    fn unpack(&self, plan: &Plan, path: &Path, name: Option<&OsStr>) -> Result<Process>;

    /// Starts an SFTP server, which speaks on its stdin and stdout.
    fn sftp(&self, plan: &Plan) -> Result<Process>;

    /// Starts a process that joins its stdin and stdout to the first of `places` that answers in the guest.
    /// Each place is an address with its port, or a socket's path. The process writes one byte first, to say
    /// that it has connected.
    fn connect(&self, plan: &Plan, places: &[String]) -> Result<Process>;
}
