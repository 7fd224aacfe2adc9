//! `brig run` and `brig sh`, and their retired relatives `create` and `exec`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use brig_base::json::{self, is_default};
use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_config::profile::Kind;
use brig_plan::session::Session;
use brig_runtime::exec::{Command, Exit};
use brig_sandbox::agent::{self, Frontend, Launched};
use brig_sandbox::credentials::Credentials;
use brig_sandbox::{Plan, Running, Sandbox, shell};
use brig_state::runs::Run;
use serde::Serialize;

use super::ending::{self, Ending};
use super::{approval, held, login};
use crate::attach::{self, Afterwards};
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::{envelope, request};

/// The sandbox's name, for the `Run` line. It is kept here because `main` prints that line after a refusal.
static SANDBOX: OnceLock<String> = OnceLock::new();

/// The data of the `Run` line, the JSON report that ends stdout under `--json`.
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
    /// The number of a run in the background.
    #[serde(skip_serializing_if = "is_default")]
    run: Option<u64>,
}

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    if line.has(&flags::DETACH) {
        return create(context, line);
    }
    let session = named_session(context, line, true)?;
    let profile = session.profile();
    let arguments = agent::arguments_or_default(&session, typed_words(line));
    match profile.kind() {
        Kind::Shell => run_shell(context, line, &session, &arguments, true),
        Kind::Gui if !arguments.is_empty() => {
            Err(Failure::usage(format!("{} has a window, and takes no arguments", profile.name)))
        }
        Kind::Gui => detach(context, line, &session, "gui"),
        Kind::Agent => run_agent(context, line, &session),
    }
}

/// The words for the agent, unless none were typed. A bare `--` counts as an empty list.
fn typed_words(line: &Line) -> Option<&[OsString]> {
    (!line.tail.is_empty() || line.flags_ended).then_some(&line.tail)
}

fn run_agent(context: &Context, line: &Line, session: &Session) -> Result<u8> {
    let frontend = Frontend {
        progress: &Spinner,
        terminal: attach::full_terminal(),
        on_plan: &show_plan,
        run_login: &login::run_login,
    };
    follow(
        context,
        line,
        agent::launch(context, session, &request::parse(line)?, typed_words(line), &frontend)?,
    )
}

fn show_plan(plan: &Plan, credentials: &Credentials) {
    Spinner.detail(&envelope::render(plan, credentials));
}

/// `brig run -d`, and the retired `brig create`: starts the sandbox, and runs no agent.
pub fn create(context: &Context, line: &Line) -> Result<u8> {
    if let Some(first) = line.tail.first() {
        context.warn(Notice::new(format!(
            "a detached run starts no agent, so the words from {first:?} on are not used"
        )));
    }
    detach(context, line, &named_session(context, line, false)?, "detached")
}

pub fn sh(context: &Context, line: &Line) -> Result<u8> {
    run_shell(context, line, &named_session(context, line, false)?, &line.tail, false)
}

pub fn exec(context: &Context, line: &Line) -> Result<u8> {
    if line.tail.is_empty() {
        return Err(Failure::usage("exec needs a command")
            .action(format!("`brig sh {}` opens a shell", line.operand(0))));
    }
    let running = start(context, line, &named_session(context, line, false)?, false)?;
    run_command(context, line, running, Command::new(&line.tail))
}

/// The session that the line names. For a target, it first gets the user's approval.
fn named_session(context: &Context, line: &Line, runs_agent: bool) -> Result<Session> {
    let session = request::session(context, line)?;
    SANDBOX.get_or_init(|| session.sandbox.clone());
    if line.is_of_target {
        approval::require(context, line, &session, runs_agent)?;
    }
    Ok(session)
}

fn start(
    context: &Context,
    line: &Line,
    session: &Session,
    needs_services: bool,
) -> Result<Running> {
    let mut request = request::parse(line)?;
    request.command.needs_services = needs_services;
    brig_sandbox::start(context, session, &request, &Spinner, &show_plan)
}

fn run_shell(
    context: &Context,
    line: &Line,
    session: &Session,
    words: &[OsString],
    needs_services: bool,
) -> Result<u8> {
    let command = shell::command(context, words)?;
    run_command(context, line, start(context, line, session, needs_services)?, command)
}

fn detach(context: &Context, line: &Line, session: &Session, stage: &'static str) -> Result<u8> {
    if let Some(flag) = flags::OF_COMMAND.iter().find(|flag| line.has(flag)) {
        return Err(Failure::usage(format!(
            "{} is for a command, and this run starts none",
            flag.name
        ))
        .action("to start the agent and return at once, use --background and not -d"));
    }
    start(context, line, session, true)?;
    match line.has(&flags::JSON) {
        true => report(line, Outcome { stage, ..Outcome::default() })?,
        false => console::print(&session.sandbox)?,
    }
    Ok(0)
}

fn run_command(context: &Context, line: &Line, running: Running, command: Command) -> Result<u8> {
    follow(context, line, running.launch_command(command, attach::full_terminal(), &Spinner)?)
}

/// Shows the user a command that has been launched, and returns brig's exit code.
fn follow(context: &Context, line: &Line, launched: Launched) -> Result<u8> {
    // The caller's spinner may still be alive, and would draw over the command.
    drop(Spinner);
    match launched {
        Launched::Held { sandbox, run, process } => {
            conclude(line, held::view(context, &sandbox, &run, process, false)?, false)
        }
        Launched::InBackground { sandbox, run } => {
            tell_of_background(context, line, &sandbox, &run)
        }
        Launched::Direct { running, command } => {
            let ended = attach_and_report(context, &running, command, line.has(&flags::JSON));
            let exit = ended.and_then(|(exit, is_mid_line)| conclude(line, exit, is_mid_line));
            running.leave(&Spinner);
            exit
        }
        Launched::NotInstalled { plan, command } => {
            let cause = format!("{}: command not found in the sandbox", command.argv[0].display());
            let exit = Exit::NotStarted { status: ending::NOT_FOUND, cause };
            conclude(line, ending::status(context, exit, || Some(*plan))?, false)
        }
    }
}

fn tell_of_background(context: &Context, line: &Line, sandbox: &Sandbox, run: &Run) -> Result<u8> {
    if !io::stdin().is_terminal()
        && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|waiting| waiting > 0)
    {
        context.warn(
            Notice::new("a command in the background does not get brig's stdin")
                .action("put that input in a file of the project"),
        );
    }
    if line.has(&flags::JSON) {
        report(line, Outcome { stage: "background", run: Some(run.number), ..Outcome::default() })?;
        return Ok(0);
    } else if io::stderr().is_terminal() {
        let notice = Notice::new(format!("{} runs in the background", run.start.name));
        context.warn(notice.action(held::how_to_return(sandbox, run)));
    }
    console::print(&sandbox.reference).map(|()| 0)
}

/// Runs the command on this process's streams, and then prints brig's closing warnings. Returns brig's exit code,
/// and whether stdout ends in the middle of a line.
pub fn attach_and_report(
    context: &Context,
    running: &Running,
    command: Command,
    is_json: bool,
) -> Result<(u8, bool)> {
    // The spinner of a login's start is still alive here, and would draw over the command.
    drop(Spinner);
    let plan = &running.plan;
    let started = jiff::Timestamp::now();
    let is_agent = running.is_agent(&command);
    let watch = running.watch();
    let afterwards = match (is_json, watch.may_warn() || plan.command.remove) {
        (true, _) => Afterwards::Report,
        (false, true) => Afterwards::Warn,
        (false, false) => Afterwards::Nothing,
    };
    let ended = attach::run(context, running, command, afterwards);
    running.finish_command(watch);
    let ended = ended?;
    let ending = Ending {
        exit: ended.exit,
        ran_out_of_memory: ended.ran_out_of_memory,
        sandbox: &running.sandbox()?,
        began: started,
        may_ask: !is_json && attach::full_terminal().is_some(),
    };
    let exit = ending.report(context, || is_agent.then(|| plan.clone()))?;
    Ok((exit, ended.is_mid_line))
}

/// Under `--json`, ends stdout with the `Run` line.
fn conclude(line: &Line, exit: u8, is_mid_line: bool) -> Result<u8> {
    if line.has(&flags::JSON) {
        console::write(if is_mid_line { b"\n" } else { b"" })?;
        report(
            line,
            Outcome { stage: "agent", exit, signal: signal_name(exit), ..Outcome::default() },
        )?;
    }
    Ok(exit)
}

/// Prints the `Run` line for a run that brig has refused, so that under `--json` stdout ends with one even then.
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
    // The status holds a Linux guest's signal number. On macOS, only the signals with the same number there are named.
    let is_portable =
        |number: &u8| cfg!(target_os = "linux") || ![7, 10, 12].contains(number) && *number < 16;
    signal_hook::low_level::signal_name(status.checked_sub(128).filter(is_portable)?.into())
}
