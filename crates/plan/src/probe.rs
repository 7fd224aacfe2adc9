//! The first step of resolving: reads from the host all that the merge of the settings depends on.

use std::path::PathBuf;

use brig_base::{Context, Failure, Result};
use brig_config::mount::MountMode;
use brig_config::profile::Profile;
use brig_config::settings::{ConfigFiles, Layer, Layers, SessionKind, Source};
use brig_state::record::Record;

use crate::mount::Mount;
use crate::request::{Request, RuntimeStatus};
use crate::session::Session;
use crate::target::SessionTarget;
use crate::{image, layers, project_session, view, workspace};

/// What was found of a session, before its settings are merged.
pub(crate) struct Probe {
    pub profile: Profile,
    /// What the sandbox remembers. A new one has a blank record, or what it inherits.
    pub record: Record,
    pub status: RuntimeStatus,
    /// The directory of a project session.
    pub root: Option<PathBuf>,
    pub home: Mount,
    /// Whether brig makes the home, and deletes it with the sandbox.
    pub is_ephemeral: bool,
    pub project: Option<Mount>,
    pub project_refused: Option<Failure>,
    pub layers: Layers,
}

impl Probe {
    pub fn new(
        context: &Context,
        session: &Session,
        stored: Option<&Record>,
        request: &Request,
        mut status: RuntimeStatus,
    ) -> Result<Probe> {
        let mut profile = session.profile().clone();
        let users = session.users_profile(context)?;
        users.iter().for_each(|users| profile.allow_tokens.clone_from(&users.allow_tokens));
        let record = starting_record(context, session, stored, &mut status);
        let root = session.project.clone().or(record.project_root.clone());
        let mut request = request.clone();
        request.recorded_home |= session.target.is_some();
        if let Some(root) = &root {
            project_session::check_project(context, session, &record, &request, root)?;
            request.project = root.is_dir().then(|| root.clone());
        }

        let (host, is_ephemeral) =
            workspace::home(context, session, &record, &request, status.booted.is_some())?;
        let home = Mount { host, guest: profile.guest_home.clone(), mode: MountMode::ReadWrite };
        let (project, project_refused) = workspace::project(context, &record, &request)?;
        project.iter().for_each(|project| context.mark_shared(&project.host));

        let config = ConfigFiles::load(context)?;
        let has_additions = status.capabilities.as_ref().is_none_or(|able| able.additions);
        let target = session.target.as_ref().map(SessionTarget::anchored);
        let of_runtime = Layer {
            network: status.capabilities.as_ref().map(|able| able.default_posture()),
            ..Layer::default()
        };
        let mut files = vec![(Source::Default, of_runtime)];
        files.extend(layers::of_files(&config, &profile, target.as_ref(), users.as_ref()));
        let mut layers = Layers {
            session: SessionKind {
                is_project: root.is_some(),
                is_new: record.runtime.is_empty(),
                has_additions,
            },
            files,
            remembered: remembered(&profile, &record, &status),
            variables: Layer::of_variables(
                context,
                &profile.name,
                has_additions,
                &[&request.settings, &request.recorded],
            )?,
            flags: view::anchor_flags(context, &request.settings, project.as_ref())?,
            recorded: request.recorded,
            purpose: request.purpose,
            restrictions: config.restrictions,
        };
        session.target.iter().for_each(|target| target.give_ports(&mut layers));
        image::choose_default(context, &profile, &record, &mut layers)?;
        Ok(Probe {
            profile,
            record,
            status,
            root,
            home,
            is_ephemeral,
            project,
            project_refused,
            layers,
        })
    }

    pub fn has_additions(&self) -> bool {
        self.layers.session.has_additions
    }
}

/// The record that resolving starts from: the stored one if it is this session's, as much of that as outlives a changed
/// Brigfile, or else a new one.
fn starting_record(
    context: &Context,
    session: &Session,
    stored: Option<&Record>,
    status: &mut RuntimeStatus,
) -> Record {
    let agent = &session.profile().name;
    match (stored, &session.target, &session.project) {
        (Some(record), Some(target), _) if !target.made(record) => {
            status.booted = None;
            SessionTarget::carry_over(record, agent)
        }
        (Some(record), ..) if record.agent == *agent => record.clone(),
        (None, None, Some(root)) => {
            project_session::inherited(context, agent, root).unwrap_or_default()
        }
        _ => Record::default(),
    }
}

fn remembered(profile: &Profile, record: &Record, status: &RuntimeStatus) -> Layer {
    let keeps_root = status.capabilities.as_ref().is_none_or(|able| able.keeps_root);
    let mut layer = record.settings.clone();
    // Only a root that outlives `stop` belongs to one image.
    layer.image.take_if(|_| !keeps_root && !profile.unpublished);
    layer.network = layer.network.or(status.booted.clone().and_then(Result::ok));
    layer
}
