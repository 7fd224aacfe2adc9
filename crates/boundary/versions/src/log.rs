//! A file of records that only grows. A record that a crash or a full disk has cut costs no other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Result, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state::{find, kind, reopen};

/// Far above a path with all that ext4 or XFS keep in attributes.
const MAX_RECORD: u64 = 1 << 20;

pub struct Log(File);

impl Log {
    pub fn open(directory: &OwnedFd, name: &str) -> Result<Log> {
        let flags = OFlags::WRONLY
            | OFlags::APPEND
            | OFlags::CREATE
            | OFlags::NOFOLLOW
            | OFlags::NONBLOCK
            | OFlags::CLOEXEC;
        Ok(Log(rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into()))
    }

    /// Returns the record's size. Each is in postcard and COBS, between two zero bytes.
    pub fn append(&self, record: &impl Serialize) -> Result<usize> {
        let bytes = [vec![0], postcard::to_stdvec_cobs(record).map_err(io::Error::other)?].concat();
        (&self.0).write_all(&bytes).map(|()| bytes.len())
    }
}

/// The records from the offset `from` on, and the offset after the last whole one.
pub fn read<T: DeserializeOwned>(
    directory: &OwnedFd,
    name: &str,
    from: u64,
) -> Result<(Vec<T>, u64)> {
    let (mut records, mut end) = (Vec::new(), from);
    let file = match find(directory, Path::new(name))? {
        Some(found) if kind(&found)?.is_file() => reopen(&found)?,
        _ => return Ok((records, 0)),
    };
    let (mut reader, mut bytes) = (BufReader::new(file), Vec::new());
    reader.seek(SeekFrom::Start(from))?;
    while reader.by_ref().take(MAX_RECORD).read_until(0, &mut bytes)? > 0 && bytes.ends_with(&[0]) {
        end += bytes.len() as u64;
        if bytes.len() > 1 {
            records.extend(postcard::from_bytes_cobs(&mut bytes).ok());
        }
        bytes.clear();
    }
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
