//! `--host-tools`: the toolchains that the user's PATH leads to, and the least to share of each.
//!
//! A directory is shared only as a part of a known [`Layout`]. Nothing that a guest could have
//! written is followed, or taken for an installation.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brig_base::paths::{follow, real_prefix};
use brig_base::{Context, Notice, glob};
use brig_config::place;
use brig_config::toolchain::Layout;
use serde::Serialize;

use crate::mount::{Mount, is_mountable};

/// Files of logins and variables, which tools also read from inside an installation. They are hidden at any
/// depth, since one installer may hold another's, as pyenv does conda.
const LOGINS: &str = ".npmrc npmrc .condarc condarc.d pip.conf .pypirc .netrc **/conda-meta/state \
    **/conda-meta/history **/etc/conda **/etc/jupyter **/conf/settings.xml **/conf/settings-security.xml \
    **/conf/management **/init.d/*.gradle **/init.d/*.gradle.kts";
/// Installers that need root leave their links here.
const SYSTEM_LINKS: &str = "/usr/local/bin";
const MAX_SHARES: usize = 512;

/// The host's toolchains that a guest gets, and the PATH and variables that lead to them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HostTools {
    /// What is shared, sorted by path. The guest has each at its host path.
    pub shares: Vec<Share>,
    /// The entries of the guest's PATH that come before its image's.
    pub path: Vec<String>,
    /// The entries of the host's PATH that the guest does not get.
    pub left_out: Vec<String>,
    /// The links on the way to the shares, and where they lead.
    #[serde(skip)]
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// What to hide within the shares, as the lines of a `.gitignore` at `/`.
    #[serde(skip)]
    pub hide: BTreeSet<String>,
    /// The files that the guest sees as empty.
    #[serde(skip)]
    pub blank: BTreeSet<PathBuf>,
    /// The variables that the toolchains need in the guest.
    #[serde(skip)]
    pub variables: BTreeMap<String, String>,
}

/// One host file or directory of a toolchain, which the guest can read.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    pub path: PathBuf,
    /// The name of the toolchain that it belongs to.
    pub toolchain: String,
    /// Whether only the programs directly in this directory are shared, and none of its subdirectories.
    #[serde(skip_serializing_if = "brig_base::json::is_default")]
    pub only_programs: bool,
}

impl HostTools {
    /// Whether the guest has what is at this real path.
    pub fn covers(&self, path: &Path) -> bool {
        self.shares.iter().any(|share| match share.only_programs {
            true => path == share.path || path.parent() == Some(&share.path) && !path.is_dir(),
            false => path.starts_with(&share.path),
        })
    }
}

struct Finder<'a> {
    context: &'a Context,
    layouts: Vec<Layout>,
    /// The home and brig's own directories.
    private: Vec<PathBuf>,
    added: BTreeSet<(usize, PathBuf)>,
    forwarded: BTreeSet<String>,
    /// What would be shared, but for [`MAX_SHARES`].
    past_limit: BTreeSet<PathBuf>,
    tools: HostTools,
}

/// Finds the toolchains that the user's PATH leads to. `has_host_usr` says that the guest has the host's `/usr`.
pub fn find(context: &Context, project: Option<&Mount>, has_host_usr: bool) -> HostTools {
    let private =
        [&*context.dirs.home].into_iter().chain(context.dirs.own()).map(real_prefix).collect();
    let mut tools = HostTools::default();
    tools.hide.extend(LOGINS.split_whitespace().map(String::from));
    let mut finder = Finder {
        context,
        layouts: Layout::all(context),
        private,
        added: BTreeSet::new(),
        forwarded: BTreeSet::new(),
        past_limit: BTreeSet::new(),
        tools,
    };
    let entries: Vec<_> = std::env::split_paths(context.raw("PATH").unwrap_or_default()).collect();
    entries
        .iter()
        .filter(|entry| entry.is_absolute())
        .for_each(|entry| finder.add_for_directory(entry));
    finder.add_by_place();
    let system =
        entries.iter().filter(|entry| *entry == Path::new(SYSTEM_LINKS) && has_host_usr).cloned();
    finder.add_link_targets(system.collect());
    finder.warn_of_limit();
    finder.finish(&entries, project, has_host_usr)
}

fn is_system(real: &Path) -> bool {
    ["/usr", "/bin", "/sbin"].iter().any(|top| real.starts_with(top))
}

impl Finder<'_> {
    /// The real path and the links on the way, unless a guest could have written any of them.
    fn resolve(&self, path: &Path) -> Option<(PathBuf, BTreeMap<PathBuf, PathBuf>)> {
        let mut links = BTreeMap::new();
        let real = follow(path, &mut |link, target| {
            drop(links.insert(link.to_owned(), target.to_owned()))
        })
        .ok()?;
        let is_trusted = real.exists()
            && !links.keys().chain([&real]).any(|path| self.context.guest_writes(path));
        is_trusted.then_some((real, links))
    }

    /// Adds each installation that has `directory` as one of its `bin`.
    fn add_for_directory(&mut self, directory: &Path) {
        let Some((real, _)) = self.resolve(directory).filter(|(real, _)| !is_system(real)) else {
            return;
        };
        let mut found = Vec::new();
        for (index, layout) in self.layouts.iter().enumerate() {
            let places: Vec<_> = place::expand(self.context, &layout.at).collect();
            for bin in &layout.bin {
                if layout.at.is_empty() {
                    found.extend(strip(&real, bin).map(|top| (index, top)));
                }
                // The place or its `bin` may be a link, as into a repository of dotfiles.
                let tops = [directory, &real].map(|directory| strip(directory, bin));
                let is_top = |place: &&PathBuf| {
                    tops.iter().flatten().any(|top| top == *place || *top == real_prefix(place))
                };
                found.extend(places.iter().find(is_top).map(|top| (index, top.clone())));
            }
        }
        found.into_iter().for_each(|(index, top)| self.add(index, &top));
    }

    fn add_by_place(&mut self) {
        for index in 0..self.layouts.len() {
            let layout = &self.layouts[index];
            let top =
                place::expand(self.context, &layout.at).next().filter(|_| layout.bin.is_empty());
            top.into_iter().for_each(|top| self.add(index, &top));
        }
    }

    fn add(&mut self, index: usize, top: &Path) {
        let layout = self.layouts[index].clone();
        let is_marked = |marker: &String| {
            glob::expand(top, marker).iter().any(|path| self.resolve(path).is_some())
        };
        let Some((real, _)) = self.resolve(top) else { return };
        if !layout.markers.iter().all(is_marked)
            || layout.program.iter().any(|name| self.context.on_path(name).next().is_none())
            || !self.added.insert((index, real.clone()))
        {
            return;
        }
        for (patterns, only_programs) in [(&layout.share, false), (&layout.programs, true)] {
            for path in patterns.iter().flat_map(|pattern| glob::expand(top, pattern)) {
                self.share(&path, &layout.name, only_programs);
            }
        }
        for pattern in &layout.hide {
            // The pattern's first component may be a link to another disk, so it is resolved.
            let (first, rest) = pattern
                .split_once('/')
                .filter(|(first, _)| !first.contains('*'))
                .unwrap_or(("", pattern));
            self.tools.hide.insert(format!("{}/{rest}", escape(&real_prefix(&real.join(first)))));
        }
        self.tools
            .blank
            .extend(layout.blank.iter().flat_map(|pattern| glob::expand(&real, pattern)));
        for (name, path) in layout.env {
            let value: PathBuf = real.join(path).components().collect();
            self.tools.variables.entry(name).or_insert(value.display().to_string());
        }
        self.forwarded.extend(layout.forward);
    }

    fn share(&mut self, path: &Path, toolchain: &str, only_programs: bool) {
        let Some((real, links)) = self.resolve(path) else { return };
        let home = &self.private[0];
        let own = &self.private[1..];
        let is_private = home.starts_with(&real) || own.iter().any(|own| real.starts_with(own));
        if is_private || is_system(&real) || !is_mountable(&real) || real.to_str().is_none() {
            return;
        }
        self.tools.links.extend(links.into_iter().filter(|(link, _)| is_mountable(link)));
        if self.tools.shares.len() < MAX_SHARES {
            self.tools.shares.push(Share {
                only_programs: only_programs && real.is_dir(),
                path: real,
                toolchain: toolchain.into(),
            });
        } else if !self.tools.covers(&real) {
            self.past_limit.insert(real);
        }
    }

    fn warn_of_limit(&self) {
        let Some(first) = self.past_limit.first() else { return };
        let text = format!(
            "the guest lacks {} of your tools' files and directories, such as {}",
            self.past_limit.len(),
            first.display()
        );
        self.context.warn(
            Notice::new(text).note(format!("a sandbox shares at most {MAX_SHARES}")).action(
                "take some off PATH, or describe their installation in ~/.config/brig/toolchains",
            ),
        );
    }

    /// Follows the links among the shared programs. For each, it adds the installation that the link leads into, or
    /// else just the file that it leads to.
    fn add_link_targets(&mut self, mut directories: Vec<PathBuf>) {
        let mut seen = 0;
        loop {
            let shares =
                &self.tools.shares[std::mem::replace(&mut seen, self.tools.shares.len())..];
            directories.extend(
                shares.iter().filter(|share| share.only_programs).map(|share| share.path.clone()),
            );
            let Some(directory) = directories.pop() else { return };
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                let Some((real, links)) = is_link.then(|| self.resolve(&entry.path())).flatten()
                else {
                    continue;
                };
                let is_program = real
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
                if !is_program || is_system(&real) {
                    continue;
                }
                self.tools.links.extend(links.into_iter().filter(|(link, _)| is_mountable(link)));
                if !self.tools.covers(&real) {
                    real.parent().into_iter().for_each(|parent| self.add_for_directory(parent));
                }
                if !self.tools.covers(&real) {
                    self.share(&real, &entry.file_name().to_string_lossy(), false);
                }
            }
        }
    }

    fn finish(
        mut self,
        entries: &[PathBuf],
        project: Option<&Mount>,
        has_host_usr: bool,
    ) -> HostTools {
        // Scripts name the home as HOME does, which may be through a link.
        let of_home = self.resolve(&self.context.dirs.home).map(|(_, links)| links);
        self.tools.links.extend(of_home.unwrap_or_default());
        let mut shares = std::mem::take(&mut self.tools.shares);
        shares.sort_by(|one, other| {
            (&one.path, one.only_programs).cmp(&(&other.path, other.only_programs))
        });
        for share in shares {
            if !self.tools.covers(&share.path) {
                self.tools.shares.push(share);
            }
        }
        let links = std::mem::take(&mut self.tools.links);
        let is_shared =
            |link: &Path| self.tools.shares.iter().any(|share| link.starts_with(&share.path));
        self.tools.links = links.into_iter().filter(|(link, _)| !is_shared(link)).collect();

        let in_guest = |path: &Path| {
            let in_project = project.and_then(|project| {
                Some(Path::new(&project.guest).join(path.strip_prefix(&project.host).ok()?))
            });
            let shared = || match self.resolve(path)?.0 {
                real if is_system(&real) => has_host_usr.then(|| path.to_owned()),
                real => {
                    let has_program =
                        self.tools.shares.iter().any(|share| {
                            share.path.parent() == Some(&real) && share.path.is_file()
                        });
                    (self.tools.covers(&real) || has_program).then_some(real)
                }
            };
            in_project.or_else(|| path.is_absolute().then(shared)?)?.to_str().map(String::from)
        };
        let mut path = Vec::new();
        let mut left_out = Vec::new();
        let mut variables = Vec::new();
        for entry in entries {
            let (list, text) = match in_guest(entry) {
                Some(text) => (&mut path, text),
                None if is_system(entry) || entry.is_absolute() && !entry.exists() => continue,
                None => (&mut left_out, entry.display().to_string()),
            };
            if !list.contains(&text) {
                list.push(text);
            }
        }
        for name in self.forwarded.iter().map(String::as_str).chain(["VIRTUAL_ENV"]) {
            let Some(value) = self.context.var(name) else { continue };
            // A variable that holds a path is forwarded only if the guest has the programs in its `bin`.
            let bin = in_guest(&Path::new(&value).join("bin"));
            let value = if value.contains('/') {
                bin.and_then(|bin| Some(bin.strip_suffix("/bin")?.into()))
            } else {
                Some(value)
            };
            variables.extend(value.map(|value| (name.to_owned(), value)));
        }
        self.tools.variables.extend(variables);
        HostTools { path, left_out, ..self.tools }
    }
}

fn strip(path: &Path, pattern: &str) -> Option<PathBuf> {
    glob::strip_suffix(path, pattern).map(Path::to_owned)
}

/// A path as a `.gitignore` line that means only itself.
fn escape(path: &Path) -> String {
    brig_base::gitignore::escape(path.to_string_lossy().trim_end_matches('/'))
}
