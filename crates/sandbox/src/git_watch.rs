//! Notices when a command leaves something in the project's `.git` that the host's git would run. It is used
//! where files are not protected: on runtimes other than `builtin`, and under `--protect none`.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_base::files::{optional, read_text};
use brig_base::{Context, Notice};
use brig_plan::Plan;
use brig_protect::everyday::unusual_settings;

const ADVICE: &str = "look at them before you run git there: they can run programs on this machine";
const MAX_NAMED: usize = 10;
const MAX_VISITED: usize = 4096;

/// The inode and time of change of a file and, if it is a link, of what it leads to.
type Stamp = [Option<(u64, i64, i64)>; 2];

/// The state of a project's git hooks and settings at one time: a stamp of each file, and the text of each config.
pub struct GitWatch {
    project: PathBuf,
    files: BTreeMap<PathBuf, (Stamp, Option<String>)>,
    /// Why some files were not looked at, if any were not.
    gap: Option<String>,
}

impl GitWatch {
    /// Notes the hooks and settings as they are now. Returns `None` if there is no project, or if review or
    /// protection keeps the guest from changing them.
    pub fn start(plan: &Plan) -> Option<GitWatch> {
        Some(GitWatch::of(
            &plan
                .project
                .as_ref()
                .filter(|_| !plan.settings.review && !plan.protects_files())?
                .host,
        ))
    }

    fn of(project: &Path) -> GitWatch {
        let mut watch = GitWatch { project: project.to_owned(), files: BTreeMap::new(), gap: None };
        // The walk is breadth first, so that a flood of files in a subdirectory cannot keep the hooks
        // themselves from being seen.
        let mut waiting = VecDeque::from([project.join(".git")]);
        for _ in 0..MAX_VISITED {
            let Some(path) = waiting.pop_front() else { return watch };
            match watch.visit(&path, MAX_VISITED.saturating_sub(waiting.len()).max(1)) {
                Ok(below) => waiting.extend(below),
                Err(error) => watch.gap = Some(format!("{}: {error}", path.display())),
            }
        }
        watch.gap = Some(format!("they have over {MAX_VISITED} entries"));
        watch
    }

    /// Notes the file at `path`. For a directory, returns the entries to visit next, up to `limit` of them.
    fn visit(&mut self, path: &Path, limit: usize) -> io::Result<Vec<PathBuf>> {
        let Some(found) = optional(path.symlink_metadata())? else { return Ok(Vec::new()) };
        let target = path.metadata().ok();
        let is_hooks = path.ends_with("hooks");
        if !found.is_dir() {
            let is_config = path.ends_with("config") || path.ends_with("config.worktree");
            let text = is_config.then(|| read_text(path)).flatten();
            let stamp = |file: &Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
            let of_target = target.as_ref().filter(|target| target.is_file()).map(stamp);
            self.files.insert(path.to_owned(), ([Some(stamp(&found)), of_target], text));
        }
        // Many projects link their hooks to a directory that is checked in.
        if !(found.is_dir() || is_hooks && target.is_some_and(|target| target.is_dir())) {
            return Ok(Vec::new());
        } else if !is_hooks && path.join("HEAD").symlink_metadata().is_ok() {
            let names = ["hooks", "config", "config.worktree", "modules", "worktrees"];
            let names = names.into_iter().chain(path.ends_with(".git").then_some("commondir"));
            return Ok(names.map(|name| path.join(name)).collect());
        }
        let mut listed = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?.path();
            if listed.len() == limit {
                self.gap = Some(format!("they have over {MAX_VISITED} entries"));
                break;
            } else if !is_hooks || entry.extension().is_none_or(|end| end != "sample") {
                listed.push(entry);
            }
        }
        Ok(listed)
    }

    /// Warns of the hooks and settings that have changed since the watch began.
    pub fn report(self, context: &Context) {
        let now = GitWatch::of(&self.project);
        let mut found = Vec::new();
        for (path, (stamp, text)) in now.files {
            let before = self.files.get(&path);
            let name = path.strip_prefix(&self.project).unwrap_or(&path).display();
            if before.is_some_and(|(old, _)| *old == stamp) {
                continue;
            }
            let old = before.and_then(|(_, text)| text.as_deref());
            match text.and_then(|text| {
                unusual_settings(old.unwrap_or_default().as_bytes(), text.as_bytes())
            }) {
                Some(added) => {
                    found.extend(added.iter().map(|line| format!("{name}: {line:.200}")))
                }
                None => found.push(name.to_string()),
            }
        }
        if !found.is_empty() {
            let notice = Notice::new(
                "while the sandbox ran, git's hooks or settings changed in the project",
            );
            let more =
                found.len().checked_sub(MAX_NAMED + 1).map(|more| format!("and {} more", more + 1));
            let named = found.into_iter().take(MAX_NAMED).chain(more);
            context.warn(named.fold(notice, Notice::note).action(ADVICE));
        }
        if let Some(gap) = now.gap {
            let notice = Notice::new("cannot check all of git's hooks and settings in the project");
            context.warn(notice.note(gap).action(ADVICE));
        }
    }
}
