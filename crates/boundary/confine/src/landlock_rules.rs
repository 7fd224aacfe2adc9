//! Landlock: the files that a process may open and, on newer kernels, its TCP and its signals.

use std::io;
use std::os::fd::AsFd;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
    make_bitflags,
};
use rustix::fs::FileType;

use crate::{Access, Network};

/// The version of Landlock that allows renames. The next three are those that added the other features used here.
const RENAMES: i32 = 2;
const TRUNCATION: i32 = 3;
const TCP: i32 = 4;
const SCOPES: i32 = 6;

#[allow(unsafe_code)]
fn version() -> i32 {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and makes no ruleset.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) as i32 }
}

/// Whether Landlock works here. Its first version forbids every rename between directories, so it
/// does not count.
pub fn are_supported() -> bool {
    version() >= RENAMES
}

/// A Landlock ruleset that is being built. It asks only for what this kernel has, and all of that must be enforced: by
/// default, the library would drop what it cannot apply.
pub struct Rules {
    rules: RulesetCreated,
    files: ABI,
}

impl Rules {
    pub fn new(network: Network) -> io::Result<Rules> {
        let version = version();
        let files = ABI::from(version.min(TRUNCATION));
        let create = || -> Result<RulesetCreated, RulesetError> {
            let mut rules = Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(files))?;
            if version >= TCP && network == Network::None {
                rules = rules.handle_access(AccessNet::from_all(ABI::V4))?;
            }
            if version >= SCOPES {
                rules = rules.scope(Scope::from_all(ABI::V6))?;
            }
            rules.create()
        };
        Ok(Rules { rules: create().map_err(io::Error::other)?, files })
    }

    /// Allows `access` to the file `top`, or to all that is below the directory `top`.
    pub fn allow(&mut self, top: impl AsFd, access: Access) -> io::Result<()> {
        let rights = match access {
            Access::Read => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
            Access::Run => make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute}),
            Access::Replace => {
                make_bitflags!(AccessFs::{MakeReg | WriteFile | Truncate | RemoveFile})
            }
            Access::Change => AccessFs::from_all(self.files),
        };
        let possible = match FileType::from_raw_mode(rustix::fs::fstat(&top)?.st_mode) {
            FileType::Directory => AccessFs::from_all(self.files),
            _ => AccessFs::from_file(self.files),
        };
        (&mut self.rules)
            .add_rule(PathBeneath::new(top, rights & possible))
            .map(drop)
            .map_err(io::Error::other)
    }

    pub fn enforce(self) -> io::Result<()> {
        match self.rules.restrict_self().map_err(io::Error::other)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err(io::Error::other("Landlock did not take all its rules")),
        }
    }
}
