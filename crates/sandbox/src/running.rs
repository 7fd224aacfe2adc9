//! A sandbox that has been started, and the commands in it.

use std::ffi::OsString;
use std::fs::File;

use brig_base::secret::Secret;
use brig_base::{Context, Result, ResultExt};
use brig_egress::Traffic;
use brig_plan::Plan;
use brig_runtime::exec::{Command, Process};
use brig_runtime::handover::Handover;
use brig_state::record;
use jiff::Timestamp;
use rustix::io::FdFlags;

use crate::credentials::Refresher;
use crate::history;
use crate::runtimes::RuntimeSelection;

pub struct Running<'a> {
    pub(crate) context: &'a Context,
    pub(crate) selection: RuntimeSelection<'a>,
    /// The variables that every command gets, credentials among them.
    pub(crate) env: Vec<(String, Secret)>,
    pub plan: Plan,
    /// Tells other commands that a restart would cut this one off.
    pub(crate) attached: File,
}

impl Running<'_> {
    /// The command that starts the profile's agent with `arguments`.
    pub fn agent_command(&self, arguments: &[OsString]) -> Command {
        let profile = &self.plan.profile;
        let naming = profile.session_flag.iter().zip(&self.plan.record.session);
        let words = profile.binary.iter().chain(naming.flat_map(|(flag, name)| [flag, name]));
        Command::new(words.map(OsString::from).chain(arguments.iter().cloned()))
    }

    /// Starts a command in the plan's directory, and returns its streams.
    #[tracing::instrument(level = "debug", skip_all)]
    pub fn exec(&self, command: Command) -> Result<Process> {
        self.selection.runtime()?.spawn(&self.plan, self.with_variables(command))
    }

    /// The host program that runs `command` on the caller's own streams, if the runtime is such a program.
    pub fn handover(&self, command: &Command, on_terminal: bool) -> Result<Option<Handover>> {
        // That program may take this process's place.
        rustix::io::fcntl_setfd(&self.attached, FdFlags::empty()).or_cannot("stay attached")?;
        self.selection
            .runtime()?
            .handover(&self.plan, &self.with_variables(command.clone()), on_terminal)
            .transpose()
    }

    fn with_variables(&self, command: Command) -> Command {
        Command { env: [self.env.clone(), command.env].concat(), ..command }
    }

    /// Completes what is kept of the project when a command has ended, and warns of what it lacks.
    pub fn finish_command(&self) {
        let (context, sandbox) = (self.context, &self.plan.sandbox);
        let finish = || match brig_runtime::review::stored(context, sandbox)? {
            Some(review) => {
                record::try_lock(context, sandbox).map_or(Ok(()), |_lock| review.keep_objects())
            }
            None => history::end_run(context, self.selection.runtime()?, sandbox),
        };
        finish().unwrap_or_else(|failure| context.warn(failure.notice));
    }

    /// Refreshes the sandbox's proxied logins, if it has any, until the result is dropped.
    pub fn keep_logins_fresh(&self) -> Option<Refresher> {
        Refresher::start(self.context, &self.plan)
    }

    /// The destinations that were refused since `time`, where the runtime can tell.
    pub fn refused_since(&self, time: Timestamp) -> Vec<Traffic> {
        let gateway = self.selection.runtime().ok().and_then(|runtime| runtime.gateway());
        let traffic = gateway
            .and_then(|gateway| gateway.traffic(&self.plan.sandbox).or_log("read the traffic"));
        let is_new_refusal =
            |traffic: &Traffic| !traffic.allowed && traffic.last as i64 >= time.as_millisecond();
        traffic.into_iter().flatten().filter(is_new_refusal).collect()
    }
}
