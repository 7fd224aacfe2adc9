//! Running a session's agent: returning to one that is held, offering to log in first, and choosing
//! whether the sandbox holds the command.

use std::ffi::OsString;

use brig_base::progress::Progress;
use brig_base::{Context, Result};
use brig_plan::Plan;
use brig_plan::request::{CommandOptions, Request};
use brig_plan::session::Session;
use brig_runtime::exec::{Command, Process, WindowSize};
use brig_state::runs::Run;

use crate::credentials::Credentials;
use crate::held::{self, BACKGROUND_SIZE};
use crate::running::Running;
use crate::sandbox::Sandbox;
use crate::{login, start};

/// What the library needs of the program that the user sits at.
pub struct Frontend<'a> {
    /// Shows the stages of the start, and puts questions to the user.
    pub progress: &'a dyn Progress,
    /// The size of the terminal that the command would have, if there is one.
    pub terminal: Option<WindowSize>,
    /// Is called with the plan once nothing in it is refused, and before anything is changed.
    pub on_plan: &'a dyn Fn(&Plan, &Credentials),
    /// Runs the agent's login command, if the user accepts the offer to log in first.
    pub run_login: login::RunLogin<'a>,
}

/// A command that has been started, or that the caller is to start.
pub enum Launched {
    /// The sandbox holds the command, and the caller is attached to its terminal.
    Held { sandbox: Sandbox, run: Run, process: Process },
    /// The sandbox holds the command, with nobody attached.
    InBackground { sandbox: Sandbox, run: Run },
    /// The command has not started, and will end with the caller. The caller runs it with [`Running::exec`]
    /// and then calls [`Running::leave`].
    Direct { running: Box<Running>, command: Command },
    /// The agent was to run in the background, but the guest does not have its program.
    NotInstalled { plan: Box<Plan>, command: Command },
}

/// Starts the sandbox and its agent, or attaches to the agent that the sandbox already holds. With no
/// `arguments`, a target's agent gets the arguments that the target lists.
pub fn launch(
    context: &Context,
    session: &Session,
    request: &Request,
    arguments: Option<&[OsString]>,
    frontend: &Frontend<'_>,
) -> Result<Launched> {
    let is_bare = arguments.is_none()
        && request.env.is_empty()
        && request.command == CommandOptions::default();
    let has_one_agent = session.project.is_some() || session.target.is_some();
    let held_agent = || -> Result<Option<(Run, WindowSize)>> {
        let Some(size) = frontend.terminal.filter(|_| is_bare && has_one_agent) else {
            return Ok(None);
        };
        let held = Run::held_now(context, &session.sandbox)?;
        Ok(held.into_iter().rfind(|run| run.start.is_agent).map(|run| (run, size)))
    };
    let return_to = |sandbox: Sandbox, (run, size): (Run, WindowSize)| {
        held::attach(&run, size).map(|process| Launched::Held { sandbox, run, process })
    };
    // If the request changes no setting, attach at once, so that no question or failed check keeps the user
    // from their running agent.
    if (Request { project: None, ..request.clone() }) == Request::default()
        && let Some(held) = held_agent()?
    {
        return return_to(Sandbox::open(context, session.clone(), request)?, held);
    }
    login::offer(context, session, request, frontend.progress, frontend.run_login)?;
    let with_services = Request {
        command: CommandOptions { needs_services: true, ..request.command },
        ..request.clone()
    };
    let running = start(context, session, &with_services, frontend.progress, frontend.on_plan)?;
    if let Some(held) = held_agent()? {
        return return_to(running.into_sandbox(), held);
    }
    let command = running.agent_command(&arguments_or_default(session, arguments));
    if let Some(size) =
        frontend.terminal.filter(|_| running.holds_its_agent() && !request.command.background)
    {
        match running.hold(command.clone(), size) {
            Ok((run, process)) => {
                return Ok(Launched::Held { sandbox: running.into_sandbox(), run, process });
            }
            Err(failure) => context.warn(failure.notice.note("so it ends with this terminal")),
        }
    }
    running.launch_command(command, frontend.terminal, frontend.progress)
}

/// Returns the arguments that were typed or, if there are none, those that the session's target lists.
pub fn arguments_or_default(session: &Session, typed: Option<&[OsString]>) -> Vec<OsString> {
    let of_target = session.target.iter().flat_map(|own| &own.target.spec.args);
    typed.map_or_else(|| of_target.map(Into::into).collect(), Vec::from)
}

impl Sandbox {
    /// Calls [`launch`] for this sandbox's session.
    pub fn launch_agent(
        &self,
        request: &Request,
        arguments: Option<&[OsString]>,
        frontend: &Frontend<'_>,
    ) -> Result<Launched> {
        launch(&self.context.refreshed(), &self.session, request, arguments, frontend)
    }
}

impl Running {
    /// Has the sandbox hold `command` if the request asked for the background. Otherwise the command is
    /// returned for the caller to run.
    pub fn launch_command(
        self,
        command: Command,
        terminal: Option<WindowSize>,
        progress: &dyn Progress,
    ) -> Result<Launched> {
        if !self.plan.command.background {
            return Ok(Launched::Direct { running: Box::new(self), command });
        }
        let hold = || match self.is_agent(&command) && !self.has_agent()? {
            true => Ok(None),
            false => self
                .hold_in_background(command.clone(), terminal.unwrap_or(BACKGROUND_SIZE))
                .map(Some),
        };
        match hold() {
            Ok(Some(run)) => Ok(Launched::InBackground { sandbox: self.into_sandbox(), run }),
            not_held => {
                let plan = Box::new(self.plan.clone());
                self.leave(progress);
                not_held.map(|_| Launched::NotInstalled { plan, command })
            }
        }
    }
}
