//! Running an outside program that might never end.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal};

/// Past `limit`, its whole process group is killed. `input` must fit in a pipe.
pub fn output_within(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn()?;
    let (group, (done, result)) = (Pid::from_child(&child), mpsc::channel());
    child.stdin.take().into_iter().for_each(|mut stdin| drop(stdin.write_all(input)));
    std::thread::spawn(move || done.send(child.wait_with_output()));
    result.recv_timeout(limit).unwrap_or_else(|_| {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", limit.as_secs())))
    })
}
