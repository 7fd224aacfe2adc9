//! What differs for the files of a repository: no object is ever deleted, a ref moves only if it is where
//! the guest left it, and none goes back to a commit that is gone.

mod current_tree;
mod keeper;
mod objects;
mod refs;
mod tables;

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_overlay::repository::TABLES;
use brig_versions::content::Content;

pub use self::current_tree::Plan;
use self::current_tree::{CurrentTree, Edits, text};
pub use self::keeper::ObjectKeeper;
use self::objects::Objects;
use self::tables::Tables;
use crate::change::Change;
use crate::git_role::{Role, common_of, ref_of_log, role, top_of};
use crate::history::{Area, History, Segment, Segments};

/// What the undo of a tree has found for the repositories in it.
pub struct Repositories<'a> {
    area: Area,
    tree: &'a Arc<OwnedFd>,
    /// The segments of the refs and indexes.
    pub segments: Segments,
    pub edits: Edits,
    /// Each reftable that the history has, by its path.
    tables: HashMap<PathBuf, Content>,
}

impl<'a> Repositories<'a> {
    pub fn new(area: Area, tree: &'a Arc<OwnedFd>) -> Repositories<'a> {
        Repositories {
            area,
            tree,
            segments: Segments::new(),
            edits: Edits::new(),
            tables: HashMap::new(),
        }
    }

    /// Remembers a kept version of `path`, if it is a reftable. A table is never changed, so any version will do.
    pub fn note_tables(&mut self, path: &Path, recorded: &[Segment]) {
        if path.extension().is_some_and(|end| end == "ref")
            && role(self.area, path) == Some(Role::Ref)
        {
            let mut sides = recorded.iter().flat_map(|segment| [&segment.before, &segment.after]);
            let kept = sides.find(|side| side.state().is_file() && side.is_kept());
            self.tables.extend(kept.map(|kept| (path.to_owned(), kept.clone())));
        }
    }

    /// Decides which edits of git's own files are made, and adds those to the plan.
    pub fn settle(mut self, history: &History, mut plan: Plan<'_>) {
        let area = self.area;
        let present = CurrentTree { tree: self.tree, layout: plan.layout };
        let tops = BTreeSet::from_iter(self.segments.keys().map(|path| top_of(area, path)));
        let mut objects = Objects::new(history, &present, &plan);
        let mut branches = HashMap::new();
        for top in &tops {
            let tables = Tables::new(top, &present, &self.tables);
            let head = present.text(&top.join("HEAD"));
            branches.insert(top, tables.branch().or(head.strip_prefix("ref: ").map(String::from)));
            if !self.edits.contains_key(&top.join(refs::PACKED)) {
                refs::move_packed_refs(&present, top, &self.segments, &mut self.edits, plan.left);
            }
            let segments = self.segments.get(&top.join("reftable").join(TABLES));
            segments.into_iter().for_each(|segments| {
                tables.take_back(segments, &mut self.edits, &mut objects, &mut plan)
            });
        }
        plan.without_objects.extend(objects.skip_refs_lacking_objects(area, &mut self.edits));
        let mut staying = plan.left.union(plan.without_objects).cloned().collect();
        for top in &tops {
            refs::hold_checked_out(top, branches[top].as_deref(), &mut self.edits, &mut staying);
        }
        plan.left.extend(staying.into_iter().filter(|path| !plan.without_objects.contains(path)));
        for top in &tops {
            self.hold_if_in_use(top, branches[top].as_deref(), &mut plan);
        }
        // A reflog goes with its ref.
        let is_of_staying = |path: &Path| {
            let of_ref = ref_of_log(area, path).unwrap_or_else(|| path.into());
            plan.left.contains(&of_ref) || plan.without_objects.contains(&of_ref)
        };
        self.edits
            .retain(|path, _| role(area, path) != Some(Role::Bookkeeping) || !is_of_staying(path));
        objects.trim_reflogs(area, &mut self.edits);
        plan.edits.extend(self.edits.into_values().chain(objects.into_packs()));
    }

    /// Leaves in place all of a worktree or a repository that the guest made, if the user has worked in it since.
    fn hold_if_in_use(&mut self, top: &Path, branch: Option<&str>, plan: &mut Plan<'_>) {
        let is_new = self
            .segments
            .get(&top.join("HEAD"))
            .is_some_and(|head| head[0].before.version.is_absent());
        let branch = branch.map(|name| common_of(top).join(name));
        let is_in_use =
            plan.left.iter().any(|path| path.starts_with(top) || Some(path) == branch.as_ref());
        if !is_new || !is_in_use {
            return;
        }
        let name = Path::new("worktrees").join(top.file_name().unwrap_or_default());
        let leads_here = |edit: &&Change| {
            edit.path.ends_with(".git") && Path::new(&text(&edit.old)).ends_with(&name)
        };
        let pointer = self.edits.values().find(leads_here).map(|edit| edit.path.clone());
        let pointer = if common_of(top) == top { Some(top.to_owned()) } else { pointer };
        let files =
            pointer.as_deref().and_then(Path::parent).filter(|files| files.file_name().is_some());
        let stays = |edit: &Change| {
            edit.path.starts_with(top)
                || files.is_some_and(|files| {
                    edit.path.starts_with(files) && edit.new.version.is_absent()
                })
        };
        self.edits.retain(|path, edit| !stays(edit) && Some(path) != branch.as_ref());
        plan.edits.retain(|edit| !stays(edit));
        plan.conflicts.retain(|edit| !stays(edit));
        plan.left.retain(|path| !path.starts_with(top));
        plan.left.extend(
            [files.unwrap_or(top).to_owned()]
                .into_iter()
                .chain(branch.filter(|branch| !branch.starts_with(top))),
        );
    }
}
