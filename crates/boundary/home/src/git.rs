//! Writes the git credential helper of `BRIG_GIT_CONFIG`, and the setting of `--sign`, into the guest home.

use brig_base::Result;

use crate::handle::GuestHome;

const HELPER: &str = ".brig-git-credential";
const GENERATED: &str = ".gitconfig.brig";
const SIGNING: &str = ".gitconfig.brig-sign";

const HELPER_SCRIPT: &str = r#"#!/bin/sh
# Written by brig at each run. The token stays in the environment.
[ "${1-}" = get ] && [ -n "${GH_TOKEN-}" ] || exit 0
printf 'username=%s\npassword=%s\n' "${BRIG_GIT_USER:-${URUNC_GIT_USER:-x-access-token}}" "$GH_TOKEN"
"#;

/// The settings of the git credential helper that gives the guest's git the token in `GH_TOKEN`.
pub struct GitHelper {
    /// Where the home is mounted in the guest.
    pub guest_home: String,
    /// The hosts that get the token.
    pub hosts: Vec<String>,
}

impl GitHelper {
    pub(crate) fn write(&self, home: &GuestHome) -> Result<()> {
        let helper = helper_value(&format!("{}/{HELPER}", self.guest_home.trim_end_matches('/')));
        let mut config = String::from("# Written by brig at each run.\n");
        for host in &self.hosts {
            config += &format!(
                "[url \"https://{host}/\"]\n\tinsteadOf = git@{host}:\n\tinsteadOf = ssh://git@{host}/\n\
                 [credential \"https://{host}\"]\n\thelper = {helper}\n"
            );
        }
        home.write(HELPER, HELPER_SCRIPT.as_bytes(), 0o755)?;
        home.write(GENERATED, config.as_bytes(), 0o644)?;
        include(home, GENERATED)
    }
}

/// Turns commit signing on with `program`, or off if there is none. It does so in the guest's global config, so that a
/// repository can still turn it off.
pub(crate) fn set_signing(home: &GuestHome, program: Option<&str>) -> Result<()> {
    let Some(program) = program else {
        return if home.has(SIGNING) { home.remove(SIGNING) } else { Ok(()) };
    };
    let config = format!(
        "# Written by brig at each run.\n[commit]\n\tgpgsign = true\n[gpg]\n\tprogram = {program}\n"
    );
    home.write(SIGNING, config.as_bytes(), 0o644)?;
    include(home, SIGNING)
}

/// Includes the file `name` in the guest's `.gitconfig`, unless it is there already. git ignores a missing include.
fn include(home: &GuestHome, name: &str) -> Result<()> {
    let mut own = home.read(".gitconfig")?.unwrap_or_default();
    let path = format!("~/{name}");
    let includes = |line: &str| {
        line.split_once('=').is_some_and(|(k, v)| (k.trim(), v.trim()) == ("path", &path))
    };
    if String::from_utf8_lossy(&own).lines().any(includes) {
        return Ok(());
    }
    if own.last().is_some_and(|byte| *byte != b'\n') {
        own.push(b'\n');
    }
    own.extend(format!("[include]\n\tpath = {path}\n").bytes());
    home.write(".gitconfig", &own, 0o644)
}

/// Quotes the helper's path. Git runs the value through a shell, after reading it as config.
fn helper_value(path: &str) -> String {
    if path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        return path.to_owned();
    }
    let for_shell = format!("!'{}'", path.replace('\'', r"'\''"));
    format!("\"{}\"", for_shell.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
