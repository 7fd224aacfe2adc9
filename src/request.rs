//! Finds the session that a command line names, and turns the line's flags into a request.

use std::num::NonZeroUsize;
use std::path::Path;

use brig_base::failure::Kind;
use brig_base::{Context, Failure, Result};
use brig_config::duration;
use brig_config::profile::Catalog;
use brig_config::settings::Layer;
use brig_plan::request::{CommandOptions, Request};
use brig_plan::session::Session;
use brig_sandbox::undo::{ProjectHistory, Span, StepSelection};
use brig_sandbox::{Sandbox, projects};

use crate::grammar::{Flag, Line, flags};
use crate::target;

/// The session that the line's ref or target names.
pub fn session(context: &Context, line: &Line) -> Result<Session> {
    session_named(context, line, line.operand(0))
}

fn session_named(context: &Context, line: &Line, reference: &str) -> Result<Session> {
    if target::is_read_from_project(line) {
        let session = target::session(context, line)?;
        return projects::inherit_policies(context, &session).map(|()| session);
    }
    let takes_project =
        line.verb.and_then(|verb| verb.operand(1)).is_some_and(|operand| operand.name == "project");
    let project = line.operands.get(1).filter(|_| takes_project).map(Path::new);
    projects::find_session(
        context,
        &Catalog::load(context),
        reference,
        line.value(&flags::SESSION_NAME),
        project,
    )
}

/// The project's history, as seen from the line's ref. `sandbox` is the result of opening that ref, which may have
/// failed: a history outlives a removed sandbox.
pub fn history<'a>(
    context: &'a Context,
    line: &Line,
    sandbox: &'a Result<Sandbox>,
) -> Result<ProjectHistory<'a>> {
    let typed = line.operand(0);
    let nothing = |reference: &str| Failure::general(format!("{reference} has nothing to undo"));
    match sandbox {
        Ok(sandbox) => match sandbox.project_history()? {
            Some(history) => Ok(history),
            None => sandbox.check_exists().and_then(|()| {
                Err(nothing(typed).note("only a project on the builtin runtime has a history"))
            }),
        },
        // When `.` names no single session, it stands for the project's history. It does not if there are reviews,
        // since the user may mean what is pending in one, and must name its session.
        Err(failure) if [Kind::NotFound, Kind::Usage].contains(&failure.kind) && typed == "." => {
            let history = ProjectHistory::here(context)?.filter(|history| !history.has_reviews());
            history.ok_or_else(|| failure.clone())
        }
        Err(failure) if failure.kind == Kind::NotFound => {
            ProjectHistory::of_removed(context, typed, typed)?.ok_or_else(|| failure.clone())
        }
        Err(failure) => Err(failure.clone()),
    }
}

/// Which steps `--steps`, `--run` and `--mine` ask for.
pub fn wanted_steps(line: &Line) -> Result<StepSelection> {
    let count =
        line.value(&flags::STEPS).map(|text| text.parse().map(NonZeroUsize::get)).transpose();
    let span = match (
        count.map_err(|_| Failure::usage("--steps takes a positive whole number"))?,
        line.has(&flags::WHOLE_RUN),
    ) {
        (Some(_), true) => return Err(Failure::usage("--steps and --run cannot both be given")),
        (Some(count), false) => Span::Steps(count),
        (None, true) => Span::Run,
        (None, false) => Span::Last,
    };
    Ok(StepSelection { span, with_users: line.has(&flags::MINE) })
}

/// Opens the sandbox that the line's first operand names, without booting it.
pub fn sandbox(context: &Context, line: &Line, request: &Request) -> Result<Sandbox> {
    sandbox_named(context, line, line.operand(0), request)
}

/// As [`sandbox`], for a ref that is not simply the first operand, as in `brig cp`.
pub fn sandbox_named(
    context: &Context,
    line: &Line,
    reference: &str,
    request: &Request,
) -> Result<Sandbox> {
    let mut sandbox = Sandbox::open(context, session_named(context, line, reference)?, request)?;
    sandbox.reference = reference.into();
    Ok(sandbox)
}

/// Turns the line's flags and project into a [`Request`].
pub fn parse(line: &Line) -> Result<Request> {
    let no_project = line.has(&flags::NO_PROJECT);
    if let (true, Some(project)) = (no_project, line.operands.get(1)) {
        return Err(Failure::usage(format!(
            "--no-project and the project {project:?} cannot both be given"
        )));
    }
    Ok(Request {
        project: line.operands.get(1).map(Into::into),
        no_project,
        home: line.value(&flags::HOME).map(Into::into),
        recorded_home: false,
        settings: Layer::of_flags(&|flag| line.values(flag).map(Into::into).collect())?,
        recorded: Layer::default(),
        purpose: None,
        git_remotes: line.values(&flags::GIT_REMOTE).map(Into::into).collect(),
        env: line.values(&flags::ENV).map(variable).collect::<Result<_>>()?,
        env_files: line.values(&flags::ENV_FILE).map(Into::into).collect(),
        command: CommandOptions {
            background: line.has(&flags::BACKGROUND),
            timeout: parsed(line, &flags::TIMEOUT, duration::parse)?,
            remove: line.has(&flags::REMOVE),
            recreates: line.has(&flags::RECREATE),
            ..CommandOptions::default()
        },
    })
}

/// The flag's value as `parse` reads it, if the flag was given. A bad value is a usage error.
pub fn parsed<T>(
    line: &Line,
    flag: &Flag,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    line.value(flag)
        .map(parse)
        .transpose()
        .map_err(|cause| Failure::usage(format!("{}: {cause}", flag.name)))
}

fn variable(text: &str) -> Result<(String, Option<String>)> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    if name.is_empty() || name.contains(char::is_whitespace) {
        // The message does not quote the argument, since that may hold a secret value.
        return Err(Failure::usage("--env takes NAME or NAME=VALUE, with no space in the name"));
    }
    Ok((name.into(), value.map(Into::into)))
}
