//! Version 1 of the history lay in each sandbox's directory. Its records are still valid, so its steps
//! only move, and get names by their time.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Result, ResultExt, files};
use brig_versions::directory;
use brig_versions::history::step::{self, LOG, StepName};
use rustix::fs::Mode;
use serde::Deserialize;

use super::step::{Area, INCOMPLETE, Kind};
use super::store::{FILE, History, STEPS};

const FIRST_FORMAT: brig_base::Format = brig_base::Format { version: 1, advice: "mend that file" };
/// The file by which version 1 marked a step that lacked no record.
const COMPLETE: &str = "complete";

/// A sandbox's history in version 1 of the format, read in order to move it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxHistory {
    pub project: PathBuf,
    git_directory: Option<PathBuf>,
    #[serde(default)]
    dropped: u64,
    #[serde(skip)]
    top: PathBuf,
    /// The steps, each with its number in version 1, its directory and its new name.
    #[serde(skip)]
    steps: Vec<(u64, PathBuf, StepName)>,
}

impl SandboxHistory {
    /// Reads the history in the sandbox's `directory`. Returns `None` if it has none.
    pub fn load(directory: &Path, sandbox: &str) -> Result<Option<SandboxHistory>> {
        let top = directory.join("history");
        let read = || -> io::Result<_> {
            let Some(old) = FIRST_FORMAT
                .read::<SandboxHistory>(&top.join(FILE))
                .map_err(std::io::Error::other)?
            else {
                return Ok(None);
            };
            let entries =
                files::optional(fs::read_dir(top.join(STEPS)))?.into_iter().flatten().flatten();
            let mut steps = Vec::from_iter(entries.filter_map(|entry| parse(&entry, sandbox)));
            steps.sort_by_key(|(number, ..)| *number);
            let mut last = 0;
            for (_, _, name) in &mut steps {
                last = name.number.max(last + 1);
                (name.number, name.run) = (last, last);
            }
            Ok(Some(SandboxHistory { top: top.clone(), steps, ..old }))
        };
        read().or_cannot(format_args!("read {}", top.display()))
    }

    /// Converts the number of a checkpoint's first step from version 1. A number that is converted already stays.
    pub fn renumber(&self, first: u64) -> u64 {
        match self.steps.iter().find(|(number, ..)| *number >= first) {
            _ if first > u32::MAX.into() => first,
            _ if first <= self.dropped => 0,
            Some((_, _, name)) => name.number,
            None => step::now(),
        }
    }

    /// Moves the steps into the project's `history`, and deletes the old directory. It can be run again
    /// if it is cut short.
    pub fn move_to(self, history: &mut History) -> Result<()> {
        history.note_git_directory(self.git_directory.as_deref())?;
        let each = |(_, old, name): &(u64, PathBuf, StepName)| -> io::Result<()> {
            let has_records = |area: &Area| {
                old.join(area.name()).join(LOG).metadata().is_ok_and(|log| log.len() > 0)
            };
            if !old.join(COMPLETE).exists() {
                directory::create_file(File::open(old)?, INCOMPLETE, Mode::RUSR)?;
            } else if name.kind == Kind::Run && !Area::ALL.iter().any(has_records) {
                return Ok(());
            }
            let path = name.path();
            let (sandbox, last) = directory::split(&path)?;
            let parent = directory::make_all(&history.steps, sandbox, Mode::RWXU)?;
            Ok(rustix::fs::renameat(rustix::fs::CWD, old, parent, last)?)
        };
        let moved =
            self.steps.iter().try_for_each(each).and_then(|()| files::remove_tree(&self.top));
        moved.or_cannot(format_args!("move {} to its project's history", self.top.display()))
    }
}

/// Parses the name of a step's directory in version 1, which is `<number>-<seconds>-<kind>`.
fn parse(entry: &fs::DirEntry, sandbox: &str) -> Option<(u64, PathBuf, StepName)> {
    let name = entry
        .file_name()
        .into_string()
        .ok()
        .filter(|_| entry.file_type().is_ok_and(|kind| kind.is_dir()))?;
    let [number, began, kind] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    let number = u64::from(number.parse::<u32>().ok()?);
    let began = u64::from(began.parse::<u32>().ok()?);
    let time = began * 1_000_000 + number % 1_000_000;
    Some((
        number,
        entry.path(),
        StepName { sandbox: sandbox.into(), number: time, kind: kind.parse().ok()?, run: time },
    ))
}
