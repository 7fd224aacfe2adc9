//! Copies a tree that a guest has written, with its holes, times, owners and hard links.

use std::collections::HashMap;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_unix::descriptors::open_path_beneath;
use brig_unix::tree::{self, Listing};
use rustix::fs::{AtFlags, Mode};

use crate::state::{find, reopen};
use crate::version::Stamp;
use crate::{attributes, digest, directory};

/// Copies the tree `from` into the empty directory `to`. FIFOs and sockets are left out. A file for
/// which `is_immutable` holds becomes a hard link.
pub fn copy(from: &OwnedFd, to: &OwnedFd, is_immutable: &dyn Fn(&Path) -> bool) -> Result<()> {
    let mut copied = HashMap::<_, PathBuf>::new();
    attributes::copy(from, to)?;
    tree::copy(
        Listing::all(from, ())?,
        to,
        |entry| Some(entry.name.into()),
        |entry, parent, name| {
            let inode = (entry.status.st_dev, entry.status.st_ino);
            let is_file = entry.kind().is_file();
            if is_file && is_immutable(entry.path) {
                return Ok(rustix::fs::linkat(entry.parent, name, parent, name, AtFlags::empty())?);
            } else if let Some(first) = copied.get(&inode) {
                return Ok(rustix::fs::linkat(to, first, parent, name, AtFlags::empty())?);
            }
            let Some(found) = find(&entry.parent.try_clone_to_owned()?, name.as_ref())? else {
                return Ok(());
            };
            if !is_file {
                return Ok(attributes::copy(&found, &open_path_beneath(parent, name.as_ref())?)?);
            }
            let file = directory::create_file(parent, name, Mode::RUSR | Mode::WUSR)?;
            digest::copy(&reopen(&found)?, &file)?;
            attributes::copy(&found, &file)?;
            file.set_modified(Stamp::from(entry.status).modified_time())?;
            rustix::fs::fchmod(&file, Mode::from_raw_mode(entry.status.st_mode & 0o1777))?;
            copied.extend((entry.status.st_nlink > 1).then(|| (inode, entry.path.to_owned())));
            Ok(())
        },
    )
}
