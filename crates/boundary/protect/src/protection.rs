//! The layer of one shared directory, and the rules for what goes there.
//!
//! Unlike a review's layer, this one lies over a directory that the guest writes too. So where both have a directory,
//! the guest sees the host's, and the layer's only serves to hold the layer's files.

use std::collections::HashMap;
use std::io::{ErrorKind, Result};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_overlay::journal;
use brig_overlay::layer::Layer;
use brig_versions::base::CONTENTS;
use brig_versions::content::{Content, MAX_TEXT};
use brig_versions::directory::{list_at, split};
use brig_versions::state::{State, find, kind};
use brig_versions::store::Store;
use brig_versions::version::{Stamp, Version};
use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use crate::branches::Branches;
use crate::discovery::{Discovery, written_path};
use crate::draft;
use crate::names::Kind;
use crate::passed::Passed;
use crate::rules::Rules;
use crate::settings::Settings;
use crate::tree::Tree;

/// The protected files of one share: the layer that takes their changes, and the rules that say which files they are.
pub struct Protection {
    pub layer: Layer,
    pub(crate) discovery: Discovery,
    pub(crate) passed: Passed,
    /// The contents of the host's files that the guest's files were made from, kept for merging.
    pub(crate) bases: Store,
    /// The branches of each repository that has been opened, by the top of its worktree. `None` means that opening
    /// failed.
    pub(crate) branches: HashMap<PathBuf, Option<Branches>>,
    /// The git directory of a project that is a worktree, and whose repository lies outside it.
    pub git_directory: Option<Arc<OwnedFd>>,
    /// For each git config, the stamp of the host's file when the guest's view of it was last brought up to date.
    pub(crate) shown_configs: HashMap<PathBuf, Option<Stamp>>,
    /// The files that the guest has removed since git last wrote an index.
    pub(crate) removed: Vec<PathBuf>,
    /// Whether the current `tidy` has dropped anything other than a copy of the host's file.
    pub(crate) is_view_changed: bool,
}

pub(crate) fn is_directory(found: &OwnedFd) -> bool {
    kind(found).is_ok_and(FileType::is_dir)
}

/// Opens what the guest sees at `path`. Where both the layer and the host have a directory, that is the host's.
pub fn view(layer: &Layer, path: &Path) -> Result<OwnedFd> {
    if !layer.covers(path) {
        // The host may have a file where the layer has a directory above `path`.
        return find(&layer.host, path)?.ok_or(Errno::NOENT.into());
    }
    let own = layer.open_path(path)?;
    let hosts = is_directory(&own).then(|| layer.open_host_path(path).ok()).flatten();
    Ok(hosts.filter(is_directory).unwrap_or(own))
}

impl Protection {
    /// Opens the protection of a layer. Returns `None` if no command has written the layer's settings.
    pub fn open(layer: Layer) -> Result<Option<Protection>> {
        let Some(settings) = Settings::load(&layer.base_directory)? else { return Ok(None) };
        Ok(Some(Protection {
            discovery: Discovery::new(settings),
            passed: Passed::load(&layer.top)?,
            bases: Store::open(&layer.top, CONTENTS)?,
            branches: HashMap::new(),
            git_directory: None,
            shown_configs: HashMap::new(),
            removed: Vec::new(),
            is_view_changed: false,
            layer,
        }))
    }

    /// Reads the settings again, and takes everything on the host to have changed.
    pub fn reload(&mut self) -> Result<()> {
        self.layer.reload()?;
        let settings = Settings::load(&self.layer.base_directory)?.ok_or(ErrorKind::NotFound)?;
        self.shown_configs
            .retain(|_, _| settings.shows_logins == self.discovery.rules.settings.shows_logins);
        self.discovery.rules.set(settings);
        self.discovery.forget(None);
        self.branches.clear();
        Ok(())
    }

    pub fn rules(&self) -> &Rules {
        &self.discovery.rules
    }

    /// Returns why a file of this type is protected at `path`, if it is, after bringing the rules up to date with the
    /// host.
    pub fn kind(&mut self, path: &Path, file_type: FileType) -> Option<Kind> {
        self.discovery.prepare(&*self.layer.host, path);
        self.rules().kind(path, file_type)
    }

    /// Like [`Protection::kind`], for paths that `apply` could write. So the guest's own repositories count too, and so
    /// does each file of a bare repository that the host lacks.
    pub fn kinds<'a>(
        &mut self,
        paths: impl Iterator<Item = &'a PathBuf> + Clone,
    ) -> Vec<Option<Kind>> {
        paths.clone().for_each(|path| self.discovery.prepare(&*self.layer.host, path));
        let of_host = self.rules().clone();
        self.discovery.forget(None);
        paths.clone().for_each(|path| self.discovery.prepare(&self.layer, path));
        let is_new =
            |top: &Path| self.rules().is_git_directory(top) && !of_host.is_git_directory(top);
        let kind_of = |path: &PathBuf| {
            let found = Tree::find(&self.layer, path).or_else(|| self.layer.host.find(path));
            let file_type =
                found.and_then(|found| kind(&found).ok()).unwrap_or(FileType::RegularFile);
            let in_new_repository =
                || path.ancestors().skip(1).any(is_new).then_some(Kind::GitSetting);
            self.rules().kind(path, file_type).or_else(in_new_repository)
        };
        paths.map(kind_of).collect()
    }

    /// Whether a change at `path` goes to the layer. That is so for a protected path, for one that the layer covers
    /// already, and for an ordinary path where a file of the host's is still in the way of its directory.
    pub fn takes(&mut self, path: &Path, file_type: FileType) -> bool {
        self.kind(path, file_type).is_some()
            || self.layer.covers(path)
            || self.is_below_a_file(path)
    }

    fn is_below_a_file(&self, path: &Path) -> bool {
        let is_file =
            |above: &Path| self.layer.host.find(above).is_some_and(|found| !is_directory(&found));
        self.has_parent_of(path) && path.ancestors().skip(1).any(is_file)
    }

    /// Whether the layer has the directory that `path` is in.
    pub(crate) fn has_parent_of(&self, path: &Path) -> bool {
        path.parent()
            .is_some_and(|parent| parent.file_name().is_some() && self.layer.covers(parent))
    }

    /// Whether `file` is the one that the layer itself has at `path`.
    pub fn holds(&self, path: &Path, file: &OwnedFd) -> bool {
        let inode = |file: &OwnedFd| {
            rustix::fs::fstat(file).ok().map(|status| (status.st_dev, status.st_ino))
        };
        self.layer.upper.find(path).is_some_and(|own| inode(&own) == inode(file))
    }

    /// Whether a branch of the user's has anything at `path`.
    pub fn is_committed_by_user(&mut self, path: &Path) -> bool {
        self.any_branches(path, Branches::has_path)
    }

    /// Whether `holds` is true of the branches of the repository that `path` is in. It gets the path relative to that
    /// repository's top. If no tips are known for that repository, each of the known ones is tried.
    pub(crate) fn any_branches(
        &mut self,
        path: &Path,
        holds: impl Fn(&Branches, &Path) -> bool,
    ) -> bool {
        let settings = self.discovery.rules.settings.clone();
        let layer = &self.layer;
        let top = path.ancestors().skip(1).find(|top| layer.open_path(&top.join(".git")).is_ok());
        let top = top.unwrap_or("".as_ref());
        let mut known = Vec::from_iter(settings.tips.iter().map(|tip| &tip.repository));
        known.sort();
        known.dedup();
        if known.iter().any(|known| *known == top) {
            known.retain(|known| *known == top);
        }
        let open = |top: &PathBuf| {
            let own = top.join(".git");
            let pointer = layer.host.read(&own).unwrap_or_default();
            let own = written_path(&pointer, "gitdir: ")
                .map_or(own, |named| brig_base::paths::normal(&top.join(named)));
            let objects = match &self.git_directory {
                Some(outer) if top.file_name().is_none() => outer.find("objects".as_ref()),
                _ => layer.host.find(&own.join("objects")),
            };
            Branches::open(objects?, settings.tips.iter().filter(|tip| tip.repository == *top))
        };
        let inner = path.strip_prefix(top).unwrap_or(path);
        known.into_iter().any(|known| {
            let branches = self.branches.entry(known.clone()).or_insert_with(|| open(known));
            branches.as_ref().is_some_and(|branches| holds(branches, inner))
        })
    }

    /// Keeps the bytes of the host's file, before the layer first covers it.
    pub(crate) fn keep_base(&self, path: &Path) -> Result<()> {
        let hosts = self.layer.host.find(path).filter(|_| !self.layer.covers(path));
        let is_small = |file: &OwnedFd| Stamp::of(file).is_ok_and(|stamp| stamp.size <= MAX_TEXT);
        self.bases.keep(hosts.filter(is_small).as_ref()).map(drop)
    }

    /// Returns the base of the guest's file at `path`: the content that it was made from.
    pub(crate) fn base(&self, path: &Path) -> Result<Content> {
        Ok(self.stored(journal::read(&self.layer.top)?.remove(path).unwrap_or_default()))
    }

    /// Returns the content of a base that the layer's journal names, with its bytes if they were kept.
    pub fn stored(&self, state: State) -> Content {
        Content::stored(&self.bases, Version::of_state(state))
    }

    /// Makes `content` the base at `path`, so that a file there with the same content is not a change of the guest's.
    pub fn set_base(&self, path: &Path, content: &Content) -> Result<()> {
        (content.version.stamp.size <= MAX_TEXT)
            .then(|| content.kept_in(&self.bases))
            .transpose()?;
        journal::append(&self.layer.top, path, content.state())
    }

    /// Puts a copy of `content` in the layer.
    pub(crate) fn put(&self, path: &Path, content: &Content) -> Result<()> {
        self.keep_base(path)?;
        self.layer.note_base(path)?;
        let (parent, name) = self.layer.copy_up_parent(path)?;
        let draft = draft::name();
        // The copy is made readable by its owner, since `brig diff` must be able to read it.
        draft::write(&self.layer.top, &draft, content, Mode::RUSR)?;
        let renamed = rustix::fs::renameat(&self.layer.top, &draft, parent, name);
        Ok(renamed.inspect_err(|_| draft::remove(&self.layer.top, &draft))?)
    }

    /// Removes from the layer the directories above `path` that are empty and that the host has too.
    pub(crate) fn prune_above(&self, path: &Path) -> Result<()> {
        let (parent, _) = split(path)?;
        let is_spent = parent.file_name().is_some()
            && find(&self.layer.upper, parent)?.is_some_and(|own| is_directory(&own))
            && self.layer.host.find(parent).is_some_and(|hosts| is_directory(&hosts))
            && list_at(&self.layer.upper, parent)?.is_empty();
        if is_spent {
            self.layer.erase(parent).and_then(|()| self.prune_above(parent))
        } else {
            Ok(())
        }
    }
}
