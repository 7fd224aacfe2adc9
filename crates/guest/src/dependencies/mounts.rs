//! Puts a directory of the disk over the file server's empty one, and takes it away again.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_protocol::dependencies::{INSTALLS_SHARE, Mounting, Report};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MoveMountFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::{Directories, mountinfo, path_of, trees};
use crate::errors::ResultExt;
use crate::groups::detach;
use crate::handles::{clone_mount, open_path};

/// The directory of the disk that holds the dependency directories. An install's entry there is its overlay's
/// upper layer.
pub const DIRECTORIES: &str = "dirs";
const WORK: &str = "work";
/// How an install's overlay is named in a table of mounts.
pub const SOURCE: &str = "brig-install";

/// A directory of the file server's that has no mount on it yet.
struct Target {
    directory: OwnedFd,
    is_read_only: bool,
}

/// Returns a file's device and inode. The file server is asked afresh, since a directory gets another inode
/// when the server takes it over.
fn identity(file: impl AsFd) -> io::Result<(u64, u64)> {
    let status = rustix::fs::statx(
        file,
        "",
        AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC,
        StatxFlags::INO,
    )?;
    Ok((rustix::fs::makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino))
}

fn is_anyones_working_directory(directory: &OwnedFd) -> io::Result<bool> {
    let own = fs::read_link(path_of(directory))?;
    let mut processes = fs::read_dir("/proc")?.flatten();
    Ok(processes.any(|process| {
        fs::read_link(process.path().join("cwd")).is_ok_and(|path| path.starts_with(&own))
    }))
}

#[allow(unsafe_code)]
fn make_read_only(tree: &OwnedFd) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path is a C string, and `attributes` has the size that is passed.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            &attributes,
            size_of_val(&attributes),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[allow(unsafe_code)]
fn attach(tree: &OwnedFd, target: &OwnedFd, namespace: Option<&File>) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    let attach = || rustix::mount::move_mount(tree, "", target, "", flags);
    let Some(namespace) = namespace else { return Ok(attach()?) };
    let inside = || {
        // SAFETY: the thread gets a root and a working directory of its own, and keeps the descriptors.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS)? };
        rustix::thread::move_into_link_name_space(
            namespace.as_fd(),
            Some(LinkNameSpaceType::Mount),
        )?;
        attach()
    };
    std::thread::scope(|scope| {
        Ok(std::thread::Builder::new()
            .spawn_scoped(scope, inside)?
            .join()
            .expect("panics abort")?)
    })
}

impl Directories {
    pub(super) fn on_disk(&self, name: &str) -> String {
        self.handles.disk.path(&format!("{DIRECTORIES}/{name}"))
    }

    pub(super) fn mount(&self, order: &Mounting) -> io::Result<()> {
        let thread = self.state().clients.get(&order.thread).copied().unwrap_or(order.thread);
        let ours = fs::metadata("/proc/1/ns/mnt")?.ino();
        let theirs = File::open(format!("/proc/{thread}/ns/mnt")).ok();
        let namespace =
            theirs.filter(|theirs| theirs.metadata().is_ok_and(|theirs| theirs.ino() != ours));
        let targets = self.targets(order, thread, namespace.is_some())?;
        let (Some(first), name) = (targets.first(), &order.directory) else { return Ok(()) };
        if !self.fill(name, &first.directory)? {
            return self.report(&Report::InUse(name.clone()));
        }
        self.report(&Report::Filled(name.clone()))?;
        let source = order
            .lower
            .as_ref()
            .map_or_else(|| Ok(self.on_disk(name).into()), |lower| self.overlay(name, lower))?;
        for target in targets {
            let tree = clone_mount(&source)?;
            target.is_read_only.then(|| make_read_only(&tree)).transpose()?;
            let mut state = self.state();
            state.mounted.insert(identity(&tree)?, name.clone());
            state.names.extend(
                Path::new(OsStr::from_bytes(&order.place.path)).file_name().map(Into::into),
            );
            drop(state);
            attach(&tree, &target.directory, namespace.as_ref()).or_cannot("mount it")?;
        }
        Ok(())
    }

    /// Finds each place at which the thread sees the directory. In a container, the project is wherever the
    /// user mounted it.
    fn targets(
        &self,
        order: &Mounting,
        thread: i32,
        is_elsewhere: bool,
    ) -> io::Result<Vec<Target>> {
        let device = self.device;
        let target = |path: PathBuf, is_read_only| {
            let directory = open_path(&path)
                .ok()
                .filter(|found| identity(found).ok() == Some((device, order.inode)))?;
            Some(Target { directory, is_read_only })
        };
        let usual = self.path_in_root(&order.place)?;
        if let Some(usual) = (!is_elsewhere).then(|| target(usual, false)).flatten() {
            return Ok(vec![usual]);
        }
        let on_device =
            Path::new("/").join(&order.place.share).join(OsStr::from_bytes(&order.place.path));
        let mounts =
            mountinfo::of_thread(thread).into_iter().filter(|mount| mount.device == device);
        let of_mount = |mount: mountinfo::Mount| {
            let inside = mount
                .target
                .strip_prefix("/")
                .ok()?
                .join(on_device.strip_prefix(&mount.root).ok()?);
            target(Path::new(&format!("/proc/{thread}/root")).join(inside), mount.is_read_only)
        };
        Ok(mounts.filter_map(of_mount).collect())
    }

    /// Makes the directory on the disk if it is not there yet, as a copy of what the file server holds. Returns
    /// false if a program's working directory is inside, since it would go on seeing the served files under the
    /// mount.
    fn fill(&self, name: &str, served: &OwnedFd) -> io::Result<bool> {
        let path = self.on_disk(name);
        let source = path_of(served).join(".");
        if fs::exists(&path)? {
            return Ok(true);
        } else if fs::read_dir(&source)?.next().is_some() && is_anyones_working_directory(served)? {
            return Ok(false);
        }
        let draft = format!("{DIRECTORIES}/{name}.draft");
        fs::create_dir_all(self.handles.disk.path(DIRECTORIES))?;
        self.handles.disk.delete(&draft)?;
        let draft = self.handles.disk.path(&draft);
        trees::copy(&source, draft.as_ref()).and_then(|()| fs::rename(draft, path)).map(|()| true)
    }

    /// Mounts the install's overlay, unless it is mounted, and returns where.
    fn overlay(&self, name: &str, lower: &str) -> io::Result<PathBuf> {
        let place = path_of(&self.handles.overlays).join(name);
        if !fs::exists(&place)? {
            let device = path_of(&self.handles.device);
            let work = self.handles.disk.path(&format!("{WORK}/{name}"));
            // The lower layer never changes, so a directory can be renamed by a note of where it came from.
            let options = format!(
                "lowerdir={}/{INSTALLS_SHARE}/{lower},upperdir={},workdir={work},xino=off,index=off,metacopy=off,redirect_dir=on",
                device.display(),
                self.on_disk(name)
            );
            fs::create_dir_all(&work).and_then(|()| fs::create_dir(&place))?;
            let mounted = rustix::mount::mount(
                SOURCE,
                &place,
                "overlay",
                MountFlags::NOATIME,
                &*CString::new(options)?,
            );
            mounted.or_cannot("mount an overlay").inspect_err(|_| drop(fs::remove_dir(&place)))?;
            self.state().unchanged.insert(name.into());
        }
        Ok(place)
    }

    pub(super) fn delete(&self, name: &str) -> io::Result<()> {
        let place = path_of(&self.handles.overlays).join(name);
        if rustix::mount::unmount(&place, UnmountFlags::DETACH).is_ok() {
            fs::remove_dir(place)?;
        }
        let mut state = self.state();
        state.mounted.retain(|_, own| own != name);
        state.unchanged.remove(name);
        drop(state);
        [DIRECTORIES, WORK]
            .iter()
            .try_for_each(|parent| self.handles.disk.delete(&format!("{parent}/{name}")))
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.delete(to)?;
        self.state()
            .mounted
            .values_mut()
            .filter(|own| *own == from)
            .for_each(|own| *own = to.into());
        match fs::rename(self.on_disk(from), self.on_disk(to)) {
            // The directory is not on the disk, since it has never been mounted.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            renamed => renamed,
        }
    }

    /// The name on the disk of the directory at `path`, if that is a dependency directory. Looking at it causes
    /// it to be mounted.
    fn mounted_at(&self, path: &Path) -> Option<String> {
        let found = path.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
        let name = self.state().mounted.get(&(found.dev(), found.ino())).cloned()?;
        // A bind mount that the user has made of it is theirs to unmount.
        (path.parent()?.metadata().ok()?.dev() == self.device).then_some(name)
    }

    fn unmount(&self, path: &Path) -> io::Result<()> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        detach(
            rustix::fs::openat(CWD, parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            name,
        );
        Ok(())
    }

    /// Readies the directory at `path` to be removed or replaced, if it is one of ours.
    pub(super) fn prepare_removal(&self, path: &Path) -> io::Result<()> {
        let Some(name) = self.mounted_at(path) else { return Ok(()) };
        if fs::read_dir(path)?.next().is_some() {
            return Err(Errno::NOTEMPTY.into());
        }
        self.report(&Report::Empty(name)).and_then(|()| self.unmount(path))
    }

    /// Readies the directory at `path` to be renamed, if it is one of ours. `mover` is the thread that moves it
    /// to another parent. The kernel then looks at it once more, which must not cause it to be mounted again.
    pub(super) fn prepare_move(&self, path: &Path, mover: Option<i32>) -> io::Result<()> {
        let Some(name) = self.mounted_at(path) else { return Ok(()) };
        mover.map_or(Ok(()), |thread| self.report(&Report::Moving(name, thread)))?;
        self.unmount(path)
    }
}
