//! What differs for a share whose changes go to a layer.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::ResultExt;
use brig_overlay::tidy::Discards;
use rustix::fs::Stat;
use rustix::io::Result;

use super::{Route, Tree};
use crate::host::{Status, errno};
use crate::name::Name;
use crate::nodes::NodeId;

impl Tree {
    /// Checks that the guest may change the file, and under review copies it up to the layer, so that the node is
    /// no longer the host's file. Every change of a file itself comes through here first.
    pub(super) fn prepare_change(&mut self, id: NodeId) -> Result<()> {
        self.note_read(id);
        self.prepare_overwrite(id)
    }

    /// Tells the review's base that the guest reads this file. A failure is only logged, since otherwise a full
    /// disk would keep the guest from reading. It can at worst make `apply` see a conflict where there is none.
    pub(super) fn note_read(&self, id: NodeId) {
        if let (Ok(Some(layer)), Ok(path)) = (self.nodes.layer_of(id), self.nodes.path_of(id)) {
            layer.note_read(&path).or_log("keep what the guest reads");
        }
    }

    /// Under `--snapshot`, switches an open file's handles to the snapshot's version once the host has written to it.
    pub fn keep_fixed(&mut self, id: NodeId) -> Result<()> {
        let (Ok(node), Ok(Some(layer))) = (self.nodes.get(id), self.nodes.layer_of(id)) else {
            return Ok(());
        };
        let (Some(open), Ok(path)) =
            (node.open_file().filter(|_| !node.is_copied_up), self.nodes.path_of(id))
        else {
            return Ok(());
        };
        let status = Status::of(&*open)?;
        if !status.kind().is_file()
            || node.cached == Some(status.version())
            || layer.covers(&path)
            || !layer.is_fixed(&path)
        {
            return Ok(());
        }
        let Some(fixed) = layer.find_lower(&path).map_err(errno)? else { return Ok(()) };
        let status = Status::of(&fixed)?;
        if status.kind().is_file() {
            self.nodes.follow(id, &status)?;
            self.nodes.get_mut(id)?.cached = Some(status.version());
            self.move_handles(id, &fixed)?;
        }
        Ok(())
    }

    /// As [`Tree::prepare_change`], for a change that keeps nothing of the content.
    pub(super) fn prepare_overwrite(&mut self, id: NodeId) -> Result<()> {
        self.nodes.check_changeable(id)?;
        let Some(layer) = self.nodes.layer_of(id)? else { return Ok(()) };
        let before = match self.nodes.open_path(id) {
            Err(_) if self.nodes.get(id)?.is_copied_up => return Ok(()),
            found => found?.1,
        };
        let copy = layer.copy_up(&self.nodes.path_of(id)?).map_err(errno)?;
        let status = Status::of(&copy)?;
        self.nodes.follow(id, &status)?;
        let node = self.nodes.get_mut(id)?;
        node.is_copied_up = status.kind().is_file();
        if node.is_copied_up && status.inode() != before.inode() {
            node.reported =
                node.reported.filter(|known| *known == before.version()).map(|_| status.version());
            // The open handles move to the copy, since their readers must see what is written to it.
            self.move_handles(id, &copy)?;
        }
        Ok(())
    }

    /// Runs `make` on the directory where the guest's new entry belongs.
    pub(super) fn place<T>(
        &self,
        (parent, name): (NodeId, Name<'_>),
        route: Route,
        is_directory: bool,
        make: impl Fn(&OwnedFd, &CStr) -> Result<T>,
    ) -> Result<T> {
        let directory = self.directory_for(parent, name, is_directory)?;
        let make = |directory: &OwnedFd| {
            self.descriptors.with_owner_access(&[directory], || make(directory, name.as_c_str()))
        };
        let share = self.nodes.share_of(parent)?;
        let protected = share.protected().filter(|_| matches!(route, Route::Protected { .. }));
        match self.nodes.layer_of(parent)?.or(protected) {
            Some(layer) => layer
                .make(&self.nodes.path(parent, name.as_c_str())?, |upper| Ok(make(upper)?))
                .map_err(errno),
            None => make(&directory),
        }
    }

    /// Copies the file up to the review's layer, and renames it there. Returns the status of the copy.
    pub(super) fn rename_in_layer(
        &mut self,
        from: (NodeId, Name<'_>),
        moved: &Status,
        (old, new): (&Path, &Path),
    ) -> Result<Status> {
        if let Some(protection) =
            self.protections.get(&self.nodes.get(from.0)?.share).filter(|_| moved.kind().is_dir())
        {
            protection.borrow_mut().show_configs_below(old).map_err(errno)?;
        }
        let id = self.nodes.remember(from.0, from.1, moved)?;
        let copied = self.prepare_change(id);
        self.forget(id, 1);
        let copy = copied.and_then(|()| self.status_at(from.0, from.1))?;
        let layer = self.nodes.share_of(from.0)?.layer();
        layer.map_or(Ok(()), |layer| layer.rename(old, new)).map_err(errno).map(|()| copy)
    }

    /// Drops the changes that `discards` names from the layers, and has the guest drop its cache if any layer is named.
    pub fn tidy_layers(&mut self, discards: &Discards) {
        self.tidy_protected(discards);
        let is_open = |file: &Stat| {
            self.handles.values().any(|(_, open)| {
                Status::of(open).is_ok_and(|open| open.inode() == (file.st_dev, file.st_ino))
            })
        };
        for (directory, paths) in discards {
            for (_, layer) in self
                .nodes
                .shares
                .iter_mut()
                .flat_map(|share| &mut share.layer)
                .filter(|(own, _)| own == directory)
            {
                layer.reload().and_then(|()| layer.tidy(paths, &is_open)).or_log("drop changes");
                self.watch.has_lost_events = true;
            }
        }
    }
}
