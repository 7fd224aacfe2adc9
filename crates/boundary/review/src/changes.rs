//! What the guest has changed under review, merged with what the host has changed since.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Context, Result, ResultExt};
use brig_overlay::layer::Layer;
use brig_versions::content::Content;
use brig_versions::directory::list_at;
use brig_versions::state::{State, kind};

use crate::base::ancestor::Ancestors;
use crate::change::{Change, Changes, Sides, is_selected};
use crate::ignored::unignore_moved;
use crate::merge::{self, Merged};
use crate::review::Review;
use crate::{patch, write};
use brig_base::git::Git;

impl Review {
    /// The changes at or under `paths`, or all if there are none.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn changes(&self, context: &Context, paths: &[PathBuf]) -> Result<Changes> {
        if self.is_protected_only {
            return self.partial_changes(context, paths);
        }
        let layer = self.layer()?;
        let mut touched = touched(&layer, &is_git).or_cannot("list the sandbox's changes")?;
        touched.retain(|path| is_selected(path, paths));

        // The host's ignore rules decide, so that the guest cannot hide a change behind a rule of its own.
        let mut ignored = self.ignored(context, &layer, touched.iter().chain(paths));
        unignore_moved(&layer, &touched, &mut ignored);
        let is_asked_for = |path: &PathBuf| {
            paths.iter().any(|named| path.starts_with(named) && ignored.contains(named))
        };

        // A repository that cannot be read must not keep the files from being seen.
        let has_git_work = self.has_git_work().unwrap_or(true);
        let ancestors =
            Ancestors::new(&layer, has_git_work).or_cannot("read the sandbox's changes")?;
        let mut changes = Changes::default();
        for path in touched {
            if ignored.contains(&path) && !is_asked_for(&path) {
                let theirs =
                    layer.open_path(&path).ok().and_then(|theirs| rustix::fs::fstat(theirs).ok());
                changes.ignored_bytes += theirs.map_or(0, |status| status.st_size as u64);
                changes.ignored.push(path);
                continue;
            }
            let compare = || -> io::Result<_> {
                let host = Content::at(&layer.host, &path)?;
                let theirs = tracked(layer.content(&path)?);
                let is_special = host.state() == State::Special;
                let host = tracked(host);
                let base = match ignored.contains(&path) {
                    true => ancestors.by_journal(&path, &host),
                    false => ancestors.of(&path, &host, &theirs)?,
                };
                Ok((Sides { base, host, theirs, markers: None }, is_special))
            };
            let (mut sides, is_special) =
                compare().or_cannot(format_args!("compare {}", path.display()))?;
            // This is no change of the guest's: the file server has only taken the logins out of a bare
            // repository's config.
            if path.ends_with("config")
                && sides.theirs.state() == ancestors.replaced(&path)
                && !sides.theirs.version.is_absent()
            {
                continue;
            }
            let is_reverted = sides.theirs.state() == sides.base.state()
                && sides.theirs.state() != sides.host.state()
                && (sides.theirs.version.is_absent()
                    || sides.theirs.state() != ancestors.replaced(&path));
            match is_reverted {
                true if paths.contains(&path) => sides.base = sides.host.clone(),
                true => changes.reverted.push(path.clone()),
                false => {}
            }
            let mut merged = merge::three_way(context, &sides.base, &sides.host, &sides.theirs);
            if matches!(merged, Merged::Conflict(Some(_)))
                && let Some(base) = self.merged_version(context, &path, &sides)
            {
                merged = merge::three_way(context, &base, &sides.host, &sides.theirs);
                sides.base = base;
            }
            match merged {
                Merged::Clean(new) if new.state() == sides.host.state() => {}
                Merged::Clean(new) if !is_special => {
                    if new.state() != sides.theirs.state()
                        && ancestors.has_read_newer(&path, &sides.base)
                    {
                        changes.stale.push(path.clone());
                    }
                    changes.files.push(Change::new(&path, sides.host.clone(), new))
                }
                Merged::Clean(_) => changes.files.push(conflict(&path, &sides)),
                Merged::Conflict(markers) => {
                    sides.markers = markers;
                    changes.files.push(conflict(&path, &sides));
                }
            }
            changes.sides.insert(path, sides);
        }
        follow_renames(&mut changes);
        mark_blocked(&layer, &mut changes).or_cannot("look at the project")?;
        (!changes.files.is_empty())
            .then(|| self.mark_protected(layer.try_clone()?, &mut changes, paths))
            .transpose()
            .or_cannot("look at the project")?;
        Ok(changes)
    }

    /// Looks for a better merge base: the file in the newest of the guest's branches that the host has
    /// merged. It counts if the guest's file is at least as near to it as to the recorded base. The
    /// guest's file was then made from it, though no `apply` has moved the base on.
    fn merged_version(&self, context: &Context, path: &Path, sides: &Sides) -> Option<Content> {
        let git = Git::at(context, &self.project)?;
        let branches = format!("refs/heads/{}", self.ref_prefix());
        let newest = [
            "for-each-ref",
            "--merged=HEAD",
            "--sort=-committerdate",
            "--count=1",
            "--format=%(objectname)",
            &branches,
        ];
        let commit = git.run(&newest, b"").ok().filter(|commit| !commit.is_empty())?;
        let blob = git
            .output(&["cat-file", "blob", &format!("{}:./{}", commit.trim(), path.to_str()?)], b"");
        let blob = blob.ok().filter(|blob| blob.status.success())?.stdout;
        let theirs = sides.theirs.text().ok()??;
        let base = sides.base.text().ok()??;
        (patch::distance(&blob, &theirs) <= patch::distance(&base, &theirs))
            .then(|| Content::of_bytes(blob, &sides.theirs.version))
    }
}

/// Makes a conflict of each change that something of the host's is in the way of.
pub(crate) fn mark_blocked(layer: &Layer, changes: &mut Changes) -> io::Result<()> {
    let clean = Vec::from_iter(changes.files.iter().filter(|change| !change.is_conflict).cloned());
    let blocked = write::blocked(&layer.host, &clean)?;
    changes
        .files
        .iter_mut()
        .for_each(|change| change.is_conflict |= blocked.contains(&change.path));
    Ok(())
}

/// Returns `content` if it is a file or a link, which git can track, and else an absent one.
pub(crate) fn tracked(content: Content) -> Content {
    if content.state().mode().is_some() { content } else { Content::default() }
}

fn conflict(path: &Path, Sides { base, host, theirs, .. }: &Sides) -> Change {
    let old = if base.is_kept() { base } else { host };
    Change { is_conflict: true, ..Change::new(path, old.clone(), theirs.clone()) }
}

/// Carries the host's work along where the guest has only renamed a file that the host has edited or made.
fn follow_renames(Changes { files, sides, reverted, .. }: &mut Changes) {
    let is_added = |change: &Change| !change.is_conflict && change.old.version.is_absent();
    let added = files
        .iter()
        .enumerate()
        .filter(|(_, change)| is_added(change) && change.new.version.stamp.size > 0);
    let mut added: HashMap<_, _> =
        added.map(|(at, change)| (change.new.state().digest(), at)).collect();
    for at in 0..files.len() {
        let Sides { base, host, theirs, .. } = &sides[&files[at].path];
        if files[at].is_conflict
            && theirs.version.is_absent()
            && host.state().is_file()
            && let Some(moved) =
                [base, host].iter().find_map(|side| added.remove(&side.state().digest()))
        {
            files[moved].new = host.clone();
            files[at] = Change::new(&files[at].path, host.clone(), Content::default());
        }
    }
    let is_moved = |path: &mut PathBuf| {
        let Sides { host, theirs, .. } = &sides[path];
        theirs.version.is_absent() && added.remove(&host.state().digest()).is_some()
    };
    let moved = reverted.extract_if(.., is_moved);
    files.extend(
        moved.map(|path| Change::new(&path, sides[&path].host.clone(), Content::default())),
    );
    files.sort_by(|one, other| one.path.cmp(&other.path));
}

/// Whether a name is `.git`, in any spelling that some filesystem or git would take for it.
pub(crate) fn is_git(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase().replace(|c: char| !c.is_ascii(), "");
    [".git", "git~1"].contains(&name.trim_end_matches(['.', ' ']))
}

/// Every path where the guest may see another file than the one below the layer. A name for which
/// `skips` holds is left out, with all below it.
pub(crate) fn touched(
    layer: &Layer,
    skips: &dyn Fn(&OsStr) -> bool,
) -> io::Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    let mut theirs = vec![PathBuf::new()];
    let mut covered = Vec::new();
    while let Some(directory) = theirs.pop() {
        for (name, own_kind) in
            list_at(&layer.upper, &directory)?.into_iter().filter(|(name, _)| !skips(name))
        {
            let path = directory.join(name);
            if !own_kind.is_dir() {
                found.insert(path.clone());
                covered.push(path);
                continue;
            } else if layer
                .find_lower(&path)?
                .is_some_and(|lower| kind(&lower).is_ok_and(|kind| !kind.is_dir()))
            {
                found.insert(path.clone());
            }
            theirs.push(path);
        }
    }
    while let Some(directory) = covered.pop() {
        for (name, kind) in
            layer.list_lower(&directory)?.into_iter().filter(|(name, _)| !skips(name))
        {
            match kind.is_dir() {
                true => covered.push(directory.join(name)),
                false => drop(found.insert(directory.join(name))),
            }
        }
    }
    Ok(found)
}
