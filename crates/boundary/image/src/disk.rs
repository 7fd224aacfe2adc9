//! The second pass: the members that are left go to `sqfstar`, as one tar of our own writing.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use brig_archive::{Kind, Member, Writer};
use brig_base::{Context, Failure, Result};

use crate::download::cannot_write;
use crate::tree::{self, Place, Tree};
use crate::{layer, sqfstar};

const MAX_XATTR_NAME: usize = 255;
const MAX_XATTR_VALUE: usize = 65535;

/// Finds `sqfstar`, or says how to install it.
pub fn program(context: &Context) -> Result<PathBuf> {
    context.which("sqfstar").ok_or_else(|| {
        Failure::runtime("sqfstar is not installed, and makes an image's disk")
            .action("run `sudo apt-get install squashfs-tools`, or your distribution's equivalent")
    })
}

/// Runs `program`, which is `sqfstar`, to write `tree` to `disk`. The contents come from the files `layers`.
pub fn write(program: &Path, tree: Tree, layers: &[PathBuf], disk: &Path) -> Result<()> {
    let run = || -> io::Result<()> {
        let mut output = tempfile::tempfile()?;
        let mut child = sqfstar::command(program, disk)?
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()?;
        let input = child.stdin.take().map(|stdin| BufWriter::with_capacity(64 << 10, stdin));
        let fed = input.map_or(Ok(()), |input| feed(tree.into_paths(), layers, input));
        if child.wait()?.success() {
            return fed;
        }
        output.rewind()?;
        let output = io::read_to_string(output.take(2000)).unwrap_or_default();
        Err(io::Error::other(format!(
            "sqfstar failed: {}",
            output.split_whitespace().collect::<Vec<_>>().join(" ")
        )))
    };
    run().map_err(|error| cannot_write(disk, &error))
}

/// Writes one tar with the members of `layers` that `paths` has, each under its paths in the final tree.
pub fn feed(
    mut paths: HashMap<Option<Place>, Vec<tree::Path>>,
    layers: &[PathBuf],
    to: impl Write,
) -> io::Result<()> {
    let mut writer = Writer::new(to);
    for path in paths.remove(&None).unwrap_or_default() {
        writer.add(&Member::new(path, Kind::Directory), io::empty())?;
    }
    for (position, layer) in layers.iter().enumerate() {
        let mut indexes = 0..;
        brig_archive::read(layer::unpacked(layer)?, |mut member, content| {
            let place = indexes.next().map(|index| (position, index));
            let mut names = paths.remove(&place).unwrap_or_default().into_iter();
            let Some(first) = names.next() else { return Ok(()) };
            member.path = first.clone();
            member.xattrs.retain(|(name, value)| is_kept(name) && value.len() <= MAX_XATTR_VALUE);
            writer.add(&member, content)?;
            names.try_for_each(|path| {
                writer.add(&Member::new(path, Kind::HardLink(first.clone())), io::empty())
            })
        })?;
    }
    writer.finish()
}

/// Whether an extended attribute goes on the disk. Squashfs has three namespaces. Of overlayfs's
/// own marks, only `opaque` means anything here.
fn is_kept(name: &str) -> bool {
    let in_namespace = name.split_once('.').is_some_and(|(namespace, rest)| {
        ["user", "trusted", "security"].contains(&namespace) && !rest.is_empty()
    });
    let is_mark = name.starts_with("trusted.overlay.") && name != "trusted.overlay.opaque";
    in_namespace && !is_mark && name.len() <= MAX_XATTR_NAME && !name.contains('\0')
}
