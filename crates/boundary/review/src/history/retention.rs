//! Drops the steps that are more than a week old. A newer step loses files only by the file server's
//! rules for making room.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::time::Duration;

use brig_base::{Result, ResultExt, files};
use brig_unix::descriptors::path_of;
use brig_versions::directory;
use brig_versions::history::space::Space;
use brig_versions::state::find;
use brig_versions::version::Stamp;
use rustix::fs::{AtFlags, Mode};

use super::step::{Kind, Step};
use super::store::{History, SCRATCH};

/// Each sandbox that still exists keeps up to this many steps past their week, within `OLD_BYTES`.
const OLD_STEPS: usize = 20;
const OLD_BYTES: u64 = 4 << 30;
/// A sparse file in an old step, whose length is the room that the step takes.
const SIZE: &str = "size";
const ABANDONED: Duration = Duration::from_secs(3600);

impl Step {
    fn size(&self) -> io::Result<u64> {
        let directory = self.open()?;
        if let Some(noted) = find(&directory, SIZE.as_ref())? {
            return Ok(Stamp::of(noted)?.size);
        }
        let size = directory::size(&directory)?;
        directory::create_file(&directory, SIZE, Mode::RUSR)
            .and_then(|note| note.set_len(size))
            .or_log("note a step's size");
        Ok(size)
    }
}

impl History {
    /// Deletes old steps, but none from the number `needed_from` on. `sandboxes` are those that still exist.
    pub fn prune(&mut self, needed_from: u64, sandboxes: &HashSet<&str>) -> Result<()> {
        let mut kept = HashMap::<String, (usize, u64)>::new();
        let mut old = Vec::new();
        for step in self.steps()?.into_iter().rev() {
            let (count, bytes) = kept.entry(step.sandbox.clone()).or_default();
            *count += 1;
            // The files of an undo that was cut short may be nowhere else.
            let is_needed =
                step.number >= needed_from || step.kind != Kind::Apply && !step.is_finished();
            if !step.is_expired() || is_needed {
                continue;
            } else if *count <= OLD_STEPS && sandboxes.contains(&*step.sandbox) {
                *bytes += step.size().or_cannot("measure the history")?;
                if *bytes <= OLD_BYTES || *count == 1 {
                    continue;
                }
            }
            old.push(step);
        }
        self.delete(&old)?;
        let mut space = Space::default();
        space
            .measure(&self.steps)
            .and_then(|()| space.bound_links(&self.steps))
            .or_cannot("measure the history")
    }

    /// The room that all the steps take.
    pub fn size(&self) -> Result<u64> {
        directory::size(&self.steps).or_cannot("measure the history")
    }

    /// Deletes the steps, but for any that a file server is writing.
    pub fn delete(&mut self, steps: &[Step]) -> Result<()> {
        let top = self.top.clone();
        let mut newest = 0;
        for step in steps {
            let delete = || -> io::Result<bool> {
                let held = File::open(path_of(&step.open()?))?;
                if held.try_lock().is_err() {
                    return Ok(false);
                }
                // The step is moved aside first, so that a half-deleted one is never read. A rename needs no room.
                let path = step.path();
                let aside = top.join(format!("{SCRATCH}{}", step.number));
                let (sandbox, name) = directory::split(&path)?;
                rustix::fs::renameat(
                    directory::open_path(&self.steps, sandbox)?,
                    name,
                    rustix::fs::CWD,
                    &aside,
                )?;
                // This fails, and the sandbox's directory stays, if it has other steps.
                let _ = rustix::fs::unlinkat(&self.steps, sandbox, AtFlags::REMOVEDIR);
                files::remove_tree(&aside).map(|()| true)
            };
            if files::optional(delete())
                .or_cannot(format_args!("remove a step in {}", top.display()))?
                == Some(true)
            {
                newest = newest.max(step.number);
            }
        }
        for entry in fs::read_dir(&top).into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry.file_name().to_string_lossy().starts_with(SCRATCH) && age() > Some(ABANDONED) {
                files::remove_tree(&entry.path()).or_log("remove what a killed command left");
            }
        }
        // `dropped` is written after the deletion, since on a full disk that makes the room for it.
        (newest > 0)
            .then(|| self.update(|stored| stored.dropped = stored.dropped.max(newest)))
            .transpose()
            .map(drop)
    }
}
