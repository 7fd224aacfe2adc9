//! Asks the user about their accounts, and gives a running sandbox those that it may use.

use brig_accounts::Credential;
use brig_base::progress::Progress;
use brig_base::{Context, Result};
use brig_plan::Plan;
use brig_protocol::account::Renewal;
use brig_runtime::Runtime;
use brig_state::consents::Consents;

/// Puts the plan's open questions to the user, and stores the answers. Returns whether there was any.
pub(crate) fn confirm(context: &Context, plan: &Plan, progress: &dyn Progress) -> Result<bool> {
    let Some(project) = &plan.record.project_id else { return Ok(false) };
    let mut has_answer = false;
    for question in plan.accounts().into_iter().flat_map(|own| &own.questions) {
        match progress.confirm(&question.text) {
            Some(is_yes) => {
                Consents::set(context, project, &question.key, is_yes)?;
                has_answer = true;
            }
            None => context.warn(question.unasked.clone()),
        }
    }
    Ok(has_answer)
}

/// Gives the sandbox the plan's accounts. With `tries_provider`, the provider's helpers run now, so that the user sees
/// why one fails. A failure only warns, since the proxy tries again at each request.
pub(crate) fn give(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
    tries_provider: bool,
) -> Result<()> {
    let obtain = |mut credential: Credential| {
        if let Some(source) =
            credential.source.as_ref().filter(|source| tries_provider && source.stands_alone())
        {
            let issued = source.issue(context, &Renewal::default());
            credential.account.value = issued
                .map_err(|failure| {
                    context.warn(failure.notice.note("so the agent's requests are refused for now"))
                })
                .ok();
        }
        credential
    };
    let of_provider = plan.provider.credentials.iter().cloned().map(obtain);
    let credentials =
        Vec::from_iter(of_provider.chain(plan.registries.credentials.iter().cloned()));
    let ports = plan.loopback_ports();
    match runtime.gateway() {
        Some(gateway) if !credentials.is_empty() || !ports.is_empty() => {
            gateway.give_accounts(&plan.sandbox, credentials, ports)
        }
        _ => Ok(()),
    }
}
