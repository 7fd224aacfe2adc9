//! Runs `sqfstar` confined, since the tar that it parses holds an image's bytes.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use brig_confine::{Confinement, Mechanisms};

const ROLE: &str = "__sqfstar";
/// The options of `sqfstar`. LZ4 costs the guest the least to read, and without `-mem` it takes a
/// quarter of the host's memory.
const OPTIONS: &str = "-comp lz4 -mem 64M -processors 2 -no-duplicates -quiet -no-progress \
                       -exit-on-error -root-mode 755 -root-uid 0 -root-gid 0";

/// The command that runs `sqfstar` confined. It can write only in the directory of `disk`, which
/// should hold nothing else.
pub fn command(program: &Path, disk: &Path) -> io::Result<Command> {
    let mut command = brig_unix::process::helper(ROLE);
    command.arg(program).arg(std::path::absolute(disk)?);
    Ok(command)
}

/// Confines this process and replaces it with `sqfstar`, if `role` is that helper's. Returns `None` for any other role.
pub fn run_helper(role: &str) -> Option<ExitCode> {
    let words: Vec<OsString> = std::env::args_os().skip(2).collect();
    let (ROLE, [program, disk]) = (role, &words[..]) else { return None };
    let directory = Path::new(disk).parent()?;
    let error = match Confinement::sqfstar(Mechanisms::of_host(), program.as_ref(), directory)
        .and_then(Confinement::apply)
    {
        Ok(()) => Command::new(program).args(OPTIONS.split_whitespace()).arg(disk).exec(),
        Err(error) => error,
    };
    eprintln!("cannot run it confined: {error}");
    Some(ExitCode::FAILURE)
}
