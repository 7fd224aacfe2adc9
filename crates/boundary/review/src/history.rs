//! A sandbox's history: a numbered step for each run, `apply`, `discard`, `undo` and `restore`.
//!
//! A step holds what each path was before it and after. The file server fills those of runs, so all
//! below `steps` is as untrusted as the guest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use brig_base::json::{self, is_default};
use brig_base::{Result, ResultExt, files};
use brig_unix::descriptors::pin_beneath;
use brig_versions::base::CONTENTS;
use brig_versions::content::Content;
use brig_versions::directory;
use brig_versions::log::{self, Log};
use brig_versions::recorder::{COMPLETE, LOG, Record};
use brig_versions::state::find;
use brig_versions::store::Store;
use brig_versions::version::{Stamp, Version};
use rustix::fs::{AtFlags, Mode};
use serde::{Deserialize, Serialize};

use crate::change::Change;

pub const MAX_STEPS: usize = 20;
pub const MAX_BYTES: u64 = 4 << 30;
const VERSION: u32 = 1;
const FILE: &str = "history.json";
const STEPS: &str = "steps";
const DRAFT: &str = "draft";
/// An empty file in a step whose changes have not all been made.
const UNFINISHED: &str = "unfinished";
/// Beside the log of what the guest saw under review: the bases of those paths.
const BASES: &str = "bases";

brig_base::words!(Kind { Run = "run", Apply = "apply", Discard = "discard", Undo = "undo", Restore = "restore" });

/// A tree that steps change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Area {
    Project,
    /// A repository that lies outside the project.
    Git,
    /// The guest's view of each of those, under review.
    Pending,
    PendingGit,
}

impl Area {
    pub const ALL: [Area; 4] = [Area::Project, Area::Git, Area::Pending, Area::PendingGit];

    pub fn name(self) -> &'static str {
        ["project", "git", "pending", "pending-git"][self as usize]
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    version: u32,
    pub project: PathBuf,
    pub(crate) git_directory: Option<PathBuf>,
    /// The number of the newest step that was dropped for its age or size.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: u64,
    /// The size of each step that has ended and changed something.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sizes: BTreeMap<u64, u64>,
    #[serde(skip)]
    top: PathBuf,
}

/// In a directory named `<number>-<began>-<kind>`.
#[derive(Clone)]
pub struct Step {
    pub number: u64,
    /// In seconds since the epoch.
    pub began: i64,
    pub kind: Kind,
    pub(crate) path: PathBuf,
}

/// A path before some changes that nobody else came between, and after them.
#[derive(Clone)]
pub struct Segment {
    pub before: Content,
    pub after: Content,
}

/// For each path, the oldest first.
pub type Segments = BTreeMap<PathBuf, Vec<Segment>>;

/// A step that is being put together.
pub struct Draft {
    kind: Kind,
    directory: OwnedFd,
    store: Store,
}

impl History {
    /// The directory that the file server writes, in the history at `top`.
    pub fn steps_directory(top: &Path) -> PathBuf {
        top.join(STEPS)
    }

    pub fn load(top: PathBuf) -> Result<Option<History>> {
        let path = top.join(FILE);
        let history = files::read_versioned(&path, VERSION)
            .or_cannot(format_args!("read {}", path.display()));
        Ok(history
            .map_err(|failure| failure.action("upgrade brig, or mend that file"))?
            .map(|history| History { top, ..history }))
    }

    /// Loads the history, or begins it. One of another project is emptied.
    pub fn open(top: PathBuf, project: &Path, git_directory: Option<&Path>) -> Result<History> {
        let (project, git_directory) = (project.to_owned(), git_directory.map(Path::to_owned));
        let mut history = match History::load(top.clone())? {
            Some(kept) if kept.project == project && kept.git_directory == git_directory => {
                return Ok(kept);
            }
            Some(mut kept) => kept.clear().map(|()| kept)?,
            None => History {
                version: VERSION,
                project: project.clone(),
                git_directory: None,
                dropped: 0,
                sizes: BTreeMap::new(),
                top,
            },
        };
        (history.project, history.git_directory) = (project, git_directory);
        files::make_private_directory(&history.top.join(STEPS))?;
        history.save().map(|()| history)
    }

    pub(crate) fn save(&self) -> Result<()> {
        files::replace(&self.top.join(FILE), json::indented(self).as_bytes(), 0o600)
    }

    /// Drops every step, which also ends the file server's recording.
    pub fn clear(&mut self) -> Result<()> {
        let steps = self.steps()?;
        (self.dropped, self.sizes) =
            (steps.last().map_or(self.dropped, |step| step.number), BTreeMap::new());
        self.save()?;
        steps.iter().try_for_each(|step| self.delete(step))
    }

    /// It is moved away first, so that no half of a step is ever read.
    pub(crate) fn delete(&self, step: &Step) -> Result<()> {
        let draft = self.top.join(DRAFT);
        let delete = || {
            files::remove_tree(&draft)
                .and_then(|()| fs::rename(&step.path, &draft))
                .and_then(|()| files::remove_tree(&draft))
        };
        delete().or_cannot(format_args!("remove {}", step.path.display()))
    }

    /// The oldest first.
    pub fn steps(&self) -> Result<Vec<Step>> {
        let top = self.top.join(STEPS);
        let parse = |entry: fs::DirEntry| {
            let name = entry
                .file_name()
                .into_string()
                .ok()
                .filter(|_| entry.file_type().is_ok_and(|kind| kind.is_dir()))?;
            let [number, began, kind] = name.split('-').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(Step {
                number: number.parse::<u32>().ok()?.into(),
                began: began.parse().ok()?,
                kind: kind.parse().ok()?,
                path: entry.path(),
            })
        };
        let entries = files::optional(fs::read_dir(&top))
            .or_cannot(format_args!("list {}", top.display()))?;
        let mut steps: Vec<_> = entries.into_iter().flatten().flatten().filter_map(parse).collect();
        steps.sort_by_key(|step| step.number);
        Ok(steps)
    }

    /// Begins a step, which the file server records to from the next time that it is asked anything.
    pub fn begin_run(&self) -> Result<Step> {
        self.add(self.draft(Kind::Run)?)
    }

    /// The caller holds the sandbox's lock.
    pub(crate) fn draft(&self, kind: Kind) -> Result<Draft> {
        let path = self.top.join(DRAFT);
        let make = || -> io::Result<_> {
            files::remove_tree(&path).and_then(|()| fs::create_dir(&path))?;
            let directory = File::open(&path)?.into();
            let marks = [COMPLETE].into_iter().chain((kind != Kind::Run).then_some(UNFINISHED));
            marks.into_iter().try_for_each(|mark| {
                directory::create_file(&directory, mark, Mode::RUSR).map(drop)
            })?;
            Ok(Draft { kind, store: Store::open(&directory, CONTENTS)?, directory })
        };
        make().or_cannot(format_args!("write {}", path.display()))
    }

    pub(crate) fn add(&self, Draft { kind, directory, .. }: Draft) -> Result<Step> {
        let number = self.steps()?.last().map_or(0, |step| step.number).max(self.dropped) + 1;
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        let path = self.top.join(STEPS).join(format!("{number:010}-{began}-{kind}"));
        // What is replaced next must not be lost with the power.
        let synced = if kind == Kind::Run { Ok(()) } else { directory::sync(&directory) };
        synced
            .and_then(|()| fs::rename(self.top.join(DRAFT), &path))
            .or_cannot(format_args!("write {}", path.display()))?;
        Ok(Step { number, began, kind, path })
    }

    /// Frees the room of a step that could not be put together.
    pub fn remove_draft(&self) {
        files::remove_tree(&self.top.join(DRAFT)).or_log("remove an unfinished step");
    }
}

impl Draft {
    /// Returns the change with its bytes in the step, where nobody can alter them.
    pub(crate) fn record(&self, area: Area, change: &Change) -> io::Result<Change> {
        let [old, new] = self.append(area, LOG, &change.path, [&change.old, &change.new])?;
        Ok(Change::new(&change.path, old, new))
    }

    /// Records what the guest sees at `path`, and the base of that, each before and after.
    pub(crate) fn record_pending(
        &self,
        area: Area,
        path: &Path,
        view: [&Content; 2],
        base: [&Content; 2],
    ) -> io::Result<()> {
        self.append(area, LOG, path, view)?;
        self.append(area, BASES, path, base).map(drop)
    }

    fn append(
        &self,
        area: Area,
        name: &str,
        path: &Path,
        [before, after]: [&Content; 2],
    ) -> io::Result<[Content; 2]> {
        let kept = [before.kept_in(&self.store)?, after.kept_in(&self.store)?];
        let log = Log::open(
            &directory::make_all(&self.directory, area.name().as_ref(), Mode::RWXU)?,
            name,
        )?;
        log.append(&Record::Before(path.into(), before.version.clone()))?;
        log.append(&Record::After(path.into(), after.version.clone())).map(|_| kept)
    }
}

impl Step {
    fn open(&self) -> io::Result<OwnedFd> {
        let (parent, name) = directory::split(&self.path)?;
        Ok(pin_beneath(File::open(parent)?, name.as_ref())?)
    }

    /// Whether no record of it was lost, as to a full disk.
    pub fn is_complete(&self) -> bool {
        self.path.join(COMPLETE).symlink_metadata().is_ok()
    }

    pub fn is_finished(&self) -> bool {
        self.path.join(UNFINISHED).symlink_metadata().is_err()
    }

    pub(crate) fn mark_finished(&self) -> Result<()> {
        let mark =
            || io::Result::Ok(rustix::fs::unlinkat(self.open()?, UNFINISHED, AtFlags::empty())?);
        mark().or_cannot(format_args!("write {}", self.path.display()))
    }

    pub fn segments(&self, area: Area) -> Result<Segments> {
        self.read(area, LOG).or_cannot(format_args!("read {}", self.path.display()))
    }

    pub(crate) fn bases(&self, area: Area) -> Result<Segments> {
        self.read(area, BASES).or_cannot(format_args!("read {}", self.path.display()))
    }

    fn read(&self, area: Area, name: &str) -> io::Result<Segments> {
        let (top, mut versions) = (self.open()?, BTreeMap::<PathBuf, Vec<[Version; 2]>>::new());
        let Some(own) = find(&top, area.name().as_ref())? else { return Ok(Segments::new()) };
        for record in log::read(&own, name, 0)?.0 {
            match record {
                // If the file server was killed, how the guest left the file is not known.
                Record::Before(path, before) => versions
                    .entry(path.into())
                    .or_default()
                    .push([before, Version::stamped(Stamp::default())]),
                Record::After(path, after) => {
                    versions
                        .get_mut(Path::new(&path))
                        .and_then(|all| all.last_mut())
                        .into_iter()
                        .for_each(|last| last[1] = after.clone());
                }
            }
        }
        versions.retain(|path, all| {
            all.retain(|[before, after]| self.kind != Kind::Run || !before.is_like(after));
            !all.is_empty() && is_inside(path)
        });
        let store = Store::open(if self.kind == Kind::Run { &own } else { &top }, CONTENTS)?;
        let segment = |[before, after]: [Version; 2]| Segment {
            before: Content::stored(&store, before),
            after: Content::stored(&store, after),
        };
        Ok(versions
            .into_iter()
            .map(|(path, all)| (path, all.into_iter().map(segment).collect()))
            .collect())
    }

    /// The room that it takes on the disk.
    pub(crate) fn size(&self) -> io::Result<u64> {
        directory::size(&self.open()?)
    }
}

pub(crate) fn is_inside(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}
