//! The steps that every change of the guest's goes through: protection, the history, and the watch on the host.

use std::io::Result;
use std::sync::{Arc, Mutex, MutexGuard};

use brig_versions::history::recorder::Edit;
use rustix::io::Errno;
use virtiofsd::filesystem::Context;

use crate::quota::Quota;
use crate::share::Share;
use crate::tree::{NameChange, Recording, Requester, Route, Tree};

#[derive(Clone)]
pub struct Server(Arc<Mutex<Tree>>);

impl Server {
    pub fn new(shares: Vec<Share>, quota: Quota, recording: Option<Recording>) -> Result<Server> {
        Ok(Server(Arc::new(Mutex::new(Tree::new(shares, quota, recording)?))))
    }

    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        self.0.lock().expect("no holder panics")
    }

    /// Runs a change of these entries, whose events are then not taken for the host's.
    pub(crate) fn on_names<T>(
        &self,
        context: &Context,
        names: NameChange<'_>,
        change: impl Fn(&mut Tree, Route) -> rustix::io::Result<T>,
    ) -> Result<T> {
        let (tree, entries) = (&mut *self.tree(), names.entries());
        let attempt = |tree: &mut Tree| {
            let route = tree.route(context.pid, names)?;
            let unlinking = tree.prepare_unlink(names, route)?;
            let changed = match route {
                Route::Usual => {
                    tree.recording_names(context.pid, names, |tree| change(tree, route))
                }
                Route::Protected { .. } => change(tree, route),
            };
            changed.inspect(|_| tree.count_unlink(unlinking))
        };
        let mut changed = attempt(tree);
        while changed.as_ref().err() == Some(&Errno::NOSPC) && tree.give_way() {
            changed = attempt(tree);
        }
        if let (NameChange::Rename { to: (_, name), .. }, Ok(_)) = (names, &changed) {
            tree.settle_removals(name, context.pid);
        }
        tree.gather_events(|_, parent, name| changed.is_ok() && entries.contains(&(parent, name)));
        Ok(changed?)
    }

    /// Runs a request on a file, whose events are then not taken for the host's. With no `edit`, it
    /// changes nothing.
    pub(crate) fn on_node<T>(
        &self,
        (node, requester): (u64, Requester),
        edit: Option<Edit>,
        mut change: impl FnMut(&mut Tree) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let tree = &mut *self.tree();
        let mut attempt = |tree: &mut Tree| match &edit {
            Some(edit) => tree
                .prepare_edit(node, requester)
                .and_then(|()| tree.recording_edit((node, requester), edit, &mut change)),
            None => change(tree),
        };
        let mut changed = attempt(tree);
        while changed.as_ref().err() == Some(&Errno::NOSPC) && tree.give_way() {
            changed = attempt(tree);
        }
        tree.settle(node, requester.thread);
        tree.gather_events(|nodes, parent, name| {
            nodes.get(node).is_ok_and(|node| node.is_at(parent, name))
        });
        changed
    }

    /// Passes on an answer, after which the guest's kernel may try again.
    pub(crate) fn answer<T>(
        &self,
        context: &Context,
        node: u64,
        result: rustix::io::Result<T>,
    ) -> Result<T> {
        if matches!(result, Err(Errno::STALE)) {
            self.tree().retries.expect(context.pid, node);
        }
        Ok(result?)
    }
}
