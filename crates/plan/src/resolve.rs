//! Builds the [`Plan`]: probes the host, merges the settings, looks up what they lead to, and validates the result.

use std::path::{Path, PathBuf};

use brig_accounts::Accounts;
use brig_base::paths::utf8;
use brig_base::{Context, Failure, Result};
use brig_config::mount::MountMode;
use brig_config::posture::Posture;
use brig_config::profile::{Login, Profile, Proxying};
use brig_config::settings::{Merged, Source, Values};
use brig_image::trust::Verify;
use brig_state::record::Record;

use crate::accounts::{self, ProjectConsents};
use crate::credentials::{Bindings, Credential, Delivery, Origin, State, Stored};
use crate::dependencies::Dependencies;
use crate::mount::Mount;
use crate::network::Network;
use crate::plan::Plan;
use crate::probe::Probe;
use crate::request::{Request, RuntimeStatus};
use crate::session::Session;
use crate::signer::{Signing, SigningConfig};
use crate::target::SessionTarget;
use crate::validate::{self, Faults};
use crate::{
    git_directory, git_scope, host_agent, host_config, host_tools, image, layout, scripts,
    variables, view, workspace,
};

/// The plan of one run. `store` says whether a secret is stored, and `has_host_usr` whether an image has the host's `/usr`.
pub fn resolve(
    context: &Context,
    session: &Session,
    record: Option<&Record>,
    request: &Request,
    status: RuntimeStatus,
    store: &mut dyn FnMut(&str) -> Stored<()>,
    has_host_usr: &dyn Fn(&brig_image::source::Source) -> bool,
) -> Result<Plan> {
    let probe = Probe::new(context, session, record, request, status)?;
    let merged = probe.layers.merge()?;
    let mut lookup =
        Lookup { context, session, request, probe: &probe, merged, faults: Faults::default() };
    let mut plan = lookup.plan(store, has_host_usr)?;
    plan.remember_origins(probe.status.is_running);
    plan.find_known_hosts(context);
    plan.refused =
        validate::refusal(context, &plan, probe.status.capabilities.as_ref(), lookup.faults);
    Ok(plan.sealed())
}

/// Looks up on the host what the merged settings lead to. A setting that leads to nothing is turned off.
struct Lookup<'a> {
    context: &'a Context,
    session: &'a Session,
    request: &'a Request,
    probe: &'a Probe,
    merged: Merged,
    faults: Faults,
}

/// A plan's credentials, and how they reach the guest.
struct Secrets {
    /// The profile, with the hosts of `BRIG_GIT_HOSTS` and without what a login takes the place of.
    profile: Profile,
    proxying: Proxying,
    git_scope: Vec<String>,
    git_remotes: Option<Vec<String>>,
    git_hosts: Vec<String>,
    login: Option<Login>,
    bindings: Bindings,
    credentials: Vec<Credential>,
    provider: Accounts,
}

impl Lookup<'_> {
    fn plan(
        &mut self,
        store: &mut dyn FnMut(&str) -> Stored<()>,
        has_host_usr: &dyn Fn(&brig_image::source::Source) -> bool,
    ) -> Result<Plan> {
        let Lookup { context, session, request, probe, .. } = *self;
        let Probe { profile, home, status, .. } = probe;
        let project = self.project()?;
        let top = project.as_ref().map(|project| project.host.as_path());
        view::anchor_lists(&mut self.merged.values, top)?;
        let image = image::resolve(context, &profile.name, &self.merged.values.image)?;
        let has_host_usr = has_host_usr(&image.source);
        let network = Network::resolve(context, session, &self.merged, status)?;
        let faults = [&session.agent.refused, &probe.project_refused, &network.unknown];
        self.faults.of_session.extend(faults.into_iter().flatten().cloned());
        let mounts = view::mounts(context, &self.merged.values.mounts);
        let consents = ProjectConsents::new(context, top);
        let mut secrets = self.secrets(top, network.posture, &consents, store)?;
        let Values { host_config, docker, .. } = self.merged.values;
        let registries =
            match host_config && probe.has_additions() && network.posture != Posture::Offline {
                true => accounts::registries(context, &secrets.profile, top, docker, &consents),
                false => Accounts::default(),
            };
        self.faults.of_settings.extend(consents.into_failure());

        let shared = project.iter().chain([home]).chain(mounts.iter().flatten());
        let writable = Vec::from_iter(
            shared
                .filter(|mount| mount.mode == MountMode::ReadWrite)
                .map(|mount| mount.host.as_path()),
        );
        let git_directory = project
            .as_ref()
            .filter(|_| probe.has_additions())
            .and_then(|project| git_directory::find(context, project, &writable));
        let host_tools = self
            .merged
            .values
            .host_tools
            .then(|| host_tools::find(context, project.as_ref(), has_host_usr));
        let host_config = self
            .merged
            .values
            .host_config
            .then(|| host_config::find(context, &mut secrets.profile));
        let dependencies = self.dependencies(top);
        let lacks_agent = probe.record.image_without_agent.as_ref() == Some(&image.reference);
        let has_host_agent = has_host_usr || lacks_agent;
        let agent_mounts;
        (agent_mounts, self.faults.of_agent) = match has_host_agent {
            true => {
                host_agent::resolve(context, profile, has_host_usr, host_tools.as_ref(), &writable)
            }
            false => Default::default(),
        };
        let signing = self.signing(top);
        let mounts = self.or_fault(mounts);
        let skills = skills(context, profile, self.merged.values.skills)?;
        self.merged.remembered.image = Some(image.reference.clone());
        let is_forwarded =
            |name: &String| secrets.bindings.allow_denied || !profile.deny.contains(name);
        let mut env_names = variables::names_to_keep(&probe.record.env_names, request);
        env_names.retain(|name| probe.root.is_some() && is_forwarded(name));
        let variables = variables::resolve(context, &env_names, request, probe.has_additions())?;

        Ok(Plan {
            session: session.name.clone(),
            sandbox: session.sandbox.clone(),
            refused: None,
            settings: Values {
                image: image.reference.clone(),
                network: network.posture,
                mounts: mounts.iter().map(view::written).collect(),
                skills: !skills.is_empty(),
                ..self.merged.values.clone()
            },
            sources: self.merged.sources.clone(),
            overruled: self.merged.overruled.clone(),
            restrictions: probe.layers.restrictions.clone(),
            record: Record {
                git_hosts: secrets.git_hosts,
                git_remotes: secrets.git_remotes,
                signing: signing.found,
                env_names,
                image_without_agent: lacks_agent.then(|| image.reference.clone()),
                ..self.record(top)
            },
            runtime: status.runtime.clone(),
            isolation: status.isolation.clone(),
            project_refused: probe.project_refused.as_ref().map(Failure::to_string),
            verify: Verify::read(context, &profile.name)?,
            network: network.sentence(),
            posture_word: network.word(),
            filter: network.filter,
            egress: network.egress,
            access: Default::default(),
            package_servers: Default::default(),
            env: variables.iter().map(|own| own.name.clone()).filter(is_forwarded).collect(),
            variables,
            managed: Default::default(),
            provider: secrets.provider,
            registries,
            argv_exposed: argv_exposed(context, &secrets.credentials),
            credentials: secrets.credentials,
            profile: secrets.profile,
            bindings: secrets.bindings,
            proxying: secrets.proxying,
            login: secrets.login,
            sign: signing.signer,
            unsigned: signing.withheld,
            scripts_with_tokens: scripts::with_tokens(
                context,
                profile,
                host_tools.as_ref(),
                has_host_usr,
            ),
            git_config: context.switch(
                &profile.name,
                "GIT_CONFIG",
                !secrets.git_scope.is_empty(),
            )?,
            git_scope: secrets.git_scope,
            trust_workspace: context.switch(&profile.name, "TRUST_WORKSPACE", true)?,
            directory: workspace::start_directory(
                context,
                home,
                project.as_ref(),
                probe.root.is_some(),
            ),
            target: session.target.as_ref().map(SessionTarget::planned),
            can_protect: probe.has_additions(),
            command: request.command,
            keeps_tmp: false,
            ends_with_lock: false,
            digest: String::new(),
            home: home.clone(),
            project,
            image,
            skills,
            mounts,
            agent_mounts,
            git_directory,
            host_tools,
            host_config,
            dependencies,
            has_host_usr,
            has_host_agent,
        })
    }

    /// Notes a failure as a reason to refuse the run, so that `plan` still works.
    fn or_fault<T: Default>(&mut self, found: Result<T>) -> T {
        found.map_err(|failure| self.faults.of_settings.push(failure)).unwrap_or_default()
    }

    /// The project, at its host path if the settings ask for that and the guest has room there.
    fn project(&mut self) -> Result<Option<Mount>> {
        let is_wanted = std::mem::take(&mut self.merged.values.same_path);
        let Some(mut project) = self.probe.project.clone() else { return Ok(None) };
        match is_wanted.then(|| layout::check_same_path(&project.host, &self.probe.home)) {
            Some(Ok(())) => {
                self.merged.values.same_path = true;
                project.guest = utf8(&project.host)?.into();
            }
            // If `samePath` is only a default, the project goes to its usual place. The run is refused only if someone
            // asked for it.
            Some(Err(failure)) if self.merged.sources.same_path != Source::Default => {
                self.faults.of_settings.push(failure)
            }
            _ => {}
        }
        Ok(Some(project))
    }

    fn secrets(
        &mut self,
        project: Option<&Path>,
        posture: Posture,
        consents: &ProjectConsents<'_>,
        store: &mut dyn FnMut(&str) -> Stored<()>,
    ) -> Result<Secrets> {
        let Lookup { context, request, probe, .. } = *self;
        let proxying = probe.profile.proxying(self.merged.asked_proxy(), probe.has_additions());
        self.merged.values.proxy_secrets = proxying == Proxying::Always;
        let mut profile = probe.profile.clone();
        let git_hosts = git_scope::token_hosts(context, &profile.name, &probe.record, proxying);
        profile.add_proxy_hosts(git_scope::TOKEN, &git_hosts);

        let is_asked_for = self.merged.sources.git_scope != Source::Default;
        let is_proxied =
            proxying != Proxying::Never && profile.proxy_of(git_scope::TOKEN).is_some();
        self.merged.values.git_scope &= is_asked_for || is_proxied;
        let is_scoped = self.merged.values.git_scope;
        let git_remotes = match (is_scoped, is_asked_for) {
            (false, _) => None,
            (true, true) => {
                Some(git_scope::resolve(context, &profile, &probe.record, request, project)?)
            }
            (true, false) => git_scope::by_default(context, &profile, &probe.record, project),
        };
        if is_scoped && is_asked_for && proxying != Proxying::Always {
            let failure =
                Failure::general("--git-scope needs --proxy-secrets, which is turned off");
            self.faults.of_settings.push(failure.action("turn that on, or add --no-git-scope"));
        }

        let login = profile.login.clone().filter(|login| {
            let is_usable = probe.has_additions() && posture != Posture::Offline;
            request.command.logs_in
                || is_usable && matches!(store(&login.secret), Stored::Found(()))
        });
        login.iter().for_each(|_| profile.prefer_login());
        let mut git_scope = git_remotes.clone().unwrap_or_default();
        if probe.root.is_some() && git_remotes.is_some() {
            git_scope::add_stored_token(&mut profile);
        }
        let mut bindings = Bindings::new(context, &profile, proxying)?;
        let mut provider = match posture {
            Posture::Offline => Accounts::default(),
            _ => accounts::provider(context, probe, request, &profile, &mut bindings, consents)?,
        };
        // The login of `brig login` takes the place of a key that the agent keeps in the same file.
        login.iter().for_each(|login| _ = provider.files.remove(&login.file));
        bindings.withheld =
            (is_scoped && git_scope.is_empty()).then_some((git_scope::TOKEN, git_scope::NO_REMOTE));
        let mut credentials = Vec::from_iter(
            bindings.trace(context, &profile, store).into_iter().map(|traced| traced.credential),
        );
        credentials
            .sort_by(|one, other| (&one.name, one.delivery).cmp(&(&other.name, other.delivery)));
        let is_token =
            |own: &Credential| own.name == git_scope::TOKEN && own.state == State::Resolved;
        git_scope.retain(|_| is_asked_for || credentials.iter().any(is_token));
        Ok(Secrets {
            profile,
            proxying,
            git_scope,
            git_remotes,
            git_hosts,
            login,
            bindings,
            credentials,
            provider,
        })
    }

    /// The plan's dependency directories. Only a project session keeps the guest's installs apart from the user's.
    fn dependencies(&mut self, project: Option<&Path>) -> Dependencies {
        let Values { live_dirs, host_tools, .. } = &self.merged.values;
        let project = project.filter(|_| self.probe.root.is_some() && self.probe.has_additions());
        let found = project
            .map(|project| Dependencies::resolve(self.context, project, live_dirs, *host_tools));
        self.or_fault(found.transpose()).unwrap_or_default()
    }

    fn signing(&mut self, project: Option<&Path>) -> Signing {
        let Probe { profile, record, .. } = self.probe;
        let asked =
            Some(self.merged.values.sign).filter(|_| self.merged.sources.sign != Source::Default);
        // When signing is turned off, git's settings are still read, so that the user can be told of unsigned commits.
        if !self.merged.values.sign && (asked.is_none() || !self.probe.has_additions()) {
            return Signing::default();
        }
        let config = SigningConfig::read(self.context, project);
        let signing = Signing::resolve(&config, profile, record, asked, self.request.settings.sign);
        self.merged.values.sign = signing.signer.is_some() || signing.refused.is_some();
        self.faults.of_settings.extend(signing.refused.clone());
        signing
    }

    /// What the session remembers once this run has booted.
    fn record(&self, project: Option<&Path>) -> Record {
        let Lookup { context, session, probe, .. } = *self;
        let before = &probe.record;
        let has_same_project =
            project.or(probe.root.as_deref()) == before.project_path().map(PathBuf::as_path);
        Record {
            runtime: probe.status.runtime.kind.clone().unwrap_or_default(),
            sandbox: session.sandbox.clone(),
            agent: probe.profile.name.clone(),
            session: session.name.clone(),
            home: probe.home.host.clone(),
            ephemeral: probe.is_ephemeral,
            earlier_home: before.made_home(context).filter(|_| !probe.is_ephemeral).cloned(),
            project: project.map(Into::into),
            project_root: probe.root.clone(),
            settings: self.merged.remembered.clone(),
            target: session.target.as_ref().map(|target| target.record.clone()),
            project_id: before.project_id.clone().filter(|_| has_same_project),
            moved_from: before.moved_from.clone().filter(|_| has_same_project),
            ..before.clone()
        }
    }
}

fn skills(context: &Context, profile: &Profile, is_wanted: bool) -> Result<Vec<Mount>> {
    let Some(config) = profile.host_config_dir.as_ref().filter(|_| is_wanted) else {
        return Ok(Vec::new());
    };
    let config = context.cwd.join(context.expand_home(config));
    let top = Path::new(&profile.guest_home).join(config.file_name().unwrap_or_default());
    let mut mounts = Vec::new();
    for entry in profile.project_paths.iter().filter(|entry| config.join(entry).is_dir()) {
        let host = utf8(&config.join(entry))?.into();
        mounts.push(Mount { host, guest: utf8(&top.join(entry))?.into(), mode: MountMode::Copy });
    }
    mounts.sort_by(|one, other| one.host.cmp(&other.host));
    Ok(mounts)
}

/// The variables that `BRIG_ENV_ARGV=1` asks to put on a runtime's command line.
pub fn argv_exposed<'a>(
    context: &Context,
    credentials: impl IntoIterator<Item = &'a Credential>,
) -> Vec<String> {
    let asked = context.raw("BRIG_ENV_ARGV").is_some_and(|value| value == "1");
    let exposed = credentials.into_iter().filter(|credential| {
        (credential.delivery, credential.state) == (Delivery::Env, State::Resolved)
            && credential.source == Some(Origin::Environment)
    });
    exposed.filter(|_| asked).map(|credential| credential.name.clone()).collect()
}
