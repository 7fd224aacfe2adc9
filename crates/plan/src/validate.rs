//! The last step of resolving: why a plan must not run.

use brig_base::failure::{Kind, Reason};
use brig_base::{Context, Failure};
use brig_config::settings::{Overruled, Source};

use crate::capabilities::Capabilities;
use crate::{Plan, network, view};

/// What was found wrong while the plan was put together.
#[derive(Default)]
pub(crate) struct Faults {
    /// Faults of the profile, the project or the sandbox itself. These are reported first.
    pub of_session: Vec<Failure>,
    /// Faults in what a setting leads to. These matter only if the runtime supports that setting.
    pub of_settings: Vec<Failure>,
    /// Why the host's agent cannot be shared.
    pub of_agent: Option<Failure>,
}

/// The first reason to refuse the plan.
pub(crate) fn refusal(
    context: &Context,
    plan: &Plan,
    capabilities: Option<&Capabilities>,
    faults: Faults,
) -> Option<Failure> {
    (faults.of_session.into_iter().next())
        .or_else(|| overruled_flag(context, plan))
        .or_else(|| restricted_home(context, plan))
        .or_else(|| network::offline_refusal(plan))
        .or_else(|| capabilities?.refusal(plan))
        .or_else(|| unprotected(context, plan, capabilities?))
        .or(faults.of_settings.into_iter().next())
        .or_else(|| view::refusal(context, plan))
        .or(faults.of_agent)
        .or_else(|| plan.provider.refused.clone())
}

/// Refuses a flag that a restriction has overruled, since its user is there to be told. Any other layer is overruled
/// with only a notice.
fn overruled_flag(context: &Context, plan: &Plan) -> Option<Failure> {
    let Overruled { key, limit, .. } =
        plan.overruled.iter().find(|each| each.source == Source::Flag)?;
    Some(restricted(context, key, limit))
}

/// A guest home of the user's choice would share any directory, as a mount does.
fn restricted_home(context: &Context, plan: &Plan) -> Option<Failure> {
    let limit = plan.restrictions.mounts.as_ref().filter(|_| !plan.record.ephemeral)?;
    let note = format!(
        "the guest home {} counts as a mount; only the one that brig makes does not",
        plan.home.host.display()
    );
    Some(restricted(context, "mounts", &serde_json::json!(limit)).note(note))
}

/// The restriction `protect: []` has no lines, and so asks nothing of the runtime by its value.
fn unprotected(context: &Context, plan: &Plan, capabilities: &Capabilities) -> Option<Failure> {
    (plan.restrictions.protect.is_some() && plan.project.is_some() && !plan.can_protect).then(
        || {
            let what = format!(
                "protect the project's files, as {} demands",
                context.dirs.system_config.display()
            );
            capabilities.cannot(Kind::Unenforceable, &what).action("run with BRIG_RUNTIME=builtin")
        },
    )
}

/// The failure for a request that asks for more than the administrator's restriction `key: limit` allows.
pub fn restricted(context: &Context, key: &str, limit: &serde_json::Value) -> Failure {
    let path = context.dirs.system_config.display();
    Failure::general(format!(
        "this asks for more than {path} allows, which has the restriction `{key}: {limit}`"
    ))
    .because(Reason::Restricted)
    .action("ask for less, or ask this machine's administrator")
}
