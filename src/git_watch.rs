//! Notices when a command leaves something in the project's `.git` that the host's git would run.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use brig_plan::files::read_text;
use brig_plan::{Context, Notice, Plan, tool};

const MAX_NAMED: usize = 10;
const MAX_VISITED: usize = 4096;
/// The settings that git writes in everyday work, by section and key. None starts a program.
const HARMLESS: [(&str, &[&str]); 7] = [
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "ignorecase",
            "symlinks",
            "autocrlf",
        ],
    ),
    ("user", &["name", "email"]),
    ("branch", &["remote", "merge", "rebase", "description"]),
    ("remote", &["url", "fetch"]),
    ("submodule", &["url", "active"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
];

/// A file's inode and time of change.
type Stamp = (u64, i64, i64);

/// Each file that matters, with a config's text.
pub struct GitWatch {
    project: PathBuf,
    files: BTreeMap<PathBuf, (Stamp, Option<String>)>,
}

impl GitWatch {
    /// Nothing where the guest cannot write the project.
    pub fn start(plan: &Plan) -> Option<GitWatch> {
        Some(GitWatch::of(&plan.project.as_ref().filter(|_| !plan.review)?.host))
    }

    fn of(project: &Path) -> GitWatch {
        let (mut files, mut waiting) = (BTreeMap::new(), vec![project.join(".git")]);
        for _ in 0..MAX_VISITED {
            let Some(path) = waiting.pop() else { break };
            let Ok(found) = path.symlink_metadata() else { continue };
            if !found.is_dir() {
                let is_config = path.ends_with("config") || path.ends_with("config.worktree");
                let text = is_config.then(|| read_text(&path)).flatten();
                files.insert(path, ((found.ino(), found.ctime(), found.ctime_nsec()), text));
            } else if !path.ends_with("hooks") && path.join("HEAD").symlink_metadata().is_ok() {
                waiting.extend(
                    ["modules", "worktrees", "hooks", "config", "config.worktree"]
                        .map(|name| path.join(name)),
                );
                waiting.extend(path.ends_with(".git").then(|| path.join("commondir")));
            } else {
                let listed = std::fs::read_dir(path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path());
                waiting.extend(
                    listed.filter(|path| path.extension().is_none_or(|end| end != "sample")),
                );
            }
        }
        GitWatch { project: project.to_owned(), files }
    }

    pub fn report(self, context: &Context) {
        let mut found = Vec::new();
        for (path, (stamp, text)) in GitWatch::of(&self.project).files {
            let (before, name) = (
                self.files.get(&path),
                path.strip_prefix(&self.project).unwrap_or(&path).display(),
            );
            if before.is_some_and(|(old, _)| *old == stamp) {
                continue;
            }
            let old =
                before.and_then(|(_, text)| settings(context, text.as_ref()?)).unwrap_or_default();
            match text.and_then(|text| settings(context, &text)) {
                Some(new) => found.extend(
                    new.difference(&old)
                        .filter(|line| !is_harmless(line))
                        .map(|line| format!("{name}: {:.200}", line.replace('\n', " = "))),
                ),
                None => found.push(name.to_string()),
            }
        }
        if !found.is_empty() {
            let notice = Notice::new(
                "while the sandbox ran, git's hooks or settings changed in the project",
            );
            context.warn(found.iter().take(MAX_NAMED).fold(notice, Notice::note).action(
                "look at them before you run git there: they can run programs on this machine",
            ));
        }
    }
}

/// Each a key, a newline and a value. Read from stdin, so that no include is followed.
fn settings(context: &Context, text: &str) -> Option<BTreeSet<String>> {
    let mut command = Command::new(context.which("git")?);
    command.args(["config", "--file", "-", "--no-includes", "--list", "-z"]).current_dir("/");
    let said =
        tool::run(&mut command, "git config", text.as_bytes(), Duration::from_secs(5)).ok()?;
    Some(said.split_terminator('\0').map(String::from).collect())
}

fn is_harmless(setting: &str) -> bool {
    let key = setting.split('\n').next().unwrap_or_default();
    HARMLESS.iter().any(|(section, names)| {
        key.split('.').next() == Some(section)
            && key.rsplit('.').next().is_some_and(|name| names.contains(&name))
    })
}
