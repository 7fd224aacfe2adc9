//! Makes the changes of an undo that has been written down. Each can be made again after a kill.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::{Context, Result, ResultExt};
use brig_overlay::layer::Layer;
use brig_versions::content::Content;
use brig_versions::directory;
use brig_versions::history::record::{Bytes, Record};
use brig_versions::history::step::LOG;
use brig_versions::log::Log;
use brig_versions::state::{State, find};
use brig_versions::version::Version;
use rustix::fs::Mode;

use super::tree::current;
use crate::base::update::{NewBases, Rescan};
use crate::change::Change;
use crate::changes::tracked;
use crate::git_role;
use crate::history::{Area, BASES, Event, History, Logs, Segment, Segments, Shape, Step, Timeline};
use crate::review::Review;
use crate::write::{self, NewModes};

/// An empty file beside a log, made once the origins of the renames have been cleared. An undo that is
/// resumed must then leave alone what is at those origins.
const CLEARED: &str = "cleared";

impl History {
    /// The newest `undo` or `restore` that was cut short, if there is one.
    pub fn unfinished(&self) -> Result<Option<Step>> {
        let is_unfinished = |step: &Step| step.takes_back() && !step.is_finished();
        Ok(self.steps()?.into_iter().rfind(is_unfinished))
    }
}

impl Step {
    /// Makes those of its changes that are still to be made, and returns the files that stay as they are
    /// since someone has changed them meanwhile. The caller then marks it finished and, under review, has
    /// the layer drop the files that no longer differ.
    #[tracing::instrument(name = "undo", level = "debug", skip_all)]
    pub fn finish(
        &self,
        context: &Context,
        history: &History,
        review: Option<&Review>,
    ) -> Result<Vec<PathBuf>> {
        let mut skipped = Vec::new();
        let mut finish = || {
            for area in [Area::Project, Area::Git].into_iter().filter(|area| self.has(area.name()))
            {
                history
                    .tree(area)?
                    .map_or(Ok(()), |tree| self.finish_tree(area, &tree, &mut skipped))?;
            }
            review.map_or(Ok(()), |review| self.finish_pending(context, review))
        };
        finish().map_err(|failure| failure.action("mend that, and run this again for the rest"))?;
        Ok(skipped)
    }

    fn finish_tree(
        &self,
        area: Area,
        tree: &Arc<OwnedFd>,
        skipped: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let (logs, mut events) =
            Logs::read(std::slice::from_ref(self), area, LOG).or_cannot("read the history")?;
        let own = directory::open_path(&self.steps, &self.path().join(area.name()))
            .or_cannot("read the history")?;
        let moves = events.iter().filter(|event| matches!(event, Event::Moved(_))).count() / 2;
        let mut edit = |events: Vec<Event>| -> Result<()> {
            let mut edits = Vec::new();
            for event in events {
                let Event::Segment(path, number) = event else { continue };
                let segment = logs.segment(number).or_cannot("read the history")?;
                match still_to_make(tree, &path, &segment)
                    .or_cannot(format_args!("read {}", path.display()))?
                {
                    Progress::Due(now, new) => {
                        edits.push(Change { path, old: now, new, is_conflict: false })
                    }
                    Progress::Skipped => skipped.push(path),
                    Progress::Done => {}
                }
            }
            edits.sort_unstable_by(|one, other| one.path.cmp(&other.path));
            write::run(tree, &edits, NewModes::Exact)?;
            note_new_stamps(tree, &own, &edits).or_cannot("write the history")
        };
        let rename = |events: Vec<Event>, is_to_temporary: bool| {
            events.iter().try_for_each(|event| match event {
                // An earlier attempt has made this move. What is at its source is another file, moved there since.
                Event::Moved(moved)
                    if is_to_temporary && matches!(find(tree, &moved.to), Ok(Some(_))) =>
                {
                    Ok(())
                }
                Event::Moved(moved) => write::rename(tree, &moved.from, &moved.to).or_cannot(
                    format_args!("move {} to {}", moved.from.display(), moved.to.display()),
                ),
                Event::Segment(..) => Ok(()),
            })
        };
        if moves > 0 {
            let second = events
                .iter()
                .skip(moves)
                .position(|event| matches!(event, Event::Moved(_)))
                .unwrap_or(0);
            let [aside, cleared, back] = [moves, second, moves]
                .map(|count| events.drain(..count.min(events.len())).collect());
            if find(&own, CLEARED.as_ref()).or_cannot("read the history")?.is_none() {
                rename(aside, true).and_then(|()| edit(cleared))?;
                let mark = directory::create_file(&own, CLEARED, Mode::RUSR)
                    .and_then(|_| directory::sync(&own));
                mark.or_cannot("write the history")?;
            }
            rename(back, false)?;
        }
        edit(events)
    }

    fn finish_pending(&self, context: &Context, review: &Review) -> Result<()> {
        for area in [Area::Pending, Area::PendingGit] {
            let Some(layer) = review.layer_of(area)? else { continue };
            let read = |log: &'static str| {
                Timeline::segments(std::slice::from_ref(self), area, log, &[])
                    .or_cannot("read the history")
            };
            let segments = read(LOG)?;
            let bases =
                read(BASES)?.into_iter().map(|(path, bases)| (path, bases[0].after.clone()));
            let mut bases = NewBases::from_iter(bases);
            if review.is_protected_only {
                for part in review.parts()?.iter().filter(|part| part.areas[1] == area) {
                    let set =
                        |(path, base): (&PathBuf, &Content)| part.protection.set_base(path, base);
                    bases.iter().try_for_each(set).or_cannot("bring back the sandbox's changes")?;
                }
            }
            bases.retain(|path, _| {
                !review.is_protected_only && git_role::role(area, path).is_none()
            });
            (!bases.is_empty())
                .then(|| review.update_base(context, Rescan::No, bases))
                .transpose()?;
            // The layer is opened again, since the new base may have changed what lies below it.
            let layer = review.layer_of(area)?.unwrap_or(layer);
            let mut ordered: Vec<_> =
                segments.iter().map(|(path, segments)| (path, &segments[0])).collect();
            // Removals come first, since a directory may replace a file.
            ordered.sort_by_key(|(_, segment)| !segment.after.version.is_absent());
            for (path, segment) in ordered {
                let put = || match layer
                    .covers(path)
                    .then(|| layer.content(path).map(tracked))
                    .transpose()?
                {
                    Some(now)
                        if now.state() != segment.before.state()
                            || now.state() == segment.after.state() =>
                    {
                        Ok(())
                    }
                    _ => layer.put(path, &segment.after),
                };
                put().or_cannot(format_args!("bring back {}", path.display()))?;
            }
            if area == Area::Pending {
                self.remove_directories_again(&layer, &segments)
                    .or_cannot("bring back the sandbox's changes")?;
            }
        }
        Ok(())
    }

    /// Takes from the guest's view the directories that it had removed, and that are back in the project
    /// since their `apply` was undone.
    fn remove_directories_again(&self, layer: &Layer, pending: &Segments) -> io::Result<()> {
        let removed = pending.iter().filter(|(_, segments)| segments[0].after.version.is_absent());
        let above =
            HashSet::<&Path>::from_iter(removed.flat_map(|(path, _)| path.ancestors().skip(1)));
        let (logs, events) = Logs::read(std::slice::from_ref(self), Area::Project, LOG)?;
        for event in events {
            if let Event::Segment(path, number) = event
                && logs.shapes(number) == [Shape::Absent, Shape::Directory]
                && above.contains(&*path)
                && layer.has_only_directories(&path)
            {
                layer.remove_empty(&path)?;
            }
        }
        Ok(())
    }
}

enum Progress {
    /// The change is still to be made, from the first content to the second.
    Due(Content, Content),
    Done,
    Skipped,
}

fn still_to_make(tree: &Arc<OwnedFd>, path: &Path, segment: &Segment) -> io::Result<Progress> {
    let Segment { before, after, .. } = segment;
    let unread = Version::unread(find(tree, path)?.as_ref())?;
    let is_same_file = unread.state.is_file() && unread.stamp.inode == before.version.stamp.inode;
    let now = match is_same_file
        && (unread.stamp.has_data_of(&before.version.stamp) || after.needs_base())
    {
        // The file is known by its inode: linking it into the step changed its ctime, and a patch may be half made.
        true => Content::known(tree, path, unread.with_digest_of(&before.version)),
        false => current(tree, path, std::slice::from_ref(segment))?,
    };
    let is_directory = |content: &Content| content.state() == State::Directory;
    let has_given_way = now.version.is_absent() && is_directory(before) != is_directory(after);
    let is_patching = is_same_file && after.has_ranges();
    let is_due = now.version.has_data_of(&before.version) || has_given_way || is_patching;
    let new = after.over(&now);
    Ok(if now.version.is_like(&new.version) && !is_patching {
        Progress::Done
    } else if (is_due || is_directory(&now) && is_directory(after)) && new.is_kept() {
        Progress::Due(now, new)
    } else {
        Progress::Skipped
    })
}

/// Records the stamps of the large files that were copied, by which a later step knows them.
fn note_new_stamps(tree: &OwnedFd, directory: &OwnedFd, edits: &[Change]) -> io::Result<()> {
    for Change { path, new, .. } in
        edits.iter().filter(|edit| edit.new.version.is_unread() && !edit.new.has_ranges())
    {
        let written = Version::unread(find(tree, path)?.as_ref())?;
        if !written.has_data_of(&new.version) {
            Log::open(directory, LOG)?.append(&Record::End(
                path.into(),
                written,
                Bytes::Nowhere,
            ))?;
        }
    }
    Ok(())
}
