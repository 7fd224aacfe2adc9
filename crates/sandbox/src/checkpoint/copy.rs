//! Copies a sandbox's state from one directory to another. Memory is no part of it, so no delivered
//! secret is.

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

/// A restore replaces all that the home holds, so it must hold nothing else that matters.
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
    pub(super) fn while_frozen<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let _frozen = (self.state()? == State::Running)
            .then(|| self.roots()?.freeze(self.name()))
            .transpose()?;
        action()
    }

    pub(super) fn copy_state(&self, plan: &Plan, to: &Path, home: &Path) -> Result<()> {
        self.replace_state(&record::directory(&self.context, self.name()), to)?;
        replace_tree(&plan.home.host, home, &|_| false)
    }

    /// Makes the root, the review, the dependency directories and the copied settings in the directory `to` those of `from`.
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

/// `to` itself stays, since a home that the user named may be a mount point.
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
