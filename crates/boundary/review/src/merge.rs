//! Three-way merges of one file. The host's git merges texts, so they come out as in `git merge`.

use std::fs;
use std::io;

use brig_base::{Context, ResultExt};
use brig_versions::content::Content;
use brig_versions::version::Version;

use brig_base::git::Git;

/// The outcome of a three-way merge.
pub enum Merged {
    Clean(Content),
    /// The sides do not merge. If both are texts, this holds the result with git's conflict markers.
    Conflict(Option<Content>),
}

/// Applies the change from `base` to `other` to the host's file.
pub fn three_way(context: &Context, base: &Content, host: &Content, other: &Content) -> Merged {
    let same = |one: &Content, other: &Content| one.version.has_data_of(&other.version);
    let finish = |data: &Content| {
        data.described_as(with_merged_mode(data.version.clone(), [base, host, other]))
    };
    if same(base, other) || same(host, other) {
        return Merged::Clean(finish(host));
    } else if same(base, host) {
        return Merged::Clean(finish(other));
    } else if !host.state().is_file() || !other.state().is_file() {
        return Merged::Conflict(None);
    }
    match merge_texts(context, [host, base, other]).or_log("merge a file").flatten() {
        Some((text, true)) => Merged::Clean(finish(&Content::of_bytes(text, &host.version))),
        Some((text, false)) => {
            Merged::Conflict(Some(finish(&Content::of_bytes(text, &host.version))))
        }
        None => Merged::Conflict(None),
    }
}

/// Gives `data` the merged mode: each permission, and the owner, is the host's unless the other side
/// has changed it.
fn with_merged_mode(mut data: Version, sides: [&Content; 3]) -> Version {
    let [base, host, other] = sides.map(|side| &side.version);
    let kind = |version: &Version| std::mem::discriminant(&version.state);
    if [base, host, other].iter().any(|side| kind(side) != kind(&data)) {
        return data;
    }
    let changed = base.permissions() ^ other.permissions();
    data.attributes =
        if base.attributes == other.attributes { &host.attributes } else { &other.attributes }
            .clone();
    data.with_permissions(host.permissions() & !changed | other.permissions() & changed)
}

/// Runs `git merge-file`, and returns the result and whether it is clean. Returns `None` if a side is
/// no text, or git is missing or fails.
fn merge_texts(context: &Context, sides: [&Content; 3]) -> io::Result<Option<(Vec<u8>, bool)>> {
    let scratch = tempfile::tempdir()?;
    let base = sides[1];
    // With no base, all of both sides conflicts.
    let has_base = base.is_kept() && base.state().is_file();
    for (name, side) in ["host", "base", "sandbox"].into_iter().zip(sides) {
        let text = if name == "base" && !has_base { Some(Vec::new()) } else { side.text()? };
        let Some(text) = text else { return Ok(None) };
        fs::write(scratch.path().join(name), text)?;
    }
    let Some(git) = Git::at(context, scratch.path()) else { return Ok(None) };
    // The status is the number of conflicts, up to 127.
    let status = git.output(&["merge-file", "-q", "host", "base", "sandbox"], b"")?.status.code();
    let text = fs::read(scratch.path().join("host"))?;
    Ok(match status {
        Some(0) if has_base || base.version.is_absent() => Some((text, true)),
        Some(1..=127) => Some((text, false)),
        _ => None,
    })
}
