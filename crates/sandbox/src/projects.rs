//! Keeps sessions, their pending changes and their checkpoints with a project that has been moved.

use std::path::{Path, PathBuf};

use brig_base::{Context, Notice, Result, ResultExt};
use brig_config::policy::Attachments;
use brig_config::profile::Catalog;
use brig_plan::session::Session;
use brig_plan::{Plan, project_session};
use brig_review::Review;
use brig_runtime::Runtime;
use brig_runtime::review::DIRECTORY;
use brig_state::project::Project;
use brig_state::record::{self, Record, TargetRecord};
use brig_state::removed::Removed;
use brig_state::{checkpoint, exposure};

/// Finds a session as [`Session::find_here`] does, but first updates the sessions of a project that has moved.
pub fn find_session(
    context: &Context,
    catalog: &Catalog,
    reference: &str,
    label: Option<&str>,
    project: Option<&Path>,
) -> Result<Session> {
    follow_moves(context, project)?;
    let find = || Session::find_here(context, catalog, reference, label, project);
    let session = find()?;
    // A target's session holds a path into the project, so only it must be found again after a rename.
    let session = if follow_rename(context, &session)? && session.target.is_some() {
        find()?
    } else {
        session
    };
    inherit_policies(context, &session).map(|()| session)
}

/// Gives a new session the policies of an earlier session at the same path, as after a fresh clone, or of a
/// session whose project contains this one. The new session then does not start with fewer restrictions.
pub fn inherit_policies(context: &Context, session: &Session) -> Result<()> {
    let target = session.target.as_ref().map(|target| &target.record);
    let path = session.project.as_deref().or(target.and_then(|target| target.file.parent()));
    if path.is_none() || record::path(context, &session.sandbox).exists() {
        return Ok(());
    }
    let agent = &session.profile().name;
    let was_here = |record: &&Record| {
        let names = |target: &TargetRecord| (target.name.clone(), target.session.clone());
        let places = [record.moved_from.as_ref(), record.project_path()];
        record.agent == *agent
            && record.sandbox != session.sandbox
            && !record.is_fork
            && record.target.as_ref().map(names) == target.map(names)
            && (target.is_some() || record.project_root.is_some())
            && (places.into_iter().flatten().any(|place| Some(&**place) == path)
                || record.project_id.is_some()
                    && path.is_some_and(|path| record.is_of(context, path)))
    };
    let records = [record::readable(context), Removed::records(context)].concat();
    let outer = path
        .filter(|_| target.is_none())
        .and_then(|path| project_session::enclosing(context, agent, path));
    let here = records.iter().filter(was_here).map(|record| (record, "was at its path"));
    for (earlier, place) in
        here.chain(outer.iter().map(|record| (record, "has a directory above it")))
    {
        let attachments = Attachments::load(context)?;
        let policies = earlier
            .label()
            .map(|label| attachments.list(agent, Some(&label)).to_vec())
            .unwrap_or_default();
        if !policies.is_empty() && attachments.list(agent, session.slug.as_deref()).is_empty() {
            Attachments::update(context, agent, session.slug.as_deref(), |names| {
                *names = policies
            })?;
            let text = format!(
                "{} gets the policies of {}, which {place}",
                session.reference(),
                earlier.reference()
            );
            context.warn(Notice::new(text));
        }
    }
    Ok(())
}

/// Looks for projects that have moved to the current directory, to one above it, or to `named`, and updates
/// their sessions.
pub fn follow_moves(context: &Context, named: Option<&Path>) -> Result<()> {
    let mut records = record::readable(context);
    for record in records.iter_mut().filter(|record| record.project_id.is_none()) {
        adopt(context, record).or_log("note a sandbox's project");
    }
    let all = Project::all(context);
    let named = named.and_then(|named| context.cwd.join(named).canonicalize().ok());
    for directory in named
        .iter()
        .map(PathBuf::as_path)
        .chain(context.cwd.ancestors())
        .filter(|_| !all.is_empty())
    {
        if let Some(project) = Project::find(&all, directory) {
            move_sessions(context, &project.seen_at(context, directory)?, &records)?;
        }
    }
    Ok(())
}

/// Looks for the session's project under a new name beside its old one. Returns whether it has moved.
pub fn follow_rename(context: &Context, session: &Session) -> Result<bool> {
    Record::load(context, &session.sandbox)
        .ok()
        .flatten()
        .map_or(Ok(false), |record| follow_rename_of(context, &record))
}

/// As [`follow_rename`], for every session.
pub fn follow_renames(context: &Context) -> Result<()> {
    follow_moves(context, None)?;
    record::readable(context)
        .iter()
        .try_for_each(|record| follow_rename_of(context, record).map(drop))
}

pub(crate) fn follow_rename_of(context: &Context, record: &Record) -> Result<bool> {
    let Some((project, old)) = of_record(context, record)?.zip(record.project_path()) else {
        return Ok(false);
    };
    if project.is_at(old) {
        return Ok(false);
    }
    let project =
        project.renamed().map_or(Ok(project.clone()), |path| project.seen_at(context, &path))?;
    move_sessions(context, &project, &record::readable(context)).map(|()| project.path != *old)
}

pub(crate) fn of_record(context: &Context, record: &Record) -> Result<Option<Project>> {
    record.project_id.as_ref().map_or(Ok(None), |id| Project::load(context, id))
}

/// Returns the id of the plan's project, and registers the project if it has none. On a runtime that keeps no
/// history, only a project session needs an id.
pub(crate) fn register(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
) -> Result<Option<String>> {
    let is_wanted = runtime.reviews().is_some() || plan.record.project_root.is_some();
    let Some(project) = plan.project.as_ref().filter(|_| is_wanted) else {
        return Ok(plan.record.project_id.clone());
    };
    let known = of_record(context, &plan.record)?;
    if known.as_ref().is_some_and(|known| known.path == project.host && !known.is_at(&project.host))
        && plan.record.project_root.is_some()
    {
        let text = format!(
            "{} now has the directory that has replaced its project at {}",
            plan.record.reference(),
            project.host.display()
        );
        context.warn(Notice::new(text).essential());
    }
    match known.filter(|known| known.is_at(&project.host)) {
        Some(known) => Ok(Some(known.id)),
        None => Project::register(context, &project.host).map(|project| Some(project.id)),
    }
}

/// Adds the project's id to a record that an older release wrote without one.
fn adopt(context: &Context, record: &mut Record) -> Result<()> {
    let is_wanted = record.runtime == "builtin" || record.project_root.is_some();
    if let Some(path) = record.project.clone().filter(|path| is_wanted && path.is_dir())
        && let Some(_lock) = record::try_lock(context, &record.sandbox)
        && Record::load(context, &record.sandbox)?.as_ref() == Some(record)
    {
        record.project_id = Some(Project::register(context, &path)?.id);
        record.save(context)?;
    }
    Ok(())
}

fn move_sessions(context: &Context, project: &Project, records: &[Record]) -> Result<()> {
    let is_behind = |record: &Record| {
        // An ordinary sandbox was given a path, not a project. It keeps that path while a directory is there,
        // unless it may have changes pending.
        let is_bound = record.project_root.is_some()
            || record.target.is_some()
            || record.settings.review == Some(true);
        let has_left = |old: &PathBuf| {
            *old != project.path && !project.is_at(old) && (is_bound || !old.exists())
        };
        record.project_id.as_ref() == Some(&project.id)
            && record.project_path().is_some_and(has_left)
    };
    for stale in records.iter().filter(|record| is_behind(record)) {
        let _lock = record::lock(context, &stale.sandbox, || {})?;
        if let Some(record) = Record::load(context, &stale.sandbox)?.filter(is_behind) {
            move_session(context, record, &project.path)?;
        }
    }
    Ok(())
}

/// Points a session, its review and its checkpoints at the project's `new` path. The record is saved last, so
/// that a move which is cut short is made again.
fn move_session(context: &Context, mut record: Record, new: &Path) -> Result<()> {
    let old = record.project_path().cloned().unwrap_or_default();
    let follow = |path: &mut PathBuf| {
        if let Ok(rest) = path.strip_prefix(&old) {
            *path = new.iter().chain(rest).collect();
        }
    };
    for mut saved in checkpoint::list(context, &record.sandbox)?
        .into_iter()
        .filter(|saved| saved.project.as_ref() == Some(&old))
    {
        saved.project = Some(new.into());
        move_review(&saved.directory, (&old, new))
            .and_then(|()| saved.save_in(&saved.directory))?;
    }
    move_review(&record::directory(context, &record.sandbox), (&old, new))?;
    exposure::follow_move(context, &old, new)?;
    let target = record.target.iter_mut().map(|target| &mut target.file);
    record.project.iter_mut().chain(&mut record.project_root).chain(target).for_each(follow);
    (!record.ephemeral).then(|| follow(&mut record.home));
    record.moved_from.get_or_insert(old.clone());
    record.save(context)?;
    let text = format!(
        "{} follows its project from {} to {}",
        record.reference(),
        old.display(),
        new.display()
    );
    context.warn(Notice::new(text));
    Ok(())
}

fn move_review(directory: &Path, (old, new): (&Path, &Path)) -> Result<()> {
    let Some(mut review) =
        Review::load(directory.join(DIRECTORY))?.filter(|review| review.project == old)
    else {
        return Ok(());
    };
    review.project = new.into();
    review.save()
}
