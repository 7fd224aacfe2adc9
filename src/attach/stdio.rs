//! Unbuffered reads and writes of this process's standard streams.

use std::io::{PipeReader, PipeWriter};
use std::os::fd::BorrowedFd;

use brig_runtime::exec::{CHUNK, Control, ProcessInput};
use brig_screen::KeyPress;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};

use super::terminal;

/// stdin, for as long as a command is attached.
pub struct Input {
    /// Where the key presses that are read from a terminal are noted, for the filter of the guest's output.
    pub keys: KeyPress,
    /// A pipe whose other end is closed when the command has ended, which stops the reading. A read of stdin that
    /// was still waiting would otherwise take the answer to brig's own next question.
    ended: PipeReader,
}

impl Input {
    /// Returns the input, and the writing end of a pipe. Reading from a terminal goes on until that end is dropped.
    pub fn open(keys: KeyPress) -> std::io::Result<(Input, PipeWriter)> {
        std::io::pipe().map(|(ended, attached)| (Input { keys, ended }, attached))
    }

    /// Copies stdin to the command, until either ends.
    pub fn feed(&self, command: &dyn ProcessInput) {
        self.read(|bytes| command.write(bytes).is_ok());
        command.control(Control::CloseStdin);
    }

    /// Passes each chunk of stdin to `take`, until stdin ends or `take` returns false.
    pub fn read(&self, take: impl Fn(&[u8]) -> bool) {
        let stdin = rustix::stdio::stdin();
        let mut buffer = vec![0; CHUNK];
        let is_terminal = rustix::termios::isatty(stdin);
        let is_attached = || {
            let mut waits =
                [PollFd::new(&self.ended, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut waits, None)).is_ok()
                && waits[0].revents().is_empty()
        };
        // Reading the terminal from the background would stop this process.
        while !terminal::is_background()
            && (!is_terminal || is_attached())
            && let Ok(count @ 1..) =
                blocking(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..]))
        {
            is_terminal.then(|| self.keys.note(&buffer[..count]));
            if !take(&buffer[..count]) {
                break;
            }
        }
    }
}

/// Writes all of `bytes`, and waits for room if `target` is non-blocking.
pub fn write_all(target: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[blocking(target, PollFlags::OUT, || rustix::io::write(target, bytes))?..];
    }
    Ok(())
}

/// Waits until `transfer` can go on. Our parent may have left a stream non-blocking, as Node does.
fn blocking(
    stream: BorrowedFd<'_>,
    ready: PollFlags,
    mut transfer: impl FnMut() -> Result<usize>,
) -> Result<usize> {
    loop {
        match transfer() {
            Err(Errno::AGAIN | Errno::INTR) => {
                rustix::io::retry_on_intr(|| {
                    rustix::event::poll(&mut [PollFd::new(&stream, ready)], None)
                })?;
            }
            result => return result,
        }
    }
}
