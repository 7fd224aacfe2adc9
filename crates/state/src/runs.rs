//! The commands that have run in a sandbox, each in `runs/<number>.jsonl`: a line when it starts,
//! and one when it ends. Whoever runs the command holds the file's lock, so no pid can lie.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use brig_base::Format;
use brig_base::json::{self, is_default};
use brig_base::{Context, Notice, Result, ResultExt, files};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record;

pub const FORMAT: Format = Format { version: 1, advice: "delete that file" };
const MAX_RECORDS: usize = 100;
/// How many of the newest held runs keep their record and output, however many other runs follow.
const MAX_OUTPUTS: usize = 10;
const DIRECTORY: &str = "runs";
const RECORD: &str = "jsonl";
/// The extension of the file, beside a held run's record, that holds its output.
pub const OUTPUT: &str = "log";
/// The extension of the socket at which terminals attach to a held run.
pub const SOCKET: &str = "sock";
/// The extension of the file whose presence says that a held run has asked for attention.
pub const ALERT: &str = "alert";
/// The name of the run of a batch's check, which follows a task's agent.
pub const CHECK: &str = "batch check";

/// The first line of a run's record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    pub began: Timestamp,
    /// The program's name, without its arguments, since those may hold a secret.
    pub name: String,
    pub is_agent: bool,
    pub is_held: bool,
    /// The plan's digest.
    pub plan: String,
    /// The credentials whose values the guest was given.
    pub credentials: Vec<String>,
}

/// The last line of a run's record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    pub ended: Timestamp,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ran_out_of_memory: bool,
    /// The warnings of a held run, which had nobody to show them to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<Notice>,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Exited(u8),
    NotStarted {
        status: u8,
        cause: String,
    },
    TimedOut,
    /// The sandbox stopped before the command ended.
    Lost,
}

/// A run, as its record has it. A run that is not alive and has no end was interrupted: its brig was killed, or the
/// host went down.
#[derive(Debug)]
pub struct Run {
    pub number: u64,
    pub start: Start,
    pub end: Option<End>,
    pub is_alive: bool,
    path: PathBuf,
    /// The record's file. It is kept open, so that the end can be read after `--rm` has deleted the sandbox.
    file: File,
}

/// The locked record of a run. The run is alive until every copy of this descriptor is closed.
pub struct RunWriter(pub File);

impl RunWriter {
    pub fn end(mut self, end: &End) {
        self.0.write_all((json::compact(end) + "\n").as_bytes()).or_log("record the end of a run");
    }
}

impl Run {
    /// Records a start, and drops the oldest records.
    pub fn begin(context: &Context, sandbox: &str, start: &Start) -> Result<(Run, RunWriter)> {
        let directory = directory(context, sandbox);
        files::make_private_directory(&directory)?;
        let create = || -> io::Result<(Run, RunWriter)> {
            let mut draft = tempfile::NamedTempFile::new_in(&directory)?;
            draft.as_file().lock()?;
            draft.write_all((json::compact(&FORMAT.versioned(start)) + "\n").as_bytes())?;
            let file = draft.reopen()?;
            let mut number = prune(&directory)?;
            loop {
                number += 1;
                let path = path(&directory, number, RECORD);
                match draft.persist_noclobber(&path) {
                    Ok(locked) => {
                        let run = Run {
                            number,
                            start: start.clone(),
                            end: None,
                            is_alive: true,
                            path,
                            file,
                        };
                        return Ok((run, RunWriter(locked)));
                    }
                    Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => {
                        draft = taken.file
                    }
                    Err(failed) => return Err(failed.error),
                }
            }
        };
        create().or_cannot(format_args!("record the run in {}", directory.display()))
    }

    pub fn load(context: &Context, sandbox: &str, number: u64) -> Result<Option<Run>> {
        Run::open(&directory(context, sandbox), number)
    }

    /// A sandbox's runs, the oldest first.
    pub fn all(context: &Context, sandbox: &str) -> Result<Vec<Run>> {
        let directory = directory(context, sandbox);
        let numbers =
            numbers(&directory, RECORD).or_cannot(format_args!("list {}", directory.display()))?;
        numbers.into_iter().filter_map(|number| Run::open(&directory, number).transpose()).collect()
    }

    /// The held runs that are alive, the oldest first.
    pub fn held_now(context: &Context, sandbox: &str) -> Result<Vec<Run>> {
        let mut runs = Run::all(context, sandbox)?;
        runs.retain(|run| run.is_alive && run.start.is_held);
        Ok(runs)
    }

    /// Whether the sandbox has had a held run.
    pub fn is_any_held(context: &Context, sandbox: &str) -> bool {
        numbers(&directory(context, sandbox), OUTPUT).is_ok_and(|held| !held.is_empty())
    }

    fn open(directory: &Path, number: u64) -> Result<Option<Run>> {
        let path = path(directory, number, RECORD);
        let opened = files::optional(File::open(&path))
            .and_then(|file| file.map_or(Ok(None), |file| Run::read(number, path.clone(), file)));
        opened.or_cannot(format_args!("read {}", path.display()))
    }

    /// Parses a run's record. A line with no newline was cut short by a crash, and counts as not written.
    fn read(number: u64, path: PathBuf, mut file: File) -> io::Result<Option<Run>> {
        // The lock is tested before the file is read, since a run that has let go of it has written all that it will.
        let is_locked = file.try_lock_shared().is_err();
        file.unlock()?;
        file.rewind()?;
        let bytes = files::read_limited(&file, 1 << 20)?;
        let mut lines =
            bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let Some(first) = lines.next() else { return Ok(None) };
        let start = FORMAT.parse(first)?;
        let end = lines.next().map(serde_json::from_slice).transpose()?;
        Ok(Some(Run {
            number,
            start,
            is_alive: is_locked && Option::is_none(&end),
            end,
            path,
            file,
        }))
    }

    /// Reads the run's record again.
    pub fn reload(&self) -> Result<Run> {
        let read =
            self.file.try_clone().and_then(|file| Run::read(self.number, self.path.clone(), file));
        read.and_then(|run| run.ok_or(io::ErrorKind::UnexpectedEof.into()))
            .or_cannot(format_args!("read {}", self.path.display()))
    }

    /// Waits until the run is over, and returns it as it is then.
    pub fn wait(&self) -> Result<Run> {
        self.file.lock_shared().or_cannot("wait for the run")?;
        self.reload()
    }

    /// The path of the run's [`OUTPUT`], [`SOCKET`] or [`ALERT`].
    pub fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    /// Whether the run has rung the bell or sent a notification since anyone looked.
    pub fn has_alert(&self) -> bool {
        self.is_alive && self.beside(ALERT).exists()
    }

    /// Deletes the files of a run that did not start after all.
    pub fn delete(self) {
        delete(&self.path, &[SOCKET, ALERT, OUTPUT, RECORD]);
    }
}

/// Records a held run that took place elsewhere, in the directory that is to become a sandbox's.
pub fn write_ended(
    sandbox: &Path,
    number: u64,
    (start, end): (&Start, &End),
    output: &[u8],
) -> Result<()> {
    let directory = sandbox.join(DIRECTORY);
    let lines = format!("{}\n{}\n", json::compact(&FORMAT.versioned(start)), json::compact(end));
    files::replace(&path(&directory, number, OUTPUT), output, 0o600)?;
    files::replace(&path(&directory, number, RECORD), lines.as_bytes(), 0o600)
}

fn directory(context: &Context, sandbox: &str) -> PathBuf {
    record::directory(context, sandbox).join(DIRECTORY)
}

fn path(directory: &Path, number: u64, extension: &str) -> PathBuf {
    directory.join(format!("{number}.{extension}"))
}

/// The numbers of the runs that have a file with this extension, sorted.
fn numbers(directory: &Path, extension: &str) -> io::Result<Vec<u64>> {
    let entries = files::optional(fs::read_dir(directory))?.into_iter().flatten().flatten();
    let number = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_suffix(extension)?.strip_suffix('.')?.parse().ok()
    };
    let mut numbers: Vec<u64> = entries.filter_map(number).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Makes room for one more run, and returns the highest number so far.
fn prune(directory: &Path) -> io::Result<u64> {
    let all = numbers(directory, RECORD)?;
    let held = numbers(directory, OUTPUT)?;
    let (old_outputs, kept) = held.split_at(held.len().saturating_sub(MAX_OUTPUTS));
    let old_records = &all[..all.len().saturating_sub(MAX_RECORDS - 1)];
    for (old, extensions) in [(old_outputs, &[OUTPUT][..]), (old_records, &[SOCKET, ALERT, RECORD])]
    {
        for number in old.iter().filter(|number| !kept.contains(number)) {
            let record = path(directory, *number, RECORD);
            if !files::is_locked(&record) {
                delete(&record, extensions);
            }
        }
    }
    Ok(all.last().copied().unwrap_or(0))
}

fn delete(record: &Path, extensions: &[&str]) {
    for extension in extensions {
        files::optional(fs::remove_file(record.with_extension(extension)))
            .or_log("delete an old run");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn context(home: &Path) -> Context {
        Context::new(
            [("HOME".into(), home.into())],
            home.into(),
            Box::new(drop),
            crate::exposure::load,
        )
        .unwrap()
    }

    fn begin(context: &Context) -> (Run, RunWriter) {
        let (name, plan, credentials) = Default::default();
        let start = Start {
            began: Timestamp::now(),
            name,
            is_agent: true,
            is_held: true,
            plan,
            credentials,
        };
        Run::begin(context, "brig-a", &start).unwrap()
    }

    #[test]
    fn old_records_go_but_not_a_live_runs_or_the_last_held_ones() {
        let home = tempfile::tempdir().unwrap();
        let context = context(home.path());
        let _alive = begin(&context);
        fs::write(begin(&context).0.beside(OUTPUT), "").unwrap();
        (0..MAX_RECORDS + 20).for_each(|_| drop(begin(&context)));
        let runs = Run::all(&context, "brig-a").unwrap();
        assert_eq!(runs.len(), MAX_RECORDS + 2);
        assert_eq!(
            Vec::from_iter(runs[..3].iter().map(|run| (run.number, run.is_alive))),
            [(1, true), (2, false), (23, false)]
        );
    }

    #[test]
    fn a_torn_line_is_not_written_and_a_newer_format_is_refused() {
        let home = tempfile::tempdir().unwrap();
        let context = context(home.path());
        let (run, mut writer) = begin(&context);
        writer.0.write_all(b"{\"ended\":").unwrap();
        drop(writer);
        assert!(run.wait().unwrap().end.is_none());
        fs::write(&run.path, "").unwrap();
        assert!(Run::all(&context, "brig-a").unwrap().is_empty());
        fs::write(&run.path, "{\"version\":2}\n").unwrap();
        assert!(Run::all(&context, "brig-a").unwrap_err().to_string().contains("version 2"));
    }
}
