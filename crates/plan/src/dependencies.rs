//! Which of the project's directories are the guest's own, and where the host's package managers keep their stores.

use std::fs::File;
use std::path::{Path, PathBuf};

use brig_base::files::read_limited;
use brig_base::paths::real_prefix;
use brig_base::{Context, Result};
use brig_config::place;
use brig_dependencies::rules::Settings;
use brig_dependencies::stores::Manager;
use rustix::fs::{Mode, OFlags};
use serde::Serialize;

use crate::mount::is_mountable;

/// The pattern of `--live-dir` that makes every directory live, so that the guest has none of its own.
const ALL: &str = "*";
const MAX_SETTINGS: usize = 8 << 20;

/// A plan's rules for dependency directories, and the package managers' stores that go with them.
#[derive(Clone, Debug, Default)]
pub struct Dependencies {
    /// The rules for the project, then those for the caches in the guest home. It is `None` if every directory is live.
    pub settings: Option<[Settings; 2]>,
    /// The package managers' stores. One is listed even before the host has it, since host and guest must use the same
    /// path.
    pub stores: Vec<Store>,
}

/// The directory in which a package manager keeps its downloads on the host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Store {
    pub manager: Manager,
    /// The store's path as the package manager spells it. The guest has it at that path too.
    pub path: PathBuf,
    /// The real path, if the guest gets a part of what is there.
    #[serde(skip)]
    pub shared: Option<PathBuf>,
}

impl Dependencies {
    /// Loads the rules and finds the stores. `live` has the lines of `--live-dir`. A store's content is shared only if
    /// the guest gets the host's toolchains, which `has_tools` says.
    pub(crate) fn resolve(
        context: &Context,
        project: &Path,
        live: &[String],
        has_tools: bool,
    ) -> Result<Dependencies> {
        if live.last().is_some_and(|line| line == ALL) {
            return Ok(Dependencies::default());
        }
        let [own, home] = brig_config::dependencies::load(context)?;
        let store = |(manager, path): (Manager, Option<PathBuf>)| {
            let path = path.filter(|path| {
                path.is_absolute()
                    && path.to_str().is_some_and(|path| !path.contains(char::is_control))
            })?;
            let real = real_prefix(&path);
            let is_usable = is_mountable(&path) && !context.guest_writes(&real);
            is_usable.then(|| Store {
                manager,
                path,
                shared: (has_tools && real.is_dir()).then_some(real),
            })
        };
        let places = [
            (Manager::Pnpm, pnpm_store(context, project)),
            (Manager::Yarn, yarn_folder(context).map(|folder| folder.join("cache"))),
            (
                Manager::Playwright,
                first(
                    context,
                    &[
                        "$PLAYWRIGHT_BROWSERS_PATH",
                        "$XDG_CACHE_HOME/ms-playwright",
                        "~/.cache/ms-playwright",
                    ],
                ),
            ),
        ];
        let settings = Some([Settings { live: live.into(), ..own }, home]);
        Ok(Dependencies { settings, stores: places.into_iter().filter_map(store).collect() })
    }

    /// A copy that keeps only the stores' paths: nothing of them is shared, and there are no dependency directories.
    pub fn only_places(&self) -> Dependencies {
        Dependencies {
            settings: None,
            stores: self
                .stores
                .iter()
                .map(|store| Store { shared: None, ..store.clone() })
                .collect(),
        }
    }

    /// The stores of which the guest gets a part.
    pub fn shared_stores(&self) -> impl Iterator<Item = &Store> {
        self.stores.iter().filter(|store| store.shared.is_some())
    }

    /// The variables that lead the guest's Yarn and Playwright to their stores.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        self.stores.iter().filter_map(|store| {
            let (name, path) = match store.manager {
                Manager::Pnpm => return None,
                Manager::Yarn => ("YARN_GLOBAL_FOLDER", store.path.parent()?),
                Manager::Playwright => {
                    ("PLAYWRIGHT_BROWSERS_PATH", store.shared.as_ref().and(Some(&*store.path))?)
                }
            };
            Some((name.into(), path.to_str()?.into()))
        })
    }
}

fn first(context: &Context, places: &[&str]) -> Option<PathBuf> {
    place::expand(context, &Vec::from_iter(places.iter().map(|place| place.to_string()))).next()
}

/// The value of a key at the start of a line, in an ini, YAML or JSON file.
fn setting(path: &Path, key: &str) -> Option<String> {
    // The open must not block, since a project can have a FIFO at this path.
    let file =
        File::from(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?);
    let bytes = read_limited(file, MAX_SETTINGS).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    text.trim_start_matches('\u{feff}').lines().rev().find_map(|line| {
        let rest = line
            .trim_start_matches([' ', '\t', '"'])
            .strip_prefix(key)?
            .trim_start_matches([' ', '"']);
        Some(
            rest.strip_prefix([':', '='])?
                .trim()
                .trim_end_matches(',')
                .trim_matches(['"', '\''])
                .into(),
        )
    })
}

fn pnpm_store(context: &Context, project: &Path) -> Option<PathBuf> {
    // pnpm chooses another store for a project on another disk, and notes it in the install. The project is not
    // trusted, so the path that it names must look like a store.
    let of_install =
        setting(&project.join("node_modules/.modules.yaml"), "storeDir").map(PathBuf::from);
    let is_store = |version: &PathBuf| {
        version.file_name().is_some_and(brig_dependencies::stores::is_pnpm_version)
            && version.join("files").is_dir()
    };
    let of_user = || {
        let config = first(context, &["$XDG_CONFIG_HOME/pnpm", "~/.config/pnpm"])?;
        let files = [
            (config.join("config.yaml"), "storeDir"),
            (context.dirs.home.join(".npmrc"), "store-dir"),
            (config.join("rc"), "store-dir"),
        ];
        files
            .iter()
            .find_map(|(path, key)| setting(path, key))
            .map(|value| context.expand_home(&value))
    };
    of_install
        .filter(is_store)
        .and_then(|version| Some(version.parent()?.to_owned()))
        .or_else(|| {
            first(
                context,
                &["$pnpm_config_store_dir", "$PNPM_CONFIG_STORE_DIR", "$npm_config_store_dir"],
            )
        })
        .or_else(of_user)
        .or_else(|| {
            first(
                context,
                &["$PNPM_HOME/store", "$XDG_DATA_HOME/pnpm/store", "~/.local/share/pnpm/store"],
            )
        })
}

fn yarn_folder(context: &Context) -> Option<PathBuf> {
    first(context, &["$YARN_GLOBAL_FOLDER"])
        .or_else(|| {
            setting(&context.dirs.home.join(".yarnrc.yml"), "globalFolder")
                .map(|value| context.dirs.home.join(value))
        })
        .or_else(|| first(context, &["$XDG_DATA_HOME/yarn/berry", "~/.yarn/berry"]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn a_setting_is_read_however_it_is_saved(
            value in "(/[a-z=: ]{0,4}[a-z]){1,3}",
            form in prop::sample::select(&["dir=V", "dir = V", "dir: V", "dir: 'V'", "  \"dir\": \"V\","][..]),
            start in "\u{feff}?(# dir=/other\n|dirs=/other\n)?",
            end in "(\r?\n){0,2}",
        ) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, start + &form.replace('V', &value) + &end).unwrap();
            prop_assert_eq!(setting(file.path(), "dir"), Some(value));
        }
    }
}
