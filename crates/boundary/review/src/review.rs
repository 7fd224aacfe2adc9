//! A sandbox's review: its directory, and the layers in it.

use std::path::{Path, PathBuf};

use brig_base::Format;
use brig_base::json::is_default;
use brig_base::{Result, ResultExt, files};
use brig_overlay::layer::Layer;
use brig_overlay::tidy::Discards;
use brig_versions::base::{CONTENTS, SERVED};
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format { version: 1, advice: "mend that file" };
const FILE: &str = "review.json";

/// A sandbox's review, as stored in `review.json`. Its layers hold the pending changes.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub project: PathBuf,
    /// The repository of a worktree or a submodule, which has a layer of its own.
    pub git_directory: Option<PathBuf>,
    /// Whether the guest has a fixed view of the project, as under `--snapshot`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: bool,
    /// The `--hide` patterns. No copy is kept of what they cover.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hide: Vec<String>,
    /// Whether only the changes of protected files go to its layers, as they do without `--review`.
    /// Such a review is called partial.
    #[serde(rename = "is_partial", default, skip_serializing_if = "is_default")]
    pub is_protected_only: bool,
    /// The review's directory.
    #[serde(skip)]
    pub(crate) top: PathBuf,
}

impl Review {
    /// A review that is kept in the directory `top`, once it is saved.
    pub fn new(top: PathBuf, project: PathBuf, git_directory: Option<PathBuf>) -> Review {
        Review {
            project,
            git_directory,
            snapshot: false,
            hide: Vec::new(),
            is_protected_only: false,
            top,
        }
    }

    /// Whether both review the same files of one project, whatever their settings.
    pub fn has_project_of(&self, other: &Review) -> bool {
        (&self.project, &self.git_directory) == (&other.project, &other.git_directory)
            && self.is_protected_only == other.is_protected_only
    }

    /// Whether a file of a review's directory is only ever replaced whole, so that a copy may be a link.
    pub fn is_immutable(path: &Path) -> bool {
        let mut names = path.iter().map(Path::new);
        names.next().is_some_and(|top| top.extension().is_some_and(|end| end == "base"))
            || names.next().is_some_and(|name| [CONTENTS, SERVED].map(Path::new).contains(&name))
    }

    /// Reads the review in the directory `top`. Returns `None` if there is none.
    pub fn load(top: PathBuf) -> Result<Option<Review>> {
        let path = top.join(FILE);
        Ok(FORMAT.read(&path)?.map(|review| Review { top, ..review }))
    }

    pub fn save(&self) -> Result<()> {
        FORMAT.write(&self.top.join(FILE), self)
    }

    /// Deletes the review and its changes. No guest may be running on it.
    pub fn delete(&self) -> Result<()> {
        files::remove_tree(&self.top).or_cannot("remove the sandbox's changes")
    }

    /// The directory of the layer over the project.
    pub fn project_layer(&self) -> PathBuf {
        self.top.join("project")
    }

    /// A directory that exists while files are applied.
    pub(crate) fn staging(&self) -> PathBuf {
        self.top.join("staged")
    }

    /// The directory of the layer over a repository that lies outside the project.
    pub fn git_layer(&self) -> PathBuf {
        self.top.join("git")
    }

    /// What to drop from each layer for these `paths` of the project. The empty path also covers
    /// all that the guest did to the repository.
    pub fn discards(&self, paths: &[PathBuf]) -> Discards {
        let in_project = paths.iter().filter(|path| path.is_relative()).map(Into::into).collect();
        let in_git = |path: &PathBuf| match path.strip_prefix(self.git_directory.as_ref()?) {
            Ok(inner) => Some(inner.into()),
            Err(_) => path.as_os_str().is_empty().then(Default::default),
        };
        vec![
            (self.project_layer(), in_project),
            (self.git_layer(), paths.iter().filter_map(in_git).collect()),
        ]
    }

    /// Drops changes from a stopped sandbox's layers, as the file server does for a running one.
    pub fn tidy(&self, discards: &Discards) -> Result<()> {
        if self.is_protected_only {
            return self.parts()?.iter_mut().zip(discards).try_for_each(|(part, (_, paths))| {
                part.protection
                    .tidy(paths, &|_| false)
                    .map(drop)
                    .or_cannot("drop the sandbox's changes")
            });
        }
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

    /// Opens the layer over the project.
    pub fn layer(&self) -> Result<Layer> {
        open(&self.project_layer(), &self.project)
    }

    /// The layer of a repository that lies outside the project.
    pub(crate) fn outer_layer(&self) -> Result<Option<Layer>> {
        self.git_directory.as_ref().map(|directory| open(&self.git_layer(), directory)).transpose()
    }

    /// The layer that holds the project's repository, and its place there.
    pub(crate) fn repository_layer(&self) -> Result<(Layer, &'static Path)> {
        Ok(match self.outer_layer()? {
            Some(layer) => (layer, Path::new("")),
            None => (self.layer()?, Path::new(".git")),
        })
    }
}

fn open(directory: &Path, lower: &Path) -> Result<Layer> {
    Layer::open(directory, lower).or_cannot(format_args!("open {}", lower.display()))
}
