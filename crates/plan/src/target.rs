//! The session of a Brigfile's target: its name, and what the target asks beyond its profile.

use std::path::Path;

use brig_base::digest::Digest;
use brig_base::paths::real_prefix;
use brig_base::{Context, Failure, Result};
use brig_config::brigfile::{Brigfile, Target};
use brig_config::document::Document;
use brig_config::posture::Posture;
use brig_config::profile::{Agent, Profile};
use brig_config::reference::{check_name, slug};
use brig_config::settings::{Layers, Merged, Source};
use brig_state::record::{self, Record, TargetRecord};
use brig_state::removed::Removed;

use crate::directory::real_path;
use crate::plan::PlannedTarget;
use crate::project_session::{successive_keys, too_many_sessions};
use crate::session::Session;

/// The start of the name of each target's sandbox. It clashes with no other, since no agent's name begins with a dash.
pub const PREFIX: &str = "brig--";
/// The length of the readable part of a sandbox's name. With the prefix and the hash, the name still fits a host name.
const MAX_READABLE: usize = 44;

/// The target that a session runs, and what the session's record keeps of it.
#[derive(Clone, Debug)]
pub struct SessionTarget {
    pub target: Target,
    pub record: TargetRecord,
    /// Whether the target was read from the project, and not from a record, so that a run needs approval.
    pub is_from_project: bool,
}

/// The sandbox that a target's session has, or would get. `file` is the Brigfile's path, and need not exist.
pub fn sandbox_name(
    context: &Context,
    file: &Path,
    target: &str,
    session: Option<&str>,
) -> Result<String> {
    let names = Vec::from_iter([target].into_iter().chain(session));
    names.iter().try_for_each(|name| check_name(name)).map_err(Failure::usage)?;
    let project = file.parent().unwrap_or(file);
    let records = [record::readable(context), Removed::records(context)].concat();
    let is_own = |record: &Record| {
        let is_named = |own: &TargetRecord| {
            (own.file.parent(), &*own.name, own.session.as_deref())
                == (Some(project), target, session)
        };
        record.target.as_ref().is_some_and(is_named) && record.is_of(context, &real_prefix(project))
    };
    // A project that has moved away, or that a fresh clone has replaced, keeps its sandbox's name.
    let is_free = |name: &String| {
        records.iter().all(|record| record.sandbox != *name || record.target.is_none())
    };
    let own = records.iter().find(|record| is_own(record)).map(|record| record.sandbox.clone());
    own.or_else(|| sandbox_names(project, &names).find(is_free))
        .ok_or_else(|| too_many_sessions(project))
}

fn sandbox_names(project: &Path, names: &[&str]) -> impl Iterator<Item = String> {
    let directory = slug(&project.file_name().unwrap_or_default().to_string_lossy());
    let readable = format!("{directory:.20}-{}", names.join("-"));
    let names = names.join("\0");
    successive_keys(project).map(move |key| {
        let hash = Digest::of([&key, &b"\0"[..], names.as_bytes()].concat());
        format!("{PREFIX}{}", slug(&format!("{readable:.MAX_READABLE$}-{}", &hash.hex()[..10])))
    })
}

/// Refuses a project whose guest could approve its own Brigfile.
pub fn check_project(context: &Context, project: &Path) -> Result<()> {
    let state = &context.dirs.state;
    if !project.starts_with(state) && !state.starts_with(project) {
        return Ok(());
    }
    let text = format!(
        "the project {} and brig's state directory {} lie one inside the other",
        project.display(),
        state.display()
    );
    Err(Failure::general(text).action("keep the Brigfile in a project's own directory, or set BRIG_STATE_DIR to a place outside it"))
}

impl Session {
    /// The session of the target `name`, or of the default one, as the project has it now.
    pub fn of_target(
        context: &Context,
        file: &Brigfile,
        name: Option<&str>,
        session: Option<&str>,
    ) -> Result<Session> {
        let (name, target) = file.target(name)?;
        let project = file.project();
        check_project(context, project)?;
        let record = TargetRecord {
            name: name.into(),
            session: session.map(Into::into),
            file: file.path.clone(),
            documents: file.documents.clone(),
        };
        let target = SessionTarget { target: target.clone(), record, is_from_project: true };
        let session = target.into_session(sandbox_name(context, &file.path, name, session)?);
        Ok(Session { project: Some(real_path(context, project, "project")?), ..session })
    }

    /// The session of a record that need not be saved.
    pub(crate) fn of_target_record(record: &TargetRecord, sandbox: &str) -> Result<Session> {
        Ok(SessionTarget::stored(record)?.into_session(sandbox.into()))
    }

    /// The session that has this sandbox, as it was last approved. One whose record cannot be read
    /// can still be stopped and removed.
    pub(crate) fn of_target_sandbox(context: &Context, sandbox: &str) -> Result<Session> {
        let is_there = check_name(sandbox).is_ok() && record::directory(context, sandbox).exists();
        let missing = || {
            Failure::not_found(format!("no sandbox for {sandbox}"))
                .action("`brig ls` lists the sandboxes")
        };
        is_there.then_some(()).ok_or_else(missing)?;
        let found = Record::load(context, sandbox).and_then(|record| {
            SessionTarget::stored(&record.and_then(|record| record.target).ok_or_else(missing)?)
        });
        Ok(found.map(|target| target.into_session(sandbox.into())).unwrap_or_else(|failure| {
            let profile = Profile::named(sandbox);
            let agent = Agent {
                profile,
                document: Document::new(Vec::new()),
                file: None,
                refused: Some(failure),
            };
            Session {
                agent,
                name: None,
                slug: None,
                sandbox: sandbox.into(),
                project: None,
                target: None,
            }
        }))
    }
}

impl SessionTarget {
    /// The target as its sandbox's record has it.
    pub(crate) fn stored(record: &TargetRecord) -> Result<SessionTarget> {
        let file = Brigfile::from_documents(&record.file, &record.documents)?;
        let target = file.target(Some(&record.name))?.1.clone();
        Ok(SessionTarget { target, record: record.clone(), is_from_project: false })
    }

    /// The target, with its relative paths starting from the project.
    pub(crate) fn anchored(&self) -> Target {
        self.target.anchored(self.record.file.parent().unwrap_or(&self.record.file))
    }

    fn into_session(self, sandbox: String) -> Session {
        let profile = self.anchored().session_profile();
        let agent =
            Agent { profile, document: Document::new(Vec::new()), file: None, refused: None };
        let name = sandbox.strip_prefix(PREFIX).map(String::from);
        Session { agent, slug: name.clone(), name, sandbox, project: None, target: Some(self) }
    }

    /// Whether the sandbox of `record` was made from this target's configuration.
    pub fn made(&self, record: &Record) -> bool {
        record.target.as_ref().is_some_and(|own| {
            *own == self.record
                || SessionTarget::stored(own)
                    .is_ok_and(|old| old.target.has_configuration_of(&self.target))
        })
    }

    /// The record that a session keeps when its target's configuration changes: its home, and the flags that restrict
    /// it. A flag that loosens it is dropped, since it would cancel what the Brigfile has since added.
    pub(crate) fn carry_over(old: &Record, agent: &str) -> Record {
        let mut settings = old.settings.only(|setting| setting.is_carried(&old.settings));
        // A sandbox remembers its network from any layer. If the old Brigfile chose that network, it is forgotten.
        let made_for = old.target.as_ref().and_then(|target| SessionTarget::stored(target).ok());
        let by_file = made_for
            .and_then(|own| own.target.spec.settings.network.or(own.target.profile.network));
        settings.network.take_if(|posture| Some(*posture) == by_file);
        Record {
            runtime: String::new(),
            agent: agent.into(),
            image_without_agent: None,
            settings,
            ..old.clone()
        }
    }

    pub(crate) fn planned(&self) -> PlannedTarget {
        let TargetRecord { name, session, file, .. } = self.record.clone();
        let Target { spec, policies, .. } = &self.target;
        PlannedTarget {
            name,
            session,
            file,
            env: spec.env.clone(),
            setup: spec.setup.clone(),
            services: spec.services.clone(),
            policies: policies.iter().map(|policy| policy.name.clone()).collect(),
        }
    }

    /// Makes a new sandbox remember the target's ports, unless it is asked to be offline.
    pub(crate) fn give_ports(&self, layers: &mut Layers) {
        let is_offline_by_config =
            layers.merge().is_ok_and(|Merged { values, sources, .. }| {
                values.network == Posture::Offline
                    && matches!(sources.network, Source::UserConfig | Source::Restriction)
            });
        let Layers { session, flags, recorded, remembered, .. } = layers;
        if !session.is_new
            || is_offline_by_config
            || flags.network.or(recorded.network).or(remembered.network) == Some(Posture::Offline)
        {
            return;
        }
        let of_target = &self.target.spec.settings;
        let typed = flags.publish.as_deref().unwrap_or_default();
        let ports = remembered.publish.get_or_insert_default();
        // A host port can lead to only one sandbox, so a further session gets none.
        for port in of_target.publish.iter().flatten().filter(|_| self.record.session.is_none()) {
            if !typed.iter().any(|own| own.guest == port.guest || own.overlaps(port)) {
                ports.retain(|own| !own.overlaps(port));
                ports.push(*port);
            }
        }
        ports.sort_by_key(ToString::to_string);
        remembered.host_ports.clone_from(&of_target.host_ports);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_checkout_target_and_session_has_a_host_name_of_its_own(top in "[-aZ._ é@]{1,60}", name in "a[-a._]{0,60}") {
            let of = |top: &str, target: &str, session: Option<&str>| {
                sandbox_names(top.as_ref(), &Vec::from_iter([target].into_iter().chain(session))).next().unwrap()
            };
            let one = format!("/a/x{top}");
            let other = format!("/b/x{top}");
            let all = [of(&one, &name, None), of(&other, &name, None), of(&one, &name, Some("s")), of(&one, &format!("{name}-s"), None)];
            prop_assert_eq!(std::collections::HashSet::from(all.clone()).len(), 4);
            prop_assert!(all.iter().all(|name| name.len() <= 63 && check_name(name).is_ok()));
        }
    }
}
