//! The environment that a command runs in: its variables, its directories, and where warnings go.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::directory::follow;
use crate::dirs::Dirs;
use crate::exposure::{Exposures, Taint};
use crate::{Failure, Notice, Result};

pub struct Context {
    variables: HashMap<OsString, OsString>,
    pub dirs: Dirs,
    /// Empty when the directory has been deleted.
    pub cwd: PathBuf,
    warnings: Box<dyn Fn(Notice) + Send + Sync>,
    lent: Mutex<Vec<PathBuf>>,
    exposures: OnceLock<Exposures>,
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
        let (dirs, lent, exposures) = Default::default();
        let mut context = Context { variables, dirs, cwd, warnings, lent, exposures };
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
        self.on_path(program).find(|path| self.is_trusted(path))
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

    /// PATH, for a program that starts others: less each directory that a guest can write, or that
    /// holds a program which one could have written.
    pub fn safe_path(&self) -> OsString {
        let is_safe = |directory: &PathBuf| {
            let real = self.check_links(directory, |real| {
                self.taint(real).filter(|taint| *taint == Taint::Writable)
            });
            real.is_ok_and(|real| is_system(&real) || self.holds_only_trusted(&real))
        };
        let entries = std::env::split_paths(self.raw("PATH").unwrap_or_default());
        let safe: Vec<_> = entries.filter(|path| path.is_absolute() && is_safe(path)).collect();
        // An empty PATH would mean the current directory.
        std::env::join_paths(&safe)
            .ok()
            .filter(|_| !safe.is_empty())
            .unwrap_or("/usr/bin:/bin".into())
    }

    fn holds_only_trusted(&self, directory: &Path) -> bool {
        if !self.exposures().ever_covered(directory) {
            return true;
        }
        let is_trusted = |entry: std::fs::DirEntry| {
            let path = entry.path();
            rustix::fs::access(&path, rustix::fs::Access::EXEC_OK).is_err()
                || path.is_dir()
                || self.is_trusted(&path)
        };
        std::fs::read_dir(directory)
            .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_trusted)))
    }

    /// Warns of a program that is passed over.
    fn is_trusted(&self, program: &Path) -> bool {
        let Err((path, taint)) = self.check_links(program, |real| self.taint(real)) else {
            return true;
        };
        let notice = Notice::new(format!(
            "not using {}: a sandbox could have written it",
            program.display()
        ));
        self.warn(match taint {
            Taint::Writable => {
                notice.action("keep this machine's tools outside what a sandbox can write")
            }
            Taint::Changed => notice.action(format!(
                "look at {}; if it is yours, `touch -h` it, or install it again",
                path.display()
            )),
        });
        false
    }

    /// The real path, unless a link on the way is tainted or `at_end` objects to where they lead.
    fn check_links(
        &self,
        path: &Path,
        at_end: impl Fn(&Path) -> Option<Taint>,
    ) -> Result<PathBuf, (PathBuf, Taint)> {
        let mut planted = None;
        let real = follow(path, &mut |link, _| {
            planted = planted.take().or_else(|| Some((link.to_owned(), self.taint(link)?)));
        });
        let real = real.map_err(|_| (path.to_owned(), Taint::Changed))?;
        planted.or_else(|| Some((real.clone(), at_end(&real)?))).map_or(Ok(real), Err)
    }

    /// Notes a directory that this command may give to a guest.
    pub fn lend(&self, directory: &Path) {
        let real = real_prefix(&self.cwd.join(directory));
        self.lent().extend(real.parent().is_some().then_some(real));
    }

    fn lent(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.lent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn exposures(&self) -> &Exposures {
        self.exposures.get_or_init(|| Exposures::load(self))
    }

    /// Whether a guest can write what is at a real path, or could have written it.
    pub fn guest_writes(&self, path: &Path) -> bool {
        self.taint(path).is_some()
    }

    fn taint(&self, path: &Path) -> Option<Taint> {
        if is_system(path) {
            None
        } else if path.starts_with(self.dirs.homes())
            || self.lent().iter().any(|top| path.starts_with(top))
        {
            Some(Taint::Writable)
        } else {
            self.exposures().taint(path)
        }
    }

    pub fn warn(&self, notice: Notice) {
        (self.warnings)(notice);
    }
}

/// No guest is given these, and knowing that spares most commands the reading of every record.
fn is_system(path: &Path) -> bool {
    ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].iter().any(|top| path.starts_with(top))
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
