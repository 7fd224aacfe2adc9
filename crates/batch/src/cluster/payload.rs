//! What goes to a cluster: the snapshot, and what a pod needs to make the same sandbox.

use std::fs::File;
use std::path::PathBuf;

use brig_base::progress::Progress;
use brig_base::{Failure, Notice, Result, ResultExt, files, json};
use brig_config::policy;
use brig_config::profile::Profile;
use brig_config::settings::{Layer, Merged};
use brig_image::Library;
use brig_image::source::{Remote, Source};
use brig_plan::Plan;
use brig_plan::plan::Limits;
use brig_review::Review;
use brig_sandbox::host_config::HostConfig;
use brig_state::record::Record;

use super::layout::{
    CERTIFICATES, DESCRIPTION, Description, HOME, POLICIES, PROFILES, SecretData, WORK,
};
use super::settings::Settings;
use super::{credentials, result};
use crate::proposal::Proposal;
use crate::state::{Batch, FORMAT};

/// All that a submission sends to the cluster.
pub struct Payload {
    pub settings: Settings,
    /// The memory and the processors of each task's guest.
    pub limits: Limits,
    pub credentials: SecretData,
    /// The project's archive, as a file with no name.
    pub archive: File,
}

/// Returns the plan's image, or fails if it is in no registry from which a pod could pull it.
pub fn image(plan: &Plan) -> Result<&Remote> {
    if let Source::Registry(remote) = &plan.image.source {
        return Ok(remote);
    }
    let failure = Failure::general(format!(
        "the image {} is on this machine alone, so it cannot go to a cluster",
        plan.image.reference
    ));
    Err(failure.action("name one that is in a registry, with `image:` in the batch's file"))
}

impl Payload {
    /// Reads the credentials, verifies the image, and packs the snapshot with the profile and the policies.
    pub fn gather(
        proposal: &Proposal<'_>,
        batch: &Batch,
        progress: &dyn Progress,
    ) -> Result<Payload> {
        let context = proposal.context;
        let plan = &proposal.resolved.plan;
        let settings = Settings::read(context)?;
        let credentials = credentials::gather(proposal)?;
        warn_of_what_stays(proposal);
        // The image is verified here, since a pod has neither cosign nor the user's trust policy.
        let image = Library::new(context).resolve(image(plan)?, &plan.verify, progress)?;

        progress.stage("packing the project");
        let top = batch.directory.join("outgoing");
        let fill = || {
            let directory = PathBuf::from(batch.project.file_name().unwrap_or("project".as_ref()));
            let work = top.join(WORK).join(&directory);
            [&work, &top.join(HOME)]
                .into_iter()
                .try_for_each(|path| files::make_private_directory(path))?;
            let snapshot = Review::load(batch.snapshot())?
                .ok_or_else(|| Failure::general("the batch's snapshot is gone"))?;
            snapshot.export(context, &plan.settings.hide, &work)?;
            HostConfig::read(context, plan).copy_to(&top.join(HOME))?;

            let write =
                |name: &str, text: String| files::replace(&top.join(name), text.as_bytes(), 0o600);
            let stored = policy::load(context);
            let of_target = plan.target.as_ref().map_or(0, |target| target.policies.len());
            let policies = plan.filter.policies[of_target..].to_vec();
            for name in &policies {
                let file =
                    stored.get(name).ok_or_else(|| policy::not_loaded(name, &plan.profile))?;
                write(&format!("{POLICIES}/{name}.json"), json::indented(&file.value))?;
            }
            if plan.target.is_none() {
                write(
                    &format!("{PROFILES}/{}.json", plan.profile.name),
                    json::indented(&in_pod(&plan.profile)),
                )?;
            }
            let gateway = proposal.resolved.selection.runtime()?.gateway();
            write(
                CERTIFICATES,
                gateway.map(|gateway| gateway.trusted_certificates()).unwrap_or_default(),
            )?;
            let origin = proposal.origin();
            let merged = Merged {
                values: plan.settings.clone(),
                sources: plan.sources.clone(),
                remembered: origin.settings.clone(),
                ..Merged::default()
            };
            let record = Record {
                settings: Layer { image: Some(image.to_string()), ..merged.for_cluster() },
                image_without_agent: None,
                signing: None,
                ..origin
            };
            let name = batch.name.clone();
            let hide = plan.settings.hide.clone();
            write(
                DESCRIPTION,
                json::indented(&FORMAT.versioned(&Description {
                    name,
                    directory,
                    hide,
                    policies,
                    answers: brig_sandbox::network::as_answers(context, plan)?,
                    record,
                })),
            )?;
            result::archive(&top).or_cannot("pack the project")
        };
        let archive = batch.delete("outgoing").and_then(|()| fill());
        batch.delete("outgoing")?;
        Ok(Payload { settings, limits: plan.limits(), credentials, archive: archive? })
    }
}

/// A copy of the profile for a pod, without the settings that name this machine's files.
fn in_pod(profile: &Profile) -> Profile {
    let mut profile = profile.clone();
    profile.runtime_bin = None;
    profile.settings.mounts = None;
    profile
}

fn warn_of_what_stays(proposal: &Proposal<'_>) {
    let plan = &proposal.resolved.plan;
    let parts = [
        (!plan.settings.host_ports.is_empty(), "this machine's ports"),
        (!plan.mounts.is_empty(), "the mounts"),
        (plan.host_tools.as_ref().is_some_and(|tools| !tools.shares.is_empty()), "your toolchains"),
        (plan.sign.is_some(), "signed commits"),
    ];
    let lacking =
        Vec::from_iter(parts.into_iter().filter_map(|(is_used, part)| is_used.then_some(part)));
    if !lacking.is_empty() {
        proposal.context.warn(Notice::new(format!(
            "on a cluster, the tasks go without {}",
            lacking.join(", ")
        )));
    }
}
