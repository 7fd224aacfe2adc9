//! Starts a sandbox: turns a session and a request into a guest that takes commands.

use brig_base::failure::Kind;
use brig_base::failure::Reason;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result, ResultExt, files};
use brig_config::profile::Proxying;
use brig_image::source::Source;
use brig_plan::Plan;
use brig_plan::request::{CommandOptions, Request};
use brig_plan::session::Session;
use brig_runtime::{Runtime, State};
use brig_state::questions::Queue;
use brig_state::record::{self, Discarded, Record};
use brig_state::{checkpoint, exposure};

use crate::credentials::exposed::masks_of;
use crate::credentials::ledger::{Ledger, Recipient, Trigger};
use crate::credentials::{Credentials, login};
use crate::git_access::GitAccess;
use crate::host_config::{HostConfig, managed};
use crate::protected::Pending;
use crate::remove::{self, Temporary};
use crate::resolve::Resolved;
use crate::running::Running;
use crate::sandbox::{Sandbox, lock};
use crate::setup::{self, Setup};
use crate::{
    accounts, approval, attached, first_run, git_scope, history, home, housekeeping, network,
    pending, programs, projects, services, variables,
};

/// Boots the sandbox unless it is running as planned, and gives it its credentials. `on_plan` is called with
/// the plan once nothing in it is refused, and before anything is changed.
#[tracing::instrument(level = "debug", skip_all, fields(sandbox = session.sandbox))]
pub fn start<'a>(
    context: &'a Context,
    session: &Session,
    request: &Request,
    progress: &dyn Progress,
    on_plan: &dyn Fn(&Plan, &Credentials),
) -> Result<Running> {
    let _lock = lock(context, &session.sandbox, progress)?;
    housekeeping::finish_for(context, &session.sandbox)?;
    if !request.command.remove {
        return start_locked(context, session, request, progress, on_plan);
    }
    remove::check_new(&Resolved::new(context, session, request)?, context)?;
    start_locked(context, session, request, progress, on_plan).inspect_err(|_| {
        let made = Sandbox::open(context, session.clone(), request);
        if let Some(sandbox) = made.ok().filter(|sandbox| sandbox.record.is_some()) {
            sandbox.remove_unused(progress);
        }
    })
}

fn start_locked<'a>(
    context: &'a Context,
    session: &Session,
    request: &Request,
    progress: &dyn Progress,
    on_plan: &dyn Fn(&Plan, &Credentials),
) -> Result<Running> {
    checkpoint::check_not_restoring(context, &session.sandbox, &session.reference().to_string())?;
    let mut resolved = Resolved::new(context, session, request)?;
    resolved.selection.runtime()?.check_usable()?;
    let is_foreign = resolved.selection.runtime()?.is_foreign(&session.sandbox)?;
    if resolved.plan.project_refused.is_none() {
        session.check_owner(resolved.record.as_ref())?;
    }
    approval::check(context, session, &resolved)?;
    if resolved.plan.refused.is_none() {
        first_run::confirm_project(context, &resolved, progress)?;
        resolved = first_run::with_answers(context, session, request, resolved, progress)?;
        resolved.plan.managed = managed::read(context, &resolved.plan)?;
        if !resolved.is_running || request.settings.internet.is_some() {
            network::learn(context, &mut resolved.plan, progress);
        }
    }
    let plan = &resolved.plan;
    let runtime = resolved.selection.runtime()?;
    let vault = &resolved.vault;
    let profile = Some(&plan.profile);
    // Stale credentials are withdrawn before the checks below, so that they go even if this run is refused.
    if let Some(record) = &resolved.record
        && resolved.is_running
        && !is_foreign
        && record.agent == plan.profile.name
        && session.agent.refused.is_none()
        && !plan.command.recreates
    {
        // A sandbox that is not proxied keeps its imported login until it restarts.
        let profile =
            if plan.proxying != Proxying::Never { profile } else { Some(session.profile()) };
        withdraw_stale(&Recipient { context, vault, runtime, record, profile })?;
    }
    check_no_credentials_command(context, &plan.profile.name)?;
    let mut credentials = Credentials::open(context, vault, plan)?;
    plan.refused.clone().map_or(Ok(()), Err)?;
    credentials.check_deliverable()?;
    plan.provider.warnings.iter().for_each(|notice| context.warn(notice.clone()));
    git_scope::confirm(&resolved, request, progress)?;
    let git = GitAccess::resolve(context, plan)?;
    git.signing_notice(plan).into_iter().for_each(|notice| context.warn(notice));
    on_plan(plan, &credentials);
    if !resolved.is_running {
        first_run::restrictions(context, plan).into_iter().for_each(|notice| context.warn(notice));
    }
    runtime.check_enforceable(plan)?;
    credentials.substitute(context, vault, &plan.profile);
    let mut env = variables::of_sandbox(context, plan, &credentials, &git);
    if resolved.record.is_none() && plan.target.is_none() {
        first_run::summary(plan, &resolved.capabilities)
            .into_iter()
            .for_each(|notice| context.warn(notice));
    }
    let mut unanswered = Vec::new();
    let first_times = |record: &Record| (record.has_asked, record.git_remotes.is_some());
    if resolved.record.as_ref().map(first_times) != Some(first_times(&plan.record)) {
        network::first_run::notice(plan).into_iter().for_each(|notice| context.warn(notice));
        unanswered = network::offer_project_hosts(context, plan, progress)?;
    }
    progress.check_cancelled()?;
    let has_booted = bring_up(context, &resolved, &git, &env, progress)?;
    Queue::of(context, &plan.sandbox).add(&unanswered)?;
    // A missing agent needs a second boot: only the guest can tell what its root holds, and a share cannot be
    // added while it runs.
    if has_booted && programs::needs_host_agent(context, runtime, plan)? {
        context.warn(programs::host_agent_notice(plan));
        runtime.stop(&plan.sandbox)?;
        Record { image_without_agent: plan.record.settings.image.clone(), ..plan.record.clone() }
            .save(context)?;
        let command = CommandOptions { recreates: false, ..request.command };
        return start_locked(
            context,
            session,
            &Request { command, ..request.clone() },
            progress,
            on_plan,
        );
    }
    programs::check_docker(context, runtime, plan)?;
    let recipient = Recipient { context, vault, runtime, record: &plan.record, profile };
    recipient.give(&credentials)?;
    accounts::give(context, runtime, plan, has_booted && !plan.command.serves_ssh)?;
    if !plan.command.logs_in {
        recipient.sync_login()?;
        login::warn(context, vault, plan);
    }
    if let Some(pending) =
        Pending::or_warn(context, &plan.sandbox).filter(|_| !plan.command.serves_ssh)
    {
        context.warn(pending.notice(&plan.record.reference().to_string()));
    }
    if !plan.command.serves_ssh && (has_booted || request.command.needs_services) {
        let questions = network::open_questions(context, &plan.sandbox);
        network::reminder(&plan.record.reference().to_string(), &questions)
            .into_iter()
            .for_each(|notice| context.warn(notice));
    }
    services::start(context, runtime, plan, progress)?;
    let own = variables::of_command(context, plan);
    let mut masks = credentials.masks(&plan.profile);
    let mut exposed: Vec<_> =
        credentials.exposed(&plan.profile).map(|(entry, _)| entry.label().to_owned()).collect();
    for (name, value) in variables::secret(plan, &own) {
        masks.extend(masks_of(value));
        exposed.push(name.clone());
    }
    env.extend(own);
    Ok(Running {
        _in_run: history::begin_run(context, runtime, plan)?,
        context: context.clone(),
        session: session.clone(),
        env,
        exposed,
        masks,
        attached: attached::join(context, &plan.sandbox)?,
        can_hold: resolved.capabilities.additions,
        temporary: request
            .command
            .remove
            .then(|| Temporary::of(context, &plan.sandbox))
            .transpose()?,
        selection: resolved.selection,
        plan: resolved.plan,
    })
}

fn withdraw_stale(recipient: &Recipient<'_>) -> Result<()> {
    let reference = recipient.record.reference();
    let outcomes = recipient
        .refresh(Trigger::Check)
        .map_err(|failure| failure.action(format!("run `brig stop {reference}`")))?;
    for outcome in outcomes.iter().filter(|outcome| outcome.is_withdrawn && !outcome.was_exposed) {
        recipient.context.warn(outcome.notice(&reference));
    }
    Ok(())
}

fn check_no_credentials_command(context: &Context, agent: &str) -> Result<()> {
    let Some(setting) = context.setting(agent, "CREDENTIALS_CMD") else { return Ok(()) };
    let import = format!("brig secret import {agent} <name> --from-command '<command>'");
    let failure =
        Failure::general(format!("{} is set, and brig runs no such command", setting.name));
    Err(failure.action(format!("unset it, and store the value once: {import}")))
}

/// Prepares the review, the root and the home, and boots the sandbox if it needs that. Returns whether it
/// booted. On a failure, it removes what it has made.
fn bring_up(
    context: &Context,
    resolved: &Resolved,
    git: &GitAccess,
    env: &[(String, Secret)],
    progress: &dyn Progress,
) -> Result<bool> {
    let plan = &resolved.plan;
    let runtime = resolved.selection.runtime()?;
    let before = resolved.record.as_ref().filter(|record| !record.runtime.is_empty());
    let stored = Record::load(context, &plan.sandbox)?;
    // The user is asked before anything is changed, so that a refusal leaves the sandbox as it was.
    let restart = resolved
        .is_running
        .then(|| reason_to_restart(context, runtime, plan))
        .transpose()?
        .flatten();
    restart
        .iter()
        .try_for_each(|why| attached::confirm_restart(context, &plan.record, why, progress))?;
    if let Some(why) = restart.as_ref().filter(|_| pending::ends_partial_review(context, plan)) {
        stop_to_restart(context, runtime, plan, why, progress)?;
    }
    pending::prepare(context, runtime, plan)?;
    let mut state = runtime.state(&plan.sandbox)?;

    let is_another = |old: &&String| Source::parse(context, old).as_ref() != Ok(&plan.image.source);
    let old_image = before.and_then(|before| before.settings.image.as_ref()).filter(is_another);
    let old_image =
        old_image.filter(|_| state != State::Absent && resolved.capabilities.keeps_root);
    if let Some(old) = old_image.filter(|_| !plan.command.recreates) {
        confirm_new_image(plan, old, progress)?;
    }
    let resets_root = old_image.is_some() || plan.command.recreates && state != State::Absent;
    // The old root is given up only when the new one is at hand.
    let setup = match resets_root || state == State::Absent {
        true => Setup::obtain(context, runtime, plan, progress)?,
        false => None,
    };
    if resets_root {
        let images = runtime.images().filter(|_| setup.is_none());
        images.map_or(Ok(()), |images| images.fetch(plan, progress))?;
        runtime.stop(&plan.sandbox)?;
        runtime.remove(&plan.sandbox)?;
        state = State::Absent;
    } else if state == State::Stopped || state == State::Running && plan.command.needs_services {
        setup::warn_if_outdated(context, plan);
    }
    if plan.record.ephemeral {
        Discarded::of(context, &plan.home.host).sweep(&plan.home.host)?;
    }
    let makes_home = plan.record.ephemeral && !plan.home.host.exists();
    let started = home::prepare(context, plan, git)
        .and_then(|()| HostConfig::read(context, plan).deliver())
        .and_then(|()| {
            if let Some(setup) = setup {
                // The record comes first, so that no root is ever without the configuration that made it.
                exposure::begin(context, &plan.sandbox, plan.writable_directories(), before)?;
                plan.record.save(context)?;
                setup.apply(context, plan)?;
            }
            pending::with_base(context, runtime, plan, || {
                boot_or_update(context, resolved, env, before, state, restart, progress)
            })
        });
    started.inspect_err(|_| {
        if state == State::Absent {
            runtime.remove(&plan.sandbox).or_log("remove the sandbox that did not start");
            exposure::end(context, &plan.sandbox, None);
        }
        if makes_home {
            files::remove_tree(&plan.home.host).or_log("remove the new home");
        }
        let restored = stored
            .map_or_else(|| record::forget(context, &plan.sandbox), |stored| stored.save(context));
        restored.or_log("put the record back");
    })
}

impl Sandbox {
    /// Boots the sandbox unless it is running as planned. The caller can cancel the start through
    /// [`Progress::is_cancelled`].
    pub fn start(&self, request: &Request, progress: &dyn Progress) -> Result<Running> {
        start(&self.context.refreshed(), &self.session, request, progress, &|_, _| ())
    }

    /// Runs `action` with the sandbox running. A stopped one is booted from its record, with no
    /// credentials, and stopped again. The caller holds the lock.
    pub(crate) fn while_running<T>(
        &self,
        progress: &dyn Progress,
        action: impl FnOnce(&Plan) -> Result<T>,
    ) -> Result<T> {
        let context = &self.context;
        let runtime = self.runtime()?;
        let Resolved { mut plan, capabilities, .. } =
            Resolved::from_record(context, &self.session)?;
        checkpoint::check_not_restoring(context, self.name(), &self.reference)?;
        if !capabilities.keeps_root {
            return Err(capabilities.cannot(Kind::Unenforceable, "keep a sandbox's root"));
        } else if runtime.state(&plan.sandbox)? == State::Running {
            return action(&plan);
        }
        // No agent runs here, so its provider does not matter.
        plan.refused
            .clone()
            .filter(|why| Some(why) != plan.provider.refused.as_ref())
            .map_or(Ok(()), Err)?;
        plan.record.project_id = projects::register(context, runtime, &plan)?;
        history::prepare_boot(context, runtime, &plan)?;
        pending::prepare(context, runtime, &plan)?;
        home::prepare(context, &plan, &GitAccess::default())?;
        exposure::begin(context, &plan.sandbox, plan.writable_directories(), Some(&plan.record))?;
        Ledger::reset(context, &plan.sandbox)?;
        let plan = Plan { keeps_tmp: true, ..plan };
        runtime.boot(&plan, &[], progress)?;
        let outcome = action(&plan);
        runtime.stop(&plan.sandbox).and(outcome)
    }
}

/// How a running sandbox differs from the plan, where only a new boot can close the gap.
fn reason_to_restart(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
) -> Result<Option<String>> {
    if plan.command.recreates {
        return Ok(Some("--recreate makes it anew".into()));
    } else if runtime.is_foreign(&plan.sandbox)? {
        return Ok(Some(attached::FOREIGN.into()));
    } else if let Some(why) = runtime.drift(plan)? {
        return Ok(Some(why));
    }
    let Some(tool) = runtime.images().and_then(|images| images.missing_tool(plan)) else {
        return Ok(None);
    };
    let why = format!("it was started without {}", tool.display());
    // Another terminal's PATH is no reason to end an agent.
    if attached::is_any(context, &plan.sandbox) {
        context.warn(Notice::new(format!("{} is in use, and {why}", plan.sandbox)));
        return Ok(None);
    }
    Ok(Some(why))
}

#[tracing::instrument(level = "debug", skip_all, fields(state = state.word()))]
fn boot_or_update(
    context: &Context,
    resolved: &Resolved,
    env: &[(String, Secret)],
    before: Option<&Record>,
    state: State,
    restart: Option<String>,
    progress: &dyn Progress,
) -> Result<bool> {
    let plan = &resolved.plan;
    let runtime = resolved.selection.runtime()?;
    // The record is saved before the boot, so that `ls` and `rm` know of the sandbox even if brig is killed.
    let save = || if before == Some(&plan.record) { Ok(()) } else { plan.record.save(context) };
    if state == State::Running {
        let Some(why) = restart else {
            return runtime.update(plan, &save).map(|()| false);
        };
        stop_to_restart(context, runtime, plan, &why, progress)?;
    }
    exposure::begin(context, &plan.sandbox, plan.writable_directories(), before)?;
    save()?;
    history::prepare_boot(context, runtime, plan)?;
    Ledger::reset(context, &plan.sandbox)?;
    runtime.boot(plan, env, progress).map(|()| true)
}

fn stop_to_restart(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
    why: &str,
    progress: &dyn Progress,
) -> Result<()> {
    let notice = Notice::new(format!("restarting {}: {why}", plan.sandbox));
    context.warn(notice.note("commands that are attached to it are cut off"));
    progress.stage(&format!("stopping {}", plan.sandbox));
    runtime.stop(&plan.sandbox)
}

fn confirm_new_image(plan: &Plan, old: &str, progress: &dyn Progress) -> Result<()> {
    let change = format!(
        "{} was made from {old}; {} resets its root, and what was installed there is lost",
        plan.sandbox, plan.image.reference
    );
    match progress.confirm(&format!("{change}. Its home and project stay. Go on?")) {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::general("nothing was changed").because(Reason::Declined)),
        None => Err(Failure::general(change)
            .because(Reason::NeedsAnswer)
            .action("run this on a terminal, which keeps its home")
            .action(format!(
                "or first `brig rm {}`, which also deletes a home that brig made",
                plan.record.reference()
            ))),
    }
}
