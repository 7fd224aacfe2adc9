//! A task's result, which is packed in its pod and made into a session on the user's machine. What arrives
//! from the cluster is treated as hostile.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use brig_archive::tree::{Source, Target};
use brig_base::failure::Kind;
use brig_base::progress::Silent;
use brig_base::{Context, Failure, Result, ResultExt, files, json, text};
use brig_batch_server::MAX_RESULT;
use brig_runtime::network::Gateway;
use brig_sandbox::{Origin, RuntimeSelection};
use brig_state::record::{self, Record};
use brig_state::runs::{self, CHECK, End, OUTPUT, Outcome, Run, Start};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kubectl::Kubectl;
use super::layout::{KEPT, ROLE};
use crate::state::{Batch, Entry, FORMAT, Finished};
use crate::status::Runs;
use crate::task::conclude;

const SUMMARY: &str = "result.json";
const CHANGES: &str = "changes";
/// The largest log or record that is read from a result. It is above what brig itself lets one grow to.
const MAX_FILE: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Summary {
    agent: (Start, End),
    check: Option<(Start, End)>,
    #[serde(default)]
    lacks_commits: bool,
}

/// Packs a finished task's changes, logs and records, and returns the archive. They are gathered in the
/// directory `top`, which must not exist yet.
pub fn pack(context: &Context, batch: &Batch, entry: &Entry, top: &Path) -> Result<File> {
    let lacking = || Failure::general("the task has left no result");
    let record = batch.task_record(&entry.task)?.ok_or_else(lacking)?;
    let Runs { agent, check } = Runs::of(context, &entry.sandbox, record.after_run)?;
    let (finished, agent) = record.finished.zip(agent).ok_or_else(lacking)?;
    files::make_private_directory(&top.join(CHANGES))?;
    let review = brig_runtime::review::stored(context, &entry.sandbox)?.ok_or_else(lacking)?;
    review.export_changes(context, &top.join(CHANGES))?;
    let lacks_commits = !review.untransferable(context)?.is_empty();
    let own = record::directory(context, &entry.sandbox);
    let records = record_files(context, &batch.origin()?)?;
    let write = || -> io::Result<File> {
        let ran = |run: Run, outcome: Outcome, name: &str| {
            let ended = run.end.as_ref().map_or(finished.ended, |end| end.ended);
            let end = End {
                ended,
                outcome,
                ran_out_of_memory: finished.ran_out_of_memory,
                warnings: Vec::new(),
            };
            fs::copy(run.beside(OUTPUT), top.join(name)).map(|_| (run.start, end))
        };
        let check = check
            .zip(finished.check.clone())
            .map(|(run, outcome)| ran(run, outcome, "check.log"))
            .transpose()?;
        let summary = Summary {
            agent: ran(agent, finished.agent.clone(), "agent.log")?,
            check,
            lacks_commits,
        };
        fs::write(top.join(SUMMARY), json::plain(&FORMAT.versioned(&summary)))?;
        for path in &records {
            files::optional(fs::copy(
                own.join(path),
                top.join(path.file_name().unwrap_or_default()),
            ))?;
        }
        archive(top)
    };
    let archive = write().or_cannot("pack the result")?;
    if archive.metadata().is_ok_and(|status| status.len() > MAX_RESULT) {
        let text = format!("its changes are over the limit of {} MiB", MAX_RESULT >> 20);
        return Err(
            Failure::new(Kind::Unenforceable, text).action("list what it builds in .gitignore")
        );
    }
    Ok(archive)
}

/// Packs the tree at `top` into a file with no name, in the directory that holds `top`.
pub fn archive(top: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(top.parent().unwrap_or(top))?;
    let mut writer = BufWriter::new(&file);
    Source::open(top)?.pack(&mut writer).and_then(|_| writer.flush())?;
    drop(writer);
    Ok(file)
}

fn record_files(context: &Context, record: &Record) -> Result<Vec<PathBuf>> {
    Ok(RuntimeSelection::make(context, None, Some(record))?
        .runtime()?
        .gateway()
        .map(Gateway::record_files)
        .unwrap_or_default())
}

/// Downloads a task's result from the pod `store` to the batch's directory. Returns false if the store has no
/// result of the task.
pub fn download(batch: &Batch, entry: &Entry, kubectl: &Kubectl, store: &str) -> Result<bool> {
    let path = batch.archive(&entry.task);
    let what = "fetch the result";
    let directory = path.parent().unwrap_or(&path);
    let command = (store, &["brig", ROLE, "get", &entry.task.name][..]);
    let got = kubectl.exec(command, what, Some(Kind::NotFound as i32), |mut answer, output| {
        let draft = tempfile::NamedTempFile::new_in(directory)?;
        brig_batch_server::receive(output, MAX_RESULT, draft.as_file())?;
        draft.persist(&path)?.sync_all().and_then(|()| File::open(directory)?.sync_all())?;
        answer.write_all(KEPT)
    });
    if path.exists() { Ok(true) } else { got.map(|_| false) }
}

/// Makes the task's session from its archive, and records that it has finished. A failure is recorded
/// as its error, and the archive stays.
pub fn import(context: &Context, batch: &Batch, origin: &Origin<'_>, entry: &Entry) -> Result<()> {
    let archive = &batch.archive(&entry.task);
    let top = batch.directory.join("incoming");
    let imported = unpack(archive, &top).or_cannot("read its result").and_then(|summary| {
        // The session exists already if an earlier import was killed after making it.
        if batch.session_record(context, entry)?.is_none() {
            let records = record_files(context, &origin.record)?;
            origin.create_on(
                &origin.session(&batch.label(&entry.task))?,
                &batch.snapshot(),
                &Silent,
                |review, sandbox, _| {
                    review.import_changes(context, &top.join(CHANGES))?;
                    import_records(&summary, &records, &top, sandbox)
                },
            )?;
        }
        let Summary { agent: (start, agent), check, lacks_commits, .. } = summary;
        let last = check.as_ref().map_or(&agent, |(_, end)| end);
        let began = start.began;
        let ended = last.ended.max(start.began);
        let ran_out_of_memory = last.ran_out_of_memory;
        let check = check.map(|(_, end)| end.outcome);
        conclude(
            context,
            batch,
            entry,
            Finished {
                began,
                ended,
                agent: agent.outcome,
                check,
                ran_out_of_memory,
                lacks_commits,
                change: None,
            },
        )
    });
    files::remove_tree(&top).or_log("remove an unpacked result");
    let Err(failure) = imported else {
        return fs::remove_file(archive).or_cannot("remove an imported result");
    };
    let failure = failure
        .action(format!("`brig batch run` tries again to read {}", archive.display()))
        .action("to run the task anew, delete that file");
    batch.update_task(&entry.task, |record| {
        record.error = Some(text::printable(&failure.to_string()))
    })
}

fn unpack(archive: &Path, top: &Path) -> io::Result<Summary> {
    files::remove_tree(top)?;
    let mut target = Target::open(top, None)?;
    let mut has_stray_link = false;
    target.max_bytes = MAX_RESULT;
    // Links are allowed only among the changed files, so that every other file can safely be read by its path.
    target.unpack(BufReader::new(File::open(archive)?), |link, _| {
        has_stray_link |= !link.starts_with(CHANGES) || link.iter().count() < 3
    })?;
    if has_stray_link {
        return Err(io::Error::other("it has a link that is no file of the project"));
    }
    let cleaned = without_controls(serde_json::from_slice(&files::read_limited(
        File::open(top.join(SUMMARY))?,
        1 << 16,
    )?)?);
    let summary: Summary = FORMAT.parse(json::plain(&cleaned).as_bytes())?;
    let has_ended =
        |(_, end): &(Start, End)| matches!(end.outcome, Outcome::Exited(_) | Outcome::TimedOut);
    let have_ended = summary.check.iter().chain([&summary.agent]).all(has_ended);
    have_ended
        .then_some(summary)
        .ok_or_else(|| io::Error::other("it is of a command that did not end"))
}

fn import_records(
    summary: &Summary,
    records: &[PathBuf],
    top: &Path,
    sandbox: &Path,
) -> Result<()> {
    let read = |name: &Path| {
        let bytes = files::optional(
            File::open(top.join(name)).and_then(|file| files::read_limited(file, MAX_FILE)),
        );
        bytes.or_cannot(format_args!("read its {}", name.display()))
    };
    let runs = [(&summary.agent, "agent.log", None)]
        .into_iter()
        .chain(summary.check.iter().map(|run| (run, "check.log", Some(CHECK))));
    for (((start, end), log, name), number) in runs.zip(1..) {
        let name = name.map_or_else(|| format!("{:.32}", start.name), Into::into);
        let start = Start { name, is_held: true, ..start.clone() };
        // The pod's warnings are dropped, since they would be shown as brig's own words.
        let end = End { warnings: Vec::new(), ..end.clone() };
        runs::write_ended(
            sandbox,
            number,
            (&start, &end),
            &read(log.as_ref())?.unwrap_or_default(),
        )?;
    }
    for path in records {
        files::make_private_directory(sandbox.join(path).parent().unwrap_or(sandbox))?;
        let Some(bytes) = read(path.file_name().unwrap_or_default().as_ref())? else { continue };
        let has_lines = path.extension().is_some_and(|end| end == "jsonl");
        let values =
            bytes.split(|byte| has_lines && *byte == b'\n').flat_map(serde_json::from_slice);
        let text =
            String::from_iter(values.map(|value| json::plain(&without_controls(value)) + "\n"));
        if !text.is_empty() {
            files::replace(&sandbox.join(path), text.as_bytes(), 0o600)?;
        }
    }
    Ok(())
}

/// Replaces each control character in `value` with a space, so that no name in a record can pass for another
/// line of a report.
fn without_controls(value: Value) -> Value {
    let plain = |text: String| text.replace(char::is_control, " ");
    match value {
        Value::String(text) => plain(text).into(),
        Value::Array(items) => items.into_iter().map(without_controls).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (plain(key), without_controls(field))).collect()
        }
        other => other,
    }
}
