//! How the guest's project differs from the host's.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_base::{Context, Result, ResultExt};
use brig_overlay::layer::{Layer, list_at};
use brig_overlay::state::{State, find, reopen};
use brig_overlay::{content, journal};

use crate::ignored::unignore_moved;
use crate::review::Review;

/// How much more than their data two files may cost in [`has_older_digest`].
const MAX_HOLES: u64 = 1 << 30;

pub struct Change {
    pub path: PathBuf,
    /// What the host has there now.
    pub old: State,
    pub new: State,
    /// The host has changed it too, since the guest first did.
    pub is_conflict: bool,
}

pub struct Changes {
    /// Sorted by path.
    pub files: Vec<Change>,
    /// The changed paths that the host's git ignores, and that were not asked for by name.
    pub ignored: Vec<PathBuf>,
    pub ignored_bytes: u64,
}

impl Change {
    pub fn status(&self) -> &'static str {
        match (self.old, self.new) {
            (State::Absent, _) => "added",
            (_, State::Absent) => "deleted",
            _ => "modified",
        }
    }
}

impl Review {
    /// The changes at or under `paths`, or all if there are none.
    pub fn changes(&self, context: &Context, paths: &[PathBuf]) -> Result<Changes> {
        let (layer, mut touched) = (self.layer()?, BTreeSet::new());
        collect_touched(&layer, "".as_ref(), &mut touched)
            .or_cannot("list the sandbox's changes")?;
        touched
            .retain(|path| paths.is_empty() || paths.iter().any(|named| path.starts_with(named)));
        // By the host's rules, so that the guest cannot hide a change behind a rule of its own.
        let mut ignored = self.ignored(context, &layer, touched.iter().chain(paths));
        unignore_moved(&layer, &touched, &mut ignored);
        let is_asked_for = |path: &PathBuf| {
            paths.iter().any(|named| path.starts_with(named) && ignored.contains(named))
        };
        let bases = journal::read(&layer.top).or_cannot("read the sandbox's changes")?;
        let mut changes = Changes { files: Vec::new(), ignored: Vec::new(), ignored_bytes: 0 };
        for path in touched {
            let own = layer.pin(&path).ok();
            if ignored.contains(&path) && !is_asked_for(&path) {
                changes.ignored_bytes += own
                    .and_then(|own| rustix::fs::fstat(own).ok())
                    .map_or(0, |status| status.st_size as u64);
                changes.ignored.push(path);
                continue;
            }
            let compare = || -> io::Result<_> {
                Ok((
                    State::of(find(&layer.lower, &path)?.as_ref())?,
                    State::of(own.as_ref())?.tracked(),
                ))
            };
            let (found, new) = compare().or_cannot(format_args!("compare {}", path.display()))?;
            let (old, mut base) =
                (found.tracked(), bases.get(&path).copied().unwrap_or_default().tracked());
            if old != base && has_older_digest(&layer, &path, old, base).is_ok_and(|same| same) {
                base = old;
            }
            // The guest only opened it for writing, and the host's edit is to stay.
            let is_untouched = new == base && new != State::Absent;
            if new != old && !is_untouched {
                changes.files.push(Change {
                    is_conflict: old != base || found == State::Special,
                    path,
                    old,
                    new,
                });
            }
        }
        Ok(changes)
    }
}

/// Whether a name is `.git`, in any spelling that some filesystem or git would take for it.
fn is_git(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase().replace(|c: char| !c.is_ascii(), "");
    [".git", "git~1"].contains(&name.trim_end_matches(['.', ' ']))
}

/// Whether `base` is the host's file, which is `now`, as an older release hashed it: holes and
/// all. That release also wrote the holes out in its copy, which bounds the work here.
fn has_older_digest(layer: &Layer, path: &Path, now: State, base: State) -> io::Result<bool> {
    let (State::File { digest, .. }, Some(lower)) = (base, find(&layer.lower, path)?) else {
        return Ok(false);
    };
    let used =
        |file: &OwnedFd| rustix::fs::fstat(file).map_or(0, |status| status.st_blocks as u64 * 512);
    let limit = MAX_HOLES + used(&lower) + layer.pin(path).map_or(0, |own| used(&own));
    Ok(now.mode() == base.mode() && {
        let file = reopen(&lower)?;
        file.metadata()?.len() <= limit && content::dense_digest(&file)? == digest
    })
}

/// Collects every path that may differ. Nothing under `.git` counts.
fn collect_touched(
    layer: &Layer,
    directory: &Path,
    found: &mut BTreeSet<PathBuf>,
) -> io::Result<()> {
    for (name, (_, kind)) in
        list_at(&layer.upper, directory)?.into_iter().filter(|(name, _)| !is_git(name))
    {
        let path = directory.join(name);
        if kind.is_dir() {
            collect_touched(layer, &path, found)?;
            let replaced = find(&layer.lower, &path)?
                .filter(|lower| brig_overlay::state::kind(lower).is_ok_and(|kind| !kind.is_dir()));
            found.extend(replaced.map(|_| path));
        } else {
            collect_host_files(layer, &path, found)?;
            found.insert(path);
        }
    }
    Ok(())
}

fn collect_host_files(
    layer: &Layer,
    directory: &Path,
    found: &mut BTreeSet<PathBuf>,
) -> io::Result<()> {
    for (name, (_, kind)) in
        list_at(&layer.lower, directory)?.into_iter().filter(|(name, _)| !is_git(name))
    {
        match kind.is_dir() {
            true => collect_host_files(layer, &directory.join(name), found)?,
            false => drop(found.insert(directory.join(name))),
        }
    }
    Ok(())
}
