//! A session's sandbox, for everything that needs no new plan.

use std::fs::File;

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result};
use brig_egress::Traffic;
use brig_plan::image::check_published;
use brig_plan::request::Request;
use brig_plan::session::Session;
use brig_runtime::{Runtime, State};
use brig_state::record::{self, Record};

use crate::attached;
use crate::runtimes::RuntimeSelection;

pub struct Sandbox<'a> {
    pub(crate) context: &'a Context,
    pub session: Session,
    /// Absent if it has none, or one that cannot be read.
    pub record: Option<Record>,
    pub selection: RuntimeSelection<'a>,
    /// The ref as the user gave it, for messages.
    pub reference: String,
}

impl<'a> Sandbox<'a> {
    /// The sandbox need not exist. A record that cannot be read stops a run, but must not stand in
    /// the way of ending one, so here it is a warning.
    pub fn open(context: &'a Context, session: Session, request: &Request) -> Result<Sandbox<'a>> {
        let record = match session.record(context) {
            Ok(record) => {
                let remembered = record.iter().map(|record| &record.settings);
                let is_named = remembered
                    .chain([&request.settings, &request.recorded])
                    .any(|layer| layer.image.is_some());
                check_published(session.profile(), is_named)?;
                record
            }
            Err(failure) => {
                context.warn(Notice::new(failure.notice.text));
                None
            }
        };
        let reference = session.reference();
        if let Some(owner) =
            record.as_ref().map(Record::reference).filter(|owner| *owner != reference)
        {
            let failure = Failure::not_found(format!("no sandbox for {reference}"));
            return Err(failure.note(format!("{} belongs to {owner}", session.sandbox)));
        }
        let selection = RuntimeSelection::make(context, Some(session.profile()), record.as_ref())?;
        Ok(Sandbox { context, session, record, selection, reference: reference.to_string() })
    }

    pub fn name(&self) -> &str {
        &self.session.sandbox
    }

    pub fn runtime(&self) -> Result<&dyn Runtime> {
        self.selection.runtime()
    }

    pub fn state(&self) -> Result<State> {
        self.runtime()?.state(self.name())
    }

    /// Fails, with exit code 3, unless the runtime holds the sandbox.
    pub fn check_exists(&self) -> Result<()> {
        if self.state()? == State::Absent { Err(self.not_found()) } else { Ok(()) }
    }

    pub(crate) fn not_found(&self) -> Failure {
        Failure::not_found(format!("no sandbox for {}", self.reference))
            .action(format!("start it with `brig run {}`", self.reference))
    }

    #[tracing::instrument(level = "debug", skip_all)]
    pub fn stop(&self, progress: &dyn Progress) -> Result<()> {
        let runtime = self.runtime()?;
        let _lock = lock(self.context, self.name(), progress)?;
        progress.stage(&format!("stopping {}", self.name()));
        runtime.stop(self.name())
    }

    /// Takes the sandbox's lock, for work that talks to the sandbox if it runs.
    pub(crate) fn lock(&self, progress: &dyn Progress) -> Result<File> {
        let lock = lock(self.context, self.name(), progress)?;
        self.stop_if_foreign(progress).map(|()| lock)
    }

    /// Stops a sandbox that runs another protocol, after asking if something runs in it. The caller holds the lock.
    pub(crate) fn stop_if_foreign(&self, progress: &dyn Progress) -> Result<()> {
        let Some((runtime, record)) = self.runtime().ok().zip(self.record.as_ref()) else {
            return Ok(());
        };
        if runtime.is_foreign(self.name())? {
            attached::confirm_restart(self.context, record, attached::FOREIGN, progress)?;
            self.context.warn(Notice::new(format!(
                "stopping {}: {}",
                self.name(),
                attached::FOREIGN
            )));
            runtime.stop(self.name())?;
        }
        Ok(())
    }

    /// Leaves it running if a command is attached.
    pub fn stop_unless_in_use(&self, progress: &dyn Progress) -> Result<()> {
        let _lock = lock(self.context, self.name(), progress)?;
        if attached::is_any(self.context, self.name()) {
            Ok(())
        } else {
            self.runtime()?.stop(self.name())
        }
    }

    /// What the sandbox has reached and been refused, up to now.
    pub fn traffic(&self) -> Result<Vec<Traffic>> {
        let runtime = self.runtime()?;
        let gateway = runtime
            .gateway()
            .ok_or_else(|| runtime.cannot("tell where a sandbox has connected"))?;
        gateway.traffic(self.name())
    }
}

/// Takes the lock that whoever changes a sandbox holds.
#[tracing::instrument(level = "debug", skip_all)]
pub(crate) fn lock(context: &Context, sandbox: &str, progress: &dyn Progress) -> Result<File> {
    record::lock(context, sandbox, || {
        progress.stage(&format!("waiting for another command on {sandbox}"))
    })
}
