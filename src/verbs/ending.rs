//! What brig says when a command has ended, and its own exit code.

use std::io::{self, IsTerminal};
use std::time::{Duration, SystemTime};

use brig_base::{Context, Failure, Notice, Result};
use brig_image::source::Source;
use brig_plan::Plan;
use brig_runtime::exec::Exit;
use brig_sandbox::{Sandbox, pending};
use jiff::Timestamp;

use super::review::protected;
use super::runs::TIMED_OUT;
use super::{dependencies, network};
use crate::console;

/// The exit status of a command that was not found, as in a shell.
pub const NOT_FOUND: u8 = 127;
const NAMED_LINKS: usize = 3;

/// A command that has ended, whether it was attached or held.
pub struct Ending<'a> {
    pub exit: Exit,
    pub ran_out_of_memory: bool,
    pub sandbox: &'a Sandbox,
    pub began: Timestamp,
    /// The command's terminal is free for brig to ask a question on.
    pub may_ask: bool,
}

impl Ending<'_> {
    /// Names what the command left pending and what it was refused, and returns its [`status`].
    pub fn report(
        self,
        context: &Context,
        agents_plan: impl FnOnce() -> Option<Plan>,
    ) -> Result<u8> {
        let sandbox = self.sandbox.name();
        let Sandbox { reference, record, selection, .. } = self.sandbox;
        if self.exit == Exit::Lost {
            let text = format!("the sandbox {sandbox} stopped while the command was running");
            return Err(Failure::general(text).action(format!(
                "`brig logs {reference}` shows why; the next command starts it again"
            )));
        }
        if self.ran_out_of_memory {
            let text = format!("{reference} ran out of memory, and its kernel killed a process");
            let action = format!("`brig stop {reference}`, then run it with a larger --mem");
            context.warn(Notice::new(text).action(action));
        }
        if let Some(record) = record {
            if io::stderr().is_terminal() {
                pending::remind(context, record);
            }
            let refused = selection.refused_since(sandbox, self.began);
            network::name_refusals(context, self.sandbox, &refused);
            network::name_unpublished(context, selection, record, reference);
            name_refused_links(
                context,
                reference,
                selection.refused_links_since(sandbox, self.began),
            );
            let began =
                SystemTime::UNIX_EPOCH + Duration::from_micros(self.began.as_microsecond() as u64);
            dependencies::tell(context, self.sandbox, began);
            protected::offer(context, self.sandbox, began, self.may_ask);
        }
        status(context, self.exit, agents_plan)
    }
}

/// Warns of the links that the guest was not allowed to open, since an agent seldom shows the error of `xdg-open`.
fn name_refused_links(context: &Context, reference: &str, refused: Vec<(String, String)>) {
    if !refused.is_empty() {
        let heading = Notice::new(format!("{reference} was refused these links:"));
        let named = refused.iter().take(NAMED_LINKS);
        context.warn(named.fold(heading, |notice, (link, why)| {
            notice.note(format!("{link:.100} ({why})").trim())
        }));
    }
}

/// Turns the way that a command ended into brig's exit code, and says why if it could not start. `agents_plan`
/// gives the plan if the command was the agent.
pub fn status(
    context: &Context,
    exit: Exit,
    agents_plan: impl FnOnce() -> Option<Plan>,
) -> Result<u8> {
    match exit {
        Exit::Status(NOT_FOUND) => {
            // The dynamic loader and `env` also exit with this status, when a library or an interpreter is missing.
            if let Some(plan) =
                agents_plan().filter(|plan| plan.has_host_agent && !plan.has_host_usr)
            {
                console::error(&how_to_install(Notice::new("the agent could not start"), &plan));
            }
            Ok(NOT_FOUND)
        }
        Exit::Status(status) => Ok(status),
        Exit::Lost | Exit::Detached => Err(Failure::general("the sandbox has stopped")),
        Exit::TimedOut => {
            context.warn(Notice::new("the command reached its --timeout"));
            Ok(TIMED_OUT)
        }
        Exit::NotStarted { status: 1, cause } => Err(Failure::general(cause)),
        Exit::NotStarted { status, cause } => {
            let plan = agents_plan().filter(|_| status == NOT_FOUND);
            console::error(&plan.iter().fold(Notice::new(cause), how_to_install));
            Ok(status)
        }
    }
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
