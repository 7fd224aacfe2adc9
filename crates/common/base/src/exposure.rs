//! Records when guests could write which host directories.
//!
//! While a sandbox has a directory, nothing in it is trusted. Afterwards, only the files that were last changed during
//! that time are distrusted. The kernel sets a file's change time, so a guest cannot forge it, and the user makes a
//! file trusted again by touching it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::paths::is_user_writable;

/// Stands for every directory that the user can write, where it is not known which a guest had.
pub const ANYWHERE: &str = "/";

/// Why a host file is not trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Taint {
    /// A sandbox can write the file now.
    Writable,
    /// The file was last changed while a sandbox could write it.
    Changed,
}

/// One exposure: a span of time in which a sandbox could write a host directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub sandbox: String,
    pub directory: PathBuf,
    /// When the sandbox got the directory, in microseconds since the epoch.
    pub from: u64,
    /// When the sandbox gave the directory up, in the same unit. It is `None` while the sandbox still has it.
    pub until: Option<u64>,
}

/// All the known periods in which guests could write host directories.
#[derive(Default)]
pub struct Exposures {
    pub periods: Vec<Period>,
}

impl Exposures {
    /// Why the file at `path` is not trusted, or `None` if no guest can have written it.
    pub fn taint(&self, path: &Path) -> Option<Taint> {
        let periods: Vec<_> = self.periods.iter().filter(|period| period.covers(path)).collect();
        if periods.iter().any(|period| period.until.is_none()) {
            return Some(Taint::Writable);
        }
        let found = periods.first().and_then(|_| path.symlink_metadata().ok())?;
        let changed = micros(Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32));
        let is_within = |period: &&Period| period.from <= changed && Some(changed) <= period.until;
        periods.iter().any(is_within).then_some(Taint::Changed)
    }

    /// Whether any guest can write `path`, or once could, whenever the file was last changed.
    pub fn ever_covered(&self, path: &Path) -> bool {
        self.periods.iter().any(|period| period.covers(path))
    }
}

impl Period {
    fn covers(&self, path: &Path) -> bool {
        match self.directory == Path::new(ANYWHERE) {
            true => is_user_writable(&path.join("entry")),
            false => path.starts_with(&self.directory),
        }
    }
}

pub fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}
