//! Lists, applies and discards what a sandbox under `--review` has changed.

use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Failure, Notice, Result, ResultExt};
use brig_review::changes::Changes;
use brig_review::commits::{Imported, MAX_IMPORTED};
use brig_review::refs::Ref;
use brig_review::{Review, apply};
use brig_runtime::exec::Command;
use brig_state::record;

use crate::sandbox::{Sandbox, lock};

/// How long the guest's git may be silent while it packs its commits.
const PACK_TIMEOUT: Duration = Duration::from_secs(300);

/// A sandbox's review, narrowed to some paths or whole.
pub struct Selection<'a> {
    sandbox: &'a Sandbox<'a>,
    pub review: Review,
    /// Relative to the project. Empty for the whole review.
    paths: Vec<PathBuf>,
}

/// Changes that have no conflict. The sandbox is locked until this is dropped.
pub struct Prepared<'a> {
    selection: &'a Selection<'a>,
    pub changes: Changes,
    pub refs: Vec<Ref>,
    _lock: File,
}

pub struct Applied {
    /// The refs that arrived. They stay even if the files failed.
    pub imported: Vec<Imported>,
    /// How many refs are left for another `apply`.
    pub refs_left: usize,
    pub files: Result<()>,
}

pub enum Discarded {
    Files(usize),
    /// The project has been deleted, so the review was too.
    WholeReview,
}

impl Sandbox<'_> {
    /// Each of `paths` is relative to the project, or a full path inside it.
    pub fn review(&self, paths: &[impl AsRef<Path>]) -> Result<Selection<'_>> {
        let reference = &self.reference;
        let review = brig_runtime::review::stored(self.context, self.name())?.ok_or_else(|| {
            match self.record {
                _ if cfg!(not(target_os = "linux")) => Failure::new(
                    Kind::Unenforceable,
                    "only the builtin runtime, on Linux, can review changes",
                ),
                Some(_) => Failure::general(format!(
                    "{reference} is not under review, so its edits are in the project already"
                ))
                .action(format!("start one with `brig run {reference} --review`")),
                None => self.not_found(),
            }
        })?;
        let paths = paths
            .iter()
            .map(|path| relative_to(&review.project, path.as_ref()))
            .collect::<Result<_>>()?;
        Ok(Selection { sandbox: self, review, paths })
    }
}

impl Selection<'_> {
    /// Fails for a named path that has no change, which is most likely a slip.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn changes(&self) -> Result<Changes> {
        let changes = self.review.changes(self.sandbox.context, &self.paths)?;
        let changed = || changes.files.iter().map(|change| &change.path).chain(&changes.ignored);
        match self.paths.iter().find(|named| !changed().any(|path| path.starts_with(named))) {
            Some(idle) if idle.file_name().is_some() => {
                Err(Failure::general(format!("nothing is pending at {}", idle.display()))
                    .note("paths are relative to the project"))
            }
            _ => Ok(changes),
        }
    }

    /// The refs that only the guest has. None when paths are named, since a commit belongs to no one path.
    pub fn new_refs(&self) -> Result<Vec<Ref>> {
        if self.paths.is_empty() {
            self.review.new_refs(self.sandbox.context)
        } else {
            Ok(Vec::new())
        }
    }

    /// Works out what would be applied, so that the caller can show it and ask. Fails on a conflict.
    pub fn prepare(&self, progress: &dyn Progress) -> Result<Prepared<'_>> {
        let _lock = lock(self.sandbox.context, self.sandbox.name(), progress)?;
        let (changes, refs) = (self.changes()?, self.new_refs()?);
        let conflicts = changes.files.iter().filter(|change| change.is_conflict);
        apply::conflicts(conflicts.map(|change| change.path.as_path()))?;
        Ok(Prepared { selection: self, changes, refs, _lock })
    }

    #[tracing::instrument(level = "debug", skip_all)]
    pub fn discard(&self, progress: &dyn Progress) -> Result<Discarded> {
        let Selection { sandbox, review, paths } = self;
        let context = sandbox.context;
        let _lock = lock(context, sandbox.name(), progress)?;
        if !review.project.is_dir() && paths.is_empty() {
            sandbox.runtime()?.stop(sandbox.name())?;
            return review.delete().map(|()| Discarded::WholeReview);
        }
        apply::clean_up(review)?;
        let count = self.changes().map(|changes| changes.files.len() + changes.ignored.len());
        // Discarding everything is the way out for changes that cannot be read.
        let count = if paths.is_empty() { count.unwrap_or(0) } else { count? };
        let everything = [PathBuf::new()];
        self.drop_copies(if paths.is_empty() { &everything } else { paths })?;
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
            None => Ok(Discarded::Files(count)),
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

    /// The guest's own git makes the pack, so a stopped sandbox is started for that.
    fn fetch_commits(&self, refs: &[Ref], progress: &dyn Progress) -> Result<Vec<Imported>> {
        let (sandbox, context) = (self.sandbox, self.sandbox.context);
        let argv = self.review.pack_command(context, refs)?;
        let mut pack = tempfile::tempfile_in(record::directory(context, sandbox.name()))
            .or_cannot("make a scratch file")?;
        sandbox.while_running(progress, |plan| {
            let env = vec![("HOME".into(), Secret::new(plan.home.guest.as_str()))];
            let packer = sandbox.runtime()?.spawn(plan, Command { env, ..Command::new(argv) })?;
            let packed =
                packer.capture(&mut pack, PACK_TIMEOUT).or_cannot("run git in the sandbox");
            packed.map_err(|failure| {
                failure.action("to apply the files without the commits, name the path `.`")
            })
        })?;
        self.review.import(context, pack, refs)
    }
}

impl Prepared<'_> {
    pub fn is_empty(&self) -> bool {
        self.changes.files.is_empty() && self.refs.is_empty()
    }

    /// Brings the commits, then the files.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn apply(&self, progress: &dyn Progress) -> Result<Applied> {
        let (now, later) = self.refs.split_at(self.refs.len().min(MAX_IMPORTED));
        let imported = if now.is_empty() {
            Vec::new()
        } else {
            self.selection.fetch_commits(now, progress)?
        };
        let files = apply::run(&self.selection.review, &self.changes.files);
        Ok(Applied { imported, refs_left: later.len(), files })
    }

    /// Warns of what only the sandbox still has, and lets the guest see the host's files again.
    pub fn finish(self) -> Result<()> {
        let context = self.selection.sandbox.context;
        for left in self.selection.review.untransferable(context)? {
            let notice =
                Notice::new(format!("the sandbox has {left}, which `apply` does not bring"));
            context.warn(
                notice.action(
                    "to keep them, push them from the sandbox before you discard its changes",
                ),
            );
        }
        self.selection.drop_copies(&[])
    }
}

fn relative_to(project: &Path, typed: &Path) -> Result<PathBuf> {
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
