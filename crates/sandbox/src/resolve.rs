//! Chooses a session's runtime, and asks it and the secret store for what a plan needs.

use std::path::PathBuf;

use brig_base::{Context, Failure, Result};
use brig_config::settings::Layer;
use brig_image::source::Source;
use brig_plan::Plan;
use brig_plan::capabilities::Capabilities;
use brig_plan::credentials::Stored;
use brig_plan::request::Request;
use brig_plan::resolve::resolve;
use brig_plan::session::Session;
use brig_runtime::Runtime;
use brig_secrets::Vault;
use brig_state::record::Record;

use crate::runtimes::RuntimeSelection;

/// A plan, and what it was resolved from.
pub struct Resolved {
    /// The sandbox's record as it is stored, if it has one. The record that a start would save is in the plan.
    pub record: Option<Record>,
    pub selection: RuntimeSelection,
    /// What the selected runtime can enforce.
    pub capabilities: Capabilities,
    pub is_running: bool,
    pub vault: Vault,
    pub plan: Plan,
}

impl Resolved {
    /// Resolves `request` into a plan for the session. Starts nothing, and reads no secret's value.
    #[tracing::instrument(name = "resolve", level = "debug", skip_all)]
    pub fn new(context: &Context, session: &Session, request: &Request) -> Result<Resolved> {
        let record = session.record(context)?;
        let named_home = context.value(&session.profile().name, "WORKSPACE").map(Into::into);
        for directory in [&request.project, &request.home, &named_home].into_iter().flatten() {
            context.mark_shared(&context.expand_home(&directory.to_string_lossy()));
        }
        let selection = RuntimeSelection::make(context, Some(session.profile()), record.as_ref())?;
        let status = selection.status(&session.sandbox)?;
        let capabilities = status.capabilities.clone().unwrap_or_default();
        let is_running = status.is_running;
        let vault = Vault::new(context);
        let mut listed = |name: &str| match vault
            .store()
            .and_then(|store| store.map_or(Ok(false), |store| store.has(name)))
        {
            Ok(true) => Stored::Found(()),
            Ok(false) => Stored::Missing,
            Err(failure) => Stored::Unknown(failure.notice.text),
        };
        let has_host_usr = |image: &Source| {
            let images = selection.runtime().ok().and_then(Runtime::images);
            images.is_some_and(|images| images.has_host_usr(&session.sandbox, image))
        };
        let plan = resolve(
            context,
            session,
            record.as_ref(),
            request,
            status,
            &mut listed,
            &has_host_usr,
        )?;
        Ok(Resolved { record, selection, capabilities, is_running, vault, plan })
    }

    /// What the guest gets of the host's `/etc` and `/var`, each with a word for why.
    pub fn host_files(&self) -> Result<Vec<(PathBuf, &'static str)>> {
        let images = self.selection.runtime()?.images().filter(|_| self.plan.has_host_usr);
        images.map(|images| images.host_files()).ok_or_else(|| {
            Failure::general(format!(
                "the image {} takes none of this machine's files",
                self.plan.image.reference
            ))
            .action("only the host image does: add --image host")
        })
    }

    /// Resolves with the image, home and posture that the sandbox has, whatever the variables say now.
    pub fn from_record(context: &Context, session: &Session) -> Result<Resolved> {
        Resolved::new(
            context,
            session,
            &recorded_request(session.record(context)?.unwrap_or_default()),
        )
    }
}

/// A request for the image, home, posture and proxying of secrets that the record has.
pub fn recorded_request(record: Record) -> Request {
    let Layer { image, network, proxy_secrets, .. } = record.settings;
    let recorded = Layer { image, network, proxy_secrets, ..Layer::default() };
    Request { recorded, recorded_home: true, ..Request::default() }
}
