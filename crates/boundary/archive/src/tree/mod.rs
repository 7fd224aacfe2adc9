//! A file or a tree as a stream, for `brig cp`. Both ends work from descriptors and follow no link,
//! since a guest may be writing the same directories.

mod pack;
mod place;
#[cfg(test)]
mod tests;
mod unpack;

use std::io;
use std::path::Path;

pub use self::pack::Source;
pub use self::unpack::Target;

/// The stream's name for what is copied. The receiver gives it its real one.
const TOP: &str = "top";
const MAX_DEPTH: usize = 128;
const MAX_ENTRIES: usize = 2_000_000;
const MAX_BYTES: u64 = 64 << 30;

/// The totals of one copy.
#[derive(Debug, Default, PartialEq)]
pub struct Copied {
    pub entries: usize,
    pub bytes: u64,
    /// How many sockets, FIFOs and devices were left out.
    pub skipped: usize,
}

impl Copied {
    /// Counts an entry `depth` levels below the top, unless that passes a limit.
    fn add(&mut self, depth: usize, bytes: u64) -> io::Result<()> {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(bytes));
        let passed = [
            (depth > MAX_DEPTH, "128 levels"),
            (self.entries > MAX_ENTRIES, "2,000,000 entries"),
            (self.bytes > MAX_BYTES, "64 GiB"),
        ];
        passed.into_iter().find(|(is_passed, _)| *is_passed).map_or(Ok(()), |(_, limit)| {
            Err(io::Error::other(format!("it is over the limit of {limit}; copy it in parts")))
        })
    }
}

fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{}: {error}", path.display()))
    }
}

/// Opens a regular file for reading, through no link that a guest could have made.
pub fn open_file(path: &Path) -> io::Result<std::fs::File> {
    let (directory, name) = place::find(path)?;
    let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK;
    let file = std::fs::File::from(place::open(directory, name, flags).map_err(at(path))?);
    file.metadata()?.is_file().then_some(file).ok_or_else(|| io::Error::other("it is not a file"))
}
