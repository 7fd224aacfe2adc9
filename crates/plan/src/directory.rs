//! Which host directories may be mounted.
//!
//! A guest that once had a directory's parent could have left a symlink in its place. So a link is
//! followed only where the user, and so a guest, could not have made it.

use std::path::{Path, PathBuf};

use brig_base::paths::{follow, is_user_writable, real_prefix, utf8};
use brig_base::{Context, Failure, Result, ResultExt};

/// The real path of the project that a run line names.
pub fn named_project(context: &Context, named: &Path) -> Result<PathBuf> {
    if !context.cwd.join(named).is_dir() || named.as_os_str().is_empty() {
        return Err(Failure::general(format!(
            "the project {named:?} is not an existing directory"
        ))
        .action("if that word is for the agent, put it after --"));
    }
    real_path(context, named, "project")
}

/// The real path of a project or guest home, which need not exist. `role` names it in a refusal.
pub fn real_path(context: &Context, path: &Path, role: &str) -> Result<PathBuf> {
    let mut planted = None;
    let real = follow(&context.cwd.join(path), &mut |link, target| {
        if is_user_writable(link) || is_user_writable(target) {
            planted = Some(link.to_owned());
        }
    });
    let real = real.or_cannot(format_args!("reach the {role} {}", path.display()))?;
    if let Some(link) = planted {
        let text = format!(
            "the {role} {} is reached through the symlink {}",
            path.display(),
            link.display()
        );
        return Err(Failure::general(text)
            .note("a sandbox could have made that link, so brig does not follow it")
            .action(format!("if you mean {}, name that path", real.display())));
    }
    utf8(&real)?;
    if real.parent().is_none() {
        return Err(
            Failure::general(format!("/ cannot be the {role}")).action("name a directory below it")
        );
    }
    let is_a_home = real.parent().is_some_and(|parent| parent.starts_with(context.dirs.homes()));
    match context.dirs.own().into_iter().find(|own| real.starts_with(real_prefix(own))) {
        Some(own) if !is_a_home => {
            let text = format!(
                "the {role} {} is in {}, where brig keeps its own files",
                real.display(),
                own.display()
            );
            Err(Failure::general(text).action("name a directory outside it"))
        }
        _ => Ok(real),
    }
}
