//! Carries out a change of the guest's that concerns the layer, where the kernel cannot do it in one call.
//!
//! No file that the guest could write ever gets a protected name on the host. What passes is a copy, so
//! neither a handle nor a hard link leads to it.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use brig_versions::attributes;
use brig_versions::content::Content;
use brig_versions::directory::{self, list_at, split};
use brig_versions::history::recorder::{Recorder, Writer};
use brig_versions::state::{State, find, kind};
use brig_versions::version::Stamp;
use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;

use crate::discovery::{Discovery, MARKERS, makes_repository};
use crate::draft;
use crate::names::{self, fold};
use crate::protection::{Protection, is_directory, view};
use crate::tree::Tree;

/// The most host files that one change may make protected. A change that would protect more is refused.
const MAX_WITHDRAWN: usize = 1000;
/// The greatest depth to which a directory is moved entry by entry. A rename with protected files below that fails.
const MAX_DEPTH: usize = 128;

/// The file server's table of the files that the guest has looked up and opened.
pub trait OpenFiles {
    fn is_open(&self, file: &OwnedFd) -> bool;
    fn is_being_written(&self, file: &OwnedFd) -> bool;
    /// Makes the guest's references to the file `old` lead to `new`. `is_in_layer` says where `new` is.
    fn replace(&mut self, old: &OwnedFd, new: &OwnedFd, is_in_layer: bool) -> Result<()>;
}

/// One request of the guest's, with what is needed to carry it out across the layer and the host's directory.
pub struct Request<'a> {
    pub protection: &'a mut Protection,
    /// The recorder through which changes on the host go into the history, if there is one, and who makes them.
    pub history: Option<(&'a mut Recorder, Writer)>,
    pub files: &'a mut dyn OpenFiles,
    /// The paths on the host that this request has changed, so that they are not mistaken for the host's own edits.
    pub written: Vec<PathBuf>,
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

impl Request<'_> {
    /// Prepares for a new entry at `path`, and returns whether the entry goes to the layer. If it would make a
    /// repository, the files that become protected move to the layer first.
    pub fn prepare_entry(&mut self, path: &Path, file_type: FileType) -> Result<bool> {
        if self.protection.takes(path, file_type) {
            return Ok(true);
        }
        self.protection.discovery.forget_removed(&*self.protection.layer.host, path);
        let (parent, name) = split(path)?;
        let host = self.protection.layer.host.clone();
        let name = fold(name);
        if name == ".git" {
            self.protect_more(|discovery| discovery.add_worktree_of(&*host, parent, path))?;
        } else if MARKERS.contains(&&*name) && !self.protection.discovery.is_repository(parent) {
            let spelt =
                |marker: &str| if marker == "head" { "HEAD".into() } else { marker.to_owned() };
            if makes_repository(|marker| {
                name == marker || host.find(&parent.join(spelt(marker))).is_some()
            }) {
                self.protect_more(|discovery| discovery.add_complete(&*host, parent))?;
                return self.prepare_entry(path, file_type);
            }
        }
        self.protection.has_parent_of(path).then(|| self.make_on_host(parent)).transpose()?;
        Ok(false)
    }

    /// Runs `extend` to add the rules that a coming change of the guest's requires. The guest may have written the
    /// files that become protected, so they move to the layer first.
    pub(crate) fn protect_more(&mut self, extend: impl FnOnce(&mut Discovery)) -> Result<()> {
        let saved = self.protection.discovery.checkpoint();
        extend(&mut self.protection.discovery);
        let withdraw = |request: &mut Self| {
            let files = request.protection.discovery.newly_protected(
                &request.protection.layer.host,
                &saved,
                MAX_WITHDRAWN,
            )?;
            files.iter().try_for_each(|path| request.withdraw(path)).map(|()| files)
        };
        // On failure the old rules are restored, or files that the guest wrote would count as the user's.
        let files =
            withdraw(self).inspect_err(|_| self.protection.discovery.restore(saved.clone()))?;
        files.iter().for_each(|path| self.settle(path));
        Ok(())
    }

    fn withdraw(&mut self, path: &Path) -> Result<()> {
        let old = self.protection.layer.open_host_path(path)?;
        if !self.protection.layer.covers(path) {
            self.copy_to_layer(path, &Content::at(&self.protection.layer.host, path)?)?;
            self.files.replace(&old, &self.protection.layer.open_path(path)?, true)?;
        }
        self.remove_from_host(path, AtFlags::empty())?;
        self.protection.set_base(path, &Content::default())
    }

    /// Copies the host's protected file to the layer, where the guest may change it, and returns the copy.
    pub fn copy_up(&mut self, path: &Path) -> Result<OwnedFd> {
        self.show_config(path)?;
        self.protection.keep_base(path)?;
        self.protection.layer.copy_up(path)
    }

    /// Removes the entry at `path` from the guest's view. The removal of a protected file reaches the host only if it
    /// may pass.
    pub fn remove(&mut self, path: &Path, is_directory: bool) -> Result<()> {
        let layer = &self.protection.layer;
        layer.check_replaceable(path, is_directory)?;
        let has_empty_directory = is_directory
            && layer.host.find(path).is_some_and(|hosts| self::is_directory(&hosts))
            && list_at(&layer.host, path)?.is_empty();
        if has_empty_directory {
            self.remove_from_host(path, AtFlags::REMOVEDIR)?;
            self.protection.layer.erase(path)?;
        } else if is_directory || self.protection.takes(path, kind(&view(layer, path)?)?) {
            self.protection.keep_base(path)?;
            self.protection.layer.remove(path, is_directory)?;
            self.settle(path);
        } else {
            self.remove_from_host(path, AtFlags::empty())?;
        }
        self.protection.prune_above(path)
    }

    /// Whether the kernel can make this rename on the host, with no file entering or leaving the layer.
    pub fn is_plain_rename(&mut self, from: &Path, to: &Path) -> Result<bool> {
        let file_type = kind(&view(&self.protection.layer, from)?)?;
        let replaced = self.protection.layer.host.find(to).as_ref().map(kind).transpose()?;
        if self.prepare_entry(to, file_type)?
            || self.protection.takes(from, file_type)
            || replaced.is_some_and(|replaced| self.protection.takes(to, replaced))
        {
            return Ok(false);
        }
        Ok(!file_type.is_dir() || !self.holds_protected(from, to)?)
    }

    /// Whether anything below `from` is protected, or would be below `to`.
    fn holds_protected(&self, from: &Path, to: &Path) -> Result<bool> {
        let rules = self.protection.rules();
        let host = &self.protection.layer.host;
        let is_any_name = rules.reaches_below(from) || rules.reaches_below(to);
        let mut waiting = vec![PathBuf::new()];
        while let Some(inner) = waiting.pop() {
            let entries = match list_at(host, &from.join(&inner)) {
                Ok(entries) => entries,
                // The guest cannot have put anything in an unreadable directory of another user's.
                Err(_) if is_anothers(host, &from.join(&inner)) => continue,
                Err(error) => return Err(error),
            };
            let mut markers = Vec::new();
            for (name, file_type) in &entries {
                let folded = fold(name);
                let is_protected =
                    |top: &Path| rules.kind(&top.join(&inner).join(name), *file_type).is_some();
                if folded == ".git"
                    || (is_any_name || names::may_be_protected(&folded))
                        && [from, to].into_iter().any(is_protected)
                {
                    return Ok(true);
                }
                waiting.extend(file_type.is_dir().then(|| inner.join(name)));
                markers.extend(MARKERS.contains(&&*folded).then_some(folded));
            }
            if makes_repository(|marker| markers.iter().any(|found| found == marker)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Carries out a rename for which [`Request::is_plain_rename`] is false. It moves entry by entry, so a failure may
    /// leave some entries moved.
    pub fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        let layer = &self.protection.layer;
        if to.starts_with(from) {
            return if to == from { Ok(()) } else { Err(Errno::INVAL.into()) };
        } else if layer.open_path(to).is_ok() {
            layer.check_replaceable(to, is_directory(&layer.open_path(from)?))?;
        }
        self.move_entry(from, to, 0)
    }

    fn move_entry(&mut self, from: &Path, to: &Path, depth: usize) -> Result<()> {
        self.show_config(from)?;
        let old = view(&self.protection.layer, from)?;
        if !is_directory(&old) {
            let is_in_layer = self.copy(from, to)?;
            self.files.replace(&old, &view(&self.protection.layer, to)?, is_in_layer)?;
            self.remove(from, false)?;
            self.settle(to);
            return Ok(());
        } else if depth > MAX_DEPTH {
            return Err(Errno::LOOP.into());
        }
        if self.protection.layer.open_path(to).is_err() {
            self.make_like(to, &old)?;
        }
        for name in self.protection.layer.list(from)?.keys() {
            let from = from.join(name);
            let to = to.join(name);
            match self.is_plain_rename(&from, &to)? {
                true => self.rename_on_host(&from, &to)?,
                false => self.move_entry(&from, &to, depth + 1)?,
            }
        }
        // Either directory may have moved from the layer to the host meanwhile.
        let old = view(&self.protection.layer, from)?;
        let new = view(&self.protection.layer, to)?;
        self.files.replace(&old, &new, self.protection.holds(to, &new))?;
        self.remove(from, true)
    }

    /// Copies the file at `from` to `to`, and returns whether the copy is in the layer.
    pub fn copy(&mut self, from: &Path, to: &Path) -> Result<bool> {
        self.show_config(from).and_then(|()| self.show_config(to))?;
        let file_type = kind(&view(&self.protection.layer, from)?)?;
        let replaced = self.protection.layer.host.find(to).as_ref().map(kind).transpose()?;
        let is_in_layer = self.prepare_entry(to, file_type)?
            || replaced.is_some_and(|replaced| self.protection.takes(to, replaced));
        let content = self.protection.layer.content(from)?;
        if is_in_layer {
            self.copy_to_layer(to, &content)
        } else {
            self.write_on_host(to, &content)
        }?;
        Ok(is_in_layer)
    }

    fn show_config(&mut self, path: &Path) -> Result<()> {
        let is_its_name = path.file_name().is_some_and(|name| self.protection.may_be_config(name));
        if is_its_name { self.protection.show_config(path, false) } else { Ok(()) }
    }

    fn copy_to_layer(&self, path: &Path, content: &Content) -> Result<()> {
        match content.state() {
            State::Special => Err(Errno::PERM.into()),
            _ => self.protection.put(path, content),
        }
    }

    fn make_like(&mut self, path: &Path, model: &OwnedFd) -> Result<()> {
        let mode = Mode::from_raw_mode((Stamp::of(model)?.mode & 0o1777) as _) | Mode::RWXU;
        let name = split(path)?.1;
        if self.prepare_entry(path, FileType::Directory)? {
            self.protection
                .layer
                .make(path, |parent| Ok(rustix::fs::mkdirat(parent, name, mode)?))?;
        } else {
            let parent = self.parent_on_host(path)?;
            self.create_on_host(path, || rustix::fs::mkdirat(parent, name, mode))?;
        }
        Ok(attributes::copy(model, view(&self.protection.layer, path)?)?)
    }

    /// Creates on the host a directory that only the layer has, because an entry in it is about to go to the host.
    fn make_on_host(&mut self, directory: &Path) -> Result<()> {
        if self.protection.layer.host.find(directory).is_some() {
            return Ok(());
        }
        let own = self.protection.layer.open_path(directory)?;
        let (above, name) = split(directory)?;
        self.make_on_host(above)?;
        let parent = self.parent_on_host(directory)?;
        let mode = Mode::from_raw_mode(Stamp::of(&own)?.mode as _);
        self.create_on_host(directory, || rustix::fs::mkdirat(parent, name, mode))?;
        let made = self.protection.layer.open_host_path(directory)?;
        attributes::copy(&own, &made)?;
        self.files.replace(&own, &made, false)
    }

    fn parent_on_host(&self, path: &Path) -> Result<OwnedFd> {
        directory::open_path(&self.protection.layer.host, split(path)?.0)
    }

    fn is_open_on_host(&self, path: &Path) -> bool {
        self.protection.layer.host.find(path).is_some_and(|file| self.files.is_open(&file))
    }

    /// Runs `create`, which makes the host's entry at `path`, and records that in the history.
    pub(crate) fn create_on_host(
        &mut self,
        path: &Path,
        create: impl FnOnce() -> rustix::io::Result<()>,
    ) -> Result<()> {
        self.written.push(path.into());
        Ok(match &mut self.history {
            Some((recorder, writer)) => recorder.create(*writer, path, false, create),
            None => create(),
        }?)
    }

    pub(crate) fn remove_from_host(&mut self, path: &Path, flags: AtFlags) -> Result<()> {
        let parent = self.parent_on_host(path)?;
        let name = split(path)?.1;
        let is_open = self.is_open_on_host(path);
        let remove = || rustix::fs::unlinkat(parent, name, flags);
        self.written.push(path.into());
        Ok(match &mut self.history {
            Some((recorder, writer)) => recorder.remove(*writer, path, is_open, remove),
            None => remove(),
        }?)
    }

    pub(crate) fn rename_on_host(&mut self, from: &Path, to: &Path) -> Result<()> {
        let source = self.parent_on_host(from)?;
        let target = self.parent_on_host(to)?;
        let is_open = self.is_open_on_host(to);
        let old = split(from)?.1;
        let new = split(to)?.1;
        let rename = || rustix::fs::renameat(source, old, target, new);
        self.written.extend([from.into(), to.into()]);
        Ok(match &mut self.history {
            Some((recorder, writer)) => recorder.rename(*writer, (from, to), is_open, rename),
            None => rename(),
        }?)
    }

    /// Writes `content` to a draft on the host and renames that to `path`. No handle of the guest's leads to the new
    /// file.
    pub(crate) fn write_on_host(&mut self, path: &Path, content: &Content) -> Result<()> {
        if content.state() == State::Special {
            return Err(Errno::PERM.into());
        }
        self.make_on_host(split(path)?.0)?;
        let parent = self.parent_on_host(path)?;
        let name = draft::name();
        let draft = path.with_file_name(&name);
        self.create_on_host(&draft, || {
            draft::write(&parent, &name, content, Mode::empty()).map_err(errno)
        })?;
        self.rename_on_host(&draft, path).inspect_err(|_| {
            self.remove_from_host(&draft, AtFlags::empty()).or_log("remove a draft");
        })
    }
}

fn is_anothers(tree: &OwnedFd, path: &Path) -> bool {
    let status = find(tree, path).ok().flatten().and_then(|found| rustix::fs::fstat(found).ok());
    status.is_some_and(|status| status.st_uid != rustix::process::geteuid().as_raw())
}
