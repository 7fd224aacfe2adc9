//! A template's file: frames of the devices' state and of the memory that is not zero, then a
//! checksum of them all.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::{CrcReader, CrcWriter};
use rustix::fs::SeekFrom;

const PAGE: usize = 4096;
const MAX_FRAME: usize = 16 << 20;
/// In place of an offset in memory.
const DEVICES: u64 = u64::MAX;

pub fn write(to: &File, memory: &File, devices: &[u8]) -> io::Result<()> {
    let mut to = CrcWriter::new(BufWriter::with_capacity(1 << 20, to));
    let mut frame = |offset: u64, bytes: &[u8]| {
        to.write_all(&[offset, bytes.len() as u64].map(u64::to_le_bytes).concat())?;
        to.write_all(bytes)
    };
    let (mut at, mut buffer) = (0, vec![0; 1 << 20]);
    while let Ok(start) = rustix::fs::seek(memory, SeekFrom::Data(at)) {
        let size =
            (rustix::fs::seek(memory, SeekFrom::Hole(start))? - start).min(buffer.len() as u64);
        let block = &mut buffer[..size as usize];
        memory.read_exact_at(block, start)?;
        let used: Vec<_> = block.chunks(PAGE).map(|page| page != [0; PAGE]).collect();
        let mut from = 0;
        for run in used.chunk_by(|one, next| one == next) {
            let to = block.len().min(from + run.len() * PAGE);
            if run[0] {
                frame(start + from as u64, &block[from..to])?;
            }
            from = to;
        }
        at = start + size;
    }
    frame(DEVICES, devices)?;
    let sum = to.crc().sum();
    to.write_all(&sum.to_le_bytes())?;
    to.flush()
}

/// Fills `memory`, and returns the devices' state.
pub fn read(path: &Path, memory: &File) -> io::Result<Vec<u8>> {
    let damaged = || io::Error::other("the template is damaged");
    let (mut from, mut bytes) = (CrcReader::new(BufReader::new(File::open(path)?)), Vec::new());
    let room = memory.metadata()?.len();
    loop {
        let mut header = [[0; 8]; 2];
        from.read_exact(header.as_flattened_mut())?;
        let [offset, size] = header.map(u64::from_le_bytes);
        if size > MAX_FRAME as u64 || offset != DEVICES && offset.saturating_add(size) > room {
            return Err(damaged());
        }
        bytes.resize(size as usize, 0);
        from.read_exact(&mut bytes)?;
        if offset == DEVICES {
            let (sum, mut stated) = (from.crc().sum(), [0; 4]);
            from.read_exact(&mut stated)?;
            return if stated == sum.to_le_bytes() { Ok(bytes) } else { Err(damaged()) };
        }
        memory.write_all_at(&bytes, offset)?;
    }
}
