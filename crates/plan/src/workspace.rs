//! Which host directories are a sandbox's home and project, and where its commands start.

use std::path::{Path, PathBuf};

use brig_base::paths::utf8;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::mount::MountMode;
use brig_state::record::Record;

use crate::directory::{named_project, real_path};
use crate::layout;
use crate::mount::Mount;
use crate::request::Request;
use crate::session::Session;

/// The guest home, and whether brig makes it.
pub(crate) fn home(
    context: &Context,
    session: &Session,
    record: &Record,
    request: &Request,
    exists: bool,
) -> Result<(PathBuf, bool)> {
    let suffix: String = session.slug.iter().map(|slug| format!("-{slug}")).collect();
    // Where the Go brig kept homes before it recorded them.
    let oldest = context.dirs.home.join(format!("brig/{}{suffix}", session.profile().name));
    let variable = || context.value(&session.profile().name, "WORKSPACE").map(PathBuf::from);
    let (path, ephemeral) =
        match request.home.clone().or_else(variable).filter(|_| !request.recorded_home) {
            Some(named) => {
                let named: PathBuf =
                    context.cwd.join(context.expand_home(utf8(&named)?)).components().collect();
                (format!("{}{suffix}", utf8(&named)?).into(), false)
            }
            None => match record
                .made_home(context)
                .filter(|_| record.ephemeral)
                .and_then(|home| home.file_name())
            {
                Some(name) => (context.dirs.homes().join(name), true),
                None if record.home.is_absolute() => (record.home.clone(), false),
                None if exists && oldest.is_dir() => (oldest, false),
                None => (context.dirs.homes().join(&session.sandbox), true),
            },
        };
    let real = real_path(context, &path, "guest home")?;
    if real.exists() && !real.is_dir() {
        return Err(Failure::general(format!(
            "the guest home {} is not a directory",
            real.display()
        )));
    }
    Ok((real, ephemeral))
}

/// The project to mount, or why the remembered one is refused.
pub(crate) fn project(
    context: &Context,
    record: &Record,
    request: &Request,
) -> Result<(Option<Mount>, Option<Failure>)> {
    let real = match (&request.project, &record.project) {
        (Some(named), _) => named_project(context, named)?,
        (None, Some(remembered)) if !request.no_project => {
            match real_path(context, remembered, "project") {
                Err(failure) => {
                    return Ok((None, Some(failure.action("or run with --no-project"))));
                }
                Ok(real) if real.is_dir() => real,
                Ok(_) => {
                    context.warn(Notice::new(format!(
                        "the project {} is gone, so none is mounted",
                        remembered.display()
                    )));
                    return Ok((None, None));
                }
            }
        }
        _ => return Ok((None, None)),
    };
    let guest = layout::usual_place(&real);
    Ok((Some(Mount { host: real, guest, mode: MountMode::ReadWrite }), None))
}

pub(crate) fn start_directory(
    context: &Context,
    home: &Mount,
    project: Option<&Mount>,
    is_project_session: bool,
) -> String {
    let mount = project.unwrap_or(home);
    let below = context.cwd.strip_prefix(&mount.host).ok().and_then(Path::to_str);
    match below.filter(|below| !below.is_empty() && (project.is_none() || is_project_session)) {
        Some(below) => format!("{}/{below}", mount.guest),
        None => mount.guest.clone(),
    }
}
