//! Copies a sandbox's state from one directory to another. The guest's memory is not copied, so neither are
//! the secrets that were delivered to it.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use brig_base::paths::real_prefix;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_dependencies::table::Table;
use brig_plan::Plan;
use brig_review::Review;
use brig_runtime::State;
use brig_state::record;
use brig_unix::descriptors::open_path_absolute;
use brig_versions::{digest, directory, tree_copy};

use crate::sandbox::Sandbox;
use crate::{host_config, setup};

/// Fails if the guest home contains the user's home, a share or one of brig's own directories. A restore
/// replaces all that the guest home holds, so it must hold nothing else that matters.
pub fn check_home(context: &Context, plan: &Plan) -> Result<()> {
    let mounts = plan.project.iter().chain(&plan.mounts).map(|mount| mount.host.clone());
    let mut others = context
        .dirs
        .concealed(&[&plan.home.host])?
        .into_iter()
        .chain([real_prefix(&context.dirs.home)])
        .chain(mounts);
    let Some(inside) = others.find(|other| other.starts_with(&plan.home.host)) else {
        return Ok(());
    };
    Err(Failure::general(format!(
        "the guest home {} holds {}, so it cannot be copied",
        plan.home.host.display(),
        inside.display()
    ))
    .action("give the sandbox a home of its own, with --home"))
}

/// Makes an empty private directory at `path`, in place of whatever was there.
pub fn make_empty(path: &Path) -> Result<()> {
    files::remove_tree(path).or_cannot(format_args!("remove {}", path.display()))?;
    files::make_private_directory(path)
}

/// Waits until the copy at `top` is on the disk, and returns the room that it takes there.
pub fn finish(top: &Path) -> io::Result<u64> {
    let top = OwnedFd::from(File::open(top)?);
    directory::sync(&top).and_then(|()| directory::size(&top))
}

impl Sandbox {
    /// Runs `action` with the guest paused, if it is running, so that a copy of its files is consistent.
    pub(super) fn while_frozen<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let _frozen = (self.state()? == State::Running)
            .then(|| self.roots()?.freeze(self.name()))
            .transpose()?;
        action()
    }

    /// Copies the sandbox's state to the directory `to`, and its guest home to `home`.
    pub(super) fn copy_state(&self, plan: &Plan, to: &Path, home: &Path) -> Result<()> {
        self.replace_state(&record::directory(&self.context, self.name()), to)?;
        replace_tree(&plan.home.host, home, &|_| false)
    }

    /// Replaces the root, the review, the dependency directories and the records of the set-up and of
    /// `--host-config` in the directory `to` with those in `from`.
    #[tracing::instrument(level = "debug", skip_all)]
    pub(super) fn replace_state(&self, from: &Path, to: &Path) -> Result<()> {
        for name in self
            .roots()?
            .root_files()
            .into_iter()
            .chain([host_config::FILE, setup::FILE].map(Into::into))
        {
            let target = to.join(&name);
            target.parent().map_or(Ok(()), files::make_private_directory)?;
            if from.join(&name).is_dir() {
                replace_tree(&from.join(&name), &target, &|_| true)?;
                continue;
            }
            let copy = || {
                files::remove_tree(&target)?;
                let Some(file) = files::optional(File::open(from.join(&name)))? else {
                    return Ok(());
                };
                let copy = File::create(&target)?;
                copy.set_permissions(file.metadata()?.permissions())
                    .and_then(|()| digest::copy(&file, &copy))
            };
            copy().or_cannot(format_args!("write {}", target.display()))?;
        }
        let [old, new] = [from, to].map(|top| top.join(brig_runtime::dependencies::DIRECTORY));
        replace_tree(&old, &new, &Table::is_immutable)?;
        let [from, to] = [from, to].map(|top| top.join(brig_runtime::review::DIRECTORY));
        if from.exists() { replace_tree(&from, &to, &Review::is_immutable) } else { Ok(()) }
    }
}

/// Replaces the contents of `to` with a copy of those of `from`. The directory `to` itself stays, since a
/// home that the user named may be a mount point.
pub fn replace_tree(from: &Path, to: &Path, is_immutable: &dyn Fn(&Path) -> bool) -> Result<()> {
    files::make_private_directory(to)?;
    let copy = || {
        fs::read_dir(to)?.try_for_each(|entry| files::remove_tree(&entry?.path()))?;
        let open_path =
            |path: &Path| open_path_absolute(&real_prefix(path)).map_err(io::Error::from);
        files::optional(open_path(from))?
            .map_or(Ok(()), |from| tree_copy::copy(&from, &open_path(to)?, is_immutable))
    };
    copy().or_cannot(format_args!("copy {}", from.display()))
}
