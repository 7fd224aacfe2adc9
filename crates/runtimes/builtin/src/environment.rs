//! The environment variables that a command gets before the profile's. If a name repeats, the later value wins.

use brig_base::Context;
use brig_plan::Plan;
use brig_protocol::{HOST_PROGRAMS, OPENER, OPENER_BIN, REQUESTS_DIR, SIGNER};

use crate::booted::Booted;
use crate::skeleton::{DEFAULT_PATH, TOOLS_PATH};
use crate::time_zone::TimeZone;
use crate::{terminal, trust};

/// Adds the variables of `--host-tools`. `PATH` gets the user's own entries first, in their order, and the
/// directory of brig's links last.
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

/// Adds the variables that make the guest's programs ask the host to open links and to sign commits.
fn with_requests(mut variables: Vec<(String, String)>, plan: &Plan) -> Vec<(String, String)> {
    if plan.settings.browser {
        let path = format!("{REQUESTS_DIR}/{OPENER_BIN}:{}", path_in(&variables));
        variables.extend(["PATH", TOOLS_PATH].map(|name| (name.into(), path.clone())));
        variables.push(("BROWSER".into(), format!("{REQUESTS_DIR}/{OPENER}")));
    }
    // Settings in `GIT_CONFIG_PARAMETERS` outrank the repository's own.
    let settings = match plan.sign.is_some() {
        true => format!("'gpg.format=openpgp' 'gpg.program={REQUESTS_DIR}/{SIGNER}'"),
        false if plan.unsigned.is_none() => return variables,
        _ => "'commit.gpgsign=false'".into(),
    };
    let others = "'tag.gpgsign=false' 'tag.forcesignannotated=false' 'push.gpgsign=false'";
    variables.push(("GIT_CONFIG_PARAMETERS".into(), format!("{settings} {others}")));
    variables
}

/// The variables that every command gets, and that `dockerd` gets too.
pub fn of_machine(booted: &Booted) -> Vec<(String, String)> {
    let defaults = [("PATH", DEFAULT_PATH), ("LANG", "C.UTF-8"), ("USER", "root")];
    let mut trusted = if booted.has_host_cas { trust::variables() } else { Vec::new() };
    trusted.extend(trust::java_variables().into_iter().filter(|_| booted.has_java_trust));
    let given = trusted.iter().chain(&booted.environment).filter_map(|entry| entry.split_once('='));
    defaults.into_iter().chain(given).map(|(name, value)| (name.into(), value.into())).collect()
}

/// The variables of one command: those of [`of_machine`], then what the plan and the user's terminal and time zone add.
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
