//! The repository of a project that is a git worktree or a submodule, which lies outside it.
//!
//! The guest can rewrite the project's `.git`. So only a directory that no guest of this project can
//! write, and that itself points back at the project, is shared.

use std::path::Path;

use brig_base::files::read_text;
use brig_base::paths::normal;
use brig_base::{Context, Notice};
use brig_config::mount::MountMode;
use serde::Serialize;

use crate::directory::real_path;
use crate::mount::{Mount, is_mountable};

/// The paths of a git directory that are read-only, since a change could make the host's git run a program or look
/// elsewhere.
const FROZEN: [&str; 7] = [
    "/hooks",
    "/config",
    "/config.worktree",
    "/commondir",
    "/modules",
    "/objects/info/alternates",
    "/worktrees/*",
];
const FROZEN_IN_WORKTREE: [&str; 6] =
    ["hooks", "config", "config.worktree", "commondir", "gitdir", "modules"];

/// The git directory of a worktree or a submodule, which is shared beside the project.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GitDirectory {
    #[serde(flatten)]
    pub mount: Mount,
    /// The paths in it that are read-only, in gitignore syntax.
    #[serde(skip)]
    pub frozen: Vec<String>,
    /// The guest path at which the git directory expects the project, if the project is mounted elsewhere.
    #[serde(skip)]
    pub expected_project: Option<String>,
}

/// Finds the git directory that the project's `.git` file names, if it lies outside the project and is safe to share.
/// `writable` lists the host directories that the guest can write.
pub fn find(context: &Context, project: &Mount, writable: &[&Path]) -> Option<GitDirectory> {
    let pointer = read_text(&project.host.join(".git"))?;
    let named = pointer.strip_prefix("gitdir:")?.trim();
    let own = normal(&project.host.join(named));
    if own.starts_with(&project.host) {
        return None;
    }
    let found = checked(context, project, &own, &normal(&Path::new(&project.guest).join(named)));
    let found = found.filter(|git| {
        !writable.iter().any(|top| own.starts_with(top) || git.mount.host.starts_with(top))
    });
    if found.is_none() {
        let text = format!(
            "the git directory {} is not shared: nothing that a guest cannot write ties it to this project",
            own.display()
        );
        context.warn(
            Notice::new(text).action("if the project has moved, run `git worktree repair` in it"),
        );
    }
    found
}

fn checked(
    context: &Context,
    project: &Mount,
    own: &Path,
    own_in_guest: &Path,
) -> Option<GitDirectory> {
    let own = real_path(context, own, "git directory").ok()?;
    let mut frozen: Vec<_> = FROZEN.map(String::from).into();
    let (host, guest, back) = if let Some(back) = read_text(&own.join("gitdir")) {
        let name = own.file_name()?.to_str()?.replace(['*', '?', '[', '{', '\\', ' '], "?");
        frozen.push(format!("!/worktrees/{name}"));
        frozen.extend(FROZEN_IN_WORKTREE.map(|file| format!("/worktrees/{name}/{file}")));
        let common = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        (common, own_in_guest.parent()?.parent()?, Path::new(back.trim()).parent()?.to_owned())
    } else {
        let config = read_text(&own.join("config"))?;
        let back = config
            .lines()
            .filter_map(|line| line.split_once('='))
            .find(|(key, _)| key.trim().eq_ignore_ascii_case("worktree"))?
            .1;
        (own.as_path(), own_in_guest, back.trim().trim_matches('"').into())
    };
    let is_repository = host.join("HEAD").is_file() && host.join("objects").is_dir();
    let expected = normal(&own_in_guest.join(&back));
    (is_repository && normal(&own.join(&back)) == project.host && is_mountable(guest)).then_some(
        GitDirectory {
            mount: Mount {
                host: host.to_owned(),
                guest: guest.to_str()?.into(),
                mode: MountMode::ReadWrite,
            },
            frozen,
            expected_project: Some(expected.to_str()?.to_owned())
                .filter(|expected| *expected != project.guest && is_mountable(expected.as_ref())),
        },
    )
}
