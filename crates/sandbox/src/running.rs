//! A sandbox that has been started, and the commands in it.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Result, ResultExt};
use brig_plan::Plan;
use brig_plan::session::Session;
use brig_runtime::exec::{Command, Process};
use brig_runtime::handover::Handover;
use brig_secrets::Vault;
use brig_state::record;
use brig_state::runs::{Run, RunWriter, Start};
use jiff::Timestamp;
use rustix::io::FdFlags;

use crate::credentials::{Refresher, login};
use crate::git_watch::GitWatch;
use crate::history::RefWatch;
use crate::recording::Recorded;
use crate::remove::Temporary;
use crate::resolve::{Resolved, recorded_request};
use crate::runtimes::RuntimeSelection;
use crate::sandbox::Sandbox;
use crate::{attached, history, housekeeping, protected};

/// A started sandbox, with the credentials that its commands get. While this value lives, another command
/// asks before it restarts the sandbox.
pub struct Running {
    pub(crate) context: Context,
    pub(crate) session: Session,
    pub selection: RuntimeSelection,
    /// The variables that every command gets, credentials among them.
    pub(crate) env: Vec<(String, Secret)>,
    /// The names of the credentials whose real values the guest has.
    pub(crate) exposed: Vec<String>,
    /// What a held command's log must not show.
    pub(crate) masks: Vec<Secret>,
    pub plan: Plan,
    /// Tells other commands that a restart would cut this one off.
    pub(crate) attached: File,
    /// Tells a command that starts beside this one that it is part of the same run.
    pub(crate) _in_run: Option<File>,
    pub(crate) can_hold: bool,
    /// The sandbox's directory, if `--rm` asks for its removal afterwards.
    pub(crate) temporary: Option<Temporary>,
}

/// The work that goes on beside a command: its logins are kept fresh, `.git` is watched, and commits that
/// lose their ref are saved.
pub struct Watch {
    git: Option<GitWatch>,
    refresher: Option<Refresher>,
    refs: Option<RefWatch>,
}

impl Watch {
    /// Whether `.git` is being watched, so that there may be a warning when the command has ended.
    pub fn may_warn(&self) -> bool {
        self.git.is_some()
    }
}

impl Running {
    /// Joins a running sandbox without starting it. A holder uses this to take over from a command that is
    /// still attached.
    pub(crate) fn rejoin(context: &Context, session: Session, remove: bool) -> Result<Running> {
        let Resolved { plan, selection, .. } = Resolved::from_record(context, &session)?;
        let attached = attached::join(context, &plan.sandbox)?;
        let temporary = remove.then(|| Temporary::of(context, &plan.sandbox)).transpose()?;
        let (env, exposed, masks) = Default::default();
        Ok(Running {
            context: context.clone(),
            session,
            selection,
            env,
            exposed,
            masks,
            _in_run: Some(attached::join_run(context, &plan.sandbox)?),
            plan,
            attached,
            can_hold: false,
            temporary,
        })
    }

    /// The context in which the sandbox was started.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The command that starts the profile's agent with `arguments`.
    pub fn agent_command(&self, arguments: &[OsString]) -> Command {
        let profile = &self.plan.profile;
        let naming = profile.session_flag.iter().zip(&self.plan.record.session);
        let words = profile.binary.iter().chain(naming.flat_map(|(flag, name)| [flag, name]));
        Command::new(words.map(OsString::from).chain(arguments.iter().cloned()))
    }

    /// Whether `command` starts the profile's agent.
    pub fn is_agent(&self, command: &Command) -> bool {
        command.title.is_none()
            && command.argv.first().and_then(|name| name.to_str())
                == self.plan.profile.binary.as_deref()
    }

    /// Whether the guest has the agent's program. The answer is yes where the runtime cannot tell.
    pub fn has_agent(&self) -> Result<bool> {
        match self.selection.runtime()?.images().zip(self.plan.profile.binary.as_ref()) {
            Some((images, name)) => images.has_program(&self.plan, name),
            None => Ok(true),
        }
    }

    /// Starts a command in the plan's directory, and returns its streams.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn exec(&self, command: Command) -> Result<Process> {
        // A full disk must not keep the user from the command that would make room.
        let recorded =
            self.record_start(&command, false).map_err(|failure| self.context.warn(failure.notice));
        let (run, record) = recorded.ok().unzip();
        match self.selection.runtime()?.spawn(&self.plan, self.complete(command)) {
            Ok(Process { input, events }) => Ok(Process {
                input,
                events: Box::new(Recorded { events, record, ran_out_of_memory: false }),
            }),
            Err(failure) => {
                run.into_iter().for_each(Run::delete);
                Err(failure)
            }
        }
    }

    /// Begins the record of a run of `command`, and returns it with the writer that keeps it locked.
    pub(crate) fn record_start(
        &self,
        command: &Command,
        is_held: bool,
    ) -> Result<(Run, RunWriter)> {
        let program = command.argv.first().and_then(|program| Path::new(program).file_name());
        let name = command
            .title
            .as_deref()
            .map_or(program.unwrap_or_default().to_string_lossy(), Into::into);
        let start = Start {
            began: Timestamp::now(),
            name: name.into_owned(),
            is_agent: self.is_agent(command),
            is_held,
            plan: self.plan.digest.clone(),
            credentials: self.exposed.clone(),
        };
        Run::begin(&self.context, &self.plan.sandbox, &start)
    }

    /// The host program that runs `command` on the caller's own streams, if the runtime is such a program.
    pub fn handover(&self, command: &Command, on_terminal: bool) -> Result<Option<Handover>> {
        // That program may replace this process, so the lock that marks it as attached must survive `exec`.
        rustix::io::fcntl_setfd(&self.attached, FdFlags::empty()).or_cannot("stay attached")?;
        self.selection
            .runtime()?
            .handover(&self.plan, &self.complete(command.clone()), on_terminal)
            .transpose()
    }

    /// Adds the sandbox's variables, and the run's time limit.
    pub(crate) fn complete(&self, command: Command) -> Command {
        let timeout = command.timeout.or(self.plan.command.timeout);
        Command { env: [self.env.clone(), command.env].concat(), timeout, ..command }
    }

    /// Starts the work that goes on beside a command. Call this before the command, and
    /// [`Running::finish_command`] after it.
    pub fn watch(&self) -> Watch {
        Watch {
            git: GitWatch::start(&self.plan),
            refresher: Refresher::start(&self.context, &self.plan),
            refs: RefWatch::start(&self.context, &self.plan),
        }
    }

    /// Ends `watch` when a command has ended, completes the project's history or review, and warns of
    /// whatever went wrong with those or with the login.
    pub fn finish_command(&self, watch: Watch) {
        drop(watch.refresher);
        let context = &self.context;
        let sandbox = &self.plan.sandbox;
        login::warn(context, &Vault::new(context), &self.plan);
        let finish = || match brig_runtime::review::stored(context, sandbox)? {
            Some(review) => {
                record::try_lock(context, sandbox).map_or(Ok(()), |_lock| review.keep_objects())
            }
            None => history::end_run(context, self.selection.runtime()?, &self.plan)
                .and_then(|()| protected::end_run(context, &self.plan)),
        };
        finish().unwrap_or_else(|failure| context.warn(failure.notice));
        watch.refs.into_iter().for_each(RefWatch::finish);
        housekeeping::sweep(context);
        watch.git.into_iter().for_each(|git| git.report(context));
    }

    /// Returns a handle of the sandbox, for a verb that works on it while this value stays attached.
    pub fn sandbox(&self) -> Result<Sandbox> {
        let request = recorded_request(self.plan.record.clone());
        let sandbox = Sandbox::open(&self.context, self.session.clone(), &request)?;
        Ok(Sandbox { reference: self.plan.record.reference().to_string(), ..sandbox })
    }

    /// Stops counting as attached, and returns a handle of the sandbox. The sandbox stays even under `--rm`,
    /// since its removal is then the holder's job.
    pub fn into_sandbox(self) -> Sandbox {
        let reference = self.plan.record.reference().to_string();
        Sandbox {
            context: self.context,
            session: self.session,
            record: Some(self.plan.record),
            selection: self.selection,
            reference,
        }
    }

    /// Ends this use of the sandbox, and under `--rm` removes it.
    pub fn leave(mut self, progress: &dyn Progress) {
        if let Some(temporary) = self.temporary.take() {
            self.into_sandbox().remove_temporary(&temporary, progress);
        }
    }
}
