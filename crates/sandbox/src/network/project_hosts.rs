//! The hosts that a project names, in its remotes, its lock files and its package managers' settings.
//!
//! A project is not trusted, so these are only put to the user, at a sandbox's first run. A file that any guest could
//! have written is not read.

use std::fs::File;
use std::path::{Path, PathBuf};

use brig_base::{Context, files, git, glob};
use brig_config::package_servers::urls_under;
use brig_egress::{Host, Pattern, Question, Subject};
use brig_plan::Plan;
use brig_plan::git_scope::remote_url;
use brig_plan::known_hosts::token_hosts;

/// The files' names, each with the keys under which it has servers.
const FILES: [(&str, &[&str]); 8] = [
    ("package-lock.json npm-shrinkwrap.json yarn.lock", &["resolved"]),
    ("pnpm-lock.yaml", &["tarball", "repo"]),
    ("bun.lock", &["*"]),
    (".npmrc .yarnrc .yarnrc.yml", &["registry", "@*:registry", "npmregistryserver"]),
    ("uv.lock poetry.lock pdm.lock Pipfile.lock pylock.toml", &["registry", "url", "git"]),
    ("requirements*.txt", &["i", "f", "index-url", "extra-index-url", "find-links", "@"]),
    ("Cargo.lock", &["source"]),
    ("Gemfile.lock", &["remote"]),
];
/// How far down lock files are looked for, in how many directories, and how large one may be.
const MAX_DEPTH: usize = 2;
const MAX_DIRECTORIES: usize = 200;
const MAX_FILE: usize = 64 << 20;

/// A question for each host that the plan's project names.
pub fn of(context: &Context, plan: &Plan) -> Vec<Question> {
    let Some(top) = plan.project.as_ref().map(|project| &project.host) else { return Vec::new() };
    let mut found = Vec::new();
    let mut add = |pattern: Pattern, note: &str| {
        let subject = Subject::Hosts(pattern);
        if found.iter().all(|old: &Question| old.subject != subject) {
            found.push(Question { subject, note: note.into() });
        }
    };
    remotes(context, plan, top).into_iter().for_each(|pattern| add(pattern, "a remote is there"));
    token_hosts(&plan.profile, Some(&plan.git_scope))
        .into_iter()
        .for_each(|pattern| add(pattern, "for `gh`"));
    for (path, keys) in
        lock_files(top).into_iter().filter(|(path, _)| !context.guests_changed(path))
    {
        let bytes = File::open(&path)
            .and_then(|file| files::read_limited(file, MAX_FILE))
            .unwrap_or_default();
        let note = format!("{} names it", path.strip_prefix(top).unwrap_or(&path).display());
        let mut urls = urls_under(&String::from_utf8_lossy(&bytes), keys);
        urls.dedup_by(|(_, one), (_, other)| one.authority() == other.authority());
        urls.iter()
            .filter_map(|(_, url)| Pattern::of_url(url))
            .take(MAX_DIRECTORIES)
            .for_each(|pattern| add(pattern, &note));
    }
    found
}

fn remotes(context: &Context, plan: &Plan, top: &Path) -> Vec<Pattern> {
    let entries = git::config(context, top, r"^remote\..*\.(push)?url$").unwrap_or_default();
    // While files are protected, a guest's change of a remote reaches this config only by `brig apply`.
    let is_users = |entry: &&git::ConfigEntry| {
        plan.protects_files() || !context.guests_changed(&top.join(&entry.file))
    };
    let pattern = |entry: &git::ConfigEntry| {
        let url = remote_url(&entry.value).filter(|_| entry.value.contains(':'))?;
        // The guest has no SSH key, so it reaches such a remote by HTTPS.
        let by_https = || {
            Some(Host::parse(url.host_str()?)?.as_str().parse::<Pattern>().ok()?.on_port(Some(443)))
        };
        if url.scheme().starts_with("http") { Pattern::of_url(&url) } else { by_https() }
    };
    entries.iter().filter(is_users).filter_map(pattern).collect()
}

fn lock_files(top: &Path) -> Vec<(PathBuf, &'static [&'static str])> {
    let mut directories = vec![(top.to_owned(), 0)];
    let mut found = Vec::new();
    for index in 0..MAX_DIRECTORIES {
        let Some((directory, depth)) = directories.get(index).cloned() else { break };
        let mut entries = Vec::from_iter(directory.read_dir().into_iter().flatten().flatten());
        entries.sort_by_cached_key(|entry| entry.file_name());
        for entry in entries {
            let (name, Ok(kind)) =
                (entry.file_name().to_string_lossy().into_owned(), entry.file_type())
            else {
                continue;
            };
            let is_named =
                |(names, _): &&(&str, _)| names.split(' ').any(|own| glob::matches(own, &name));
            if kind.is_file() {
                found.extend(FILES.iter().find(is_named).map(|(_, keys)| (entry.path(), *keys)));
            } else if kind.is_dir()
                && depth < MAX_DEPTH
                && !name.starts_with('.')
                && name != "node_modules"
            {
                directories.push((entry.path(), depth + 1));
            }
        }
    }
    found
}
