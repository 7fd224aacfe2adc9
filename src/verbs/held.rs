//! `brig attach` and `brig wait`.

use brig_base::{Context, Failure, Notice, Result};
use brig_runtime::exec::{Exit, Process};
use brig_sandbox::Sandbox;
use brig_sandbox::held::{self, DETACH_KEYS};
use brig_state::runs::Run;

use super::ending::Ending;
use super::network;
use super::runs::{self, Summary};
use crate::grammar::{Line, flags};
use crate::{attach, console, request};

pub fn attach(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let run = sandbox.find_run(runs::number(line)?, |run| run.is_alive)?;
    let reference = &sandbox.reference;
    let name = &run.start.name;
    let output = format!("brig logs --output {reference}");
    if !run.start.is_held {
        return Err(Failure::general(format!(
            "run {} is not held: it belongs to its own terminal",
            run.number
        )));
    } else if !run.is_alive {
        return Err(Failure::not_found(format!(
            "{name} has ended in {reference} ({})",
            Summary::of(&run).status()
        ))
        .action(format!(
            "`{output}` prints what it wrote, and `brig report {reference}` what it did"
        )));
    }
    let size = attach::full_terminal().ok_or_else(|| {
        Failure::usage("attach needs a terminal").action(format!("`{output} --follow` needs none"))
    })?;
    view(context, &sandbox, &run, held::attach(&run, size)?, true)
}

/// Shows a held command until it ends or the user detaches, and returns brig's exit code.
pub fn view(
    context: &Context,
    sandbox: &Sandbox,
    run: &Run,
    process: Process,
    asks_queued: bool,
) -> Result<u8> {
    if attach::view(context, sandbox, run, process, asks_queued)? != Exit::Detached {
        return conclude(context, sandbox, &run.reload()?, true);
    }
    let name = &run.start.name;
    let reference = &sandbox.reference;
    let notice = Notice::new(format!("detached; {name} goes on in {reference}"));
    context.warn(notice.action(how_to_return(sandbox, run)));
    sandbox.record.iter().for_each(|record| {
        network::name_unpublished(context, &sandbox.selection, record, reference)
    });
    Ok(0)
}

/// The hint that tells the user how to attach to a held command, or wait for it.
pub fn how_to_return(sandbox: &Sandbox, run: &Run) -> String {
    let reference = &sandbox.reference;
    let is_newest =
        sandbox.find_run(None, |run| run.is_alive).is_ok_and(|newest| newest.number == run.number);
    let which = if is_newest { String::new() } else { format!(" --run {}", run.number) };
    format!(
        "`brig attach {reference}{which}` shows it, {DETACH_KEYS} detaches, and `brig wait {reference}{which}` waits for it"
    )
}

pub fn wait(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let run = sandbox.find_run(runs::number(line)?, |_| true)?.wait()?;
    if line.has(&flags::JSON) {
        console::print_report("Wait", Summary::of(&run))?;
    }
    conclude(context, &sandbox, &run, false)
}

/// Prints for a held command that has ended what brig prints after an attached one, and returns brig's exit code.
fn conclude(context: &Context, sandbox: &Sandbox, run: &Run, may_ask: bool) -> Result<u8> {
    let reference = &sandbox.reference;
    let Some(end) = &run.end else {
        return Err(Failure::general(format!(
            "{} was interrupted, and has no exit status",
            run.start.name
        ))
        .note("the brig that ran it was killed, or this machine went down")
        .action(format!("`brig report {reference}` shows what it had done")));
    };
    end.warnings.iter().cloned().for_each(|notice| context.warn(notice));
    let plan = || {
        brig_sandbox::Resolved::from_record(context, &sandbox.session)
            .ok()
            .map(|resolved| resolved.plan)
    };
    let ending = Ending {
        exit: brig_sandbox::exit_of(end.outcome.clone()),
        ran_out_of_memory: end.ran_out_of_memory,
        sandbox,
        began: run.start.began,
        may_ask,
    };
    ending.report(context, || run.start.is_agent.then(plan)?)
}
