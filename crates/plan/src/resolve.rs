//! Builds the [`Plan`]. A flag wins over a variable, that over the record, and that over the profile.

use std::path::{Path, PathBuf};

use brig_base::paths::utf8;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::mount::MountMode;
use brig_config::profile::{Kind, Profile};
use brig_image::source::{Pull, Source};
use brig_image::trust::Verify;
use brig_state::record::{self, Record};

use crate::credentials::{Bindings, Credential, Delivery, Origin, State, Stored};
use crate::directory::real_path;
use crate::git_directory;
use crate::host_agent::{self, HostAgent};
use crate::mount::Mount;
use crate::network::{self, Network};
use crate::plan::{Image, Limits, Plan};
use crate::request::{Request, RuntimeStatus};
use crate::session::Session;
use crate::view::{self, View};

pub fn resolve(
    context: &Context,
    session: &Session,
    record: Option<&Record>,
    request: &Request,
    status: RuntimeStatus,
    store: &mut dyn FnMut(&str) -> Stored<()>,
    has_host_usr: &dyn Fn(&Source) -> bool,
) -> Result<Plan> {
    let profile = session.profile();
    let agent = &profile.name;
    let blank = Record::default();
    let record = record.filter(|record| record.agent == *agent).unwrap_or(&blank);
    check_published(profile, request, record)?;

    let (home, ephemeral) = home(context, session, record, request, status.booted.is_some())?;
    let home = Mount { host: home, guest: profile.guest_home.clone(), mode: MountMode::ReadWrite };
    let (project, project_refused) = project(context, record, request)?;
    let keeps_root = status.capabilities.as_ref().is_none_or(|able| able.keeps_root);
    let image = image(context, profile, record, request, keeps_root)?;

    let network = Network::resolve(context, session, record, request, &status)?;

    let variable = context
        .setting(agent, "PROXY_SECRETS")
        .map(|_| context.switch(agent, "PROXY_SECRETS", false));
    let asked_proxy = request.proxy_secrets.or(variable.transpose()?).or(record.proxy_secrets);
    let proxy_secrets = asked_proxy.unwrap_or(profile.proxy_secrets);
    let asked_review = request.review.or(record.review);
    let view = View::resolve(context, profile, record, request)?;

    let bindings = Bindings::new(context, profile, proxy_secrets)?;
    let mut credentials: Vec<_> =
        bindings.trace(context, profile, store).into_iter().map(|t| t.credential).collect();
    credentials.sort_by(|one, other| (&one.name, one.delivery).cmp(&(&other.name, other.delivery)));
    let writable: Vec<&Path> = project
        .iter()
        .chain([&home])
        .chain(view.writable())
        .map(|mount| mount.host.as_path())
        .collect();
    let shares_git = status.capabilities.as_ref().is_none_or(|able| able.additions);
    let git_directory = project
        .as_ref()
        .filter(|_| shares_git)
        .and_then(|project| git_directory::find(context, project, &writable));
    let has_host_usr = has_host_usr(&image.source);
    let lacks_agent = record.image_without_agent.as_ref() == Some(&image.reference);
    let has_host_agent = has_host_usr || lacks_agent;
    let (agent_mounts, agent_refused) = match has_host_agent {
        true => agent_mounts(context, profile, has_host_usr, &writable),
        false => Default::default(),
    };
    let asked_docker = request.docker.or(record.docker);

    let mut plan = Plan {
        session: session.name.clone(),
        profile: profile.clone(),
        sandbox: session.sandbox.clone(),
        refused: None,
        isolation: status.isolation,
        project_refused: project_refused.as_ref().map(Failure::to_string),
        skills: skills(context, profile, request)?,
        verify: Verify::read(context, agent)?,
        network: network.sentence(),
        posture_word: network.word(),
        posture: network.posture,
        no_policy: !network.filter.is_bound(),
        policies: network.filter.policies.clone(),
        filter: network.filter,
        egress: network.egress,
        argv_exposed: argv_exposed(context, &credentials),
        credentials,
        limits: Limits {
            mem: request.mem.or_else(|| context.number(agent, "MEM")).unwrap_or(profile.mem),
            cpus: request.cpus.or_else(|| context.number(agent, "CPUS")).unwrap_or(profile.cpus),
        },
        agent_mounts,
        proxy_secrets,
        review: asked_review.unwrap_or(profile.review),
        hide: view.hide,
        mounts: view.mounts,
        git_directory,
        docker: asked_docker.unwrap_or(profile.docker),
        digest: String::new(),
        record: Record {
            version: record::VERSION,
            runtime: status.runtime.kind.clone().unwrap_or_default(),
            sandbox: session.sandbox.clone(),
            agent: agent.clone(),
            session: session.name.clone(),
            home: home.host.clone(),
            ephemeral,
            earlier_home: record.made_home(context).filter(|_| !ephemeral).cloned(),
            project: project.as_ref().map(|project| project.host.clone()),
            image: Some(image.reference.clone()),
            posture: Some(network.asked),
            ports: network.ports.clone(),
            host_ports: network.host_ports.clone(),
            proxy_secrets: asked_proxy,
            review: asked_review,
            hide: view.asked_hide,
            mounts: view.asked_mounts,
            docker: asked_docker,
            image_without_agent: lacks_agent.then(|| image.reference.clone()),
        },
        bindings,
        git_config: context.switch(agent, "GIT_CONFIG", false)?,
        trust_workspace: context.switch(agent, "TRUST_WORKSPACE", true)?,
        has_host_usr,
        has_host_agent,
        directory: start_directory(context, &home, project.as_ref()),
        runtime: status.runtime,
        home,
        project,
        image,
        ports: network.ports,
        host_ports: network.host_ports,
    };
    let beyond_runtime = status.capabilities.and_then(|able| able.refusal(&plan));
    plan.refused = (session.agent.refused.clone())
        .or(project_refused)
        .or(network.unknown)
        .or_else(|| network::offline_refusal(&plan))
        .or(beyond_runtime)
        .or(view.refused)
        .or_else(|| view::refusal(context, &plan))
        .or(agent_refused);
    Ok(plan.sealed())
}

/// An agent with no published image needs `--image` until it has a sandbox.
pub fn check_published(profile: &Profile, request: &Request, record: &Record) -> Result<()> {
    if !profile.unpublished || request.image.is_some() || record.image.is_some() {
        return Ok(());
    }
    Err(Failure::general(format!("{} has no published image", profile.name)).action(
        "name one with --image; `--image host` uses the agent that is installed on this machine",
    ))
}

fn image(
    context: &Context,
    profile: &Profile,
    record: &Record,
    request: &Request,
    keeps_root: bool,
) -> Result<Image> {
    let agent = &profile.name;

    let image = request
        .image
        .clone()
        .or_else(|| context.value(agent, "IMAGE"))
        .or_else(|| record.image.clone().filter(|_| keeps_root || profile.unpublished));
    let pull = context.parsed(agent, "PULL")?.unwrap_or(Pull::Missing);
    let typed = image.unwrap_or_else(|| profile.image.clone());
    let source = Source::parse(context, &typed)?;
    // A relative path would mean another image in another directory.
    let reference = if matches!(source, Source::Files(..)) { source.to_string() } else { typed };
    Ok(Image { reference, pull, source })
}

/// What must be shared for an agent of the host's, or why it is refused.
fn agent_mounts(
    context: &Context,
    profile: &Profile,
    has_host_usr: bool,
    writable: &[&Path],
) -> (HostAgent, Option<Failure>) {
    let binary = profile.binary.as_ref().filter(|_| profile.kind() == Kind::Agent);
    match binary.map(|binary| host_agent::find(context, binary, has_host_usr, writable)) {
        Some(Ok(found)) => (found, None),
        // An image is of use without it, if only to install the agent there.
        Some(Err(failure)) if !has_host_usr => {
            context.warn(failure.notice);
            Default::default()
        }
        other => (HostAgent::default(), other.and_then(Result::err)),
    }
}

/// The guest home, and whether brig makes it.
fn home(
    context: &Context,
    session: &Session,
    record: &Record,
    request: &Request,
    exists: bool,
) -> Result<(PathBuf, bool)> {
    let suffix: String = session.slug.iter().map(|slug| format!("-{slug}")).collect();
    // Where the Go brig kept homes before it recorded them.
    let oldest = context.dirs.home.join(format!("brig/{}{suffix}", session.profile().name));
    let variable = || context.value(&session.profile().name, "WORKSPACE").map(PathBuf::from);
    let (path, ephemeral) =
        match request.home.clone().or_else(variable).filter(|_| !request.recorded_home) {
            Some(named) => {
                let named: PathBuf =
                    context.cwd.join(context.expand_home(utf8(&named)?)).components().collect();
                (format!("{}{suffix}", utf8(&named)?).into(), false)
            }
            None => match record
                .made_home(context)
                .filter(|_| record.ephemeral)
                .and_then(|home| home.file_name())
            {
                Some(name) => (context.dirs.homes().join(name), true),
                None if record.home.is_absolute() => (record.home.clone(), false),
                None if exists && oldest.is_dir() => (oldest, false),
                None => (context.dirs.homes().join(&session.sandbox), true),
            },
        };
    let real = real_path(context, &path, "guest home")?;
    if real.exists() && !real.is_dir() {
        return Err(Failure::general(format!(
            "the guest home {} is not a directory",
            real.display()
        )));
    }
    Ok((real, ephemeral))
}

/// The project to mount, or why the remembered one is refused.
fn project(
    context: &Context,
    record: &Record,
    request: &Request,
) -> Result<(Option<Mount>, Option<Failure>)> {
    let real = match (&request.project, &record.project) {
        (Some(named), _) if !context.cwd.join(named).is_dir() || named.as_os_str().is_empty() => {
            return Err(Failure::general(format!(
                "the project {:?} is not an existing directory",
                named
            ))
            .action("if that word is for the agent, put it after --"));
        }
        (Some(named), _) => real_path(context, named, "project")?,
        (None, Some(remembered)) if !request.no_project => {
            match real_path(context, remembered, "project") {
                Err(failure) => {
                    return Ok((None, Some(failure.action("or run with --no-project"))));
                }
                Ok(real) if real.is_dir() => real,
                Ok(_) => {
                    context.warn(Notice::new(format!(
                        "the project {} is gone, so none is mounted",
                        remembered.display()
                    )));
                    return Ok((None, None));
                }
            }
        }
        _ => return Ok((None, None)),
    };
    let guest = format!("/work/{}", real.file_name().unwrap_or_default().display());
    Ok((Some(Mount { host: real, guest, mode: MountMode::ReadWrite }), None))
}

fn start_directory(context: &Context, home: &Mount, project: Option<&Mount>) -> String {
    let inside_home = context.cwd.strip_prefix(&home.host).ok().and_then(Path::to_str);
    match (project, inside_home) {
        (Some(project), _) => project.guest.clone(),
        (None, Some(below)) if !below.is_empty() => format!("{}/{below}", home.guest),
        _ => home.guest.clone(),
    }
}

fn skills(context: &Context, profile: &Profile, request: &Request) -> Result<Vec<Mount>> {
    let wanted = context.switch(&profile.name, "SKILLS", false)? || request.skills;
    let Some(config) = profile.host_config_dir.as_ref().filter(|_| wanted) else {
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
