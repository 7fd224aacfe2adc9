//! A log that the guest can write to without end, and that stays small.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, JoinHandle};

const MAX_SIZE: u64 = 4 << 20;
const KEPT: u64 = MAX_SIZE / 4;

/// Starts the log afresh. It takes what is written to the returned socket, until all of that
/// socket's holders have closed it.
pub fn start(path: &Path) -> io::Result<(UnixStream, JoinHandle<()>)> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.set_len(0)?;
    let (mut source, sink) = UnixStream::pair()?;
    let pump = thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            // A full disk must not block the guest's console.
            let _ = append(&mut file, &buffer[..count]);
        }
    });
    Ok((sink, pump))
}

fn append(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    let size = file.metadata()?.len();
    if size + bytes.len() as u64 > MAX_SIZE {
        let mut tail = vec![0; KEPT as usize];
        file.read_exact_at(&mut tail, size - KEPT)?;
        file.set_len(0)?;
        file.write_all(&tail)?;
    }
    file.write_all(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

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
