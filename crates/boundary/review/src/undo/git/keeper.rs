//! Saves the commits that a step has left without a ref, before the user's `git gc` can delete them.
//!
//! The guest can write the repository's settings. The commands here run no program that those name,
//! and read objects only from the repository itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::{Context, Result, ResultExt};
use brig_overlay::repository::{TABLES, is_id};
use brig_versions::directory;
use brig_versions::history::record::Record;
use brig_versions::history::step::LOG;
use brig_versions::log::Reader;
use brig_versions::state::find;
use rustix::fs::Mode;

use super::objects::{NEEDS, PACKS, ids_in, is_saved_in, saved_indexes};
use crate::git_role::{Role, common_of, role, top_of};
use crate::history::{Area, History, Kind, Step, recorded_content, stored_content};
use crate::reftable::Stack;
use brig_base::git::Git;

/// Follows the steps of one sandbox as they grow, and packs into each the commits that lost their ref in it.
pub struct ObjectKeeper {
    sandbox: String,
    /// The number of the first step to follow.
    from: u64,
    followed: HashMap<(u64, Area), Followed>,
}

#[derive(Default)]
struct Followed {
    /// How far the log has been read.
    offset: u64,
    /// What the refs that the step has changed pointed to before, by repository.
    earlier: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl ObjectKeeper {
    /// Begins with the sandbox's newest step, which may still be open.
    pub fn new(history: &History, sandbox: &str) -> Result<ObjectKeeper> {
        let newest = history
            .steps()?
            .into_iter()
            .rfind(|step| step.sandbox == sandbox && step.kind == Kind::Run);
        Ok(ObjectKeeper::from(sandbox, newest.map_or(0, |step| step.number)))
    }

    /// Begins with the step that has the number `from`.
    pub fn from(sandbox: &str, from: u64) -> ObjectKeeper {
        ObjectKeeper { sandbox: sandbox.into(), from, followed: HashMap::new() }
    }

    /// Saves what is needed for the refs that have changed since it was last called.
    pub fn keep(&mut self, context: &Context, history: &History) -> Result<()> {
        let mut steps = history.steps()?;
        steps.retain(|step| step.sandbox == self.sandbox && step.number >= self.from);
        for (step, area) in
            steps.iter().flat_map(|step| [Area::Project, Area::Git].map(|area| (step, area)))
        {
            let followed = self.followed.entry((step.number, area)).or_default();
            if !followed.read_on(step, area).or_cannot("read the history")? {
                continue;
            }
            let (Some(top), Some(tree)) = (history.path_of(area), history.tree(area)?) else {
                continue;
            };
            for (repository, ids) in followed
                .earlier
                .iter()
                .filter(|(repository, _)| is_self_contained(&tree, repository))
            {
                save(context, (history, step), &top.join(repository), ids)
                    .or_cannot("save the commits that lost their ref")?;
            }
        }
        Ok(())
    }
}

impl Followed {
    /// Reads the records that are new since the last call, and returns whether they touch a ref.
    fn read_on(&mut self, step: &Step, area: Area) -> io::Result<bool> {
        let Some(reader) = Reader::open(&step.steps, &step.path().join(area.name()).join(LOG))?
        else {
            return Ok(false);
        };
        let mut touches_refs = false;
        let holds_commits = |path: &Path| {
            role(area, path) == Some(Role::Ref)
                || role(area, path).is_some() && path.ends_with("logs/refs/stash")
        };
        self.offset = reader.visit(self.offset, |record: Record, _| {
            let (path, before) = match record {
                Record::Begin { path, version, bytes, .. } if holds_commits(path.as_ref()) => {
                    (PathBuf::from(path), recorded_content(step, version, bytes, &[]).0)
                }
                Record::Before(path, version) if holds_commits(path.as_ref()) => {
                    (path.into(), stored_content(step, area, version))
                }
                Record::End(path, ..) | Record::After(path, _) => {
                    return touches_refs |= holds_commits(path.as_ref());
                }
                _ => return,
            };
            let of_ref = if path.ends_with("logs/refs/stash") {
                path.ancestors().nth(2).unwrap_or(&path)
            } else {
                &path
            };
            let ids = self.earlier.entry(common_of(&top_of(area, of_ref)).into()).or_default();
            if path.extension().is_some_and(|end| end == "ref") {
                let mut table = Stack::default();
                before.bytes().ok().flatten().and_then(|bytes| table.add(&bytes));
                ids.extend(table.refs().map(|(_, id)| id).chain(table.log("refs/stash")));
            } else if !path.ends_with(TABLES) {
                ids.extend(ids_in(&path, &before));
            }
        })?;
        Ok(touches_refs)
    }
}

/// Whether no link leads git from the repository to another one's objects.
fn is_self_contained(tree: &Arc<OwnedFd>, repository: &Path) -> bool {
    let is_plain = |path: &str| {
        let listed = directory::open_path(tree, &repository.join(path))
            .and_then(|found| directory::list(&found));
        listed.is_ok_and(|listed| listed.values().all(|kind| !kind.is_symlink()))
    };
    let has = |name: &str| find(tree, &repository.join(name)).is_ok_and(|found| found.is_some());
    is_plain("objects")
        && (is_plain("objects/pack") || !has("objects/pack"))
        && has("HEAD")
        && !has("commondir")
}

/// Saves in `step` a pack of the objects that `ids` lead to, and that no ref of the repository does.
fn save(
    context: &Context,
    (history, step): (&History, &Step),
    repository: &Path,
    ids: &BTreeSet<String>,
) -> Result<(), brig_base::Cause> {
    let (Some(git), saved) = (Git::of_repository(context, repository), saved_indexes(history))
    else {
        return Ok(());
    };
    let unsaved =
        ids.iter().filter(|id| !saved.iter().any(|index| is_saved_in(history, index, id)));
    let input = String::from_iter(unsaved.map(|id| format!("{id}\n")));
    if input.is_empty() {
        return Ok(());
    }
    let arguments = [
        "rev-list",
        "--objects",
        "--no-object-names",
        "--boundary",
        "--ignore-missing",
        "--missing=allow-any",
        "--stdin",
        "--not",
        "--all",
    ];
    let scratch = history.scratch()?;
    let list = scratch.path().join("list");
    let pack = scratch.path().join("saved.pack");
    git.run_into(&arguments, input.as_bytes(), &list)?;
    let listed = fs::read_to_string(list)?;
    let (needs, objects): (Vec<_>, Vec<_>) = listed.lines().partition(|line| line.starts_with('-'));
    if objects.is_empty() {
        return Ok(());
    }
    // The pack goes to standard output. Given a name, git would write it in the repository, and then
    // fail to rename it to another disk.
    let input = objects.join("\n") + "\n";
    git.run_into(&["pack-objects", "--local", "--quiet", "--stdout"], input.as_bytes(), &pack)?;
    let [pack_path, index_path] =
        [&pack, &pack.with_extension("idx")].map(|path| path.to_string_lossy().into_owned());
    let name = git.run(&["index-pack", "--index-version=2", "-o", &index_path, &pack_path], b"")?;
    let needs = needs.iter().map(|line| &line[1..]).filter(|id| is_id(id));
    fs::write(pack.with_extension(NEEDS), String::from_iter(needs.map(|id| format!("{id}\n"))))?;
    let packs = directory::make_all(&step.open()?, PACKS.as_ref(), Mode::RWXU)?;
    // The index comes last, since a pack is found by it.
    for end in [NEEDS, "pack", "idx"] {
        rustix::fs::renameat(
            rustix::fs::CWD,
            pack.with_extension(end),
            &packs,
            format!("pack-{}.{end}", name.trim()),
        )?;
    }
    Ok(())
}
