//! A project's history: a step for each turn of a run, and each `cp`, SSH session, `apply`, `discard`,
//! `undo` and `restore`.
//!
//! A step holds what each path was before it and after. The file server fills those of runs, so all
//! below `steps` is as untrusted as the guest. Where the project and its repository are is kept outside.

mod draft;
mod events;
mod migration;
mod retention;
mod segment;
mod timeline;

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brig_base::json::{self, is_default};
use brig_base::{Result, ResultExt, files};
use brig_unix::descriptors::pin_absolute;
use brig_versions::directory;
pub use brig_versions::history::step::Kind;
use brig_versions::history::step::{self, StepName};
use brig_versions::state::find;
use brig_versions::version::Stamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::draft::Draft;
pub(crate) use self::events::{
    Event, Logs, Shape, content as recorded_content, stored as stored_content,
};
pub use self::migration::SandboxHistory;
pub(crate) use self::segment::{Segment, Segments};
pub(crate) use self::timeline::{Layout, Timeline};

const VERSION: u32 = 2;
const FILE: &str = "history.json";
const STEPS: &str = "steps";
/// An empty file in a step whose changes have not all been made.
pub(crate) const UNFINISHED: &str = "unfinished";
/// An empty file in a step of version 1 that lacks some records.
const INCOMPLETE: &str = "incomplete";
/// Beside the log of what the guest saw under review: the bases of those paths.
pub(crate) const BASES: &str = "bases";

/// A tree that steps change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Area {
    Project,
    /// A repository that lies outside the project.
    Git,
    /// The guest's view of each of those, under review.
    Pending,
    PendingGit,
}

impl Area {
    pub const ALL: [Area; 4] = [Area::Project, Area::Git, Area::Pending, Area::PendingGit];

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

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    git_directory: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    dropped: u64,
}

#[derive(Clone)]
pub struct History {
    pub project: PathBuf,
    /// The repository that a sandbox last had outside the project.
    pub(crate) git_directory: Option<PathBuf>,
    /// The number of the newest step that has been dropped.
    pub dropped: u64,
    top: PathBuf,
    pub(crate) steps: Arc<OwnedFd>,
}

#[derive(Clone)]
pub struct Step {
    name: StepName,
    pub(crate) steps: Arc<OwnedFd>,
}

impl Deref for Step {
    type Target = StepName;

    fn deref(&self) -> &StepName {
        &self.name
    }
}

impl History {
    /// The directory that the file server writes, in the history at `top`.
    pub fn steps_directory(top: &Path) -> PathBuf {
        top.join(STEPS)
    }

    /// Opens the history of `project` in the directory `top`, or begins it.
    pub fn open(top: PathBuf, project: &Path) -> Result<History> {
        let Stored { git_directory, dropped, .. } = read(&top)?;
        let steps = History::steps_directory(&top);
        files::make_private_directory(&steps)?;
        let steps = File::open(&steps).or_cannot(format_args!("open {}", steps.display()))?;
        Ok(History {
            project: project.into(),
            git_directory,
            dropped,
            top,
            steps: Arc::new(steps.into()),
        })
    }

    /// A sandbox that no longer has the repository changes nothing here, since its guest may have
    /// deleted the project's `.git`.
    pub fn note_git_directory(&mut self, git_directory: Option<&Path>) -> Result<()> {
        self.update(|stored| {
            stored.git_directory = git_directory.map(Into::into).or(stored.git_directory.take())
        })
    }

    fn update(&mut self, change: impl FnOnce(&mut Stored)) -> Result<()> {
        let (path, before) = (self.top.join(FILE), read(&self.top)?);
        let mut stored = before.clone();
        change(&mut stored);
        if stored != before || !path.exists() {
            files::replace(&path, json::indented(&stored).as_bytes(), 0o600)?;
        }
        (self.git_directory, self.dropped) = (stored.git_directory, stored.dropped);
        Ok(())
    }

    /// The steps of every sandbox, the oldest first.
    pub fn steps(&self) -> Result<Vec<Step>> {
        let names =
            step::list(&self.steps).or_cannot(format_args!("list {}", self.top.display()))?;
        Ok(names.into_iter().map(|name| Step { name, steps: Arc::clone(&self.steps) }).collect())
    }

    /// A number that is above that of every step so far, and of no later one.
    pub fn next_number(&self) -> Result<u64> {
        let names =
            step::list(&self.steps).or_cannot(format_args!("list {}", self.top.display()))?;
        Ok(step::next_number(&names).max(self.dropped + 1))
    }

    /// Has the files that guests have made so far count as the user's, so that none gives way.
    pub fn adopt_guests_files(&self) -> Result<()> {
        brig_versions::history::forget_made(&self.steps)
            .or_cannot(format_args!("write {}", self.top.display()))
    }

    pub(crate) fn path_of(&self, area: Area) -> Option<&PathBuf> {
        if area.is_git() { self.git_directory.as_ref() } else { Some(&self.project) }
    }

    pub(crate) fn tree(&self, area: Area) -> Result<Option<Arc<OwnedFd>>> {
        let open = |path: &PathBuf| {
            pin_absolute(path).map(Arc::new).or_cannot(format_args!("open {}", path.display()))
        };
        self.path_of(area).map(open).transpose()
    }

    /// A directory for this process's own temporary files, on the history's disk.
    pub(crate) fn scratch(&self) -> io::Result<tempfile::TempDir> {
        tempfile::TempDir::with_prefix_in(retention::SCRATCH, &self.top)
    }
}

fn read(top: &Path) -> Result<Stored> {
    let path = top.join(FILE);
    let stored =
        files::read_versioned(&path, VERSION).or_cannot(format_args!("read {}", path.display()));
    let stored = stored.map_err(|failure| failure.action("upgrade brig, or mend that file"))?;
    Ok(stored.unwrap_or(Stored { version: VERSION, git_directory: None, dropped: 0 }))
}

impl Step {
    pub(crate) fn open(&self) -> io::Result<OwnedFd> {
        directory::pin(&self.steps, &self.path())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        matches!(find(&self.steps, &self.path().join(name)), Ok(Some(_)))
    }

    /// Whether no record of it was lost.
    pub fn is_complete(&self) -> bool {
        !self.has(INCOMPLETE)
    }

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

pub(crate) fn is_inside(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}
