//! Decides which symlinks among the user's settings are followed.
//!
//! A link at the top of the settings was made by the user, such as one into a repository of dotfiles. A link
//! inside a skill came with the skill, and could lead to any of the user's files.

use std::path::{Path, PathBuf};

use brig_base::Context;
use brig_base::paths::real_prefix;
use brig_config::brigfile::worktree;
use brig_plan::mount::Mount;

const SKILL: &str = "SKILL.md";
/// The Nix store counts as one repository of dotfiles, since Home Manager links each file into a separate
/// directory there.
const NIX_STORE: &str = "/nix/store";

/// The real directories and files that a link may lead into.
pub struct Places(Vec<PathBuf>);

impl Places {
    /// Collects the targets of `copies` and of the user's own links at their top, and the repositories of
    /// dotfiles that those are in. A place that contains the user's home is left out.
    pub fn of(context: &Context, copies: &[Mount]) -> Places {
        let home = real_prefix(&context.dirs.home);
        let mut places = Vec::new();
        for copy in copies {
            let entries =
                copy.host.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let is_users = |entry: &PathBuf| {
                entry.is_symlink()
                    && (!copy.host.ends_with("skills") || entry.join(SKILL).is_file())
            };
            for top in entries.filter(is_users).chain([copy.host.clone()]) {
                let real = real_prefix(&top);
                let is_linked = top.is_symlink() || top.parent().is_some_and(Path::is_symlink);
                places.extend(
                    is_linked.then(|| dotfiles(&home, &real)).flatten().map(Path::to_owned),
                );
                places.push(real);
            }
        }
        places.retain(|place| !home.starts_with(place));
        Places(places)
    }

    /// Whether the resolved path `real` lies in one of the places.
    pub fn hold(&self, real: &Path) -> bool {
        self.0.iter().any(|place| real.starts_with(place))
    }
}

/// The repository of dotfiles that a file is in.
fn dotfiles<'a>(home: &Path, real: &'a Path) -> Option<&'a Path> {
    let is_named_so = |above: &&Path| {
        *above == Path::new(NIX_STORE)
            || above.file_name().is_some_and(|name| name.to_string_lossy().contains("dotfiles"))
    };
    worktree(real)
        .filter(|top| !home.starts_with(top))
        .or_else(|| real.ancestors().find(is_named_so))
}
