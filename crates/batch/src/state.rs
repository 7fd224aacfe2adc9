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
/// The file of the record from which each task's record is made.
const ORIGIN: &str = "record.json";
/// A file that exists while the batch is stopped.
const STOPPED: &str = "stopped";

/// The stored record of a batch.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub name: String,
    pub project: PathBuf,
    /// When the snapshot was taken.
    pub created: Timestamp,
    pub agent: String,
    /// The name of the Brigfile's target that the tasks run, if they run one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<String>,
    /// The cluster that the batch runs on. `None` for this machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<Place>,
    pub(crate) tasks: Vec<Entry>,
    #[serde(skip)]
    pub(crate) directory: PathBuf,
}

/// A cluster, as `kubectl` names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The context's name in the kubeconfig.
    pub context: String,
    /// The namespace. `None` stands for the context's own.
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
    /// The label under which the session's policies are attached.
    pub slug: String,
}

impl Entry {
    pub fn new(task: &Task, session: &Session) -> Entry {
        let reference = session.reference().to_string();
        let slug = session.slug.clone().unwrap_or_default();
        Entry { task: task.clone(), reference, sandbox: session.sandbox.clone(), slug }
    }
}

/// How far a task has come. The records of its session's runs say the rest.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TaskRecord {
    /// The number of the session's last run before the agent's. It is noted before the agent starts, so that
    /// no crash leaves an agent running that the batch does not know of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_run: Option<u64>,
    /// Why the task has no result. The next `batch run` tries the task again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<Finished>,
}

/// The result of a task that has finished.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Finished {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub agent: Outcome,
    /// How the check ended. `None` if the task has no check, or its agent failed.
    pub check: Option<Outcome>,
    pub ran_out_of_memory: bool,
    /// Whether the agent committed in a repository inside the project. Such commits do not come back from a cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_commits: bool,
    /// The size of the task's changes. `None` if they could not be read.
    pub change: Option<Size>,
}

/// How much a task has changed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    /// The number of changed files.
    pub files: usize,
    /// The number of added lines.
    pub added: usize,
    /// The number of removed lines.
    pub removed: usize,
    pub has_commits: bool,
}

pub(crate) fn directory(context: &Context, name: &str) -> Result<PathBuf> {
    check_name(name, "").map_err(|invalid| {
        Failure::usage(invalid.cause).action("`brig batch ls` lists the batches")
    })?;
    Ok(context.dirs.state.join("batches").join(name))
}

/// The name of the batch's lock and of its approval, which are kept among those of the sandboxes.
pub(crate) fn key(name: &str) -> String {
    format!("batch-{name}")
}

/// Takes the lock that whoever runs, collects, stops or removes a batch holds. Returns `None` if another
/// command has it.
pub(crate) fn try_lock(context: &Context, name: &str) -> Result<Option<File>> {
    let path = record::lock_path(context, &key(name));
    if !path.exists() {
        drop(files::lock_shared(&path, || {})?);
    }
    // The lock is tried several times, since another command may hold it for a moment only to test it.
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

    /// Loads the batch of this name, or fails if there is none.
    pub fn open(context: &Context, name: &str) -> Result<Batch> {
        Batch::load(context, name)?.ok_or_else(|| {
            let names = Batch::names(context).unwrap_or_default();
            Failure::not_found(format!("there is no batch {name}"))
                .suggest(name, names.iter().map(String::as_str))
                .action("`brig batch ls` lists them")
        })
    }

    /// The names of all batches, sorted.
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

    /// Reads the record from which each task's record is made.
    pub(crate) fn origin(&self) -> Result<Record> {
        let path = self.directory.join(ORIGIN);
        record::FORMAT
            .read(&path)?
            .ok_or_else(|| Failure::general(format!("{} is gone", path.display())))
    }

    /// The directory of the review that holds the batch's snapshot.
    pub(crate) fn snapshot(&self) -> PathBuf {
        self.directory.join(brig_runtime::review::DIRECTORY)
    }

    /// The path at which a task's result from a cluster is kept, until it has become a session.
    pub(crate) fn archive(&self, task: &Task) -> PathBuf {
        self.directory.join(format!("tasks/{}.tar", task.name))
    }

    /// The label of a task's session.
    pub(crate) fn label(&self, task: &Task) -> String {
        format!("{}-{}", self.name, task.name)
    }

    /// The record of a task's session, if the batch has made that session. Another session may have taken its
    /// name since.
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

    /// Reads a task's record. Returns `None` for a task that has not begun.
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

    /// Whether a command holds the batch's lock.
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

    /// Deletes the batch's directory. `batch.json` goes first, so that a half-deleted directory is not taken
    /// for a batch.
    pub(crate) fn forget(&self) -> Result<()> {
        self.delete(FILE).and_then(|()| self.delete(""))
    }
}
