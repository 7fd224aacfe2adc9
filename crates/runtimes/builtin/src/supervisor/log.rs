//! The logs of a sandbox, which can be written to without end and stay small.

use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, JoinHandle};

use brig_base::capped_log::CappedLog;
use brig_base::text;

const MAX_SIZE: u64 = 4 << 20;
const MAX_LINE: u64 = 8192;

/// Starts a log afresh. It takes what is written to the returned socket, until all of that
/// socket's holders have closed it.
pub fn start(path: &Path) -> io::Result<(UnixStream, JoinHandle<()>)> {
    let mut file = CappedLog::open(path, MAX_SIZE)?;
    file.clear()?;
    let (mut source, sink) = UnixStream::pair()?;
    let pump = thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            // A full disk must not block the guest's console.
            let _ = file.append(&buffer[..count]);
        }
    });
    Ok((sink, pump))
}

/// Sends the stderr of this process, and so of its children, to a log until it is dropped.
pub struct StderrLog {
    sink: UnixStream,
    pump: Option<JoinHandle<()>>,
}

impl StderrLog {
    /// Starts logging to `path`. What earlier boots logged is kept, since a crash is often looked into only
    /// after the next start.
    pub fn start(path: &Path) -> io::Result<StderrLog> {
        let mut file = CappedLog::open(path, MAX_SIZE)?;
        let (source, sink) = UnixStream::pair()?;
        rustix::stdio::dup2_stderr(&sink)?;
        let pump = thread::spawn(move || {
            let mut source = BufReader::new(source);
            let mut line = Vec::new();
            while let Ok(1..) = source.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
                // A full disk must not block the process that logs.
                let _ = file.append(text::printable(&String::from_utf8_lossy(&line)).as_bytes());
                line.clear();
            }
        });
        Ok(StderrLog { sink, pump: Some(pump) })
    }
}

impl Drop for StderrLog {
    /// Waits until all is written, a panic of the main thread included.
    fn drop(&mut self) {
        if self.sink.shutdown(Shutdown::Write).is_ok() {
            self.pump.take().map(JoinHandle::join);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn a_flood_leaves_the_log_small_with_its_newest_lines() {
        let scratch = tempfile::NamedTempFile::new().unwrap();
        let (mut sink, pump) = start(scratch.path()).unwrap();
        sink.write_all(&vec![b'x'; 3 * MAX_SIZE as usize]).unwrap();
        sink.write_all(b"last").unwrap();
        drop(sink);
        pump.join().unwrap();
        let log = std::fs::read(scratch.path()).unwrap();
        assert!(log.len() as u64 <= MAX_SIZE && log.ends_with(b"xlast"));
    }
}
