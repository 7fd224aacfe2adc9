//! Keeps a running sandbox in step with the stored login of its agent.

use brig_base::secret::Secret;
use brig_base::{Context, Notice, Result, ResultExt};
use brig_plan::Plan;
use brig_runtime::logins::Outcome;
use brig_secrets::Vault;
use brig_secrets::login::{self, Login};

use super::ledger::Recipient;

impl Recipient<'_> {
    /// Gives the sandbox its agent's login if one is stored, and otherwise takes the login back.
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
        // A store that does not open is taken to hold no login, as it is in the plan.
        let store =
            self.vault.store().ok().flatten().filter(|store| store.has(&spec.secret).is_ok());
        let kind = store.map(|store| store.kind()).unwrap_or_default();
        // A keyring that stays locked is no reason to refuse a shell.
        let stored = store.map_or(Ok(None), |store| Login::read(store, &spec.secret));
        let Ok(stored) = stored
            .map_err(|failure| self.context.warn(failure.notice.note("so the login is not given")))
        else {
            return Ok(Outcome::Unchanged);
        };
        let outcome = match stored {
            Some(login) => logins.give(
                sandbox,
                profile,
                &kind,
                [&login.access_token, &login.refresh_token]
                    .map(|token| Secret::new(token.as_str())),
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
                .action(format!(
                    "to use brig's: brig sh {reference} rm {}",
                    profile.guest_path(&spec.file)
                )),
            ),
            Outcome::Unwritten(why) => self
                .context
                .warn(Notice::new(format!("cannot change ~/{} in {reference}: {why}", spec.file))),
            _ => {}
        }
        Ok(outcome)
    }
}

/// Warns if the plan's login has ended, or may have.
pub fn warn(context: &Context, vault: &Vault, plan: &Plan) {
    if let Some(spec) = plan.login.as_ref().filter(|_| !plan.command.logs_in) {
        // A failure to read the login is only logged here, since `sync_login` warns of it.
        let found = login::warning(vault, &spec.secret, plan.profile.catalog_name())
            .or_log("read the login");
        found.into_iter().flatten().for_each(|notice| context.warn(notice));
    }
}
