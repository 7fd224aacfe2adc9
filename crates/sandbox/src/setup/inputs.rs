//! The files of the project that a set-up step names. A guest may be changing them, so they are
//! reached from held directories, and no link is followed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brig_base::digest::Digest;
use brig_base::gitignore::{Gitignore, matcher};
use brig_base::{Context, Failure, Result, ResultExt, files, text};
use brig_plan::Plan;
use cap_std::fs::Dir;
use globset::{Glob, GlobMatcher};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};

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

    /// The digest of what `patterns` name. It is copied to the directory `to`, if one is given.
    pub fn read(&self, patterns: &[String], to: Option<&Path>) -> Result<Digest> {
        let to = to.map(|to| Dir::open_ambient_dir(to, cap_std::ambient_authority())).transpose();
        let to = to.or_cannot("copy the inputs")?;
        let mut walk = Walk { project: self, to, found: BTreeMap::new(), names: 0, bytes: 0 };
        for pattern in patterns {
            let mut read = || {
                let parts = pattern.split('/').filter(|part| !["", "."].contains(part));
                let parts = parts.map(|part| Glob::new(part).map(|glob| glob.compile_matcher()));
                let parts: Vec<_> = parts.collect::<Result<_, _>>().map_err(io::Error::other)?;
                walk.visit(&open(CWD, self.top.as_ref(), OFlags::DIRECTORY)?, "".as_ref(), &parts)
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
    /// Takes what matches `parts` in the directory at `path`: with none left, all of it. Returns
    /// whether anything matched.
    fn visit(
        &mut self,
        directory: &OwnedFd,
        path: &Path,
        parts: &[GlobMatcher],
    ) -> io::Result<bool> {
        let (first, rest) =
            parts.split_first().map_or((None, parts), |(first, rest)| (Some(first), rest));
        let is_any_depth = first.is_some_and(|first| first.glob().glob() == ANY_DEPTH);
        self.names += 1;
        if self.names > MAX_NAMES || path.components().count().max(parts.len()) > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "the limits are {MAX_NAMES} names and {MAX_DEPTH} levels; name less"
            )));
        } else if is_any_depth && rest.is_empty() {
            return self.visit(directory, path, rest);
        }
        let mut has_matched =
            parts.is_empty() || is_any_depth && self.visit(directory, path, rest)?;
        for entry in rustix::fs::Dir::read_from(directory)? {
            let entry = entry?;
            self.names += 1;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_named =
                first.is_none_or(|first| first.is_match(name) || name == first.glob().glob());
            if !is_named || name == "." || name == ".." {
                continue;
            }
            let (path, status) =
                (path.join(name), rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?);
            let kind = FileType::from_raw_mode(status.st_mode);
            if !self.project.has(&path, kind.is_dir()) || !kind.is_dir() && !rest.is_empty() {
                continue;
            } else if rest.is_empty() {
                self.take(directory, name, &path, kind)?;
                has_matched = true;
            }
            if kind.is_dir() {
                let below = if is_any_depth { parts } else { rest };
                has_matched |=
                    self.visit(&open(directory, name, OFlags::DIRECTORY)?, &path, below)?;
            }
        }
        Ok(has_matched)
    }

    fn take(
        &mut self,
        directory: &OwnedFd,
        name: &OsStr,
        path: &Path,
        kind: FileType,
    ) -> io::Result<()> {
        if self.found.contains_key(path) {
            return Ok(());
        }
        let parent = if kind.is_dir() { path } else { path.parent().unwrap_or(path) };
        self.to.iter().try_for_each(|to| to.create_dir_all(Path::new(".").join(parent)))?;
        let content = match kind {
            FileType::Directory => "directory".into(),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(directory, name, Vec::new())?;
                self.to.iter().try_for_each(|to| {
                    to.symlink_contents(OsStr::from_bytes(target.as_bytes()), path)
                })?;
                format!("link {}", Digest::of(target.as_bytes()))
            }
            FileType::RegularFile => {
                let file = File::from(open(directory, name, OFlags::NONBLOCK)?);
                let (metadata, room) = (file.metadata()?, MAX_BYTES - self.bytes);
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

fn open(directory: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(
        directory,
        name,
        flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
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
