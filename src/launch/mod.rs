//! From a run line to a sandbox that takes commands.

mod credentials;
pub mod git;
mod home;
mod ledger;
pub mod live;
pub mod login;

use std::fs::File;

use brig_base::failure::Kind;
use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Notice, Result, files};
use brig_image::source::Source;
use brig_plan::Plan;
use brig_plan::resolve::Request;
use brig_plan::session::Session;
use brig_runtime::{Exec, Runtime, State};
use brig_state::exposure;
use brig_state::record::{self, Discarded, Record};

pub use self::credentials::{Delivered, Login, Named};
use self::ledger::{Ledger, Recipient, Trigger};
use crate::console::{self, Spinner};
use crate::launch::git::GitAccess;
use crate::target::Target;
use crate::{envelope, pending};

pub fn lock(context: &Context, sandbox: &str, progress: &dyn Progress) -> Result<File> {
    record::lock(context, sandbox, || {
        progress.stage(&format!("waiting for another command on {sandbox}"))
    })
}

pub struct Launched<'a> {
    pub target: Target<'a>,
    /// The variables that a command in it gets.
    pub exec: Exec,
}

/// Boots the sandbox unless it is running as planned.
pub fn bring_up<'a>(
    context: &'a Context,
    session: &Session,
    request: &Request,
) -> Result<Launched<'a>> {
    let spinner = Spinner;
    let _lock = lock(context, &session.sandbox, &spinner)?;
    let target = Target::resolve(context, session, request)?;
    let (plan, runtime) = (&target.plan, target.choice.runtime()?);
    runtime.check_usable()?;
    if plan.project_refused.is_none() {
        session.check_owner(target.record.as_ref())?;
    }
    let (vault, profile) = (&target.vault, Some(&plan.profile));
    // Before anything that can fail: what is no longer allowed goes even if this run does not.
    if let Some(record) = &target.record
        && target.is_running
        && record.agent == plan.profile.name
        && session.agent.refused.is_none()
    {
        let outcomes =
            Recipient { context, vault, runtime, record, profile }.refresh(Trigger::Check);
        let withdrawn = outcomes
            .iter()
            .flatten()
            .filter(|outcome| outcome.is_withdrawn && !outcome.was_exposed);
        withdrawn.for_each(|outcome| context.warn(live::describe(&record.reference(), outcome)));
        outcomes
            .map_err(|failure| failure.action(format!("run `brig stop {}`", record.reference())))?;
    }
    if let Some(setting) = context.setting(&plan.profile.name, "CREDENTIALS_CMD") {
        let import =
            format!("brig secret import {} <name> --from-command '<command>'", plan.profile.name);
        let failure =
            Failure::general(format!("{} is set, and brig runs no such command", setting.name));
        return Err(failure.action(format!("unset it, and store the value once: {import}")));
    }
    let mut delivered = Delivered::open(context, &target.vault, plan)?;
    plan.refused.clone().map_or(Ok(()), Err)?;
    delivered.check_deliverable()?;
    let git = GitAccess::resolve(context, plan)?;
    spinner.detail(&envelope::render(plan, &delivered));
    runtime.probe(plan)?;
    delivered.substitute(context, &target.vault, &plan.profile);
    let exec = environment(context, plan, &delivered, &git);

    let before = target.record.as_ref().filter(|record| !record.runtime.is_empty());
    let stored = Record::load(context, &plan.sandbox)?;
    pending::prepare(context, runtime, plan)?;
    let mut state = runtime.state(&plan.sandbox)?;
    let is_another = |old: &&String| Source::parse(context, old).as_ref() != Ok(&plan.image.source);
    let old_image = before.and_then(|before| before.image.as_ref()).filter(is_another);
    if let Some(old) =
        old_image.filter(|_| state != State::Absent && target.capabilities.keeps_root)
    {
        confirm_new_image(plan, old)?;
        runtime.fetch_image(plan, &spinner)?;
        runtime.stop(&plan.sandbox)?;
        runtime.remove(&plan.sandbox)?;
        state = State::Absent;
    }
    if plan.record.ephemeral {
        Discarded::of(context, &plan.home.host).sweep(&plan.home.host)?;
    }
    let made_home = plan.record.ephemeral && !plan.home.host.exists();
    let started = home::prepare(context, plan, &git)
        .and_then(|()| start(context, runtime, plan, &exec.env, before, state, &spinner));
    if let Err(failure) = started {
        if state == State::Absent {
            let _ = runtime.remove(&plan.sandbox);
            exposure::end(context, &plan.sandbox, None);
        }
        if made_home {
            let _ = files::remove_tree(&plan.home.host);
        }
        let _ = stored
            .map_or_else(|| record::forget(context, &plan.sandbox), |stored| stored.save(context));
        return Err(failure);
    }
    Recipient { context, vault, runtime, record: &plan.record, profile }.give(&delivered)?;
    Ok(Launched { target, exec })
}

/// As [`bring_up`], for a verb that starts no command.
pub fn detached(context: &Context, session: &Session, request: &Request) -> Result<Plan> {
    bring_up(context, session, request).map(|launched| launched.target.plan)
}

/// Has an existing sandbox running, for a verb that starts no command in it and opens no secret.
/// The caller holds the lock.
pub fn as_it_was(
    context: &Context,
    session: &Session,
    runtime: &dyn Runtime,
    progress: &dyn Progress,
) -> Result<Plan> {
    let Target { plan, capabilities, .. } = Target::as_recorded(context, session)?;
    if !capabilities.keeps_root {
        return Err(capabilities.cannot(Kind::Unenforceable, "keep a sandbox's root"));
    } else if runtime.state(&plan.sandbox)? != State::Running {
        plan.refused.clone().map_or(Ok(()), Err)?;
        home::prepare(context, &plan, &GitAccess::default())?;
        exposure::begin(context, &plan.sandbox, plan.writable_directories(), Some(&plan.record))?;
        Ledger::reset(context, &plan.sandbox)?;
        runtime.boot(&plan, &[], progress)?;
    }
    Ok(plan)
}

fn start(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
    env: &[(String, Secret)],
    before: Option<&Record>,
    state: State,
    progress: &dyn Progress,
) -> Result<()> {
    // Saved first, so that whatever is killed from here on, `ls` and `rm` know of the sandbox.
    let save = || if before == Some(&plan.record) { Ok(()) } else { plan.record.save(context) };
    if state == State::Running {
        let Some(why) = runtime.drift(plan)? else {
            // Nothing is opened for a guest that has hung, nor before the record has it.
            runtime.check_responsive(plan)?;
            return save().and_then(|()| runtime.update(plan));
        };
        let notice = Notice::new(format!("restarting {}: {why}", plan.sandbox));
        context.warn(notice.note("commands that are attached to it are cut off"));
        progress.stage(&format!("stopping {}", plan.sandbox));
        runtime.stop(&plan.sandbox)?;
    }
    exposure::begin(context, &plan.sandbox, plan.writable_directories(), before)?;
    save()?;
    Ledger::reset(context, &plan.sandbox)?;
    runtime.boot(plan, env, progress)
}

fn confirm_new_image(plan: &Plan, old: &str) -> Result<()> {
    let change = format!(
        "{} was made from {old}; {} resets its root, and what was installed there is lost",
        plan.sandbox, plan.image.reference
    );
    match console::confirm(&format!("{change}. Its home and project stay. Go on?")) {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::general("nothing was changed")),
        None => Err(Failure::general(change)
            .action("run this on a terminal, which keeps its home")
            .action(format!(
                "or first `brig rm {}`, which also deletes a home that brig made",
                plan.record.reference()
            ))),
    }
}

fn environment(context: &Context, plan: &Plan, delivered: &Delivered, git: &GitAccess) -> Exec {
    let plain = |(name, value): (&str, &str)| (name.to_owned(), Secret::new(value));
    let prompt = context.var("GIT_TERMINAL_PROMPT").unwrap_or("0".into());
    // Of two with one name, the later counts.
    let mut env = vec![plain(("HOME", &plan.home.guest))];
    let profile = &plan.profile;
    let trusting = profile.trust_env.iter().filter(|_| plan.trust_workspace);
    let on_host = profile.host_image_env.iter().filter(|_| plan.has_host_usr);
    env.extend(trusting.chain(on_host).map(|(name, value)| plain((name, value))));
    env.extend(delivered.variables.iter().cloned());
    env.push(plain(("GIT_TERMINAL_PROMPT", &prompt)));
    env.extend(git.variables().into_iter().map(plain));
    Exec { env, ..Exec::default() }
}
