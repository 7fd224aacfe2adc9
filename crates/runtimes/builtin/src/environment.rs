//! The variables that a command gets before the profile's. Of two with one name, the later counts.

use brig_base::Context;

use crate::booted::Booted;
use crate::skeleton::DEFAULT_PATH;
use crate::time_zone::TimeZone;
use crate::{terminal, trust};

/// Those of every process, `dockerd` among them.
pub fn of_machine(booted: &Booted) -> Vec<(String, String)> {
    let defaults = [("PATH", DEFAULT_PATH), ("LANG", "C.UTF-8"), ("USER", "root")];
    let trusted = if booted.has_host_cas { trust::variables() } else { Vec::new() };
    let given = trusted.iter().chain(&booted.environment).filter_map(|entry| entry.split_once('='));
    defaults.into_iter().chain(given).map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn of_command(context: &Context, booted: &Booted, has_terminal: bool) -> Vec<(String, String)> {
    let zone = TimeZone::of_host(context).variable(&booted.time_zone, booted.over_host);
    let mut of_user: Vec<_> =
        terminal::identity(context).chain(zone.map(|zone| ("TZ", zone))).collect();
    if has_terminal {
        of_user
            .push(("TERM", terminal::name(context, booted.terminal.as_deref(), booted.over_host)));
        of_user.extend(context.var("COLORTERM").map(|value| ("COLORTERM", value)));
    }
    of_machine(booted)
        .into_iter()
        .chain(of_user.into_iter().map(|(name, value)| (name.into(), value)))
        .collect()
}
