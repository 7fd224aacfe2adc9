//! Moves a removed sandbox aside for a week, and brings it back.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use brig_base::progress::Progress;
use brig_base::text::size;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_config::profile::Catalog;
use brig_home::GuestHome;
use brig_plan::session::Session;
use brig_state::project::Project;
use brig_state::record::{self, Discarded, Record};
use brig_state::removed::{self, RemovalKind, Removed};
use brig_state::{approval, checkpoint};
use brig_versions::directory;

use crate::checkpoint::copy::replace_tree;
use crate::sandbox::lock;
use crate::{pending, projects};

/// The room for all removed sandboxes together, unless `BRIG_REMOVED_LIMIT` says otherwise.
const DEFAULT_LIMIT: u64 = 20 << 30;

/// Whether the sandbox holds work that its user would miss. Any other sandbox is deleted at once.
pub fn is_worth_keeping(context: &Context, record: &Record) -> bool {
    record.project_root.is_some()
        || record.target.is_some()
        || record.is_fork
        || !guest_directories(context, record).is_empty()
        || checkpoint::list(context, &record.sandbox).map_or(true, |all| !all.is_empty())
        || pending::describe(context, &record.sandbox).is_some()
}

/// The sandbox's guest directories: those of its profile and configs, and those that its record remembers.
pub fn guest_directories(context: &Context, record: &Record) -> Vec<String> {
    let profile = Session::profile_of(context, &Catalog::load_quietly(context), record);
    // The remembered list is not merged with the others but added to them, since a remembered `none` leaves
    // their directories on the disk.
    let unflagged = Record { settings: Default::default(), ..record.clone() };
    let of_files =
        profile.and_then(|profile| brig_plan::layers::of_record(context, &profile, &unflagged));
    let of_files = of_files.into_iter().flat_map(|merged| merged.values.guest_dirs);
    of_files.chain(record.settings.guest_dirs.clone().unwrap_or_default()).collect()
}

/// Finds the login files that the sandbox's profile names, in `home` and in the home of each checkpoint.
/// Returns each as a home and a path in it.
pub fn logins(
    context: &Context,
    record: &Record,
    home: Option<&Path>,
) -> Result<Vec<(std::path::PathBuf, String)>> {
    let profile = Session::profile_of(context, &Catalog::load_quietly(context), record).ok();
    let saved = checkpoint::list(context, &record.sandbox)?
        .into_iter()
        .map(|saved| saved.directory.join(crate::checkpoint::HOME));
    let mut found = Vec::new();
    for home in home.map(Path::to_owned).into_iter().chain(saved).filter(|home| home.is_dir()) {
        let opened = GuestHome::open(&home)?;
        let names = std::collections::BTreeSet::from_iter(
            profile.iter().flat_map(|profile| profile.login_files()),
        );
        found.extend(
            names
                .into_iter()
                .filter(|name| opened.has(name))
                .map(|name| (home.clone(), name.clone())),
        );
    }
    Ok(found)
}

fn size_of(path: &Path) -> u64 {
    File::open(path).and_then(|top| directory::size(&top.into())).unwrap_or(0)
}

/// Counts the disk space that removed sandboxes take. None is deleted to make room for another before its week is over.
#[derive(Default)]
pub struct Room {
    /// The bytes in use. They are read once and then added to, since a dry run moves nothing.
    taken: Option<u64>,
}

impl Room {
    /// Counts the sandbox and its `home` against the limit, or fails if they do not fit.
    pub fn take(&mut self, context: &Context, record: &Record, home: Option<&Path>) -> Result<()> {
        let setting = context.var("BRIG_REMOVED_LIMIT").map(|text| brig_config::size::parse(&text));
        let limit = setting
            .transpose()
            .map_err(|cause| Failure::general(format!("BRIG_REMOVED_LIMIT: {cause}")))?
            .unwrap_or(DEFAULT_LIMIT);
        let own = size_of(&record::directory(context, &record.sandbox)) + home.map_or(0, size_of);
        let kept = |all: Vec<Removed>| {
            all.iter().filter(|removed| !removed.is_expired()).map(Removed::size).sum()
        };
        let taken = self.taken.map_or_else(|| Removed::all(context).map(kept), Ok)?;
        if taken + own > limit {
            let reference = record.reference();
            return Err(Failure::general(format!(
                "{reference} takes {}, and only {} is left for removed sandboxes",
                size(own),
                size(limit.saturating_sub(taken))
            ))
            .action(format!("delete it for good: brig rm --purge {reference}"))
            .action("or do that with one that `brig rm --undo` lists")
            .action(format!(
                "or make room: BRIG_REMOVED_LIMIT={}G brig rm {reference}",
                ((taken + own) >> 30) + 1
            )));
        }
        self.taken = Some(taken + own);
        Ok(())
    }
}

/// Renames a tree, or copies it to another file system. It can be run again if it is cut short.
fn move_tree(from: &Path, to: &Path) -> Result<()> {
    let moved = match to.symlink_metadata() {
        Ok(_) => Ok(()),
        Err(_) => files::optional(fs::rename(from, to)).map(drop),
    };
    if moved.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::CrossesDevices) {
        let draft = to.with_file_name(".moving");
        replace_tree(from, &draft, &|_| false)?;
        fs::rename(&draft, to).or_cannot(format_args!("write {}", to.display()))?;
    } else {
        moved.or_cannot(format_args!("move {}", from.display()))?;
    }
    files::remove_tree(from).or_cannot(format_args!("remove {}", from.display()))
}

/// Finishes the removal of a sandbox that is kept. Its directory has already been renamed to `path`.
pub fn finish(context: &Context, sandbox: &str, path: &Path, home: Option<&Path>) -> Result<()> {
    home.map_or(Ok(()), |home| move_tree(home, &path.join(removed::HOME)))?;
    move_tree(&approval::path(context, sandbox), &path.join(removed::APPROVAL))?;
    Removed::add(context, sandbox, path, size_of(path))
}

/// The removed sandboxes that the ref `typed` names, the oldest first.
pub fn find(context: &Context, typed: &str) -> Result<Vec<Removed>> {
    let catalog = Catalog::load_quietly(context);
    let projects = Project::all(context);
    let mut all = Removed::all(context)?;
    all.retain(|removed| !removed.is_expired());
    let Some(agent) = typed.strip_suffix("@.").or((typed == ".").then_some("")) else {
        let sandbox = Session::find(context, &catalog, typed, None)
            .map_or(typed.into(), |session| session.sandbox);
        all.retain(|Removed { record, .. }| {
            record.sandbox == sandbox || record.reference().to_string() == typed
        });
        return Ok(all);
    };
    let agent = (!agent.is_empty())
        .then(|| catalog.find(agent))
        .transpose()?
        .map(|agent| agent.profile.name);
    all.retain(|Removed { record, .. }| {
        agent.as_ref().is_none_or(|agent| {
            record.agent == *agent && record.project_root.is_some() && !record.is_fork
        })
    });
    let is_of = |removed: &Removed, directory: &Path| match &removed.record.project_id {
        Some(id) => Project::find(&projects, directory).is_some_and(|project| project.id == *id),
        None => removed.record.project_path().is_some_and(|path| path == directory),
    };
    let nearest = context
        .cwd
        .ancestors()
        .find(|directory| all.iter().any(|removed| is_of(removed, directory)));
    all.retain(|removed| nearest.is_some_and(|directory| is_of(removed, directory)));
    Ok(all)
}

/// Makes a removed sandbox a sandbox again. Fails if another has taken its directory or its home.
pub fn bring_back(
    context: &Context,
    Removed { record, directory, .. }: &Removed,
    progress: &dyn Progress,
) -> Result<()> {
    let sandbox = &record.sandbox;
    let held = lock(context, &record.sandbox, progress)?;
    let target = record::directory(context, sandbox);
    let home = record.made_home(context).filter(|_| directory.join(removed::HOME).exists());
    home.map_or(Ok(()), |home| Discarded::of(context, home).sweep(home))?;
    if let Some(taken) =
        [Some(&target), home].into_iter().flatten().find(|path| path.symlink_metadata().is_ok())
    {
        let failure = Failure::general(format!(
            "{} is in the way of {}",
            taken.display(),
            record.reference()
        ));
        return Err(failure.action("move that away, and try again"));
    }
    // If this command is killed, the next one takes this directory for an unfinished removal, and moves it
    // all aside again.
    let passing = RemovalKind::Kept.path(context, sandbox);
    files::make_private_directory(&context.dirs.sandboxes())?;
    fs::rename(directory, &passing).or_cannot(format_args!("move {}", directory.display()))?;
    // This fails, harmlessly, if the directory holds other removed sandboxes of the same name.
    let _ = fs::remove_dir(removed::directory_for(context, sandbox));
    if let Some(home) = home {
        files::make_private_directory(&context.dirs.homes())
            .and_then(|()| move_tree(&passing.join(removed::HOME), home))?;
    }
    if passing.join(removed::APPROVAL).exists() {
        let approval = approval::path(context, sandbox);
        approval.parent().map_or(Ok(()), files::make_private_directory)?;
        fs::rename(passing.join(removed::APPROVAL), &approval)
            .or_cannot(format_args!("write {}", approval.display()))?;
    }
    // A runtime other than `builtin` has deleted its own part of the sandbox. The record is then not
    // restored, since a record with no sandbox would end the session.
    let restored = if record.runtime == "builtin" {
        fs::rename(&passing, &target)
    } else {
        files::remove_tree(&passing)
    };
    restored.or_cannot(format_args!("write {}", target.display()))?;
    drop(held);
    projects::follow_rename_of(context, record).map(drop)
}
