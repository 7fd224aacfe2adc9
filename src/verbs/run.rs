//! `brig run` and `brig sh`, and their retired relatives `create` and `exec`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use brig_base::json::{self, is_default};
use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::Kind;
use brig_image::source::Source;
use brig_plan::Plan;
use brig_plan::session::Session;
use brig_runtime::{Exec, Exit};
use serde::Serialize;

use super::{network, shell};
use crate::git_watch::GitWatch;
use crate::grammar::{Line, flags};
use crate::{console, launch, pending, target};

const NOT_FOUND: u8 = 127;

/// For the `Run` line of a refusal, which `main` prints.
static SANDBOX: OnceLock<String> = OnceLock::new();

#[derive(Default, Serialize)]
struct Outcome<'a> {
    #[serde(rename = "ref")]
    reference: &'a str,
    sandbox: &'a str,
    stage: &'static str,
    exit: u8,
    #[serde(skip_serializing_if = "is_default")]
    error: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    signal: Option<&'static str>,
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    if line.has(&flags::DETACH) {
        return create(context, line);
    }
    let session = named_session(context, line)?;
    let profile = session.profile();
    match profile.kind() {
        Kind::Shell => attach(context, line, &session, shell::command(context, &line.tail)?),
        Kind::Gui if !line.tail.is_empty() => {
            Err(Failure::usage(format!("{} has a window, and takes no arguments", profile.name)))
        }
        Kind::Gui => detach(context, line, &session, "gui"),
        Kind::Agent => {
            let mut argv: Vec<OsString> = profile.binary.iter().map(Into::into).collect();
            if let Some(name) = session.name.as_ref().filter(|_| profile.name == "claude-code") {
                argv.extend(["--name".into(), name.into()]);
            }
            argv.extend(line.tail.iter().cloned());
            attach(context, line, &session, Exec { argv, ..Exec::default() })
        }
    }
}

pub fn create(context: &Context, line: &Line) -> Result<u8> {
    if let Some(first) = line.tail.first() {
        context.warn(Notice::new(format!(
            "a detached run starts no agent, so the words from {first:?} on are not used"
        )));
    }
    detach(context, line, &named_session(context, line)?, "detached")
}

pub fn sh(context: &Context, line: &Line) -> Result<u8> {
    attach(context, line, &named_session(context, line)?, shell::command(context, &line.tail)?)
}

pub fn exec(context: &Context, line: &Line) -> Result<u8> {
    if line.tail.is_empty() {
        return Err(Failure::usage("exec needs a command")
            .action(format!("`brig sh {}` opens a shell", line.operand(0))));
    }
    attach(
        context,
        line,
        &named_session(context, line)?,
        Exec { argv: line.tail.clone(), ..Exec::default() },
    )
}

fn named_session(context: &Context, line: &Line) -> Result<Session> {
    target::session(context, line).inspect(|session| drop(SANDBOX.set(session.sandbox.clone())))
}

fn detach(context: &Context, line: &Line, session: &Session, stage: &'static str) -> Result<u8> {
    launch::detached(context, session, &target::request(line)?)?;
    match line.has(&flags::JSON) {
        true => report(line, Outcome { stage, ..Outcome::default() })?,
        false => console::print(&session.sandbox)?,
    }
    Ok(0)
}

fn attach(context: &Context, line: &Line, session: &Session, command: Exec) -> Result<u8> {
    let launch::Launched { target, exec: delivery } =
        launch::bring_up(context, session, &target::request(line)?)?;
    let is_agent =
        command.argv.first().and_then(|name| name.to_str()) == session.profile().binary.as_deref();
    let (runtime, started) = (target.choice.runtime()?, jiff::Timestamp::now());
    let watch = GitWatch::start(&target.plan);
    let exec = Exec {
        argv: command.argv,
        fallback: command.fallback,
        is_last: !line.has(&flags::JSON) && watch.is_none(),
        adds_to_stdout: line.has(&flags::JSON),
        ..delivery
    };
    launch::login::keep_fresh(&target.plan);
    let ended = runtime.exec(&target.plan, exec);
    launch::login::finish_renewing();
    watch.into_iter().for_each(|watch| watch.report(context));
    let ended = ended?;
    if io::stderr().is_terminal() {
        pending::remind(context, &target.plan);
    }
    network::name_refusals(context, runtime, &target.plan, started);
    let (exit, mid_line) = match ended {
        Exit::Ended { status, mid_line } => (status, mid_line),
        Exit::NotStarted { status: 1, cause } => return Err(Failure::general(cause)),
        Exit::NotStarted { status, cause } => {
            let notice = Notice::new(cause);
            console::error(&if is_agent && status == NOT_FOUND {
                how_to_install(notice, &target.plan)
            } else {
                notice
            });
            (status, false)
        }
    };
    if line.has(&flags::JSON) {
        console::write(if mid_line { b"\n" } else { b"" })?;
        report(
            line,
            Outcome { stage: "agent", exit, signal: signal_name(exit), ..Outcome::default() },
        )?;
    }
    Ok(exit)
}

fn how_to_install(notice: Notice, plan: &Plan) -> Notice {
    let inside =
        format!("install it in the sandbox, through `brig sh {}`", plan.record.reference());
    match plan.image.source {
        Source::Host => notice.action(format!("put it on this machine's PATH, or {inside}")),
        _ => notice.action(inside),
    }
}

/// Under `--json`, a refusal ends stdout with a `Run` line too.
pub fn report_refusal(line: &Line, failure: &Failure) {
    let runs = line.verb.is_some_and(|verb| verb.has_tail && verb.name != "plan");
    if runs && line.has(&flags::JSON) {
        let error = Some(failure.to_string());
        let _ = report(
            line,
            Outcome { stage: "brig", exit: failure.kind as u8, error, ..Outcome::default() },
        );
    }
}

fn report(line: &Line, outcome: Outcome<'_>) -> Result<()> {
    let outcome = Outcome {
        reference: line.operand(0),
        sandbox: SANDBOX.get().map_or("", String::as_str),
        ..outcome
    };
    console::write((json::compact(&console::report("Run", outcome)) + "\n").as_bytes()).map(drop)
}

fn signal_name(status: u8) -> Option<&'static str> {
    Some(match status.checked_sub(128)? {
        1 => "SIGHUP",
        2 => "SIGINT",
        3 => "SIGQUIT",
        4 => "SIGILL",
        6 => "SIGABRT",
        8 => "SIGFPE",
        9 => "SIGKILL",
        11 => "SIGSEGV",
        13 => "SIGPIPE",
        14 => "SIGALRM",
        15 => "SIGTERM",
        _ => return None,
    })
}
