//! Which hard links are the guest's own.
//!
//! When the guest links a file, the number of its names is recorded in an attribute that the guest cannot
//! name. A file with any other number has a name that the guest did not make, perhaps outside the share.

use std::os::fd::AsFd;

use brig_unix::descriptors::path_of;
use rustix::fs::XattrFlags;
use rustix::io::Result;

use crate::host::Status;

/// The attribute that holds the record. The number in its name is the format's version. Its value is the file's
/// inode number, so that the record does not hold for a copy, and then the number of names.
const ATTRIBUTE: &str = "user.brig.links.1";

fn value(status: &Status, names: u32) -> String {
    format!("{}:{names}", status.0.stx_ino)
}

/// Whether a change of the file would show under a name that the guest did not make.
pub fn has_others(file: impl AsFd, status: &Status) -> bool {
    status.kind().is_file() && status.0.stx_nlink > 1 && {
        let mut recorded = [0; 40];
        let size = rustix::fs::getxattr(path_of(&file), ATTRIBUTE, &mut recorded).unwrap_or(0);
        recorded[..size] != *value(status, status.0.stx_nlink).as_bytes()
    }
}

/// Whether the file has a record of its links, even an outdated one.
pub fn is_recorded(file: impl AsFd) -> bool {
    rustix::fs::getxattr(path_of(&file), ATTRIBUTE, &mut [0; 40]).is_ok()
}

/// Records that the file has `names` hard links, all of them the guest's. With fewer than two, it removes the record.
pub fn record(file: impl AsFd, status: &Status, names: u32) -> Result<()> {
    match names {
        0 | 1 => rustix::fs::removexattr(path_of(&file), ATTRIBUTE),
        _ => rustix::fs::setxattr(
            path_of(&file),
            ATTRIBUTE,
            value(status, names).as_bytes(),
            XattrFlags::empty(),
        ),
    }
}
