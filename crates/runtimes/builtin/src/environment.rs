//! The variables that a command gets before the profile's. Of two with one name, the later counts.

use brig_base::Context;
use brig_plan::Plan;
use brig_protocol::{HOST_PROGRAMS, OPENER, OPENER_BIN, REQUESTS_DIR, SIGNER};

use crate::booted::Booted;
use crate::skeleton::{DEFAULT_PATH, TOOLS_PATH};
use crate::time_zone::TimeZone;
use crate::{terminal, trust};

/// Puts the user's own PATH first, in its order, and brig's links last.
fn with_tools(mut variables: Vec<(String, String)>, plan: &Plan) -> Vec<(String, String)> {
    let Some(tools) = &plan.host_tools else { return variables };
    let of_image = path_in(&variables);
    let rest = of_image
        .split(':')
        .filter(|entry| *entry != HOST_PROGRAMS && !tools.path.iter().any(|own| own == entry));
    let path = tools
        .path
        .iter()
        .map(String::as_str)
        .chain(rest)
        .chain([HOST_PROGRAMS])
        .collect::<Vec<_>>()
        .join(":");
    variables.extend(tools.variables.clone());
    variables.extend(["PATH", TOOLS_PATH].map(|name| (name.into(), path.clone())));
    variables
}

fn path_in(variables: &[(String, String)]) -> String {
    variables
        .iter()
        .rfind(|(name, _)| name == "PATH")
        .map(|(_, path)| path.clone())
        .unwrap_or_default()
}

/// Leads the guest's programs to the host's browser and key.
fn with_requests(mut variables: Vec<(String, String)>, plan: &Plan) -> Vec<(String, String)> {
    if plan.settings.browser {
        let path = format!("{REQUESTS_DIR}/{OPENER_BIN}:{}", path_in(&variables));
        variables.extend(["PATH", TOOLS_PATH].map(|name| (name.into(), path.clone())));
        variables.push(("BROWSER".into(), format!("{REQUESTS_DIR}/{OPENER}")));
    }
    // These outrank the repository's own settings.
    let settings = match plan.sign.is_some() {
        true => format!("'gpg.format=openpgp' 'gpg.program={REQUESTS_DIR}/{SIGNER}'"),
        false if plan.unsigned.is_none() => return variables,
        _ => "'commit.gpgsign=false'".into(),
    };
    let others = "'tag.gpgsign=false' 'tag.forcesignannotated=false' 'push.gpgsign=false'";
    variables.push(("GIT_CONFIG_PARAMETERS".into(), format!("{settings} {others}")));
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
    let has_mounts = plan.dependencies.settings.is_some() || !plan.settings.guest_dirs.is_empty();
    // A dependency directory is a mount. From inside one git would not find the repository, and uv would warn
    // that it cannot link files into it.
    let across_mounts = [("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1"), ("UV_LINK_MODE", "copy")];
    let across_mounts = across_mounts.into_iter().filter(|_| has_mounts);
    with_requests(with_tools(of_machine(booted), plan), plan)
        .into_iter()
        .chain(plan.dependencies.variables())
        .chain(across_mounts.map(|(name, value)| (name.into(), value.into())))
        .chain(of_user.into_iter().map(|(name, value)| (name.into(), value)))
        .collect()
}
