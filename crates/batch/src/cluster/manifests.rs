//! A batch as Kubernetes objects.
//!
//! The store's Job owns all the others, and has a deadline. So the Secrets go at that time, whatever
//! has become of this machine.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brig_base::digest::Digest;
use brig_base::secret::Secret;
use brig_config::batch::Task;
use brig_plan::plan::Limits;
use serde_json::{Value, json};

use super::layout::{
    self, ASSIGNMENT, CREDENTIALS, FILE, KEYS, MEMORY, NODE_ADDRESS, PORT, REGISTRY, ROLE, SCRATCH,
    SecretData, VOLUME,
};
use super::settings::Settings;
use crate::local::OVERHEAD;

/// The label that holds the submission's id, on each of its objects.
pub const LABEL: &str = "brig.sh/batch-id";
const COMPONENT: &str = "app.kubernetes.io/component";
const USER: u32 = 10001;
/// How many times a pod that failed, or was deleted, is replaced. An evicted pod is always replaced.
const RETRIES: u32 = 3;
/// The time that a pod gets beyond its commands' timeouts, to pull images, run the set-up and wait for the store.
const SLACK_SECONDS: u64 = 2 * 3600;

/// The names of one submission's objects.
#[derive(Clone)]
pub struct Names {
    /// The submission's random id.
    pub id: String,
    /// What the name of each object begins with.
    pub prefix: String,
}

impl Names {
    pub fn new(batch: &str, id: &str) -> Names {
        Names { id: id.into(), prefix: format!("brig-{:.14}-{id}", in_dns(batch)) }
    }

    /// The name of the store's Job, and also of its volume, its Service and the Secret with its keys.
    pub fn store(&self) -> String {
        format!("{}-store", self.prefix)
    }

    /// The label selector that matches the tasks' objects, and not the store's.
    pub fn tasks_selector(&self) -> String {
        format!("{LABEL}={},{COMPONENT}=task", self.id)
    }

    fn credentials(&self) -> String {
        format!("{}-credentials", self.prefix)
    }

    /// The name of a task's Job and Secret. It is short enough that a pod's name holds it whole.
    pub fn task(&self, task: &str) -> String {
        format!("{}-{:.18}-{:.8}", self.prefix, in_dns(task), Digest::of(task).hex())
    }
}

fn in_dns(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

/// Builds the Kubernetes objects of one submission.
pub struct Manifests<'a> {
    pub names: &'a Names,
    pub settings: &'a Settings,
    /// The memory and the processors of each task's guest.
    pub limits: Limits,
    /// The uid of the store's Job, once it has one.
    pub owner: Option<String>,
}

impl Manifests<'_> {
    fn labels(&self, component: &str) -> Value {
        json!({"app.kubernetes.io/name": "brig", COMPONENT: component, LABEL: self.names.id})
    }

    fn object(
        &self,
        (api, kind): (&str, &str),
        name: &str,
        component: &str,
        (key, body): (&str, Value),
    ) -> Value {
        let mut metadata = json!({"name": name, "labels": self.labels(component)});
        if let Some(uid) = &self.owner {
            metadata["ownerReferences"] = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": self.names.store(), "uid": uid}]);
        }
        json!({"apiVersion": api, "kind": kind, "metadata": metadata, key: body})
    }

    fn secret(&self, name: &str, component: &str, data: &SecretData) -> Value {
        let data = Value::from_iter(
            data.iter().map(|(key, value)| (key, STANDARD.encode(value.expose()))),
        );
        let mut secret = self.object(("v1", "Secret"), name, component, ("data", data));
        // The kubelets keep no watch on a Secret that is immutable.
        secret["immutable"] = true.into();
        secret
    }

    /// A pod template that meets the "restricted" Pod Security Standard. Each of `volumes` is a mount path
    /// and the volume's source.
    fn pod(&self, component: &str, volumes: &[(&str, Value)], resources: Value) -> Value {
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let mounts = volumes.iter().map(|(path, _)| json!({"name": name(path), "mountPath": path}));
        let sources = volumes.iter().map(|(path, source)| {
            let mut volume = source.clone();
            volume["name"] = name(path).into();
            volume
        });
        json!({
            "metadata": {"labels": self.labels(component)},
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                // This selects the node's resolver, which knows none of the cluster's names.
                "dnsPolicy": "Default",
                // This keeps brig from being PID 1, which ignores SIGTERM and must reap orphans.
                "shareProcessNamespace": true,
                "imagePullSecrets": Value::from_iter(self.settings.pull_secret.iter().map(|name| json!({"name": name}))),
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": USER,
                    "runAsGroup": USER,
                    "fsGroup": USER,
                    "supplementalGroups": Value::from_iter(self.settings.kvm_group),
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [{
                    "name": component,
                    "image": self.settings.image,
                    "command": ["brig", ROLE, component],
                    "resources": resources,
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "readOnlyRootFilesystem": true,
                        "capabilities": {"drop": ["ALL"]},
                    },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "volumeMounts": Value::from_iter(mounts),
                }],
                "volumes": Value::from_iter(sources),
            },
        })
    }

    /// The Job that runs the store. It owns all other objects, and its deadline deletes them.
    pub fn store_job(&self) -> Value {
        let name = self.names.store();
        let volumes = [
            (VOLUME, json!({"persistentVolumeClaim": {"claimName": name}})),
            (KEYS, secret_volume(&name)),
        ];
        let resources = json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}});
        let mut pod = self.pod("store", &volumes, resources);
        pod["spec"]["containers"][0]["readinessProbe"] =
            json!({"tcpSocket": {"port": PORT}, "periodSeconds": 2});
        let spec = json!({
            "activeDeadlineSeconds": self.settings.keep.as_secs().max(1),
            "ttlSecondsAfterFinished": 0,
            "backoffLimit": 100_000,
            "podReplacementPolicy": "Failed",
            "template": pod,
        });
        self.object(("batch/v1", "Job"), &name, "store", ("spec", spec))
    }

    /// The store's other objects, and the Secret that all tasks read.
    pub fn shared(&self, keys: Secret, credentials: &SecretData) -> Vec<Value> {
        let name = self.names.store();
        let mut claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": self.settings.storage}}});
        if let Some(class) = &self.settings.storage_class {
            claim["storageClassName"] = class.clone().into();
        }
        let service = json!({"selector": self.labels("store"), "ports": [{"port": PORT}]});
        vec![
            self.object(("v1", "PersistentVolumeClaim"), &name, "store", ("spec", claim)),
            self.object(("v1", "Service"), &name, "store", ("spec", service)),
            self.secret(&name, "store", &[(FILE.into(), keys)].into()),
            self.secret(&self.names.credentials(), "task", credentials),
        ]
    }

    /// A task's two objects: the Secret that holds its `assignment`, and its Job.
    pub fn task(&self, task: &Task, assignment: Secret) -> [Value; 2] {
        let name = self.names.task(&task.name);
        let Limits { mem, cpus } = self.limits;
        let memory = |more: u32| format!("{}Mi", u64::from(mem) + u64::from(more));
        let mut resources = json!({
            "requests": {"cpu": cpus.to_string(), "memory": memory(OVERHEAD)},
            // The limits are above the guest's size, since the file server and the gateway work beside it.
            "limits": {"cpu": (u64::from(cpus) + 1).to_string(), "memory": memory(3 * OVERHEAD)},
        });
        if let Some(resource) = &self.settings.kvm_resource {
            resources["limits"][resource] = "1".into();
        }
        let mut volumes = vec![
            // With no limit, a guest could have the node evict its neighbours.
            (SCRATCH, json!({"emptyDir": {"sizeLimit": self.settings.disk}})),
            ("/tmp", json!({"emptyDir": {}})),
            (MEMORY, json!({"emptyDir": {"medium": "Memory"}})),
            (ASSIGNMENT, secret_volume(&name)),
            (CREDENTIALS, secret_volume(&self.names.credentials())),
        ];
        if let Some(name) = &self.settings.pull_secret {
            let mut volume = secret_volume(name);
            volume["secret"]["items"] =
                json!([{"key": ".dockerconfigjson", "path": "config.json"}]);
            volumes.push((REGISTRY, volume));
        }
        let mut pod = self.pod("task", &volumes, resources);
        let variables = layout::variables(self.settings.kvm_resource.is_some());
        let variables =
            variables.into_iter().map(|(name, value)| json!({"name": name, "value": value}));
        let node = json!({"name": NODE_ADDRESS, "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}});
        pod["spec"]["containers"][0]["env"] = variables.chain([node]).collect();
        let deadline = task.timeout_seconds.saturating_mul(2).saturating_add(SLACK_SECONDS);
        pod["spec"]["activeDeadlineSeconds"] = deadline.min(i32::MAX as u64).into();
        let spec = json!({
            "backoffLimit": RETRIES,
            "podFailurePolicy": {"rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                // These are brig's exit codes for failures that another try would not mend.
                {"action": "FailJob", "onExitCodes": {"operator": "In", "values": Vec::from_iter(2..=8)}},
            ]},
            "template": pod,
        });
        let secret = self.secret(&name, "task", &[(FILE.into(), assignment)].into());
        [secret, self.object(("batch/v1", "Job"), &name, "task", ("spec", spec))]
    }
}

fn secret_volume(name: &str) -> Value {
    json!({"secret": {"secretName": name, "defaultMode": 0o440}})
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_task_has_a_name_of_its_own_that_fits_in_a_pods(batch in "[-a._1]{1,48}", task in "[-a._1]{1,52}") {
            let names = super::Names::new(&batch, "0123abcd");
            let [one, other] = [task.clone(), task + "."].map(|task| names.task(&task));
            prop_assert!(one != other && other.len() <= 57 && other.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
        }
    }
}
