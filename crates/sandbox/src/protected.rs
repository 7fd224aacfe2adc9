//! Protected files: what the file server must be told about them, and the changes that wait for `apply`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brig_base::paths::{follow, real_prefix};
use brig_base::text::counted;
use brig_base::{Context, Notice, Result, ResultExt, files};
use brig_config::size::HistoryLimit;
use brig_plan::Plan;
use brig_protect::branches::Tip;
use brig_protect::settings::Settings;
use brig_protect::{Kind, names};
use brig_review::Review;
use brig_review::branch_tips::BranchTips;
use brig_review::change::{self, Changes};
use brig_review::patch::{self, quoted};
use brig_runtime::Runtime;
use brig_state::project;
use brig_state::record::{self, Record};
use brig_versions::history::recorder::Instruction;

use crate::history;

const MAX_NAMED: usize = 10;
/// How long the changes of a sandbox that is gone are kept.
const KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

/// A sandbox's changes of protected files.
pub struct Pending {
    /// The sandbox's partial review, whose layer holds only protected files.
    pub review: Review,
    pub changes: Changes,
}

/// Writes what the file server needs before a boot or a command. The caller holds the sandbox's lock.
#[tracing::instrument(name = "protected files", level = "debug", skip_all)]
pub(crate) fn prepare(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
    review: &Review,
) -> Result<()> {
    let Some(project) = &plan.project else { return Ok(()) };
    let quiet = context.without_warnings();
    if review.is_protected_only {
        // The recorder is flushed first, so that files which the guest still has open count as changed too.
        history::instruct(runtime, &plan.sandbox, Instruction::Flush)
            .or_log("complete the history");
    }
    let (tips, (relative_hooks, files)) = std::thread::scope(|scope| {
        let reading = scope.spawn(|| files_of_host(&quiet, &project.host));
        let tips =
            review.is_protected_only.then(|| note_branches(context, &plan.record)).transpose();
        (tips, reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    // A failure is only a warning, since a full disk must not keep the user from their work. Without the
    // tips, more changes wait for `apply`.
    let tips = tips.map_err(|failure| context.warn(failure.notice)).unwrap_or_default();
    let written = review.write_settings(&Settings {
        host: project.host.clone(),
        guest: project.guest.clone().into(),
        project: [project.host.clone(), project.guest.clone().into()],
        git_directory: plan.git_directory.as_ref().map(|git| git.mount.guest.clone().into()),
        home: context.dirs.home.clone(),
        patterns: if plan.is_protection_off() {
            vec!["!*".into()]
        } else {
            plan.settings.protect.clone()
        },
        relative_hooks,
        files,
        shows_logins: plan.shows_git_logins(context),
        tips: tips.unwrap_or_default(),
    });
    match written {
        Err(failure) if review.has_settings() => context.warn(failure.notice),
        written => written?,
    }
    Ok(())
}

/// Returns the relative `core.hooksPath`s that the project's git reads, and the paths inside the project that
/// the user's git or shell runs or reads settings from.
fn files_of_host(context: &Context, project: &Path) -> (Vec<PathBuf>, Vec<(PathBuf, Kind)>) {
    let home = &context.dirs.home;
    let mut relative_hooks = Vec::new();
    let mut files =
        Vec::from_iter(names::in_home().map(|name| (home.join(name), Kind::ToolSetting)));
    let settings =
        brig_base::git::config(context, project, r"^(core\.hookspath|include(if\..*)?\.path)$");
    for setting in settings.or_log("read git's settings").unwrap_or_default() {
        let origin = project.join(&setting.file);
        let named = context.expand_home(&setting.value);
        match &*setting.key {
            "core.hookspath" if named.is_relative() => relative_hooks.push(named),
            "core.hookspath" => files.push((named, Kind::Hook)),
            _ => files.push((origin.with_file_name("").join(named), Kind::GitSetting)),
        }
    }
    // Links are followed here, since the file server cannot follow one that lies outside the project.
    let mut inside = Vec::new();
    for (path, kind) in files {
        let mut links = Vec::new();
        let real = follow(&path, &mut |link, _| links.push(link.to_owned()));
        links.extend(real);
        inside.extend(
            links
                .into_iter()
                .filter(|path| path.starts_with(project) && path != project)
                .map(|path| (path, kind)),
        );
    }
    (relative_hooks, inside)
}

/// Notes the tips of the project's branches, and whether a guest put them there.
fn note_branches(context: &Context, record: &Record) -> Result<Vec<Tip>> {
    let Some((id, path)) = record.project_id.as_ref().zip(record.project.as_ref()) else {
        return Ok(Vec::new());
    };
    BranchTips::update(context, &project::directory(context, id), path, |since| {
        has_no_guest_change(context, record, since)
    })
}

/// Whether it is certain that no guest has changed the record's project since the time `since`. A sandbox
/// that keeps no history may have.
fn has_no_guest_change(context: &Context, record: &Record, since: u64) -> Result<bool> {
    let is_unrecorded = |other: &Record| {
        other.project_id == record.project_id && other.settings.history == Some(HistoryLimit::Off)
    };
    let has_changed = history::of_record(context, record)?
        .map_or(Ok(true), |history| history.has_guest_change_since(since))?;
    let by_variable = context
        .value(&record.agent, "HISTORY")
        .is_some_and(|text| text.parse() == Ok(HistoryLimit::Off));
    Ok(!has_changed
        && !by_variable
        && !is_unrecorded(record)
        && !record::readable(context).iter().any(is_unrecorded))
}

/// Notes the guest's commits when a command has ended, so that the user's later commits can be told from them.
pub(crate) fn end_run(context: &Context, plan: &Plan) -> Result<()> {
    let Some(id) = plan.record.project_id.as_ref().filter(|_| plan.protects_files()) else {
        return Ok(());
    };
    let top = project::directory(context, id);
    let history = history::of_record(context, &plan.record)?;
    match BranchTips::load(&top)?.zip(history) {
        Some((last, history)) if history.has_guest_change_since(last.seen)? => {
            note_branches(context, &plan.record).map(drop)
        }
        _ => Ok(()),
    }
}

impl Pending {
    /// Reads the sandbox's pending changes of protected files. Returns `None` if there are none, or if the
    /// sandbox is under review, where every change is pending.
    pub fn of(context: &Context, sandbox: &str) -> Result<Option<Pending>> {
        let review = brig_runtime::review::stored_of_any_kind(context, sandbox)?;
        let Some(review) =
            review.filter(|review| review.is_protected_only && review.project.is_dir())
        else {
            return Ok(None);
        };
        let changes = review.changes(context, &[])?;
        Ok((!changes.files.is_empty()).then_some(Pending { review, changes }))
    }

    /// As [`Pending::of`], but a failure is only a warning, so that the verb can go on.
    pub fn or_warn(context: &Context, sandbox: &str) -> Option<Pending> {
        Pending::of(context, sandbox).map_err(|failure| context.warn(failure.notice)).ok()?
    }

    /// The notice that names the changed files, and says how to apply or discard them.
    pub fn notice(&self, reference: &str) -> Notice {
        let count = counted(self.changes.files.len(), "protected file");
        with_names(Notice::new(format!("the sandbox has changed {count}, in its own view only")), &self.changes)
            .action(format!("`brig diff {reference}` shows the changes, `brig apply {reference}` takes them, and `brig discard {reference}` drops them"))
    }

    /// A warning about the pending files that the guest has also committed. The host's git shows each of
    /// those as if the user had reverted it.
    pub fn committed_notice(&self, context: &Context) -> Option<Notice> {
        let names = change::names(self.review.committed(context, &self.changes).into_iter());
        let notice = Notice::new(
            "the sandbox has committed these, so until `brig apply`, `git status` here shows them as reverted",
        );
        (!names.is_empty()).then(|| names.iter().fold(notice, Notice::note))
    }
}

fn with_names(notice: Notice, changes: &Changes) -> Notice {
    let name = |change: &change::Change| {
        let kind =
            changes.protected.get(&change.path).map(|own| format!(", {}", own.kind.description()));
        format!("{} ({}{})", quoted("", &change.path), change.status(), kind.unwrap_or_default())
    };
    let more =
        changes.files.len().checked_sub(MAX_NAMED + 1).map(|more| format!("and {} more", more + 1));
    changes.files.iter().take(MAX_NAMED).map(name).chain(more).fold(notice, Notice::note)
}

/// The directory that keeps the protected changes of reviews that were deleted.
fn set_aside_directory(context: &Context) -> PathBuf {
    context.dirs.state.join("set-aside")
}

/// The changes of protected files in a review that is about to be deleted. Returns `None` if there are none,
/// or if the project is gone.
pub(crate) fn left_in(context: &Context, review: &Review) -> Option<Changes> {
    let changes = review
        .project
        .is_dir()
        .then(|| review.changes(context, &[]).or_log("list the sandbox's changes"))??;
    let changes = if review.is_protected_only { changes } else { changes.only_protected() };
    (!changes.files.is_empty()).then_some(changes)
}

/// Warns of the protected changes in a review that is about to be deleted, and keeps a copy of each. No guest
/// may be running on the review.
pub(crate) fn set_aside(context: &Context, sandbox: &str, review: &Review) {
    let Some(changes) = left_in(context, review) else { return };
    let top = set_aside_directory(context)
        .join(format!("{sandbox}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f")));
    let text = match files::make_private_directory(&top).and_then(|()| {
        write_copies(&top, &changes).or_cannot(format_args!("write {}", top.display()))
    }) {
        Ok(()) => format!(
            "these changes of protected files were never applied, and are kept for 30 days in {}",
            top.display()
        ),
        Err(failure) => format!(
            "these changes of protected files were never applied, and are lost: {}",
            failure.notice.text
        ),
    };
    context.warn(with_names(Notice::new(text), &changes).essential());
}

/// Writes a patch, and each file under a name that no tool looks for.
fn write_copies(top: &Path, changes: &Changes) -> std::io::Result<()> {
    let mut all = std::io::BufWriter::new(fs::File::create(top.join("changes.patch"))?);
    for (number, change) in changes.files.iter().enumerate() {
        let copy = format!("{}.copy", number + 1);
        if change.new.state().is_file() {
            change.new.write_to(&fs::File::create(top.join(&copy))?)?;
            writeln!(all, "# {copy} is {}", quoted("", &change.path))?;
        }
        for patch in patch::of(change)? {
            patch.header.iter().chain(&patch.hunks).try_for_each(|line| writeln!(all, "{line}"))?;
        }
    }
    all.flush()
}

/// Warns of the pending protected changes that go with a sandbox when it is moved aside.
pub(crate) fn name_removed(context: &Context, record: &Record) {
    let review = brig_runtime::review::stored_of_any_kind(context, &record.sandbox)
        .or_log("read the review")
        .flatten();
    if let Some(changes) = review.and_then(|review| left_in(context, &review)) {
        let notice = Notice::new(
            "these changes of protected files were never applied, and are set aside with the sandbox",
        );
        context.warn(with_names(notice, &changes).essential());
    }
}

/// Deletes the changes that were set aside, once they have expired.
pub(crate) fn sweep(context: &Context) {
    for entry in
        fs::read_dir(real_prefix(&set_aside_directory(context))).into_iter().flatten().flatten()
    {
        let age = entry.metadata().ok().and_then(|status| status.modified().ok()?.elapsed().ok());
        age.filter(|age| *age > KEPT)
            .map(|_| files::remove_tree(&entry.path()).or_log("delete old changes"));
    }
}
