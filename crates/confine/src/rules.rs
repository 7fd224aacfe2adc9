//! Landlock: the files that a process may open and, on newer kernels, its TCP and its signals.

use std::io;
use std::os::fd::AsFd;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, make_bitflags,
};

use crate::{Access, Network};

const FILES: ABI = ABI::V3;

/// The first version forbids every rename between directories, so it does not count.
#[allow(unsafe_code)]
pub fn are_supported() -> bool {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and makes no ruleset.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) >= 2 }
}

pub struct Rules(RulesetCreated);

impl Rules {
    pub fn new(network: Network) -> io::Result<Rules> {
        let create = || -> Result<RulesetCreated, RulesetError> {
            let rules = Ruleset::default()
                .handle_access(AccessFs::from_all(FILES))?
                .scope(Scope::from_all(ABI::V6))?;
            match network {
                Network::Host => rules.create(),
                Network::None => rules.handle_access(AccessNet::from_all(ABI::V4))?.create(),
            }
        };
        create().map(Rules).map_err(io::Error::other)
    }

    pub fn allow(&mut self, top: impl AsFd, access: Access) -> io::Result<()> {
        let rights = match access {
            Access::Read => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
            Access::Run => make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute}),
            Access::Replace => {
                make_bitflags!(AccessFs::{MakeReg | WriteFile | Truncate | RemoveFile})
            }
            Access::Change => AccessFs::from_all(FILES),
        };
        (&mut self.0).add_rule(PathBeneath::new(top, rights)).map(drop).map_err(io::Error::other)
    }

    pub fn enforce(self) -> io::Result<()> {
        match self.0.restrict_self().map_err(io::Error::other)?.ruleset {
            RulesetStatus::NotEnforced => Err(io::Error::other("Landlock did not take its rules")),
            _ => Ok(()),
        }
    }
}
