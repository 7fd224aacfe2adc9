//! Replaces a file with a copy before the guest changes it, if it has hard links that the guest did not make.
//!
//! uv and pnpm link each package's files from a cache. A change in place would reach the other projects that run
//! those files.

use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::ResultExt;
use brig_protect::draft;
use brig_versions::directory::{self, split};
use brig_versions::state::reopen;
use brig_versions::{attributes, digest};
use rustix::fs::{Mode, RenameFlags};
use rustix::io::{Errno, Result};

use super::{NameChange, Requester, Route, Tree};
use crate::host::{Status, errno};
use crate::links;
use crate::name::Name;
use crate::nodes::NodeId;

/// A file with several names that is about to lose one, and how many of the guest's own it will have then.
pub struct Unlinking(OwnedFd, Status, u32);

impl Tree {
    /// Readies a file for a change. Afterwards the node is neither a protected file of the host's, nor one with a
    /// name that the guest did not make. Every change of a file outside a review comes through here first.
    pub fn prepare_edit(&mut self, id: NodeId, requester: Requester) -> Result<()> {
        // A write through a handle has been prepared for when that was opened.
        requester.handle.is_none().then(|| self.prepare_file(id)).transpose()?;
        let node = self.nodes.get(id)?;
        let share = self.nodes.share_of(id)?;
        if !share.writable || share.layer.is_some() || node.is_share_root() || node.is_local {
            return Ok(());
        }
        let open = requester
            .handle
            .filter(|_| node.may_change)
            .and_then(|handle| self.file(id, handle).ok());
        let is_ready =
            open.map(Status::of).transpose()?.is_some_and(|status| status.0.stx_nlink <= 1);
        if !is_ready {
            self.nodes.check_changeable(id)?;
            match self.nodes.locate(id) {
                Ok((file, status, path)) => {
                    let is_in_layer =
                        self.protect_edit(id, requester.thread, (&file, &status), &path)?;
                    if !is_in_layer && links::has_others(&file, &status) {
                        self.part(id, (&file, &status), &path).map_err(errno)?;
                    }
                    let node = self.nodes.get_mut(id)?;
                    (node.is_copied_up, node.may_change) = (is_in_layer, !status.kind().is_dir());
                }
                // No name leads to the file any more. It may be a protected file that the guest has removed, or one
                // whose last name is in a cache.
                Err(error) => {
                    let (file, status) = self.nodes.open_path_or_file(id)?;
                    if status.0.stx_nlink > 0
                        && (!node.may_change || links::has_others(file, &status))
                    {
                        return Err(error);
                    }
                }
            }
        }
        let node = self.nodes.get_mut(id)?;
        node.is_edited = node.is_copied_up;
        Ok(())
    }

    /// Puts a copy in the file's place. The history has no record of that, since nothing is lost.
    fn part(
        &mut self,
        id: NodeId,
        (file, status): (&OwnedFd, &Status),
        path: &Path,
    ) -> std::io::Result<()> {
        let (above, name) = split(path)?;
        let draft = draft::name();
        let directory = self.nodes.share_of(id)?.open_path(above)?;
        let replace = || {
            let original = reopen(file)?;
            let copy = directory::create_file(&directory, &draft, Mode::RUSR | Mode::WUSR)?;
            digest::copy(&original, &copy)?;
            attributes::copy(file, &copy)?;
            rustix::fs::fchmod(&copy, status.permissions() - Mode::SUID - Mode::SGID)?;
            copy.set_modified(original.metadata()?.modified()?)?;
            if Status::at(&directory, &std::ffi::CString::new(name.as_encoded_bytes())?)?.version()
                != status.version()
            {
                return Err(Errno::STALE.into());
            }
            std::io::Result::Ok(rustix::fs::renameat(&directory, &draft, &directory, name)?)
        };
        let replace =
            || replace().map_err(errno).inspect_err(|_| draft::remove(&directory, &draft));
        self.descriptors.with_owner_access(&[&directory], replace)?;
        self.also_written.extend([path.to_owned(), above.join(&draft)]);
        Ok(self.replace_file(id, status, &self.nodes.share_of(id)?.open_path(path)?)?)
    }

    /// Points the node and its handles at `new`, a copy of the file that `old` describes.
    pub(super) fn replace_file(&mut self, id: NodeId, old: &Status, new: &OwnedFd) -> Result<()> {
        self.move_handles(id, new)?;
        let status = Status::of(new)?;
        self.nodes.replace(id, &status)?;
        let node = self.nodes.get_mut(id)?;
        node.reported =
            node.reported.filter(|known| *known == old.version()).map(|_| status.version());
        // A directory that the host now has is watched from here on.
        self.watch.remove(id);
        self.keep_watch(id, &status)
    }

    /// Records after a link that the file has `names` names, all of them the guest's. 0 means that some are the host's.
    pub(super) fn count_link(&self, id: NodeId, (file, status): (&OwnedFd, &Status), names: u32) {
        if status.kind().is_file()
            && self.nodes.share_of(id).is_ok_and(|share| share.layer.is_none())
            && (names > 0 || links::is_recorded(file))
        {
            // A failure is harmless: without the record, the file is replaced by a copy at its next change.
            let record = || links::record(file, status, names);
            self.descriptors.with_owner_access(&[file], record).or_log("record a hard link");
        }
    }

    /// Notes whether a file that loses its name by this change may still be changed through a handle. It must run
    /// before the history gives that file a hard link of its own. The result is for [`Tree::count_unlink`].
    pub fn prepare_unlink(
        &mut self,
        names: NameChange<'_>,
        route: Route,
    ) -> Result<Option<Unlinking>> {
        let (parent, name) = match names {
            NameChange::Remove(entry) => entry,
            NameChange::Rename { to, flags, .. } if !flags.contains(RenameFlags::EXCHANGE) => to,
            _ => return Ok(None),
        };
        let place = (parent, Name::new(name)?);
        let Ok(file) = self.open_path_at(parent, place.1) else { return Ok(None) };
        let status = &Status::of(&file)?;
        let is_linked = status.kind().is_file()
            && status.0.stx_nlink > 1
            && self.nodes.share_of(place.0)?.layer.is_none();
        let has_others = links::has_others(&file, status);
        if let Some(id) = self.nodes.known(place, status) {
            let node = self.nodes.get_mut(id)?;
            node.may_change = !has_others && (route == Route::Usual || node.may_change);
        }
        let left = if has_others { 0 } else { status.0.stx_nlink.saturating_sub(1) };
        Ok(is_linked.then_some(Unlinking(file, *status, left)))
    }

    /// Updates the record of a file's hard links, once it has lost the name that [`Tree::prepare_unlink`] looked at.
    pub fn count_unlink(&self, unlinking: Option<Unlinking>) {
        if let Some(Unlinking(file, status, names)) =
            unlinking.filter(|Unlinking(file, ..)| links::is_recorded(file))
        {
            let record = || links::record(&file, &status, names);
            self.descriptors.with_owner_access(&[&file], record).or_log("record a hard link");
        }
    }
}
