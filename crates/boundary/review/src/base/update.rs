//! Takes a review's base, and moves it on. A change that stays pending keeps the base that it has.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use brig_base::{Context, Result, ResultExt};
use brig_overlay::journal;
use brig_overlay::layer::Layer;
use brig_versions::base::{Base, CONTENTS, SERVED};
use brig_versions::content::Content;
use brig_versions::manifest::{Entries, Entry, Header, Manifest};
use brig_versions::state::State;
use brig_versions::store::{self, Store};

use super::scan::Scanner;
use crate::change::Changes;
use crate::repository::is_in_git;
use crate::review::Review;

/// The new base of each of some paths.
pub type NewBases = BTreeMap<PathBuf, Content>;

/// Whether an update of the base scans the project again.
#[derive(Clone, Copy, PartialEq)]
pub enum Rescan {
    No,
    /// Scan again. The objects that the host has pruned are dropped, unless the guest has work in the repository.
    Yes,
    /// Scan again, but keep the objects that the host has pruned, since discarded commits may come back.
    KeepingObjects,
}

impl Review {
    /// Takes the base if there is none, or none of the kind that the review now asks for, and
    /// returns whether it did. The caller then has a running guest's file server read it.
    pub fn prepare_base(&self, context: &Context) -> Result<bool> {
        if self.layer()?.base.is_some_and(|base| base.is_snapshot() == self.snapshot) {
            return self.keep_objects().map(|()| false);
        }
        self.update_base(context, Rescan::Yes, NewBases::new()).map(|()| true)
    }

    /// Keeps the git objects that the host has added since the base was taken, as the guest may come to
    /// build on them.
    pub fn keep_objects(&self) -> Result<()> {
        let (mut layer, top) = self.repository_layer()?;
        let Some(mut base) = layer.base.take() else { return Ok(()) };
        let path = top.join("objects");
        let mut keep = || match (base.manifest.find(&path)?, layer.open_host_path(&path)) {
            (Some((Entry::Objects(name), _)), Ok(objects)) => base.objects.keep(&name, &objects),
            _ => Ok(()),
        };
        keep().or_cannot("keep git's objects")
    }

    /// Whether the guest has work of its own in the repository.
    pub(crate) fn has_git_work(&self) -> Result<bool> {
        let (layer, top) = self.repository_layer()?;
        journal::read(&layer.top)
            .and_then(|bases| layer.holds_git_work(top, &bases))
            .or_cannot("read the sandbox's repository")
    }

    /// Writes a new manifest, in which each path of `given` has that content as its base.
    #[tracing::instrument(level = "debug", skip_all)]
    pub(crate) fn update_base(
        &self,
        context: &Context,
        rescan: Rescan,
        given: NewBases,
    ) -> Result<()> {
        let layer = self.layer()?;
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        let (mut header, mut entries) = read(&layer).or_cannot("read the review's base")?;
        let mut bases = NewBases::new();
        if rescan != Rescan::No || layer.base.is_none() {
            let changes = self.changes(context, &[])?;
            let has_git_work = self.has_git_work()?;
            bases = settle(&layer, &changes).or_cannot("note the sandbox's changes")?;
            bases.extend(
                changes
                    .files
                    .iter()
                    .map(|change| (change.path.clone(), changes.sides[&change.path].base.clone())),
            );

            let prunes = rescan == Rescan::Yes && !has_git_work;
            if let (Some(outer), Some(root)) = (self.outer_layer()?, &self.git_directory) {
                let previous = read(&outer).or_cannot("read the review's base")?.1;
                let entries = Scanner::run(context, self, (root, &outer), &previous, prunes)?;
                let header = Header { is_snapshot: self.snapshot, ..Header::default() };
                write(&outer, &header, &entries, began).or_cannot("write the review's base")?;
            }
            let scanned = Scanner::run(context, self, (&self.project, &layer), &entries, prunes)?;
            header.earlier.retain(|_| has_git_work);
            if layer.base.is_some() {
                add_earlier(&mut header, &entries, &scanned);
            }
            (header.seen, header.is_snapshot, entries) = (Vec::new(), self.snapshot, scanned);
        }
        bases.extend(given);
        header.earlier.retain(|(path, _)| !bases.contains_key(Path::new(path)));
        header.seen.retain(|(path, _)| !bases.contains_key(Path::new(path)));
        let mut finish = || {
            let store = Store::open(&layer.top, CONTENTS)?;
            // The paths go in reverse order, so that a directory is empty by the time that it is to be removed.
            for (path, content) in bases.iter().rev() {
                // A file that has changed meanwhile is recorded by its digest alone, so it will show as a conflict.
                let kept = content.kept_in(&store).or_else(|error| match error.kind() {
                    io::ErrorKind::InvalidData => Ok(content.clone()),
                    _ => Err(error),
                });
                set(&mut entries, path, &kept?);
            }
            write(&layer, &header, &entries, began)?;
            bases
                .iter()
                .try_for_each(|(path, content)| journal::append(&layer.top, path, content.state()))
        };
        finish().or_cannot("write the review's base")
    }
}

/// Returns the new bases of the paths where the host has all that the guest did. A file that the guest
/// only put back to its base is marked for the layer to drop, so that the host's file shows again.
pub fn settle(layer: &Layer, changes: &Changes) -> io::Result<NewBases> {
    let mut bases = NewBases::new();
    for (path, sides) in changes.sides.iter().filter(|(path, _)| changes.file(path).is_none()) {
        match sides.theirs.version.has_data_of(&sides.base.version) {
            true => journal::append(&layer.top, path, sides.theirs.state())?,
            false => drop(bases.insert(path.clone(), sides.theirs.clone())),
        }
    }
    Ok(bases)
}

fn read(layer: &Layer) -> io::Result<(Header, Entries)> {
    let Some(base @ Base { manifest, .. }) = &layer.base else { return Ok(Default::default()) };
    let (seen, seen_from) = base.seen()?;
    let seen = seen.into_iter().flat_map(|(path, versions)| {
        versions.into_iter().map(move |version| (path.clone().into(), version))
    });
    Ok((Header { seen: seen.collect(), seen_from, ..manifest.header.clone() }, manifest.entries()?))
}

/// Writes the manifest, and deletes the stored files that it does not name and that are older than
/// `began`, in seconds since the epoch.
fn write(layer: &Layer, header: &Header, entries: &Entries, began: i64) -> io::Result<()> {
    Manifest::write(&layer.base_directory, header, entries)?;
    let all = entries.values().chain(header.earlier.iter().flat_map(|(_, entry)| entry));
    let saved =
        all.filter_map(
            |entry| if let Entry::Saved(version) = entry { Some(&**version) } else { None },
        );
    let wanted: HashSet<_> = saved
        .chain(header.seen.iter().map(|(_, version)| version))
        .filter_map(|version| store::name_of(version.state))
        .collect();
    Store::open(&layer.top, CONTENTS)?.retain(began, |name| wanted.contains(name))?;
    Store::open(&layer.top, SERVED)?.retain(began, |name| name == "empty")
}

/// Adds to `header.earlier` what the `old` entries had where the `new` ones differ. Each path keeps
/// only its first and its latest earlier entry.
fn add_earlier(header: &mut Header, old: &Entries, new: &Entries) {
    let file = |entries: &Entries, path: &Path| {
        entries.get(path).filter(|entry| entry.stamp().is_some()).cloned()
    };
    let differing = old
        .keys()
        .chain(new.keys())
        .filter(|path| old.get(*path) != new.get(*path) && !is_in_git(path));
    let mut earlier = BTreeMap::<OsString, Vec<_>>::new();
    header.earlier.drain(..).for_each(|(path, entry)| earlier.entry(path).or_default().push(entry));
    for path in differing.collect::<BTreeSet<_>>() {
        match (file(old, path), file(new, path)) {
            (None, None) => {}
            (Some(Entry::Tracked(_, id)), Some(Entry::Tracked(_, new_id))) if id == new_id => {}
            (entry, _) => {
                let versions = earlier.entry(path.into()).or_default();
                versions.truncate(1);
                versions.push(entry);
            }
        }
    }
    header.earlier = earlier
        .into_iter()
        .flat_map(|(path, all)| all.into_iter().map(move |entry| (path.clone(), entry)))
        .collect();
}

fn set(entries: &mut Entries, path: &Path, content: &Content) {
    if path.ancestors().any(|above| entries.get(above).is_some_and(Entry::is_live)) {
        return;
    }
    let from_here =
        entries.range::<Path, _>((std::ops::Bound::Included(path), std::ops::Bound::Unbounded));
    let below: Vec<_> = from_here
        .take_while(|(other, _)| other.starts_with(path))
        .map(|(other, _)| other.clone())
        .collect();
    if content.state() == State::Absent {
        // A directory stays while it has a file.
        if below.iter().skip(1).all(|other| entries[other] == Entry::Directory) {
            below.iter().for_each(|other| drop(entries.remove(other)));
        }
        return;
    }
    below.iter().for_each(|other| drop(entries.remove(other)));
    let parents = path.ancestors().skip(1).filter(|above| above.file_name().is_some());
    entries.extend(parents.map(|above| (above.into(), Entry::Directory)));
    entries.insert(path.into(), Entry::saved(content.version.clone()));
}
