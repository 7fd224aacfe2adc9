//! The last step of resolving: why a plan must not run.

use brig_base::{Context, Failure};
use brig_config::settings::{Overruled, Source};

use crate::capabilities::Capabilities;
use crate::{Plan, network, view};

/// What was found wrong while the plan was put together.
#[derive(Default)]
pub(crate) struct Faults {
    /// With the profile, the project or the sandbox itself. These are told first.
    pub of_session: Vec<Failure>,
    /// With what a setting leads to. These matter only if the runtime has that setting.
    pub of_settings: Vec<Failure>,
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
        .or_else(|| network::offline_refusal(plan))
        .or_else(|| capabilities?.refusal(plan))
        .or(faults.of_settings.into_iter().next())
        .or_else(|| view::refusal(context, plan))
        .or(faults.of_agent)
}

/// A restriction wins over any other layer with a notice. A flag is refused, since its user is there to be told.
fn overruled_flag(context: &Context, plan: &Plan) -> Option<Failure> {
    let Overruled { key, limit, .. } =
        plan.overruled.iter().find(|each| each.source == Source::Flag)?;
    Some(restricted(context, key, limit))
}

/// The refusal of what asks for more than the administrator's restriction `key: limit`.
pub fn restricted(context: &Context, key: &str, limit: &serde_json::Value) -> Failure {
    let path = context.dirs.system_config.display();
    Failure::general(format!(
        "this asks for more than {path} allows, which has the restriction `{key}: {limit}`"
    ))
    .because(brig_base::failure::Reason::Restricted)
    .action("ask for less, or ask this machine's administrator")
}
