//! What each file of a repository is for, and how it is taken back by itself.

use std::path::{Path, PathBuf};

use brig_versions::content::Content;

use crate::git_index;
use crate::history::segment::Segment;
use crate::history::step::Area;

/// What a file in a git directory is for, which decides how `undo` treats it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Object,
    /// A ref, `HEAD`, `packed-refs` or a reftable.
    Ref,
    Index,
    /// Reflogs, `ORIG_HEAD` and the like, which git rewrites as it goes.
    Bookkeeping,
    /// Settings and hooks, which are merged as any file is.
    Setting,
}

/// The role of the file at `path`, or `None` if it is outside any git directory.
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
        Some("HEAD" | "packed-refs") => Role::Ref,
        Some("index") => Role::Index,
        None | Some("config" | "config.worktree" | "commondir" | "alternates") => Role::Setting,
        _ if has("hooks") || has("info") && !has("objects") => Role::Setting,
        _ => Role::Bookkeeping,
    })
}

/// The ref whose reflog is at `path`. Only the repository's own `logs` counts, since a branch or a directory of
/// the project may have that name too.
pub fn ref_of_log(area: Area, path: &Path) -> Option<PathBuf> {
    let is_logs = |above: &&Path| above.ends_with("logs") && role(area, above).is_some();
    let logs = path.ancestors().filter(is_logs).last()?;
    Some(logs.parent()?.join(path.strip_prefix(logs).ok()?))
}

impl Role {
    /// Whether two versions of a file in this role mean the same. Indexes are compared by what they stage.
    pub fn is_same(self, one: &Content, other: &Content) -> bool {
        let bytes = |content: &Content| content.bytes().ok().flatten();
        one.version.is_like(&other.version)
            || self == Role::Index
                && bytes(one)
                    .zip(bytes(other))
                    .is_some_and(|(one, other)| git_index::stage_the_same(&one, &other))
    }

    /// Takes a file back through `segments`, as far as nobody else has written it. Returns the result,
    /// and whether it went all the way. An object is only ever restored, never removed.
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
        for Segment { before, after, .. } in segments.iter().rev() {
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

/// The directory of the repository, or of the worktree, that a ref or an index belongs to.
pub fn top_of(area: Area, path: &Path) -> PathBuf {
    let holds_refs = |above: &&Path| {
        ["refs", "reftable"].iter().any(|name| above.ends_with(name))
            && role(area, above) == Some(Role::Ref)
    };
    path.ancestors().filter(holds_refs).last().unwrap_or(path).parent().unwrap_or(path).into()
}

/// The directory that has the objects and the branches of the repository or worktree at `top`.
pub fn common_of(top: &Path) -> &Path {
    top.parent()
        .filter(|parent| parent.ends_with("worktrees"))
        .and_then(Path::parent)
        .unwrap_or(top)
}
