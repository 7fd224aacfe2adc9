//! The projects that sandboxes have had. Each has a directory here, which holds its history.
//!
//! A project is known by its directory's inode and time of birth, which a rename keeps and a fresh clone
//! lacks. An attribute on the directory follows it to another file system too. A guest can change
//! neither: its project is a mount, and it reaches no attribute of that name.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::Format;
use brig_base::json::is_default;
use brig_base::{Context, Result, ResultExt, files};
use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format { version: 1, advice: "mend that file" };
const FILE: &str = "project.json";
/// The extended attribute of a project's directory that holds the project's id.
const ATTRIBUTE: &str = "user.brig.project";

/// A project that a sandbox has had. It is recognised even after its directory has moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// Where the project was last seen.
    pub path: PathBuf,
    #[serde(flatten)]
    identity: Identity,
    /// A random id, which names the project's directory in brig's state.
    #[serde(skip)]
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    device: u64,
    inode: u64,
    /// The directory's time of birth, in nanoseconds since the epoch. Some file systems keep no such time.
    #[serde(default, skip_serializing_if = "is_default")]
    born: Option<u64>,
}

impl Identity {
    fn of(directory: &Path) -> Option<Identity> {
        let found = directory.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
        let born =
            found.created().ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
        let born = born.map(|born| born.as_nanos() as u64).filter(|born| *born > 0);
        Some(Identity { device: found.dev(), inode: found.ino(), born })
    }
}

fn marked_id(directory: &Path) -> Option<String> {
    let mut value = [0; 64];
    let size = rustix::fs::lgetxattr(directory, ATTRIBUTE, &mut value[..]).ok()?;
    String::from_utf8(value[..size].into()).ok()
}

fn top(context: &Context) -> PathBuf {
    context.dirs.state.join("projects")
}

/// The directory in brig's state that holds what is kept for the project `id`.
pub fn directory(context: &Context, id: &str) -> PathBuf {
    top(context).join(id)
}

impl Project {
    pub fn load(context: &Context, id: &str) -> Result<Option<Project>> {
        let path = directory(context, id).join(FILE);
        Ok(FORMAT.read::<Project>(&path)?.map(|project| Project { id: id.into(), ..project }))
    }

    /// All the projects that can be read. One that cannot is an error only to the sandboxes that have it.
    pub fn all(context: &Context) -> Vec<Project> {
        let ids = fs::read_dir(top(context))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        ids.filter_map(|id| Project::load(context, &id).or_log("read a project")?).collect()
    }

    /// Whether `directory` is this project's own. A device's number, and on some file systems an inode's,
    /// can change with each mount.
    fn has_identity_at(&self, directory: &Path) -> bool {
        Identity::of(directory).is_some_and(|found| {
            let is_same_inode = found.inode == self.identity.inode
                && (found.born.is_some() || found.device == self.identity.device);
            found.born == self.identity.born && (is_same_inode || directory == self.path)
        })
    }

    /// Whether `directory` is this project, or a copy that has taken its place.
    pub fn is_at(&self, directory: &Path) -> bool {
        self.has_identity_at(directory)
            || marked_id(directory).as_ref() == Some(&self.id)
                && !self.has_identity_at(&self.path)
                && self.renamed().is_none()
    }

    /// The project's new path, if its directory has been renamed within its parent.
    pub fn renamed(&self) -> Option<PathBuf> {
        let siblings = fs::read_dir(self.path.parent()?)
            .ok()?
            .flatten()
            .filter(|entry| entry.ino() == self.identity.inode);
        siblings
            .map(|entry| entry.path())
            .find(|path| *path != self.path && self.has_identity_at(path))
    }

    /// The one of `all` that is at `directory`.
    pub fn find<'a>(all: &'a [Project], directory: &Path) -> Option<&'a Project> {
        let found = Identity::of(directory)?;
        let marked = marked_id(directory);
        let may_be = |project: &&Project| {
            project.identity.inode == found.inode
                || project.path == directory
                || Some(&project.id) == marked.as_ref()
        };
        let candidates = || all.iter().filter(may_be);
        candidates()
            .find(|project| project.has_identity_at(directory))
            .or_else(|| candidates().find(|project| project.is_at(directory)))
    }

    /// The project at `directory`, which is added if it is new.
    pub fn register(context: &Context, directory: &Path) -> Result<Project> {
        let _lock = files::lock(&top(context).with_extension("lock"), || {})?;
        if let Some(known) = Project::find(&Project::all(context), directory) {
            return known.seen_at(context, directory);
        }
        let mut bytes = [0; 8];
        getrandom::fill(&mut bytes).or_cannot("draw random bytes")?;
        let id = hex::encode(bytes);
        // The attribute is set before the identity is read, since on an overlay that gives the directory a new time of
        // birth. An error is ignored, since not every file system takes attributes.
        let _ = rustix::fs::lsetxattr(directory, ATTRIBUTE, id.as_bytes(), XattrFlags::empty());
        let identity = Identity::of(directory)
            .ok_or("it is no directory")
            .or_cannot(format_args!("open {}", directory.display()))?;
        let project = Project { path: directory.into(), identity, id };
        project.save(context).map(|()| project)
    }

    /// Notes that the project is at `directory`. A project that is mounted in two places keeps its first path.
    pub fn seen_at(&self, context: &Context, directory: &Path) -> Result<Project> {
        match Identity::of(directory) {
            Some(identity)
                if !self.has_identity_at(&self.path)
                    || directory == self.path && identity.inode != self.identity.inode =>
            {
                let moved = Project { path: directory.into(), identity, ..self.clone() };
                moved.save(context).map(|()| moved)
            }
            _ => Ok(self.clone()),
        }
    }

    fn save(&self, context: &Context) -> Result<()> {
        brig_base::paths::utf8(&self.path)?;
        FORMAT.write(&directory(context, &self.id).join(FILE), self)
    }

    /// Deletes all that is kept for the project, including its history.
    pub fn forget(&self, context: &Context) -> Result<()> {
        let directory = directory(context, &self.id);
        files::remove_tree(&directory).or_cannot(format_args!("remove {}", directory.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_project_follows_its_directory_and_a_fresh_one_or_a_copy_is_another() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let variables = [("HOME".into(), home.clone().into())];
        let context =
            Context::new(variables, home.clone(), Box::new(drop), crate::exposure::load).unwrap();
        let after = |script: &str, name: &str| {
            assert!(
                Command::new("sh")
                    .args(["-ec", script])
                    .current_dir(&home)
                    .status()
                    .unwrap()
                    .success()
            );
            Project::register(&context, &home.join(name)).unwrap().id
        };
        let first = after("mkdir app", "app");
        assert_ne!(after("cp -a app copy", "copy"), first);
        assert_ne!(after("cp -a app backup; mv app renamed; sleep 0.02; mkdir app", "app"), first);
        assert_ne!(after("", "backup"), first);
        assert_eq!(after("", "renamed"), first);
        // As `mv` does from one file system to another.
        assert_eq!(after("mkdir far; cp -a renamed far/app; rmdir renamed", "far/app"), first);
    }
}
