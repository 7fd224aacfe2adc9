//! A sandbox's review: its directory, and the layers in it.

use std::path::{Path, PathBuf};

use brig_base::{Result, ResultExt, files, json};
use brig_overlay::layer::Layer;
use brig_overlay::tidy::Discards;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const FILE: &str = "review.json";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Review {
    version: u32,
    pub project: PathBuf,
    /// The repository of a worktree or a submodule, which has a layer of its own.
    pub(crate) git_directory: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) top: PathBuf,
}

impl Review {
    /// A review that is kept in the directory `top`, once it is saved.
    pub fn new(top: PathBuf, project: PathBuf, git_directory: Option<PathBuf>) -> Review {
        Review { version: VERSION, project, git_directory, top }
    }

    pub fn load(top: PathBuf) -> Result<Option<Review>> {
        let path = top.join(FILE);
        let review = files::read_versioned(&path, VERSION)
            .or_cannot(format_args!("read {}", path.display()));
        Ok(review
            .map_err(|failure| failure.action("upgrade brig, or mend that file"))?
            .map(|review| Review { top, ..review }))
    }

    pub fn save(&self) -> Result<()> {
        files::replace(&self.top.join(FILE), json::indented(self).as_bytes(), 0o600)
    }

    /// Deletes the review and its changes. No guest may be running on it.
    pub fn delete(&self) -> Result<()> {
        files::remove_tree(&self.top).or_cannot("remove the sandbox's changes")
    }

    pub fn project_layer(&self) -> PathBuf {
        self.top.join("project")
    }

    /// Holds copies of the files while they are applied.
    pub(crate) fn staging(&self) -> PathBuf {
        self.top.join("staged")
    }

    pub fn git_layer(&self) -> PathBuf {
        self.top.join("git")
    }

    /// What to drop from each layer for these `paths` of the project. The empty path also covers
    /// all that the guest did to the repository.
    pub fn discards(&self, paths: &[PathBuf]) -> Discards {
        let named: Vec<std::ffi::OsString> = paths.iter().map(Into::into).collect();
        let whole = named.iter().filter(|path| path.is_empty()).cloned().collect();
        vec![(self.project_layer(), named), (self.git_layer(), whole)]
    }

    /// Drops changes from a stopped sandbox's layers, as the file server does for a running one.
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

pub(crate) fn open(directory: &Path, lower: &Path) -> Result<Layer> {
    Layer::open(directory, lower).or_cannot(format_args!("open {}", lower.display()))
}
