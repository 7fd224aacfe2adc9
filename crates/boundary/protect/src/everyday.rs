//! The settings that git writes in everyday work. None starts a program, or sends the user's pushes elsewhere.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use brig_base::tokens;

use crate::git_config::{Config, Key, MAX_KEYS, Value};

/// The keys that are everyday in any repository. A `*` stands for a subsection.
const IN_ANY: &str = "branch.*.merge branch.*.rebase branch.*.description branch.*.vscode-merge-base \
    branch.*.gh-merge-base remote.*.gh-resolved submodule.*.active user.name user.email pull.rebase pull.ff \
    push.default push.autosetupremote rerere.enabled core.filemode core.autocrlf core.logallrefupdates \
    core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.worktreeconfig \
    lfs.repositoryformatversion lfs.*.access lfs.*.locksverify";
/// The further keys that `git init` and `git clone` write. They are everyday only in a repository of the guest's.
const IN_NEW: &str = "core.repositoryformatversion core.bare core.ignorecase core.symlinks \
    core.precomposeunicode extensions.objectformat extensions.refstorage extensions.relativeworktrees \
    remote.*.mirror remote.*.tagopt receive.denynonfastforwards submodule.active";
const SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];

/// The repository whose config has changed.
pub struct Repository<'a> {
    /// The host's config.
    pub host: &'a Config,
    /// Whether the guest made the repository, and nobody else has written its config since.
    pub is_guests: bool,
    /// Whether a path in the config leads into the project.
    pub is_inside: &'a dyn Fn(&Path) -> bool,
    /// Whether a path in the config leads to hooks that are protected already.
    pub is_protected: &'a dyn Fn(&Path) -> bool,
}

fn pattern_of(key: &Key) -> String {
    format!("{}.{}{}", key.section, if key.subsection.is_some() { "*." } else { "" }, key.name)
}

/// Whether git can use the URL without starting a helper, and it holds no token. Git runs `git-remote-x` for a URL that
/// begins with `x::`, or whose scheme `x` it does not know.
fn is_plain_url(url: &[u8]) -> bool {
    let url = String::from_utf8_lossy(url);
    let scheme = url.split_once("://").map(|(scheme, _)| scheme);
    !url.starts_with('-')
        && !url.contains("::")
        && !url.contains("://-")
        && !url.contains(char::is_control)
        && scheme.is_none_or(|scheme| SCHEMES.contains(&scheme))
        && tokens::find(url.as_bytes()).is_none()
}

impl Repository<'_> {
    /// Whether giving `key` these values is everyday work, which may pass to the host. No values means removing the
    /// key.
    pub fn is_everyday(&self, key: &Key, values: &[Value]) -> bool {
        let pattern = pattern_of(key);
        let is_in = |list: &str| list.split_whitespace().any(|listed| listed == pattern);
        let all = |holds: &dyn Fn(&[u8]) -> bool| {
            values.iter().all(|value| value.as_deref().is_some_and(holds))
        };
        let all_paths =
            |holds: &dyn Fn(&Path) -> bool| all(&|value| holds(OsStr::from_bytes(value).as_ref()));
        let is_remote =
            |name: &[u8]| !self.host.get(&Key::new("remote", Some(name), "url")).is_empty();
        let is_unset = || self.host.get(key).is_empty();
        match &*pattern {
            // Git takes any value that is not the name of a remote for a URL.
            "branch.*.remote" | "branch.*.pushremote" => {
                all(&|name| name == b"." || is_remote(name) || self.is_guests && is_plain_url(name))
            }
            "remote.*.fetch" => {
                self.is_guests
                    || !values.is_empty() && key.subsection.as_deref().is_some_and(is_remote)
            }
            "remote.*.url" => self.is_guests && all(&is_plain_url),
            // `git submodule init` copies this URL from `.gitmodules`.
            "submodule.*.url" => (self.is_guests || is_unset()) && all(&is_plain_url),
            "core.worktree" => self.is_guests && all_paths(self.is_inside),
            "core.hookspath" => (self.is_guests || is_unset()) && all_paths(self.is_protected),
            // Extensions need version 1, and that version changes nothing without an extension.
            "core.repositoryformatversion" if !values.is_empty() => {
                all(&|version| version == b"1") || self.is_guests
            }
            _ => is_in(IN_ANY) || self.is_guests && is_in(IN_NEW),
        }
    }
}

/// Returns the settings that `new` adds to `old` or changes, except the everyday ones, each as `key = value`. Returns
/// `None` if `new` does not parse. An empty `old` stands for a new repository.
pub fn unusual_settings(old: &[u8], new: &[u8]) -> Option<Vec<String>> {
    let host = Config::parse(old).unwrap_or_default();
    let own = Config::parse(new)?;
    let repository = Repository {
        host: &host,
        is_guests: old.is_empty(),
        is_inside: &|_| true,
        is_protected: &|_| false,
    };
    let mut keys = BTreeSet::from_iter(host.changed_keys(&own));
    let is_few = keys.len() <= MAX_KEYS;
    keys.retain(|key| !is_few || !repository.is_everyday(key, &own.get(key)));
    let describe = |(key, value): (&Key, &Value)| {
        format!("{key} = {}", String::from_utf8_lossy(value.as_deref().unwrap_or(b"true")))
    };
    Some(own.entries().filter(|(key, _)| keys.contains(key)).map(describe).collect())
}
