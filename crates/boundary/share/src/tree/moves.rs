//! The requests that give a file another name, or take one from it.

use brig_versions::attributes::Owner;
use fuse_backend_rs::api::filesystem::Entry;
use rustix::fs::{AtFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::{Route, Tree};
use crate::host::{Status, errno};
use crate::links;
use crate::name::Name;
use crate::nodes::NodeId;

type Place<'a> = (NodeId, Name<'a>);

impl Tree {
    /// Makes a hard link to the node. On the route for protected files it makes a copy instead.
    pub fn link(&mut self, id: NodeId, (parent, name): Place<'_>, route: Route) -> Result<Entry> {
        // Without this check, a file of a read-only share could gain a name in a writable one.
        self.check_same_share(id, parent)?;
        if let Route::Protected { thread } = route {
            return self.link_by_copy(id, (parent, name), thread);
        }
        self.prepare_change(id)?;
        let (path_fd, status) = self.nodes.open_path(id)?;
        // A file with the host's links is not replaced by a copy here, since `git clone` checks that a link has the
        // source's inode.
        let names = if links::has_others(&path_fd, &status) { 0 } else { status.0.stx_nlink + 1 };
        self.place((parent, name), route, false, |directory, name| {
            self.descriptors.link(&path_fd, directory, name)
        })?;
        self.count_link(id, (&path_fd, &status), names);
        if !status.takes_attributes() {
            self.record_entry((parent, name), self.owner(id, &path_fd, &status));
        }
        self.adopt(parent, name, &path_fd, Status::of(&path_fd)?)
    }

    /// Answers an `unlink`, or an `rmdir` if `flags` is `REMOVEDIR`.
    pub fn remove(
        &mut self,
        place @ (parent, name): Place<'_>,
        route: Route,
        flags: AtFlags,
    ) -> Result<()> {
        let directory = self.directory_for(parent, name, false)?;
        let status = self.movable(parent, name)?.ok_or(Errno::NOENT)?;
        let path = self.nodes.path(parent, name.as_c_str())?;
        let is_directory = flags == AtFlags::REMOVEDIR;
        match (self.nodes.layer_of(parent)?, route) {
            (_, Route::Local(_)) if !self.nodes.is_local(parent) => {
                self.remove_locally(self.nodes.get(parent)?.share, &path, is_directory)?
            }
            (Some(layer), _) => layer.remove(&path, is_directory).map_err(errno)?,
            (_, Route::Protected { thread }) => {
                self.with_request(parent, thread, |request| request.remove(&path, is_directory))?
            }
            _ => self.descriptors.with_owner_access(&[&directory], || {
                rustix::fs::unlinkat(&directory, name.as_c_str(), flags)
            })?,
        }
        if !status.takes_attributes() {
            self.record_entry(place, Owner::default());
        }
        self.nodes.moved(&status, place, None)
    }

    /// Fails for a rename that the guest may not make. Returns what it moves, and what that replaces.
    pub(super) fn check_rename(
        &self,
        from: Place<'_>,
        to: Place<'_>,
        flags: RenameFlags,
    ) -> Result<(Status, Option<Status>)> {
        self.check_same_share(from.0, to.0)?;
        if !(RenameFlags::EXCHANGE | RenameFlags::NOREPLACE).contains(flags) {
            return Err(Errno::INVAL);
        }
        self.directory_for(from.0, from.1, false).and(self.directory_for(to.0, to.1, false))?;
        let moved = self.movable(from.0, from.1)?.ok_or(Errno::NOENT)?;
        Ok((moved, self.movable(to.0, to.1)?))
    }

    /// Carries out an ordinary rename on its route. The guest's requests come through [`Tree::move_entry`] first.
    pub fn rename(
        &mut self,
        from: Place<'_>,
        to: Place<'_>,
        route: Route,
        flags: RenameFlags,
    ) -> Result<()> {
        let (mut moved, replaced) = self.check_rename(from, to, flags)?;
        let old = self.nodes.path(from.0, from.1.as_c_str())?;
        let new = self.nodes.path(to.0, to.1.as_c_str())?;
        let exchanged = replaced.filter(|_| flags.contains(RenameFlags::EXCHANGE));
        for (status, place, leaves, takes) in
            [(Some(moved), to, &old, &new), (exchanged, from, &new, &old)]
        {
            if status.is_some_and(|status| status.kind().is_dir()) && !self.nodes.is_local(place.0)
            {
                self.check_free(place.0, place.1, true)?;
                self.nodes.share_of(place.0)?.check_contents_movable(leaves, takes)?;
            }
        }
        // A rename between two names of one file does nothing.
        let is_same_file = |moved: &Status| {
            replaced.is_some_and(|replaced| replaced.identity() == moved.identity())
        };
        let [mut moved_node, replaced_node] = [(from, Some(moved)), (to, replaced)]
            .map(|(place, status)| self.nodes.known(place, &status?));
        if self.nodes.layer_of(from.0)?.is_none() && !matches!(route, Route::Protected { .. }) {
            self.rename_on_host([(from, Some(moved)), (to, exchanged)], flags)?;
        } else if flags.contains(RenameFlags::EXCHANGE)
            || flags.contains(RenameFlags::NOREPLACE) && replaced.is_some()
        {
            return Err(if flags == RenameFlags::NOREPLACE { Errno::EXIST } else { Errno::INVAL });
        } else if let Route::Protected { thread } = route {
            self.with_request(from.0, thread, |request| request.rename(&old, &new))?;
            moved = Status::of(self.nodes.share_of(to.0)?.open_path(&new)?)?;
        } else {
            moved = self.rename_in_layer(from, &moved, (&old, &new))?;
            moved_node = self.nodes.known(from, &moved);
        }
        if is_same_file(&moved) {
            return Ok(());
        }
        if [Some(moved), replaced].iter().flatten().any(|status| !status.takes_attributes()) {
            let [first, second] = [from, to]
                .map(|(parent, name)| self.entry_owner(parent, name.as_c_str().to_bytes()));
            self.record_entry(from, exchanged.map_or(Owner::default(), |_| second));
            self.record_entry(to, first);
        }
        if let Some((id, replaced)) =
            replaced_node.zip(replaced).filter(|_| replaced_node != moved_node)
        {
            self.nodes.move_node(id, &replaced, to, exchanged.map(|_| from))?;
        }
        moved_node.map_or(Ok(()), |id| self.nodes.move_node(id, &moved, from, Some(to)))
    }

    /// Has the host's kernel make the rename. Each place comes with the status of the file that leaves it, if any does.
    fn rename_on_host(
        &self,
        places: [(Place<'_>, Option<Status>); 2],
        flags: RenameFlags,
    ) -> Result<()> {
        let [((from, old), _), ((to, new), _)] = places;
        let source = self.nodes.open_path(from)?.0;
        let target = self.nodes.open_path(to)?.0;
        // A directory that moves needs write permission too, since its `..` is rewritten.
        let moving = places
            .into_iter()
            .filter(|(_, status)| status.is_some_and(|status| status.kind().is_dir()));
        let moving: Vec<_> = moving
            .map(|((parent, name), _)| self.open_path_at(parent, name))
            .collect::<Result<_>>()?;
        self.descriptors.with_owner_access(
            &Vec::from_iter([&source, &target].into_iter().chain(&moving)),
            || rustix::fs::renameat_with(&source, old.as_c_str(), &target, new.as_c_str(), flags),
        )
    }
}
