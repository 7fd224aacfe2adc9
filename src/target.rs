//! The Brigfile's target that a line names in place of a ref.

use std::path::PathBuf;
use std::sync::OnceLock;

use brig_base::failure::Kind;
use brig_base::{Context, Failure, Result};
use brig_config::brigfile::{self, Brigfile};
use brig_config::profile::Catalog;
use brig_plan::session::Session;
use brig_plan::target::{PREFIX, sandbox_name};
use brig_state::{approval, record};

use crate::grammar::{Line, Verb, flags};

/// The Brigfile. A command reads it only once, so that what the command shows is what it boots.
static BRIGFILE: OnceLock<Result<Brigfile>> = OnceLock::new();

/// The path of the Brigfile: the one that `--file` names, or else the project's.
pub fn path(context: &Context, line: &Line) -> Result<PathBuf> {
    brigfile::locate(context, line.value(&flags::BRIGFILE))
}

/// The Brigfile at [`path`], which is read on the first call.
pub fn brigfile(context: &Context, line: &Line) -> Result<&'static Brigfile> {
    BRIGFILE.get_or_init(|| Brigfile::read(&path(context, line)?)).as_ref().map_err(Failure::clone)
}

/// The session of the line's target, as the project's Brigfile describes it at present.
pub fn session(context: &Context, line: &Line) -> Result<Session> {
    let name = line.value(&flags::TARGET);
    let session = line.value(&flags::SESSION_OF_TARGET);
    Session::of_target(context, brigfile(context, line)?, name, session)
}

/// Whether the line names a target, and its verb works from the project's Brigfile. The other verbs work from the
/// text that the sandbox's record keeps.
pub fn is_read_from_project(line: &Line) -> bool {
    line.is_of_target
        && line.verb.is_some_and(|verb| verb.has_tail || matches!(verb.name, "info" | "env"))
}

/// Puts the target's ref among the operands, where each verb looks for it.
pub fn fill_in_ref(context: &Context, line: &mut Line) -> Result<()> {
    let Some((verb, position)) = line.verb.and_then(|verb| Some((verb, verb.ref_position()?)))
    else {
        return Ok(());
    };
    line.is_of_target = line.names_target() || verb.name == "run" && wants_default(context, line)?;
    check_flags(line)?;
    if !line.is_of_target {
        return Ok(());
    }
    let name = match line.value(&flags::TARGET) {
        Some(name) => name,
        None => brigfile(context, line)?.target(None)?.0,
    };
    let path = path(context, line)?;
    let session = line.value(&flags::SESSION_OF_TARGET);
    brig_sandbox::projects::follow_moves(context, path.parent())?;
    let sandbox = sandbox_name(context, &path, name, session)?;
    let outlives_sandbox = matches!(verb.name, "undo" | "diff")
        || line.has(&flags::UNDO_REMOVAL)
        || line.has(&flags::PURGE);
    if !is_read_from_project(line)
        && !outlives_sandbox
        && !record::directory(context, &sandbox).exists()
    {
        if verb.name == "rm" && !line.has(&flags::DRY_RUN) {
            // A first run that failed has left no sandbox, only its approval.
            approval::forget(context, &sandbox)?;
        }
        let which = session.map_or("session".into(), |session| format!("session {session}"));
        let text = format!(
            "the target {name} has no {which} in {}",
            path.parent().unwrap_or(&path).display()
        );
        return Err(Failure::not_found(text).action("`brig ls` lists the sandboxes"));
    }
    match verb.name {
        "cp" => line
            .operands
            .iter_mut()
            .filter(|word| word.starts_with(':'))
            .for_each(|word| word.insert_str(0, &sandbox)),
        _ => line.operands.insert(position.min(line.operands.len()), sandbox),
    }
    Ok(())
}

fn has_brigfile(context: &Context, line: &Line) -> bool {
    path(context, line).is_ok_and(|path| path.symlink_metadata().is_ok())
}

fn is_ref(context: &Context, word: &str) -> bool {
    let agent = word.split('@').next().unwrap_or(word);
    word == "." || word.starts_with(PREFIX) || Catalog::load_quietly(context).has(agent)
}

/// Points to `--target` where a verb got no ref that it knows, in a project that has a Brigfile.
pub fn with_hint(context: &Context, line: &Line, failure: Failure) -> Failure {
    let Some(position) = line
        .verb
        .and_then(Verb::ref_position)
        .filter(|_| !line.names_target() && !line.is_of_target)
    else {
        return failure;
    };
    let lacks_ref = match line.operands.get(position) {
        Some(word) => {
            failure.kind == Kind::NotFound && !word.contains(':') && !is_ref(context, word)
        }
        None => failure == line.missing_subject(),
    };
    match lacks_ref && has_brigfile(context, line) {
        true => failure.action("for a target of this project's Brigfile, write --target NAME"),
        false => failure,
    }
}

/// Whether a `run` has no ref, and a Brigfile to take its place. `run -- claude` has a ref.
fn wants_default(context: &Context, line: &mut Line) -> Result<bool> {
    let has_ref = line
        .operands
        .first()
        .is_some_and(|word| !line.operands_follow_marker || is_ref(context, word));
    if !has_ref && has_brigfile(context, line) {
        line.tail.splice(..0, line.operands.drain(..).map(Into::into));
        return Ok(true);
    }
    if line.operands.is_empty() { Err(line.missing_subject()) } else { Ok(false) }
}

fn check_flags(line: &Line) -> Result<()> {
    let (misplaced, why) = match line.is_of_target {
        true => (
            &[&flags::HOME, &flags::NO_PROJECT, &flags::SESSION_NAME, &flags::ALL][..],
            "does not go with a target",
        ),
        false => (
            &[&flags::APPROVE, &flags::RECREATE][..],
            "is for a Brigfile's target: use --target in place of the ref",
        ),
    };
    // Only the `--all` of `rm` conflicts with a target. In other verbs it means all ports, or the whole report.
    let is_rm = line.verb.is_some_and(|verb| verb.name == "rm");
    let found =
        misplaced.iter().find(|flag| line.has(flag) && (is_rm || flag.name != flags::ALL.name));
    found.map_or(Ok(()), |flag| Err(Failure::usage(format!("{} {why}", flag.name))))
}
