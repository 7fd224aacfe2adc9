//! The session that a run line names, and what the line asks of it.

use std::num::NonZeroUsize;
use std::path::Path;

use brig_base::failure::Kind;
use brig_base::{Context, Failure, Result};
use brig_config::posture::Posture;
use brig_config::profile::Catalog;
use brig_config::{duration, port};
use brig_plan::request::{CommandOptions, Request};
use brig_plan::session::Session;
use brig_sandbox::undo::{ProjectHistory, Span, Wanted};
use brig_sandbox::{Sandbox, projects};

use crate::grammar::{Flag, Line, flags};
use crate::target;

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

/// The history that the line's ref sees. Its sandbox may have been removed.
pub fn history<'a>(
    context: &'a Context,
    line: &Line,
    sandbox: &'a Result<Sandbox<'a>>,
) -> Result<ProjectHistory<'a>> {
    let (typed, nothing) = (line.operand(0), |reference: &str| {
        Failure::general(format!("{reference} has nothing to undo"))
    });
    match sandbox {
        Ok(sandbox) => match sandbox.project_history()? {
            Some(history) => Ok(history),
            None => sandbox.check_exists().and_then(|()| {
                Err(nothing(typed).note("only a project on the builtin runtime has a history"))
            }),
        },
        // With several sessions, the user who means what is pending in one must name that.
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
pub fn wanted_steps(line: &Line) -> Result<Wanted> {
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
    Ok(Wanted { span, with_users: line.has(&flags::MINE) })
}

/// The sandbox of a verb that boots nothing.
pub fn sandbox<'a>(context: &'a Context, line: &Line, request: &Request) -> Result<Sandbox<'a>> {
    sandbox_named(context, line, line.operand(0), request)
}

pub fn sandbox_named<'a>(
    context: &'a Context,
    line: &Line,
    reference: &str,
    request: &Request,
) -> Result<Sandbox<'a>> {
    let mut sandbox = Sandbox::open(context, session_named(context, line, reference)?, request)?;
    sandbox.reference = reference.into();
    Ok(sandbox)
}

pub fn parse(line: &Line) -> Result<Request> {
    let no_project = line.has(&flags::NO_PROJECT);
    if let (true, Some(project)) = (no_project, line.operands.get(1)) {
        return Err(Failure::usage(format!(
            "--no-project and the project {project:?} cannot both be given"
        )));
    }
    either(line, &flags::SNAPSHOT, &flags::NO_REVIEW)?;
    let publish = line.values(&flags::PUBLISH).map(str::parse).collect::<Result<_, _>>();
    Ok(Request {
        project: line.operands.get(1).map(Into::into),
        no_project,
        image: line.value(&flags::IMAGE).map(Into::into),
        home: line.value(&flags::HOME).map(Into::into),
        recorded_home: false,
        mem: positive(line, &flags::MEM)?,
        cpus: positive(line, &flags::CPUS)?,
        skills: line.has(&flags::SKILLS),
        network: posture(line)?,
        publish: publish.map_err(Failure::usage)?,
        host_ports: host_ports(line)?,
        proxy_secrets: either(line, &flags::PROXY_SECRETS, &flags::NO_PROXY_SECRETS)?,
        git_scope: either(line, &flags::GIT_SCOPE, &flags::NO_GIT_SCOPE)?.or(either(
            line,
            &flags::GIT_REMOTE,
            &flags::NO_GIT_SCOPE,
        )?),
        git_remotes: line.values(&flags::GIT_REMOTE).map(Into::into).collect(),
        browser: either(line, &flags::BROWSER, &flags::NO_BROWSER)?,
        sign: either(line, &flags::SIGN, &flags::NO_SIGN)?,
        clipboard: either(line, &flags::CLIPBOARD, &flags::NO_CLIPBOARD)?,
        auto_publish: either(line, &flags::AUTO_PUBLISH, &flags::NO_AUTO_PUBLISH)?,
        review: either(line, &flags::REVIEW, &flags::NO_REVIEW)?,
        snapshot: either(line, &flags::SNAPSHOT, &flags::NO_SNAPSHOT)?,
        docker: either(line, &flags::DOCKER, &flags::NO_DOCKER)?,
        same_path: either(line, &flags::SAME_PATH, &flags::NO_SAME_PATH)?,
        host_tools: either(line, &flags::HOST_TOOLS, &flags::NO_HOST_TOOLS)?,
        host_config: either(line, &flags::HOST_CONFIG, &flags::NO_HOST_CONFIG)?,
        guest_dirs: list(line, &flags::GUEST_DIR)?,
        env: line.values(&flags::ENV).map(variable).collect::<Result<_>>()?,
        hide: list(line, &flags::HIDE)?,
        protect: list(line, &flags::PROTECT)?,
        live_dirs: list(line, &flags::LIVE_DIR)?,
        mounts: list(line, &flags::MOUNT)?,
        idle_stop: parsed(line, &flags::IDLE_STOP, str::parse)?,
        history: parsed(line, &flags::HISTORY, str::parse)?,
        command: CommandOptions {
            background: line.has(&flags::BACKGROUND),
            timeout: parsed(line, &flags::TIMEOUT, duration::parse)?,
            remove: line.has(&flags::REMOVE),
            recreates: line.has(&flags::RECREATE),
            ..CommandOptions::default()
        },
    })
}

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
        // The word is not repeated, since it may be a value.
        return Err(Failure::usage("--env takes NAME or NAME=VALUE, with no space in the name"));
    }
    Ok((name.into(), value.map(Into::into)))
}

fn positive(line: &Line, flag: &Flag) -> Result<Option<u32>> {
    let parse = |text: &str| {
        text.parse().ok().filter(|number| *number > 0).ok_or_else(|| {
            Failure::general(format!("{} takes a positive whole number, not {text:?}", flag.name))
                .action("if the flag is the agent's, put it after --")
        })
    };
    line.value(flag).map(parse).transpose()
}

fn posture(line: &Line) -> Result<Option<Posture>> {
    match parsed(line, &flags::NETWORK, str::parse)? {
        named if !line.has(&flags::OFFLINE) => Ok(named),
        None | Some(Posture::Offline) => Ok(Some(Posture::Offline)),
        Some(other) => {
            Err(Failure::usage(format!("--offline and --network {other} cannot both be given")))
        }
    }
}

fn either(line: &Line, on: &Flag, off: &Flag) -> Result<Option<bool>> {
    match (line.has(on), line.has(off)) {
        (true, true) => {
            Err(Failure::usage(format!("{} and {} cannot both be given", on.name, off.name)))
        }
        (is_on, is_off) => Ok((is_on || is_off).then_some(is_on)),
    }
}

/// The values of a list flag: nothing if it is absent, and an empty list for `none`.
fn list(line: &Line, flag: &Flag) -> Result<Option<Vec<String>>> {
    let words: Vec<String> = line.values(flag).map(Into::into).collect();
    match (words.iter().any(|word| word.eq_ignore_ascii_case("none")), words.len()) {
        (_, 0) => Ok(None),
        (true, 1) => Ok(Some(Vec::new())),
        (true, _) => {
            Err(Failure::usage(format!("{} none cannot go with another value", flag.name)))
        }
        (false, _) => Ok(Some(words)),
    }
}

fn host_ports(line: &Line) -> Result<Option<Vec<u16>>> {
    let parse =
        |words: Vec<String>| words.iter().map(|word| port::number(word)).collect::<Result<_, _>>();
    list(line, &flags::HOST_PORT)?
        .map(parse)
        .transpose()
        .map_err(|cause| Failure::usage(format!("--host-port: {cause}")))
}
