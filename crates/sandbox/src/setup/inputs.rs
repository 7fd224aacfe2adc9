//! The files of the project that a set-up step names. A guest may be changing them, so they are
//! reached from held directories, and no link is followed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::Permissions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::gitignore::{Gitignore, matcher};
use brig_base::{Context, Failure, Result, ResultExt, files, text};
use brig_plan::Plan;
use brig_unix::tree::{Entry, Listing};
use cap_std::fs::Dir;
use globset::{Glob, GlobMatcher};
use rustix::fs::{FileType, Mode, OFlags};

const MAX_NAMES: usize = 500_000;
const MAX_BYTES: usize = 1 << 30;
const MAX_DEPTH: usize = 100;
const ANY_DEPTH: &str = "**";

/// The project, less what the sandbox does not see of it.
pub struct Project {
    top: PathBuf,
    hide: Gitignore,
    left_out: Vec<PathBuf>,
}

impl Project {
    pub fn of(context: &Context, plan: &Plan) -> Result<Project> {
        let top = plan
            .record
            .project
            .clone()
            .ok_or_else(|| Failure::general("the project is gone, so its set-up cannot run"))?;
        let mut left_out = context.dirs.concealed(&[&top])?;
        left_out.extend(plan.settings.guest_dirs.iter().map(|path| top.join(path)));
        Ok(Project { top, left_out, hide: matcher(&plan.settings.hide).map_err(Failure::general)? })
    }

    /// Returns the digest of the files that `patterns` match. They are also copied to the directory `to`, if
    /// one is given.
    pub fn read(&self, patterns: &[String], to: Option<&Path>) -> Result<Digest> {
        let to = to.map(|to| Dir::open_ambient_dir(to, cap_std::ambient_authority())).transpose();
        let to = to.or_cannot("copy the inputs")?;
        let mut walk = Walk { project: self, to, found: BTreeMap::new(), names: 0, bytes: 0 };
        for pattern in patterns {
            let mut read = || {
                let parts = pattern.split('/').filter(|part| !["", "."].contains(part));
                let parts = parts.map(|part| Glob::new(part).map(|glob| glob.compile_matcher()));
                let parts: Vec<_> = parts.collect::<Result<_, _>>().map_err(io::Error::other)?;
                walk.take_matching(&parts)
            };
            if !read().or_cannot(format_args!("read the set-up's input {pattern}"))? {
                let failure =
                    Failure::general(format!("the set-up's input {pattern} is not in the project"));
                return Err(failure
                    .note("what is hidden, in .git, in guestDirs or behind a link does not count")
                    .action("make it, or take it out of `inputs`"));
            }
        }
        let lines = walk.found.iter().map(|(path, content)| {
            [path.as_os_str().as_bytes(), b"\0", content.as_bytes(), b"\0"].concat()
        });
        Ok(Digest::of(lines.collect::<Vec<_>>().concat()))
    }

    /// Whether the sandbox would see this path of the project.
    fn has(&self, path: &Path, is_directory: bool) -> bool {
        !path.ends_with(".git")
            && !self.hide.matched(path, is_directory).is_ignore()
            && !self.left_out.contains(&self.top.join(path))
    }
}

struct Walk<'a> {
    project: &'a Project,
    to: Option<Dir>,
    found: BTreeMap<PathBuf, String>,
    names: usize,
    bytes: usize,
}

impl Walk<'_> {
    /// Takes what matches the pattern of these `parts`, and all below it. Returns whether anything matched.
    fn take_matching(&mut self, parts: &[GlobMatcher]) -> io::Result<bool> {
        let is_any_depth =
            |at: usize| parts.get(at).is_some_and(|part| part.glob().glob() == ANY_DEPTH);
        // A place is how many parts of the pattern a directory has matched. `**` may match no name at all, so
        // a place at one also counts as the place after it.
        let with_skips = |mut places: BTreeSet<usize>| {
            for at in (0..parts.len()).filter(|at| is_any_depth(*at)) {
                places.extend(places.contains(&at).then_some(at + 1));
            }
            places
        };
        let first = with_skips([0].into());
        let mut has_matched = first.contains(&parts.len());
        let top = rustix::fs::open(
            &self.project.top,
            OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Listing::all(top, first)?.walk(|entry, places| {
            self.names += 1;
            if self.names > MAX_NAMES || entry.depth.max(parts.len()) > MAX_DEPTH {
                return Err(io::Error::other(format!(
                    "the limits are {MAX_NAMES} names and {MAX_DEPTH} levels; name less"
                )));
            }
            let is_directory = entry.kind().is_dir();
            let next = |at: &usize| match parts.get(*at) {
                None => Some(*at),
                Some(_) if is_any_depth(*at) => is_directory.then_some(*at),
                Some(part) => (part.is_match(entry.name) || entry.name == part.glob().glob())
                    .then_some(at + 1),
            };
            let places = BTreeSet::from_iter(places.iter().filter_map(next));
            if places.is_empty() || !self.project.has(entry.path, is_directory) {
                return Ok(None);
            }
            if places.contains(&parts.len()) {
                self.take(entry)?;
            }
            let places = if is_directory { with_skips(places) } else { places };
            has_matched |= places.contains(&parts.len());
            is_directory.then(|| entry.enter(places)).transpose()
        })?;
        Ok(has_matched)
    }

    fn take(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        let path = entry.path;
        let kind = entry.kind();
        if self.found.contains_key(path) {
            return Ok(());
        }
        let parent = if kind.is_dir() { path } else { path.parent().unwrap_or(path) };
        self.to.iter().try_for_each(|to| to.create_dir_all(Path::new(".").join(parent)))?;
        let content = match kind {
            FileType::Directory => "directory".into(),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(entry.parent, entry.name, Vec::new())?;
                self.to.iter().try_for_each(|to| {
                    to.symlink_contents(OsStr::from_bytes(target.as_bytes()), path)
                })?;
                format!("link {}", Digest::of(target.as_bytes()))
            }
            FileType::RegularFile => {
                let file = entry.open()?;
                let metadata = file.metadata()?;
                let room = MAX_BYTES - self.bytes;
                if metadata.len() > room as u64 {
                    return Err(io::Error::other(format!(
                        "the limit is {} for a step; name less",
                        text::size(MAX_BYTES as u64)
                    )));
                }
                let mode = if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
                let bytes = files::read_limited(file, room)?;
                self.bytes += bytes.len();
                if let Some(to) = &self.to {
                    to.write(path, &bytes)?;
                    to.open(path)?.into_std().set_permissions(Permissions::from_mode(mode))?;
                }
                format!("{mode:o} {}", Digest::of(bytes))
            }
            _ => return Ok(()),
        };
        self.found.insert(path.into(), content);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_step_gets_what_it_names_and_nothing_hidden_or_behind_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().join("project");
        for path in [
            "../private/key",
            "a.json",
            "web/a.json",
            "web/.env",
            "web/[id]/b",
            "deps/a.json",
            ".git/config",
        ] {
            fs::create_dir_all(top.join(path).parent().unwrap()).unwrap();
            fs::write(top.join(path), path).unwrap();
        }
        symlink("../private", top.join("out")).unwrap();
        let project = Project {
            hide: matcher(&[".env".into()]).unwrap(),
            left_out: vec![top.join("deps")],
            top,
        };
        let copied = |pattern: &str| {
            let to = tempfile::tempdir().unwrap();
            let digest = project.read(&[pattern.into()], Some(to.path())).ok()?;
            assert_eq!(project.read(&[pattern.into()], None).unwrap(), digest);
            let listed = std::process::Command::new("sh")
                .args(["-c", "find . ! -type d | LC_ALL=C sort | xargs"])
                .current_dir(&to)
                .output();
            String::from_utf8(listed.unwrap().stdout).ok()
        };
        for (pattern, expected) in [
            (".", "./a.json ./out ./web/[id]/b ./web/a.json\n"),
            ("**/a.json", "./a.json ./web/a.json\n"),
            ("*/*.json", "./web/a.json\n"),
            ("./web/[id]/", "./web/[id]/b\n"),
        ] {
            assert_eq!(copied(pattern).as_deref(), Some(expected), "{pattern}");
        }
        for pattern in ["out/key", "web/.env", "deps", ".git/config", "absent"] {
            assert_eq!(copied(pattern), None, "{pattern}");
        }
        let digest = || project.read(&["web".into()], None).unwrap();
        let before = digest();
        fs::write(project.top.join("a.json"), "changed").unwrap();
        assert_eq!(digest(), before);
        fs::set_permissions(project.top.join("web/a.json"), Permissions::from_mode(0o755)).unwrap();
        assert_ne!(digest(), before);
    }
}
