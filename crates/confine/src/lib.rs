//! What each process of a sandbox may do: the wall behind its own checks.
//!
//! seccomp limits its system calls, and Landlock its files. A kernel without Landlock gets seccomp
//! alone, and `brig doctor` says so.
#![cfg(target_os = "linux")]

mod calls;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
    path_beneath_rules,
};
use seccompiler::BpfProgram;

const FILES: ABI = ABI::V3;
const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const SYSTEM: [&str; 5] = ["/etc", "/usr", "/lib", "/lib64", "/nix/store"];

/// Made ahead, so that it can be raised between a fork and an exec.
pub struct Walls {
    files: Option<RulesetCreated>,
    calls: BpfProgram,
}

impl Walls {
    /// Its shares, and no network.
    pub fn file_server(
        readable: &[BorrowedFd<'_>],
        writable: &[BorrowedFd<'_>],
    ) -> io::Result<Walls> {
        let files = || {
            // The first version of Landlock forbids every rename between directories.
            let required = Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::Refer)?;
            closed(required.set_compatibility(CompatLevel::BestEffort))?
                .add_rules(beneath(readable, READ))?
                .add_rules(beneath(writable, AccessFs::from_all(FILES)))
        };
        Ok(Walls { files: files().ok(), calls: calls::file_server()? })
    }

    /// The network, what the system's resolver reads, and the directory of its own record.
    pub fn gateway(traffic: &Path) -> io::Result<Walls> {
        let replace = make_bitflags!(AccessFs::{MakeReg | WriteFile | Truncate | RemoveFile});
        let files = || {
            Ruleset::default()
                .handle_access(AccessFs::from_all(FILES))?
                .create()?
                .add_rules(path_beneath_rules(SYSTEM.iter().chain(&["/run", "/mnt/wsl"]), READ))?
                .add_rules(path_beneath_rules([traffic], replace))
        };
        Ok(Walls { files: files().ok(), calls: calls::gateway()? })
    }

    /// Only the descriptors that it is handed.
    pub fn proxy() -> io::Result<Walls> {
        Ok(Walls { files: closed(Ruleset::default()).ok(), calls: calls::proxy()? })
    }

    /// The system's files, KVM, the descriptors that it is handed, and `reopened` by their names.
    pub fn qemu(program: &Path, reopened: &[BorrowedFd<'_>]) -> io::Result<Walls> {
        // Where any other build keeps its libraries and firmware cannot be known.
        let is_packaged =
            SYSTEM.iter().any(|top| program.canonicalize().is_ok_and(|real| real.starts_with(top)));
        let readable = SYSTEM
            .iter()
            .chain(&["/proc", "/sys", "/dev/urandom"])
            .chain((!is_packaged).then_some(&"/"));
        let files = || {
            closed(Ruleset::default())?
                .add_rules(path_beneath_rules(readable, READ | AccessFs::Execute))?
                .add_rules(path_beneath_rules(
                    ["/dev/kvm", "/dev/null"],
                    READ | AccessFs::WriteFile,
                ))?
                .add_rules(beneath(reopened, AccessFs::ReadFile.into()))
        };
        Ok(Walls { files: files().ok(), calls: calls::qemu()? })
    }

    /// Binds this thread, and all that it starts.
    pub fn raise(&mut self) -> io::Result<()> {
        let _ = self.files.take().map(RulesetCreated::restrict_self);
        seccompiler::apply_filter(&self.calls).map_err(|_| io::Error::last_os_error())
    }
}

fn closed(rules: Ruleset) -> Result<RulesetCreated, RulesetError> {
    rules
        .handle_access(AccessFs::from_all(FILES))?
        .handle_access(AccessNet::from_all(ABI::V4))?
        .scope(Scope::from_all(ABI::V6))?
        .create()
}

fn beneath<'a>(
    tops: &[BorrowedFd<'a>],
    access: BitFlags<AccessFs>,
) -> impl Iterator<Item = Result<PathBeneath<BorrowedFd<'a>>, RulesetError>> {
    tops.iter().map(move |top| Ok(PathBeneath::new(*top, access)))
}

/// In a version that can confine the file server.
#[allow(unsafe_code)]
pub fn has_landlock() -> bool {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and makes no ruleset.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) >= 2 }
}
