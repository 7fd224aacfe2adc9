//! `brig checkpoint` and `brig fork`.

use brig_base::{Context, Notice, Result, text};
use brig_state::checkpoint::Checkpoint;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::review::summary;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

fn created(checkpoint: &Checkpoint) -> Timestamp {
    Timestamp::from_second(checkpoint.created / 1000).unwrap_or_default()
}

fn describe(checkpoint: &Checkpoint) -> Value {
    json!({"name": checkpoint.name, "created": created(checkpoint).to_string(), "size": checkpoint.size})
}

pub fn create(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let checkpoint =
        sandbox.create_checkpoint(line.operands.get(1).map(String::as_str), &Spinner)?;
    let text = format!("made the checkpoint {} ({})", checkpoint.name, text::size(checkpoint.size));
    console::conclude(
        line,
        text,
        "Checkpoint",
        json!({"sandbox": sandbox.name(), "checkpoint": describe(&checkpoint)}),
    )
}

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let all = sandbox.checkpoints()?;
    let row = |checkpoint: &Checkpoint| {
        vec![
            checkpoint.name.clone(),
            console::local_time(created(checkpoint)),
            text::size(checkpoint.size),
        ]
    };
    let rows: Vec<_> = [["NAME", "CREATED", "SIZE"].map(String::from).to_vec()]
        .into_iter()
        .chain(all.iter().map(row))
        .collect();
    let report = json!({"sandbox": sandbox.name(), "checkpoints": all.iter().map(describe).collect::<Vec<_>>()});
    console::conclude(line, console::table(&rows, "  ", &[]), "CheckpointList", report)
}

pub fn rm(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let name = line.operand(1);
    sandbox.remove_checkpoint(name, &Spinner)?;
    console::conclude(
        line,
        format!("removed the checkpoint {name}"),
        "CheckpointRemoved",
        json!({"sandbox": sandbox.name(), "name": name}),
    )
}

pub fn restore(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let name = line.operand(1);
    let prepared = sandbox.prepare_restore(name, line.has(&flags::EVEN_IF_CHANGED), &Spinner)?;
    let files = summary::describe(&prepared.changes)?;
    let ignored = summary::ignored(&prepared.changes);
    if !files.is_empty() || ignored.is_some() {
        console::tell(
            line,
            summary::text(&files, ignored.map(|files| format!("and {files}")).into_iter()),
        )?;
    }
    let ending = if prepared.is_in_use { " That ends the commands that run in it." } else { "" };
    let question = format!(
        "{} goes back to {name}, with its root and its home.{ending} Restore?",
        sandbox.reference
    );
    console::require_consent(line, "restored", &question)?;
    let mut saved = None;
    prepared.run(&Spinner, &mut |checkpoint| {
        let name = saved.insert(checkpoint.name);
        console::tell(line, format!("saved the present state as the checkpoint {name}"))
    })?;
    let report = json!({"sandbox": sandbox.name(), "name": name, "saved": saved, "files": files});
    console::conclude(line, format!("restored {name}"), "Restore", report)
}

pub fn fork(context: &Context, line: &Line) -> Result<u8> {
    let sandbox = request::sandbox(context, line, &Default::default())?;
    let fork = sandbox.fork(line.operand(1), &Spinner)?;
    let reference = fork.reference().to_string();
    console::conclude(
        line,
        &reference,
        "Fork",
        json!({"ref": reference, "sandbox": fork.sandbox, "from": sandbox.name()}),
    )?;
    let notice = Notice::new(format!(
        "{reference} is a copy of {}, under --snapshot",
        sandbox.session.reference()
    ));
    context.warn(notice.action(format!("start it with `brig run {reference}`")));
    Ok(0)
}
