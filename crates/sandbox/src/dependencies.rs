//! A sandbox's own dependency directories: what a user is told of them, and dropping them.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, ResultExt, files};
pub use brig_dependencies::request::News;
use brig_dependencies::request::Request;
use brig_dependencies::rules::Kind;
use brig_dependencies::table::{Contents, Divergence, Table};
use brig_runtime::dependencies::table_directory;
use brig_runtime::{Runtime, State};
use brig_state::record::Record;
use brig_state::runs::Run;

use crate::review::relative_to;
use crate::sandbox::Sandbox;

/// A dependency directory in which the guest has its own install or build.
pub struct Own {
    /// The directory's path, relative to the project.
    pub path: PathBuf,
    /// Whether the guest has removed the directory.
    pub is_removed: bool,
    /// Whether the host's directory has changed since the guest got its own.
    pub has_diverged: bool,
}

fn open(context: &Context, record: &Record) -> Result<Option<OwnedFd>> {
    let path = table_directory(context, &record.sandbox, record);
    Ok(files::optional(File::open(&path))
        .or_cannot(format_args!("read {}", path.display()))?
        .map(Into::into))
}

fn contents(context: &Context, record: &Record) -> Result<Contents> {
    let read = |top: OwnedFd| {
        Contents::read(&top).or_cannot(format_args!("read what {} has installed", record.sandbox))
    };
    open(context, record)?.map_or(Ok(Contents::default()), read)
}

/// Lists the dependency directories that the guest has made or changed, except caches and `--guest-dir`s. A
/// running sandbox may have changed an install in the last few seconds that is not listed yet.
pub fn own(context: &Context, record: &Record) -> Result<Vec<Own>> {
    let entries = contents(context, record)?.entries.into_iter();
    let listed = entries
        .filter(|(_, entry)| entry.is_guests() && entry.kind != Kind::Cache && !entry.is_asked_for);
    Ok(listed
        .map(|(path, entry)| Own {
            path,
            is_removed: entry.object.is_none(),
            has_diverged: entry.news != Divergence::None,
        })
        .collect())
}

/// Changes the table of dependency directories. If the sandbox runs, `request` goes to its file server.
/// Otherwise `offline` is called on the table. The caller holds the sandbox's lock.
fn change(
    context: &Context,
    (runtime, record): (&dyn Runtime, &Record),
    request: Request,
    offline: impl FnOnce(&mut Table) -> std::io::Result<()>,
) -> Result<()> {
    let Some((top, reviews)) = open(context, record)?.zip(runtime.reviews()) else { return Ok(()) };
    match runtime.state(&record.sandbox)? {
        State::Running => reviews.ask_about_dependencies(&record.sandbox, request).map(drop),
        _ => Table::open(top)
            .and_then(|mut table| offline(&mut table))
            .or_cannot("drop the sandbox's dependency directories"),
    }
}

/// Brings back the dependency directories that the guest has removed, so that after `undo` it does not lack
/// what the host has had all along. The history has no record of such a removal, so this covers the time
/// since the start of the run that made `first_change`.
pub(crate) fn restore_removed(
    context: &Context,
    runtime: &dyn Runtime,
    record: &Record,
    first_change: SystemTime,
) -> Result<()> {
    let starts = Run::all(context, &record.sandbox)?.into_iter().map(|run| {
        SystemTime::UNIX_EPOCH + Duration::from_micros(run.start.began.as_microsecond() as u64)
    });
    let since = starts.filter(|began| *began <= first_change).max().unwrap_or(first_change);
    if contents(context, record)?.removed(since).is_empty() {
        return Ok(());
    }
    change(context, (runtime, record), Request::RestoreRemoved(since), |table| {
        table.removed(since).iter().try_for_each(|path| table.discard(path).map(drop))
    })
}

impl Sandbox {
    /// Takes what the user should be told about dependency directories at the end of a run that began at
    /// `since`. A stopped sandbox reports nothing, and keeps that for its next run.
    pub fn dependency_news(&self, since: SystemTime) -> News {
        let has_table = self
            .record
            .as_ref()
            .is_some_and(|record| table_directory(&self.context, self.name(), record).exists());
        let reviews = self.runtime().ok().and_then(Runtime::reviews).filter(|_| has_table);
        reviews
            .and_then(|reviews| {
                reviews.ask_about_dependencies(self.name(), Request::TakeNews(since)).ok()
            })
            .unwrap_or_default()
    }

    /// Drops the guest's dependency directories at and below the `typed` paths, or all of them if there is no
    /// path. Returns the dropped directories that were named or were the guest's own, and for each typed path
    /// whether anything was dropped there.
    pub(crate) fn discard_dependencies(
        &self,
        typed: &[impl AsRef<Path>],
        progress: &dyn Progress,
    ) -> Result<(Vec<PathBuf>, Vec<bool>)> {
        let Some((record, project)) =
            self.record.as_ref().and_then(|record| Some((record, record.project.as_ref()?)))
        else {
            return Ok(Default::default());
        };
        // A full path may lie in a worktree's repository, outside the project, where there are no dependency
        // directories.
        let inside = typed
            .iter()
            .filter(|path| path.as_ref().is_relative() || path.as_ref().starts_with(project));
        let paths = if typed.is_empty() {
            vec![PathBuf::new()]
        } else {
            relative_to(project, &Vec::from_iter(inside))?
        };
        let _lock = self.lock(progress)?;
        brig_state::checkpoint::check_not_restoring(&self.context, self.name(), &self.reference)?;
        let known = contents(&self.context, record)?;
        if let Some((path, top)) = paths
            .iter()
            .find_map(|path| Some((path, known.top_of(path).filter(|top| top != path)?)))
        {
            let text = format!(
                "{} is in {}, which can only be dropped whole",
                path.display(),
                top.display()
            );
            return Err(Failure::general(text).action("name that directory"));
        }
        let dropped = Vec::from_iter(paths.iter().flat_map(|path| known.discarded_by(path)));
        let has_dropped = |typed: &Path| {
            relative_to(project, &[typed])
                .is_ok_and(|path| !known.discarded_by(&path[0]).is_empty())
        };
        let were_dropped = typed.iter().map(|typed| has_dropped(typed.as_ref())).collect();
        if !dropped.is_empty() || paths.iter().any(|path| known.masked_below(path).next().is_some())
        {
            let request = Request::Discard(paths.iter().map(Into::into).collect());
            change(&self.context, (self.runtime()?, record), request, |table| {
                paths.iter().try_for_each(|path| table.discard(path).map(drop))
            })?;
        }
        let is_named = |path: &PathBuf| {
            paths.contains(path)
                || known
                    .entries
                    .get(path)
                    .is_some_and(|entry| entry.is_guests() && entry.kind != Kind::Cache)
        };
        Ok((dropped.iter().filter(|path| is_named(path)).cloned().collect(), were_dropped))
    }
}
