//! A ref moves back only if it is where the guest left it. Its loose file alone does not tell, since
//! the ref may also be in `packed-refs`, or be checked out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use brig_versions::content::Content;

use super::current_tree::{CurrentTree, Edits, new_file, text};
use crate::change::Change;
use crate::git_role::common_of;
use crate::history::{Segments, is_inside};
use crate::refs::packed_refs;

pub const PACKED: &str = "packed-refs";

/// Plans the undo of the refs that have no loose file, in the repository at `top`, whose `packed-refs`
/// is not edited. Each ref that goes back gets a loose file.
pub fn move_packed_refs(
    present: &CurrentTree<'_>,
    top: &Path,
    segments: &Segments,
    edits: &mut Edits,
    left: &mut BTreeSet<PathBuf>,
) {
    let parse = |text: String| -> BTreeMap<PathBuf, String> {
        packed_refs(&text)
            .filter(|(name, _)| is_inside(name.as_ref()))
            .map(|(name, id)| (top.join(name), id))
            .collect()
    };
    let packed = top.join(PACKED);
    let (now, [before, after]) = match segments.get(&packed).map(Vec::as_slice) {
        Some([only]) => {
            left.remove(&packed);
            (
                parse(present.text(&packed)),
                [&only.before, &only.after].map(|side| parse(text(side))),
            )
        }
        _ => (parse(present.text(&packed)), Default::default()),
    };
    for path in now.keys().chain(before.keys()).collect::<BTreeSet<_>>() {
        let own = segments.get(path).map_or(&[][..], Vec::as_slice);
        if own.is_empty() && before.get(path) == after.get(path) || !present.text(path).is_empty() {
            continue;
        }
        let id = |file: Option<&Content>, packed: &BTreeMap<PathBuf, String>| {
            file.map(text).filter(|id| !id.is_empty()).or(packed.get(path).cloned())
        };
        let first = id(own.first().map(|first| &first.before), &before);
        let last = id(own.last().map(|last| &last.after), &after);
        edits.remove(path);
        left.remove(path);
        match first {
            first if first.as_ref() == now.get(path) => {}
            Some(first) if last.as_ref() == now.get(path) && own.len() <= 1 => {
                let file = new_file(format!("{first}\n").into());
                edits.insert(path.clone(), Change::new(path, Content::default(), file));
            }
            _ => drop(left.insert(path.clone())),
        }
    }
}

/// Keeps the `HEAD` and the index at `top` as they are if the user is at work on its branch, and the
/// branch if they have checked it out.
pub fn hold_checked_out(
    top: &Path,
    branch: Option<&str>,
    edits: &mut Edits,
    left: &mut BTreeSet<PathBuf>,
) {
    let Some(branch) = branch.map(|name| common_of(top).join(name)) else { return };
    let head = top.join("HEAD");
    if left.contains(&branch) {
        for path in [head, top.join("index"), top.join("logs/HEAD")] {
            edits.remove(&path);
        }
    } else if left.contains(&head)
        && edits.get(&branch).is_some_and(|edit| edit.new.version.is_absent())
    {
        edits.remove(&branch);
        left.insert(branch);
    }
}
