//! The environment that a command runs in: its variables, its directories, and where warnings go.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use crate::dirs::Dirs;
use crate::exposure::Exposures;
use crate::paths::{real_prefix, utf8};
use crate::{Failure, Notice, Result, words};

/// Reads what guests could write from the stored state, which this crate does not know.
pub type LoadExposures = fn(&Context) -> Exposures;

/// The variables, directories and warning handler of one brig command.
///
/// A clone shares all that the original has learnt about which directories guests can write.
#[derive(Clone)]
pub struct Context {
    variables: Arc<HashMap<OsString, OsString>>,
    pub dirs: Dirs,
    /// The current directory. It is empty if that directory has been deleted.
    pub cwd: PathBuf,
    warnings: Arc<dyn Fn(Notice) + Send + Sync>,
    shared: Arc<Mutex<Vec<PathBuf>>>,
    exposures: Arc<OnceLock<Exposures>>,
    load_exposures: LoadExposures,
}

/// A `BRIG_*` variable that is set.
pub struct Setting {
    pub name: String,
    pub value: String,
}

impl Setting {
    /// Parses the value. An error names the variable.
    pub fn parse<T: FromStr<Err = String>>(&self) -> Result<T> {
        self.value.parse().map_err(|cause| Failure::general(format!("{}: {cause}", self.name)))
    }
}

words!(Switch { On = "1" | "true" | "yes" | "on", Off = "0" | "false" | "no" | "off" });

impl Context {
    /// Makes a context, and works out brig's directories from `variables`. `warnings` is called with each warning.
    pub fn new(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        cwd: PathBuf,
        warnings: Box<dyn Fn(Notice) + Send + Sync>,
        load_exposures: LoadExposures,
    ) -> Result<Context> {
        let variables =
            Arc::new(variables.into_iter().filter(|(_, value)| !value.is_empty()).collect());
        let mut context = Context {
            variables,
            dirs: Dirs::default(),
            cwd,
            warnings: warnings.into(),
            shared: Arc::default(),
            exposures: Arc::default(),
            load_exposures,
        };
        context.dirs = context.find_dirs()?;
        Ok(context)
    }

    /// A copy for work in the background, whose warnings only go to the log.
    pub fn without_warnings(&self) -> Context {
        Context { warnings: Arc::new(|notice| tracing::warn!("{notice}")), ..self.refreshed() }
    }

    /// A copy in which these [settings](Context::setting) are unset, for every agent.
    pub fn without_settings(&self, keys: &[&str]) -> Context {
        let mut context = self.refreshed();
        Arc::make_mut(&mut context.variables).retain(|name, _| {
            let name = name.to_string_lossy();
            !name.starts_with("BRIG_") || !keys.iter().any(|key| name.ends_with(&format!("_{key}")))
        });
        context
    }

    /// A copy that reads again what guests can write, which other commands may have changed.
    pub fn refreshed(&self) -> Context {
        Context {
            shared: Arc::new(Mutex::new(self.shared().clone())),
            exposures: Arc::default(),
            ..self.clone()
        }
    }

    /// A copy that also has these variables. [`Context::dirs`] is not worked out again from them.
    pub fn with_variables(&self, more: Vec<(OsString, OsString)>) -> Context {
        let mut context = self.refreshed();
        Arc::make_mut(&mut context.variables).extend(more);
        context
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
            system_config: "/etc/brig/config".into(),
            home,
        };
        dirs.own().into_iter().try_for_each(|path| utf8(path).map(drop))?;
        Ok(dirs)
    }

    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        HashMap::clone(&self.variables).into_iter().collect()
    }

    /// Reads a variable. An empty one counts as unset.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Reads a variable as text, replacing any bytes that are not UTF-8.
    pub fn var(&self, name: &str) -> Option<String> {
        self.raw(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// Reads a variable as a path. A relative one starts from the current directory.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.raw(name).map(|value| self.cwd.join(value).components().collect())
    }

    /// Reads the setting `key` from the variable `BRIG_<AGENT>_<KEY>`, or else from `BRIG_<KEY>`.
    pub fn setting(&self, agent: &str, key: &str) -> Option<Setting> {
        let agent = agent.to_ascii_uppercase().replace('-', "_");
        [format!("BRIG_{agent}_{key}"), format!("BRIG_{key}")]
            .into_iter()
            .find_map(|name| Some(Setting { value: self.var(&name)?, name }))
    }

    /// The text of a [setting](Context::setting), without the name of its variable.
    pub fn value(&self, agent: &str, key: &str) -> Option<String> {
        self.setting(agent, key).map(|setting| setting.value)
    }

    /// Reads a [setting](Context::setting) and parses it. A value that does not parse is a failure.
    pub fn parsed<T: FromStr<Err = String>>(&self, agent: &str, key: &str) -> Result<Option<T>> {
        self.setting(agent, key).map(|setting| setting.parse()).transpose()
    }

    /// Reads a setting as a positive whole number. Any other value is ignored.
    pub fn number(&self, agent: &str, key: &str) -> Option<u32> {
        self.value(agent, key)?.trim().parse().ok().filter(|number| *number > 0)
    }

    /// Reads a [setting](Context::setting) that is on or off. Returns `default` if it is unset.
    pub fn switch(&self, agent: &str, key: &str, default: bool) -> Result<bool> {
        let switch = self.parsed::<Switch>(agent, key);
        let switch =
            switch.map_err(|f| f.action("use 1, true, yes or on; or 0, false, no or off"))?;
        Ok(switch.map_or(default, |switch| switch == Switch::On))
    }

    /// Replaces a leading `~` with the user's home.
    pub fn expand_home(&self, path: &str) -> PathBuf {
        Path::new(path)
            .strip_prefix("~")
            .map_or_else(|_| path.into(), |rest| self.dirs.home.join(rest))
    }

    /// A path as the user would type it, with `~` for their home.
    pub fn abbreviate(&self, path: &Path) -> String {
        let shown = path
            .strip_prefix(&self.dirs.home)
            .map_or(path.to_owned(), |below| Path::new("~").join(below));
        shown.display().to_string()
    }

    /// How long a guest may take to answer.
    pub fn ready_timeout(&self, agent: &str) -> Duration {
        Duration::from_secs(self.number(agent, "READY_TIMEOUT").unwrap_or(30).into())
    }

    /// Notes a directory that this command may share with a guest, so that no host program is run
    /// from it.
    pub fn mark_shared(&self, directory: &Path) {
        let real = real_prefix(&self.cwd.join(directory));
        self.shared().extend(real.parent().is_some().then_some(real));
    }

    pub(crate) fn shared(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn exposures(&self) -> &Exposures {
        self.exposures.get_or_init(|| (self.load_exposures)(self))
    }

    pub fn warn(&self, notice: Notice) {
        (self.warnings)(notice);
    }
}
