//! Which steps count, and which are kept.

use std::path::PathBuf;

use brig_base::{Result, ResultExt};

use super::git;
use crate::change::is_selected;
use crate::history::{Area, History, Kind, MAX_BYTES, MAX_STEPS, Step};

/// What a step has changed.
#[derive(Default)]
pub struct Summary {
    /// Files and links outside `.git`.
    pub files: usize,
    pub has_git_changes: bool,
    has_other_changes: bool,
    /// The files that it replaced, and of which no copy was kept.
    pub lost: Vec<PathBuf>,
}

impl Summary {
    pub fn is_empty(&self) -> bool {
        self.files == 0 && !self.has_git_changes && !self.has_other_changes
    }
}

impl Step {
    /// Of its changes at `paths`, or of all. To refresh git's index is no change.
    pub fn summary(&self, paths: &[PathBuf]) -> Result<Summary> {
        let (mut summary, mut files) = (Summary::default(), std::collections::BTreeSet::new());
        for area in Area::ALL.into_iter().filter(|area| paths.is_empty() || !area.is_git()) {
            for (path, segments) in
                self.segments(area)?.into_iter().filter(|(path, _)| is_selected(path, paths))
            {
                let role = git::role(area, &path);
                let is_file = segments
                    .iter()
                    .flat_map(|segment| [&segment.before, &segment.after])
                    .any(|side| side.state().mode().is_some());
                if self.kind == Kind::Run
                    && segments.iter().any(|segment| !segment.before.is_kept())
                {
                    summary.lost.push(path.clone());
                }
                match role {
                    None if is_file => drop(files.insert(path)),
                    None => summary.has_other_changes = true,
                    Some(role) => {
                        summary.has_git_changes |= segments
                            .iter()
                            .any(|segment| !role.is_same(&segment.before, &segment.after))
                    }
                }
            }
        }
        Ok(Summary { files: files.len(), ..summary })
    }
}

impl Area {
    pub(super) fn is_git(self) -> bool {
        matches!(self, Area::Git | Area::PendingGit)
    }
}

impl History {
    /// The newest `count` steps that have changed something at `paths`, the oldest first. An
    /// `apply` that was cut short counts with the one that finished it.
    pub fn last_steps(
        &self,
        count: usize,
        paths: &[PathBuf],
        kind: Option<Kind>,
    ) -> Result<Vec<Step>> {
        let (mut found, mut counted) = (Vec::<Step>::new(), 0);
        for step in
            self.steps()?.into_iter().rev().filter(|step| kind.is_none_or(|kind| kind == step.kind))
        {
            let is_part = step.kind == Kind::Apply
                && !step.is_finished()
                && found.last().is_some_and(|later| later.kind == Kind::Apply);
            if counted == count && !is_part {
                break;
            } else if !step.is_complete() || !step.summary(paths)?.is_empty() {
                counted += usize::from(!is_part);
                found.push(step);
            }
        }
        found.reverse();
        Ok(found)
    }

    /// Drops the steps that changed nothing, and then the oldest of those before the number
    /// `needed_from` until the rest are within the limits. Returns those that went for their size.
    pub fn prune(&mut self, needed_from: u64) -> Result<Vec<Step>> {
        let (before, mut steps) = (self.clone(), self.steps()?);
        // The file server may still be writing the newest.
        let open = steps.pop_if(|step| step.kind == Kind::Run);
        let mut kept = Vec::new();
        for step in steps {
            let is_new = !self.sizes.contains_key(&step.number);
            if is_new && step.is_complete() && step.summary(&[])?.is_empty() {
                self.delete(&step)?;
                continue;
            } else if is_new {
                self.sizes.insert(step.number, step.size().or_cannot("measure the history")?);
            }
            kept.push(step);
        }
        let open_size = open.map_or(Ok(0), |step| step.size()).or_cannot("measure the history")?;
        let (mut total, mut old, mut large) =
            (self.sizes.values().sum::<u64>() + open_size, Vec::new(), Vec::new());
        for (step, left) in kept.iter().zip((1..=kept.len()).rev()) {
            if step.number >= needed_from || left == 1 || left <= MAX_STEPS && total <= MAX_BYTES {
                break;
            }
            total -= self.sizes.remove(&step.number).unwrap_or(0);
            self.dropped = step.number;
            if left > MAX_STEPS { &mut old } else { &mut large }.push(step.clone());
        }
        // The steps go first, since on a full disk that makes the room to say so.
        old.iter().chain(&large).try_for_each(|step| self.delete(step))?;
        if *self == before { Ok(large) } else { self.save().map(|()| large) }
    }
}
