//! What a guest has done to the project over some time, for `brig report`.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_base::{Context, Result, ResultExt};
use brig_versions::content::Content;
use brig_versions::directory::list_at;
use brig_versions::state::find;
use brig_versions::version::Version;

use crate::change::{Change, Changes};
use crate::changes::tracked;
use crate::commit_log::{self, Commit};
use crate::git_role::{Role, role};
use crate::history::{Area, History, Kind, Segment, Step, Timeline};
use crate::ignored::ignored;
use crate::review::Review;
use crate::risk::{self, Risk};

/// The most objects that are opened in search of commits.
const MAX_OBJECTS: usize = 100_000;

/// The files that a guest has changed and the commits that it has made.
#[derive(Default)]
pub struct Activity {
    /// The changed files: the risky ones first, and then by path.
    pub files: Vec<ChangedFile>,
    /// How many more files have changed that git ignores.
    pub ignored: usize,
    /// The ignored files that are risky. The guest can write git's ignore rules, so those must not hide a risk.
    pub risky_ignored: Vec<ChangedFile>,
    /// The guest's commits, the newest first.
    pub commits: Vec<Commit>,
    /// Whether `commits` may be incomplete: the guest wrote packs, as `git gc` and `git fetch` do, or
    /// more objects than were opened.
    pub may_lack_commits: bool,
    /// Whether `files` may be incomplete: part of the history was never written, or has been dropped.
    pub may_lack_files: bool,
}

pub struct ChangedFile {
    pub path: PathBuf,
    /// `added`, `deleted` or `modified`.
    pub status: &'static str,
    /// How the change could run a program on the host or in CI, if it could.
    pub risk: Option<Risk>,
}

impl ChangedFile {
    /// Lists the pending files of a review, each with its risk.
    pub fn all(changes: &Changes) -> Vec<ChangedFile> {
        let risk = |change: &Change| {
            changes
                .protected
                .get(&change.path)
                .map(|own| own.kind.into())
                .or_else(|| risk::of_file(change))
        };
        changes.files.iter().map(|change| ChangedFile::of(change, risk(change))).collect()
    }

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
    /// Whether a guest may have changed the project from `time` on, in microseconds since the epoch.
    pub fn has_guest_change_since(&self, time: u64) -> Result<bool> {
        let is_since =
            |step: &Step| Kind::RECORDED.contains(&step.kind) && step.was_written_since(time);
        Ok(self.dropped >= time || self.steps()?.iter().rev().any(is_since))
    }

    /// What the guest of `sandbox` has done from `since` on, in microseconds since the epoch. A step that
    /// was going on then counts whole.
    pub fn activity(&self, context: &Context, sandbox: &str, since: u64) -> Result<Activity> {
        let mut steps = self.steps()?;
        // A guest can pass its changes off as an SSH session's, so those count too.
        steps.retain(|step| {
            step.sandbox == sandbox
                && Kind::RECORDED.contains(&step.kind)
                && step.was_written_since(since)
        });
        let steps = &steps[..];
        let mut activity = Activity {
            may_lack_files: self.dropped >= since.max(1) || !steps.iter().all(Step::is_complete),
            ..Activity::default()
        };
        for area in [Area::Project, Area::Git] {
            let Some(tree) = self.tree(area)? else { continue };
            let mut files = Vec::new();
            let mut objects = Vec::new();
            for mut change in net_changes(steps, (area, &tree)).or_cannot("read the history")? {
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
                        if let Some(risk) = risk::of_git_setting(&change) {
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

/// Returns one change for each file, from what it was before the first of the steps to what the last
/// left. A rename counts as a removal and an addition, since the new name may make the file a risk.
fn net_changes(steps: &[Step], (area, tree): (Area, &Arc<OwnedFd>)) -> io::Result<Vec<Change>> {
    let mut timeline = Timeline::read(steps, area)?;
    let mut layout = timeline.layout();
    let mut changes = BTreeMap::new();
    for slot in timeline.take_slots(&mut layout, &[]) {
        let segments = Segment::join(timeline.load(&slot)?, None);
        let Some((first, last)) = segments.first().zip(segments.last()) else { continue };
        let path = slot.place().filter(|_| !last.after.version.is_absent()).unwrap_or(&slot.origin);
        let [old, new] = [&first.before, &last.after].map(|side| tracked(side.clone()));
        // If someone else wrote in between, the guest has changed the file even if it ends as it began.
        let differs = old.state() != new.state()
            || segments.len() > 1
            || !old.version.has_data_of(&new.version);
        if differs && !(old.version.is_absent() && new.version.is_absent()) {
            changes.insert(path.to_owned(), Change::new(path, old, new));
        }
    }
    let mut waiting = Vec::from_iter(layout.origins.keys().cloned());
    while let Some(place) = waiting.pop() {
        let now = Content::known(tree, &place, Version::unread(find(tree, &place)?.as_ref())?);
        let entries = list_at(tree, &place)?.into_keys().map(|name| place.join(name));
        waiting.extend(entries.filter(|inner| !layout.origins.contains_key(inner)));
        let is_new = changes.get(&place).is_some_and(|change| change.old.version.is_absent());
        if now.state().mode().is_some() && !is_new {
            let origin = layout.origin_of(&place);
            changes.entry(origin.clone()).or_insert(Change::new(
                &origin,
                now.clone(),
                Content::default(),
            ));
            changes.insert(place.clone(), Change::new(&place, Content::default(), now));
        }
    }
    Ok(changes.into_values().collect())
}

impl Review {
    /// All the pending files, and the commits made at `since` or later. The guest's hooks and git
    /// settings are left out, since `apply` never brings them.
    pub fn activity(&self, context: &Context, since: i64) -> Result<Activity> {
        let changes = self.changes(context, &[])?;
        let mut activity = Activity { ignored: changes.ignored.len(), ..Activity::default() };
        activity.files = ChangedFile::all(&changes);
        for repository in self.repositories()? {
            let upper = &repository.layer.upper;
            let top = repository.top.join("objects");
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
