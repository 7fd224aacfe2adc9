//! A log of the files that have passed from the layer to the host. It decides which later changes may pass too.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_versions::log::{self, Log};
use brig_versions::state::State;
use rustix::fs::AtFlags;

const NAME: &str = "passed";
/// The most paths that the log keeps. Once it is full, a change at any other path waits for `apply`.
const MAX_PATHS: usize = 100_000;
const MAX_REPLACED: usize = 8;

#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct PathRecord {
    /// The state of the host's file, if only the guest has had a part in it.
    guests: Option<State>,
    /// The user's versions that a pass has replaced, as `git stash` does.
    replaced: Vec<State>,
}

/// The history of each path at which a change has passed, kept in memory and in a log in the layer's directory.
pub(crate) struct Passed {
    paths: HashMap<PathBuf, PathRecord>,
    logged: usize,
}

impl Passed {
    pub fn load(top: &OwnedFd) -> Result<Passed> {
        let (records, _) = log::read::<(OsString, PathRecord)>(top, NAME, 0)?;
        let logged = records.len();
        let mut paths =
            HashMap::from_iter(records.into_iter().map(|(path, history)| (path.into(), history)));
        paths.retain(|_, history| *history != PathRecord::default());
        Ok(Passed { paths, logged })
    }

    /// Whether a change at `path` can be logged without going over [`MAX_PATHS`].
    pub fn has_room(&self, path: &Path) -> bool {
        self.paths.len() < MAX_PATHS || self.paths.contains_key(path)
    }

    /// Whether the host has nothing at `path`, or only what the guest made. `host` is the state of the host's file.
    pub fn is_guests(&self, path: &Path, host: State) -> bool {
        host == State::Absent
            || self.paths.get(path).is_some_and(|history| history.guests == Some(host))
    }

    /// Whether `state` is a version of the user's that an earlier pass replaced at `path`, and that may therefore
    /// return.
    pub fn was_users(&self, path: &Path, state: State) -> bool {
        self.paths.get(path).is_some_and(|history| history.replaced.contains(&state))
    }

    /// Records that the host's file at `path` has gone from `old` to `new`. With `can_return`, a later change back to
    /// `old` may pass too.
    pub fn note(
        &mut self,
        top: &OwnedFd,
        path: &Path,
        [old, new]: [State; 2],
        can_return: bool,
    ) -> Result<()> {
        let is_guests = self.is_guests(path, old);
        let mut history = self.paths.get(path).cloned().unwrap_or_default();
        history.guests = Some(new)
            .filter(|new| is_guests && history.replaced.is_empty() && *new != State::Absent);
        if can_return && !is_guests && !history.replaced.contains(&old) {
            history.replaced.insert(0, old);
            history.replaced.truncate(MAX_REPLACED);
        }
        if history == self.paths.get(path).cloned().unwrap_or_default() {
            return Ok(());
        }
        Log::open(top, NAME)?.append(&(path.as_os_str(), &history))?;
        self.logged += 1;
        if history == PathRecord::default() {
            self.paths.remove(path)
        } else {
            self.paths.insert(path.into(), history)
        };
        if self.logged > 2 * self.paths.len() + 1000 { self.rewrite(top) } else { Ok(()) }
    }

    /// Writes the log anew with one record for each path. If the process is killed meanwhile, entries are lost, and the
    /// changes that they would have let pass wait for `apply` instead.
    fn rewrite(&mut self, top: &OwnedFd) -> Result<()> {
        rustix::fs::unlinkat(top, NAME, AtFlags::empty())?;
        let log = Log::open(top, NAME)?;
        self.logged = self.paths.len();
        self.paths
            .iter()
            .try_for_each(|(path, history)| log.append(&(path.as_os_str(), history)).map(drop))
    }
}
