//! `brig run` and `brig sh`, and their retired relatives `create` and `exec`.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use brig_base::json::{self, is_default};
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_config::profile::Kind;
use brig_image::source::Source;
use brig_plan::Plan;
use brig_plan::session::Session;
use brig_runtime::exec::{Command, Exit};
use brig_sandbox::{GitWatch, Running, pending};
use serde::Serialize;

use super::{network, shell};
use crate::attach::{self, Afterwards};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::{envelope, request};

const NOT_FOUND: u8 = 127;

/// The sandbox's name, kept for the `Run` line of a refusal, which `main` prints.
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
        Kind::Shell => run_shell(context, line, &session),
        Kind::Gui if !line.tail.is_empty() => {
            Err(Failure::usage(format!("{} has a window, and takes no arguments", profile.name)))
        }
        Kind::Gui => detach(context, line, &session, "gui"),
        Kind::Agent => {
            let running = start(context, line, &session)?;
            run_attached(context, line, &running, running.agent_command(&line.tail))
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
    run_shell(context, line, &named_session(context, line)?)
}

pub fn exec(context: &Context, line: &Line) -> Result<u8> {
    if line.tail.is_empty() {
        return Err(Failure::usage("exec needs a command")
            .action(format!("`brig sh {}` opens a shell", line.operand(0))));
    }
    let running = start(context, line, &named_session(context, line)?)?;
    run_attached(context, line, &running, Command::new(&line.tail))
}

fn named_session(context: &Context, line: &Line) -> Result<Session> {
    let session = request::session(context, line)?;
    SANDBOX.get_or_init(|| session.sandbox.clone());
    Ok(session)
}

fn start<'a>(context: &'a Context, line: &Line, session: &Session) -> Result<Running<'a>> {
    let spinner = Spinner;
    brig_sandbox::start(context, session, &request::parse(line)?, &spinner, &|plan, credentials| {
        spinner.detail(&envelope::render(plan, credentials));
    })
}

fn run_shell(context: &Context, line: &Line, session: &Session) -> Result<u8> {
    let command = shell::command(context, &line.tail)?;
    run_attached(context, line, &start(context, line, session)?, command)
}

fn detach(context: &Context, line: &Line, session: &Session, stage: &'static str) -> Result<u8> {
    start(context, line, session)?;
    match line.has(&flags::JSON) {
        true => report(line, Outcome { stage, ..Outcome::default() })?,
        false => console::print(&session.sandbox)?,
    }
    Ok(0)
}

fn run_attached(
    context: &Context,
    line: &Line,
    running: &Running<'_>,
    command: Command,
) -> Result<u8> {
    let (plan, started) = (&running.plan, jiff::Timestamp::now());
    let is_agent =
        command.argv.first().and_then(|name| name.to_str()) == plan.profile.binary.as_deref();
    let watch = GitWatch::start(plan);
    let afterwards = match (line.has(&flags::JSON), &watch) {
        (true, _) => Afterwards::Report,
        (false, Some(_)) => Afterwards::Warn,
        (false, None) => Afterwards::Nothing,
    };
    let refresher = running.keep_logins_fresh();
    let ended = attach::run(context, running, command, afterwards);
    drop(refresher);
    running.finish_command();
    watch.into_iter().for_each(|watch| watch.report(context));
    let ended = ended?;
    if io::stderr().is_terminal() {
        pending::remind(context, plan);
    }
    network::name_refusals(context, plan, &running.refused_since(started));
    let exit = match ended.exit {
        Exit::Status(status) => {
            // The loader's and `env`'s status, when a library or an interpreter is missing.
            if is_agent && status == NOT_FOUND && plan.has_host_agent && !plan.has_host_usr {
                console::error(&how_to_install(Notice::new("the agent could not start"), plan));
            }
            status
        }
        Exit::Lost => return Err(Failure::general("the sandbox has stopped")),
        Exit::NotStarted { status: 1, cause } => return Err(Failure::general(cause)),
        Exit::NotStarted { status, cause } => {
            let notice = Notice::new(cause);
            console::error(&if is_agent && status == NOT_FOUND {
                how_to_install(notice, plan)
            } else {
                notice
            });
            status
        }
    };
    if line.has(&flags::JSON) {
        console::write(if ended.is_mid_line { b"\n" } else { b"" })?;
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
        _ if plan.has_host_agent
            && !plan.has_host_usr
            && !plan.agent_mounts.programs.is_empty() =>
        {
            notice
                .note(format!(
                    "it is this machine's, and {} lacks something that it needs",
                    plan.image.reference
                ))
                .action(format!("use --image host, or {inside}"))
        }
        _ => notice.action(inside).action(format!(
            "or put it on this machine's PATH, and run `brig stop {}`",
            plan.record.reference()
        )),
    }
}

/// Under `--json`, a refusal ends stdout with a `Run` line too.
pub fn report_refusal(line: &Line, failure: &Failure) {
    let runs = line.verb.is_some_and(|verb| verb.has_tail && verb.name != "plan");
    if runs && line.has(&flags::JSON) {
        let error = Some(failure.to_string());
        report(
            line,
            Outcome { stage: "brig", exit: failure.kind as u8, error, ..Outcome::default() },
        )
        .or_log("report the refusal");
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
