//! A command that a runtime's own program runs, on whatever streams that program is given.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

/// The size of one read. It is as large as a pipe can be, so that a read never splits a status that was
/// logged in one write.
const READ_SIZE: usize = 1 << 20;

/// A function that finds the guest's status at the end of a program's stderr. It returns the offset at which
/// that report begins, and the status.
pub type StatusReader = fn(&[u8]) -> Option<(usize, u8)>;

/// A host program that runs a command in the guest, on the streams that the caller gives it.
pub struct Handover {
    /// The runtime's program, with its arguments and variables.
    pub program: Command,
    /// How to read the real status from the program's stderr. It is set if the program exits 1 for any failing command.
    pub logged_status: Option<StatusReader>,
}

impl Handover {
    /// Works out the guest command's status from the program's `status` and the bytes of its stderr that
    /// [`relay`] `held` back. Also returns those bytes, if they were not the status after all.
    pub fn guest_status(&self, status: ExitStatus, held: Vec<u8>) -> (u8, Vec<u8>) {
        let status =
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
        match self.logged_status.filter(|_| status == 1).and_then(|find| find(&held)) {
            Some((_, logged)) => (logged, Vec::new()),
            None => (status, held),
        }
    }
}

/// Passes a stream to `write` while that returns true. A logged status at the very end is held
/// back, and returned.
pub fn relay(
    mut from: impl Read,
    find: Option<StatusReader>,
    mut write: impl FnMut(&[u8]) -> bool,
) -> Vec<u8> {
    let mut held = Vec::new();
    let mut buffer = vec![0; READ_SIZE];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let start = find.and_then(|find| find(&buffer[..count])).map_or(count, |(start, _)| start);
        let passed = [&held, &buffer[..start]].concat();
        held = buffer[start..count].to_vec();
        if !passed.is_empty() && !write(&passed) {
            break;
        }
    }
    held
}
