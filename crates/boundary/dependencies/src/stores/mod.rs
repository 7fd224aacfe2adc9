//! What the host's installs refer to in a package manager's store. The guest sees no more of a store than that,
//! since it also holds the packages of the user's other projects.

mod pnpm;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use brig_base::files::read_limited;
use brig_versions::directory::list_at;
use brig_versions::log::{self, Log};
use brig_versions::state::{find, kind, reopen};
use serde::{Deserialize, Serialize};

pub use self::pnpm::is_pnpm_version;

const MAX_FILE: usize = 256 << 20;

/// A tool whose store the host's installs can refer to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Pnpm,
    Yarn,
    Playwright,
}

/// The paths of one store that the guest may see. The set only grows, since the guest may keep an install that the host
/// has replaced.
pub struct References {
    manager: Manager,
    /// The directory of the sandbox's table.
    state: OwnedFd,
    /// The paths that the guest sees, each with all that is below it.
    paths: HashSet<PathBuf>,
    /// The directories that lead to those paths.
    parents: HashSet<PathBuf>,
    /// The files that the guest gets in place of the store's.
    substitutes: HashMap<PathBuf, OwnedFd>,
}

/// One of the host's dependency directories or files, which no guest has written.
pub struct Source<'a> {
    /// The full path of `file` on the host.
    pub path: PathBuf,
    pub file: &'a OwnedFd,
}

/// Reads the text of the file at `path` below `top`, or of `top` itself if `path` is empty.
fn read(top: &OwnedFd, path: impl AsRef<Path>) -> Option<String> {
    let inner = (path.as_ref() != "").then(|| find(top, path.as_ref()).ok().flatten());
    let file = inner
        .as_ref()
        .map_or(Some(top), Option::as_ref)
        .filter(|file| kind(file).is_ok_and(|kind| kind.is_file()))?;
    Some(String::from_utf8_lossy(&read_limited(reopen(file).ok()?, MAX_FILE).ok()?).into())
}

/// The archives that a Plug'n'Play file names.
fn yarn_archives(text: &str) -> impl Iterator<Item = &str> {
    let ends = text.match_indices(".zip/").map(|(at, _)| &text[..at + ".zip".len()]);
    ends.filter_map(|before| before.rsplit(['/', '"', '\n']).next())
}

/// The directories of the browsers that each Playwright in `node_modules` is made for. The store also has
/// profiles, with their cookies.
fn playwright_browsers(modules: &OwnedFd, store: &OwnedFd) -> Vec<PathBuf> {
    let of_pnpm = list_at(modules, ".pnpm".as_ref()).unwrap_or_default().into_keys();
    let of_pnpm = of_pnpm.filter(|name| name.as_encoded_bytes().starts_with(b"playwright-core@"));
    let of_pnpm =
        of_pnpm.map(|name| Path::new(".pnpm").join(name).join("node_modules/playwright-core"));
    let pythons = list_at(modules, "lib".as_ref()).unwrap_or_default().into_keys();
    let of_venv = pythons.map(|python| {
        Path::new("lib").join(python).join("site-packages/playwright/driver/package")
    });
    let packages = ["playwright-core", "playwright/node_modules/playwright-core"]
        .map(PathBuf::from)
        .into_iter();
    let lists = packages
        .chain(of_pnpm)
        .chain(of_venv)
        .filter_map(|package| read(modules, package.join("browsers.json")));
    let mut wanted = HashSet::new();
    for list in lists.filter_map(|text| serde_json::from_str::<serde_json::Value>(&text).ok()) {
        for browser in list["browsers"].as_array().into_iter().flatten() {
            let overrides =
                browser["revisionOverrides"].as_object().into_iter().flat_map(|all| all.values());
            let revisions = overrides
                .chain([&browser["revision"]])
                .filter_map(|revision| revision.as_str()?.parse::<u32>().ok());
            let name = browser["name"].as_str().unwrap_or("-").replace('-', "_");
            wanted.extend(revisions.map(|revision| (name.clone(), format!("-{revision}"))));
        }
    }
    // The directory of a build for one system has that system's name before its revision.
    let is_wanted = |name: &str| {
        wanted.iter().any(|(start, end)| name.starts_with(start) && name.ends_with(end))
    };
    browsers_in(store).filter(|name| name.to_str().is_some_and(is_wanted)).collect()
}

/// The browsers that Playwright has installed in its store, as opposed to the directories that a browser has written.
fn browsers_in(store: &OwnedFd) -> impl Iterator<Item = PathBuf> {
    let names = list_at(store, "".as_ref()).unwrap_or_default().into_keys().map(PathBuf::from);
    names.filter(move |name| {
        find(store, &name.join("INSTALLATION_COMPLETE")).is_ok_and(|found| found.is_some())
    })
}

impl Manager {
    /// The files that change with each install, relative to a [`Source`]. An empty path stands for the source itself.
    pub fn records(self) -> &'static [&'static str] {
        match self {
            Manager::Pnpm => &[".pnpm/lock.yaml", ".modules.yaml"],
            Manager::Yarn | Manager::Playwright => &[""],
        }
    }
}

impl References {
    /// Opens the references of one store, starting with those that earlier boots have logged in `state`.
    pub fn open(manager: Manager, state: OwnedFd) -> Result<References> {
        let (paths, parents, substitutes) = Default::default();
        let mut references = References { manager, state, paths, parents, substitutes };
        for path in log::read::<OsString>(&references.state, &references.log_name(), 0)?.0 {
            references.insert(path.into());
        }
        Ok(references)
    }

    /// The name of the log of references. The number is the version of the format.
    fn log_name(&self) -> String {
        format!("{:?}.1", self.manager).to_lowercase()
    }

    fn insert(&mut self, path: PathBuf) -> bool {
        let is_below = path.file_name().is_some()
            && path.components().all(|part| matches!(part, Component::Normal(_)));
        let new_parents = path
            .ancestors()
            .skip(1)
            .filter(|_| is_below)
            .take_while(|parent| !self.parents.contains(*parent));
        self.parents.extend(Vec::from_iter(new_parents.map(Path::to_owned)));
        is_below && self.paths.insert(path)
    }

    /// Adds what `sources` refer to in `store`, whose path on the host is `place`. Returns whether any of it is new.
    pub fn add(
        &mut self,
        (store, place): (&OwnedFd, &Path),
        sources: &[Source<'_>],
    ) -> Result<bool> {
        let before = self.paths.len();
        // `needed` is what an install cannot run without, and is logged. `cached` only spares a download.
        let mut needed = Vec::new();
        let mut cached = Vec::new();
        match self.manager {
            Manager::Yarn => {
                let texts = sources.iter().filter_map(|source| read(source.file, ""));
                texts.for_each(|text| needed.extend(yarn_archives(&text).map(PathBuf::from)));
            }
            Manager::Playwright => {
                needed.extend(
                    sources.iter().flat_map(|source| playwright_browsers(source.file, store)),
                );
                // Under Plug'n'Play, Playwright's list of browsers is inside an archive, so every browser is added.
                let has_archive = |text: String| {
                    yarn_archives(&text).any(|name| name.starts_with("playwright-core-"))
                };
                let is_packed =
                    sources.iter().filter_map(|source| read(source.file, "")).any(has_archive);
                needed.extend(browsers_in(store).filter(|_| is_packed));
            }
            Manager::Pnpm => {
                needed.extend(
                    sources.iter().flat_map(|source| pnpm::linked_packages(source, store, place)),
                );
                for (version, index) in pnpm::contents(sources, store, &mut cached) {
                    self.parents.insert(version.clone());
                    let name = format!("pnpm-{}.db", version.display());
                    let file = index
                        .map(|bytes| pnpm::save_index(&self.state, &name, &bytes))
                        .transpose()?;
                    self.substitutes.extend(file.map(|file| (version.join(pnpm::INDEX), file)));
                }
            }
        }
        needed.retain(|path| self.insert(path.clone()));
        cached.into_iter().for_each(|path| _ = self.insert(path));
        for path in needed {
            Log::open(&self.state, &self.log_name())?.append(&path.into_os_string())?;
        }
        Ok(self.paths.len() > before)
    }

    /// Returns the file that the guest gets in place of the store's at `path`, such as pnpm's filtered index.
    pub fn substitute(&self, path: &Path) -> Option<&OwnedFd> {
        self.substitutes.get(path)
    }

    /// Whether the guest may see the store's entry at `path`.
    pub fn allows(&self, path: &Path, is_directory: bool) -> bool {
        is_directory && self.parents.contains(path)
            || path.ancestors().any(|above| self.paths.contains(above))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_archive_that_yarn_names_is_found(names in prop::collection::vec("@?[a-zé0-9-]{1,12}\\.zip", 0..5), noise in "[a-z\"/\n\\\\]{0,20}") {
            let line = |name: &String| format!("{noise}\"packageLocation\": \"../.yarn/berry/cache/{name}/node_modules/a/\",\\\n");
            let text = String::from_iter(names.iter().map(line));
            prop_assert_eq!(Vec::from_iter(yarn_archives(&text)), names);
        }
    }
}
