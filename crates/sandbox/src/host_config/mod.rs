//! `--host-config`: reads the agent's and git's settings on the host, less what may be a token, and
//! refreshes the guest home with them.

pub(crate) mod additions;
mod filter;
mod git;
mod links;
pub(crate) mod managed;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brig_base::Format;
use brig_base::paths::{follow, real_prefix};
use brig_base::{Context, Notice, Result, files, glob, tokens};
use brig_config::profile::Catalog;
use brig_home::{Content, LastCopy};
use brig_plan::Plan;
use brig_state::record;
use brig_unix::descriptors::{open_path_absolute, path_of};
use serde::{Deserialize, Serialize};

use self::links::Places;

const FORMAT: Format = Format { version: 1, advice: "delete that file" };
/// The file in a sandbox's directory that records what the guest was last given.
pub(crate) const FILE: &str = "host-config.json";
const MAX_FILES: usize = 10_000;
const MAX_BYTES: usize = 128 << 20;
const MAX_DEPTH: usize = 16;
const MAX_NAMED: usize = 12;
/// The patterns of the names that are left out of a directory that is copied whole, since they may hold logins.
const PRIVATE: &str = ".git .env .env.* .netrc .npmrc .pypirc .git-credentials *.pem *.key id_rsa id_ecdsa id_ed25519 \
    *credentials*.json auth.json *token.json .token client_secret*.json";
/// The files of an agent's rules. One that holds a token is copied with the token masked, since leaving it
/// out would also drop its denials.
const RULES: [&str; 2] = ["**/rules/**.rules", "**/policies/**.toml"];

/// Whether a file of this name may hold a login, and so stays on the host.
pub(crate) fn is_private(name: &str) -> bool {
    PRIVATE.split_whitespace().any(|pattern| glob::matches(pattern, name))
}

/// What a sandbox was last given. Comparing with it tells the guest's changes from the host's.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delivered {
    files: BTreeMap<String, LastCopy>,
    left_out: Vec<String>,
}

/// The host's settings that a guest is to get, and a list of what is left out of them.
pub struct HostConfig<'a> {
    context: &'a Context,
    plan: &'a Plan,
    /// The files to copy, by their paths in the guest home.
    files: BTreeMap<String, Content>,
    bytes: usize,
    places: Places,
    /// A line for each file that is left out, or that has keys which are.
    pub left_out: Vec<String>,
}

impl<'a> HostConfig<'a> {
    /// Reads the settings from the host. Without `--host-config` the result has only brig's own additions, and
    /// lists what is left out of the other shares.
    pub fn read(context: &'a Context, plan: &'a Plan) -> HostConfig<'a> {
        let places = Places::of(context, plan.host_config.as_deref().unwrap_or_default());
        let mut config = HostConfig {
            context,
            plan,
            files: BTreeMap::new(),
            bytes: 0,
            places,
            left_out: Vec::new(),
        };
        if let Some(copies) = &plan.host_config {
            for copy in copies {
                let path = Path::new(&copy.guest)
                    .strip_prefix(&plan.home.guest)
                    .unwrap_or(copy.guest.as_ref());
                config.add(&copy.host, path.to_string_lossy().into_owned(), &[]);
            }
            config.add_git();
        }
        additions::add(plan, &mut config.files);
        for (path, held) in &plan.scripts_with_tokens {
            config.leave_out(path, format_args!("it holds {held}"));
        }
        config.name_git_logins();
        let of_accounts = plan.accounts().into_iter().flat_map(|own| &own.left_out);
        config.left_out.extend(of_accounts.chain(&plan.managed.left_out).cloned());
        config
    }

    /// Copies the settings into a new directory, which is to be a guest's home on another machine.
    pub fn copy_to(&self, home: &Path) -> Result<()> {
        brig_home::refresh(home, &BTreeMap::new(), &self.files, &|notice| {
            self.context.warn(notice)
        })?;
        additions::instruct(self.context, self.plan, home, &self.files);
        Ok(())
    }

    /// Writes the settings into the guest home, and warns if something new is left out. It also takes back
    /// what an earlier run gave and this one does not.
    #[tracing::instrument(name = "host config", level = "debug", skip_all)]
    pub(crate) fn deliver(self) -> Result<()> {
        let path = record::directory(self.context, &self.plan.sandbox).join(FILE);
        let last = FORMAT.read::<Delivered>(&path)?.unwrap_or_default();
        let files =
            brig_home::refresh(&self.plan.home.host, &last.files, &self.files, &|notice| {
                self.context.warn(notice)
            })?;
        additions::instruct(self.context, self.plan, &self.plan.home.host, &self.files);
        if self.left_out.iter().any(|line| !last.left_out.contains(line)) {
            let notice = Notice::new("these of your settings stay on this machine:");
            // The new lines go first, so that the old ones do not push them off the list.
            let (old, new): (Vec<_>, Vec<_>) =
                self.left_out.iter().partition(|line| last.left_out.contains(line));
            let more = (self.left_out.len() > MAX_NAMED)
                .then(|| format!("`brig info {}` names the rest", self.plan.record.reference()));
            let notice =
                new.into_iter().chain(old).take(MAX_NAMED).chain(&more).fold(notice, Notice::note);
            self.context.warn(
                notice
                    .action("to copy a key that is no secret, list it under safeKeys in a profile")
                    .action("to let a file in with its token, or through its link, list its path under allowTokens there"),
            );
        }
        let now = Delivered { files, left_out: self.left_out };
        if now == last { Ok(()) } else { FORMAT.write(&path, &now) }
    }

    fn leave_out(&mut self, host: &Path, why: impl std::fmt::Display) {
        self.left_out.push(format!("{}: {why}", self.context.abbreviate(host)));
    }

    /// Adds the file or directory `host` at `path` in the guest home, or notes why it is left out. `above`
    /// holds the resolved directories through which it was reached.
    fn add(&mut self, host: &Path, path: String, above: &[PathBuf]) {
        if let Err(why) = self.try_add(host, path, above) {
            self.leave_out(host, why);
        }
    }

    fn try_add(&mut self, host: &Path, path: String, above: &[PathBuf]) -> Result<(), String> {
        let mut is_planted = false;
        let real = follow(host, &mut |link, _| is_planted |= self.context.guest_writes(link));
        let real = real.map_err(|error| error.to_string())?;
        if is_planted {
            return Err("a sandbox could have made a link on the way to it".into());
        } else if !above.is_empty() && !self.places.hold(&real) && !self.is_allowed(host) {
            return Err("it is a link that leads out of your settings and dotfiles".into());
        } else if self.files.len() >= MAX_FILES || above.len() > MAX_DEPTH {
            return Err(format!("the limit is {MAX_FILES} files, {MAX_DEPTH} directories deep"));
        }
        // The path is opened without following any link, since a guest may be swapping one in at this moment.
        let path_fd = open_path_absolute(&real).map_err(|error| error.to_string())?;
        let status = fs::metadata(path_of(&path_fd)).map_err(|error| error.to_string())?;
        if status.is_dir() {
            let home = real_prefix(&self.context.dirs.home);
            if above.iter().chain([&home]).any(|outer| outer.starts_with(&real)) {
                return Err("it leads to a directory above itself".into());
            }
            let entries =
                fs::read_dir(path_of(&path_fd)).map_err(|error| error.to_string())?.flatten();
            let mut names: Vec<_> =
                entries.flat_map(|entry| entry.file_name().into_string()).collect();
            names.sort();
            let above = [above, &[real]].concat();
            for name in names {
                match is_private(&name) && (name == ".git" || !self.is_allowed(&host.join(&name))) {
                    true if name == ".git" => {}
                    true => {
                        self.leave_out(&host.join(name), "a file of that name may hold a login")
                    }
                    false => self.add(&host.join(&name), format!("{path}/{name}"), &above),
                }
            }
        } else if status.is_file() {
            let bytes = File::open(path_of(&path_fd))
                .and_then(|file| files::read_limited(file, MAX_BYTES - self.bytes));
            let bytes = bytes.map_err(|error| error.to_string())?;
            self.bytes += bytes.len();
            let content = match self.plan.profile.safe_keys.get(&path) {
                Some(safe) => Content::Settings(self.settings(host, &path, &bytes, safe)?),
                None => {
                    let bytes = self.checked(host, &path, bytes)?;
                    Content::File { bytes, is_executable: status.permissions().mode() & 0o100 != 0 }
                }
            };
            self.files.insert(path, content);
        }
        Ok(())
    }

    fn is_allowed(&self, host: &Path) -> bool {
        self.plan.profile.allows_tokens_in(self.context, host)
    }

    /// Returns the bytes to copy, or fails if the file holds a token. A file of rules is copied with its
    /// tokens masked instead.
    fn checked(&mut self, host: &Path, path: &str, bytes: Vec<u8>) -> Result<Vec<u8>, String> {
        let Some(held) = tokens::find(&bytes).filter(|_| !self.is_allowed(host)) else {
            return Ok(bytes);
        };
        let is_rules = RULES.iter().any(|pattern| glob::matches(pattern, path));
        let masked = tokens::masked(&String::from_utf8_lossy(&bytes), "REDACTED").into_bytes();
        if !is_rules || tokens::find(&masked).is_some() {
            return Err(format!("it holds {held}"));
        }
        self.leave_out(host, "the tokens in its rules");
        Ok(masked)
    }

    /// Parses a settings file, and returns the keys that the rules in `safe` let through.
    fn settings(
        &mut self,
        host: &Path,
        path: &str,
        bytes: &[u8],
        safe: &[String],
    ) -> Result<serde_json::Value, String> {
        let project = self
            .plan
            .project
            .as_ref()
            .filter(|_| self.plan.settings.same_path)
            .map(|project| &*project.guest);
        // A rule that no built-in profile has was listed by the user, so its key is copied even if it holds a token.
        let built_in = std::cell::LazyCell::new(|| {
            let agents = Catalog::built_in_names().into_iter().filter_map(Catalog::built_in);
            Vec::from_iter(
                agents.filter_map(|mut agent| agent.profile.safe_keys.remove(path)).flatten(),
            )
        });
        let is_asked_for =
            |rule: &str| self.is_allowed(host) || !built_in.iter().any(|own| own == rule);
        let mut whole = brig_home::parse_settings(path, bytes)?;
        self.plan.provider.remove_handled(host, &mut whole, false);
        let (mut kept, mut dropped) = filter::safe_part(&whole, safe, &is_asked_for, project);
        // A state file is mostly logins and history, which nobody expects to be copied. So only its MCP
        // servers are reported as left out.
        if self.plan.profile.onboarding.as_ref().is_some_and(|state| state.file == path) {
            dropped.retain(|key| key.contains("mcpServers."));
        }
        if !dropped.is_empty() {
            self.leave_out(host, dropped.join(", "));
        }
        // A hook may name its script by its full path on the host, so such paths are rewritten for the guest.
        for copy in self.plan.host_config.iter().flatten() {
            filter::replace_in_text(
                &mut kept,
                &format!("{}/", copy.host.display()),
                &format!("{}/", copy.guest),
            );
        }
        Ok(kept)
    }
}
