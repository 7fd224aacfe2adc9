//! The programs that a sandbox's root may lack: its agent, and Docker's engine.

use brig_base::{Context, Notice, Result};
use brig_config::profile::Kind;
use brig_plan::Plan;
use brig_runtime::Runtime;

/// Whether a sandbox that has just booted lacks its agent, and this machine has one to give it.
pub fn needs_host_agent(context: &Context, runtime: &dyn Runtime, plan: &Plan) -> Result<bool> {
    let agent = plan
        .profile
        .binary
        .as_ref()
        .filter(|_| plan.profile.kind() == Kind::Agent && !plan.has_host_agent);
    let on_host =
        agent.filter(|name| !name.contains('/') && context.on_path(name).next().is_some());
    match on_host.zip(runtime.images()) {
        Some((name, images)) => Ok(!images.has_program(plan, name)?),
        None => Ok(false),
    }
}

/// The notice that the sandbox gets the host's agent, since its image has none.
pub fn host_agent_notice(plan: &Plan) -> Notice {
    let name = plan.profile.binary.as_deref().unwrap_or_default();
    Notice::new(format!(
        "{} has no {name}, so the sandbox gets this machine's",
        plan.image.reference
    ))
    .action(format!(
        "if it cannot run there, install it through `brig sh {}`, or use --image host",
        plan.record.reference()
    ))
}

/// Warns if Docker is asked for and the guest has no `dockerd`. It is no failure, since the engine is
/// installed from inside the sandbox.
pub fn check_docker(context: &Context, runtime: &dyn Runtime, plan: &Plan) -> Result<()> {
    if let Some(images) = runtime.images().filter(|_| plan.settings.docker)
        && !images.has_program(plan, "dockerd")?
    {
        context.warn(Notice::new(brig_runtime::images::NO_DOCKERD).essential());
    }
    Ok(())
}
