//! Lists, applies and discards what a sandbox under `--review` has changed.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Failure, Notice, Result, ResultExt};
use brig_review::change::Changes;
use brig_review::commits::{Imported, MAX_IMPORTED, NewRefs};
use brig_review::history::History;
use brig_review::{Review, apply};
use brig_runtime::exec::Command;
use brig_state::project::Project;
use brig_state::{checkpoint, record};

use crate::history;
use crate::protected::Pending;
use crate::sandbox::{Sandbox, lock};

/// How long the guest's git may be silent while it packs its commits.
const PACK_TIMEOUT: Duration = Duration::from_secs(300);

/// A sandbox's review, narrowed to some paths or whole.
pub struct Selection<'a> {
    sandbox: &'a Sandbox,
    pub review: Review,
    /// Relative to the project. Empty for the whole review.
    paths: Vec<PathBuf>,
}

/// How much `apply` takes, and what it does about conflicts.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Applies the changes only if none of them has a conflict.
    Clean,
    /// A conflict between texts gets git's markers, and any other stays pending.
    WithMarkers,
    /// The guest's file is taken as it is where there is a conflict, or a path names it.
    Forced,
    /// Brings only the guest's commits, and no files.
    Commits,
}

/// Changes that can be applied. The sandbox is locked until this is dropped.
pub struct Prepared<'a> {
    selection: &'a Selection<'a>,
    /// The changes to make to the project's files.
    pub changes: Changes,
    /// The git refs that only the guest has, by repository.
    pub refs: Vec<NewRefs>,
    /// How many Git LFS objects only the guest has.
    pub lfs_objects: usize,
    scope: Scope,
    _lock: File,
}

/// The result of [`Prepared::apply`].
pub struct Applied {
    /// The git refs that were imported. They stay even if applying the files failed.
    pub imported: Vec<Imported>,
    /// How many refs are left for another `apply`.
    pub refs_left: usize,
    /// Whether the files were applied.
    pub files: Result<()>,
}

/// The result of [`Selection::sync`].
pub struct Synced {
    /// The sandbox's changes, as they were before the merge.
    pub changes: Changes,
    /// The sandbox's files into which an edit of the host's was merged.
    pub merged: Vec<PathBuf>,
}

/// The result of [`Sandbox::discard`].
pub struct Discarded {
    /// How many changed files were dropped. `None` if the whole review was deleted, because its project is gone.
    pub files: Option<usize>,
    /// The sandbox's own dependency directories that were dropped.
    pub dependencies: Vec<PathBuf>,
}

impl Sandbox {
    pub fn is_under_review(&self) -> Result<bool> {
        Ok(brig_runtime::review::stored(&self.context, self.name())?.is_some())
    }

    /// Selects the sandbox's pending changes at `paths`, or all of them if there is no path. Each path is
    /// relative to the project, or a full path inside it.
    pub fn review(&self, paths: &[impl AsRef<Path>]) -> Result<Selection<'_>> {
        let reference = &self.reference;
        let review = brig_runtime::review::stored_of_any_kind(&self.context, self.name())?;
        let has_use = |review: &Review| {
            !review.is_protected_only
                || !paths.is_empty()
                || Pending::of(&self.context, self.name()).map_or(true, |pending| pending.is_some())
        };
        let review = review.filter(has_use).ok_or_else(|| match self.record {
            _ if cfg!(not(target_os = "linux")) => Failure::new(
                Kind::Unenforceable,
                "only the builtin runtime, on Linux, can review changes",
            ),
            Some(_) => Failure::general(format!(
                "{reference} is not under review, so its edits are in the project already"
            ))
            .action(format!("start one with `brig run {reference} --review`")),
            None => self.not_found(),
        })?;
        checkpoint::check_not_restoring(&self.context, self.name(), reference)?;
        // The protected files of a worktree's repository are shown by their full paths.
        let outer = review.git_directory.as_deref().filter(|_| review.is_protected_only);
        let path = |typed: &Path| match outer.filter(|outer| typed.starts_with(outer)) {
            Some(outer) => inside(outer, typed).map(|inner| outer.join(inner)),
            None => inside(&review.project, typed),
        };
        let paths = paths.iter().map(|typed| path(typed.as_ref())).collect::<Result<_>>()?;
        Ok(Selection { sandbox: self, paths, review })
    }

    /// Drops the pending changes and the dependency directories at `paths`, or all of them if there is no
    /// path. With no path and no `--review`, it drops only the pending changes of protected files.
    pub fn discard(
        &self,
        paths: &[impl AsRef<Path>],
        progress: &dyn Progress,
    ) -> Result<Discarded> {
        let has_dependencies = !paths.is_empty() || self.is_under_review()?;
        let dropped =
            has_dependencies.then(|| self.discard_dependencies(paths, progress)).transpose()?;
        let (dependencies, were_dropped) = dropped.unwrap_or_default();
        let is_pending = |path: &Path| {
            let changes = self.review(&[path]).and_then(|selection| selection.changes_if_any());
            changes.is_ok_and(|changes| changes.files.len() + changes.ignored.len() > 0)
        };
        // A path at which a dependency directory was dropped need not have a pending change as well.
        let rest = paths
            .iter()
            .map(AsRef::as_ref)
            .enumerate()
            .filter(|(at, path)| were_dropped.get(*at) != Some(&true) || is_pending(path));
        let rest = Vec::from_iter(rest.map(|(_, path)| path));
        let files = if rest.is_empty() && !paths.is_empty() {
            Some(0)
        } else {
            self.review(&rest)?.discard(progress)?
        };
        Ok(Discarded { files, dependencies })
    }
}

impl Selection<'_> {
    /// The pending changes at the selected paths, of which there may be none.
    pub fn changes_if_any(&self) -> Result<Changes> {
        self.review.changes(&self.sandbox.context, &self.paths)
    }

    /// The pending changes at the selected paths. Fails for a named path that has no change, which is most
    /// likely a typing mistake.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn changes(&self) -> Result<Changes> {
        let changes = self.changes_if_any()?;
        let changed = || {
            changes
                .files
                .iter()
                .map(|change| &change.path)
                .chain(&changes.ignored)
                .chain(&changes.reverted)
        };
        match self.paths.iter().find(|named| !changed().any(|path| path.starts_with(named))) {
            Some(idle) if idle.file_name().is_some() => {
                Err(Failure::general(format!("nothing is pending at {}", idle.display()))
                    .note("paths are relative to the project"))
            }
            _ => Ok(changes),
        }
    }

    /// The git refs that only the guest has. The list is empty when paths are named, since a commit belongs
    /// to no one path.
    pub fn new_refs(&self) -> Result<Vec<NewRefs>> {
        if self.paths.is_empty() {
            self.review.new_refs(&self.sandbox.context)
        } else {
            Ok(Vec::new())
        }
    }

    /// Works out what would be applied, so that the caller can show it and ask. Fails on a conflict.
    pub fn prepare(&self, scope: Scope, progress: &dyn Progress) -> Result<Prepared<'_>> {
        let _lock = lock(&self.sandbox.context, self.sandbox.name(), progress)?;
        let mut changes =
            if scope == Scope::Commits { Changes::default() } else { self.changes()? };
        match scope {
            Scope::Clean => apply::refuse_conflicts(&changes)?,
            Scope::Forced => changes.prefer_theirs(&self.paths),
            Scope::WithMarkers | Scope::Commits => {}
        }
        let lfs_objects = if self.paths.is_empty() { self.review.new_lfs_objects()? } else { 0 };
        Ok(Prepared { selection: self, changes, refs: self.new_refs()?, lfs_objects, scope, _lock })
    }

    /// Merges the host's newer state into the guest's view. With `markers`, a conflict between texts gets
    /// git's markers.
    pub fn sync(&self, markers: bool, progress: &dyn Progress) -> Result<Synced> {
        let _lock = lock(&self.sandbox.context, self.sandbox.name(), progress)?;
        if self.review.is_protected_only {
            return Err(Failure::general(format!(
                "{} is not under review, so it has your edits already",
                self.sandbox.reference
            )));
        }
        let changes = self.changes()?;
        let merged = self.review.sync(&self.sandbox.context, &changes, markers);
        let told = self.drop_copies(&[]);
        merged.and_then(|merged| told.map(|()| Synced { changes, merged }))
    }

    fn history(&self) -> Result<History> {
        let context = &self.sandbox.context;
        let mut history =
            history::open(context, &Project::register(context, &self.review.project)?)?;
        history.note_git_directory(self.review.git_directory.as_deref()).map(|()| history)
    }

    /// Records a discard in the history, so that it can be undone. A failure is only a warning, since
    /// discarding is how room is made on a full disk.
    fn record_discard(&self, record: impl FnOnce((&History, &str)) -> Result<()>) {
        if let Err(failure) =
            self.history().and_then(|history| record((&history, self.sandbox.name())))
        {
            self.sandbox.context.warn(
                Notice::new("this discard cannot be undone").note(failure.notice.text).essential(),
            );
        }
    }

    fn prune_history(&self) -> Result<()> {
        let context = &self.sandbox.context;
        history::prune(context, &Project::register(context, &self.review.project)?)
    }

    #[tracing::instrument(level = "debug", skip_all)]
    fn discard(&self, progress: &dyn Progress) -> Result<Option<usize>> {
        let Selection { sandbox, review, paths } = self;
        let context = &sandbox.context;
        let _lock = sandbox.lock(progress)?;
        if !review.project.is_dir() && paths.is_empty() {
            sandbox.runtime()?.stop(sandbox.name())?;
            return review.delete().map(|()| None);
        }
        apply::clean_up(review)?;
        if review.is_protected_only {
            // Only the listed changes are dropped. The rest of the layer stays, such as the rules that the
            // agent was given.
            let changes = self.changes()?;
            self.record_discard(|history| review.record_partial_discard(history, &changes));
            self.drop_copies(&Vec::from_iter(
                changes.files.iter().map(|change| change.path.clone()),
            ))?;
            return Ok(Some(changes.files.len()));
        }
        let count = self.changes().map(|changes| changes.files.len() + changes.ignored.len());
        // A failure to count does not stop a discard of everything, which is the way out for changes that
        // cannot be read.
        let count = if paths.is_empty() { count.unwrap_or(0) } else { count? };
        let everything = [PathBuf::new()];
        self.record_discard(|history| review.record_discard(context, history, paths));
        self.drop_copies(if paths.is_empty() { &everything } else { paths })?;
        if paths.is_empty() {
            review
                .restart(context)
                .and_then(|()| self.drop_copies(&[]))
                .unwrap_or_else(|failure| context.warn(failure.notice));
        }
        self.prune_history().or_log("prune the history");
        if !paths.is_empty() && !review.changes(context, &[])?.ignored.is_empty() {
            let notice =
                Notice::new("the sandbox's ignored files stay, and may have been built from these");
            context.warn(notice.action("discard them too, or build afresh"));
        }
        match review.changes(context, paths)?.files.first() {
            Some(left) => {
                Err(Failure::general(format!("{} is still changed", left.path.display()))
                    .action("stop the sandbox, and discard again"))
            }
            None => Ok(Some(count)),
        }
    }

    /// Drops the guest's copies at `paths`, and those that no longer differ from the host's files.
    fn drop_copies(&self, paths: &[PathBuf]) -> Result<()> {
        let runtime = self.sandbox.runtime()?;
        runtime.reviews().ok_or_else(|| runtime.cannot("review changes"))?.discard(
            self.sandbox.name(),
            &self.review,
            paths,
        )
    }

    /// Imports the guest's new commits. The guest's own git makes the pack, so a stopped sandbox is started for that.
    fn fetch_commits(&self, all: &[NewRefs], progress: &dyn Progress) -> Result<Vec<Imported>> {
        let sandbox = self.sandbox;
        let context = &self.sandbox.context;
        let only_files = |failure: Failure| {
            failure.action("to apply the files without the commits, name the path `.`")
        };
        sandbox.while_running(progress, |plan| {
            let project = plan.project.as_ref().map_or("", |project| &project.guest);
            let mut imported = Vec::new();
            for new in all {
                let argv = self.review.pack_command(context, new, project)?;
                let mut pack = tempfile::tempfile_in(record::directory(context, sandbox.name()))
                    .or_cannot("make a scratch file")?;
                let env = vec![("HOME".into(), Secret::new(plan.home.guest.as_str()))];
                let packer =
                    sandbox.runtime()?.spawn(plan, Command { env, ..Command::new(argv) })?;
                packer
                    .capture(&mut pack, PACK_TIMEOUT)
                    .or_cannot("run git in the sandbox")
                    .map_err(only_files)?;
                imported.extend(self.review.import(context, pack, new)?);
            }
            Ok(imported)
        })
    }
}

impl Prepared<'_> {
    pub fn is_empty(&self) -> bool {
        self.changes.files.is_empty() && self.refs.is_empty() && self.lfs_objects == 0
    }

    /// Imports the commits into the project, and then applies the files.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn apply(&self, progress: &dyn Progress) -> Result<Applied> {
        let selection @ Selection { sandbox, review, paths } = self.selection;
        let mut refs_left = 0;
        let first = |NewRefs { repository, refs }: &NewRefs| {
            refs_left += refs.len().saturating_sub(MAX_IMPORTED);
            NewRefs {
                repository: repository.clone(),
                refs: refs.iter().take(MAX_IMPORTED).cloned().collect(),
            }
        };
        let now: Vec<_> = self.refs.iter().map(first).collect();
        (self.lfs_objects > 0).then(|| review.import_lfs_objects()).transpose()?;
        let imported =
            if now.is_empty() { Vec::new() } else { selection.fetch_commits(&now, progress)? };
        let options = apply::Options {
            markers: self.scope == Scope::WithMarkers,
            is_whole: paths.iter().all(|path| path.file_name().is_none()),
        };
        let files = match self.scope {
            Scope::Commits => Ok(()),
            _ => selection.history().and_then(|history| {
                apply::run(
                    &sandbox.context,
                    review,
                    (&history, sandbox.name()),
                    &self.changes,
                    options,
                )
            }),
        };
        Ok(Applied { imported, refs_left, files })
    }

    /// Warns of what only the sandbox still has, and lets the guest see the host's files again.
    pub fn finish(self) -> Result<()> {
        let context = &self.selection.sandbox.context;
        for left in self.selection.review.untransferable(context)? {
            let notice =
                Notice::new(format!("the sandbox has {left}, which `apply` does not bring"));
            context.warn(
                notice.action(
                    "to keep them, push them from the sandbox before you discard its changes",
                ),
            );
        }
        self.selection.drop_copies(&[])?;
        self.selection.prune_history()
    }
}

/// Makes each of `typed` relative to the project. Each must be so already, or be a full path inside the project.
pub(crate) fn relative_to(project: &Path, typed: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
    typed.iter().map(|typed| inside(project, typed.as_ref())).collect()
}

fn inside(project: &Path, typed: &Path) -> Result<PathBuf> {
    let parts = typed
        .strip_prefix(project)
        .unwrap_or(typed)
        .components()
        .filter(|part| *part != Component::CurDir);
    match parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        true => Ok(parts.collect()),
        false => {
            Err(Failure::usage(format!("{} is not a path inside the project", typed.display())))
        }
    }
}
