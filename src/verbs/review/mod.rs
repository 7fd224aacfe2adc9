//! `brig apply` and `brig discard`.

mod diff;

use std::path::{Component, Path, PathBuf};

use brig_base::text::counted;
use brig_base::{Attempt, Context, Failure, Notice, Result};
use brig_plan::session::Session;
use brig_review::changes::Changes;
use brig_review::commits::{Imported, MAX_IMPORTED};
use brig_review::refs::Ref;
use brig_review::{Review, apply};
use brig_runtime::State;
use brig_state::record;

pub use self::diff::diff;
use crate::console::{self, Spinner};
use crate::grammar::Line;
use crate::runtimes::Choice;
use crate::{launch, target};

const PUSH_FIRST: &str = "to keep them, push them from the sandbox before you discard its changes";

struct Subject<'a> {
    session: Session,
    choice: Choice<'a>,
    review: Review,
    paths: Vec<PathBuf>,
}

impl<'a> Subject<'a> {
    fn of(context: &'a Context, line: &Line) -> Result<Subject<'a>> {
        let ((session, record, choice), typed) =
            (target::existing(context, line, &Default::default())?, line.operand(0));
        let review =
            brig_runtime::review::stored(context, &session.sandbox)?.ok_or_else(
                || match record {
                    Some(_) => Failure::general(format!(
                        "{typed} is not under review, so its edits are in the project already"
                    ))
                    .action(format!("start one with `brig run {typed} --review`")),
                    None => target::no_sandbox(typed),
                },
            )?;
        let paths = line.operands[1..]
            .iter()
            .map(|path| inside(&review.project, path.as_ref()))
            .collect::<Result<_>>()?;
        Ok(Subject { session, choice, review, paths })
    }

    /// Fails for a path that has none, which is most likely a slip.
    fn changes(&self, context: &Context) -> Result<Changes> {
        let changes = self.review.changes(context, &self.paths)?;
        let changed = || changes.files.iter().map(|change| &change.path).chain(&changes.ignored);
        match self.paths.iter().find(|named| !changed().any(|path| path.starts_with(named))) {
            Some(idle) if idle.file_name().is_some() => {
                Err(Failure::general(format!("nothing is pending at {}", idle.display()))
                    .note("paths are relative to the project"))
            }
            _ => Ok(changes),
        }
    }

    fn tidy(&self, discarded: &[PathBuf]) -> Result<()> {
        let (runtime, discards) = (self.choice.runtime()?, self.review.discards(discarded));
        match runtime.state(&self.session.sandbox)? {
            State::Running => runtime.tidy_layers(&self.session.sandbox, &discards),
            _ => self.review.tidy(&discards),
        }
    }

    /// None when paths are named, since a commit is not part of any one.
    fn new_refs(&self, context: &Context) -> Result<Vec<Ref>> {
        if self.paths.is_empty() { self.review.new_refs(context) } else { Ok(Vec::new()) }
    }

    /// The guest makes the pack, so a stopped one is started for that.
    fn fetch_commits(&self, context: &Context, refs: &[Ref]) -> Result<Vec<Imported>> {
        let (runtime, sandbox) = (self.choice.runtime()?, &self.session.sandbox);
        let command = self.review.pack_command(context, refs)?;
        let (before, spinner) = (runtime.state(sandbox)?, Spinner);
        let mut pack = tempfile::tempfile_in(record::directory(context, sandbox))
            .or_cannot("make a scratch file")?;
        let plan = launch::as_it_was(context, &self.session, runtime, &spinner)?;
        let made = runtime.capture(&plan, command, &mut pack);
        if before != State::Running {
            runtime.stop(sandbox)?;
        }
        made.map_err(|failure| {
            failure.action("to apply the files without the commits, name the path `.`")
        })?;
        self.review.import(context, pack, refs)
    }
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

pub fn apply(context: &Context, line: &Line) -> Result<u8> {
    let subject = Subject::of(context, line)?;
    let Subject { review, session, .. } = &subject;
    let _lock = launch::lock(context, &session.sandbox, &Spinner)?;
    let changes = subject.changes(context)?;
    let refs = subject.new_refs(context)?;
    apply::conflicts(
        changes
            .files
            .iter()
            .filter(|change| change.is_conflict)
            .map(|change| change.path.as_path()),
    )?;
    console::print(diff::summary(review, &changes, &refs)?)?;
    if !changes.files.is_empty() || !refs.is_empty() {
        console::require_consent(
            line,
            "applied",
            &format!("apply this to {}?", review.project.display()),
        )?;
        let (now, later) = refs.split_at(refs.len().min(MAX_IMPORTED));
        let imported =
            if now.is_empty() { Vec::new() } else { subject.fetch_commits(context, now)? };
        let applied = apply::run(review, &changes.files).and_then(|()| {
            console::print(format!("applied {}", counted(changes.files.len(), "file")))
        });
        // The refs stay even if the files failed.
        imported.iter().try_for_each(|imported| console::print(arrival(imported)))?;
        applied?;
        if let Some(branch) = imported.iter().find(|imported| imported.is_line_of_work()) {
            context
                .warn(how_to_merge(&branch.name, review.can_fast_forward(context, &branch.name)));
        }
        if !later.is_empty() {
            let text =
                format!("one `apply` brings {MAX_IMPORTED} refs, so {} are left", later.len());
            context.warn(Notice::new(text).action("apply again for the rest"));
        }
    }
    for stranded in review.stranded(context)? {
        context.warn(
            Notice::new(format!("the sandbox has {stranded}, which `apply` does not bring"))
                .action(PUSH_FIRST),
        );
    }
    subject.tidy(&[]).map(|()| 0)
}

fn arrival(imported @ Imported { source, name, .. }: &Imported) -> String {
    match (imported.is_line_of_work(), imported.is_branch) {
        (true, _) => format!("the sandbox's commits are on the branch {name}"),
        (_, true) => format!("the sandbox has a stash, which `git stash apply {name}` takes"),
        _ => format!("the sandbox's {source} is {name} here"),
    }
}

/// Each command is safe even if the user commits before they run it.
fn how_to_merge(branch: &str, can_fast_forward: bool) -> Notice {
    // The guest chose the name, and the user will paste it into a shell.
    let branch = shlex::try_quote(branch).unwrap_or_default();
    Notice::new("your own branch has not moved").action(match can_fast_forward {
        true => format!("to take these commits: git merge-base --is-ancestor HEAD {branch} && git reset {branch}"),
        false => format!("it has newer commits; to merge: git add -A && git stash && git merge {branch} && git stash pop"),
    })
}

pub fn discard(context: &Context, line: &Line) -> Result<u8> {
    let subject = Subject::of(context, line)?;
    let Subject { review, paths, session, choice } = &subject;
    let _lock = launch::lock(context, &session.sandbox, &Spinner)?;
    if !review.project.is_dir() && paths.is_empty() {
        choice.runtime()?.stop(&session.sandbox)?;
        review.delete()?;
        return console::print("discarded the changes to a project that is gone").map(|()| 0);
    }
    apply::clean_up(review)?;
    let before =
        subject.changes(context).map(|changes| changes.files.len() + changes.ignored.len());
    let before = if paths.is_empty() { before.unwrap_or(0) } else { before? };
    let everything = [PathBuf::new()];
    subject.tidy(if paths.is_empty() { &everything } else { paths })?;
    if !paths.is_empty() && !review.changes(context, &[])?.ignored.is_empty() {
        context.warn(
            Notice::new("the sandbox's ignored files stay, and may have been built from these")
                .action("discard them too, or build afresh"),
        );
    }
    match review.changes(context, paths)?.files.first() {
        Some(left) => Err(Failure::general(format!("{} is still changed", left.path.display()))
            .action("stop the sandbox, and discard again")),
        None => console::print(format!("discarded the changes to {}", counted(before, "file")))
            .map(|()| 0),
    }
}
