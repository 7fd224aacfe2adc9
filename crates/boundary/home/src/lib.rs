//! Writes what the host puts into a guest home before a command runs.
//!
//! This is a trust boundary: the guest controls that tree, and may be changing it at this moment.
//! Everything goes through [`GuestHome`]. `sandbox` and the external runtimes call it.
#![forbid(unsafe_code)]

mod git;
mod handle;
mod instructions;
mod onboarding;
mod refresh;
mod settings;
mod skills;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_base::{Notice, Result, ResultExt};

pub use crate::git::GitHelper;
pub use crate::handle::GuestHome;
pub use crate::instructions::set_instructions;
pub use crate::onboarding::StateFile;
pub use crate::refresh::{Content, LastCopy, refresh};
pub use crate::settings::{parse as parse_settings, print as print_settings};

/// What a home must hold. Paths in it are relative to `path`.
pub struct HomeSetup {
    pub path: PathBuf,
    pub state_file: Option<StateFile>,
    /// Directories that are made, empty, if they are absent.
    pub directories: Vec<String>,
    /// Files that are made, empty, if they are absent.
    pub files: Vec<String>,
    /// The host directories of `--skills`, each with the place in the home that its missing entries are copied to.
    pub skills: Vec<(PathBuf, PathBuf)>,
    pub git_helper: Option<GitHelper>,
    /// The program in the guest that asks the host to sign a commit, under `--sign`.
    pub signer: Option<String>,
    /// Credential files that should not be on disk. Each that is there causes a warning.
    pub stale_credentials: Vec<String>,
}

impl HomeSetup {
    /// Writes all of this into the home. `admits` says which of the host's skill files may be copied.
    pub fn apply(&self, admits: skills::Admits<'_>, warn: &dyn Fn(Notice)) -> Result<()> {
        let home = GuestHome::open(&self.path)?;
        self.state_file.iter().try_for_each(|file| file.update(&home, warn))?;
        self.directories.iter().try_for_each(|path| home.directory(path.as_ref()).map(drop))?;
        self.files.iter().try_for_each(|path| home.ensure_file(path))?;
        skills::copy(&self.skills, &home, admits)?;
        self.git_helper.iter().try_for_each(|helper| helper.write(&home))?;
        // A guest's dotfiles may have made its config a link, which is not followed.
        git::set_signing(&home, self.signer.as_deref()).unwrap_or_else(|failure| {
            let notice = Notice::new("only `git commit -S` is sure to sign in the sandbox")
                .note(failure.notice.text);
            warn(notice.action("there, run `git config --global commit.gpgsign true`"));
        });
        for path in self.stale_credentials.iter().filter(|path| home.has(path)) {
            let text = format!("a credential rests on disk in {}", self.path.join(path).display());
            warn(Notice::new(text).action("brig delivers it in memory now, so delete that file"));
        }
        Ok(())
    }
}

/// The name of a file that identifies the home. If a guest reads other text there, it has another directory mounted.
pub const MARKER: &str = ".brig-workspace";

/// Writes the marker, and returns its text.
pub fn mark(path: &Path) -> Result<String> {
    let inode = path.metadata().or_cannot(format_args!("reach {}", path.display()))?.ino();
    let text = format!("{}:{inode}", path.display());
    GuestHome::open(path)?.write(MARKER, text.as_bytes(), 0o644).map(|()| text)
}
