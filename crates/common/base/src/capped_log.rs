//! A log that can be written to without end and stays small.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const CUT: &[u8] = b"brig: the log reached its limit, and what came before this is dropped\n";

/// How much of what it has read a follower keeps, to find its place after a cut.
const REMEMBERED: usize = 4096;

/// A log file that drops its oldest part when it would grow past a limit.
pub struct CappedLog {
    file: File,
    limit: u64,
}

impl CappedLog {
    /// Opens the log for appending, with a `limit` in bytes. A new file is readable only by the user.
    pub fn open(path: &Path, limit: u64) -> io::Result<CappedLog> {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        Ok(CappedLog { file, limit })
    }

    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)
    }

    /// Appends `bytes`. If they would take the log past its limit, it is first cut back to its newest quarter.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let size = self.file.metadata()?.len();
        if size + bytes.len() as u64 > self.limit {
            let kept = size.min(self.limit / 4);
            let mut tail = vec![0; kept as usize];
            self.file.read_exact_at(&mut tail, size - kept)?;
            self.clear()?;
            self.file.write_all(CUT)?;
            self.file.write_all(&tail)?;
        }
        self.file.write_all(bytes)
    }
}

/// Reads a log as it grows and is cut.
pub struct Follower {
    file: File,
    last: Vec<u8>,
}

impl Follower {
    pub fn new(file: File) -> Follower {
        Follower { file, last: Vec::new() }
    }

    /// Returns what has been appended since the last call. If a cut has made its place in the log unclear, it repeats
    /// bytes rather than skip any.
    pub fn read_new(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = self.read_from(SeekFrom::Current(-(self.last.len() as i64)))?;
        if !bytes.starts_with(&self.last) {
            bytes = self.read_from(SeekFrom::Start(0))?;
        }
        let seen = memchr::memmem::find(&bytes, &self.last).map_or(0, |at| at + self.last.len());
        self.last = bytes[bytes.len().saturating_sub(REMEMBERED)..].to_vec();
        Ok(bytes.split_off(seen))
    }

    fn read_from(&mut self, place: SeekFrom) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.seek(place)?;
        self.file.read_to_end(&mut bytes).map(|_| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_misses_nothing_at_a_cut_or_is_told() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut log = CappedLog::open(file.path(), 64 << 10).unwrap();
        let mut follower = Follower::new(file.reopen().unwrap());
        let lines = |from: usize| String::from_iter((from..from + 500).map(|n| format!("{n}\n")));
        for from in (0..50_000).step_by(500) {
            log.append(lines(from).as_bytes()).unwrap();
            assert_eq!(follower.read_new().unwrap(), lines(from).as_bytes());
        }
        (100..200).for_each(|n| log.append(lines(n * 500).as_bytes()).unwrap());
        assert!(follower.read_new().unwrap().starts_with(CUT));
    }
}
