//! Unix sockets in brig's own directories.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

/// Calls `action` with a short path to the socket `name` in `directory`. The path goes through a descriptor of the
/// directory, since a socket's path holds only 107 bytes.
pub fn at_short_path<T>(
    directory: &Path,
    name: &str,
    action: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(directory)?;
    action(format!("{}/{name}", crate::descriptors::path_of(&directory)))
}

/// Accepts connections to `listener` without end. A failed accept most likely means that descriptors have run out, so
/// it pauses to let some client leave.
pub fn connections(listener: &UnixListener) -> impl Iterator<Item = UnixStream> {
    let pause = |_: &io::Error| std::thread::sleep(Duration::from_millis(100));
    listener.incoming().filter_map(move |accepted| accepted.inspect_err(pause).ok())
}

/// Whether `timeout` passes with nothing to read and the stream still open. It blocks for up to that long.
pub fn is_silent_for(reader: &BufReader<UnixStream>, timeout: Duration) -> bool {
    let mut waits = [PollFd::new(reader.get_ref(), PollFlags::IN)];
    let timeout = timeout.try_into().ok();
    reader.buffer().is_empty()
        && rustix::io::retry_on_intr(|| rustix::event::poll(&mut waits, timeout.as_ref())) == Ok(0)
}
