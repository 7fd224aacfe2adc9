//! Finds the protected paths that no name gives away: bare repositories, the hooks and files that a
//! repository's config names, what an `.envrc` loads, and whatever a protected link leads to.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use brig_versions::directory::{Listed, list_at};
use brig_versions::state::{find, kind};
use rustix::fs::FileType;

use crate::envrc::{self, How};
use crate::git_config::Config;
use crate::names::{self, Kind, fold, fold_path};
use crate::protection::is_directory;
use crate::rules::Rules;
use crate::settings::Settings;
use crate::tree::{Tree, target_of};

/// The first walk skips these directories, which are large and hold other people's files. A directory inside one is
/// inspected when something below it changes.
const NOT_WALKED: [&str; 3] = [".git", "node_modules", "site-packages"];
const MAX_REMEMBERED: usize = 100_000;
/// The most symlinks that one path may lead through. It is Linux's limit.
const MAX_LINKS: usize = 40;
/// How deeply config files may include one another. It is git's limit.
const MAX_INCLUDES: usize = 10;
/// How long the repositories' configs are cached, and so how soon a change that the host makes to one takes effect.
const PERIOD: Duration = Duration::from_secs(1);
/// The names, folded, by which git recognises a repository's directory.
pub(crate) const MARKERS: [&str; 5] = ["head", "objects", "refs", "commondir", "worktrees"];

/// Whether git could use a directory as a repository, given which of the [`MARKERS`] it `has`. Git needs no `HEAD` in a
/// directory that a worktree's entry leads to.
pub(crate) fn makes_repository(has: impl Fn(&str) -> bool) -> bool {
    has("objects") && has("refs") && (has("head") || has("worktrees"))
        || has("head") && has("commondir")
}

/// Parses the path in a file such as `commondir`, or after the `gitdir: ` prefix of a `.git` file.
pub(crate) fn written_path<'a>(text: &'a [u8], prefix: &str) -> Option<&'a Path> {
    let mut path = text.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    (!path.is_empty() && !path.iter().any(u8::is_ascii_control))
        .then(|| OsStr::from_bytes(path).as_ref())
}

/// The repositories and protected paths that have been found, spelt as on the host. The rules hold for every spelling,
/// but a directory whose name matches a repository's only in another letter case may still hold files of the guest's.
#[derive(Clone, Default)]
struct Known {
    /// Each git directory, with the worktrees that use it.
    repositories: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    /// The git directories that have had every entry that git needs. The others have only been named, as by a `.git`
    /// file.
    complete: BTreeSet<PathBuf>,
    /// The directories that have had an `.envrc`.
    with_envrc: BTreeSet<PathBuf>,
    paths: BTreeMap<PathBuf, Kind>,
}

/// A saved copy of the rules and of the findings that they were made from, to compare with or to go back to.
#[derive(Clone)]
pub(crate) struct SavedRules(Rules, Known);

impl SavedRules {
    /// The rules that have kept the guest from the files at and below `path`.
    fn rules_at(&self, path: &Path) -> Rules {
        let SavedRules(rules, known) = self;
        let counts = |own: &&PathBuf| path.starts_with(own) || own.starts_with(path);
        let paths = known.paths.iter().filter(|(own, _)| counts(own));
        Rules {
            git_directories: known
                .complete
                .iter()
                .filter(counts)
                .map(|own| fold_path(own))
                .collect(),
            found: paths.map(|(own, kind)| (fold_path(own), *kind)).collect(),
            other_worktrees: BTreeSet::new(),
            ..rules.clone()
        }
    }
}

/// Keeps the [`Rules`] up to date with the repositories, configs and links that it finds in a tree.
pub struct Discovery {
    pub rules: Rules,
    known: Known,
    /// The directories that have been looked at, and those that have been searched for links.
    inspected: HashSet<PathBuf>,
    searched: HashSet<PathBuf>,
    has_walked: bool,
    /// When the repositories' configs were last read, or `None` if they must be read again.
    read_at: Option<Instant>,
    /// The paths that have become protected since this list was last emptied.
    added: Vec<PathBuf>,
}

impl Discovery {
    pub fn new(settings: Settings) -> Discovery {
        let complete = BTreeSet::from_iter(settings.is_git_directory().then(PathBuf::new));
        let repositories = complete.iter().map(|own| (own.clone(), BTreeSet::new())).collect();
        Discovery {
            known: Known { repositories, complete, ..Known::default() },
            rules: Rules::new(settings),
            inspected: HashSet::new(),
            searched: HashSet::new(),
            has_walked: false,
            read_at: None,
            added: Vec::new(),
        }
    }

    /// Marks `directory` to be inspected again, or every directory if it is `None`. The configs will be read again too.
    pub fn forget(&mut self, directory: Option<&Path>) {
        match directory {
            Some(directory) => drop(self.inspected.remove(directory)),
            None => self.inspected.clear(),
        }
        self.read_at = None;
    }

    /// Forgets the repository at `path` if its directory is gone, so that an ordinary directory can take its name.
    pub(crate) fn forget_removed(&mut self, tree: &dyn Tree, path: &Path) {
        if self.known.repositories.contains_key(path) && tree.find(path).is_none() {
            self.known.repositories.remove(path);
            self.known.complete.remove(path);
            let folded = fold_path(path);
            if !self.known.repositories.keys().any(|other| fold_path(other) == folded) {
                self.rules.git_directories.remove(&folded);
            }
        }
    }

    /// Whether the guest has been kept from the hooks and settings that git would find in this directory.
    pub(crate) fn is_repository(&self, directory: &Path) -> bool {
        let is_own = |top: &Path| {
            self.known.complete.contains(top)
                || top.file_name().is_some_and(|name| fold(name) == ".git")
        };
        let list = directory.parent().filter(|list| list.ends_with("worktrees"));
        is_own(directory) || list.and_then(Path::parent).is_some_and(is_own)
    }

    /// Records a directory that has, or is about to get, every entry that git needs in a repository.
    pub(crate) fn add_complete(&mut self, tree: &dyn Tree, directory: &Path) {
        self.added.extend(self.known.complete.insert(directory.into()).then(|| directory.into()));
        self.add_repository(tree, directory, None);
    }

    /// Finds everything that could protect `path`, so that the rules give the right answer for it.
    pub fn prepare(&mut self, tree: &dyn Tree, path: &Path) {
        if !std::mem::replace(&mut self.has_walked, true) {
            self.walk(tree);
        }
        let parent = path.parent().unwrap_or(path);
        for above in parent.ancestors() {
            self.inspect_once(tree, above);
        }
        if self.read_at.is_none_or(|time| time.elapsed() > PERIOD) {
            self.read_settings(tree);
        }
        self.added.clear();
    }

    /// Saves the current rules, and starts a new list of the paths that become protected.
    pub(crate) fn checkpoint(&mut self) -> SavedRules {
        self.added.clear();
        SavedRules(self.rules.clone(), self.known.clone())
    }

    pub(crate) fn restore(&mut self, checkpoint: SavedRules) {
        SavedRules(self.rules, self.known) = checkpoint;
    }

    /// Returns the host's files that have become protected since the checkpoint. Fails if there are more than `limit`.
    pub(crate) fn newly_protected(
        &mut self,
        host: &OwnedFd,
        checkpoint: &SavedRules,
        limit: usize,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        for top in std::mem::take(&mut self.added) {
            let Some(found) = find(host, &top)? else { continue };
            let before = checkpoint.rules_at(&top);
            let mut waiting = vec![(top, kind(&found)?)];
            while let Some((path, file_type)) = waiting.pop() {
                if file_type.is_dir() {
                    let entries = list_at(host, &path)?.into_iter();
                    waiting.extend(entries.map(|(name, kind)| (path.join(name), kind)));
                } else if self.rules.kind(&path, file_type).is_some()
                    && before.kind(&path, file_type).is_none()
                {
                    files.insert(path);
                }
                if files.len() > limit {
                    return Err(rustix::io::Errno::PERM.into());
                }
            }
        }
        Ok(files)
    }

    fn walk(&mut self, tree: &dyn Tree) {
        let mut waiting = VecDeque::from([PathBuf::new()]);
        while let Some(directory) = waiting.pop_front() {
            let entries = self.inspect_once(tree, &directory).into_iter();
            let below = entries.filter(|(name, kind)| {
                kind.is_dir() && NOT_WALKED.iter().all(|large| name != large)
            });
            waiting.extend(below.map(|(name, _)| directory.join(name)));
        }
    }

    /// Looks for a repository and for protected links in `directory`, and returns its entries. If it has been inspected
    /// before, does nothing and returns no entries.
    pub(crate) fn inspect_once(&mut self, tree: &dyn Tree, directory: &Path) -> Listed {
        if self.inspected.contains(directory) {
            return Listed::new();
        } else if self.inspected.len() > MAX_REMEMBERED {
            self.inspected.clear();
        }
        self.inspected.insert(directory.into());
        let entries = tree.entries(directory);
        let mut markers = Vec::new();
        for (name, file_type) in &entries {
            let folded = fold(name);
            if MARKERS.contains(&&*folded) {
                markers.push(folded);
            } else if names::may_be_protected(&folded) && !file_type.is_file() {
                let path = directory.join(name);
                let kind = self.rules.kind(&path, *file_type).filter(|kind| kind.is_listed());
                kind.into_iter().for_each(|kind| self.follow_links(tree, &path, kind));
            }
        }
        if makes_repository(|marker| markers.iter().any(|found| found == marker)) {
            self.add_complete(tree, directory);
        }
        if entries.contains_key(OsStr::new(".envrc")) {
            self.known.with_envrc.insert(directory.into());
            self.read_envrc(tree, directory);
        }
        self.add_worktree(tree, directory);
        entries
    }

    /// Notes the repository of `top`, if that has a `.git`.
    fn add_worktree(&mut self, tree: &dyn Tree, top: &Path) {
        let path = top.join(".git");
        if tree.find(&path).is_some() {
            let pointer = tree.read(&path).unwrap_or_default();
            let named = written_path(&pointer, "gitdir: ").map_or(path, |named| top.join(named));
            self.add_worktree_of(tree, top, &named);
        }
    }

    /// Notes that the worktree `top` has the git directory at `named`, which may lie outside the tree.
    pub(crate) fn add_worktree_of(&mut self, tree: &dyn Tree, top: &Path, named: &Path) {
        self.protect_users_hooks(tree, top);
        if let Some(own) = self.resolve(tree, named, Kind::GitSetting) {
            // Protecting the config also keeps a link from taking the place of a directory on the way to it.
            (own != top.join(".git")).then(|| self.protect(&own.join("config"), Kind::GitSetting));
            self.add_repository(tree, &own, Some(top));
        }
    }

    /// Records the git directory `own`, with a worktree that uses it. If either is new, protects what its config names.
    pub(crate) fn add_repository(&mut self, tree: &dyn Tree, own: &Path, worktree: Option<&Path>) {
        if !self.rules.is_git_directory(own) {
            self.rules.git_directories.insert(fold_path(own));
            self.added.push(own.into());
        }
        let is_new = !self.known.repositories.contains_key(own);
        let worktrees = self.known.repositories.entry(own.into()).or_default();
        if worktree.is_some_and(|top| worktrees.insert(top.into())) || is_new {
            self.read_repository(tree, own);
        }
    }

    fn read_settings(&mut self, tree: &dyn Tree) {
        self.searched.clear();
        for own in Vec::from_iter(self.known.repositories.keys().cloned()) {
            self.forget_removed(tree, &own);
        }
        let settings = self.rules.settings.clone();
        for (path, kind) in &settings.files {
            self.protect_through_links(tree, path, *kind);
        }
        // A link above the one path that a pattern names must not become a way round that pattern.
        let is_path = |line: &&String| {
            line.trim_end_matches('/').contains('/') && !line.contains(['!', '*', '?', '[', '\\'])
        };
        for line in settings.patterns.iter().filter(is_path) {
            self.protect_through_links(tree, line.trim_matches('/').as_ref(), Kind::ToolSetting);
        }
        for own in Vec::from_iter(self.known.repositories.keys().cloned()) {
            self.read_repository(tree, &own);
        }
        // The user may have made the project's first one since the walk.
        self.known.with_envrc.insert(PathBuf::new());
        for directory in self.known.with_envrc.clone() {
            self.read_envrc(tree, &directory);
        }
        self.read_at = Some(Instant::now());
    }

    /// Protects the files that the `.envrc` of `directory` loads, and those that they load in turn.
    fn read_envrc(&mut self, tree: &dyn Tree, directory: &Path) {
        let first = directory.join(".envrc");
        if !self.rules.kind(&first, FileType::RegularFile).is_some_and(Kind::is_listed) {
            return;
        }
        let mut waiting = vec![(first, directory.to_owned())];
        let mut read = HashSet::new();
        while let Some((script, directory)) = waiting.pop() {
            let real = self.resolve(tree, &script, Kind::ToolSetting);
            let text =
                real.filter(|real| read.insert(real.clone())).and_then(|real| tree.read(&real));
            for loaded in envrc::loaded(&String::from_utf8_lossy(&text.unwrap_or_default())) {
                let mut path = directory.join(loaded.path);
                let real = self.resolve(tree, &path, Kind::ToolSetting);
                if real.and_then(|real| tree.find(&real)).is_some_and(|own| is_directory(&own)) {
                    path.push(if loaded.how == How::Read { ".env" } else { ".envrc" });
                }
                self.protect_through_links(tree, &path, Kind::ToolSetting);
                match loaded.how {
                    How::Read => {}
                    How::Sourced => waiting.push((path, directory.clone())),
                    How::SourcedThere => waiting.push((path.clone(), path.with_file_name(""))),
                }
            }
        }
    }

    fn read_repository(&mut self, tree: &dyn Tree, own: &Path) {
        let named = tree.read(&own.join("commondir")).unwrap_or_default();
        let common = written_path(&named, "").map(|named| own.join(named));
        let common = common.and_then(|common| self.resolve(tree, &common, Kind::GitSetting));
        common.iter().for_each(|common| self.add_repository(tree, common, None));
        let common = common.as_deref().unwrap_or(own);
        self.follow_links(tree, &common.join("hooks"), Kind::Hook);
        // Hooks run at the top of a worktree, and in the directory of a bare repository.
        let tops = self.known.repositories.get(own).filter(|tops| !tops.is_empty()).cloned();
        let tops = tops.unwrap_or_else(|| [own.to_owned()].into());
        tops.iter().for_each(|top| self.protect_users_hooks(tree, top));
        for config in [common.join("config"), own.join("config.worktree")] {
            self.follow_links(tree, &config, Kind::GitSetting);
            self.read_config(tree, &config, &tops, 0);
        }
        let settings = self.rules.settings.clone();
        for entry in tree.entries(&own.join("worktrees")).keys() {
            let entry = own.join("worktrees").join(entry);
            let named = tree.read(&entry.join("gitdir")).unwrap_or_default();
            let Some(named) = written_path(&named, "") else { continue };
            let in_guest = settings.resolve_in_guest(&entry, named);
            let [project, guests] = &settings.project;
            if !in_guest
                .is_some_and(|path| path.starts_with(guests) || path == project.join(".git"))
            {
                self.rules.other_worktrees.insert(fold_path(&entry));
            }
        }
    }

    /// Protects the hooks and files that the config at `path` names, for the worktrees `tops`. A conditional include
    /// always counts, since the guest may be able to make its condition true.
    fn read_config(
        &mut self,
        tree: &dyn Tree,
        path: &Path,
        tops: &BTreeSet<PathBuf>,
        depth: usize,
    ) {
        let real = self.resolve(tree, path, Kind::GitSetting).filter(|_| depth <= MAX_INCLUDES);
        let config = real.and_then(|real| Config::parse(&tree.read(&real)?));
        for (key, value) in config.iter().flat_map(Config::entries) {
            let Some(value) = value.as_deref().filter(|value| !value.is_empty()) else { continue };
            let named = Path::new(OsStr::from_bytes(value));
            let named = named
                .strip_prefix("~")
                .map_or(named.into(), |rest| self.rules.settings.home.join(rest));
            match (&*key.section, &*key.name) {
                ("core", "hookspath") => {
                    tops.iter().for_each(|top| self.protect_hooks(tree, top, &named))
                }
                ("core", "fsmonitor") if value.contains(&b'/') => tops.iter().for_each(|top| {
                    self.protect_through_links(tree, &top.join(&named), Kind::Hook)
                }),
                ("core", "worktree") => {
                    let top =
                        self.resolve(tree, &path.with_file_name("").join(named), Kind::GitSetting);
                    top.into_iter().for_each(|top| self.protect_users_hooks(tree, &top));
                }
                ("include" | "includeif", "path") => {
                    let included = path.with_file_name("").join(named);
                    self.protect_through_links(tree, &included, Kind::GitSetting);
                    self.read_config(tree, &included, tops, depth + 1);
                }
                _ => {}
            }
        }
    }

    /// Protects the hooks that the user's own config gives every worktree.
    pub(crate) fn protect_users_hooks(&mut self, tree: &dyn Tree, top: &Path) {
        for hooks in self.rules.settings.relative_hooks.clone() {
            self.protect_hooks(tree, top, &hooks);
        }
    }

    fn protect_hooks(&mut self, tree: &dyn Tree, top: &Path, named: &Path) {
        match self.resolve(tree, &top.join(named), Kind::Hook) {
            // The hooks directory is the worktree or lies above it. Only the hooks' names are protected, or the whole
            // worktree would be.
            Some(hooks) if top.starts_with(&hooks) => names::git_hooks()
                .for_each(|name| self.protect_through_links(tree, &hooks.join(name), Kind::Hook)),
            Some(hooks) if hooks.ends_with(".git/hooks") => {
                self.follow_links(tree, &hooks, Kind::Hook)
            }
            Some(hooks) => self.protect_through_links(tree, &hooks, Kind::Hook),
            None => {}
        }
    }

    fn protect(&mut self, path: &Path, kind: Kind) {
        if path.file_name().is_some() && !self.known.paths.contains_key(path) {
            self.known.paths.insert(path.into(), kind);
            self.rules.found.entry(fold_path(path)).or_insert(kind);
            self.added.push(path.into());
        }
    }

    /// Protects what `path` leads to, with the links on the way and those inside it.
    pub(crate) fn protect_through_links(&mut self, tree: &dyn Tree, path: &Path, kind: Kind) {
        if let Some(real) = self.resolve(tree, path, kind).filter(|real| real.file_name().is_some())
        {
            self.protect(&real, kind);
            self.follow_links(tree, &real, kind);
        }
    }

    /// Protects what the links at or below `top` lead to.
    fn follow_links(&mut self, tree: &dyn Tree, top: &Path, kind: Kind) {
        let mut waiting = vec![top.to_owned()];
        while let Some(path) = waiting.pop() {
            if !self.searched.insert(path.clone()) {
                continue;
            } else if target_of(tree, &path).is_some() {
                // A link to a directory above itself is skipped, since it would protect everything in that directory.
                let real = self.resolve(tree, &path, kind).filter(|real| !path.starts_with(real));
                real.iter().for_each(|real| self.protect(real, kind));
                waiting.extend(real);
                continue;
            }
            let entries = tree.entries(&path).into_iter().filter(|(_, found)| !found.is_file());
            let entries = entries.map(|(name, found)| (path.join(name), found));
            let counts = |(path, found): &(PathBuf, _)| {
                self.rules.kind(path, *found).is_some_and(Kind::is_listed)
            };
            waiting.extend(entries.filter(counts).map(|(path, _)| path));
        }
    }

    /// Resolves a path as the host's kernel would, and protects each link on the way. Returns `None` if the path ends
    /// outside the tree, or leads through too many links.
    fn resolve(&mut self, tree: &dyn Tree, path: &Path, kind: Kind) -> Option<PathBuf> {
        let top = self.rules.settings.host.clone();
        let steps = |path: &Path| {
            Vec::from_iter(path.components().rev().map(|part| part.as_os_str().to_owned()))
        };
        let mut at = top.clone();
        let mut waiting = steps(path);
        let mut links = 0;
        while let Some(step) = waiting.pop() {
            match Path::new(&step).components().next()? {
                Component::CurDir => continue,
                Component::ParentDir => drop(at.pop()),
                _ => at.push(step),
            }
            let Ok(inside) = at.strip_prefix(&top) else { continue };
            if let Some(target) = target_of(tree, inside) {
                self.protect(inside, kind);
                links += 1;
                (links <= MAX_LINKS).then_some(())?;
                waiting.extend(steps(&target));
                at.pop();
            }
        }
        at.strip_prefix(&top).ok().map(Path::to_owned)
    }
}
