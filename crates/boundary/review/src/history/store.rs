//! The directory that holds a project's history.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::Format;
use brig_base::json::is_default;
use brig_base::{Result, ResultExt, files};
use brig_unix::descriptors::open_path_absolute;
use brig_versions::history::step;
use serde::{Deserialize, Serialize};

use super::step::{Area, Step};

const FORMAT: Format = Format { version: 2, advice: "mend that file" };
pub(super) const FILE: &str = "history.json";
pub(super) const STEPS: &str = "steps";
/// The prefix of the names of temporary directories beside the steps.
pub(super) const SCRATCH: &str = "scratch-";

/// What `history.json` holds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stored {
    #[serde(default, skip_serializing_if = "is_default")]
    git_directory: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: u64,
}

/// A project's history, opened for reading its steps and for adding those of brig's own verbs.
#[derive(Clone)]
pub struct History {
    pub project: PathBuf,
    /// The repository that a sandbox last had outside the project.
    pub(crate) git_directory: Option<PathBuf>,
    /// The number of the newest step that has been dropped.
    pub dropped: u64,
    pub(super) top: PathBuf,
    pub(crate) steps: Arc<OwnedFd>,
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

    /// Remembers the repository that a sandbox has outside the project. `None` leaves the known one,
    /// since the guest may have deleted the project's `.git`.
    pub fn note_git_directory(&mut self, git_directory: Option<&Path>) -> Result<()> {
        self.update(|stored| {
            stored.git_directory = git_directory.map(Into::into).or(stored.git_directory.take())
        })
    }

    /// Reads `history.json` again, applies `change`, and writes the file if it differs or is missing.
    pub(super) fn update(&mut self, change: impl FnOnce(&mut Stored)) -> Result<()> {
        let path = self.top.join(FILE);
        let before = read(&self.top)?;
        let mut stored = before.clone();
        change(&mut stored);
        if stored != before || !path.exists() {
            FORMAT.write(&path, &stored)?;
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

    /// Makes the files that guests have made so far count as the user's, so that the history evicts none of them.
    pub fn adopt_guests_files(&self) -> Result<()> {
        brig_versions::history::forget_made(&self.steps)
            .or_cannot(format_args!("write {}", self.top.display()))
    }

    pub(crate) fn path_of(&self, area: Area) -> Option<&PathBuf> {
        if area.is_git() { self.git_directory.as_ref() } else { Some(&self.project) }
    }

    /// Opens the host directory of `area`. Returns `None` for a git area if no repository lies outside the project.
    pub(crate) fn tree(&self, area: Area) -> Result<Option<Arc<OwnedFd>>> {
        let open = |path: &PathBuf| {
            open_path_absolute(path)
                .map(Arc::new)
                .or_cannot(format_args!("open {}", path.display()))
        };
        self.path_of(area).map(open).transpose()
    }

    /// A directory for this process's own temporary files, on the history's disk.
    pub(crate) fn scratch(&self) -> io::Result<tempfile::TempDir> {
        tempfile::TempDir::with_prefix_in(SCRATCH, &self.top)
    }
}

fn read(top: &Path) -> Result<Stored> {
    let path = top.join(FILE);
    Ok(FORMAT.read(&path)?.unwrap_or(Stored { git_directory: None, dropped: 0 }))
}
