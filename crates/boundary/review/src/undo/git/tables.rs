//! Takes back refs that are in git's reftables.
//!
//! All the refs of such a repository share their files, and git merges those as it goes. So the refs are
//! compared one by one, and those that go back are written to one more table.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use brig_overlay::repository::TABLES;
use brig_versions::content::Content;

use super::current_tree::{CurrentTree, Edits, Plan, new_file, text};
use super::objects::Objects;
use crate::change::Change;
use crate::git_role::common_of;
use crate::history::Segment;
use crate::reftable::{Stack, Table, Value};

/// The reftables of one repository or worktree: those that it has, and those that the history has kept.
pub struct Tables<'a> {
    top: &'a Path,
    directory: PathBuf,
    present: &'a CurrentTree<'a>,
    kept: &'a HashMap<PathBuf, Content>,
}

/// Reads the stack whose tables `list` names. Returns `None` if one of them is gone or damaged.
pub fn read_stack(list: &Content, table: &dyn Fn(&str) -> Content) -> Option<Stack> {
    (list.is_kept() && list.state().is_file()).then_some(())?;
    let mut stack = Stack::default();
    for name in text(list).lines() {
        stack.add(&table(name).bytes().ok()?.filter(|_| !name.contains('/'))?)?;
    }
    Some(stack)
}

impl<'a> Tables<'a> {
    pub fn new(
        top: &'a Path,
        present: &'a CurrentTree<'a>,
        kept: &'a HashMap<PathBuf, Content>,
    ) -> Tables<'a> {
        Tables { top, directory: top.join("reftable"), present, kept }
    }

    fn stack(&self, list: &Content) -> Option<Stack> {
        read_stack(list, &|name| {
            let path = self.directory.join(name);
            self.kept.get(&path).cloned().unwrap_or_else(|| self.present.content(&path))
        })
    }

    /// The branch that is checked out now.
    pub fn branch(&self) -> Option<String> {
        match self
            .stack(&self.present.content(&self.directory.join(TABLES)))?
            .values()
            .get(&b"HEAD"[..])?
        {
            Value::Symbolic(name) => Some(String::from_utf8_lossy(name).into_owned()),
            Value::Ids(_) => None,
        }
    }

    /// Plans one more table, which takes back the guest's changes of refs and reflogs. `segments` are
    /// those of `tables.list`.
    pub fn take_back(
        &self,
        segments: &[Segment],
        edits: &mut Edits,
        objects: &mut Objects<'_>,
        plan: &mut Plan<'_>,
    ) {
        let list_path = self.directory.join(TABLES);
        let list = self.present.content(&list_path);
        let stacks =
            |segment: &Segment| self.stack(&segment.before).zip(self.stack(&segment.after));
        let now = self.stack(&list);
        let stacks = segments.iter().map(stacks).collect::<Option<Vec<_>>>();
        let is_readable = now.is_some() && stacks.is_some();
        // With a stack that is new, gone or unreadable, the files go back all together or not at all.
        if is_readable || plan.left.contains(&list_path) {
            edits.retain(|path, _| !path.starts_with(&self.directory));
        }
        let Some((now, stacks)) = now.zip(stacks) else {
            if plan.left.contains(&list_path) {
                edits.remove(&self.top.join("index"));
            }
            return;
        };
        plan.left.retain(|path| !path.starts_with(&self.directory));
        plan.lost.retain(|lost| !lost.path.starts_with(&self.directory));

        let path_of = |name: &[u8]| self.top.join(&*String::from_utf8_lossy(name));
        let mut wanted = now.values().clone();
        for (before, after) in stacks.iter().rev() {
            for name in BTreeSet::from_iter(before.values().keys().chain(after.values().keys())) {
                let [earlier, guests] = [before, after].map(|stack| stack.values().get(name));
                match earlier {
                    _ if earlier == guests || earlier == wanted.get(name) => {}
                    _ if guests != wanted.get(name) => {
                        // Only `HEAD` and `refs/` are reported. The others are like `ORIG_HEAD`, which
                        // git rewrites as it goes.
                        plan.left.extend(
                            (name == b"HEAD" || name.starts_with(b"refs/")).then(|| path_of(name)),
                        );
                    }
                    Some(value) => drop(wanted.insert(name.clone(), value.clone())),
                    None => drop(wanted.remove(name)),
                }
            }
        }
        let branch = self.branch();
        let mut table = Table::default();
        let is_on_left_branch =
            branch.as_ref().is_some_and(|name| plan.left.contains(&common_of(self.top).join(name)));
        let is_head_left = plan.left.contains(&path_of(b"HEAD"));
        for name in BTreeSet::from_iter(now.values().keys().chain(wanted.keys())) {
            let value = wanted.get(name);
            let is_checked_out = is_head_left
                && value.is_none()
                && branch.as_ref().is_some_and(|branch| branch.as_bytes() == name);
            if value == now.values().get(name) || name == b"HEAD" && is_on_left_branch {
                continue;
            } else if is_checked_out {
                plan.left.insert(path_of(name));
            } else if value
                .and_then(Value::id)
                .is_some_and(|id| !objects.provide(common_of(self.top), &id))
            {
                plan.without_objects.insert(path_of(name));
            } else {
                table.refs.insert(name.clone(), value.cloned());
            }
        }
        // A stash is an entry of a reflog, so the entries that the guest added or dropped go back too.
        for (before, after) in stacks.iter().rev() {
            let stays = |name: &[u8]| {
                plan.left.contains(&path_of(name)) || plan.without_objects.contains(&path_of(name))
            };
            for (key, entry) in
                before.log_changes_from(after).filter(|(key, _)| !stays(Stack::name_in(key)))
            {
                let is_whole = entry.is_none_or(|entry| {
                    now.ids_in(entry).all(|id| objects.provide(common_of(self.top), &id))
                });
                table.logs.extend(is_whole.then(|| (key.clone(), entry.cloned())));
            }
        }
        table.logs.retain(|key, entry| entry.as_ref() != now.log_entry(key));
        if let Some((name, bytes)) = table.write_over(&now) {
            for name in text(&list).lines() {
                let path = self.directory.join(name);
                let content = self.present.content(&self.directory.join(name));
                plan.unchanged_copies.push(Change::new(&path, content.clone(), content));
            }
            let path = self.directory.join(&name);
            let names = format!("{}\n{name}\n", text(&list));
            edits.insert(
                path.clone(),
                Change::new(&path, self.present.content(&path), new_file(bytes)),
            );
            let longer = Content::of_bytes(names.trim_start().into(), &list.version);
            edits.insert(list_path.clone(), Change::new(&list_path, list, longer));
        }
    }
}
