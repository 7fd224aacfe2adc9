//! Copies a tree that a guest has written, with its holes, times, owners and hard links.

use std::collections::HashMap;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_unix::descriptors::pin_beneath;
use rustix::fs::{AtFlags, FileType, Mode};

use crate::state::{find, reopen};
use crate::version::Stamp;
use crate::{attributes, digest, directory};

/// Fills the empty directory `to`. FIFOs and sockets are left out. A file for which `is_immutable`
/// holds becomes a hard link.
pub fn copy(from: &OwnedFd, to: &OwnedFd, is_immutable: &dyn Fn(&Path) -> bool) -> Result<()> {
    let (mut waiting, mut directories) = (vec![PathBuf::new()], Vec::new());
    let mut copied = HashMap::<_, PathBuf>::new();
    while let Some(parent) = waiting.pop() {
        let (source, target) = (pin_beneath(from, &parent)?, pin_beneath(to, &parent)?);
        attributes::copy(&source, &target)?;
        for name in directory::list(&source)?.keys() {
            let (path, Some(found)) = (parent.join(name), find(&source, name.as_ref())?) else {
                continue;
            };
            let status = rustix::fs::fstat(&found)?;
            let (stamp, inode) = (Stamp::from(&status), (status.st_dev, status.st_ino));
            let mode = Mode::from_raw_mode(status.st_mode & 0o1777);
            match stamp.kind() {
                FileType::Directory => {
                    rustix::fs::mkdirat(&target, name, Mode::RWXU)?;
                    directories.push((path.clone(), mode));
                    waiting.push(path);
                }
                FileType::Symlink => {
                    rustix::fs::symlinkat(
                        rustix::fs::readlinkat(&found, c"", Vec::new())?,
                        &target,
                        name,
                    )?;
                }
                FileType::RegularFile if is_immutable(&path) => {
                    rustix::fs::linkat(&source, name, &target, name, AtFlags::empty())?;
                }
                FileType::RegularFile => match copied.get(&inode) {
                    Some(first) => rustix::fs::linkat(to, first, &target, name, AtFlags::empty())?,
                    None => {
                        let file = directory::create_file(&target, name, Mode::RUSR | Mode::WUSR)?;
                        digest::copy(&reopen(&found)?, &file)?;
                        attributes::copy(&found, &file)?;
                        file.set_modified(stamp.modified_time())?;
                        rustix::fs::fchmod(&file, mode)?;
                        copied.extend((status.st_nlink > 1).then_some((inode, path)));
                    }
                },
                _ => {}
            }
        }
    }
    // Last, and the deepest first, since a mode may close a directory.
    directories.iter().rev().try_for_each(|(path, mode)| directory::chmod(to, path, *mode))
}
