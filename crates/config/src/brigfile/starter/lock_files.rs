//! The package managers that a project's lock files show, and the step that each needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::brigfile::location::read_below;
use crate::brigfile::schema::{Step, TargetSpec};
use crate::brigfile::validate::check_below;
use crate::document::check_text;

const REQUIREMENTS: &str = "requirements.txt";
const MAX_INPUTS: usize = 64;

/// A package manager, and what a target needs in order to install with it.
pub struct Manager {
    pub lock_file: &'static str,
    /// The language that it is for. Only the first manager that is found for a language is used.
    language: &'static str,
    run: &'static str,
    /// The other files that the step reads. Those that the project has become its inputs, beside the lock file.
    others: &'static [&'static str],
    guest_dirs: &'static [&'static str],
    /// Variables that move what the manager fetches out of the guest home, which a step does not keep.
    env: &'static [(&'static str, &'static str)],
}

const NODE: Manager = Manager {
    lock_file: "package-lock.json",
    language: "node",
    run: "npm ci",
    others: &["package.json", ".npmrc", ".yarnrc.yml", "pnpm-workspace.yaml", "patches"],
    guest_dirs: &["node_modules"],
    env: &[],
};
const PYTHON: Manager = Manager {
    lock_file: "uv.lock",
    language: "python",
    run: "uv sync --frozen --no-install-workspace --link-mode copy",
    others: &["pyproject.toml", ".python-version"],
    guest_dirs: &[".venv"],
    env: &[],
};
const MANAGERS: [Manager; 11] = [
    Manager { lock_file: "pnpm-lock.yaml", run: "pnpm install --frozen-lockfile", ..NODE },
    Manager { lock_file: "yarn.lock", run: "yarn install --frozen-lockfile", ..NODE },
    Manager { lock_file: "bun.lock", run: "bun install --frozen-lockfile", ..NODE },
    NODE,
    PYTHON,
    Manager {
        lock_file: "poetry.lock",
        run: "poetry install --no-root",
        env: &[("POETRY_VIRTUALENVS_IN_PROJECT", "true")],
        ..PYTHON
    },
    Manager {
        lock_file: REQUIREMENTS,
        run: "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        others: &[],
        ..PYTHON
    },
    // Cargo reads no manifest without its sources, so nothing is fetched in a step.
    Manager {
        lock_file: "Cargo.lock",
        language: "rust",
        run: "",
        others: &[],
        guest_dirs: &["target"],
        env: &[],
    },
    Manager {
        lock_file: "go.sum",
        language: "go",
        run: "go mod download",
        others: &["go.mod"],
        guest_dirs: &[],
        env: &[("GOMODCACHE", "/opt/go-modules")],
    },
    Manager {
        lock_file: "Gemfile.lock",
        language: "ruby",
        run: "bundle install",
        others: &["Gemfile", ".ruby-version"],
        guest_dirs: &[],
        env: &[("BUNDLE_PATH", "/opt/gems")],
    },
    Manager {
        lock_file: "composer.lock",
        language: "php",
        run: "composer install --no-scripts",
        others: &["composer.json"],
        guest_dirs: &["vendor"],
        env: &[],
    },
];

/// The package managers whose lock files are at the project's top, at most one for each language.
pub fn find(top: &Path) -> Vec<&'static Manager> {
    let mut found =
        Vec::from_iter(MANAGERS.iter().filter(|manager| top.join(manager.lock_file).is_file()));
    found.dedup_by_key(|manager| manager.language);
    found
}

/// Says which lock files get no step, or one that will need more.
pub fn left_out(top: &Path) -> Vec<String> {
    let is_own = |below: &PathBuf| !below.ends_with("node_modules") && !below.ends_with("vendor");
    let files = directories(top)
        .filter(is_own)
        .flat_map(|below| MANAGERS.iter().map(move |manager| below.join(manager.lock_file)));
    let nested = files.filter(|file| file.is_file()).take(MAX_INPUTS).map(|file| {
        format!(
            "{}: it is not at the top; add a step that changes to its directory",
            file.strip_prefix(top).unwrap_or(&file).display()
        )
    });
    let installs_itself = read_below(top, REQUIREMENTS).is_ok_and(|file| {
        file.text.lines().any(|line| line.trim_start_matches("-e").trim().starts_with('.'))
    });
    let itself = installs_itself.then(|| format!("{REQUIREMENTS}: it installs the project itself, so add its sources to that step's inputs"));
    nested.chain(itself).collect()
}

/// The paths that exist for a pattern.
fn expand(top: &Path, pattern: &str) -> Vec<PathBuf> {
    brig_base::glob::expand(top, pattern).into_iter().filter(|path| path.exists()).collect()
}

/// The subdirectories of `top`, sorted. Symlinks are left out.
pub fn directories(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = top.read_dir().into_iter().flatten().flatten();
    BTreeSet::from_iter(
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| entry.path()),
    )
    .into_iter()
}

impl Manager {
    /// The inputs of this manager's step: its lock file, and those of its other files that the project has.
    pub fn inputs(&self, top: &Path) -> Vec<String> {
        let exists = |pattern: &String| !expand(top, pattern).is_empty();
        let all = self.others.iter().map(|name| name.to_string()).chain(self.named_files(top));
        let usable = all.filter(|path| {
            check_below(path, "").is_ok()
                && check_text(path, "", &[]).is_ok()
                && globset::Glob::new(path).is_ok()
        });
        usable.filter(exists).take(MAX_INPUTS).chain([self.lock_file.into()]).collect()
    }

    /// The further files that the manager's own files name: the manifests of a workspace's members, or the lists that
    /// `requirements.txt` includes.
    fn named_files(&self, top: &Path) -> Vec<String> {
        if self.lock_file == REQUIREMENTS {
            let text = read_below(top, REQUIREMENTS).map(|file| file.text).unwrap_or_default();
            let included =
                text.lines().filter_map(|line| line.strip_prefix("-r").or(line.strip_prefix("-c")));
            return included.map(|name| name.trim().into()).collect();
        }
        let members = [
            ("package.json", "/workspaces"),
            ("package.json", "/workspaces/packages"),
            ("pnpm-workspace.yaml", "/packages"),
        ];
        let listed = |(file, pointer): (&str, &str)| {
            let document: Value = read_below(top, file).ok()?.parse().ok()?;
            serde_json::from_value::<Vec<String>>(document.pointer(pointer)?.clone()).ok()
        };
        let members = members
            .into_iter()
            .filter(|_| self.language == NODE.language)
            .filter_map(listed)
            .flatten();
        members
            .map(|member| {
                format!("{}/package.json", member.trim_end_matches('/').replace("**", "*"))
            })
            .collect()
    }

    /// Adds this manager's step to `target`, before the others, unless one of them installs with it already. Also adds
    /// the manager's guest directories and variables.
    pub fn add_to(&self, top: &Path, target: &mut TargetSpec) {
        let opening = Vec::from_iter(self.run.split(' ').take(2));
        let installs = |step: &Step| {
            let words = Vec::from_iter(step.run.split_whitespace());
            words.windows(2).any(|pair| pair == opening || pair == [opening[0], "install"])
        };
        if !self.run.is_empty() && !target.setup.iter().any(installs) {
            target.setup.insert(0, Step { run: self.run.into(), inputs: self.inputs(top) });
        }
        let guest_dirs = target.settings.guest_dirs.get_or_insert_default();
        guest_dirs.extend(self.guest_dirs.iter().map(|name| name.to_string()));
        // Each member of a workspace may get packages of its own.
        let members = self.inputs(top).into_iter().filter(|input| input.ends_with("/package.json"));
        let places = members
            .flat_map(|member| expand(top, &member))
            .map(|manifest| manifest.with_file_name("node_modules"));
        let places =
            places.filter_map(|place| Some(place.strip_prefix(top).ok()?.to_str()?.to_owned()));
        guest_dirs
            .extend(places.filter(|place| check_text(place, "", &[]).is_ok()).take(MAX_INPUTS));
        for (name, value) in self.env {
            target.env.entry(name.to_string()).or_insert(value.to_string());
        }
    }
}
