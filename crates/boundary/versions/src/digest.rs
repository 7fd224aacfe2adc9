//! Hashes and copies a file at a cost that follows its data, however large its holes.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use sha2::{Digest, Sha256, Sha512_256};

const BLOCK: usize = 64 << 10;
const PAGE: usize = 4 << 10;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// Returns the file's digest, and writes the bytes that it covers to the empty file `copy`.
///
/// The digest is the file's SHA-256, unless an aligned 64 KiB block is all zeros. Such blocks count
/// by their position only, so two equal files have one digest wherever their holes are.
pub fn of_file(file: &File, copy: Option<&File>) -> io::Result<[u8; 32]> {
    let mut hasher = Hasher::default();
    let size = file.metadata()?.len();
    for_each_block(file, size, |block, offset| {
        hasher.update(block, offset);
        copy.map_or(Ok(()), |copy| write_sparse(copy, block, offset))
    })?;
    copy.map_or(Ok(()), |copy| copy.set_len(size))?;
    Ok(hasher.finish(size))
}

/// The digest of a file that holds these bytes.
pub fn of_bytes(bytes: &[u8]) -> [u8; 32] {
    let mut hasher = Hasher::default();
    for (block, offset) in bytes.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
        (*block != ZEROS).then(|| hasher.update(block, offset));
    }
    hasher.finish(bytes.len() as u64)
}

/// Copies a file's data to the empty file `to`. The kernel shares the blocks where it can.
pub fn copy(from: &File, to: &File) -> io::Result<()> {
    let size = from.metadata()?.len();
    copy_range(from, to, 0..size).and_then(|()| to.set_len(size))
}

/// Copies `range` of `from` to the same offsets in `to`. A hole stays a hole, unless `to` has data there.
pub fn copy_range(mut from: &File, mut to: &File, range: Range<u64>) -> io::Result<()> {
    let mut end = range.start;
    while end < range.end {
        let start = next_data(from, end)?.min(range.end);
        write_zeros(to, end..start)?;
        if start == range.end {
            break;
        }
        end = rustix::fs::seek(from, SeekFrom::Hole(start))?.min(range.end);
        from.seek(io::SeekFrom::Start(start)).and(to.seek(io::SeekFrom::Start(start)))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
    Ok(())
}

/// Overwrites the data in `range` with zeros, and leaves its holes.
fn write_zeros(file: &File, mut range: Range<u64>) -> io::Result<()> {
    while !range.is_empty()
        && let Some(start) = Some(next_data(file, range.start)?).filter(|start| *start < range.end)
    {
        let end =
            rustix::fs::seek(file, SeekFrom::Hole(start))?.min(range.end).min(start + BLOCK as u64);
        file.write_all_at(&ZEROS[..(end - start) as usize], start)?;
        range.start = end;
    }
    Ok(())
}

#[derive(Default)]
struct Hasher {
    data: Sha256,
    positions: Sha512_256,
    hashed: u64,
}

impl Hasher {
    fn update(&mut self, block: &[u8], offset: u64) {
        self.data.update(block);
        self.positions.update(offset.to_le_bytes());
        self.hashed += block.len() as u64;
    }

    fn finish(self, size: u64) -> [u8; 32] {
        match self.hashed == size {
            true => self.data.finalize().into(),
            // A file with zero blocks gets another hash function, so that no file's plain digest equals its digest.
            false => self
                .positions
                .chain_update(self.data.finalize())
                .chain_update(size.to_le_bytes())
                .finalize()
                .into(),
        }
    }
}

/// Visits each aligned block that is not all zeros. A last, partial block is always visited.
fn for_each_block(
    file: &File,
    size: u64,
    mut visit: impl FnMut(&[u8], u64) -> io::Result<()>,
) -> io::Result<()> {
    let mut offset = 0;
    let mut buffer = vec![0; size.min(BLOCK as u64) as usize];
    while offset < size {
        offset = next_data(file, offset)?.clamp(offset, size) / BLOCK as u64 * BLOCK as u64;
        let block = &mut buffer[..(size - offset).min(BLOCK as u64) as usize];
        file.read_exact_at(block, offset)?;
        if !block.is_empty() && *block != ZEROS {
            visit(block, offset)?;
        }
        offset += BLOCK as u64;
    }
    Ok(())
}

/// The SHA-256 of every byte, holes included, which the journals of older releases hold.
pub fn dense(file: &File) -> io::Result<[u8; 32]> {
    let mut rest = file.take(file.metadata()?.len());
    let mut hash = Sha256::new();
    let mut buffer = vec![0; BLOCK];
    while let count @ 1.. = rest.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok(hash.finalize().into())
}

/// The first offset from `offset` on that is in no hole.
fn next_data(file: &File, offset: u64) -> io::Result<u64> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(u64::MAX),
        found => Ok(found?),
    }
}

/// Writes `block` at `offset`, and leaves a hole for each page of zeros.
fn write_sparse(file: &File, block: &[u8], offset: u64) -> io::Result<()> {
    let has_data: Vec<_> = block.chunks(PAGE).map(|page| *page != ZEROS[..page.len()]).collect();
    let mut start = 0;
    for run in has_data.chunk_by(|one, next| one == next) {
        let end = block.len().min(start + run.len() * PAGE);
        if run[0] {
            file.write_all_at(&block[start..end], offset + start as u64)?;
        }
        start = end;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sparse(size: u64, marks: &[u64]) -> File {
        let file = tempfile::tempfile().unwrap();
        marks.iter().for_each(|at| file.write_all_at(b"x", *at).unwrap());
        file.set_len(size).unwrap();
        file
    }

    fn bytes(file: &File) -> Vec<u8> {
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    #[test]
    fn a_terabyte_of_holes_is_hashed_and_stays_sparse() {
        let file = sparse(1 << 40, &[5, 1 << 39]);
        let copy = tempfile::tempfile().unwrap();
        let hash = of_file(&file, Some(&copy)).unwrap();
        assert_eq!(of_file(&copy, None).unwrap(), hash);
        assert_ne!(of_file(&sparse(1 << 40, &[5, 1 << 38]), None).unwrap(), hash);
        assert_ne!(of_file(&sparse(1 << 41, &[5, 1 << 39]), None).unwrap(), hash);
        let copied = copy.metadata().unwrap();
        assert!(copied.len() == 1 << 40 && copied.blocks() < 128, "{copied:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..Default::default() })]

        #[test]
        fn the_digest_depends_on_the_bytes_alone(
            size in prop_oneof![0..300_000u64, (0..5u64).prop_map(|blocks| blocks << 16)],
            marks in prop::collection::vec(0..300_000u64, 0..6),
        ) {
            let file = sparse(size, &marks);
            let [dense, copy] = [0; 2].map(|_| tempfile::tempfile().unwrap());
            let content = bytes(&file);
            dense.write_all_at(&content, 0).unwrap();
            let hash = of_file(&file, Some(&copy)).unwrap();
            prop_assert_eq!(of_file(&dense, None).unwrap(), hash);
                        prop_assert!(bytes(&copy) == content && of_bytes(&content) == hash);
            let shared = tempfile::tempfile().unwrap();
            super::copy(&file, &shared).unwrap();
            prop_assert!(bytes(&shared) == content);
            let is_plain = content.chunks(BLOCK).all(|block| *block != ZEROS);
            prop_assert_eq!(hash == <[u8; 32]>::from(Sha256::digest(&content)), is_plain);
        }
    }
}
