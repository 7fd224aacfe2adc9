//! The guest's view of a git config: the host's file without its logins, with the guest's own settings on top.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Result, Write};
use std::path::Path;

use brig_base::files::read_limited;
use brig_unix::descriptors::path_of;
use brig_versions::content::Content;
use brig_versions::state::{kind, reopen};
use brig_versions::version::{Stamp, Version};
use rustix::io::Errno;

use crate::git_config::{self, MAX_SIZE};
use crate::names::{Kind, fold};
use crate::protection::Protection;

impl Protection {
    /// Whether an entry of this name may be a git config, or the lock file of one.
    pub fn may_be_config(&self, name: &OsStr) -> bool {
        ["config", "config.worktree"].contains(&fold(name).trim_end_matches(".lock"))
            || self.included().any(|path| path.file_name() == Some(name))
    }

    /// The project's files that git's settings include.
    fn included(&self) -> impl Iterator<Item = &Path> {
        let settings = &self.rules().settings;
        let files = settings.files.iter().filter(|(_, kind)| *kind == Kind::GitSetting);
        files.filter_map(|(path, _)| path.strip_prefix(&settings.host).ok())
    }

    /// Brings the guest's view of the entry at `path` up to date, if it is a git config. Fails with `ENOENT` for the
    /// host's lock file of a config, since that holds the logins too.
    pub fn show_config(&mut self, path: &Path, is_review: bool) -> Result<()> {
        let is_lock = path.extension().is_some_and(|end| fold(end) == "lock");
        let config = if is_lock { path.with_extension("") } else { path.to_owned() };
        self.discovery.inspect_once(&*self.layer.host, path.parent().unwrap_or(path));
        if !self.rules().is_git_config(&config) && !self.included().any(|theirs| theirs == path) {
            return Ok(());
        } else if is_lock {
            let is_absent = self.layer.find_lower(path)?.is_none();
            let is_shown =
                is_absent || self.layer.covers(path) || self.rules().settings.shows_logins;
            return if is_shown { Ok(()) } else { Err(Errno::NOENT.into()) };
        }
        let hosts =
            self.layer.find_lower(path)?.filter(|file| kind(file).is_ok_and(|kind| kind.is_file()));
        let stamp = hosts.as_ref().map(Stamp::of).transpose()?;
        let is_covered = self.layer.covers(path);
        // Git reads the config once it has the lock, and writes back what it read.
        let is_being_written = || self.layer.covers(&path.with_added_extension("lock"));
        let is_shown = self.shown_configs.get(path) == Some(&stamp);
        if is_covered && (is_review || is_shown || is_being_written()) {
            return Ok(());
        }
        let text = hosts
            .as_ref()
            .map(|file| read_limited(reopen(file)?, MAX_SIZE))
            .transpose()?
            .unwrap_or_default();
        let shown = if self.rules().settings.shows_logins {
            text.clone()
        } else {
            git_config::without_tokens(&text)
        };
        let content = match &hosts {
            Some(file) => Content::of_bytes(shown.clone(), &Version::unread(Some(file))?),
            None => Content::default(),
        };
        if is_covered {
            self.update_view(path, &content)?;
        } else if shown != text && is_review {
            self.layer.put(path, &content)?;
            brig_overlay::journal::append(&self.layer.top, path, content.state())?;
        } else if shown != text {
            self.put(path, &content)?;
            self.set_base(path, &content)?;
        }
        self.shown_configs.insert(path.into(), stamp);
        Ok(())
    }

    /// Calls [`Protection::show_config`] for each config below `top`, a directory that a review is about to copy.
    pub fn show_configs_below(&mut self, top: &Path) -> Result<()> {
        let mut waiting = vec![top.to_owned()];
        while let Some(directory) = waiting.pop() {
            for (name, file_type) in self.layer.list(&directory)? {
                if file_type.is_dir() {
                    waiting.push(directory.join(name));
                } else if self.may_be_config(&name) {
                    self.show_config(&directory.join(name), true)?;
                }
            }
        }
        Ok(())
    }

    /// Merges a change of the host's into the guest's view of a config. `new` is the host's config as the guest may
    /// read it. If the guest has changed its view into something that does not parse, the view is left alone.
    fn update_view(&self, path: &Path, new: &Content) -> Result<()> {
        let base = self.base(path)?;
        let theirs = self.layer.content(path)?;
        if base.state() == new.state() || !theirs.state().is_file() || new.version.is_absent() {
            return Ok(());
        }
        let [Some(base), Some(shown), Some(theirs)] = [base.text()?, new.text()?, theirs.text()?]
        else {
            return Ok(());
        };
        let Some(merged) =
            (if theirs == base { Some(shown) } else { git_config::merge(&base, &shown, &theirs) })
        else {
            return Ok(());
        };
        // The file is rewritten in place, since the guest may have it open.
        if merged != theirs {
            let mut file =
                File::options().write(true).open(path_of(&self.layer.open_path(path)?))?;
            file.write_all(&merged).and_then(|()| file.set_len(merged.len() as u64))?;
        }
        self.set_base(path, new)
    }
}
