//! Confines each process of a sandbox, as a second defence behind its own checks.
//!
//! seccomp always limits its system calls. Landlock and namespaces each limit its files where the
//! host has them, and only namespaces close unix sockets. Where the host has one, a failure to
//! apply it ends the process.
//!
//! It trusts the host's kernel, and nothing that runs afterwards. Each helper process calls it on
//! itself.
#![cfg(target_os = "linux")]

mod landlock_rules;
mod namespaces;
mod seccomp;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use seccompiler::BpfProgram;

use crate::landlock_rules::Rules;
use crate::namespaces::Root;

const SYSTEM: [&str; 5] = ["/etc", "/usr", "/lib", "/lib64", "/nix/store"];
/// Where resolvers keep their settings and sockets.
const RESOLVERS: [&str; 2] = ["/run", "/mnt/wsl"];
/// The directories in `/run` that are hidden: they have the user's session bus, agents, drives and keys.
const PRIVATE_IN_RUN: [&str; 3] = ["/run/user", "/run/media", "/run/secrets"];

/// The confinement mechanisms that the host has, beside seccomp.
#[derive(Clone, Copy, Debug)]
pub struct Mechanisms {
    pub landlock: bool,
    pub namespaces: bool,
}

impl Mechanisms {
    /// Finds out which mechanisms work on this host.
    pub fn of_host() -> Mechanisms {
        Mechanisms {
            landlock: landlock_rules::are_supported(),
            namespaces: namespaces::are_supported(),
        }
    }

    /// Confines a child process for real, and checks that it can then open no file.
    pub fn self_test(self) -> io::Result<()> {
        namespaces::in_child(|| {
            let confinement = Confinement::new(self, Network::None, seccomp::file_server()?)?;
            confinement.apply()?;
            match File::open("/etc/passwd") {
                Ok(_) if self.landlock || self.namespaces => {
                    Err(io::Error::other("its files were not limited"))
                }
                _ => Ok(()),
            }
        })
    }

    /// Whether the file server of the shares at `tops` goes without a root of its own. In a new root it might miss a
    /// mount that the host makes later, and its guest would then write below that mount, where the user does not see
    /// it.
    pub fn skips_new_root(self, tops: &[&Path]) -> bool {
        self.namespaces && self.landlock && !namespaces::would_follow_mounts(tops)
    }
}

/// What a confined process may do with a file, or below a directory.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Read files, and run them as programs.
    Run,
    /// Create, write and remove regular files, without reading them.
    Replace,
    /// Read and change anything.
    Change,
}

#[derive(Clone, Copy, PartialEq)]
enum Network {
    Host,
    None,
}

/// The limits for one process. They must be made while the process has one thread, and only files that are opened after
/// that can be admitted.
#[must_use]
pub struct Confinement {
    rules: Option<Rules>,
    root: Option<Root>,
    seccomp: BpfProgram,
}

impl Confinement {
    /// The limits of the file server: no network, and only the shares that are then admitted, which are at `tops`.
    pub fn file_server(mut mechanisms: Mechanisms, tops: &[&Path]) -> io::Result<Confinement> {
        if mechanisms.skips_new_root(tops) {
            namespaces::enter_without_root(Network::None)?;
            mechanisms.namespaces = false;
        }
        let mut confinement = Confinement::new(mechanisms, Network::None, seccomp::file_server()?)?;
        confinement.expose("/proc/self".as_ref(), Access::Change)?;
        Ok(confinement)
    }

    /// The limits of the gateway: the network, what the system's resolver needs, and the directory `traffic` for its
    /// record. The directory of the shared `switch` can be opened until the confinement is applied.
    pub fn gateway(
        mechanisms: Mechanisms,
        traffic: &Path,
        switch: Option<&Path>,
    ) -> io::Result<Confinement> {
        let mut confinement = Confinement::new(mechanisms, Network::Host, seccomp::gateway()?)?;
        confinement.allow(SYSTEM.iter().chain(&RESOLVERS), Access::Read)?;
        confinement.allow(linked_elsewhere(), Access::Read)?;
        if let Some(root) = &mut confinement.root {
            root.link("/var/run", "/run");
            PRIVATE_IN_RUN
                .iter()
                .map(PathBuf::from)
                .chain(sockets_in("/run"))
                .try_for_each(|path| root.cover(path))?;
        }
        confinement.allow([traffic], Access::Replace)?;
        switch
            .into_iter()
            .chain(["/proc/self".as_ref()])
            .try_for_each(|path| confinement.expose(path, Access::Change))?;
        confinement.root.take().map_or(Ok(()), Root::enter).map(|()| confinement)
    }

    /// The limits of the secret proxy: only the descriptors that it is handed.
    pub fn proxy(mechanisms: Mechanisms) -> io::Result<Confinement> {
        Confinement::new(mechanisms, Network::None, seccomp::proxy()?)
    }

    /// The limits of QEMU: the system's files, KVM, and the descriptors that it is handed. Those in `read_only` may
    /// also be opened again by their names.
    pub fn qemu(
        mechanisms: Mechanisms,
        program: &Path,
        read_only: &[BorrowedFd<'_>],
    ) -> io::Result<Confinement> {
        let mut confinement = Confinement::for_program(mechanisms, program)?;
        for file in read_only {
            confinement.rules.iter_mut().try_for_each(|rules| rules.allow(file, Access::Read))?;
            confinement.root.iter().try_for_each(|root| root.seal(*file))?;
        }
        confinement.allow_running(program)?;
        confinement.allow(["/proc", "/sys", "/dev/urandom"], Access::Read)?;
        confinement.allow(["/dev/kvm", "/dev/null"], Access::Change)?;
        Ok(confinement)
    }

    /// The limits of `sqfstar`: the system's files, and the one directory that it writes its disk in.
    pub fn sqfstar(
        mechanisms: Mechanisms,
        program: &Path,
        output: &Path,
    ) -> io::Result<Confinement> {
        let mut confinement = Confinement::for_program(mechanisms, program)?;
        confinement.allow([output], Access::Change)?;
        confinement.allow_running(program).map(|()| confinement)
    }

    /// The starting limits for a program that is not brig's own, and needs no network.
    fn for_program(mechanisms: Mechanisms, program: &Path) -> io::Result<Confinement> {
        let mut start = [0; 2];
        let is_script =
            File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok()
                && start == *b"#!";
        Confinement::new(mechanisms, Network::None, seccomp::other_program(is_script)?)
    }

    fn allow_running(&mut self, program: &Path) -> io::Result<()> {
        let real = program.canonicalize()?;
        let is_shown =
            |path: &Path| SYSTEM.iter().chain(&["/bin"]).any(|top| path.starts_with(top));
        if !is_shown(&real) {
            // The program lies outside the system's directories, so its libraries and data could be anywhere.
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

    fn new(
        mechanisms: Mechanisms,
        network: Network,
        seccomp: BpfProgram,
    ) -> io::Result<Confinement> {
        Ok(Confinement {
            rules: mechanisms.landlock.then(|| Rules::new(network)).transpose()?,
            root: mechanisms.namespaces.then(|| Root::begin(network)).transpose()?,
            seccomp,
        })
    }

    /// Gives the process `access` to `held`. Returns a descriptor of the same file or directory, to use in its place.
    /// With namespaces, `..` leads from that to nothing of the host's.
    pub fn admit(&mut self, held: OwnedFd, access: Access) -> io::Result<OwnedFd> {
        self.rules.iter_mut().try_for_each(|rules| rules.allow(&held, access))?;
        match &mut self.root {
            Some(root) => root.hold(&held, access),
            None => Ok(held),
        }
    }

    /// Gives access to each path, but for those that this host does not have, or this user cannot
    /// reach.
    fn allow(
        &mut self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        access: Access,
    ) -> io::Result<()> {
        for path in paths {
            let held = match namespaces::open_path(path.as_ref()) {
                Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => continue,
                held => held?,
            };
            self.rules.iter_mut().try_for_each(|rules| rules.allow(&held, access))?;
            self.root.iter_mut().try_for_each(|root| root.expose(path.as_ref(), &held, access))?;
        }
        Ok(())
    }

    /// Mounts `path` in the new root, with no Landlock rule for it. So the path resolves, but Landlock refuses to open
    /// it.
    fn expose(&mut self, path: &Path, access: Access) -> io::Result<()> {
        self.root
            .iter_mut()
            .try_for_each(|root| root.expose(path, &namespaces::open_path(path)?, access))
    }

    /// Confines this process, and all that it starts.
    pub fn apply(self) -> io::Result<()> {
        self.root.map_or(Ok(()), Root::enter)?;
        self.rules.map_or(Ok(()), Rules::enforce)?;
        seccompiler::apply_filter(&self.seccomp).map_err(io::Error::other)
    }
}

/// The real paths of the resolver's files, where those are links that lead out of the usual places.
fn linked_elsewhere() -> impl Iterator<Item = PathBuf> {
    let real = ["/etc/hosts", "/etc/resolv.conf"].into_iter().flat_map(std::fs::canonicalize);
    real.filter(|real| !SYSTEM.iter().chain(&RESOLVERS).any(|top| real.starts_with(top)))
}

/// The sockets at the top of a directory, such as Docker's. No resolver keeps its own there.
fn sockets_in(directory: &str) -> impl Iterator<Item = PathBuf> {
    use std::os::unix::fs::FileTypeExt;
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()))
        .map(|entry| entry.path())
}
