//! A template's file: the pages of memory that are not zero, the devices' state, and an index of both.
//!
//! A checksum would cost each start as much as the copy does. So the file is synced before it gets its
//! name, and its index holds its time of modification, which any later write changes.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use brig_protocol::{ByteBuf, MAX_HOST_FRAME, read_frame, write_frame};
use rustix::fs::SeekFrom;
use serde::{Deserialize, Serialize};

const PAGE: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Index {
    /// The file's time of modification, in whole seconds, which every file system can store.
    modified: u64,
    /// Each offset in memory with its length, in the order of their bytes in the file.
    ranges: Vec<(u64, u64)>,
    devices: ByteBuf,
}

/// Writes a template to `file`, from a stopped guest's `memory` and the state of its `devices`.
pub fn write(file: &File, memory: &File, devices: Vec<u8>) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(1 << 20, file);
    let mut ranges = Vec::<(u64, u64)>::new();
    let mut at = 0;
    let mut buffer = vec![0; 1 << 20];
    while let Ok(start) = rustix::fs::seek(memory, SeekFrom::Data(at)) {
        let size =
            (rustix::fs::seek(memory, SeekFrom::Hole(start))? - start).min(buffer.len() as u64);
        let block = &mut buffer[..size as usize];
        memory.read_exact_at(block, start)?;
        for (offset, page) in (start..).step_by(PAGE).zip(block.chunks(PAGE)) {
            match ranges.last_mut() {
                _ if page == [0; PAGE] => continue,
                Some((first, length)) if *first + *length == offset => *length += PAGE as u64,
                _ => ranges.push((offset, PAGE as u64)),
            }
            to.write_all(page)?;
        }
        at = start + size;
    }
    // The time is set in the past, so that even a write within this second changes it.
    let modified = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?.as_secs() - 2;
    let end: u64 = ranges.iter().map(|(_, length)| length).sum();
    write_frame(&mut to, &Index { modified, ranges, devices: devices.into() })?;
    to.write_all(&end.to_le_bytes()).and_then(|()| to.flush())?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(modified))?;
    file.sync_all()
}

/// Fills `memory`, and returns the devices' state.
pub fn read(path: &Path, mut memory: &File) -> io::Result<Vec<u8>> {
    let damaged = || io::Error::other("the template is damaged");
    let mut file = File::open(path)?;
    let mut end = [0; 8];
    let metadata = file.metadata()?;
    file.read_exact_at(&mut end, metadata.len().checked_sub(8).ok_or_else(damaged)?)?;
    file.seek(io::SeekFrom::Start(u64::from_le_bytes(end)))?;
    let index: Index = read_frame(&file, MAX_HOST_FRAME)?;
    if metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).ok()
        != Some(Duration::from_secs(index.modified))
    {
        return Err(damaged());
    }
    let mut from = 0;
    for (offset, length) in index.ranges {
        let end = from + length;
        memory.seek(io::SeekFrom::Start(offset))?;
        while from < end {
            let left = (end - from) as usize;
            if rustix::fs::sendfile(memory, &file, Some(&mut from), left)? == 0 {
                return Err(damaged());
            }
        }
    }
    Ok(index.devices.into_vec())
}
