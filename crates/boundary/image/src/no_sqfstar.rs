//! Where `sqfstar` cannot be confined, it is not run. No runtime there boots such a disk.

use std::io;
use std::path::Path;
use std::process::Command;

pub fn command(_: &Path, _: &Path) -> io::Result<Command> {
    Err(io::Error::other("brig makes an image's disk only on Linux; hull pulls its own images"))
}
