//! Go's module proxies, and the hosts of its private modules.

use std::collections::BTreeMap;

use super::finder::Finder;
use super::login::{Kind, split_url};
use crate::reading;

const PROXIES: &str = "GOPROXY";
/// The settings that list modules which are fetched from their own hosts.
const DIRECT: [&str; 2] = ["GOPRIVATE", "GONOPROXY"];
const OTHERS: [&str; 3] = ["GONOSUMDB", "GOSUMDB", "GOINSECURE"];

pub(super) fn read(finder: &mut Finder<'_>) {
    let files = finder.parsed(&["~/.config/go/env", "$XDG_CONFIG_HOME/go/env", "$GOENV"], |file| {
        reading::ini(&file.text, false)
    });
    let in_files = BTreeMap::from_iter(
        files.into_iter().flat_map(|(_, sections)| sections.into_values().flatten()),
    );
    for name in [PROXIES].into_iter().chain(DIRECT).chain(OTHERS) {
        let Some(mut value) = finder.context.var(name).or(in_files.get(name).cloned()) else {
            continue;
        };
        if name == PROXIES {
            let each = value.split_inclusive([',', '|']).map(|entry| {
                let (url, end) = entry.split_at(entry.trim_end_matches([',', '|']).len());
                finder.registry(name, url, Kind::Go) + end
            });
            value = each.collect();
        } else if DIRECT.contains(&name) {
            value.split(',').for_each(|pattern| add_private(finder, pattern.trim()));
        }
        finder.give(name, brig_base::tokens::without_logins(&value).into());
    }
}

/// Adds the logins of `.netrc` for the modules that a pattern such as `*.corp.test/team` covers.
fn add_private(finder: &mut Finder<'_>, pattern: &str) {
    let (hosts, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let fixed = Vec::from_iter(path.split('/').take_while(|part| !part.contains(['*', '?', '['])))
        .join("/");
    // A pattern for every host names none, and `.netrc` has logins that are for no code host.
    let is_covered = |name: &str| {
        hosts.contains('.')
            && brig_base::glob::matches(hosts, name)
            && finder.terms.git_hosts.iter().all(|own| own != name)
    };
    let logins = finder.netrc.logins().filter(|(name, _)| is_covered(name));
    let found = Vec::from_iter(logins.filter_map(|(name, login)| {
        Some((split_url(&format!("https://{name}/{fixed}"))?.0, login))
    }));
    found.into_iter().for_each(|(url, login)| finder.grant(&url, Kind::Git, ".netrc", login));
}
