//! The pending changes of protected files: all that a partial review holds, and those among a whole review's.

use std::io;
use std::path::{Path, PathBuf};

use brig_base::{Context, Result, ResultExt, files, json};
use brig_overlay::journal;
use brig_overlay::layer::{Layer, base_directory};
use brig_protect::settings::{self, Settings};
use brig_protect::{Kind, Protection, Tree, git_config, names};
use brig_versions::content::Content;
use brig_versions::state::State;
use brig_versions::version::Stamp;
use rustix::fs::FileType;

use crate::change::{Change, Changes, Protected, Sides, is_selected};
use crate::changes::{mark_blocked, touched, tracked};
use crate::history::Area;
use crate::merge::{self, Merged};
use crate::review::Review;
use brig_base::git::Git;

/// Claude Code writes the `PERMISSION_KEYS` of this file whenever the user allows something.
const LOCAL_SETTINGS: &str = ".claude/settings.local.json";
const PERMISSION_KEYS: [&str; 4] = [
    "permissions",
    "enabledMcpjsonServers",
    "disabledMcpjsonServers",
    "enableAllProjectMcpServers",
];
/// The most files that are compared with the commit that is checked out.
const MAX_COMPARED: usize = 20;

/// One layer of a partial review.
pub(crate) struct ProtectedLayer {
    pub protection: Protection,
    /// The prefix that its paths are shown with: empty for the project, or the path of a repository outside it.
    pub top: PathBuf,
    /// The history's areas for the host's tree, and for the guest's view of it.
    pub areas: [Area; 2],
}

impl ProtectedLayer {
    /// Converts a path as the user is shown it to one in this layer. Returns `None` if it belongs to another.
    pub fn inner<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(&self.top).ok().filter(|inner| inner.is_relative())
    }
}

impl Review {
    /// Writes for each layer what the file server must know to protect files, and cannot see for
    /// itself. `settings` are the project's.
    pub fn write_settings(&self, settings: &Settings) -> Result<()> {
        let outer = self.git_directory.clone().zip(settings.git_directory.clone());
        let outer = outer.map(|(host, guest)| {
            // The project's patterns mean nothing in the repository, except the one that turns protection off.
            let patterns =
                Vec::from_iter(settings.patterns.iter().filter(|line| *line == "!*").cloned());
            (
                self.git_layer(),
                Settings { host, guest, patterns, tips: Vec::new(), ..settings.clone() },
            )
        });
        for (layer, settings) in [(self.project_layer(), settings.clone())].into_iter().chain(outer)
        {
            let path = base_directory(&layer).join(settings::FILE);
            let text = json::indented(&settings::FORMAT.versioned(&settings));
            if std::fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
                files::replace(&path, text.as_bytes(), 0o600)?;
            }
        }
        Ok(())
    }

    /// Whether [`Review::write_settings`] has been run for this review.
    pub fn has_settings(&self) -> bool {
        base_directory(&self.project_layer()).join(settings::FILE).exists()
    }

    /// Opens the layers of a partial review, the project's first.
    pub(crate) fn parts(&self) -> Result<Vec<ProtectedLayer>> {
        let outer = self.git_directory.clone().filter(|top| top.is_dir());
        let outer = outer.map(|top| (top, [Area::Git, Area::PendingGit]));
        let mut parts = Vec::new();
        for (top, areas) in
            [(PathBuf::new(), [Area::Project, Area::Pending])].into_iter().chain(outer)
        {
            let protection = self
                .layer_of(areas[0])?
                .map(Protection::open)
                .transpose()
                .or_cannot("read the sandbox's changes")?;
            parts.extend(protection.flatten().map(|protection| ProtectedLayer {
                protection,
                top,
                areas,
            }));
        }
        Ok(parts)
    }

    /// Whether a partial review holds no file at all, which is quick to tell.
    fn is_blank(&self) -> bool {
        let is_blank = |layer: PathBuf| {
            layer.join("upper").read_dir().map_or(true, |mut all| all.next().is_none())
        };
        is_blank(self.project_layer()) && is_blank(self.git_layer())
    }

    /// As [`Review::changes`], for a partial review.
    pub(crate) fn partial_changes(&self, context: &Context, paths: &[PathBuf]) -> Result<Changes> {
        let mut changes = Changes::default();
        for mut part in if self.is_blank() { Vec::new() } else { self.parts()? } {
            let named =
                Vec::from_iter(paths.iter().filter_map(|path| Some(part.inner(path)?.to_owned())));
            if named.is_empty() == paths.is_empty() {
                let theirs = self
                    .changes_in(context, &mut part, &named)
                    .or_cannot("list the sandbox's changes")?;
                changes.append(theirs, &part.top);
            }
        }
        Ok(changes)
    }

    fn changes_in(
        &self,
        context: &Context,
        part: &mut ProtectedLayer,
        named: &[PathBuf],
    ) -> io::Result<Changes> {
        let protection = &mut part.protection;
        let mut changes = Changes::default();
        let bases = journal::read(&protection.layer.top)?;
        let mut paths = touched(&protection.layer, &|_| false)?;
        // A file that equals its base is no change. What has passed to the host stays in the layer for
        // a while, and so does a config that lacks its logins.
        paths.retain(|path| {
            let is_base = |theirs: Content| {
                theirs.state().tracked() == bases.get(path).copied().unwrap_or_default().tracked()
            };
            is_selected(path, named) && !protection.layer.content(path).is_ok_and(is_base)
        });
        let kinds = protection.kinds(paths.iter());
        let in_packages = self.in_packages(
            context,
            &protection.layer,
            paths.iter().filter(|_| part.areas[0] == Area::Project),
        );
        for (path, kind) in
            paths.into_iter().zip(kinds).filter(|(_, kind)| *kind != Some(Kind::Transient))
        {
            let theirs = tracked(protection.layer.content(&path)?);
            let host = tracked(Content::at(&protection.layer.host, &path)?);
            let base = protection.stored(bases.get(&path).copied().unwrap_or_default().tracked());
            let base = if base.state() == host.state() { host.clone() } else { base };
            let is_named = is_named(protection, &path, named);
            let mut sides = Sides { base, host, theirs, markers: None };
            if !is_named
                && (kind == Some(Kind::Local)
                    || in_packages.contains(&path)
                    || are_permissions(&path, &sides))
            {
                continue;
            }
            let by_key =
                protection.rules().is_git_config(&path).then(|| merge_config(&sides)).flatten();
            let change = match by_key.map_or_else(
                || merge::three_way(context, &sides.base, &sides.host, &sides.theirs),
                Merged::Clean,
            ) {
                Merged::Clean(new) if new.state() == sides.host.state() => continue,
                Merged::Clean(new) => Change::new(&path, sides.host.clone(), new),
                Merged::Conflict(markers) => {
                    sides.markers = markers;
                    Change {
                        is_conflict: true,
                        ..Change::new(&path, sides.host.clone(), sides.theirs.clone())
                    }
                }
            };
            // A removed directory is one entry of the layer, so a file that was in it takes its time
            // from that entry.
            let entry = path
                .ancestors()
                .find_map(|above| Stamp::of(protection.layer.upper.find(above)?).ok());
            changes.last_changed =
                changes.last_changed.max(entry.map(|stamp| stamp.changed_time()));
            changes.files.push(change);
            changes.protected.extend(kind.map(|kind| (path.clone(), Protected { kind, is_named })));
            changes.sides.insert(path, sides);
        }
        mark_blocked(&protection.layer, &mut changes).map(|()| changes)
    }

    /// Returns those of `paths` that came with an installed package. Many packages have a `.vscode`, for example.
    fn in_packages<'a>(
        &self,
        context: &Context,
        layer: &Layer,
        paths: impl Iterator<Item = &'a PathBuf>,
    ) -> Vec<PathBuf> {
        let above = |path: &'a PathBuf| {
            let directory = PathBuf::from_iter(path.iter().take(names::of_path(path)?.1));
            directory.file_name().is_some().then_some((path, directory))
        };
        let nested = Vec::from_iter(paths.filter_map(above));
        let ignored = self.ignored(context, layer, nested.iter().map(|(_, directory)| directory));
        let is_package = |directory: &PathBuf| {
            // An ignored worktree or clone is no package, since work is done in it.
            let has_repository = |top: &Path| {
                top.file_name().is_some() && layer.open_path(&top.join(".git")).is_ok()
            };
            ignored.contains(directory) && !directory.ancestors().any(has_repository)
                || directory.iter().any(|name| name == "node_modules")
        };
        nested
            .into_iter()
            .filter(|(_, directory)| is_package(directory))
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Marks the protected ones among a whole review's changes.
    pub(crate) fn mark_protected(
        &self,
        layer: Layer,
        changes: &mut Changes,
        named: &[PathBuf],
    ) -> io::Result<()> {
        let paths = Vec::from_iter(changes.files.iter().map(|change| change.path.clone()));
        // A review of an older release gets its settings at the next start.
        let mut protection = Protection::open(layer)?;
        let kinds = match &mut protection {
            Some(protection) => protection.kinds(paths.iter()),
            None => paths.iter().map(|path| Some(names::of_path(path)?.0)).collect(),
        };
        for (path, kind) in
            paths.into_iter().zip(kinds).filter_map(|(path, kind)| Some((path, kind?)))
        {
            let is_named = protection
                .as_ref()
                .map_or(named.contains(&path), |theirs| is_named(theirs, &path, named));
            changes.protected.insert(path, Protected { kind, is_named });
        }
        Ok(())
    }

    /// The pending files of a partial review that the guest has committed: `HEAD` has them as the guest left them.
    pub fn committed<'a>(&self, context: &Context, changes: &'a Changes) -> Vec<&'a Path> {
        let Some(git) = Git::at(context, &self.project).filter(|_| self.is_protected_only) else {
            return Vec::new();
        };
        let is_committed = |Change { path, old, .. }: &&Change| {
            let theirs = &changes.sides[path].theirs;
            let read = |commit: &str| {
                let output = git
                    .output(&["cat-file", "blob", &format!("{commit}:./{}", path.to_str()?)], b"")
                    .ok()?;
                output.status.success().then_some(output.stdout)
            };
            match read("HEAD") {
                Some(blob) => {
                    theirs.state() != State::Absent && theirs.bytes().ok().flatten() == Some(blob)
                }
                None => {
                    theirs.state() == State::Absent
                        && read("HEAD^").is_some()
                        && !old.version.is_absent()
                }
            }
        };
        let in_worktree = changes.files.iter().filter(|change| {
            change.path.is_relative() && !crate::repository::is_in_git(&change.path)
        });
        in_worktree.take(MAX_COMPARED).filter(is_committed).map(|change| &*change.path).collect()
    }

    /// The protected files that the guest has removed, at or under `paths`.
    pub fn removals(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut removed = Vec::new();
        for ProtectedLayer { protection: Protection { layer, .. }, top, .. } in self.parts()? {
            let touched = touched(&layer, &|_| false).or_cannot("list the sandbox's changes")?;
            removed.extend(
                touched
                    .into_iter()
                    .filter(|path| layer.open_path(path).is_err())
                    .map(|path| top.join(path)),
            );
        }
        removed.retain(|path| is_selected(path, paths));
        Ok(removed)
    }
}

/// Whether the user has named `path`. A named directory covers what is in it only if it is protected
/// itself, since `.` would otherwise name everything.
fn is_named(protection: &Protection, path: &Path, named: &[PathBuf]) -> bool {
    let covers = |named: &PathBuf| {
        named == path
            || path.starts_with(named)
                && named.file_name().is_some()
                && protection.rules().kind(named, FileType::Symlink).is_some()
    };
    named.iter().any(covers)
}

fn are_permissions(path: &Path, Sides { base, theirs, .. }: &Sides) -> bool {
    let others = |content: &Content| {
        let text = content.text().ok()??;
        let mut keys = if text.is_empty() {
            Default::default()
        } else {
            serde_json::from_slice::<serde_json::Map<_, _>>(&text).ok()?
        };
        keys.retain(|key, _| !PERMISSION_KEYS.contains(&&**key));
        Some(keys)
    };
    path.ends_with(LOCAL_SETTINGS)
        && others(theirs).is_some_and(|theirs| Some(theirs) == others(base))
}

/// The host's config with the keys that the guest has changed, so that its logins stay.
fn merge_config(Sides { base, host, theirs, .. }: &Sides) -> Option<Content> {
    (theirs.state().is_file() && host.state().is_file()).then_some(())?;
    let merged =
        git_config::merge(&base.text().ok()??, &host.text().ok()??, &theirs.text().ok()??)?;
    Some(Content::of_bytes(merged, &host.version))
}
