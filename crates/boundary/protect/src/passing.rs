//! Passes everyday work from the layer to the host: git's ordinary settings, a new worktree's pointers, and
//! what the user's own branches have.
//!
//! The layer keeps its copy until the next command. Git notes a file's inode as it writes it, and a rebase
//! would take a new one for an edit.

use std::ffi::OsStr;
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brig_base::ResultExt;
use brig_versions::content::Content;
use brig_versions::directory::split;
use brig_versions::state::{State, find, kind};
use brig_versions::version::Version;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use crate::discovery::written_path;
use crate::everyday::Repository;
use crate::git_config::{Config, Key, MAX_KEYS, MAX_SIZE};
use crate::names::Kind;
use crate::request::Request;
use crate::tree::Tree;

/// The most removals that can pass for one git command. Any further ones wait for `apply`.
const MAX_REMOVED: usize = 10_000;

impl Request<'_> {
    /// Passes to the host as much of the change at `path` as may pass, once the guest has finished writing. Whatever
    /// does not pass stays pending.
    pub fn settle(&mut self, path: &Path) {
        self.try_to_settle(path).or_log("pass a change to the host");
    }

    fn try_to_settle(&mut self, path: &Path) -> Result<()> {
        let layer = &self.protection.layer;
        let upper = find(&layer.upper, path)?;
        let hosts = find(&layer.host, path)?;
        let Some(upper) = upper else {
            // The layer has no file at this path any more, so its base is dropped too.
            return self.protection.set_base(path, &Content::default());
        };
        let file_type = kind(layer.open_path(path).ok().or(hosts).as_ref().unwrap_or(&upper))?;
        let Some(kind) = self.protection.kind(path, file_type).filter(|kind| kind.is_listed())
        else {
            return Ok(());
        };
        if file_type.is_dir()
            || self.files.is_being_written(&upper)
            || !self.protection.passed.has_room(path)
        {
            return Ok(());
        }
        let layer = &self.protection.layer;
        let theirs = layer.content(path)?;
        let host = Content::at(&layer.host, path)?;
        if [State::Directory, State::Special].contains(&host.state()) {
            return Ok(());
        } else if theirs.state() == host.state() {
            return self.protection.set_base(path, &theirs);
        } else if self.protection.rules().is_git_config(path) && theirs.state().is_file() {
            return self.settle_config(path, &theirs, &host);
        }
        let is_guests = self.protection.passed.is_guests(path, host.state());
        let passes = match theirs.state() {
            State::Absent if is_guests => return self.pass_removal(path, &host),
            State::Absent => {
                let removed = &mut self.protection.removed;
                removed.extend((removed.len() < MAX_REMOVED).then(|| path.to_owned()));
                false
            }
            _ if is_guests && self.is_everyday_pointer(path, &theirs)? => true,
            state => {
                self.protection.passed.was_users(path, state) || self.is_on_a_branch(path, &theirs)
            }
        };
        if !passes {
            return Ok(());
        } else if matches!(theirs.state(), State::Link { .. }) {
            self.protect_target(path, &theirs, kind)?;
        }
        self.write_on_host(
            path,
            &theirs.described_as(narrow_permissions(&theirs.version, &host.version)),
        )?;
        self.protection.passed.note(
            &self.protection.layer.top,
            path,
            [host.state(), theirs.state()],
            true,
        )?;
        self.protection.set_base(path, &theirs)
    }

    /// Passes the removal of each file that one branch of the user's has and another lacks. That waits until git has
    /// written its index, since git also removes a file before it writes another version, which may not pass.
    pub fn settle_removals(&mut self) {
        for path in std::mem::take(&mut self.protection.removed) {
            let mut settle = || {
                let host = Content::at(&self.protection.layer.host, &path)?;
                let passes = self.protection.layer.open_path(&path).is_err()
                    && !host.version.is_absent()
                    && self.is_on_a_branch(&path, &host)
                    && self.is_on_a_branch(&path, &Content::default());
                if passes { self.pass_removal(&path, &host) } else { Ok(()) }
            };
            settle().or_log("pass a change to the host");
        }
    }

    /// Removes the host's file at `path`, and the directories above it that the guest has removed and that only this
    /// file kept on the host.
    fn pass_removal(&mut self, path: &Path, host: &Content) -> Result<()> {
        self.remove_from_host(path, AtFlags::empty())?;
        self.protection.passed.note(
            &self.protection.layer.top,
            path,
            [host.state(), State::Absent],
            true,
        )?;
        self.protection.set_base(path, &Content::default())?;
        for gone in path.ancestors() {
            let layer = &self.protection.layer;
            if layer.open_path(gone).is_ok() || !layer.host.entries(gone).is_empty() {
                break;
            }
            (gone != path).then(|| self.remove_from_host(gone, AtFlags::REMOVEDIR)).transpose()?;
            self.protection.layer.erase(gone)?;
            self.protection.prune_above(gone)?;
        }
        Ok(())
    }

    fn protect_target(&mut self, path: &Path, link: &Content, kind: Kind) -> Result<()> {
        let target = link.text()?.unwrap_or_default();
        let host = self.protection.layer.host.clone();
        let target = path.with_file_name(OsStr::from_bytes(&target));
        self.protect_more(|discovery| discovery.protect_through_links(&*host, &target, kind))
    }

    /// Whether a branch of the user's has `content` at `path`. A path in a worktree or a clone that the guest has made
    /// is compared with each of the user's repositories.
    fn is_on_a_branch(&mut self, path: &Path, content: &Content) -> bool {
        self.protection.any_branches(path, |branches, inner| branches.has(inner, content))
    }

    /// Whether `theirs` is a `.git`, `gitdir` or `commondir` file as git writes it to tie a worktree or a submodule in
    /// the project to its repository. For a `.git` file, this also protects that repository's hooks.
    fn is_everyday_pointer(&mut self, path: &Path, theirs: &Content) -> Result<bool> {
        let (directory, name) = split(path)?;
        let rules = self.protection.rules();
        let text = theirs.text()?.filter(|_| theirs.state().is_file()).unwrap_or_default();
        let settings = &rules.settings;
        let target =
            |prefix: &str| settings.resolve_in_guest(directory, written_path(&text, prefix)?);
        if name == "commondir" || name == "gitdir" {
            let is_inside = |target: PathBuf| {
                target.starts_with(&settings.project[1]) && target.ends_with(".git")
            };
            let is_everyday = if name == "gitdir" {
                target("").is_some_and(is_inside)
            } else {
                text == b"../..\n"
            };
            return Ok(is_everyday && rules.is_worktree_entry(directory));
        }
        let Some(target) = target("gitdir: ").filter(|_| name == ".git") else { return Ok(false) };
        let host = self.protection.layer.host.clone();
        let (named, common) = match target.strip_prefix(&settings.guest) {
            Ok(entry) if rules.is_worktree_entry(entry) => {
                (entry.to_owned(), entry.ancestors().nth(2))
            }
            Ok(module)
                if module.iter().any(|name| name == "modules")
                    && rules.is_git_directory(module) =>
            {
                (module.to_owned(), Some(module))
            }
            _ if target.parent().is_some_and(|list| {
                settings
                    .git_directory
                    .as_ref()
                    .is_some_and(|theirs| list == theirs.join("worktrees"))
            }) =>
            {
                (target.clone(), None)
            }
            _ => return Ok(false),
        };
        if common.is_some_and(|common| {
            host.find(common).is_none_or(|found| !kind(&found).is_ok_and(FileType::is_dir))
        }) {
            return Ok(false);
        }
        // The worktree's entry has no `commondir` file yet, so its repository is added here to find the hooks.
        self.protect_more(|discovery| {
            discovery.add_worktree_of(&*host, directory, &named);
            common
                .into_iter()
                .for_each(|common| discovery.add_repository(&*host, common, Some(directory)));
        })?;
        Ok(true)
    }

    /// Passes the everyday keys, and leaves the rest as the difference between the guest's file and its base.
    fn settle_config(&mut self, path: &Path, theirs: &Content, host: &Content) -> Result<()> {
        let parse = |content: &Content| {
            let is_plain = content.version.stamp.size <= MAX_SIZE as u64
                && !matches!(content.state(), State::Link { .. });
            Config::parse(&content.text().ok().flatten().filter(|_| is_plain)?)
        };
        let base = if host.version.is_absent() {
            Content::default()
        } else {
            self.protection.base(path)?
        };
        let (Some(old), Some(new), Some(hosts)) = (parse(&base), parse(theirs), parse(host)) else {
            return Ok(());
        };
        let directory = split(path)?.0;
        let rules = self.protection.rules();
        let in_share = |written: &Path| {
            let target = rules.settings.resolve_in_guest(directory, written)?;
            Some(target.strip_prefix(&rules.settings.guest).ok()?.to_owned())
        };
        let is_protected = |written: &Path| {
            let is_hooks = |hooks: PathBuf| {
                hooks == directory.join("hooks")
                    || hooks.ends_with(".git/hooks")
                        && directory.starts_with(hooks.with_file_name(""))
            };
            written.is_absolute()
                && rules.settings.guest == rules.settings.host
                && in_share(written).is_some_and(is_hooks)
        };
        let repository = Repository {
            host: &hosts,
            is_guests: path.ends_with("config")
                && self.protection.passed.is_guests(path, host.state()),
            is_inside: &|written| {
                in_share(written).filter(|top| !rules.is_protected_directory(top)).is_some_and(
                    |top| {
                        self.protection
                            .layer
                            .host
                            .find(&top)
                            .is_some_and(|found| kind(&found).is_ok_and(FileType::is_dir))
                    },
                )
            },
            is_protected: &is_protected,
        };
        let mut keys = old.changed_keys(&new);
        let count = keys.len();
        keys.retain(|key| count <= MAX_KEYS && repository.is_everyday(key, &new.get(key)));
        let (Some(passed), Some(rest)) = (hosts.with(&keys, &new), old.with(&keys, &new)) else {
            return Ok(());
        };
        let worktrees = passed.get(&Key::new("core", None, "worktree")).into_iter().flatten();
        for top in Vec::from_iter(
            worktrees.filter_map(|named| in_share(OsStr::from_bytes(&named).as_ref())),
        ) {
            let host = self.protection.layer.host.clone();
            self.protect_more(|discovery| discovery.protect_users_hooks(&*host, &top))?;
        }
        if !keys.is_empty() {
            let model = narrow_permissions(&theirs.version, &host.version);
            let written = Content::of_bytes(passed.text(), &model);
            self.write_config(path, &written, host)?;
            self.protection.passed.note(
                &self.protection.layer.top,
                path,
                [host.state(), written.state()],
                false,
            )?;
        }
        match (keys.len(), count) {
            (passed, all) if passed == all && (passed > 0 || !host.version.is_absent()) => {
                self.protection.set_base(path, theirs)
            }
            (0, _) => Ok(()),
            _ => self.protection.set_base(path, &Content::of_bytes(rest.text(), &theirs.version)),
        }
    }

    /// Replaces the host's config with `new`, if it is still `old`. It holds git's own lock file meanwhile, so that no
    /// write by the host's git is lost.
    fn write_config(&mut self, path: &Path, new: &Content, old: &Content) -> Result<()> {
        let lock = path.with_added_extension("lock");
        let host = self.protection.layer.host.clone();
        let (parent, name) = split(&lock)?;
        let parent = brig_versions::directory::open_path(&host, parent)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        rustix::fs::openat(&parent, name, flags, Mode::RUSR | Mode::WUSR)?;
        self.written.push(lock.clone());
        let written = match State::of(find(&host, path)?.as_ref()) {
            Ok(now) if now == old.state() => self.write_on_host(path, new),
            _ => Err(std::io::ErrorKind::ResourceBusy.into()),
        };
        rustix::fs::unlinkat(&parent, name, AtFlags::empty())?;
        written
    }
}

/// Returns the guest's version with its permissions narrowed, so that other users can read or write it only if they
/// could the host's file. If the host has no file, they cannot write it.
fn narrow_permissions(theirs: &Version, host: &Version) -> Version {
    let allowed = if host.state.is_file() { host.permissions() | 0o111 } else { 0o755 };
    theirs.clone().with_permissions(theirs.permissions() & allowed | 0o600)
}
