//! The steps that every change of the guest's goes through: dependency directories, protection, the history, and
//! the watch on the host.

use brig_base::ResultExt;
use brig_versions::history::recorder::Edit;
use rustix::io::{Errno, Result};

use super::{NameChange, Requester, Route, Tree};
use crate::nodes::NodeId;

impl Tree {
    /// Runs `change`, which creates, links, removes or renames entries, with the [`Route`] that it must take. The
    /// inotify events of those entries are dropped, so that they are not taken for the host's edits.
    pub fn change_names<T>(
        &mut self,
        thread: i32,
        names: NameChange<'_>,
        change: impl Fn(&mut Tree, Route) -> Result<T>,
    ) -> Result<T> {
        let changed = self.with_room(|tree| {
            tree.prepare_names(thread, names)?;
            let route = tree.local_route(names)?.map_or_else(|| tree.route(thread, names), Ok)?;
            let unlinking = tree.prepare_unlink(names, route)?;
            let changed = match route {
                Route::Usual => tree.recording_names(thread, names, |tree| change(tree, route)),
                Route::Protected { .. } | Route::Local(_) => change(tree, route),
            }?;
            tree.count_unlink(unlinking);
            if !matches!(route, Route::Local(_)) {
                tree.finish_names(names)
                    .or_log("follow a change in the table of dependency directories");
            }
            Ok(changed)
        });
        if let (NameChange::Rename { to, .. }, Ok(_)) = (names, &changed) {
            self.settle_removals(to.1, thread);
            self.export_tracked(to).or_log("give the host what git tracks");
        }
        let entries = names.entries();
        self.gather_events(|_, parent, name| changed.is_ok() && entries.contains(&(parent, name)));
        changed
    }

    /// Runs a request on a file, and drops the file's inotify events, so that they are not taken for the host's
    /// edits. `edit` describes the change for the history, and is `None` if the request changes nothing.
    pub fn change_node<T>(
        &mut self,
        (node, requester): (NodeId, Requester),
        edit: Option<Edit>,
        mut change: impl FnMut(&mut Tree) -> Result<T>,
    ) -> Result<T> {
        let changed = self.with_room(|tree| match &edit {
            Some(edit) => tree
                .prepare_edit(node, requester)
                .and_then(|()| tree.recording_edit((node, requester), edit, &mut change)),
            None => change(tree),
        });
        self.settle(node, requester.thread);
        self.gather_events(|nodes, parent, name| {
            nodes.get(node).is_ok_and(|node| node.is_at(parent, name))
        });
        changed
    }

    /// Tries again for as long as the disk is full and the history can make room.
    fn with_room<T>(&mut self, mut attempt: impl FnMut(&mut Tree) -> Result<T>) -> Result<T> {
        loop {
            match attempt(self) {
                Err(Errno::NOSPC) if self.evict() => {}
                outcome => return outcome,
            }
        }
    }
}
