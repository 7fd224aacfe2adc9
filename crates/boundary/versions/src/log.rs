//! A file of records that only grows. A record that a crash or a full disk has cut costs no other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Result, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state::{find, kind, reopen};

/// The size of the largest record that is read. It is far above two of the longest paths, with all that
/// ext4 or XFS keep in attributes.
const MAX_RECORD: u64 = 4 << 20;

/// A log that is open for appending.
pub struct Log(File);

pub(crate) fn open_to_append(directory: &OwnedFd, name: &str) -> Result<File> {
    let flags = OFlags::WRONLY
        | OFlags::APPEND
        | OFlags::CREATE
        | OFlags::NOFOLLOW
        | OFlags::NONBLOCK
        | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

impl Log {
    pub fn open(directory: &OwnedFd, name: &str) -> Result<Log> {
        open_to_append(directory, name).map(Log)
    }

    /// Sets its time of modification to now, which needs no room.
    pub fn touch(&self) -> Result<()> {
        self.0.set_modified(std::time::SystemTime::now())
    }

    pub fn sync(&self) -> Result<()> {
        self.0.sync_data()
    }

    /// Appends a record, and returns its size. Each is in postcard and COBS, between two zero bytes.
    pub fn append(&self, record: &impl Serialize) -> Result<usize> {
        let bytes = [vec![0], postcard::to_stdvec_cobs(record).map_err(io::Error::other)?].concat();
        (&self.0).write_all(&bytes).map(|()| bytes.len())
    }
}

/// A log that is open for reading.
pub struct Reader(File);

/// Where a record lies in its log.
#[derive(Clone, Copy)]
pub struct Position {
    offset: u64,
    size: u32,
}

impl Reader {
    /// Opens the log at `path`. Returns `None` if no regular file is there.
    pub fn open(directory: &OwnedFd, path: &Path) -> Result<Option<Reader>> {
        match find(directory, path)? {
            Some(found) if kind(&found)?.is_file() => Ok(Some(Reader(reopen(&found)?))),
            _ => Ok(None),
        }
    }

    pub fn modified(&self) -> Result<std::time::SystemTime> {
        self.0.metadata()?.modified()
    }

    /// Visits the records from the offset `from` on, and returns the offset after the last whole one.
    pub fn visit<T: DeserializeOwned>(
        &self,
        from: u64,
        mut visit: impl FnMut(T, Position),
    ) -> Result<u64> {
        let mut reader = BufReader::new(&self.0);
        let mut bytes = Vec::new();
        let mut end = from;
        reader.seek(SeekFrom::Start(from))?;
        while reader.by_ref().take(MAX_RECORD).read_until(0, &mut bytes)? > 0
            && bytes.ends_with(&[0])
        {
            let position = Position { offset: end, size: bytes.len() as u32 };
            end += bytes.len() as u64;
            if bytes.len() > 1
                && let Ok(record) = postcard::from_bytes_cobs(&mut bytes)
            {
                visit(record, position);
            }
            bytes.clear();
        }
        Ok(end)
    }

    /// Reads the record at a position that [`Reader::visit`] gave.
    pub fn at<T: DeserializeOwned>(&self, position: Position) -> Result<T> {
        let mut bytes = vec![0; position.size as usize];
        self.0.read_exact_at(&mut bytes, position.offset)?;
        postcard::from_bytes_cobs(&mut bytes).map_err(io::Error::other)
    }
}

/// The records from the offset `from` on, and the offset after the last whole one.
pub fn read<T: DeserializeOwned>(
    directory: &OwnedFd,
    name: &str,
    from: u64,
) -> Result<(Vec<T>, u64)> {
    let mut records = Vec::new();
    let reader = Reader::open(directory, name.as_ref())?;
    let end =
        reader.map_or(Ok(0), |reader| reader.visit(from, |record, _| records.push(record)))?;
    Ok((records, end))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn a_record_that_was_cut_costs_no_other(first in any::<Vec<u8>>(), last in any::<Vec<u8>>(), lost in 2..20u64) {
            let scratch = tempfile::tempdir().unwrap();
            let directory = File::open(&scratch).unwrap().into();
            let log = Log::open(&directory, "log").unwrap();
            let size = log.append(&first).unwrap() + log.append(&vec![7u8; 30]).unwrap();
            log.0.set_len(size as u64 - lost).unwrap();
            log.append(&last).unwrap();
            prop_assert_eq!(read::<Vec<u8>>(&directory, "log", 0).unwrap().0, [first, last]);
        }
    }
}
