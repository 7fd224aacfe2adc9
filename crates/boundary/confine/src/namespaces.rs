//! Namespaces: a root that holds only what the process is shown, and no network but its own.
//!
//! A process that has capabilities, as root's does, keeps them, since they may be what lets it
//! reach its shares. Any other borrows some from a user namespace, and gives them up again.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use brig_unix::descriptors::path_of;
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use crate::{Access, Network};

/// Whether namespaces work here. It is tried in a child, since there is no way back: Ubuntu grants
/// the namespace and then refuses the mounts.
pub fn are_supported() -> bool {
    let attempt = || {
        let mut root = Root::begin(Network::None)?;
        root.expose("/proc/self".as_ref(), &open_path("/proc/self".as_ref())?, Access::Read)?;
        root.enter()
    };
    in_child(attempt).is_ok()
}

/// Runs `attempt` in a forked process, and returns its error as text.
pub fn in_child(attempt: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let (reader, mut writer) = io::pipe()?;
    // SAFETY: the child takes no lock but the allocator's, which the C library frees at a fork.
    let child = match unsafe { libc::fork() } {
        0 => {
            // A failed write is ignored, since the exit status reports the failure even if its text is lost.
            let failed = attempt().inspect_err(|error| drop(write!(writer, "{error}"))).is_err();
            // SAFETY: it leaves without running anything of the parent's.
            unsafe { libc::_exit(failed.into()) }
        }
        child => Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?,
    };
    drop(writer);
    match rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?
    {
        Some((_, status)) if status.exit_status() == Some(0) => Ok(()),
        _ => Err(io::Error::other(io::read_to_string(reader)?)),
    }
}

pub fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

enum Entry {
    Tree(OwnedFd),
    Link(PathBuf),
    /// Hides what is at the path: a directory under an empty one, or a file under the null device.
    Cover(Option<OwnedFd>),
}

/// A new root directory that is being put together, in a mount namespace of the process's own.
pub struct Root {
    /// What the root will hold, in the order in which it is mounted.
    entries: Vec<(PathBuf, Entry)>,
    has_borrowed: bool,
}

impl Root {
    /// Enters new namespaces, and starts a root that holds nothing yet.
    pub fn begin(network: Network) -> io::Result<Root> {
        let has_borrowed = unshare(network, UnshareFlags::NEWNS)?;
        // Our mounts must not reach the host, while those that the host shares must still arrive. The middle step makes
        // every mount bindable.
        for kind in [
            MountPropagationFlags::DOWNSTREAM,
            MountPropagationFlags::SHARED,
            MountPropagationFlags::DOWNSTREAM,
        ] {
            rustix::mount::mount_change("/", kind | MountPropagationFlags::REC)?;
        }
        Ok(Root { entries: Vec::new(), has_borrowed })
    }

    /// Mounts `held` under its own path.
    pub fn expose(&mut self, path: &Path, held: &OwnedFd, access: Access) -> io::Result<()> {
        self.entries.push((path.into(), Entry::Tree(clone_tree(held, access)?)));
        Ok(())
    }

    /// Mounts `held` under a made-up path, and returns a descriptor of that mount.
    pub fn hold(&mut self, held: &OwnedFd, access: Access) -> io::Result<OwnedFd> {
        let tree = clone_tree(held, access)?;
        self.entries
            .push((format!("/{}", self.entries.len()).into(), Entry::Tree(tree.try_clone()?)));
        Ok(tree)
    }

    /// Adds a symlink to the root.
    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.entries.push((path.into(), Entry::Link(target.into())));
    }

    /// Hides `path`, if it exists, inside a directory that has been exposed.
    pub fn cover(&mut self, path: PathBuf) -> io::Result<()> {
        let null = match path.symlink_metadata() {
            Ok(found) if found.is_dir() => None,
            Ok(found) if !found.is_symlink() => {
                Some(clone_tree(&open_path("/dev/null".as_ref())?, Access::Read)?)
            }
            _ => return Ok(()),
        };
        self.entries.push((path, Entry::Cover(null)));
        Ok(())
    }

    /// Switches to the new root, mounts its entries, and gives up any borrowed capabilities.
    pub fn enter(self) -> io::Result<()> {
        // The new root is built on `/proc`. Any directory would do, and every host has this one.
        mount_empty("/proc".as_ref())?;
        std::env::set_current_dir("/proc")?;
        rustix::process::pivot_root(".", ".")?;
        rustix::mount::unmount(".", UnmountFlags::DETACH)?;
        std::env::set_current_dir("/")?;
        for (path, entry) in &self.entries {
            mount_entry(path, entry).map_err(|error| {
                io::Error::other(format!("cannot mount {}: {error}", path.display()))
            })?;
        }
        set_read_only(&open_path("/".as_ref())?, 0)?;
        drop_capabilities(self.has_borrowed)
    }

    /// An alternative to [`Root::enter`] that keeps all of the host's root, read-only except for what has been exposed.
    pub fn keep_whole(self) -> io::Result<()> {
        set_read_only(&open_path("/".as_ref())?, libc::AT_RECURSIVE)?;
        self.entries.iter().try_for_each(|(path, entry)| mount_entry(path, entry))?;
        drop_capabilities(self.has_borrowed)
    }

    /// Replaces the descriptor `file` with one for the same file on a read-only mount. Otherwise a file that is open
    /// for reading could be opened again for writing, by its name in `/proc`.
    pub fn seal(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        let tree = clone_tree(&open_path(&fs::read_link(path_of(file))?)?, Access::Read)?;
        let sealed = File::open(path_of(&tree))?;
        // SAFETY: the number stays open, on the same file.
        match unsafe { libc::dup2(sealed.as_raw_fd(), file.as_raw_fd()) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

/// Enters the same namespaces as [`Root::begin`], except the one for mounts.
pub fn enter_without_root(network: Network) -> io::Result<()> {
    drop_capabilities(unshare(network, UnshareFlags::empty())?)
}

/// Enters new namespaces, and returns whether it has borrowed capabilities for that.
fn unshare(network: Network, mut flags: UnshareFlags) -> io::Result<bool> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    let borrows = rustix::thread::capabilities(None)?.effective.is_empty();
    flags.set(UnshareFlags::NEWUSER, borrows);
    flags.set(UnshareFlags::NEWNET, network == Network::None);
    // SAFETY: no descriptor table is unshared, so every descriptor stays valid.
    unsafe { rustix::thread::unshare_unsafe(flags | UnshareFlags::NEWIPC) }?;
    if borrows {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    Ok(borrows)
}

fn drop_capabilities(has_borrowed: bool) -> io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    if has_borrowed { Ok(rustix::thread::set_capabilities(None, sets)?) } else { Ok(()) }
}

/// Whether what the host later mounts in `tops` would show in another namespace, as it does under
/// systemd.
pub fn would_follow_mounts(tops: &[&Path]) -> bool {
    let escaped = |top: &&Path| -> PathBuf {
        let escape = |text: String, c: &char| text.replace(*c, &format!("\\{:03o}", u32::from(*c)));
        ['\\', ' ', '\t', '\n'].iter().fold(top.to_string_lossy().into_owned(), escape).into()
    };
    let tops: Vec<_> = tops.iter().map(escaped).collect();
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&table).lines().all(|line| {
        let mut fields = line.split(' ').skip(4).take_while(|field| *field != "-");
        let point = Path::new(fields.next().unwrap_or_default());
        !tops.iter().any(|top| point.starts_with(top) || top.starts_with(point))
            || fields.any(|field| field.starts_with("shared:"))
    })
}

fn mount_entry(path: &Path, entry: &Entry) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match entry {
        Entry::Link(target) => std::os::unix::fs::symlink(target, path),
        Entry::Cover(None) => mount_empty(path),
        Entry::Tree(tree) | Entry::Cover(Some(tree)) => {
            if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir() {
                fs::create_dir_all(path)?;
            } else if !path.exists() {
                File::create(path)?;
            }
            let flags =
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
            Ok(rustix::mount::move_mount(tree, "", CWD, path, flags)?)
        }
    }
}

fn mount_empty(path: &Path) -> io::Result<()> {
    Ok(rustix::mount::mount(
        "tmpfs",
        path,
        "tmpfs",
        MountFlags::NOSUID | MountFlags::NODEV,
        c"size=4k",
    )?)
}

fn clone_tree(top: &OwnedFd, access: Access) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(top, "", flags)?;
    match access {
        Access::Read | Access::Run => set_read_only(&tree, libc::AT_RECURSIVE).map(|()| tree),
        Access::Replace | Access::Change => Ok(tree),
    }
}

fn set_read_only(mount: &OwnedFd, flags: libc::c_int) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let flags = flags | libc::AT_EMPTY_PATH;
    let size = size_of_val(&change);
    // SAFETY: the call reads an empty string, and `size` bytes of `change`.
    match unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &change,
            size,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
