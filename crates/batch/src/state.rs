//! What is kept of a batch, in `<state>/batches/<name>`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use brig_base::Format;
use brig_base::json::is_default;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_config::batch::{Task, check_name};
use brig_plan::session::Session;
use brig_state::record::{self, Record};
use brig_state::runs::Outcome;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) const FORMAT: Format = Format { version: 1, advice: "mend that file" };
const FILE: &str = "batch.json";
/// The record that each task's is made after.
const ORIGIN: &str = "record.json";
const STOPPED: &str = "stopped";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub name: String,
    pub project: PathBuf,
    /// When the snapshot was taken.
    pub created: Timestamp,
    pub agent: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<Place>,
    pub(crate) tasks: Vec<Entry>,
    #[serde(skip)]
    pub(crate) directory: PathBuf,
}

/// A cluster, as `kubectl` names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub context: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
}

/// A task, and the names of its session.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub task: Task,
    #[serde(rename = "ref")]
    pub reference: String,
    pub sandbox: String,
    /// What its policies are attached under.
    pub slug: String,
}

impl Entry {
    pub fn new(task: &Task, session: &Session) -> Entry {
        let reference = session.reference().to_string();
        let slug = session.slug.clone().unwrap_or_default();
        Entry { task: task.clone(), reference, sandbox: session.sandbox.clone(), slug }
    }
}

/// How far a task has come. Its runs say the rest.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TaskRecord {
    /// The number of the session's last run before the agent's. It is noted first, so that no crash
    /// leaves an agent running unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_run: Option<u64>,
    /// Why it has no result. The next `batch run` tries it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<Finished>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finished {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub agent: Outcome,
    pub check: Option<Outcome>,
    pub ran_out_of_memory: bool,
    /// It committed in a repository inside the project, which does not come back from a cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_commits: bool,
    /// Absent if the changes could not be read.
    pub change: Option<Size>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub files: usize,
    pub added: usize,
    pub removed: usize,
    pub has_commits: bool,
}

pub(crate) fn directory(context: &Context, name: &str) -> Result<PathBuf> {
    check_name(name, "").map_err(|invalid| {
        Failure::usage(invalid.cause).action("`brig batch ls` lists the batches")
    })?;
    Ok(context.dirs.state.join("batches").join(name))
}

/// Names the batch's lock and its approval, among those of the sandboxes.
pub(crate) fn key(name: &str) -> String {
    format!("batch-{name}")
}

/// Whoever runs, collects, stops or removes a batch holds this.
pub(crate) fn try_lock(context: &Context, name: &str) -> Result<Option<File>> {
    let path = record::lock_path(context, &key(name));
    if !path.exists() {
        drop(files::lock_shared(&path, || {})?);
    }
    // Another command may only be looking whether it is held.
    let attempts = (0..5).map(|attempt| {
        std::thread::sleep(Duration::from_millis(20 * attempt));
        files::try_lock(&path)
    });
    Ok(attempts.flatten().next())
}

impl Batch {
    pub(crate) fn load(context: &Context, name: &str) -> Result<Option<Batch>> {
        let directory = directory(context, name)?;
        Ok(FORMAT.read::<Batch>(&directory.join(FILE))?.map(|batch| Batch { directory, ..batch }))
    }

    pub fn open(context: &Context, name: &str) -> Result<Batch> {
        Batch::load(context, name)?.ok_or_else(|| {
            let names = Batch::names(context).unwrap_or_default();
            Failure::not_found(format!("there is no batch {name}"))
                .suggest(name, names.iter().map(String::as_str))
                .action("`brig batch ls` lists them")
        })
    }

    /// Sorted.
    pub fn names(context: &Context) -> Result<Vec<String>> {
        let listed = files::optional(fs::read_dir(context.dirs.state.join("batches")))
            .or_cannot("list the batches")?;
        let whole =
            listed.into_iter().flatten().flatten().filter(|entry| entry.path().join(FILE).exists());
        let mut names = Vec::from_iter(whole.flat_map(|entry| entry.file_name().into_string()));
        names.sort();
        Ok(names)
    }

    pub(crate) fn save(&self, origin: &Record) -> Result<()> {
        record::FORMAT
            .write(&self.directory.join(ORIGIN), origin)
            .and_then(|()| self.write(FILE, self))
    }

    pub(crate) fn origin(&self) -> Result<Record> {
        let path = self.directory.join(ORIGIN);
        record::FORMAT
            .read(&path)?
            .ok_or_else(|| Failure::general(format!("{} is gone", path.display())))
    }

    pub(crate) fn snapshot(&self) -> PathBuf {
        self.directory.join(brig_runtime::review::DIRECTORY)
    }

    /// A result from a cluster, until it has become a session.
    pub(crate) fn archive(&self, task: &Task) -> PathBuf {
        self.directory.join(format!("tasks/{}.tar", task.name))
    }

    pub(crate) fn label(&self, task: &Task) -> String {
        format!("{}-{}", self.name, task.name)
    }

    /// The record of a task's session, if the batch has made it. Another may have taken its name since.
    pub(crate) fn session_record(
        &self,
        context: &Context,
        entry: &Entry,
    ) -> Result<Option<Record>> {
        let is_own = |record: &Record| {
            record.batch.as_ref() == Some(&self.name)
                && record.project_root.as_ref() == Some(&self.project)
        };
        Ok(Record::load(context, &entry.sandbox)?.filter(is_own))
    }

    /// Nothing for a task that has not begun.
    pub(crate) fn task_record(&self, task: &Task) -> Result<Option<TaskRecord>> {
        self.read(&format!("tasks/{}.json", task.name))
    }

    pub(crate) fn is_finished(&self, task: &Task) -> Result<bool> {
        Ok(self.task_record(task)?.is_some_and(|record| record.finished.is_some()))
    }

    pub(crate) fn update_task(
        &self,
        task: &Task,
        change: impl FnOnce(&mut TaskRecord),
    ) -> Result<()> {
        let mut record = self.task_record(task)?.unwrap_or_default();
        change(&mut record);
        self.write(&format!("tasks/{}.json", task.name), &record)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.directory.join(STOPPED).exists()
    }

    pub(crate) fn set_stopped(&self, is_stopped: bool) -> Result<()> {
        if is_stopped {
            files::replace(&self.directory.join(STOPPED), b"", 0o600)
        } else {
            self.delete(STOPPED)
        }
    }

    pub(crate) fn is_in_use(&self, context: &Context) -> bool {
        record::is_locked(context, &key(&self.name))
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        FORMAT.read(&self.directory.join(name))
    }

    pub(crate) fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        FORMAT.write(&self.directory.join(name), value)
    }

    pub(crate) fn delete(&self, name: &str) -> Result<()> {
        let path = self.directory.join(name);
        files::remove_tree(&path).or_cannot(format_args!("remove {}", path.display()))
    }

    /// Its own file goes first, so that no half of it is taken for a batch.
    pub(crate) fn forget(&self) -> Result<()> {
        self.delete(FILE).and_then(|()| self.delete(""))
    }
}
