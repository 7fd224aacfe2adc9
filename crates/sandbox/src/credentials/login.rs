//! Keeps a running sandbox in step with the stored login of its agent.

use brig_base::secret::Secret;
use brig_base::{Context, Notice, Result};
use brig_config::profile::Profile;
use brig_plan::Plan;
use brig_runtime::logins::Outcome;
use brig_secrets::Vault;
use brig_secrets::login::Login;

use super::ledger::Recipient;

impl Recipient<'_, '_> {
    /// Gives the login if one is stored, and else takes it back.
    #[tracing::instrument(name = "login", level = "debug", skip_all)]
    pub fn sync_login(&self) -> Result<Outcome> {
        let (Some(logins), sandbox) = (self.runtime.logins(), &self.record.sandbox) else {
            return Ok(Outcome::Unchanged);
        };
        let Some((profile, spec)) =
            self.profile.and_then(|profile| Some((profile, profile.login.as_ref()?)))
        else {
            return logins.withdraw(sandbox, None, "");
        };
        // A store that does not open holds no login, as the plan has it.
        let store =
            self.vault.store().ok().flatten().filter(|store| store.has(&spec.secret).is_ok());
        let kind = store.map(|store| store.kind()).unwrap_or_default();
        let outcome = match store.map_or(Ok(None), |store| Login::read(store, &spec.secret))? {
            Some(login) => logins.give(
                sandbox,
                profile,
                &kind,
                &Secret::new(login.access_token.as_str()),
                login.file(spec),
            )?,
            None => logins.withdraw(sandbox, Some(profile), &kind)?,
        };
        let reference = self.record.reference();
        match &outcome {
            Outcome::HasOwnLogin => self.context.warn(
                Notice::new(format!(
                    "{reference} keeps the login that was made in it, in ~/{}",
                    spec.file
                ))
                .action("to use brig's, have the agent log out there"),
            ),
            Outcome::Unwritten(why) => self
                .context
                .warn(Notice::new(format!("cannot change ~/{} in {reference}: {why}", spec.file))),
            _ => {}
        }
        Ok(outcome)
    }
}

/// Says so if the plan's login has ended, or may have.
pub fn warn(context: &Context, vault: &Vault<'_>, plan: &Plan) {
    if plan.login.is_some() && !plan.command.logs_in {
        let found = warning(vault, &plan.profile).unwrap_or_else(|failure| Some(failure.notice));
        found.into_iter().for_each(|notice| context.warn(notice));
    }
}

fn warning(vault: &Vault<'_>, profile: &Profile) -> Result<Option<Notice>> {
    let (Some(spec), Some(store)) = (&profile.login, vault.store()?) else { return Ok(None) };
    let look =
        || Ok(Login::read(store, &spec.secret)?.and_then(|login| login.warning(&profile.name)));
    // The lock waits for a refresh that is under way.
    look()?.map_or(Ok(None), |_| vault.lock().and_then(|_lock| look()))
}
