//! Takes a sandbox's changes out of its review, and puts them into another of the same snapshot.
//!
//! They travel as three trees: the new files, an empty file for each deleted one, and the work in the
//! repository. What arrives is hostile, and may do only what a guest of this review could.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};
use std::sync::Arc;

use brig_base::{Context, Failure, Result, ResultExt, files, gitignore};
use brig_overlay::layer::Layer;
use brig_versions::content::Content;
use brig_versions::directory::{self, list_at};
use rustix::fs::Mode;

use super::{walk, write};
use crate::changes::is_git;
use crate::patch;
use crate::refs::{HEAD, guest_refs, packed_refs};
use crate::review::Review;

const FILES: &str = "files";
const DELETED: &str = "deleted";
const GIT: &str = "git";
const INDEX: &str = "index";
const STASHES: &str = "logs/refs/stash";

impl Review {
    /// Writes the changes of a review of an exported snapshot to the directory `to`. Ignored files are left out.
    pub fn export_changes(&self, context: &Context, to: &Path) -> Result<()> {
        let layer = self.layer()?;
        let changes = self.changes(context, &[])?;
        let copy = || -> io::Result<()> {
            let to = OwnedFd::from(File::open(to)?);
            for change in &changes.files {
                match change.new.version.is_absent() {
                    true => write_text(&to, &Path::new(DELETED).join(&change.path), "")?,
                    false => write(&to, &Path::new(FILES).join(&change.path), &change.new)?,
                }
            }
            export_git_work(&layer, &to)
        };
        copy().or_cannot("copy the sandbox's changes")
    }

    /// Puts into this review the changes in `from`, which [`Review::export_changes`] is said to have
    /// filled. Fails at a path that a guest of this review could not change.
    pub fn import_changes(&self, context: &Context, from: &Path) -> Result<()> {
        let layer = self.layer()?;
        let hidden = gitignore::matcher(&self.hide).map_err(Failure::general)?;
        let concealed = context.dirs.concealed(&[&self.project])?;
        let from = Arc::new(OwnedFd::from(File::open(from).or_cannot("read the changes")?));
        for part in [DELETED, FILES] {
            for (whole, _) in
                walk(part.as_ref(), |path| list_at(&from, path)).or_cannot("read the changes")?
            {
                let path = whole.strip_prefix(part).unwrap_or(&whole);
                let shown = patch::quoted("", path);
                let on_host = self.project.join(path);
                let is_hidden = hidden.matched_path_or_any_parents(path, false).is_ignore();
                let is_brigs = concealed
                    .iter()
                    .any(|own| own.starts_with(&self.project) && on_host.starts_with(own));
                if is_hidden || is_brigs || path.iter().any(is_git) {
                    return Err(Failure::general(format!(
                        "it changes {shown}, which the sandbox may not"
                    )));
                }
                let content =
                    if part == FILES { Content::at(&from, &whole) } else { Ok(Content::default()) };
                content
                    .and_then(|content| layer.put(path, &content))
                    .or_cannot(format_args!("take {shown}"))?;
            }
        }
        self.import_git_work(&from)
    }

    fn import_git_work(&self, from: &Arc<OwnedFd>) -> Result<()> {
        let (layer, top) = self.repository_layer()?;
        let own = self.own_git_directory(&layer, top)?;
        for (whole, kind) in
            walk(GIT.as_ref(), |path| list_at(from, path)).or_cannot("read the commits")?
        {
            let path = whole.strip_prefix(GIT).unwrap_or(&whole);
            let shown = patch::quoted(".git/", path);
            if !kind.is_file() || !is_git_work(path) || !layer.is_repository(top) {
                return Err(Failure::general(format!(
                    "it changes {shown}, which is no commit, branch or stash"
                )));
            }
            let place = if [HEAD, INDEX].map(Path::new).contains(&path) {
                own.join(path)
            } else {
                top.join(path)
            };
            Content::at(from, &whole)
                .and_then(|content| layer.put(&place, &content))
                .or_cannot(format_args!("take {shown}"))?;
        }
        Ok(())
    }
}

fn is_git_work(path: &Path) -> bool {
    let is_object = path.starts_with("objects") && !path.starts_with("objects/info");
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    is_plain
        && (is_object
            || path.starts_with("refs")
            || path.starts_with("lfs/objects")
            || [HEAD, INDEX, STASHES].map(Path::new).contains(&path))
}

fn export_git_work(layer: &Layer, to: &OwnedFd) -> io::Result<()> {
    let top = Path::new(".git");
    if !layer.is_repository(top) {
        return Ok(());
    }
    for (whole, kind) in walk(top, |path| list_at(&layer.upper, path))? {
        let path = whole.strip_prefix(top).unwrap_or(&whole);
        if kind.is_file() && is_git_work(path) && !path.starts_with("refs") {
            write(to, &Path::new(GIT).join(path), &Content::at(&layer.upper, &whole)?)?;
        }
    }
    // Each changed ref is written as a loose one, since in the other repository a loose ref overrides a packed one.
    let exported = Content::at(&layer.host, &top.join("packed-refs"))?.text()?.unwrap_or_default();
    let mut known = BTreeMap::from_iter(packed_refs(&String::from_utf8_lossy(&exported)));
    let head = files::optional(layer.read_text(&top.join(HEAD)))?.unwrap_or_default();
    for mut own in guest_refs(layer, top)?.into_iter().rev() {
        // This is the detached `HEAD` of another worktree, which is not exported, so it becomes a branch.
        if own.name == HEAD && own.id != head.trim() {
            own.name = format!("refs/heads/detached-{:.12}", own.id);
        }
        if own.name == HEAD || !is_git_work(own.name.as_ref()) {
            continue;
        }
        if known.insert(own.name.clone(), own.id.clone()).as_ref() != Some(&own.id) {
            write_text(to, &Path::new(GIT).join(&own.name), &format!("{}\n", own.id))?;
        }
    }
    Ok(())
}

fn write_text(top: &OwnedFd, path: &Path, text: &str) -> io::Result<()> {
    let (parent, name) = directory::split(path)?;
    let parent = directory::make_all(top, parent, Mode::RWXU)?;
    io::Write::write_all(
        &mut directory::create_file(&parent, name, Mode::from_raw_mode(0o644))?,
        text.as_bytes(),
    )
}
