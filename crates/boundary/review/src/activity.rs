//! What a guest has done to the project over some time, for `brig report`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Context, Result, ResultExt};
use brig_versions::content::Content;
use brig_versions::directory::list_at;
use brig_versions::state::find;

use crate::change::Change;
use crate::commit_log::{self, Commit};
use crate::history::{Area, History, Kind, Step};
use crate::ignored::ignored;
use crate::review::Review;
use crate::risk::{self, Risk};
use crate::undo::git::{Role, role};

/// The most objects that are opened in search of commits.
const MAX_OBJECTS: usize = 100_000;

#[derive(Default)]
pub struct Activity {
    /// The risky ones first, and then by path.
    pub files: Vec<ChangedFile>,
    /// How many more there are that git ignores.
    pub ignored: usize,
    /// The risky ones among those. The guest can write git's rules, so they must not hide one.
    pub risky_ignored: Vec<ChangedFile>,
    /// The newest first.
    pub commits: Vec<Commit>,
    /// The guest wrote packs, as `git gc` and `git fetch` do, or more objects than were opened.
    pub may_lack_commits: bool,
    /// Part of the history was never written, or has been dropped.
    pub may_lack_files: bool,
}

pub struct ChangedFile {
    pub path: PathBuf,
    pub status: &'static str,
    pub risk: Option<Risk>,
}

impl ChangedFile {
    fn of(change: &Change, risk: Option<Risk>) -> ChangedFile {
        ChangedFile { path: change.path.clone(), status: change.status(), risk }
    }
}

impl Activity {
    fn add(&mut self, change: &Change, risk: Option<Risk>) {
        self.files.push(ChangedFile::of(change, risk));
    }

    fn add_objects(&mut self, paths: &[PathBuf], read: impl Fn(&Path) -> Option<Commit>) {
        let is_pack = |path: &PathBuf| path.extension().is_some_and(|end| end == "pack");
        self.may_lack_commits |= paths.len() > MAX_OBJECTS || paths.iter().any(is_pack);
        self.commits.extend(paths.iter().take(MAX_OBJECTS).filter_map(|path| read(path)));
    }

    fn sorted(mut self) -> Activity {
        self.files.sort_by_key(|file| (file.risk.is_none(), file.risk));
        Activity { commits: commit_log::newest_first(self.commits), ..self }
    }
}

impl History {
    /// Of the runs that began at `since` or later, in seconds since the epoch. With `includes_open`,
    /// also of the one that was going on then.
    pub fn activity(&self, context: &Context, since: i64, includes_open: bool) -> Result<Activity> {
        let mut steps = self.steps()?;
        steps.retain(|step| step.kind == Kind::Run);
        let earlier = steps.partition_point(|step| step.began <= since);
        let steps = &steps[earlier.saturating_sub(includes_open.into())..];
        let mut activity = Activity {
            may_lack_files: earlier == 0 && self.dropped > 0
                || !steps.iter().all(Step::is_complete),
            ..Activity::default()
        };
        for area in [Area::Project, Area::Git] {
            let Some(tree) = self.tree(area)? else { continue };
            let (mut files, mut objects) = (Vec::new(), Vec::new());
            for mut change in net_changes(steps, area)? {
                // The history keeps what a file was. What it became is in the project, if it is unchanged.
                if !change.new.is_kept()
                    && let Ok(now) = Content::at(&tree, &change.path)
                    && now.state() == change.new.state()
                {
                    change.new = now;
                }
                match role(area, &change.path) {
                    None => files.push(change),
                    Some(Role::Object) if change.status() == "added" => objects.push(change.path),
                    Some(Role::Setting) if change.status() != "deleted" => {
                        if let Some(risk) = risk::of_git_setting(context, &change) {
                            let top = self.git_directory.as_deref().filter(|_| area == Area::Git);
                            change.path = top.unwrap_or("".as_ref()).join(change.path);
                            activity.add(&change, Some(risk));
                        }
                    }
                    Some(_) => {}
                }
            }
            activity.add_objects(&objects, |path| Commit::read(path, &find(&tree, path).ok()??));
            let paths = files.iter().map(|change| &change.path);
            let ignored = ignored(context, (&self.project, &tree), paths, &|_| false);
            for change in &files {
                let risk = risk::of_file(change);
                if !ignored.contains(&change.path)
                    || risk.is_some() && risk::is_at_top(&change.path)
                {
                    activity.add(change, risk);
                } else {
                    activity.ignored += 1;
                    activity.risky_ignored.extend(risk.map(|_| ChangedFile::of(change, risk)));
                }
            }
        }
        Ok(activity.sorted())
    }
}

/// From what each file was before the first of the steps to what the last left.
fn net_changes(steps: &[Step], area: Area) -> Result<impl Iterator<Item = Change>> {
    let mut changes = BTreeMap::<PathBuf, (Change, bool)>::new();
    for step in steps {
        for (path, segments) in step.segments(area)? {
            for segment in segments {
                let unchanged =
                    || Change::new(&path, segment.before.clone(), segment.before.clone());
                let (change, is_interleaved) =
                    changes.entry(path.clone()).or_insert_with(|| (unchanged(), false));
                // Someone else wrote in between, so to be back at the start is a change too.
                *is_interleaved |= change.new.state() != segment.before.state();
                change.new = segment.after;
            }
        }
    }
    let is_change = |(Change { old, new, .. }, is_interleaved): &(Change, bool)| {
        let sides = [old, new].map(|side| side.state().tracked());
        let is_file = [old, new].iter().any(|side| side.state().mode().is_some());
        is_file && (sides[0] != sides[1] || *is_interleaved || new.version.is_unread())
    };
    Ok(changes.into_values().filter(is_change).map(|(change, _)| change))
}

impl Review {
    /// All the pending files, and the commits made at `since` or later. The guest's hooks and git
    /// settings are left out, since `apply` never brings them.
    pub fn activity(&self, context: &Context, since: i64) -> Result<Activity> {
        let changes = self.changes(context, &[])?;
        let mut activity = Activity { ignored: changes.ignored.len(), ..Activity::default() };
        changes.files.iter().for_each(|change| activity.add(change, risk::of_file(change)));
        for repository in self.repositories()? {
            let (upper, top) = (&repository.layer.upper, repository.top.join("objects"));
            let list = || -> io::Result<Vec<PathBuf>> {
                let mut paths = Vec::new();
                for part in list_at(upper, &top)?.into_keys().map(|name| top.join(name)) {
                    paths.extend(list_at(upper, &part)?.into_keys().map(|name| part.join(name)));
                }
                Ok(paths)
            };
            let read = |path: &Path| Commit::read(path, &find(upper, path).ok()??);
            let objects = list().or_cannot("read the sandbox's commits")?;
            activity
                .add_objects(&objects, |path| read(path).filter(|commit| commit.is_since(since)));
        }
        Ok(activity.sorted())
    }
}
