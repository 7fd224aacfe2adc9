//! What differs for the files of a repository: no object is ever deleted, and a ref moves only if it
//! is where the guest left it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_overlay::repository::TABLES;
use brig_versions::content::Content;
use brig_versions::version::{Stamp, Version};

use crate::change::Change;
use crate::git_index;
use crate::history::{Area, Segment, Segments, is_inside};

const PACKED: &str = "packed-refs";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Object,
    /// With `HEAD`, `packed-refs` and the reftables.
    Ref,
    Index,
    /// Reflogs, `ORIG_HEAD` and the like, which git rewrites as it goes.
    Bookkeeping,
    /// Settings and hooks, which are merged as any file is.
    Setting,
}

/// Nothing for a path outside a repository's directory.
pub fn role(area: Area, path: &Path) -> Option<Role> {
    let names: Vec<_> = path.iter().map(|name| name.to_str().unwrap_or_default()).collect();
    let inner = if area.is_git() {
        &names[..]
    } else {
        &names[names.iter().position(|name| *name == ".git")? + 1..]
    };
    let has = |name: &str| inner.contains(&name);
    let is_object =
        |pair: &[&str]| pair[0] == "objects" && (pair[1] == "pack" || pair[1].len() == 2);
    Some(match inner.last().copied() {
        _ if inner.iter().find(|name| ["logs", "refs"].contains(name)) == Some(&"logs") => {
            Role::Bookkeeping
        }
        _ if has("refs") || has("reftable") => Role::Ref,
        _ if inner.windows(2).any(is_object) => Role::Object,
        Some("HEAD" | PACKED) => Role::Ref,
        Some("index") => Role::Index,
        None | Some("config" | "config.worktree" | "commondir" | "alternates") => Role::Setting,
        _ if has("hooks") || has("info") && !has("objects") => Role::Setting,
        _ => Role::Bookkeeping,
    })
}

impl Role {
    pub fn is_same(self, one: &Content, other: &Content) -> bool {
        let bytes = |content: &Content| content.bytes().ok().flatten();
        one.version.is_like(&other.version)
            || self == Role::Index
                && bytes(one)
                    .zip(bytes(other))
                    .is_some_and(|(one, other)| git_index::stage_the_same(&one, &other))
    }

    /// Goes back as far as nobody else has written the file, and says whether that is all the way.
    pub fn take_back(self, now: &Content, segments: &[Segment]) -> (Content, bool) {
        if self == Role::Object {
            let lost = segments
                .iter()
                .map(|segment| &segment.before)
                .find(|before| !before.version.is_absent());
            let is_damaged = now.version.is_absent()
                || segments.last().is_some_and(|last| self.is_same(now, &last.after));
            return (lost.filter(|_| is_damaged).unwrap_or(now).clone(), true);
        }
        let mut content = now;
        for Segment { before, after } in segments.iter().rev() {
            if self.is_same(content, before) {
                continue;
            } else if !self.is_same(content, after) {
                return (content.clone(), false);
            }
            content = before;
        }
        (content.clone(), true)
    }
}

fn text(content: &Content) -> String {
    String::from_utf8_lossy(&content.text().ok().flatten().unwrap_or_default()).trim().to_owned()
}

fn read(tree: &Arc<OwnedFd>, path: &Path) -> String {
    Content::at(tree, path).map(|content| text(&content)).unwrap_or_default()
}

/// Settles the refs that have no file of their own, in the repository at `top` whose `packed-refs` stays.
/// Each that goes back gets a file.
fn move_packed_refs(
    tree: &Arc<OwnedFd>,
    top: &Path,
    segments: &Segments,
    edits: &mut BTreeMap<PathBuf, Change>,
    left: &mut BTreeSet<PathBuf>,
) {
    let parse = |text: String| -> BTreeMap<PathBuf, String> {
        let lines = text.lines().filter_map(|line| line.split_once(' '));
        let refs = lines.filter(|(_, name)| name.starts_with("refs/") && is_inside(name.as_ref()));
        refs.map(|(id, name)| (top.join(name), id.into())).collect()
    };
    let packed = top.join(PACKED);
    let (now, [before, after]) = match segments.get(&packed).map(Vec::as_slice) {
        Some([only]) => {
            left.remove(&packed);
            (parse(read(tree, &packed)), [&only.before, &only.after].map(|side| parse(text(side))))
        }
        _ => (parse(read(tree, &packed)), Default::default()),
    };
    for path in now.keys().chain(before.keys()).collect::<BTreeSet<_>>() {
        let own = segments.get(path).map_or(&[][..], Vec::as_slice);
        if own.is_empty() && before.get(path) == after.get(path) || !read(tree, path).is_empty() {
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
                let model = Version::stamped(Stamp::default()).with_permissions(0o644);
                let file = Content::of_bytes(format!("{first}\n").into(), &model);
                edits.insert(path.clone(), Change::new(path, Content::default(), file));
            }
            _ => drop(left.insert(path.clone())),
        }
    }
}

/// Takes from `edits` those that would move a ref which someone else has moved, and adds them to `left`.
/// A ref has several files, so that its own is as the guest left it does not settle that.
pub fn hold_moved_refs(
    (area, tree): (Area, &Arc<OwnedFd>),
    segments: &Segments,
    edits: &mut BTreeMap<PathBuf, Change>,
    left: &mut BTreeSet<PathBuf>,
) {
    let refs: Vec<_> = segments.keys().filter(|path| role(area, path) == Some(Role::Ref)).collect();
    let top_of = |path: &Path| -> PathBuf {
        let top = path
            .ancestors()
            .filter(|above| {
                ["refs", "reftable"].iter().any(|name| above.ends_with(name))
                    && role(area, above) == Some(Role::Ref)
            })
            .last();
        top.unwrap_or(path).parent().unwrap_or(path).into()
    };
    for top in refs.iter().map(|path| top_of(path)).collect::<BTreeSet<_>>() {
        if !edits.contains_key(&top.join(PACKED)) {
            move_packed_refs(tree, &top, segments, edits, left);
        }

        let (head, tables) = (top.join("HEAD"), top.join("reftable"));
        let branch = read(tree, &head).strip_prefix("ref: ").map(|name| top.join(name));
        let mut held = HashSet::new();
        if left.contains(&tables.join(TABLES)) {
            held.extend(edits.keys().filter(|path| path.starts_with(&tables)).cloned());
        }
        if !held.is_empty() || branch.as_ref().is_some_and(|branch| left.contains(branch)) {
            // The user is at work on this branch.
            held.extend([head.clone(), top.join("index"), top.join("logs/HEAD")]);
        } else if let Some(branch) = branch.filter(|branch| {
            left.contains(&head)
                && edits.get(branch).is_some_and(|edit| edit.new.version.is_absent())
        }) {
            left.insert(branch.clone());
            held.insert(branch);
        }
        edits.retain(|path, _| !held.contains(path));
    }
    // A reflog goes with its ref.
    let is_of_left = |path: &Path| {
        left.contains(&path.iter().filter(|name| *name != OsStr::new("logs")).collect::<PathBuf>())
    };
    edits.retain(|path, _| role(area, path) != Some(Role::Bookkeeping) || !is_of_left(path));
}
