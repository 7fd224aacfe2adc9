//! Edits a user's file through a scratch copy, so that a bad save costs nothing.

use std::fs;
use std::path::Path;
use std::process::Command;

use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_config::document::{Document, Named, Problem};

/// Opens `text` in the user's editor. The edited text replaces the file at `path` only if it loads, and `accept`
/// agrees.
pub fn edit<T: Named>(
    context: &Context,
    path: &Path,
    text: &[u8],
    accept: impl FnOnce(&T) -> Result<()>,
) -> Result<()> {
    edit_with(context, path, text, T::NOUN, T::load, accept)
}

/// As [`edit`], for a document that has no name. `noun` says what it is.
pub fn edit_with<T>(
    context: &Context,
    path: &Path,
    text: &[u8],
    noun: &str,
    load: fn(&Document) -> Result<T, Problem>,
    accept: impl FnOnce(&T) -> Result<()>,
) -> Result<()> {
    let before = fs::read(path).ok();
    let directory = tempfile::Builder::new()
        .prefix("brig-edit-")
        .tempdir()
        .or_cannot("make a scratch directory")?;
    let scratch = directory.path().join(path.file_name().unwrap_or_default());
    fs::write(&scratch, text).or_cannot("write a scratch copy")?;

    let save = || {
        open_editor(context, &scratch)?;
        let edited = Document::read(&scratch).or_cannot("read the edited copy")?;
        let invalid =
            |problem| Failure::general(format!("the edited {noun} is not valid: {problem}"));
        accept(&load(&edited).map_err(invalid)?)?;
        if fs::read(path).ok() != before {
            return Err(Failure::general(format!(
                "{} changed while it was being edited",
                path.display()
            )));
        }
        files::replace(path, &edited.bytes, 0o644)
    };
    save().map_err(|failure| match fs::read(&scratch) {
        Ok(edited) if edited != text => {
            // The message names the copy, so the path that this returns is not needed.
            let _ = directory.keep();
            failure
                .note(format!("nothing was saved to {}", path.display()))
                .action(format!("your edit is in {}", scratch.display()))
        }
        _ => failure,
    })
}

fn open_editor(context: &Context, path: &Path) -> Result<()> {
    let editor = context.var("VISUAL").or_else(|| context.var("EDITOR")).unwrap_or("vi".into());
    // The variable is a command line, as in `code --wait`. The path stays one word.
    let status = Command::new("/bin/sh")
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(path)
        .env("PATH", context.safe_path())
        .status();
    match status.or_cannot("start the editor")? {
        status if status.success() => Ok(()),
        status => Err(Failure::general(format!("the editor {editor:?} failed ({status})"))
            .action("set EDITOR to one that works")),
    }
}
