//! The names of the programs, as `BRIG_RUNTIME` and a sandbox's record spell them.

pub const HULL: &str = "hull";
pub const NERDCTL: &str = "nerdctl";
pub const DOCKER: &str = "docker";
