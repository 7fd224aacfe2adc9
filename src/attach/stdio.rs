//! Unbuffered reads and writes of this process's standard streams.

use std::os::fd::BorrowedFd;

use brig_runtime::exec::{CHUNK, Control, ProcessInput};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};

use super::terminal;

/// Copies stdin to the command, until either ends.
pub fn feed(input: &dyn ProcessInput) {
    read_stdin(|bytes| input.write(bytes).is_ok());
    input.control(Control::CloseStdin);
}

/// Gives stdin to `take`, until it ends or that returns false.
pub fn read_stdin(take: impl Fn(&[u8]) -> bool) {
    let (stdin, mut buffer) = (rustix::stdio::stdin(), vec![0; CHUNK]);
    // Reading the terminal from the background would stop this process.
    while !terminal::is_background()
        && let Ok(count @ 1..) =
            blocking(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut buffer[..]))
        && take(&buffer[..count])
    {}
}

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
