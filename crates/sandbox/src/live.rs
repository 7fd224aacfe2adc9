//! Carries a changed secret, profile or policy to the running sandboxes that it concerns.
//!
//! Each function returns a failure for each sandbox that it could not reach.

use brig_base::progress::Progress;
use brig_base::{Context, Failure, Notice, Result};
use brig_config::policy::{self, Attachments};
use brig_config::posture::Posture;
use brig_config::profile::{Catalog, Profile};
use brig_egress::Filter;
use brig_plan::session::Session;
use brig_runtime::State;
use brig_runtime::logins::Outcome;
use brig_secrets::Vault;
use brig_state::record::{self, Record};

use crate::credentials::ledger::{self, Ledger, Recipient, Trigger};
use crate::runtimes::RuntimeSelection;
use crate::sandbox::lock;

/// Whether a change concerns the session with this profile and label.
type Concerns<'a> = &'a dyn Fn(&Profile, Option<&str>) -> bool;

#[derive(Clone, Copy)]
enum Change<'a> {
    Secret(&'a str),
    Login,
    Profile,
}

/// Renews or withdraws the secret `name` in the running sandboxes, after it was written or deleted. The
/// caller must not hold the store's lock, since refreshing a login takes it.
pub fn after_secret(
    context: &Context,
    vault: &Vault,
    name: &str,
    progress: &dyn Progress,
) -> Result<Vec<Failure>> {
    let catalog = Catalog::load_quietly(context);
    let logs_in_with_it = |record: &Record| {
        let profile = match record.target {
            Some(_) => Session::profile_of(context, &catalog, record),
            None => catalog.find(&record.agent).map(|agent| agent.profile),
        };
        profile.is_ok_and(|profile| profile.login.is_some_and(|login| login.secret == name))
    };
    let change_of = |record: &Record| match logs_in_with_it(record) {
        true => Some(Change::Login),
        false => Ledger::may_hold(context, &record.sandbox, name).then_some(Change::Secret(name)),
    };
    update_credentials(context, vault, &change_of, progress)
}

/// Updates the credentials of the running sandboxes after a change to the profile `agent`. This includes the
/// sandboxes of profiles that are based on it.
pub fn after_profile(
    context: &Context,
    agent: &str,
    progress: &dyn Progress,
) -> Result<Vec<Failure>> {
    let catalog = Catalog::load_quietly(context);
    let descendants = catalog.descendants(agent);
    let concerns = |record: &Record| record.agent == agent || descendants.contains(&&*record.agent);
    update_credentials(
        context,
        &Vault::new(context),
        &|record| concerns(record).then_some(Change::Profile),
        progress,
    )
}

/// Updates the rules of the running sandboxes that are bound to the policy `name`, after it has changed.
pub fn after_policy(
    context: &Context,
    name: &str,
    progress: &dyn Progress,
) -> Result<Vec<Failure>> {
    let attachments = Attachments::load(context)
        .map_err(|failure| failure.note("running sandboxes still have their old rules"))?;
    update_policies(
        context,
        &|profile, label| attachments.bound(profile, label).iter().any(|bound| bound == name),
        progress,
    )
}

/// Updates the rules of the running sandboxes after a policy was attached to `agent`, or detached from it. If
/// `only` names a session, the others are left alone.
pub fn after_attachment(
    context: &Context,
    agent: &str,
    only: Option<&str>,
    progress: &dyn Progress,
) -> Result<Vec<Failure>> {
    update_policies(
        context,
        &|profile, label| profile.name == agent && (only.is_none() || only == label),
        progress,
    )
}

fn for_each_sandbox(
    context: &Context,
    what: &str,
    visit: impl Fn(&str) -> Result<()>,
) -> Result<Vec<Failure>> {
    let failure_of = |sandbox: &String| {
        let cause = visit(sandbox).err()?;
        let text = format!("{sandbox} may still have its old {what}: {}", cause.notice.text);
        Some(Failure::new(cause.kind, text).action("stop it").caused_by(cause))
    };
    Ok(record::ever_locked(context)?.iter().filter_map(failure_of).collect())
}

fn update_credentials<'a>(
    context: &Context,
    vault: &Vault,
    change_of: &dyn Fn(&Record) -> Option<Change<'a>>,
    progress: &dyn Progress,
) -> Result<Vec<Failure>> {
    for_each_sandbox(context, "credentials", |sandbox| {
        // The lock waits for any boot in progress, which may have read the old value.
        let _lock = lock(context, sandbox, progress)?;
        let Some(record) = Record::load(context, sandbox)? else { return Ok(()) };
        let Some(change) = change_of(&record) else { return Ok(()) };
        ledger::with_recipient(context, vault, &record, |recipient| carry(recipient, change))
    })
}

fn carry(recipient: &Recipient<'_>, change: Change<'_>) -> Result<()> {
    let context = recipient.context;
    let reference = recipient.record.reference();
    let trigger =
        if let Change::Secret(name) = change { Trigger::Secret(name) } else { Trigger::Check };
    // A guest can make the refresh fail. Its error is held until the login is synced, so that the guest
    // cannot keep a login from being revoked.
    let refreshed = recipient.refresh(trigger);
    let login = (!matches!(change, Change::Secret(_))).then(|| recipient.sync_login());
    refreshed?.iter().for_each(|outcome| context.warn(outcome.notice(&reference)));
    let is_online = recipient.record.settings.network != Some(Posture::Offline);
    match (change, login.transpose()?) {
        (Change::Login, Some(Outcome::Changed)) => {
            context.warn(Notice::new(format!("the change is in force on {reference}")))
        }
        (Change::Login, Some(Outcome::NeedsRestart)) if is_online => {
            context.warn(Notice::new(format!(
                "{reference} gets the login when its next command restarts it"
            )));
        }
        _ => {}
    }
    Ok(())
}

fn update_policies(
    context: &Context,
    concerns: Concerns<'_>,
    progress: &dyn Progress,
) -> Result<Vec<Failure>> {
    let catalog = Catalog::load_quietly(context);
    let profile_of = |record: &Record| Session::profile_of(context, &catalog, record);
    let is_spared = |record: &Record| {
        let users = record
            .target
            .as_ref()
            .map(|_| Session::of_record(context, &catalog, record)?.users_profile(context));
        profile_of(record).is_ok_and(|profile| !concerns(&profile, record.label().as_deref()))
            && users.is_none_or(|users| {
                users.is_ok_and(|users| users.is_none_or(|users| !concerns(&users, None)))
            })
    };
    for_each_sandbox(context, "rules", |sandbox| {
        if Record::load(context, sandbox)?.is_some_and(|record| is_spared(&record)) {
            return Ok(());
        }
        // The lock waits for any boot in progress, which may have read the old rules.
        let _lock = lock(context, sandbox, progress)?;
        let record = Record::load(context, sandbox)?.filter(|record| !is_spared(record));
        record.map_or(Ok(()), |record| set_policy(context, &record, profile_of(&record)))
    })
}

/// Puts the current rules in force on a running sandbox. If they cannot be read, all connections are refused.
fn set_policy(context: &Context, record: &Record, profile: Result<Profile>) -> Result<()> {
    let selection = RuntimeSelection::make(context, profile.as_ref().ok(), Some(record))?;
    let reference = record.reference();
    let runtime = selection.runtime()?;
    if runtime.state(&record.sandbox)? != State::Running {
        return Ok(());
    }
    let Some(gateway) = runtime.gateway() else {
        let notice = Notice::new(format!("{reference} keeps its old rules while it runs"));
        context.warn(
            notice.action(format!("the next `brig run {reference}` restarts it with the new ones")),
        );
        return Ok(());
    };
    let bound = profile.and_then(|profile| match record.target {
        Some(_) => {
            Session::of_record(context, &Catalog::load_quietly(context), record)?.policies(context)
        }
        None => policy::bound(context, (&profile, reference.label.as_deref()), None, &[]),
    });
    let (filter, text) = match bound {
        Ok((_, filter)) => (filter, format!("the change is in force on {reference}")),
        Err(failure) => {
            (Filter::sealed(), format!("nothing leaves {reference} now: {}", failure.notice.text))
        }
    };
    gateway.set_policy(&record.sandbox, &filter).map(|()| context.warn(Notice::new(text)))
}
