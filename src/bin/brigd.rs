//! `brigd` only runs the `brig` beside it in the role of the daemon, so the two can never differ in what they do.
#![forbid(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let brig = std::env::current_exe().unwrap_or_default().with_file_name("brig");
    let error =
        Command::new(&brig).arg0("brigd").arg("__daemon").args(std::env::args_os().skip(1)).exec();
    eprintln!("brigd: cannot run {}: {error}; install brig beside brigd", brig.display());
    ExitCode::FAILURE
}
