//! Works out what taking back some steps would change.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::{Context, Failure, Result, ResultExt};
use brig_overlay::layer::Layer;
use brig_unix::descriptors::pin_absolute;
use brig_versions::content::Content;
use brig_versions::state::{State, find};
use brig_versions::version::Version;

use super::git::{self, Role};
use crate::base::ancestor::Ancestors;
use crate::change::{self, Change, Changes, is_selected};
use crate::changes::tracked;
use crate::history::{Area, History, Segment, Segments, Step};
use crate::merge::{self, Merged};
use crate::review::Review;
use crate::{ignored, write};

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// In the project. With none, everything is taken back.
    pub paths: &'a [PathBuf],
    /// Where the edits of both sides do not merge, the file goes back all the same.
    pub force: bool,
}

#[derive(Default)]
pub struct Undo {
    /// For each area, sorted by path. Each is from what is there now.
    pub(super) edits: BTreeMap<Area, Vec<Change>>,
    /// Under review, how the base of each of those changes.
    pub(super) bases: BTreeMap<(Area, PathBuf), [Content; 2]>,
    /// From what is there now to what was there before the steps.
    conflicts: Vec<Change>,
    /// Refs and ignored files that stay, since someone else has changed them too.
    pub left: Vec<PathBuf>,
    /// The files of which no copy was kept.
    pub lost: Vec<Change>,
}

impl History {
    pub(crate) fn tree(&self, area: Area) -> Result<Option<Arc<OwnedFd>>> {
        let path =
            if area == Area::Git { self.git_directory.as_ref() } else { Some(&self.project) };
        path.map(|path| {
            pin_absolute(path).map(Arc::new).or_cannot(format_args!("open {}", path.display()))
        })
        .transpose()
    }
}

impl Review {
    pub(super) fn layer_of(&self, area: Area) -> Result<Option<Layer>> {
        if area.is_git() { self.outer_layer() } else { self.layer().map(Some) }
    }
}

impl Undo {
    /// `steps` are the oldest first.
    #[tracing::instrument(name = "plan_undo", level = "debug", skip_all)]
    pub fn plan(
        context: &Context,
        history: &History,
        review: Option<&Review>,
        steps: &[Step],
        options: Options<'_>,
    ) -> Result<Undo> {
        let mut undo = Undo::default();
        for area in Area::ALL.into_iter().filter(|area| options.paths.is_empty() || !area.is_git())
        {
            let segments = gather(steps, options.paths, |step| step.segments(area))?;
            match area {
                _ if segments.is_empty() => {}
                Area::Project | Area::Git => {
                    let Some(tree) = history.tree(area)? else { continue };
                    undo.plan_tree(
                        context,
                        (area, &tree),
                        &history.project,
                        &segments,
                        options.force,
                    )?;
                }
                _ => {
                    let Some(layer) = review.map_or(Ok(None), |review| review.layer_of(area))?
                    else {
                        continue;
                    };
                    let bases = gather(steps, options.paths, |step| step.bases(area))?;
                    let planned = undo.plan_pending(
                        context,
                        (area, &layer),
                        &segments,
                        &bases,
                        options.force,
                    );
                    planned.or_cannot("read the sandbox's changes")?;
                }
            }
        }
        Ok(undo)
    }

    fn plan_tree(
        &mut self,
        context: &Context,
        (area, tree): (Area, &Arc<OwnedFd>),
        project: &Path,
        all: &Segments,
        force: bool,
    ) -> Result<()> {
        let (mut edits, mut left, mut conflicts) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        for (path, segments) in all {
            let now =
                current(tree, path, segments).or_cannot(format_args!("read {}", path.display()));
            let now = now.map_err(|failure| {
                failure.action("if the sandbox has closed it, `chmod -R u+rwX` the project")
            })?;
            let earlier = match git::role(area, path) {
                None | Some(Role::Setting) => take_back(context, &now, segments),
                Some(role) => {
                    let (earlier, is_whole) = role.take_back(&now, segments);
                    left.extend((!is_whole && role != Role::Bookkeeping).then(|| path.clone()));
                    Some(earlier)
                }
            };
            let new = earlier.clone().unwrap_or_else(|| force_back(context, &now, segments));
            let change = Change::new(path, now, new);
            if change.old.version.is_like(&change.new.version) {
                continue;
            } else if !change.new.is_kept() {
                self.lost.push(change);
            } else if earlier.is_some() || force {
                edits.insert(path.clone(), change);
            } else {
                conflicts.push(change);
            }
        }
        git::hold_moved_refs((area, tree), all, &mut edits, &mut left);

        let blocked = write::blocked(tree, &edits.values().cloned().collect::<Vec<_>>())
            .or_cannot("look at the project")?;
        conflicts.extend(blocked.iter().filter_map(|path| edits.remove(path)));
        // Both sides build, and that must not stand in the way.
        let paths = conflicts
            .iter()
            .map(|change| &change.path)
            .filter(|path| git::role(area, path).is_none());
        let ignored = ignored::ignored(context, (project, tree), paths, &|_| false);
        conflicts.retain(|change| !ignored.contains(&change.path));
        self.left.extend(left.into_iter().chain(ignored.into_iter().collect::<BTreeSet<_>>()));
        self.conflicts.extend(conflicts);
        self.edits.insert(area, edits.into_values().collect());
        Ok(())
    }

    fn plan_pending(
        &mut self,
        context: &Context,
        (area, layer): (Area, &Layer),
        all: &Segments,
        bases: &Segments,
        force: bool,
    ) -> io::Result<()> {
        let ancestors = Ancestors::new(layer, false)?;
        for (path, segments) in all {
            let (now, first, role) =
                (tracked(layer.content(path)?), &segments[0].before, git::role(area, path));
            let is_changed = layer.covers(path) && role != Some(Role::Index);
            let earlier =
                if is_changed { take_back(context, &now, segments) } else { Some(first.clone()) };
            let Some(earlier) = earlier.or(force.then(|| first.clone())) else {
                self.conflicts.push(Change::new(path, now, first.clone()));
                continue;
            };
            let base = match is_changed && role.is_none() {
                true => ancestors.of(path, &tracked(Content::at(&layer.host, path)?), &now)?,
                false => now.clone(),
            };
            let first_base =
                bases.get(path).map(|bases| bases[0].before.clone()).unwrap_or_default();
            self.bases.insert((area, path.clone()), [base, first_base]);
            self.edits.entry(area).or_default().push(Change::new(path, now, earlier));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.edits.values().all(Vec::is_empty)
    }

    pub fn refuse_conflicts(&self, done: &str) -> Result<()> {
        change::refuse(
            Failure::general(format!(
                "nothing was {done}: these have been changed since, in ways that do not merge"
            )),
            self.conflicts.iter().map(|change| &*change.path),
            "pass --force to take them back all the same, which can be undone too",
        )
    }

    /// Whether it changes a repository's own files.
    pub fn changes_git(&self) -> bool {
        self.edits
            .iter()
            .any(|(area, edits)| edits.iter().any(|edit| git::role(*area, &edit.path).is_some()))
    }

    /// How many files it changes under review.
    pub fn pending_files(&self) -> usize {
        let edits = self.edits.get(&Area::Pending).into_iter().flatten();
        edits.filter(|edit| git::role(Area::Pending, &edit.path).is_none()).count()
    }

    /// What it does to the project's files. `is_reversed` gives what the steps did instead.
    pub fn changes(
        &self,
        context: &Context,
        history: &History,
        named: &[PathBuf],
        is_reversed: bool,
    ) -> Result<Changes> {
        let conflicts =
            self.conflicts.iter().map(|change| Change { is_conflict: true, ..change.clone() });
        let edits = self
            .edits
            .get(&Area::Project)
            .into_iter()
            .flatten()
            .chain(self.lost.iter().filter(|_| is_reversed));
        let mut files = Vec::new();
        for Change { path, old, new, is_conflict } in edits.cloned().chain(conflicts) {
            let (old, new) = if is_reversed {
                (tracked(new), tracked(old))
            } else {
                (tracked(old), tracked(new))
            };
            if git::role(Area::Project, &path).is_none()
                && (old.state() != new.state() || old.version.is_unread())
            {
                files.push(Change { path, old, new, is_conflict });
            }
        }
        files.sort_by(|one, other| one.path.cmp(&other.path));
        let Some(tree) = history.tree(Area::Project)? else { return Ok(Changes::default()) };
        let paths = files.iter().map(|change| &change.path).chain(named);
        let ignored = ignored::ignored(context, (&history.project, &tree), paths, &|path| {
            history.project.join(path).is_dir()
        });
        let is_asked_for = |path: &Path| {
            named.iter().any(|named| path.starts_with(named) && ignored.contains(named))
        };
        let (ignored, files): (Vec<_>, _) = files
            .into_iter()
            .partition(|change| ignored.contains(&change.path) && !is_asked_for(&change.path));
        let ignored_bytes = ignored
            .iter()
            .map(|change| change.old.version.stamp.size.max(change.new.version.stamp.size))
            .sum();
        Ok(Changes {
            files,
            ignored: ignored.into_iter().map(|change| change.path).collect(),
            ignored_bytes,
            ..Changes::default()
        })
    }
}

/// Joins the steps' segments at `paths`. A directory above one of those counts too.
fn gather(
    steps: &[Step],
    paths: &[PathBuf],
    read: impl Fn(&Step) -> Result<Segments>,
) -> Result<Segments> {
    let mut all = Segments::new();
    for step in steps {
        for (path, segments) in read(step)? {
            let is_parent = segments[0].before.state() == State::Directory
                && paths.iter().any(|named| named.starts_with(&path));
            if is_parent || is_selected(&path, paths) {
                all.entry(path).or_default().extend(segments);
            }
        }
    }
    Ok(all)
}

/// What is at `path`. A file that is as the guest left it need not be read.
fn current(tree: &Arc<OwnedFd>, path: &Path, segments: &[Segment]) -> io::Result<Content> {
    let unread = Version::unread(find(tree, path)?.as_ref())?;
    match segments.last().map(|last| &last.after.version) {
        Some(after)
            if after.state.is_file() && !after.is_unread() && after.stamp == unread.stamp =>
        {
            Ok(Content::known(tree, path, Version { state: after.state, ..unread }))
        }
        _ => Content::at(tree, path),
    }
}

/// Makes the reverse of each segment's change in `now`, the newest first. Nothing on a conflict.
fn take_back(context: &Context, now: &Content, segments: &[Segment]) -> Option<Content> {
    // The user has put it back already.
    let is_guests = segments.last().is_some_and(|last| now.version.is_like(&last.after.version));
    if !is_guests && now.version.is_like(&segments[0].before.version) {
        return Some(now.clone());
    }
    segments.iter().rev().try_fold(now.clone(), |content, Segment { before, after }| {
        match merge::three_way(context, after, &content, before) {
            Merged::Clean(earlier) => Some(earlier),
            Merged::Conflict(_) => None,
        }
    })
}

/// As `take_back`, but the first conflict goes to the older side. At another it stops, since that is
/// with an edit of the user's that `now` may not hold, and nothing could bring that back.
fn force_back(context: &Context, now: &Content, segments: &[Segment]) -> Content {
    let mut content = now.clone();
    for (at, Segment { before, after }) in segments.iter().enumerate().rev() {
        let is_in_now = || {
            segments[at + 1..].iter().all(|later| {
            matches!(merge::three_way(context, after, now, &later.before), Merged::Clean(both) if both.state() == now.state())
        })
        };
        content = match merge::three_way(context, after, &content, before) {
            Merged::Clean(earlier) => earlier,
            Merged::Conflict(_) if content.version.is_like(&now.version) || is_in_now() => {
                before.clone()
            }
            Merged::Conflict(_) => break,
        };
    }
    content
}
