//! A target's services. Each start asks for them, so that one which has failed is started again.

use std::time::Duration;

use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Result};
use brig_plan::Plan;
use brig_runtime::Runtime;
use brig_runtime::services::Service;

use crate::output::Tail;
use crate::variables;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// Starts the target's services, and returns when all are ready. They start in order, so that each can rely
/// on those before it. A service that fails is only a warning, unless the command needs the services.
#[tracing::instrument(name = "services", level = "debug", skip_all)]
pub fn start(
    context: &Context,
    runtime: &dyn Runtime,
    plan: &Plan,
    progress: &dyn Progress,
) -> Result<()> {
    for (name, spec) in plan.target.iter().flat_map(|target| &target.services) {
        progress.stage(&format!("waiting for the service {name}"));
        let timeout = spec.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let env = variables::of_target(plan)
            .into_iter()
            .map(|(name, value)| (name, Secret::new(value)))
            .collect();
        let service = Service { name, run: &spec.run, ready: spec.ready.as_deref(), timeout, env };
        let services = runtime.services().ok_or_else(|| runtime.cannot("run a service"))?;
        let patience = timeout + context.ready_timeout(&plan.profile.name);
        let mut tail = Tail::default();
        if let Err(cause) =
            tail.follow(services.start_service(plan, service)?, Some(patience), progress, &|_| ())
        {
            progress.check_cancelled()?;
            let mut lines = tail.lines().into_iter();
            let failure = Failure::general(format!(
                "the service {name} is not ready: {}",
                lines.next().unwrap_or(cause)
            ));
            let reference = plan.record.reference();
            let action = format!(
                "`brig logs {reference}` has all of its output, and `brig sh {reference}` opens a shell there"
            );
            let failure = lines.fold(failure, Failure::note).action(action);
            if plan.command.needs_services {
                return Err(failure);
            }
            context.warn(failure.notice);
            break;
        }
    }
    Ok(())
}
