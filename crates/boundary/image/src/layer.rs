//! The first pass over a layer: what is in it, within the limits, and its unpacked digest.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use brig_archive::Kind;
use brig_base::digest::Digest;
use sha2::{Digest as _, Sha256};

/// The most bytes that an image may have once it is unpacked.
pub const MAX_UNPACKED: u64 = 64 << 30;
const MAX_FILES: u64 = 2_000_000;
const MAX_NAMES: u64 = 256 << 20;
/// The limit on all extended attributes together, which `sqfstar` holds in memory.
const MAX_XATTRS: u64 = 64 << 20;
const BUFFER: usize = 256 << 10;

/// The path and kind of each member of a layer, in the order of its tar.
pub type Listing = Vec<(Vec<u8>, Kind)>;

/// How much of each limit the layers of an image have used together.
#[derive(Default)]
pub struct Budget {
    streamed: AtomicU64,
    declared: AtomicU64,
    files: AtomicU64,
    names: AtomicU64,
    xattrs: AtomicU64,
}

#[cfg(any(test, fuzzing))]
impl Budget {
    /// Returns a budget with only `bytes` left of the limit on size.
    pub fn with_room(bytes: u64) -> Budget {
        let spent = || AtomicU64::new(MAX_UNPACKED - bytes);
        Budget { streamed: spent(), declared: spent(), ..Budget::default() }
    }
}

fn spend(used: &AtomicU64, amount: u64, limit: u64, what: &str) -> io::Result<()> {
    if amount <= limit && used.fetch_add(amount, Ordering::Relaxed) + amount <= limit {
        return Ok(());
    }
    Err(io::Error::other(format!("the image is over the limit of {what}")))
}

fn spend_bytes(used: &AtomicU64, amount: u64) -> io::Result<()> {
    spend(used, amount, MAX_UNPACKED, "64 GiB unpacked")
}

/// A reader that computes the SHA-256 digest of all that is read through it.
pub struct Hashing<R>(R, Sha256);

impl<R: Read> Hashing<R> {
    pub fn new(source: R) -> Hashing<R> {
        Hashing(source, Sha256::new())
    }

    /// Reads on to the end, and returns the digest of the whole stream.
    pub fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut BufReader::with_capacity(BUFFER, &mut self), &mut io::sink())?;
        Ok(Digest::from_hash(self.1.finalize()))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.update(&buffer[..*count]))
    }
}

struct Metered<'a>(Box<dyn Read>, &'a Budget);

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        spend_bytes(&self.1.streamed, count as u64).map(|()| count)
    }
}

/// Whether a layer is compressed, by its first bytes. Docker's archives do not say, and registries
/// often say it wrongly.
pub fn is_packed(start: &[u8]) -> bool {
    start.starts_with(GZIP) || start.starts_with(ZSTD)
}

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// Opens a layer for reading, and decompresses it if it is gzip or zstd.
pub fn unpacked(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::with_capacity(BUFFER, File::open(path)?);
    let start = file.fill_buf()?;
    let stream: Box<dyn Read> = if start.starts_with(GZIP) {
        Box::new(flate2::bufread::MultiGzDecoder::new(file))
    } else if start.starts_with(ZSTD) {
        Box::new(zstd::Decoder::with_buffer(file)?)
    } else {
        return Ok(Box::new(file));
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER, stream)))
}

/// Lists a layer's members within the `budget`, and returns them with the digest of the unpacked tar.
pub fn scan(path: &Path, budget: &Budget) -> io::Result<(Listing, Digest)> {
    let mut stream = Hashing::new(Metered(unpacked(path)?, budget));
    let mut listing = Vec::new();
    brig_archive::read(&mut stream, |member, content| {
        let link = match &member.kind {
            Kind::Symlink(target) | Kind::HardLink(target) => target.len(),
            _ => 0,
        };
        spend(&budget.files, 1, MAX_FILES, "2,000,000 files")?;
        spend(&budget.names, (member.path.len() + link) as u64, MAX_NAMES, "256 MiB of names")?;
        let xattrs = member.xattrs.iter().map(|(name, value)| (name.len() + value.len()) as u64);
        spend(&budget.xattrs, xattrs.sum(), MAX_XATTRS, "64 MiB of extended attributes")?;
        if let Kind::File(size) = member.kind {
            spend_bytes(&budget.declared, size)?;
            if io::copy(content, &mut io::sink())? < size {
                return Err(io::Error::other("it ends inside a file"));
            }
        }
        listing.push((member.path, member.kind));
        Ok(())
    })?;
    Ok((listing, stream.finish()?))
}
