//! Removes a sandbox, its record, and the guest home that brig made for it. One that holds work is
//! only moved aside.

mod keep;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_home::GuestHome;
use brig_runtime::{Runtime, State};
use brig_state::record::{self, Discarded, Record};
use brig_state::removed::{self, RemovalKind, Removed};
use brig_state::{approval, checkpoint, exposure, go_records};

use self::keep::Room;
pub use self::keep::find as find_removed;
use crate::inventory::Inventory;
use crate::resolve::Resolved;
use crate::runtimes::RuntimeSelection;
use crate::sandbox::{Sandbox, lock};
use crate::{attached, history, pending, protected};

/// What a removal has just done, or in a dry run would do.
pub enum Step<'a> {
    /// The sandbox of this name was removed.
    Removed(&'a str),
    /// The sandbox was moved aside, together with its guest `home` if brig made that.
    MovedAside {
        record: &'a Record,
        home: Option<&'a Path>,
    },
    DeletedCheckpoint {
        sandbox: &'a str,
        name: &'a str,
    },
    DeletedGuestDirectory {
        sandbox: &'a str,
        path: &'a str,
    },
    /// This login file was deleted from a home that is moved aside.
    DeletedLogin(&'a Path),
    /// A sandbox that was moved aside earlier was deleted for good.
    DeletedRemoved(&'a Removed),
    DeletedHome(&'a Path),
    /// The guest home stays. `holds` is a project or a named home inside it, if that is the reason.
    LeftHome {
        home: &'a Path,
        holds: Option<&'a Path>,
    },
    /// The project stays, as it always does.
    LeftProject(&'a Path),
}

/// The options of a removal, and where it reports what it does.
pub struct Removal<'a> {
    pub is_dry_run: bool,
    /// Whether to delete every sandbox for good, instead of moving aside those that hold work.
    pub purges: bool,
    pub progress: &'a dyn Progress,
    /// Is called with each thing that the removal does.
    pub on_step: &'a dyn Fn(Step<'_>) -> Result<()>,
}

/// The directory of a sandbox that `--rm` has made. It is held open, so that a later sandbox of the same name
/// can be told from it.
pub(crate) struct Temporary(File, PathBuf);

impl Temporary {
    pub fn of(context: &Context, sandbox: &str) -> Result<Temporary> {
        let path = record::directory(context, sandbox);
        Ok(Temporary(File::open(&path).or_cannot(format_args!("open {}", path.display()))?, path))
    }

    /// Whether the directory at the sandbox's path is still the one that was made.
    fn is_there(&self) -> bool {
        matches!((self.0.metadata(), self.1.metadata()), (Ok(made), Ok(now)) if made.ino() == now.ino())
    }
}

/// Refuses `--rm` where it would delete what this run did not make.
pub(crate) fn check_new(resolved: &Resolved, context: &Context) -> Result<()> {
    let plan = &resolved.plan;
    let reference = resolved.plan.record.reference();
    let made_home = plan.record.made_home(context);
    made_home.iter().try_for_each(|home| Discarded::of(context, home).sweep(home))?;
    let exists = resolved.record.is_some()
        || resolved.selection.runtime()?.state(&plan.sandbox)? != State::Absent;
    let what = match made_home.filter(|home| home.exists()) {
        _ if exists => reference.to_string(),
        Some(home) => format!("the guest home {}", home.display()),
        None => return Ok(()),
    };
    Err(Failure::general(format!("{what} exists, and --rm removes only what its own run makes"))
        .action(match plan.target {
            Some(_) => "drop --rm, or name a new session with --session".into(),
            None => {
                format!("drop --rm, or use a new label: brig run --rm {}@<label>", reference.agent)
            }
        }))
}

impl Sandbox {
    /// Removes the sandbox. Refuses while its review has changes pending.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn remove(&self, removal: &Removal<'_>) -> Result<()> {
        let take_lock = || lock(&self.context, self.name(), removal.progress);
        let _lock = (!removal.is_dry_run).then(take_lock).transpose()?;
        self.remove_locked(removal)
    }

    /// Deletes whatever there is of the sandbox for good, even if changes are pending.
    pub fn remove_regardless(&self, progress: &dyn Progress) -> Result<()> {
        let _lock = lock(&self.context, self.name(), progress)?;
        let removal = Removal::silent_purge(progress);
        removal.run(
            &self.context,
            self.runtime()?,
            self.name(),
            self.record.as_ref(),
            &mut Room::default(),
        )
    }

    /// Does what `--rm` asks, or warns of why the sandbox stays.
    pub(crate) fn remove_temporary(&self, temporary: &Temporary, progress: &dyn Progress) {
        match lock(&self.context, self.name(), progress) {
            Ok(_lock) if temporary.is_there() => self.remove_unused(progress),
            Ok(_) => {}
            Err(failure) => self.context.warn(failure.notice),
        }
    }

    /// Stops and deletes the sandbox, or warns of why it stays, such as an attached command. The caller holds
    /// the sandbox's lock.
    pub(crate) fn remove_unused(&self, progress: &dyn Progress) {
        let remove = || {
            if attached::is_any(&self.context, self.name()) {
                return Err(Failure::general("another command runs in it"));
            }
            self.runtime()?.stop(self.name())?;
            self.remove_locked(&Removal::silent_purge(progress))
        };
        if let Err(Failure { mut notice, .. }) = remove() {
            notice.text = format!("--rm leaves the sandbox: {}", notice.text);
            self.context.warn(
                notice.action(format!("later, run `brig rm {}`", self.reference)).essential(),
            );
        }
    }

    fn remove_locked(&self, removal: &Removal<'_>) -> Result<()> {
        let context = &self.context;
        let runtime = self.runtime()?;
        let sandbox = self.name();
        let is_dry_run = removal.is_dry_run;
        // The record is read again, since a command that held the lock may have changed it.
        (!is_dry_run).then(|| finish(context, sandbox)).transpose()?;
        let record = self.session.record(context).unwrap_or_else(|_| self.record.clone());
        let check = || pending::check_none(context, sandbox, &self.reference);
        check()?;
        if runtime.state(sandbox)? != State::Absent {
            // Pending changes are checked again once the guest has stopped and cannot add any.
            (!is_dry_run).then(|| runtime.stop(sandbox).and_then(|()| check())).transpose()?;
            return removal.run(context, runtime, sandbox, record.as_ref(), &mut Room::default());
        }
        let failure = Failure::not_found(format!("no sandbox for {}", self.reference));
        let Some(record) = record else {
            return Err(failure.action("`brig ls` lists the sandboxes"));
        };
        if !is_dry_run {
            forget(context, runtime, sandbox, Some(&record))?;
        }
        let forgot = if is_dry_run { "would forget" } else { "forgot" };
        let failure = failure.note(format!("{forgot} the session {}", self.session.reference()));
        Err(match deletable_home(context, &record).filter(|home| home.exists()) {
            Some(home) => failure.note(format!(
                "its guest home {} stays until the next run, which deletes it",
                home.display()
            )),
            None => failure,
        })
    }
}

impl Inventory {
    /// Removes every sandbox, pending changes and all. Returns what failed, the listing included.
    pub fn remove_all(&self, context: &Context, removal: &Removal<'_>) -> Vec<Failure> {
        let mut failures = self.failures.clone();
        let mut room = Room::default();
        for entry in &self.entries {
            let removed = entry.selection.iter().try_for_each(|selection| {
                let take_lock = || lock(context, &entry.sandbox, removal.progress);
                let _lock = (!removal.is_dry_run).then(take_lock).transpose()?;
                let newest =
                    Record::load(context, &entry.sandbox).ok().flatten().or(entry.record.clone());
                removal.run(
                    context,
                    selection.runtime()?,
                    &entry.sandbox,
                    newest.as_ref(),
                    &mut room,
                )
            });
            failures.extend(removed.err().filter(|failure| !failures.contains(failure)));
        }
        if !removal.is_dry_run {
            self.forget_missing(context);
            let purge = || removal.delete_removed(&Removed::all(context)?);
            failures.extend(removal.purges.then(purge).and_then(Result::err));
            failures.extend(
                self.answered
                    .iter()
                    .filter_map(|selection| selection.runtime().ok()?.prune().err()),
            );
        }
        failures
    }

    /// Ends the session of each sandbox that was removed behind brig's back.
    pub fn forget_missing(&self, context: &Context) {
        for entry in &self.missing {
            let runtime = entry.selection.as_ref().and_then(|selection| selection.runtime().ok());
            let sandbox = &entry.sandbox;
            if let Some(runtime) = runtime.filter(|runtime| runtime.was_removed(sandbox))
                && let Some(_lock) = record::try_lock(context, sandbox)
                && runtime.was_removed(sandbox)
                && runtime.state(sandbox) == Ok(State::Absent)
                && let Err(failure) = forget(context, runtime, sandbox, entry.record.as_ref())
            {
                context.warn(failure.notice);
            }
        }
    }
}

impl<'a> Removal<'a> {
    /// A removal that deletes for good, and reports none of its steps.
    pub fn silent_purge(progress: &'a dyn Progress) -> Removal<'a> {
        Removal { is_dry_run: false, purges: true, progress, on_step: &|_| Ok(()) }
    }

    fn run(
        &self,
        context: &Context,
        runtime: &dyn Runtime,
        sandbox: &str,
        record: Option<&Record>,
        room: &mut Room,
    ) -> Result<()> {
        let kept = record.filter(|record| {
            !self.purges
                && record::path(context, sandbox).exists()
                && keep::is_worth_keeping(context, record)
        });
        match kept {
            Some(record) => self.move_aside(context, runtime, record, Some(room))?,
            None => self.delete(context, runtime, sandbox, record)?,
        }
        let Some(record) = record else { return Ok(()) };
        if let Some(home) = record.made_home(context)
            && let Some(inside) = record.mount_inside(context, home)
        {
            (self.on_step)(Step::LeftHome { home, holds: Some(&inside) })?;
        }
        if record.home.is_absolute() && record.made_home(context) != Some(&record.home) {
            (self.on_step)(Step::LeftHome { home: &record.home, holds: None })?;
        }
        record.project.iter().try_for_each(|project| (self.on_step)(Step::LeftProject(project)))
    }

    fn delete(
        &self,
        context: &Context,
        runtime: &dyn Runtime,
        sandbox: &str,
        record: Option<&Record>,
    ) -> Result<()> {
        let checkpoints = checkpoint::list(context, sandbox).unwrap_or_default();
        let directories =
            record.map(|record| keep::guest_directories(context, record)).unwrap_or_default();
        let home = record.and_then(|record| deletable_home(context, record));
        if !self.is_dry_run {
            self.progress.stage(&format!("removing {sandbox}"));
            runtime.stop(sandbox)?;
            let review = brig_runtime::review::stored_of_any_kind(context, sandbox)
                .or_log("read the review");
            review
                .flatten()
                .iter()
                .for_each(|review| protected::set_aside(context, sandbox, review));
            begin(context, runtime, sandbox, record, RemovalKind::Deleted)?;
            home.map_or(Ok(()), |home| Discarded::of(context, home).mark())
                .or_log("mark the guest home for deletion");
        }
        (self.on_step)(Step::Removed(sandbox))?;
        checkpoints.iter().try_for_each(|saved| {
            (self.on_step)(Step::DeletedCheckpoint { sandbox, name: &saved.name })
        })?;
        directories
            .iter()
            .try_for_each(|path| (self.on_step)(Step::DeletedGuestDirectory { sandbox, path }))?;
        if !self.is_dry_run {
            home.inspect(|home| {
                self.progress.stage(&format!("deleting the guest home {}", home.display()))
            });
            finish(context, sandbox)?;
            // A session of the Go brig's has no directory here, from which `finish` would know its home.
            home.map_or(Ok(()), |home| Discarded::of(context, home).sweep(home))?;
        }
        home.map_or(Ok(()), |home| (self.on_step)(Step::DeletedHome(home)))
    }

    fn move_aside(
        &self,
        context: &Context,
        runtime: &dyn Runtime,
        record: &Record,
        room: Option<&mut Room>,
    ) -> Result<()> {
        let sandbox = &record.sandbox;
        let home = deletable_home(context, record).map(PathBuf::as_path);
        (!self.is_dry_run).then(|| runtime.stop(sandbox)).transpose()?;
        room.map_or(Ok(()), |room| room.take(context, record, home))?;
        protected::name_removed(context, record);
        let logins = keep::logins(context, record, home)?;
        if !self.is_dry_run {
            self.progress.stage(&format!("removing {sandbox}"));
            let hint = format!(
                "`brig rm --purge {}` deletes it for good, and needs no room",
                record.reference()
            );
            files::make_private_directory(&removed::directory_for(context, sandbox))
                .map_err(|failure| failure.action(hint))?;
            logins.iter().try_for_each(|(home, name)| GuestHome::open(home)?.remove(name))?;
            begin(context, runtime, sandbox, Some(record), RemovalKind::Kept)?;
            finish(context, sandbox)?;
        }
        (self.on_step)(Step::Removed(sandbox))?;
        (self.on_step)(Step::MovedAside { record, home })?;
        logins
            .iter()
            .try_for_each(|(home, name)| (self.on_step)(Step::DeletedLogin(&home.join(name))))
    }

    /// Deletes sandboxes that were moved aside.
    pub fn delete_removed(&self, all: &[Removed]) -> Result<()> {
        all.iter().try_for_each(|removed| {
            (!self.is_dry_run).then(|| removed.delete()).transpose()?;
            (self.on_step)(Step::DeletedRemoved(removed))
        })
    }

    /// Brings back the sandbox that the ref `typed` named when it was last removed. If another sandbox has
    /// taken its name, that one is moved aside.
    pub fn take_back(&self, context: &Context, typed: &str) -> Result<Removed> {
        let removed = keep::find(context, typed)?.pop().ok_or_else(|| {
            Failure::not_found(format!("no removed sandbox is kept for {typed}"))
                .action("`brig rm --undo` lists those that are")
        })?;
        let sandbox = &removed.record.sandbox;
        let reference = removed.record.reference();
        let held = lock(context, sandbox, self.progress)?;
        if let Some(present) = Record::load(context, sandbox)? {
            if attached::is_any(context, sandbox) {
                let failure = Failure::general(format!(
                    "another sandbox has the name {reference}, and is in use"
                ));
                return Err(failure.action(format!("first run `brig stop {reference}`")));
            }
            let selection = RuntimeSelection::make(context, None, Some(&present))?;
            // The limit on room is not applied here, so that it cannot keep the wanted sandbox from coming back.
            self.move_aside(context, selection.runtime()?, &present, None)?;
        }
        drop(held);
        (!self.is_dry_run)
            .then(|| keep::bring_back(context, &removed, self.progress))
            .transpose()?;
        Ok(removed)
    }
}

/// Begins a removal: stops the sandbox, and renames its directory so that it is not listed. [`finish`] does the rest.
fn begin(
    context: &Context,
    runtime: &dyn Runtime,
    sandbox: &str,
    record: Option<&Record>,
    fate: RemovalKind,
) -> Result<()> {
    // The runtime is told to stop even a sandbox that is gone, since its network may still be there.
    runtime.stop(sandbox)?;
    let is_in_directory = runtime.checkpoints().is_some();
    (!is_in_directory).then(|| runtime.remove(sandbox)).transpose()?;
    if let Some(record) = record {
        history::migrate(context, runtime, record).or_log("keep the sandbox's history");
    }
    exposure::end(context, sandbox, record);
    go_records::forget(context, sandbox)?;
    let directory = record::directory(context, sandbox);
    files::optional(fs::rename(&directory, fate.path(context, sandbox)))
        .or_cannot(format_args!("remove {}", directory.display()))?;
    (fate == RemovalKind::Deleted).then(|| approval::forget(context, sandbox)).transpose()?;
    is_in_directory.then(|| runtime.remove(sandbox)).transpose().map(drop)
}

/// Ends a removal that has begun, if there is one. The caller holds the sandbox's lock.
pub(crate) fn finish(context: &Context, sandbox: &str) -> Result<()> {
    for (fate, path) in RemovalKind::ALL
        .map(|fate| (fate, fate.path(context, sandbox)))
        .into_iter()
        .filter(|(_, path)| path.exists())
    {
        let record = Record::load_in(&path).ok().flatten();
        let home = record.as_ref().and_then(|record| deletable_home(context, record));
        if fate == RemovalKind::Kept {
            keep::finish(context, sandbox, &path, home.map(PathBuf::as_path))?;
            continue;
        }
        approval::forget(context, sandbox)?;
        // The home goes first, since only the record names it. If some of it stays, the next run tries again.
        if let Some(home) = home
            && files::remove_tree(home).is_err()
        {
            Discarded::of(context, home).mark()?;
        }
        files::remove_tree(&path).or_cannot(format_args!("remove {}", path.display()))?;
    }
    Ok(())
}

/// Ends the session of a sandbox that its runtime no longer has. The home is marked for the next run to
/// delete. That is done last, so that the home is kept if any other part fails.
fn forget(
    context: &Context,
    runtime: &dyn Runtime,
    sandbox: &str,
    record: Option<&Record>,
) -> Result<()> {
    runtime.stop(sandbox)?;
    runtime.remove(sandbox)?;
    exposure::end(context, sandbox, record);
    go_records::forget(context, sandbox)?;
    approval::forget(context, sandbox)?;
    record::forget(context, sandbox)?;
    record
        .and_then(|record| deletable_home(context, record))
        .map_or(Ok(()), |home| Discarded::of(context, home).mark())
}

/// The guest home, if brig made it and no project or named home lies inside it.
fn deletable_home<'a>(context: &Context, record: &'a Record) -> Option<&'a PathBuf> {
    record.made_home(context).filter(|home| record.mount_inside(context, home).is_none())
}
