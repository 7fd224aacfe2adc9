//! The variables that a command gets before the profile's. Of two with one name, the later counts.

use brig_base::Context;
use brig_plan::Plan;
use brig_plan::host_agent::BIN;

use crate::booted::Booted;
use crate::skeleton::{DEFAULT_PATH, TOOLS_PATH};
use crate::time_zone::TimeZone;
use crate::{terminal, trust};

/// Puts the user's own PATH first, in its order, and brig's links last.
fn with_tools(mut variables: Vec<(String, String)>, plan: &Plan) -> Vec<(String, String)> {
    let Some(tools) = &plan.host_tools else { return variables };
    let of_image = variables
        .iter()
        .rfind(|(name, _)| name == "PATH")
        .map(|(_, path)| path.clone())
        .unwrap_or_default();
    let rest = of_image
        .split(':')
        .filter(|entry| *entry != BIN && !tools.path.iter().any(|own| own == entry));
    let path = tools
        .path
        .iter()
        .map(String::as_str)
        .chain(rest)
        .chain([BIN])
        .collect::<Vec<_>>()
        .join(":");
    variables.extend(tools.variables.clone());
    variables.extend(["PATH", TOOLS_PATH].map(|name| (name.into(), path.clone())));
    variables
}

/// Those of every process, `dockerd` among them.
pub fn of_machine(booted: &Booted) -> Vec<(String, String)> {
    let defaults = [("PATH", DEFAULT_PATH), ("LANG", "C.UTF-8"), ("USER", "root")];
    let trusted = if booted.has_host_cas { trust::variables() } else { Vec::new() };
    let given = trusted.iter().chain(&booted.environment).filter_map(|entry| entry.split_once('='));
    defaults.into_iter().chain(given).map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn of_command(
    context: &Context,
    plan: &Plan,
    booted: &Booted,
    has_terminal: bool,
) -> Vec<(String, String)> {
    let zone = TimeZone::of_host(context).variable(&booted.time_zone, booted.over_host);
    let mut of_user: Vec<_> =
        terminal::identity(context).chain(zone.map(|zone| ("TZ", zone))).collect();
    if has_terminal {
        of_user
            .push(("TERM", terminal::name(context, booted.terminal.as_deref(), booted.over_host)));
        of_user.extend(context.var("COLORTERM").map(|value| ("COLORTERM", value)));
    }
    with_tools(of_machine(booted), plan)
        .into_iter()
        .chain(of_user.into_iter().map(|(name, value)| (name.into(), value)))
        .collect()
}
