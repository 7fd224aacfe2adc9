//! One step of a history, and the trees that it may have changed.

use std::io;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brig_base::{Result, ResultExt};
use brig_versions::directory;
pub use brig_versions::history::step::Kind;
use brig_versions::history::step::{self, StepName};
use brig_versions::state::find;
use brig_versions::version::Stamp;

/// An empty file in a step whose changes have not all been made.
pub(crate) const UNFINISHED: &str = "unfinished";
/// An empty file that marks a step of version 1 which lacks some records.
pub(super) const INCOMPLETE: &str = "incomplete";
/// The name of a second log in a step, which has the bases of the paths whose pending changes it records.
pub(crate) const BASES: &str = "bases";

/// A tree that steps change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Area {
    Project,
    /// A repository that lies outside the project.
    Git,
    /// The guest's view of the project, under review.
    Pending,
    /// The guest's view of a repository outside the project, under review.
    PendingGit,
}

impl Area {
    pub const ALL: [Area; 4] = [Area::Project, Area::Git, Area::Pending, Area::PendingGit];

    /// The name of the area's directory in a step.
    pub fn name(self) -> &'static str {
        ["project", "git", "pending", "pending-git"][self as usize]
    }

    pub(crate) fn is_git(self) -> bool {
        matches!(self, Area::Git | Area::PendingGit)
    }

    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Area::Pending | Area::PendingGit)
    }
}

/// A step of the history: its name, and the directory of steps that holds it.
#[derive(Clone)]
pub struct Step {
    pub(super) name: StepName,
    pub(crate) steps: Arc<OwnedFd>,
}

impl Deref for Step {
    type Target = StepName;

    fn deref(&self) -> &StepName {
        &self.name
    }
}

impl Step {
    pub(crate) fn open(&self) -> io::Result<OwnedFd> {
        directory::open_path(&self.steps, &self.path())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        matches!(find(&self.steps, &self.path().join(name)), Ok(Some(_)))
    }

    /// Whether it is an `undo` or a `restore`.
    pub(crate) fn takes_back(&self) -> bool {
        [Kind::Undo, Kind::Restore].contains(&self.kind)
    }

    /// Whether the step has all its records. Only a step from version 1 can lack some.
    pub fn is_complete(&self) -> bool {
        !self.has(INCOMPLETE)
    }

    /// Whether all the changes that the step records have been made. Not so for a verb that was cut short.
    pub fn is_finished(&self) -> bool {
        !self.has(UNFINISHED)
    }

    /// Whether it has a record from `time` on, in microseconds since the epoch.
    pub(crate) fn was_written_since(&self, time: u64) -> bool {
        let is_since = |area: &Area| {
            let log =
                find(&self.steps, &self.path().join(area.name()).join(step::LOG)).ok().flatten();
            let modified =
                log.and_then(|log| Stamp::of(log).ok()).map(|stamp| stamp.modified_time());
            modified >= Some(SystemTime::UNIX_EPOCH + Duration::from_micros(time))
        };
        self.number >= time || Area::ALL.iter().any(is_since)
    }

    /// Whether it has records of the host's own files.
    pub fn changes_project(&self) -> bool {
        self.has(Area::Project.name()) || self.has(Area::Git.name())
    }

    /// Whether it has changed what is pending in its sandbox's review.
    pub fn changes_review(&self) -> bool {
        self.has(Area::Pending.name()) || self.has(Area::PendingGit.name())
    }

    /// Notes that all the changes that the step records have been made.
    pub fn mark_finished(&self) -> Result<()> {
        let mark = || {
            io::Result::Ok(rustix::fs::unlinkat(
                self.open()?,
                UNFINISHED,
                rustix::fs::AtFlags::empty(),
            )?)
        };
        mark().or_cannot(format_args!("finish the step {}", self.number))
    }
}

/// Whether `path` names something below a tree's top: it is relative and not empty, and has no `..`.
pub(crate) fn is_inside(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}
