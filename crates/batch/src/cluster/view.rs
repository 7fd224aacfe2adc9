//! Where each Job stands, from what the API server has said of it, its pods and their warnings.

use std::collections::{BTreeMap, HashMap};

use brig_base::text;
use jiff::Timestamp;
use serde::Deserialize;

/// The kinds of object that brig watches. `Warnings` are the events of type `Warning`.
#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Jobs,
    Pods,
    Warnings,
}

/// The parts that are read of a Job, a pod or an event.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: Metadata,
    status: Status,
    involved_object: Involved,
    reason: String,
    message: String,
}

/// The parts that are read of the `metadata` of an object or of a list.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    pub resource_version: String,
    /// The token for the next page of a list. It is empty on the last page.
    #[serde(rename = "continue")]
    pub next_page: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Involved {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    message: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    /// The container's state, under the key `waiting`, `running` or `terminated`.
    state: HashMap<String, ContainerState>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerState {
    reason: String,
    message: String,
    started_at: Option<Timestamp>,
}

/// Where a Job stands, judged from the Job and its pods.
#[derive(Debug, PartialEq)]
pub enum JobStatus {
    Absent,
    /// The Job has no pod on a node, for this reason if one is known.
    Waiting(Option<String>),
    /// The Job's pod is on a node but does not run yet, for this reason if one is known.
    Starting(Option<String>),
    Running {
        pod: String,
        since: Option<Timestamp>,
        is_ready: bool,
    },
    Complete,
    /// The Job has failed, for this reason.
    Failed(String),
}

/// What is known of a submission's Jobs, pods and warnings, each kept under its Job's name.
#[derive(Default)]
pub struct View {
    jobs: HashMap<String, Object>,
    pods: HashMap<String, BTreeMap<String, Object>>,
    warnings: HashMap<String, String>,
}

impl Object {
    /// The name of the Job that this object is, or is about. A pod's name is its Job's name and a suffix, and
    /// the store's volume has the same name as its Job.
    pub fn job(&self, resource: Resource) -> &str {
        let (name, is_pod) = match resource {
            Resource::Warnings => (&self.involved_object.name, self.involved_object.kind == "Pod"),
            _ => (&self.metadata.name, resource == Resource::Pods),
        };
        name.rsplit_once('-').filter(|_| is_pod).map_or(name, |(job, _)| job)
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&str> {
        let found =
            self.status.conditions.iter().find(|one| one.r#type == kind && one.status == status);
        found.map(|one| &*one.message)
    }

    fn container(&self, state: &str) -> Option<&ContainerState> {
        self.status.container_statuses.first()?.state.get(state)
    }

    fn why_ended(&self) -> Option<String> {
        let container = self
            .container("terminated")
            .into_iter()
            .flat_map(|ended| [&ended.message, &ended.reason]);
        [&self.status.message].into_iter().chain(container).find_map(|message| shown(message))
    }
}

/// Makes a message safe to show, as one line of limited length, since a pod chooses some of its text. Returns
/// `None` if it is empty.
fn shown(message: &str) -> Option<String> {
    let line = text::printable(message).split_whitespace().collect::<Vec<_>>().join(" ");
    (!line.is_empty()).then(|| format!("{line:.600}"))
}

impl View {
    pub fn clear(&mut self, resource: Resource) {
        match resource {
            Resource::Jobs => self.jobs.clear(),
            Resource::Pods => self.pods.clear(),
            Resource::Warnings => self.warnings.clear(),
        }
    }

    /// Records that `object` was added or changed or, if `exists` is false, deleted.
    pub fn apply(&mut self, resource: Resource, object: Object, exists: bool) {
        let job = object.job(resource).to_owned();
        let name = object.metadata.name.clone();
        match (resource, exists) {
            (Resource::Jobs, true) => drop(self.jobs.insert(job, object)),
            (Resource::Jobs, false) => drop(self.jobs.remove(&job)),
            (Resource::Pods, true) => drop(self.pods.entry(job).or_default().insert(name, object)),
            (Resource::Pods, false) => drop(self.pods.entry(job).or_default().remove(&name)),
            // A failure to schedule is skipped, since the pod's own condition reports it for just as long as it holds.
            (Resource::Warnings, true) if object.reason != "FailedScheduling" => {
                drop(self.warnings.insert(job, object.message))
            }
            (Resource::Warnings, _) => {}
        }
    }

    /// Where the Job of this name stands.
    pub fn status(&self, name: &str) -> JobStatus {
        let Some(job) = self.jobs.get(name) else { return JobStatus::Absent };
        let pods = || self.pods.get(name).into_iter().flat_map(BTreeMap::values);
        let failed = pods()
            .filter(|pod| pod.status.phase == "Failed")
            .max_by_key(|pod| pod.metadata.creation_timestamp);
        let why_failed = failed.and_then(Object::why_ended);
        if job.condition("Complete", "True").is_some() {
            return JobStatus::Complete;
        } else if let Some(message) = job.condition("Failed", "True") {
            return JobStatus::Failed(
                why_failed.or(shown(message)).unwrap_or("its Job failed".into()),
            );
        }
        let warning = || shown(self.warnings.get(name)?);
        let Some(pod) = pods()
            .find(|pod| pod.status.phase != "Failed" && pod.metadata.deletion_timestamp.is_none())
        else {
            return JobStatus::Waiting(
                why_failed
                    .map(|why| format!("a pod failed, and is replaced: {why}"))
                    .or_else(warning),
            );
        };
        if let Some(message) = pod.condition("PodScheduled", "False") {
            // Only the first sentence is kept, since the scheduler goes on to say that it found no pod to evict.
            let cause = message.split_inclusive(". ").next().unwrap_or(message);
            // A warning may add the cause, such as why the pod's volume cannot be made.
            let more = warning().unwrap_or_default();
            return JobStatus::Waiting(shown(&format!("it cannot be scheduled: {cause} {more}")));
        } else if pod.status.phase == "Pending" {
            let waiting = pod.container("waiting").filter(|state| !state.message.is_empty());
            let why =
                waiting.and_then(|state| shown(&format!("{}: {}", state.reason, state.message)));
            return JobStatus::Starting(why.or_else(warning));
        }
        JobStatus::Running {
            pod: pod.metadata.name.clone(),
            since: pod
                .container("running")
                .or(pod.container("terminated"))
                .and_then(|state| state.started_at),
            is_ready: pod.condition("Ready", "True").is_some(),
        }
    }
}
