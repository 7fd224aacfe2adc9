//! Builds the [`Plan`]. A flag wins over a variable, that over the record, and that over the profile.

use std::path::{Path, PathBuf};
use std::time::Duration;

use brig_base::paths::utf8;
use brig_base::{Context, Failure, Result};
use brig_config::duration::IdleStop;
use brig_config::mount::MountMode;
use brig_config::posture::Posture;
use brig_config::profile::{Profile, Proxying};
use brig_config::size::HistoryLimit;
use brig_image::source::Source;
use brig_image::trust::Verify;
use brig_state::record::{self, Record};

use crate::credentials::{Bindings, Credential, Delivery, Origin, State, Stored};
use crate::dependencies::Dependencies;
use crate::mount::Mount;
use crate::network::{self, Network};
use crate::plan::{Limits, Plan, Protect};
use crate::request::{Request, RuntimeStatus};
use crate::session::Session;
use crate::signer::{Signing, SigningConfig};
use crate::target::SessionTarget;
use crate::view::{self, View};
use crate::{
    git_directory, git_scope, host_agent, host_config, host_tools, image, layout, project_session,
    scripts, workspace,
};

/// That of a project session.
const DEFAULT_IDLE_STOP: IdleStop = IdleStop(Some(Duration::from_secs(30 * 60)));

pub fn resolve(
    context: &Context,
    session: &Session,
    record: Option<&Record>,
    request: &Request,
    mut status: RuntimeStatus,
    store: &mut dyn FnMut(&str) -> Stored<()>,
    has_host_usr: &dyn Fn(&Source) -> bool,
) -> Result<Plan> {
    let profile = &session.restricted_profile(context)?;
    let agent = &profile.name;
    let new_root =
        session.project.as_ref().filter(|_| record.is_none() && session.target.is_none());
    let blank = new_root
        .and_then(|root| project_session::inherited(context, agent, root))
        .unwrap_or_default();
    let target = session.target.as_ref();
    let outdated = record.filter(|record| target.is_some_and(|target| !target.made(record)));
    let carried = outdated.map(|record| SessionTarget::carry_over(record, agent));
    status.booted.take_if(|_| carried.is_some());
    let record =
        carried.as_ref().or(record).filter(|record| record.agent == *agent).unwrap_or(&blank);
    let has_additions = status.capabilities.as_ref().is_none_or(|able| able.additions);
    let root = session.project.as_ref().or(record.project_root.as_ref());
    let is_new = record.runtime.is_empty();
    let request = &target.map_or(request.clone(), |target| target.complete(request, record));
    let complete = |root: &PathBuf| {
        project_session::complete(context, session, record, request, root, has_additions)
    };
    let request = &root.map_or(Ok(request.clone()), complete)?;
    image::check_published(profile, request, record)?;
    let is_on = |asked: Option<bool>, of_profile: Option<bool>| {
        asked.or(of_profile).unwrap_or(root.is_some() && has_additions)
    };
    let [asked_path, asked_tools, asked_config] = [
        request.same_path.or(record.same_path),
        request.host_tools.or(record.host_tools),
        request.host_config.or(record.host_config),
    ];

    let (home, ephemeral) =
        workspace::home(context, session, record, request, status.booted.is_some())?;
    let home = Mount { host: home, guest: profile.guest_home.clone(), mode: MountMode::ReadWrite };
    let (mut project, project_refused) = workspace::project(context, record, request)?;
    let placed = project
        .as_ref()
        .filter(|_| is_on(asked_path, profile.same_path))
        .map(|project| layout::check_same_path(&project.host, &home));
    let same_path = placed == Some(Ok(()));
    // As a default it gives way, and only the flag or the profile is refused.
    let path_refused =
        placed.and_then(Result::err).filter(|_| asked_path.or(profile.same_path).is_some());
    if let Some(project) = project.as_mut().filter(|_| same_path) {
        project.guest = utf8(&project.host)?.into();
    }
    project.iter().for_each(|project| context.mark_shared(&project.host));
    let asked_dirs =
        request.guest_dirs.as_ref().map(|typed| layout::guest_dirs(typed, project.as_ref()));
    let asked_dirs = asked_dirs.transpose()?.or(record.guest_dirs.clone());
    let guest_dirs =
        layout::guest_dirs(&view::joined(&profile.guest_dirs, asked_dirs.as_ref()), None)?;
    let keeps_root = status.capabilities.as_ref().is_none_or(|able| able.keeps_root);
    let image = image::resolve(context, profile, record, request, keeps_root)?;

    let network = Network::resolve(context, (session, profile), record, request, &status)?;

    let variable = context
        .setting(agent, "PROXY_SECRETS")
        .map(|_| context.switch(agent, "PROXY_SECRETS", false));
    let asked_scope = request.git_scope.or(record.git_scope);
    let is_scoped = asked_scope.unwrap_or(profile.git_scope);
    let project_path = project.as_ref().map(|project| project.host.as_path());
    let git_scope =
        is_scoped.then(|| git_scope::resolve(context, profile, record, request, project_path));
    let git_scope = git_scope.transpose()?.unwrap_or_default();
    let asked_proxy = (request.proxy_secrets.or(variable.transpose()?))
        .or(is_scoped.then_some(true))
        .or(record.proxy_secrets)
        // Recorded, so that a session from before this default keeps its own.
        .or((is_new && profile.proxy_secrets.is_none() && is_on(None, None)).then_some(true));
    let proxying = profile.proxying(asked_proxy, has_additions);
    let proxy_secrets = proxying == Proxying::Always;
    let git_hosts = git_scope::token_hosts(context, agent, record, proxying);
    let scope_refused = (is_scoped && !proxy_secrets).then(|| {
        Failure::general("--git-scope needs --proxy-secrets, which is turned off")
            .action("turn that on, or add --no-git-scope")
    });
    // `--snapshot` is a kind of review, so it begins one, and `--no-review` ends it.
    let asked_review = request.review.or(request.snapshot.filter(|is_on| *is_on)).or(record.review);
    let review = asked_review.unwrap_or(profile.review || profile.snapshot);
    let asked_snapshot = request.snapshot.or(record.snapshot).filter(|_| review);
    let view = View::resolve(context, profile, record, request, project_path)?;

    let mut as_planned = profile.clone();
    as_planned.add_proxy_hosts(git_scope::TOKEN, &git_hosts);
    let login = profile.login.clone().filter(|login| {
        let is_usable = has_additions && network.posture != Posture::Offline;
        request.command.logs_in || is_usable && matches!(store(&login.secret), Stored::Found(()))
    });
    login.iter().for_each(|_| as_planned.prefer_login());
    let bindings = Bindings::new(context, profile, proxying)?;
    let mut credentials: Vec<_> =
        bindings.trace(context, &as_planned, store).into_iter().map(|t| t.credential).collect();
    credentials.sort_by(|one, other| (&one.name, one.delivery).cmp(&(&other.name, other.delivery)));
    let writable: Vec<&Path> = project
        .iter()
        .chain([&home])
        .chain(view.writable())
        .map(|mount| mount.host.as_path())
        .collect();
    let git_directory = project
        .as_ref()
        .filter(|_| has_additions)
        .and_then(|project| git_directory::find(context, project, &writable));
    let has_host_usr = has_host_usr(&image.source);
    let host_tools = is_on(asked_tools, profile.host_tools)
        .then(|| host_tools::find(context, project.as_ref(), has_host_usr));
    let dependencies = project_path.filter(|_| is_on(None, None)).map(|project| {
        Dependencies::resolve(context, project, &view.live_dirs.all, host_tools.is_some())
    });
    let rules_refused = dependencies.as_ref().and_then(|found| found.as_ref().err().cloned());
    let dependencies = dependencies.and_then(Result::ok);
    let scripts_with_tokens =
        scripts::with_tokens(context, profile, host_tools.as_ref(), has_host_usr);
    let host_config = is_on(asked_config, profile.host_config)
        .then(|| host_config::find(context, &mut as_planned));
    let env = request.env.iter().map(|(name, _)| name.clone());
    let env = env.filter(|name| bindings.allow_denied || !profile.deny.contains(name)).collect();
    let (asked_mem, asked_cpus) = (request.mem.or(record.mem), request.cpus.or(record.cpus));
    let lacks_agent = record.image_without_agent.as_ref() == Some(&image.reference);
    let has_host_agent = has_host_usr || lacks_agent;
    let (agent_mounts, agent_refused) = match has_host_agent {
        true => host_agent::resolve(context, profile, has_host_usr, host_tools.as_ref(), &writable),
        false => Default::default(),
    };
    let asked_docker = request.docker.or(record.docker);
    let asked_idle = request.idle_stop.or(record.idle_stop);
    // The variable is for all of the user's sandboxes, so a runtime that cannot stop one passes it over.
    let idle_variable = context.parsed(agent, "IDLE_STOP")?.filter(|_| has_additions);
    let idle_stop =
        (request.idle_stop.or(idle_variable).or(record.idle_stop).or(profile.idle_stop))
            .or(is_on(None, None).then_some(DEFAULT_IDLE_STOP));

    let history_variable = context.parsed(agent, "HISTORY")?.filter(|_| has_additions);
    let history = request.history.or(history_variable).or(record.history);
    let has_same_project =
        project_path.or(root.map(PathBuf::as_path)) == record.project_path().map(PathBuf::as_path);

    let (asked_browser, asked_sign) =
        (request.browser.or(record.browser), request.sign.or(record.sign));
    let asked_clipboard = request.clipboard.or(record.clipboard);
    let asked_auto_publish = request.auto_publish.or(record.auto_publish);
    let minds_signing =
        is_on(asked_sign, profile.sign) || asked_sign.or(profile.sign).is_some() && has_additions;
    let signing = minds_signing.then(|| {
        Signing::resolve(&SigningConfig::read(context, project_path), profile, record, request.sign)
    });
    let signing = signing.unwrap_or_default();

    let mut plan = Plan {
        session: session.name.clone(),
        profile: as_planned,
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
            mem: request
                .mem
                .or_else(|| context.number(agent, "MEM"))
                .or(record.mem)
                .unwrap_or(profile.mem),
            cpus: request
                .cpus
                .or_else(|| context.number(agent, "CPUS"))
                .or(record.cpus)
                .unwrap_or(profile.cpus),
        },
        agent_mounts,
        proxy_secrets,
        review,
        snapshot: review && asked_snapshot.unwrap_or(profile.snapshot),
        hide: view.hide.all,
        protect: Protect(view.protect.all),
        live_dirs: view.live_dirs.all,
        dependencies: dependencies.unwrap_or_default(),
        can_protect: has_additions,
        mounts: view.mounts,
        git_directory,
        docker: asked_docker.unwrap_or(profile.docker),
        same_path,
        host_tools,
        host_config,
        guest_dirs: if project.is_some() { guest_dirs } else { Vec::new() },
        env,
        idle_stop: idle_stop.filter(|stop| stop.0.is_some()),
        command: request.command,
        keeps_tmp: false,
        ends_with_lock: false,
        target: target.map(SessionTarget::planned),
        history: history.filter(|limit| *limit != HistoryLimit::Auto),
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
            snapshot: asked_snapshot,
            hide: view.hide.asked,
            protect: view.protect.asked,
            live_dirs: view.live_dirs.asked,
            mounts: view.asked_mounts,
            docker: asked_docker,
            project_root: root.cloned(),
            mem: root.and(asked_mem),
            cpus: root.and(asked_cpus),
            same_path: asked_path,
            host_tools: asked_tools,
            host_config: asked_config,
            guest_dirs: asked_dirs,
            idle_stop: asked_idle,
            git_scope: asked_scope,
            git_hosts,
            git_remotes: git_scope.clone(),
            browser: asked_browser,
            sign: asked_sign,
            signing: signing.found,
            clipboard: asked_clipboard,
            auto_publish: asked_auto_publish,
            image_without_agent: lacks_agent.then(|| image.reference.clone()),
            target: target.map(|target| target.record.clone()),
            batch: record.batch.clone(),
            is_fork: record.is_fork,
            project_id: record.project_id.clone().filter(|_| has_same_project),
            moved_from: record.moved_from.clone().filter(|_| has_same_project),
            history: request.history.or(record.history),
        },
        bindings,
        proxying,
        scripts_with_tokens,
        git_scope,
        browser: is_on(asked_browser, profile.browser),
        login,
        clipboard: is_on(asked_clipboard, profile.clipboard),
        auto_publish: asked_auto_publish.unwrap_or(profile.auto_publish),
        sign: signing.signer,
        unsigned: signing.withheld,
        git_config: context.switch(agent, "GIT_CONFIG", is_scoped)?,
        trust_workspace: context.switch(agent, "TRUST_WORKSPACE", true)?,
        has_host_usr,
        has_host_agent,
        directory: workspace::start_directory(context, &home, project.as_ref(), root.is_some()),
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
        .or(path_refused)
        .or(scope_refused)
        .or(rules_refused)
        .or(signing.refused)
        .or(view.refused)
        .or_else(|| view::refusal(context, &plan))
        .or(agent_refused);
    Ok(plan.sealed())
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
