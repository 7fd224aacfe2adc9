//! The handle of one sandbox.

use std::fs::File;
use std::sync::mpsc;
use std::thread;

use brig_base::progress::{Progress, TICK};
use brig_base::{Context, Failure, Notice, Result, ResultExt, files};
use brig_config::profile::Catalog;
use brig_egress::Traffic;
use brig_plan::image::check_published;
use brig_plan::request::Request;
use brig_plan::session::Session;
use brig_plan::{Plan, layers};
use brig_runtime::{Runtime, State};
use brig_state::record::{self, Record};

use crate::attached;
use crate::resolve::Resolved;
use crate::runtimes::RuntimeSelection;

/// A session's sandbox, which need not exist or run. It borrows nothing, and can cross threads.
pub struct Sandbox {
    pub(crate) context: Context,
    pub session: Session,
    /// The sandbox's record. `None` if it has none, or if it cannot be read.
    pub record: Option<Record>,
    pub selection: RuntimeSelection,
    /// The ref as the user gave it, for messages.
    pub reference: String,
}

impl Sandbox {
    /// Makes a handle of the session's sandbox, which need not exist. A record that cannot be read stops a
    /// run, but must not stand in the way of ending one, so here it is only a warning.
    pub fn open(context: &Context, session: Session, request: &Request) -> Result<Sandbox> {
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
        Ok(Sandbox {
            context: context.clone(),
            session,
            record,
            selection,
            reference: reference.to_string(),
        })
    }

    /// The sandbox of a ref as users type it: `claude`, `claude@label`, `claude@.` or `.`.
    pub fn find(context: &Context, reference: &str) -> Result<Sandbox> {
        let session =
            crate::projects::find_session(context, &Catalog::load(context), reference, None, None)?;
        Sandbox::open(context, session, &Request::default())
    }

    /// A handle with the record as it is now. A program that keeps a handle for long takes one for each piece of work.
    pub fn reload(&self) -> Result<Sandbox> {
        let sandbox =
            Sandbox::open(&self.context.refreshed(), self.session.clone(), &Request::default())?;
        Ok(Sandbox { reference: self.reference.clone(), ..sandbox })
    }

    /// Resolves the plan that a start with this request would boot.
    pub fn plan(&self, request: &Request) -> Result<Plan> {
        Resolved::new(&self.context, &self.session, request).map(|resolved| resolved.plan)
    }

    /// The sandbox's name, as `brig ls` shows it.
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
        let _lock = lock(&self.context, self.name(), progress)?;
        progress.stage(&format!("stopping {}", self.name()));
        runtime.stop(self.name())
    }

    /// Takes the sandbox's lock, for work that talks to the sandbox if it runs.
    pub(crate) fn lock(&self, progress: &dyn Progress) -> Result<File> {
        let lock = lock(&self.context, self.name(), progress)?;
        self.stop_if_foreign(progress).map(|()| lock)
    }

    /// Stops the sandbox if another program or another version of brig started it. It asks first if a command
    /// runs there. The caller holds the sandbox's lock.
    pub(crate) fn stop_if_foreign(&self, progress: &dyn Progress) -> Result<()> {
        let Some((runtime, record)) = self.runtime().ok().zip(self.record.as_ref()) else {
            return Ok(());
        };
        if runtime.is_foreign(self.name())? {
            attached::confirm_restart(&self.context, record, attached::FOREIGN, progress)?;
            self.context.warn(Notice::new(format!(
                "stopping {}: {}",
                self.name(),
                attached::FOREIGN
            )));
            runtime.stop(self.name())?;
        }
        Ok(())
    }

    /// Stops the sandbox, unless a command is attached to it.
    pub fn stop_unless_in_use(&self, progress: &dyn Progress) -> Result<()> {
        let _lock = lock(&self.context, self.name(), progress)?;
        if attached::is_any(&self.context, self.name()) {
            Ok(())
        } else {
            self.runtime()?.stop(self.name())
        }
    }

    /// The ports of the host that the sandbox may reach, whether it remembers them or a config gives them.
    pub fn host_ports(&self) -> Result<Vec<u16>> {
        let record = self.record.clone().unwrap_or_default();
        Ok(layers::of_record(&self.context, self.session.profile(), &record)?.values.host_ports)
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
    let path = record::lock_path(context, sandbox);
    if let Some(lock) = files::try_lock(&path) {
        return Ok(lock);
    } else if !files::is_locked(&path) {
        return files::lock(&path, || {});
    }
    progress.stage(&format!("waiting for another command on {sandbox}"));
    // The wait is on a thread, so that it can be cancelled. If nobody receives the lock, it is dropped.
    let (sender, taken) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || sender.send(files::lock(&path, || {})).is_ok())
        .or_cannot("wait for the sandbox")?;
    loop {
        progress.check_cancelled()?;
        if let Ok(lock) = taken.recv_timeout(TICK) {
            return lock;
        }
    }
}
