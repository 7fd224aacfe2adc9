//! Writes a review's changes into the project.
//!
//! The layer keeps each file until all are done. So an apply that is cut short leaves the rest
//! pending, and the next one finishes it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_overlay::layer::Layer;
use brig_versions::content::Content;
use brig_versions::directory::list_at;
use brig_versions::state::{State, find, kind};
use brig_versions::version::Version;
use rustix::fs::AtFlags;

use crate::base::update::{self, Rescan};
use crate::change::{self, Change, Changes, Sides};
use crate::history::{Area, History, Kind};
use crate::review::Review;
use crate::write::{self, DRAFT, NewModes};

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether to write a conflict between texts with git's markers. Any other conflict stays pending.
    pub markers: bool,
    /// Whether the user named no path. A review without a snapshot then takes a new base of the whole project.
    pub is_whole: bool,
}

const NOT_MERGED: &str =
    "nothing was applied: the host has changed these too, in ways that do not merge";

/// Fails if `changes` has conflicts, with their paths and the ways to resolve them.
pub fn refuse_conflicts(changes: &Changes) -> Result<()> {
    let markers = match changes.conflicts().any(|path| changes.has_markers(path)) {
        true => "--markers to get git's conflict markers, or ",
        false => "",
    };
    let action = format!(
        "pass {markers}--force to take the sandbox's; or discard those, or apply other paths"
    );
    change::refuse(Failure::general(NOT_MERGED), changes.conflicts(), &action)
}

/// Applies exactly what `changes` describes, or fails before it has changed anything. The caller
/// then has the layer drop the files that no longer differ. `history` comes with the sandbox's name.
#[tracing::instrument(level = "debug", skip_all)]
pub fn run(
    context: &Context,
    review: &Review,
    history: (&History, &str),
    changes: &Changes,
    options: Options,
) -> Result<()> {
    clean_up(review)?;
    let layer = review.layer()?;
    let mut applied = Vec::new();
    for change in &changes.files {
        let sides = &changes.sides[&change.path];
        let new = if change.is_conflict {
            sides.markers.as_ref().filter(|_| options.markers)
        } else {
            Some(&change.new)
        };
        applied.extend(new.map(|new| {
            (Change::new(&change.path, sides.host.clone(), with_mode(new, sides)), sides)
        }));
    }
    let write = |layer: &Layer, areas: [Area; 2], applied: &[(Change, &Sides)]| {
        if applied.is_empty() {
            return Ok(());
        }
        files::make_private_directory(&review.staging())?;
        let written = record_and_write((layer, areas), history, applied);
        written.and(files::remove_tree(&review.staging()).or_cannot("finish applying"))
    };
    if review.is_protected_only {
        return review.parts()?.iter().try_for_each(|part| {
            let theirs = |(change, sides): &(Change, _)| {
                Some((Change { path: part.inner(&change.path)?.into(), ..change.clone() }, *sides))
            };
            let theirs = Vec::from_iter(applied.iter().filter_map(theirs));
            write(&part.protection.layer, part.areas, &theirs)?;
            let settle = |(change, sides): &(Change, &Sides)| {
                part.protection.set_base(&change.path, &sides.theirs)
            };
            theirs.iter().try_for_each(settle).or_cannot("finish applying")
        });
    }
    write(&layer, [Area::Project, Area::Pending], &applied)?;

    let mut bases = update::settle(&layer, changes).or_cannot("finish applying")?;
    for (change, sides) in &applied {
        bases.insert(change.path.clone(), sides.theirs.clone());
        let gone =
            change.path.ancestors().skip(1).take_while(|above| layer.open_path(above).is_err());
        bases.extend(gone.map(|above| (above.into(), Content::default())));
    }
    let rescan = if options.is_whole && !review.snapshot { Rescan::Yes } else { Rescan::No };
    review.update_base(context, rescan, bases)
}

/// Gives `new` the mode that it is to have on the host. An existing file keeps its read and write
/// permissions, and a new file is no more open than the guest made it.
fn with_mode(new: &Content, Sides { host, theirs, .. }: &Sides) -> Content {
    let State::File { is_executable, .. } = new.state() else { return new.clone() };
    let model = if host.state().is_file() { host } else { new }.version.permissions();
    let runners = match (host.state().mode() == new.state().mode(), is_executable) {
        (true, _) => model & 0o111,
        (_, true) => (model & 0o444) >> 2 | 0o100,
        _ => 0,
    };
    let version = Version { attributes: theirs.version.attributes.clone(), ..new.version.clone() };
    new.described_as(version.with_permissions(model & 0o666 | runners))
}

fn record_and_write(
    (layer, [of_host, pending]): (&Layer, [Area; 2]),
    (history, sandbox): (&History, &str),
    applied: &[(Change, &Sides)],
) -> Result<()> {
    let mut draft = history.draft(sandbox, Kind::Apply)?;
    let mut edits = directories(layer, applied).or_cannot("look at the project")?;
    let mut moved = Vec::new();
    for (change, Sides { base, theirs, .. }) in applied {
        let path = &change.path;
        match draft.record_pending(pending, path, [theirs, theirs], [base, theirs]) {
            Err(error)
                if error.kind() == io::ErrorKind::InvalidData
                    && Content::at(&layer.host, path)
                        .is_ok_and(|now| now.state() == change.old.state()) =>
            {
                let text =
                    format!("nothing was applied: the sandbox has just changed {}", path.display());
                return Err(Failure::general(text).action("look again, or stop the sandbox first"));
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
            recorded => recorded.or_cannot(format_args!("copy {}", path.display()))?,
        }
        let now =
            Content::at(&layer.host, path).or_cannot(format_args!("read {}", path.display()))?;
        moved.extend((now.state().tracked() != change.old.state()).then_some(&**path));
        // A file that a directory replaces has its edit from `directories` already.
        edits.entry(path.clone()).or_insert(Change::new(path, now, change.new.clone()));
    }
    let edits: Vec<_> = edits.into_values().collect();
    let blocked = write::blocked(&layer.host, &edits).or_cannot("look at the project")?;
    let in_the_way = moved.into_iter().chain(blocked.iter().map(|path| &**path));
    change::refuse(
        Failure::general(NOT_MERGED),
        in_the_way,
        "look again, and move away what is in their place",
    )?;
    let staged = edits.iter().map(|edit| {
        draft.record_copies(of_host, edit).or_cannot(format_args!("copy {}", edit.path.display()))
    });
    let staged: Vec<_> = staged.collect::<Result<_>>()?;
    let step = history.add(draft)?;
    write::run(&layer.host, &staged, NewModes::Masked)
        .map_err(|failure| failure.action("mend that, and apply again for the rest"))?;
    step.mark_finished()
}

/// The directories to make for new files, and those to remove with their last file.
fn directories(
    layer: &Layer,
    applied: &[(Change, &Sides)],
) -> io::Result<BTreeMap<std::path::PathBuf, Change>> {
    let mut found = BTreeMap::new();
    let changes: BTreeMap<_, _> =
        applied.iter().map(|(change, _)| (&*change.path, change)).collect();
    for change in changes.values() {
        for above in change.path.ancestors().skip(1).filter(|above| above.file_name().is_some()) {
            let is_directory = |found: &Option<_>| {
                found.as_ref().is_some_and(|found| kind(found).is_ok_and(|kind| kind.is_dir()))
            };
            let hosts = find(&layer.host, above)?;
            let theirs = layer.open_path(above).ok();
            let new =
                match (is_directory(&hosts), is_directory(&theirs), change.new.version.is_absent())
                {
                    _ if found.contains_key(above) => break,
                    (false, true, false) if hosts.is_none() || changes.contains_key(above) => {
                        Version::of(theirs.as_ref())?
                    }
                    (true, false, true) if !changes.contains_key(above) => Version::default(),
                    _ => continue,
                };
            let mut waiting = vec![above.to_owned()];
            while let Some(path) = waiting.pop() {
                // Empty directories go with the one that holds them, and an undo must know of them.
                let below = list_at(&layer.host, &path)?
                    .into_iter()
                    .filter(|(_, kind)| kind.is_dir() && new.is_absent());
                waiting.extend(
                    below.map(|(name, _)| path.join(name)).filter(|path| !found.contains_key(path)),
                );
                let change =
                    Change::new(&path, Content::at(&layer.host, &path)?, new.clone().into());
                found.insert(path, change);
            }
        }
    }
    Ok(found)
}

/// Removes what an `apply` that was killed has left in the project.
pub fn clean_up(review: &Review) -> Result<()> {
    if !review.staging().exists() {
        return Ok(());
    }
    remove_drafts(&review.layer()?, "".as_ref())
        .and_then(|()| files::remove_tree(&review.staging()))
        .or_cannot("clear an earlier apply")
}

/// Removes the temporary files of an `apply`. They can only be in directories that the layer has too.
fn remove_drafts(layer: &Layer, directory: &Path) -> io::Result<()> {
    let draft = directory.join(DRAFT);
    if find(&layer.host, &draft)?.is_some() {
        write::unlink(&layer.host, &draft, AtFlags::empty())?;
    }
    let mut below = list_at(&layer.upper, directory)?.into_iter().filter(|(_, kind)| kind.is_dir());
    below.try_for_each(|(name, _)| remove_drafts(layer, &directory.join(name)))
}
