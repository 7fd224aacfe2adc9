//! Chooses the steps that `undo` and `diff` work on, and sums up what each has changed.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Context, Result, ResultExt};
use brig_versions::history::step::LOG;

use crate::git_role;
use crate::history::{Area, History, Kind, Segment, Step, Timeline};
use crate::ignored::ignored;

/// How many of a run's paths git is asked about at a time.
const BATCH: usize = 2000;

/// What some steps have changed.
#[derive(Default)]
pub struct Summary {
    /// The number of files and links outside `.git`. A renamed directory counts as one.
    pub files: usize,
    pub has_git_changes: bool,
    /// Whether some version that the steps replaced is no longer kept.
    pub has_losses: bool,
}

/// One change of some steps.
struct Changed {
    path: PathBuf,
    is_git: bool,
    is_file: bool,
    is_lost: bool,
}

/// Visits the changes at `paths` until `visit` returns true, and says whether it did. To refresh git's
/// index is no change.
fn any_change(
    steps: &[Step],
    paths: &[PathBuf],
    visit: &mut dyn FnMut(Changed) -> bool,
) -> Result<bool> {
    let mut of_area = |area: Area| -> io::Result<bool> {
        let mut judge = |path: PathBuf, segments: &[Segment]| {
            let role = git_role::role(area, &path);
            let differs = |segment: &Segment| {
                role.is_none_or(|role| !role.is_same(&segment.before, &segment.after))
            };
            let mut sides = segments.iter().flat_map(|segment| [&segment.before, &segment.after]);
            let is_file = sides.any(|side| side.state().mode().is_some());
            let is_lost = !area.is_pending() && segments.iter().any(Segment::is_lost);
            segments.iter().any(differs)
                && visit(Changed { path, is_git: role.is_some(), is_file, is_lost })
        };
        if area.is_pending() {
            return Ok(Timeline::segments(steps, area, LOG, paths)?
                .into_iter()
                .any(|(path, all)| judge(path, &all)));
        }
        let mut timeline = Timeline::read(steps, area)?;
        let mut layout = timeline.layout_at(paths);
        let slots = timeline.take_slots(&mut layout, paths);
        for slot in slots.into_iter().filter(|slot| slot.is_at(paths)) {
            let segments = Segment::join(timeline.load(&slot)?, None);
            if judge(slot.origin, &segments) {
                return Ok(true);
            }
        }
        Ok(layout.origins.into_iter().any(|(place, origin)| {
            let is_git = [&place, &origin].iter().all(|path| git_role::role(area, path).is_some());
            visit(Changed { path: origin, is_git, is_file: true, is_lost: false })
        }))
    };
    for area in Area::ALL.into_iter().filter(|area| paths.is_empty() || !area.is_git()) {
        if of_area(area).or_cannot("read the history")? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_changes(steps: &[Step], paths: &[PathBuf]) -> Result<bool> {
    Ok(!steps.iter().all(Step::is_complete) || any_change(steps, paths, &mut |_| true)?)
}

impl Step {
    /// Sums up what the step has changed. Returns `None` if it has changed nothing.
    pub fn summary(&self) -> Result<Option<Summary>> {
        let mut summary = None::<Summary>;
        let mut files = BTreeSet::new();
        any_change(
            std::slice::from_ref(self),
            &[],
            &mut |Changed { path, is_git, is_file, is_lost }| {
                let summary = summary.get_or_insert_default();
                summary.has_git_changes |= is_git;
                summary.has_losses |= is_lost;
                files.extend((is_file && !is_git).then_some(path));
                false
            },
        )?;
        let incomplete = (!self.is_complete()).then(Summary::default);
        Ok(summary.or(incomplete).map(|summary| Summary { files: files.len(), ..summary }))
    }
}

/// Some steps to take back or show, the oldest first.
#[derive(Default)]
pub struct Selection {
    /// All the steps to read. That includes those among and after the counted ones that changed
    /// nothing, since they may have changed a stamp.
    pub steps: Vec<Step>,
    /// The steps that changed something, and so count towards the number that was asked for.
    pub counted: Vec<Step>,
}

impl Selection {
    /// The newest `count` of `steps` that have changed something at `paths`. An `apply` that was cut short
    /// counts with the one that finished it.
    pub fn last_steps(mut steps: Vec<Step>, count: usize, paths: &[PathBuf]) -> Result<Selection> {
        let mut counted = Vec::<Step>::new();
        let mut first = steps.len();
        for (at, step) in steps.iter().enumerate().rev() {
            let is_part = step.kind == Kind::Apply
                && !step.is_finished()
                && counted.last().is_some_and(|later| later.kind == Kind::Apply);
            if counted.len() == count && !is_part {
                break;
            } else if has_changes(std::slice::from_ref(step), paths)? {
                counted.extend((!is_part).then(|| step.clone()));
                first = at;
            }
        }
        counted.reverse();
        Ok(Selection { steps: steps.split_off(first), counted })
    }

    /// The newest run among `steps` that has changed something at `paths`, with all that its sandbox has
    /// done since.
    pub fn since_last_run(mut steps: Vec<Step>, paths: &[PathBuf]) -> Result<Selection> {
        let Some(run) = last_run_that(&steps, &mut |run| has_changes(run, paths))? else {
            return Ok(Selection::default());
        };
        steps.retain(|step| step.sandbox == run[0].sandbox && step.number >= run[0].number);
        Selection::last_steps(steps, usize::MAX, paths)
    }
}

fn last_run_that(
    steps: &[Step],
    fits: &mut dyn FnMut(&[Step]) -> Result<bool>,
) -> Result<Option<Vec<Step>>> {
    let turns = || steps.iter().filter(|step| step.kind == Kind::Run);
    let mut seen = BTreeSet::new();
    for last in turns().rev().filter(|step| seen.insert((&step.sandbox, step.run))) {
        let run = Vec::from_iter(
            turns().filter(|step| (&step.sandbox, step.run) == (&last.sandbox, last.run)).cloned(),
        );
        if fits(&run)? {
            return Ok(Some(run));
        }
    }
    Ok(None)
}

impl History {
    /// The turns of the newest run among `steps` that changed a file which `diff` shows; else of the
    /// newest that changed anything.
    pub fn last_run_to_show(
        &self,
        context: &Context,
        steps: &[Step],
        paths: &[PathBuf],
    ) -> Result<Vec<Step>> {
        let Some(tree) = self.tree(Area::Project)? else { return Ok(Vec::new()) };
        let is_any_shown = |batch: &mut Vec<PathBuf>| {
            let batch = std::mem::take(batch);
            let asked = batch.iter().chain(paths);
            let ignored = ignored(context, (&self.project, &tree), asked, &|path| {
                self.project.join(path).is_dir()
            });
            let is_named = |path: &Path| {
                paths.iter().any(|named| path.starts_with(named) && ignored.contains(named))
            };
            batch.iter().any(|path| !ignored.contains(path) || is_named(path))
        };
        let shown = last_run_that(steps, &mut |run| {
            let mut batch = Vec::new();
            let mut wanted = 1;
            let found = any_change(run, paths, &mut |changed| {
                batch.extend((changed.is_file && !changed.is_git).then_some(changed.path));
                // The first batch is one path, since that most often settles the question.
                let is_due = batch.len() >= wanted;
                wanted = if is_due { (wanted * BATCH).min(BATCH * 10) } else { wanted };
                is_due && is_any_shown(&mut batch)
            })?;
            Ok(found || !batch.is_empty() && is_any_shown(&mut batch))
        })?;
        let any = || last_run_that(steps, &mut |run| has_changes(run, paths));
        Ok(shown.map_or_else(any, |run| Ok(Some(run)))?.unwrap_or_default())
    }
}
