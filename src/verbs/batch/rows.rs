//! A batch's tasks, as a table and as JSON.

use std::time::Duration;

use brig_base::text;
use brig_batch::{Batch, Row, Size, State};
use brig_config::duration;
use brig_state::runs::Outcome;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::console;
use crate::verbs::runs::TIMED_OUT;

fn exit(outcome: &Option<Outcome>) -> Option<u8> {
    match outcome.as_ref()? {
        Outcome::Exited(status) | Outcome::NotStarted { status, .. } => Some(*status),
        Outcome::TimedOut => Some(TIMED_OUT),
        Outcome::Lost => None,
    }
}

fn seconds(row: &Row) -> Option<u64> {
    Some(
        row.ended
            .unwrap_or_else(Timestamp::now)
            .duration_since(row.began?)
            .as_secs()
            .max(0)
            .unsigned_abs(),
    )
}

fn change(Size { files, added, removed, has_commits }: Size) -> String {
    match (files, has_commits) {
        (0, false) => "none".into(),
        (0, true) => "commits".into(),
        _ => format!(
            "{}, +{added} -{removed}{}",
            text::counted(files, "file"),
            if has_commits { ", commits" } else { "" }
        ),
    }
}

/// The cells of the table: a row of headings, and a row for each task.
pub fn cells(rows: &[&Row]) -> Vec<Vec<String>> {
    let cells = |row: &&Row| {
        let check = exit(&row.check)
            .map(|status| if status == 0 { "ok".into() } else { status.to_string() });
        let time = seconds(row).map(|seconds| duration::format(Duration::from_secs(seconds)));
        let known = [
            exit(&row.agent).map(|status| status.to_string()),
            check,
            time,
            row.change.map(change),
        ];
        [row.reference.clone(), row.state.to_string()]
            .into_iter()
            .chain(known.map(|cell| cell.unwrap_or("-".into())))
            .collect()
    };
    [["REF", "STATE", "EXIT", "CHECK", "TIME", "CHANGE"].map(String::from).to_vec()]
        .into_iter()
        .chain(rows.iter().map(cells))
        .collect()
}

/// The tasks as a table. Below it, each distinct detail is printed once, with the first task that has it and a
/// count of the others.
pub fn table(rows: &[Row]) -> String {
    let mut text = console::table(&cells(&Vec::from_iter(rows)), "  ", &[]);
    let mut details = indexmap::IndexMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| {
        row.detail.iter().for_each(|detail| details.entry(detail).or_default().push(&row.task))
    });
    for (detail, tasks) in details {
        let others =
            if tasks.len() > 1 { format!(" and {} more", tasks.len() - 1) } else { String::new() };
        text += &format!("\n{}{others}: {}\n", tasks[0], detail.replace('\n', "\n  "));
    }
    text + "\n"
}

/// Counts the tasks in each state, as in "2 running, 1 passed".
pub fn summary<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    let mut counts = std::collections::BTreeMap::<State, usize>::new();
    rows.into_iter().for_each(|row| *counts.entry(row.state).or_default() += 1);
    Vec::from_iter(counts.into_iter().map(|(state, count)| format!("{count} {state}"))).join(", ")
}

/// Describes a task's state and result in one line, for a log.
pub fn line(row: &Row) -> String {
    let failed = [("exit", &row.agent), ("check", &row.check)]
        .into_iter()
        .filter(|_| row.state == State::Failed);
    let failed = failed.filter_map(|(what, outcome)| {
        Some(format!("{what} {}", exit(outcome).filter(|status| *status != 0)?))
    });
    let changed = row.change.map(|size| format!("changed: {}", change(size)));
    let facts = Vec::from_iter(failed.chain(changed).chain(row.detail.clone()));
    let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join("; ")) };
    format!("{}: {}{facts}", row.task, row.state)
}

/// The batch and its tasks, for `--json`.
pub fn describe(batch: &Batch, rows: &[Row]) -> Value {
    let task = |row: &Row| {
        json!({
            "name": row.task,
            "ref": row.reference,
            "state": row.state,
            "exit": exit(&row.agent),
            "check": exit(&row.check),
            "began": row.began,
            "ended": row.ended,
            "seconds": seconds(row),
            "change": row.change,
            "detail": row.detail,
        })
    };
    json!({
        "name": batch.name,
        "project": batch.project,
        "created": batch.created,
        "agent": batch.agent,
        "target": batch.target,
        "cluster": batch.cluster,
        "tasks": Value::from_iter(rows.iter().map(task)),
    })
}
