//! The environment that a command runs in: its variables, its directories, and where warnings go.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use crate::directory::follow;
use crate::dirs::Dirs;
use crate::{Failure, Notice, Result, record};

pub struct Context {
    variables: HashMap<OsString, OsString>,
    pub dirs: Dirs,
    /// Empty when the directory has been deleted.
    pub cwd: PathBuf,
    warnings: Box<dyn Fn(Notice) + Send + Sync>,
    lent: Mutex<Vec<PathBuf>>,
    recorded: OnceLock<Vec<PathBuf>>,
}

/// A `BRIG_*` variable that is set.
pub struct Setting {
    pub name: String,
    pub value: String,
}

impl Setting {
    pub fn parse<T: FromStr<Err = String>>(&self) -> Result<T> {
        self.value.parse().map_err(|cause| Failure::general(format!("{}: {cause}", self.name)))
    }
}

words!(Switch { On = "1" | "true" | "yes" | "on", Off = "0" | "false" | "no" | "off" });

impl Context {
    pub fn new(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        cwd: PathBuf,
        warnings: Box<dyn Fn(Notice) + Send + Sync>,
    ) -> Result<Context> {
        let variables = variables.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let (dirs, lent, recorded) = Default::default();
        let mut context = Context { variables, dirs, cwd, warnings, lent, recorded };
        context.dirs = context.find_dirs()?;
        Ok(context)
    }

    pub fn of_process(warnings: Box<dyn Fn(Notice) + Send + Sync>) -> Result<Context> {
        Context::new(std::env::vars_os(), std::env::current_dir().unwrap_or_default(), warnings)
    }

    fn find_dirs(&self) -> Result<Dirs> {
        let home = self.raw("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        let home = home.filter(|home| home.is_absolute()).ok_or_else(|| {
            Failure::general("cannot find your home directory").action("set HOME to its full path")
        })?;
        let xdg = |variable: &str, default: &str| {
            let named = self.raw(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            named.unwrap_or_else(|| home.join(default)).join("brig")
        };
        let config = xdg("XDG_CONFIG_HOME", ".config");
        let state = self.path("BRIG_STATE_DIR").unwrap_or_else(|| home.join(".brig"));
        let beside_socket =
            self.path("BRIG_GATEWAY_SOCK").and_then(|s| Some(s.parent()?.to_owned()));
        let profiles = self.path("BRIG_PROFILE_DIR").or_else(|| self.path("BRIG_TEMPLATE_DIR"));
        let gateway = self.path("BRIG_GATEWAY_DIR").or(beside_socket);
        let dirs = Dirs {
            // Resolved here, so that the rule against symlinks does not trip on a linked ~/.brig.
            state: real_prefix(&state),
            switch: gateway.as_ref().unwrap_or(&state).join("switch"),
            gateway: gateway.unwrap_or(home.join(".brig")),
            profiles: profiles.unwrap_or_else(|| config.clone()),
            policies: self.path("BRIG_POLICY_DIR").unwrap_or_else(|| config.join("policies")),
            cache: xdg("XDG_CACHE_HOME", ".cache"),
            data: xdg("XDG_DATA_HOME", ".local/share"),
            config,
            home,
        };
        dirs.own().into_iter().try_for_each(|path| utf8(path).map(drop))?;
        Ok(dirs)
    }

    /// Unset and empty are alike.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    pub fn var(&self, name: &str) -> Option<String> {
        self.raw(name).map(|value| value.to_string_lossy().into_owned())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.raw(name).map(|value| self.cwd.join(value).components().collect())
    }

    /// `BRIG_<AGENT>_<KEY>`, else `BRIG_<KEY>`.
    pub fn setting(&self, agent: &str, key: &str) -> Option<Setting> {
        let agent = agent.to_ascii_uppercase().replace('-', "_");
        [format!("BRIG_{agent}_{key}"), format!("BRIG_{key}")]
            .into_iter()
            .find_map(|name| Some(Setting { value: self.var(&name)?, name }))
    }

    pub fn value(&self, agent: &str, key: &str) -> Option<String> {
        self.setting(agent, key).map(|setting| setting.value)
    }

    pub fn parsed<T: FromStr<Err = String>>(&self, agent: &str, key: &str) -> Result<Option<T>> {
        self.setting(agent, key).map(|setting| setting.parse()).transpose()
    }

    /// A value that is not a positive whole number is ignored.
    pub fn number(&self, agent: &str, key: &str) -> Option<u32> {
        self.value(agent, key)?.trim().parse().ok().filter(|number| *number > 0)
    }

    pub fn switch(&self, agent: &str, key: &str, default: bool) -> Result<bool> {
        let switch = self.parsed::<Switch>(agent, key);
        let switch =
            switch.map_err(|f| f.action("use 1, true, yes or on; or 0, false, no or off"))?;
        Ok(switch.map_or(default, |switch| switch == Switch::On))
    }

    pub fn expand_home(&self, path: &str) -> PathBuf {
        Path::new(path)
            .strip_prefix("~")
            .map_or_else(|_| path.into(), |rest| self.dirs.home.join(rest))
    }

    /// The absolute directories of PATH that have `program`. A relative one could be the project's.
    pub fn on_path(&self, program: &str) -> impl Iterator<Item = PathBuf> {
        let found = which::which_in_global(program, self.raw("PATH")).into_iter().flatten();
        found.filter(|path| path.is_absolute())
    }

    /// A program to run on the host, so never one that a guest could have written.
    pub fn which(&self, program: &str) -> Option<PathBuf> {
        self.on_path(program).find(|path| self.is_out_of_reach(path))
    }

    /// Looks in `sbin` too, which Debian leaves off the PATH of ordinary users.
    pub fn system_tool(&self, name: &str) -> Option<PathBuf> {
        let mut in_sbin = ["/usr/sbin", "/sbin"].iter().map(|top| Path::new(top).join(name));
        self.which(name).or_else(|| in_sbin.find(|path| path.exists()))
    }

    /// How long a guest may take to answer.
    pub fn ready_timeout(&self, agent: &str) -> Duration {
        Duration::from_secs(self.number(agent, "READY_TIMEOUT").unwrap_or(30).into())
    }

    /// PATH, for a program that starts others.
    pub fn safe_path(&self) -> OsString {
        let entries = std::env::split_paths(self.raw("PATH").unwrap_or_default());
        let safe = entries.filter(|path| path.is_absolute() && self.is_out_of_reach(path));
        std::env::join_paths(safe).unwrap_or_default()
    }

    fn is_out_of_reach(&self, path: &Path) -> bool {
        let mut planted = false;
        let real = follow(path, &mut |link, _| planted |= self.guest_writes(link));
        real.is_ok_and(|real| !planted && !self.guest_writes(&real))
    }

    /// Notes a directory that this command may give to a guest.
    pub fn lend(&self, directory: &Path) {
        let real = real_prefix(&self.cwd.join(directory));
        self.lent
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(real.parent().is_some().then_some(real));
    }

    /// Whether a real path is in the project or home of any sandbox.
    pub fn guest_writes(&self, path: &Path) -> bool {
        let holds = |tops: &[PathBuf]| tops.iter().any(|top| path.starts_with(top));
        let recorded = || {
            let records = record::readable(self).into_iter();
            records
                .flat_map(|record| {
                    record
                        .mounted()
                        .chain(record.project.clone())
                        .chain([record.home.clone()])
                        .collect::<Vec<_>>()
                })
                .filter(|top| top.is_absolute())
                .collect()
        };
        // Spares most commands the reading of every record.
        let is_system =
            ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].iter().any(|top| path.starts_with(top));
        !is_system
            && (path.starts_with(self.dirs.homes())
                || holds(&self.lent.lock().unwrap_or_else(PoisonError::into_inner))
                || holds(self.recorded.get_or_init(recorded)))
    }

    pub fn warn(&self, notice: Notice) {
        (self.warnings)(notice);
    }
}

/// Paths go into JSON and records, which are text.
pub fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Failure::general(format!("the path {} is not valid UTF-8", path.display()))
            .action("rename it")
    })
}

/// Resolves the links in as much of `path` as exists.
pub fn real_prefix(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => real_prefix(parent).join(name),
        _ => path.to_owned(),
    }
}
