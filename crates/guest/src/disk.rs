//! The sandbox's own disk, which no path leads to once PID 1 has switched to the sandbox's root.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use crate::errors::ResultExt;

const TRASH: &str = "trash";

/// The disk's top directory, held open.
pub struct Disk(pub File);

fn delete_later(path: PathBuf) {
    let complain = |error| eprintln!("brig-init: cannot delete an old directory: {error}");
    let started = std::thread::Builder::new()
        .spawn(move || fs::remove_dir_all(path).unwrap_or_else(complain));
    started.map_or_else(complain, drop);
}

impl Disk {
    /// A path that leads to `name` on the disk, from any of root's processes.
    pub fn path(&self, name: &str) -> String {
        format!("/proc/1/fd/{}/{name}", self.0.as_raw_fd())
    }

    /// Mounts the disk's directory `name` at `target`, and first creates it with `mode` if need be. The
    /// directory is in no layer of the root, and so in no saved image.
    pub fn bind(&self, name: &str, mode: u32, target: &str) -> io::Result<()> {
        let source = self.path(name);
        let bind = || {
            if !fs::exists(&source)? {
                fs::create_dir_all(&source)?;
                fs::set_permissions(&source, Permissions::from_mode(mode))?;
            }
            fs::create_dir_all(target)?;
            io::Result::Ok(rustix::mount::mount_bind(&source, target)?)
        };
        bind().or_cannot(format_args!("mount {target}"))
    }

    /// Takes a directory away at once, and deletes what it holds while the guest runs.
    pub fn delete(&self, name: &str) -> io::Result<()> {
        let path = self.path(name);
        let trash = self.path(TRASH);
        if fs::remove_dir(&path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            let aside = format!("{trash}/{}", fs::metadata(&path)?.ino());
            match fs::create_dir_all(&trash).and_then(|()| fs::rename(&path, &aside)) {
                Ok(()) => delete_later(aside.into()),
                // On a full disk there may be no room to set it aside.
                Err(_) => fs::remove_dir_all(&path)?,
            }
        }
        Ok(())
    }

    /// Goes on with what the last boot had not finished deleting.
    pub fn empty_trash(&self) {
        fs::read_dir(self.path(TRASH))
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|entry| delete_later(entry.path()));
    }

    /// Deletes a directory as [`Disk::delete`] does, unless it is already empty.
    pub fn empty(&self, name: &str) -> io::Result<()> {
        let has_entries =
            fs::read_dir(self.path(name)).is_ok_and(|mut entries| entries.next().is_some());
        if has_entries { self.delete(name) } else { Ok(()) }
    }

    /// Syncs every file system, and then freezes the disk. Nothing can write to it afterwards, so this is only
    /// for halting.
    pub fn sync(&self) {
        // The disk is synced first, since syncing a share blocks forever if the file server has died.
        rustix::fs::syncfs(&self.0)
            .unwrap_or_else(|error| eprintln!("brig-init: cannot sync the disk: {error}"));
        rustix::fs::sync();
        self.freeze();
    }

    /// Leaves the disk clean, so that the next boot has no journal to replay.
    #[allow(unsafe_code)]
    fn freeze(&self) {
        const FIFREEZE: libc::Ioctl = 0xc004_5877;
        // SAFETY: this request does not use its argument.
        unsafe { libc::ioctl(self.0.as_raw_fd(), FIFREEZE, 0) };
    }
}
