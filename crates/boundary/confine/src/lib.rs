//! What each process of a sandbox may do: the wall behind its own checks.
//!
//! seccomp always limits its system calls. Landlock and namespaces each limit its files where the
//! host has them, and only namespaces close unix sockets. Where the host has one, a failure to apply
//! it ends the process.
#![cfg(target_os = "linux")]

mod calls;
mod namespaces;
mod rules;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use seccompiler::BpfProgram;

use crate::namespaces::Root;
use crate::rules::Rules;

const SYSTEM: [&str; 5] = ["/etc", "/usr", "/lib", "/lib64", "/nix/store"];
/// Where resolvers keep their settings and sockets.
const RESOLVERS: [&str; 2] = ["/run", "/mnt/wsl"];
/// The user's session bus, agents, drives and keys.
const PRIVATE_IN_RUN: [&str; 3] = ["/run/user", "/run/media", "/run/secrets"];

/// What there is to confine with, beside seccomp.
#[derive(Clone, Copy, Debug)]
pub struct Means {
    pub landlock: bool,
    pub namespaces: bool,
}

impl Means {
    pub fn of_host() -> Means {
        Means { landlock: rules::are_supported(), namespaces: namespaces::are_supported() }
    }

    /// Confines a child process for real, and checks that it can then open no file.
    pub fn try_out(self) -> io::Result<()> {
        namespaces::in_child(|| {
            let walls = Walls::new(self, Network::None, calls::file_server()?)?;
            walls.raise()?;
            match File::open("/etc/passwd") {
                Ok(_) if self.landlock || self.namespaces => {
                    Err(io::Error::other("its files were not limited"))
                }
                _ => Ok(()),
            }
        })
    }

    /// Whether the file server of these shares goes without a root of its own. In one, its guest
    /// would write under a later mount of the host's, where the user does not see it.
    pub fn spares_the_root(self, tops: &[&Path]) -> bool {
        self.namespaces && self.landlock && !namespaces::would_follow_mounts(tops)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Run,
    /// To write its files anew.
    Replace,
    Change,
}

#[derive(Clone, Copy, PartialEq)]
enum Network {
    Host,
    None,
}

/// Made while the process has one thread. Only what is opened after that can be admitted.
#[must_use]
pub struct Walls {
    rules: Option<Rules>,
    root: Option<Root>,
    calls: BpfProgram,
}

impl Walls {
    /// The shares that are then admitted, which are at `tops`, and no network.
    pub fn file_server(mut means: Means, tops: &[&Path]) -> io::Result<Walls> {
        if means.spares_the_root(tops) {
            namespaces::enter_without_root(Network::None)?;
            means.namespaces = false;
        }
        let mut walls = Walls::new(means, Network::None, calls::file_server()?)?;
        walls.show("/proc/self".as_ref(), Access::Change)?;
        Ok(walls)
    }

    /// The network, what the system's resolver needs, and the directory of its own record. The
    /// directory of the shared `switch` can be opened until the walls are raised.
    pub fn gateway(means: Means, traffic: &Path, switch: Option<&Path>) -> io::Result<Walls> {
        let mut walls = Walls::new(means, Network::Host, calls::gateway()?)?;
        walls.allow(SYSTEM.iter().chain(&RESOLVERS), Access::Read)?;
        walls.allow(linked_elsewhere(), Access::Read)?;
        if let Some(root) = &mut walls.root {
            root.link("/var/run", "/run");
            PRIVATE_IN_RUN
                .iter()
                .map(PathBuf::from)
                .chain(sockets_in("/run"))
                .try_for_each(|path| root.cover(path))?;
        }
        walls.allow([traffic], Access::Replace)?;
        switch
            .into_iter()
            .chain(["/proc/self".as_ref()])
            .try_for_each(|path| walls.show(path, Access::Change))?;
        walls.root.take().map_or(Ok(()), Root::enter).map(|()| walls)
    }

    /// Only the descriptors that it is handed.
    pub fn proxy(means: Means) -> io::Result<Walls> {
        Walls::new(means, Network::None, calls::proxy()?)
    }

    /// The system's files, KVM, and the descriptors that it is handed, of which `read_only` may be
    /// opened again by their names.
    pub fn qemu(means: Means, program: &Path, read_only: &[BorrowedFd<'_>]) -> io::Result<Walls> {
        let mut walls = Walls::around(means, program)?;
        for file in read_only {
            walls.rules.iter_mut().try_for_each(|rules| rules.allow(file, Access::Read))?;
            walls.root.iter().try_for_each(|root| root.seal(*file))?;
        }
        walls.allow_running(program)?;
        walls.allow(["/proc", "/sys", "/dev/urandom"], Access::Read)?;
        walls.allow(["/dev/kvm", "/dev/null"], Access::Change)?;
        Ok(walls)
    }

    /// For `sqfstar`: the system's files, and the one directory that it writes its disk in.
    pub fn disk_maker(means: Means, program: &Path, output: &Path) -> io::Result<Walls> {
        let mut walls = Walls::around(means, program)?;
        walls.allow([output], Access::Change)?;
        walls.allow_running(program).map(|()| walls)
    }

    /// For a program that is not brig's own, and needs no network.
    fn around(means: Means, program: &Path) -> io::Result<Walls> {
        let mut start = [0; 2];
        let is_script =
            File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == *b"#!";
        Walls::new(means, Network::None, calls::other_program(is_script)?)
    }

    fn allow_running(&mut self, program: &Path) -> io::Result<()> {
        let real = program.canonicalize()?;
        let is_shown =
            |path: &Path| SYSTEM.iter().chain(&["/bin"]).any(|top| path.starts_with(top));
        if !is_shown(&real) {
            // Where any other build keeps its libraries and data cannot be known.
            self.root.take().map_or(Ok(()), Root::keep_whole)?;
            self.allow(["/"], Access::Run)?;
        }
        self.allow(SYSTEM.iter().chain(&["/bin"]), Access::Run)?;
        self.root
            .iter_mut()
            .filter(|_| !is_shown(program))
            .for_each(|root| root.link(program, &real));
        Ok(())
    }

    fn new(means: Means, network: Network, calls: BpfProgram) -> io::Result<Walls> {
        Ok(Walls {
            rules: means.landlock.then(|| Rules::new(network)).transpose()?,
            root: means.namespaces.then(|| Root::begin(network)).transpose()?,
            calls,
        })
    }

    /// Returns the same file or directory, from which `..` leads to nothing of the host's.
    pub fn admit(&mut self, held: OwnedFd, access: Access) -> io::Result<OwnedFd> {
        self.rules.iter_mut().try_for_each(|rules| rules.allow(&held, access))?;
        match &mut self.root {
            Some(root) => root.hold(&held, access),
            None => Ok(held),
        }
    }

    /// Passes over what this host does not have, or this user cannot reach.
    fn allow(
        &mut self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        access: Access,
    ) -> io::Result<()> {
        for path in paths {
            let held = match namespaces::pin(path.as_ref()) {
                Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => continue,
                held => held?,
            };
            self.rules.iter_mut().try_for_each(|rules| rules.allow(&held, access))?;
            self.root.iter_mut().try_for_each(|root| root.show(path.as_ref(), &held, access))?;
        }
        Ok(())
    }

    /// The path leads somewhere, and Landlock still refuses to open it.
    fn show(&mut self, path: &Path, access: Access) -> io::Result<()> {
        self.root.iter_mut().try_for_each(|root| root.show(path, &namespaces::pin(path)?, access))
    }

    /// Binds this process, and all that it starts.
    pub fn raise(self) -> io::Result<()> {
        self.root.map_or(Ok(()), Root::enter)?;
        self.rules.map_or(Ok(()), Rules::enforce)?;
        seccompiler::apply_filter(&self.calls).map_err(io::Error::other)
    }
}

/// The resolver's files, where they are links that lead out of the usual places.
fn linked_elsewhere() -> impl Iterator<Item = PathBuf> {
    let real = ["/etc/hosts", "/etc/resolv.conf"].into_iter().flat_map(std::fs::canonicalize);
    real.filter(|real| !SYSTEM.iter().chain(&RESOLVERS).any(|top| real.starts_with(top)))
}

/// Docker's is one. No resolver keeps its own at the top.
fn sockets_in(directory: &str) -> impl Iterator<Item = PathBuf> {
    use std::os::unix::fs::FileTypeExt;
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()))
        .map(|entry| entry.path())
}
