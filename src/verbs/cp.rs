//! `brig cp`.

use std::path::Path;

use brig_base::{Context, Failure, Result};

use crate::console::Spinner;
use crate::grammar::Line;
use crate::request;

pub fn run(context: &Context, line: &Line) -> Result<u8> {
    let from = line.operand(0);
    let to = line.operand(1);
    let open =
        |reference: &str| request::sandbox_named(context, line, reference, &Default::default());
    match (in_guest(from), in_guest(to)) {
        (Some((reference, from)), None) => open(reference)?.copy_out(from, to.as_ref(), &Spinner),
        (None, Some((reference, to))) => open(reference)?.copy_in(from.as_ref(), to, &Spinner),
        _ => Err(Failure::usage("cp needs one path in a sandbox, and one on this machine").action(
            "write the first as <ref>:<path>, and start the other with ./ if it has a colon",
        )),
    }
    .map(|()| 0)
}

/// Splits `<ref>:<path>`, or returns `None` for a host path. As for `scp`, a colon before any slash marks a path in
/// a sandbox.
fn in_guest(word: &str) -> Option<(&str, &Path)> {
    let (reference, path) = word.split_once(':')?;
    let path = Path::new(if path.is_empty() { "." } else { path });
    (!reference.is_empty() && !reference.contains('/')).then_some((reference, path))
}
