//! apt's logins. The guest has its sources from the `host` image.

use brig_config::package_servers::urls_under;

use super::finder::Finder;
use super::login::{Kind, split_url};
use super::netrc::Netrc;

const LOGINS: [&str; 2] = ["/etc/apt/auth.conf", "/etc/apt/auth.conf.d/*.conf"];
const SOURCES: [&str; 3] = [
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/*.list",
    "/etc/apt/sources.list.d/*.sources",
];

pub(super) fn read(finder: &mut Finder<'_>) {
    for (file, netrc) in finder.parsed(&LOGINS, Netrc::parse) {
        for (machine, login) in netrc.logins() {
            // apt sends a login over plain HTTP only if its entry has that scheme.
            let scheme = if machine.contains("://") { "" } else { "https://" };
            split_url(&format!("{scheme}{machine}"))
                .into_iter()
                .for_each(|(url, _)| finder.grant(&url, Kind::Files, &file.shown, login.clone()));
        }
    }
    for (file, ()) in finder.parsed(&SOURCES, |_| Ok(())) {
        for (_, written) in urls_under(&file.text, &["*"]) {
            if let Some((url, Some(login))) = split_url(written.as_str()) {
                finder.grant(&url, Kind::Files, &file.shown, login);
            }
        }
    }
}
