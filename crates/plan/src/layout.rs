//! Where the project lies in the guest, and which of its directories are the guest's own.

use std::path::{Component, Path, PathBuf};

use brig_base::{Failure, Result};
use brig_config::settings::is_project_directory;

use crate::mount::{Mount, is_mountable};

/// The guest path of the project during a set-up step, which is the same for every checkout. Afterwards it is a link to
/// the project, so that the paths which a step has written down stay right.
pub const SETUP_PROJECT: &str = "/opt/brig/project";

/// The guest path of a project without `--same-path`. With that flag, this path is a link to the project.
pub fn usual_place(host: &Path) -> String {
    format!("/work/{}", host.file_name().unwrap_or_default().display())
}

/// Fails if the project cannot be at its host path in the guest, because the guest needs that path for itself.
pub(crate) fn check_same_path(project: &Path, home: &Mount) -> Result<()> {
    let covers = |own: &str| Path::new(own).starts_with(project);
    if is_mountable(project)
        && ![&*home.guest, "/tmp", "/var/tmp", "/opt/brig", "/work"].into_iter().any(covers)
    {
        return Ok(());
    }
    Err(Failure::general(format!(
        "the project cannot be at {} in the guest, which needs that place",
        project.display()
    ))
    .action("run with --no-same-path"))
}

/// The values of `--guest-dir` as clean paths in the project. One inside another is dropped.
pub(crate) fn guest_dirs(typed: &[String], project: Option<&Mount>) -> Result<Vec<String>> {
    let clean = |typed: &String| {
        let path = Path::new(typed);
        let path =
            project.and_then(|project| path.strip_prefix(&project.host).ok()).unwrap_or(path);
        let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        match is_project_directory(&path.to_string_lossy()) {
            true => Ok(path),
            false => Err(Failure::usage(format!(
                "--guest-dir: {typed:?} is not a directory inside the project"
            ))
            .action("name it from the project's top, as in node_modules or web/target")),
        }
    };
    let mut paths: Vec<_> = typed.iter().map(clean).collect::<Result<_>>()?;
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(paths.iter().map(|path| path.display().to_string()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_dirs_are_cleaned_and_stay_inside() {
        let clean = |typed: &[&str]| {
            guest_dirs(&typed.iter().map(|text| text.to_string()).collect::<Vec<_>>(), None)
        };
        assert_eq!(clean(&["./b/", "a//c", "b/inner", "b"]).unwrap(), ["a/c", "b"]);
        for typed in [".", "..", "a/../..", "/etc", ".git/objects"] {
            assert!(clean(&[typed]).is_err(), "{typed}");
        }
    }
}
