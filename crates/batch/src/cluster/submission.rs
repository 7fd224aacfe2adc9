//! What a batch has on a cluster, and putting it there. Each step can be repeated after a kill.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use brig_base::progress::Progress;
use brig_base::secret::Secret;
use brig_base::{Context, Failure, Result, ResultExt, json, text};
use brig_batch_server::Keys;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kubectl::{Destination, Kubectl};
use super::layout::{Assignment, PORT, ROLE};
use super::manifests::{Manifests, Names};
use super::payload::Payload;
use super::view::JobStatus;
use super::watch::Source;
use crate::state::{Batch, Entry, FORMAT, Place};

const FILE: &str = "submission.json";
const TASKS_AT_ONCE: usize = 50;
const STORE_PATIENCE: Duration = Duration::from_secs(600);
/// How long to wait before telling the user why the store has not started. A new pod has passing reasons to
/// wait, such as a volume that is being made.
const QUIET: Duration = Duration::from_secs(5);

/// The record of a set of tasks that were sent to a cluster together.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Submission {
    id: String,
    destination: Destination,
    keys: Keys,
    /// The names of the submitted tasks.
    pub tasks: Vec<String>,
    /// Whether every task has been given its Job.
    pub is_complete: bool,
}

impl Submission {
    pub fn load(batch: &Batch) -> Result<Option<Submission>> {
        batch.read(FILE)
    }

    /// Makes the record of a new submission. It is saved before anything is created on the cluster, so that
    /// nothing there is unknown to this machine.
    pub fn begin(
        context: &Context,
        batch: &Batch,
        place: &Place,
        entries: &[&Entry],
    ) -> Result<Submission> {
        let submission = Submission {
            id: format!("{:08x}", getrandom::u32().or_cannot("name the batch")?),
            destination: Kubectl::new(context, place)?.destination,
            keys: Keys::generate().or_cannot("make the store's keys")?,
            tasks: entries.iter().map(|entry| entry.task.name.clone()).collect(),
            is_complete: false,
        };
        // A cluster that cannot be reached is refused now, when there is nothing to take back.
        submission.source(context, batch)?.look()?;
        entries
            .iter()
            .try_for_each(|entry| batch.update_task(&entry.task, |record| record.error = None))?;
        batch.write(FILE, &submission).map(|()| submission)
    }

    /// Returns the means to read the submission's objects. Fails if its context leads to another API server now.
    pub fn source(&self, context: &Context, batch: &Batch) -> Result<Source> {
        let Destination { context: name, server, namespace } = self.destination.clone();
        let kubectl =
            Kubectl::new(context, &Place { context: name.clone(), namespace: Some(namespace) })?;
        // On another server, the batch's Jobs would seem to have been deleted.
        if kubectl.destination.server != server {
            let failure = Failure::general(format!(
                "the batch {} is on {server}, and {name} now leads elsewhere",
                batch.name
            ));
            return Err(failure.action("use the kubeconfig that it was begun with"));
        }
        Ok(Source { kubectl, names: self.names(batch) })
    }

    pub fn names(&self, batch: &Batch) -> Names {
        Names::new(&batch.name, &self.id)
    }

    /// Deletes all that the batch has on the cluster, and then the submission's record.
    pub fn release(batch: &Batch, source: &Source) -> Result<()> {
        source.kubectl.delete_jobs(&source.names.store()).and_then(|()| Submission::forget(batch))
    }

    /// Deletes the submission's record, and leaves the cluster as it is.
    pub fn forget(batch: &Batch) -> Result<()> {
        batch.delete(FILE)
    }

    /// Creates what the submission still lacks on the cluster: the store, the project in it, and each task's
    /// Job. Returns early if the batch is stopped.
    pub fn complete(
        &mut self,
        batch: &Batch,
        source: &Source,
        payload: &Payload,
        progress: &dyn Progress,
    ) -> Result<()> {
        let Source { kubectl, names } = source;
        let store = source.names.store();
        let mut manifests =
            Manifests { names, settings: &payload.settings, limits: payload.limits, owner: None };
        let read = |api: &str, plural: &str| {
            kubectl.json::<Value>(
                &["get", "--raw", &format!("{}/{store}", kubectl.path(api, plural))],
                b"",
                "find the store",
            )
        };
        progress.stage("starting the store");
        kubectl.create(&[manifests.store_job()], "start the store")?;
        manifests.owner =
            read("apis/batch/v1", "jobs")?["metadata"]["uid"].as_str().map(Into::into);
        kubectl.create(
            &manifests.shared(Secret::new(json::plain(&self.keys)), &payload.credentials),
            "start the store",
        )?;
        let address = read("api/v1", "services")?["spec"]["clusterIP"]
            .as_str()
            .unwrap_or_default()
            .parse::<IpAddr>();
        let address = SocketAddr::new(address.or_cannot("read the store's address")?, PORT);
        let Some(pod) = wait_for_store(batch, source, progress)? else { return Ok(()) };

        let size = payload.archive.metadata().map_or(0, |status| status.len());
        progress.announce(&format!("sending the project ({})", text::size(size)));
        kubectl.exec(
            (&pod, &["brig", ROLE, "put"]),
            "send the project",
            None,
            |input, mut output| {
                brig_batch_server::send(&payload.archive, input)
                    .and_then(|()| std::io::copy(&mut output, &mut std::io::sink()))
            },
        )?;

        let entries = self.open_entries(batch)?;
        for (index, some) in entries.chunks(TASKS_AT_ONCE).enumerate() {
            if batch.is_stopped() {
                return Ok(());
            }
            progress.stage(&format!(
                "submitting the tasks: {} of {}",
                index * TASKS_AT_ONCE,
                entries.len()
            ));
            let objects = some.iter().flat_map(|Entry { task, .. }| {
                let access = self.keys.access(&task.name);
                let networks = payload.settings.networks.clone();
                let assignment =
                    Assignment { task: task.clone(), store: address, access, networks };
                manifests.task(task, Secret::new(json::plain(&FORMAT.versioned(&assignment))))
            });
            kubectl.create(&Vec::from_iter(objects), "submit the tasks")?;
        }
        self.is_complete = true;
        batch.write(FILE, self)
    }

    /// The submitted tasks that have neither a result nor an error yet.
    pub fn open_entries<'a>(&self, batch: &'a Batch) -> Result<Vec<&'a Entry>> {
        let names = std::collections::HashSet::<_>::from_iter(&self.tasks);
        let mut open = Vec::new();
        for entry in batch.tasks.iter().filter(|entry| names.contains(&entry.task.name)) {
            let record = batch.task_record(&entry.task)?.unwrap_or_default();
            open.extend((record.finished.is_none() && record.error.is_none()).then_some(entry));
        }
        Ok(open)
    }
}

/// Waits until the store is ready, and returns its pod's name. Returns `None` if the batch is stopped first.
fn wait_for_store(
    batch: &Batch,
    source: &Source,
    progress: &dyn Progress,
) -> Result<Option<String>> {
    let mut watch = source.watch()?;
    let began = Instant::now();
    let mut told = None;
    while !batch.is_stopped() {
        let (why, is_over) = match watch.view.status(&source.names.store()) {
            JobStatus::Running { pod, is_ready: true, .. } => return Ok(Some(pod)),
            JobStatus::Waiting(why) | JobStatus::Starting(why) => {
                (why, began.elapsed() > STORE_PATIENCE)
            }
            JobStatus::Running { .. } => (None, began.elapsed() > STORE_PATIENCE),
            JobStatus::Failed(why) => (Some(why), true),
            JobStatus::Absent | JobStatus::Complete => (Some("its Job is gone".into()), true),
        };
        if is_over {
            return Err(why
                .into_iter()
                .fold(Failure::general("the store's pod did not start"), Failure::note));
        } else if began.elapsed() > QUIET && why != told {
            why.iter().for_each(|why| progress.announce(&format!("waiting for the store: {why}")));
            told = why;
        }
        watch.next(Duration::from_millis(200));
    }
    Ok(None)
}
