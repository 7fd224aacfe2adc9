//! The repositories whose work can be brought from a review: the project's own, and those inside it
//! that the host has too.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use brig_base::{Context, Result, ResultExt};
use brig_overlay::layer::Layer;
use brig_versions::directory::list_at;

use crate::patch;
use crate::review::Review;
use brig_base::git::Git;

/// A git repository in one of a review's layers.
pub struct Repository {
    pub layer: Rc<Layer>,
    /// Its git directory, as a path in the layer.
    pub top: PathBuf,
    /// Where the host's git runs for it.
    directory: PathBuf,
    /// The same as `top`, but empty for the project's own repository.
    pub name: PathBuf,
}

/// Whether `path` is a `.git` or lies below one.
pub fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

impl Repository {
    /// The host's git for this repository. `None` if the host has no such repository, or no git.
    pub fn git<'a>(&'a self, context: &'a Context) -> Option<Git<'a>> {
        Git::at(context, &self.directory)
            .filter(|_| self.name.file_name().is_some() || self.directory.join(".git").exists())
    }
}

impl Review {
    /// The repositories whose work can be imported, the project's own first. A partial review has none.
    pub(crate) fn repositories(&self) -> Result<Vec<Repository>> {
        if self.is_protected_only {
            return Ok(Vec::new());
        }
        let (layer, top) = self.repository_layer()?;
        let project = Rc::new(self.layer()?);
        let own = Repository {
            layer: layer.into(),
            top: top.into(),
            directory: self.project.clone(),
            name: PathBuf::new(),
        };
        let inner = inner_repositories(&project).or_cannot("read the sandbox's repositories")?;
        let inner =
            inner.into_iter().filter(|top| is_on_host(&project, top)).map(|top| Repository {
                layer: Rc::clone(&project),
                directory: self.project.join(&top),
                name: top.clone(),
                top,
            });
        Ok([own].into_iter().chain(inner).collect())
    }

    /// Describes each kind of git work in the guest that `apply` does not bring.
    pub fn untransferable(&self, context: &Context) -> Result<Vec<String>> {
        if self.is_protected_only {
            return Ok(Vec::new());
        }
        let layer = self.layer()?;
        let mut new = inner_repositories(&layer).or_cannot("read the sandbox's repositories")?;
        new.retain(|top| !is_on_host(&layer, top));
        let places: Vec<PathBuf> =
            new.iter().map(|top| top.iter().take_while(|name| *name != ".git").collect()).collect();
        let ignored = self.ignored(
            context,
            &layer,
            places.iter().filter(|place| place.file_name().is_some()),
        );
        let describe = |(top, place): (&PathBuf, &PathBuf)| match top.ends_with(".git") {
            true => format!("commits in the repository {}", patch::quoted("", place)),
            false => format!(
                "commits in the new submodule {}",
                patch::quoted("", top.file_name().unwrap_or_default().as_ref())
            ),
        };
        Ok(new
            .iter()
            .zip(&places)
            .filter(|(_, place)| !ignored.contains(*place))
            .map(describe)
            .collect())
    }
}

fn is_on_host(layer: &Layer, top: &Path) -> bool {
    ["HEAD", "objects"].iter().all(|name| layer.open_host_path(&top.join(name)).is_ok())
}

/// The git directories of submodules and nested repositories that hold objects of the guest's.
fn inner_repositories(layer: &Layer) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut waiting = vec![PathBuf::new()];
    while let Some(path) = waiting.pop() {
        let has = |name: &str| layer.open_path(&path.join(name)).is_ok();
        if path.ends_with(".git") || is_in_git(&path) && has("HEAD") && has("objects") {
            waiting.push(path.join("modules"));
            let has_work = layer.holds_new_objects(&path.join("objects"))?
                || layer.holds_new_objects(&path.join("lfs"))?;
            found.extend((has_work && path != Path::new(".git")).then_some(path));
        } else {
            waiting.extend(
                list_at(&layer.upper, &path)?
                    .into_iter()
                    .filter(|(_, kind)| kind.is_dir())
                    .map(|(name, _)| path.join(name)),
            );
        }
    }
    found.sort();
    Ok(found)
}
