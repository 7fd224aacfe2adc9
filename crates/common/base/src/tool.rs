//! Running an external program that might never end.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use zeroize::Zeroizing;

use crate::{Failure, Result, ResultExt};

const MAX_OUTPUT: u64 = 16 << 20;
const SHOWN_LINES: usize = 12;

/// The last lines that a tool printed, for an error message.
pub fn last_lines(output: &Output) -> Vec<String> {
    let output = [&output.stdout[..], b"\n", &output.stderr].concat();
    let output = crate::text::printable(&String::from_utf8_lossy(&output));
    let lines: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let kept = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
    kept.iter().map(|line| line.chars().take(400).collect()).collect()
}

/// Runs a tool and returns its stdout. If it fails or runs past `limit`, the failure names it as `what`.
pub fn run(command: &mut Command, what: &str, input: &[u8], limit: Duration) -> Result<String> {
    let output = output_within(command, input, limit).or_cannot(format_args!("run `{what}`"))?;
    succeeded(what, &output)
}

/// Returns the stdout of a tool that has succeeded, or else a failure that quotes its last lines.
pub fn succeeded(what: &str, output: &Output) -> Result<String> {
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let failure = Failure::general(format!("`{what}` failed ({})", output.status));
    Err(last_lines(output).into_iter().fold(failure, Failure::note))
}

/// Runs a program with `input`, and collects its output. Past `limit`, its whole process group is
/// killed.
pub fn output_within(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    output_to(command, input, Stdio::piped(), limit)
}

/// As [`output_within`], for a `stdout` that may be too large to collect.
#[tracing::instrument(name = "run", level = "debug", skip_all, fields(program = ?command.get_program()))]
pub fn output_to(
    command: &mut Command,
    input: &[u8],
    stdout: Stdio,
    limit: Duration,
) -> io::Result<Output> {
    command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn()?;
    let group = Pid::from_child(&child);
    let (done, result) = mpsc::channel();
    let stdin = child.stdin.take();
    let input = Zeroizing::new(input.to_vec());
    std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
    let streams = (gather(child.stdout.take()), gather(child.stderr.take()));
    std::thread::spawn(move || {
        let stdout = streams.0.join();
        let stderr = streams.1.join();
        let stdout = stdout.unwrap_or_default();
        let stderr = stderr.unwrap_or_default();
        done.send(child.wait().map(|status| Output { status, stdout, stderr }))
    });
    result.recv_timeout(limit).unwrap_or_else(|_| {
        rustix::process::kill_process_group(group, Signal::KILL)
            .or_log("kill a program that has timed out");
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", limit.as_secs())))
    })
}

/// Reads a stream on a new thread, up to a limit, and drops the rest, since it may carry a guest's output.
fn gather(stream: Option<impl Read + Send + 'static>) -> std::thread::JoinHandle<Vec<u8>> {
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(mut stream) = stream {
            let kept = stream.by_ref().take(MAX_OUTPUT).read_to_end(&mut bytes);
            kept.and_then(|_| io::copy(&mut stream, &mut io::sink()))
                .or_log("read a program's output");
        }
        bytes
    })
}
