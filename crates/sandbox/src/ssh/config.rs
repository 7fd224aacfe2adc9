//! The user's side of SSH: a `Host` block, and the line that includes it.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use brig_base::paths::utf8;
use brig_base::{Context, Failure, Result, ResultExt, files};

/// The suffix of every sandbox's SSH host name.
pub const SUFFIX: &str = ".brig";
/// The variables that are written into the `ProxyCommand`, since an editor seldom has those of the user's shell.
const CARRIED: [&str; 11] = [
    "BRIG_STATE_DIR",
    "BRIG_PROFILE_DIR",
    "BRIG_POLICY_DIR",
    "BRIG_GATEWAY_DIR",
    "BRIG_KERNEL_DIR",
    "BRIG_SECRET_STORE",
    "BRIG_ACCEL",
    "BRIG_READY_TIMEOUT",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_CACHE_HOME",
];

/// The fixed settings of the block. No host key is kept or checked, since the connection is a pipe to a
/// program of the user's own.
const SETTINGS: &str = "  User root
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  UpdateHostKeys no
  CanonicalizeHostname no
  LogLevel ERROR
  ForwardAgent no
  ForwardX11 no
";

/// Returns the `Host` block that sends ssh through `brig ssh-proxy`. Fails if a guest could write brig's program.
pub fn block(context: &Context) -> Result<String> {
    let program = std::env::current_exe().or_cannot("find brig itself")?;
    if context.guest_writes(&program) {
        let failure = Failure::general(format!(
            "ssh would run {}, which a sandbox could write",
            program.display()
        ));
        return Err(failure.action("install brig outside your projects, and run that one"));
    }
    let carried = CARRIED.iter().filter_map(|name| Some(format!("{name}={}", context.var(name)?)));
    let mut words = Vec::from_iter(carried);
    words.splice(..0, (!words.is_empty()).then(|| "env".to_owned()));
    words.extend([utf8(&program)?.into(), "ssh-proxy".into()]);
    let line = shlex::try_join(words.iter().map(String::as_str))
        .ok()
        .filter(|line| !line.contains(char::is_control));
    let line = line.ok_or_else(|| {
        Failure::general("brig's path, or one of its variables, has a control character")
    })?;
    Ok(format!("Host *{SUFFIX}\n  ProxyCommand {} '%h'\n{SETTINGS}", line.replace('%', "%%")))
}

/// The files through which the user's ssh reads the `Host` block.
pub struct Installation {
    /// The user's own `~/.ssh/config`.
    pub config: PathBuf,
    /// The file in which the block is saved. No guest sees it.
    pub saved: PathBuf,
    /// The `Include` line that makes ssh read the saved file.
    pub include: String,
    home: PathBuf,
}

impl Installation {
    pub fn of(context: &Context) -> Result<Installation> {
        let saved = context.dirs.config.join("ssh_config");
        let include =
            format!("Include \"{}\"", utf8(&saved)?.replace('\\', r"\\").replace('"', "\\\""));
        Ok(Installation {
            config: context.dirs.home.join(".ssh/config"),
            saved,
            include,
            home: context.dirs.home.clone(),
        })
    }

    fn own_config(&self) -> Result<Vec<u8>> {
        let read = files::optional(std::fs::read(&self.config));
        Ok(read.or_cannot(format_args!("read {}", self.config.display()))?.unwrap_or_default())
    }

    /// Whether the user's config includes the saved file. Only a line above the first `Host` or `Match`
    /// counts, since only that applies to every host.
    pub fn is_included(&self) -> Result<bool> {
        let config = String::from_utf8_lossy(&self.own_config()?).into_owned();
        let lines = config.lines().filter_map(|line| shlex::split(&line.replacen('=', " ", 1)));
        let is = |words: &[String], key: &str| {
            words.first().is_some_and(|own| own.eq_ignore_ascii_case(key))
        };
        let is_ours = |path: &String| {
            self.saved == path.strip_prefix("~/").map_or(path.into(), |path| self.home.join(path))
        };
        Ok(lines
            .take_while(|words| !is(words, "Host") && !is(words, "Match"))
            .any(|words| is(&words, "Include") && words.iter().any(is_ours)))
    }

    /// Saves `block`, and adds the `Include` line to the user's config. The line goes first, since ssh takes
    /// the first value of each setting, and a later line could be inside a `Host`.
    pub fn install(&self, block: &str) -> Result<()> {
        files::replace(&self.saved, block.as_bytes(), 0o600)?;
        if self.is_included()? {
            return Ok(());
        }
        let text = [self.include.as_bytes(), b"\n\n", &self.own_config()?].concat();
        let is_managed = self.config.metadata().map_or(self.config.is_symlink(), |config| {
            config.permissions().readonly() || config.nlink() > 1
        });
        let written = match is_managed {
            true => Err(Failure::general(format!(
                "{} is read-only, hard-linked or a broken link",
                self.config.display()
            ))),
            false => files::replace(&self.config, &text, 0o600),
        };
        written.map_err(|failure| {
            failure.action(format!("put this first in it yourself: {}", self.include))
        })
    }
}
