//! What a runtime may offer of a guest's files.

use std::ffi::OsStr;
use std::path::Path;

use brig_base::Result;
use brig_plan::Plan;

use crate::exec::Process;

/// The guest's end of a copy, in the stream of `brig_archive::tree`. It needs nothing in the image.
pub trait Files {
    /// Writes the file or tree at `path` to its stdout.
    fn pack(&self, plan: &Plan, path: &Path) -> Result<Process>;

    /// Makes what comes on its stdin at `path`, or as `name` in it if that is a directory.
    fn unpack(&self, plan: &Plan, path: &Path, name: Option<&OsStr>) -> Result<Process>;

    /// An SFTP server on the process's stdin and stdout.
    fn sftp(&self, plan: &Plan) -> Result<Process>;

    /// Joins the process's stdin and stdout to the first of `places` that answers in the guest: addresses
    /// with their ports, or a socket's path. Its first byte says that it has connected.
    fn connect(&self, plan: &Plan, places: &[String]) -> Result<Process>;
}
