//! `brig apply` and `brig discard`.

mod diff;

use std::path::{Component, Path, PathBuf};

use brig_plan::session::Session;
use brig_plan::text::counted;
use brig_plan::{Attempt, Context, Failure, Notice, Result, record};
use brig_review::{Changes, Review, apply};
use brig_runtime::State;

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
        let review = Review::load(context, &session.sandbox)?.ok_or_else(|| match record {
            Some(_) => Failure::general(format!(
                "{typed} is not under review, so its edits are in the project already"
            ))
            .action(format!("start one with `brig run {typed} --review`")),
            None => target::no_sandbox(typed),
        })?;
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

    /// The guest makes the bundle, so a stopped one is started for that.
    fn fetch_commits(&self, context: &Context, tips: &[String]) -> Result<Vec<String>> {
        let (runtime, sandbox, command) =
            (self.choice.runtime()?, &self.session.sandbox, self.review.bundle_command(context)?);
        let (before, spinner) = (runtime.state(sandbox)?, Spinner);
        let mut bundle = tempfile::tempfile_in(record::directory(context, sandbox))
            .or_cannot("make a scratch file")?;
        let plan = launch::as_it_was(context, &self.session, runtime, &spinner)?;
        let made = runtime.capture(&plan, command, &mut bundle);
        if before != State::Running {
            runtime.stop(sandbox)?;
        }
        made.map_err(|failure| {
            failure.action("to apply the files without the commits, name the path `.`")
        })?;
        // No part of a branch's name may end in `.lock` or hold two dots.
        let prefix = format!("brig/{}", sandbox.trim_start_matches("brig-").replace('.', "-"));
        self.review.import(context, bundle, tips, &prefix)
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
    let Subject { review, paths, session, .. } = &subject;
    let _lock = launch::lock(context, &session.sandbox, &Spinner)?;
    let changes = subject.changes(context)?;
    let tips = if paths.is_empty() { review.new_tips(context)? } else { Vec::new() };
    apply::conflicts(
        changes
            .files
            .iter()
            .filter(|change| change.is_conflict)
            .map(|change| change.path.as_path()),
    )?;
    console::print(diff::summary(review, &changes, &tips)?)?;
    if !changes.files.is_empty() || !tips.is_empty() {
        console::require_consent(
            line,
            "applied",
            &format!("apply this to {}?", review.project.display()),
        )?;
        let branches =
            if tips.is_empty() { Vec::new() } else { subject.fetch_commits(context, &tips)? };
        apply::run(review, &changes.files)?;
        console::print(format!("applied {}", counted(changes.files.len(), "file")))?;
        branches.iter().try_for_each(|branch| {
            console::print(format!("the sandbox's commits are on the branch {branch}"))
        })?;
        if let Some(branch) = branches.first() {
            context.warn(Notice::new("your own branch has not moved").action(format!(
                "if it has no newer commits, `git reset {branch}` takes these and keeps the files"
            )));
        }
    }
    if let Some(stranded) = review.stranded()? {
        context.warn(
            Notice::new(format!("the sandbox has {stranded}, which `apply` does not bring"))
                .action(PUSH_FIRST),
        );
    }
    subject.tidy(&[]).map(|()| 0)
}

pub fn discard(context: &Context, line: &Line) -> Result<u8> {
    let subject = Subject::of(context, line)?;
    let Subject { review, paths, session, choice } = &subject;
    let _lock = launch::lock(context, &session.sandbox, &Spinner)?;
    if !review.project.is_dir() && paths.is_empty() {
        choice.runtime()?.stop(&session.sandbox)?;
        Review::delete(context, &session.sandbox)?;
        return console::print("discarded the changes to a project that is gone").map(|()| 0);
    }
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
