//! Reads the refs that the guest has written. They come from the layer, so the guest need not be running.

use std::collections::BTreeMap;
use std::io::{self, Result};
use std::path::Path;

use brig_overlay::layer::Layer;
use brig_overlay::repository::{TABLES, is_id};
use brig_versions::directory::list_at;
use brig_versions::state::{find, kind};

use crate::reftable;

pub const STASH: &str = "refs/stash";
pub const HEAD: &str = "HEAD";
/// Where a rebase or merge that is under way keeps the edits that it has put aside.
const AUTOSTASHES: [&str; 3] =
    ["rebase-merge/autostash", "rebase-apply/autostash", MERGE_AUTOSTASH];
const MERGE_AUTOSTASH: &str = "MERGE_AUTOSTASH";
const MAX_REFS: usize = 200_000;

/// A ref of the guest's. Several may have one name: each stash is `refs/stash`, and each detached
/// head is `HEAD`.
#[derive(Clone, Debug, PartialEq)]
pub struct Ref {
    pub name: String,
    pub id: String,
}

/// The refs of the repository at `top` and of its worktrees. The newest stash comes first.
pub(crate) fn guest_refs(layer: &Layer, top: &Path) -> Result<Vec<Ref>> {
    let worktrees = top.join("worktrees");
    let mut refs = refs_in(layer, top)?;
    for name in list_at(&layer.upper, &worktrees)?.keys() {
        refs.extend(refs_in(layer, &worktrees.join(name))?);
        check_count(refs.len())?;
    }
    Ok(refs)
}

fn refs_in(layer: &Layer, directory: &Path) -> Result<Vec<Ref>> {
    let mut named = BTreeMap::new();
    let mut stashes = Vec::new();
    let tables = directory.join("reftable");
    if own_text(layer, &tables.join(TABLES))?.is_some() {
        let mut stack = reftable::Stack::default();
        for name in layer.tables(&tables)? {
            stack.add(&layer.read(&tables.join(name))?).ok_or(io::ErrorKind::InvalidData)?;
            check_count(stack.len())?;
        }
        named.extend(stack.refs().filter(|(name, _)| name == HEAD || name.starts_with("refs/")));
        stashes.extend(stack.log(STASH));
        stashes.extend(stack.refs().filter(|(name, _)| name == MERGE_AUTOSTASH).map(|(_, id)| id));
    }
    named
        .extend(packed_refs(&own_text(layer, &directory.join("packed-refs"))?.unwrap_or_default()));
    // Loose refs override the packed ones.
    loose_refs(layer, directory, "refs".as_ref(), &mut named)?;
    loose_refs(layer, directory, HEAD.as_ref(), &mut named)?;

    let log = own_text(layer, &directory.join("logs").join(STASH))?.unwrap_or_default();
    stashes.extend(log.lines().rev().filter_map(|line| line.split(' ').nth(1)).map(String::from));
    for name in AUTOSTASHES {
        stashes.extend(own_text(layer, &directory.join(name))?.map(|id| id.trim().to_owned()));
    }
    let stashes = named.remove(STASH).into_iter().chain(stashes).map(|id| (STASH.into(), id));
    let is_object = |id: &str| is_id(id) && id.bytes().any(|digit| digit != b'0');
    let all = named.into_iter().chain(stashes).filter(|(_, id)| is_object(id));
    Ok(all.map(|(name, id)| Ref { name, id: id.to_ascii_lowercase() }).collect())
}

/// Parses the text of a `packed-refs` file into each ref's name and id.
pub(crate) fn packed_refs(text: &str) -> impl Iterator<Item = (String, String)> {
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines
        .filter(|(id, name)| is_id(id) && name.starts_with("refs/"))
        .map(|(id, name)| (name.into(), id.into()))
}

fn loose_refs(
    layer: &Layer,
    directory: &Path,
    name: &Path,
    named: &mut BTreeMap<String, String>,
) -> Result<()> {
    let path = directory.join(name);
    if let Some(text) = own_text(layer, &path)? {
        named.insert(name.to_string_lossy().into_owned(), text.trim().to_owned());
        return check_count(named.len());
    }
    list_at(&layer.upper, &path)?
        .keys()
        .try_for_each(|entry| loose_refs(layer, directory, &name.join(entry), named))
}

/// A file's text, if the layer has a regular file of its own there.
fn own_text(layer: &Layer, path: &Path) -> Result<Option<String>> {
    match find(&layer.upper, path)? {
        Some(found) if kind(&found)?.is_file() => layer.read_text(path).map(Some),
        _ => Ok(None),
    }
}

fn check_count(count: usize) -> Result<()> {
    match count > MAX_REFS {
        true => Err(io::Error::other(format!("it has over {MAX_REFS} refs"))),
        false => Ok(()),
    }
}
