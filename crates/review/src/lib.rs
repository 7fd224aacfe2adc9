//! `--review`: what the guest writes goes to a [`Layer`], and reaches the project only by [`apply`].
//!
//! This is a trust boundary. The layer's names and contents are the guest's, and it may be changing
//! them now. No link in it or in the project is followed, and git never runs on the guest's `.git`.
#![cfg(target_os = "linux")]
#![forbid(unsafe_code)]

pub mod apply;
mod changes;
pub mod commits;
mod content;
mod git;
mod ignored;
mod journal;
mod layer;
pub mod patch;
mod refs;
mod reftable;
mod repository;
mod state;
mod tidy;

use std::path::{Path, PathBuf};

use brig_plan::{Attempt, Context, Plan, Result, files, json, record};
use serde::{Deserialize, Serialize};

pub use crate::changes::{Change, Changes};
pub use crate::layer::{Layer, Listed, list_directory};
pub use crate::refs::Ref;
pub use crate::state::State;

const VERSION: u32 = 1;
const FILE: &str = "review.json";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Review {
    version: u32,
    pub project: PathBuf,
    /// A worktree's or a submodule's, which has a layer of its own.
    git_directory: Option<PathBuf>,
    #[serde(skip)]
    top: PathBuf,
}

/// What to drop from each layer, by its directory. An empty path is all of it.
pub type Discards = Vec<(PathBuf, Vec<std::ffi::OsString>)>;

impl Review {
    pub fn of(context: &Context, plan: &Plan) -> Option<Review> {
        Some(Review {
            version: VERSION,
            project: plan.project.as_ref().filter(|_| plan.review)?.host.clone(),
            git_directory: plan.git_directory.as_ref().map(|git| git.mount.host.clone()),
            top: top(context, &plan.sandbox),
        })
    }

    pub fn load(context: &Context, sandbox: &str) -> Result<Option<Review>> {
        let (top, path) = (top(context, sandbox), top(context, sandbox).join(FILE));
        let review = files::read_versioned(&path, VERSION)
            .or_cannot(format_args!("read {}", path.display()));
        Ok(review
            .map_err(|failure| failure.action("upgrade brig, or mend that file"))?
            .map(|review| Review { top, ..review }))
    }

    pub fn save(&self) -> Result<()> {
        files::replace(&self.top.join(FILE), json::indented(self).as_bytes(), 0o600)
    }

    /// Only while no guest is running on it.
    pub fn delete(context: &Context, sandbox: &str) -> Result<()> {
        files::remove_tree(&top(context, sandbox)).or_cannot("remove the sandbox's changes")
    }

    pub fn project_layer(&self) -> PathBuf {
        self.top.join("project")
    }

    /// Holds copies of the files while they are applied.
    fn staging(&self) -> PathBuf {
        self.top.join("staged")
    }

    pub fn git_layer(&self) -> PathBuf {
        self.top.join("git")
    }

    /// `paths` of the project. The empty one also covers all that the guest did to the repository.
    pub fn discards(&self, paths: &[PathBuf]) -> Discards {
        let named: Vec<std::ffi::OsString> = paths.iter().map(Into::into).collect();
        let whole = named.iter().filter(|path| path.is_empty()).cloned().collect();
        vec![(self.project_layer(), named), (self.git_layer(), whole)]
    }

    /// Does what the file server would, for a sandbox that is stopped.
    pub fn tidy(&self, discards: &Discards) -> Result<()> {
        for ((directory, paths), lower) in
            discards.iter().zip([Some(&self.project), self.git_directory.as_ref()])
        {
            if let Some(lower) = lower {
                open(directory, lower)?
                    .tidy(paths, &|_| false)
                    .or_cannot("drop the sandbox's changes")?;
            }
        }
        Ok(())
    }

    pub fn layer(&self) -> Result<Layer> {
        open(&self.project_layer(), &self.project)
    }
}

fn top(context: &Context, sandbox: &str) -> PathBuf {
    record::directory(context, sandbox).join("review")
}

fn open(directory: &Path, lower: &Path) -> Result<Layer> {
    Layer::open(directory, lower).or_cannot(format_args!("open {}", lower.display()))
}
