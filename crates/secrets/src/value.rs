//! Reading a value that is to be stored.

use std::io::{self, Read};

use brig_base::secret::Secret;
use zeroize::Zeroizing;

/// The most bytes that a secret's value may have.
pub const MAX_SIZE: usize = 65536;

/// Reads a value as it is, as from a file.
pub fn exact(source: impl Read) -> io::Result<Secret> {
    checked(&read_past_limit(source)?)
}

/// Reads piped text, less the one line ending that `echo` and most tools add.
pub fn piped(source: impl Read) -> io::Result<Secret> {
    let bytes = read_past_limit(source)?;
    checked(bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(&bytes))
}

fn read_past_limit(source: impl Read) -> io::Result<Zeroizing<Vec<u8>>> {
    // The buffer never grows, so it leaves no copy behind. The read allows for a line ending, and for one byte more to
    // detect a value that is too long.
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_SIZE));
    source.take(MAX_SIZE as u64 + 3).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn checked(bytes: &[u8]) -> io::Result<Secret> {
    if bytes.len() > MAX_SIZE {
        return Err(io::Error::other(format!("it is over the limit of {MAX_SIZE} bytes")));
    }
    Ok(Secret::new(bytes))
}
