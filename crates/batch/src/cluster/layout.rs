//! What the client and the pods agree on: paths, variables, and the files that a pod is given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use brig_base::secret::Secret;
use brig_batch_server::Access;
use brig_config::batch::Task;
use brig_state::record::Record;
use serde::{Deserialize, Serialize};

/// The keys and values of a Kubernetes Secret.
pub type SecretData = BTreeMap<String, Secret>;

/// brig's first argument in a pod.
pub const ROLE: &str = "__pod";
/// The port on which the store listens.
pub const PORT: u16 = 7443;
/// The variable that holds the address of the pod's node.
pub const NODE_ADDRESS: &str = "NODE_ADDRESS";
/// Where the store's pod mounts the volume that holds the project and the results.
pub const VOLUME: &str = "/store";
/// Where the store's pod mounts the Secret with its keys.
pub const KEYS: &str = "/run/brig/keys";
/// Where a task's pod mounts its scratch disk.
pub const SCRATCH: &str = "/scratch";
/// Where a task's pod mounts a volume in memory, which holds its secret store.
pub const MEMORY: &str = "/run/brig/data";
/// Where a task's pod mounts the Secret with its [`Assignment`].
pub const ASSIGNMENT: &str = "/run/brig/assignment";
/// Where a task's pod mounts the Secret with the credentials that all tasks share.
pub const CREDENTIALS: &str = "/run/brig/credentials";
/// Where a task's pod mounts the pull secret, if there is one.
pub const REGISTRY: &str = "/run/brig/registry";
/// The one key of the Secrets at [`KEYS`] and [`ASSIGNMENT`].
pub const FILE: &str = "data.json";
/// What the client answers once a result is on its disk, so that the store can free the room.
pub const KEPT: &[u8] = b"kept";
/// Where a task's pod unpacks the project's archive.
pub const UNPACKED: &str = "/scratch/batch";

/// What one task's pod is told: its task, and how to reach the store.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    pub task: Task,
    /// The store's address in the cluster.
    pub store: SocketAddr,
    /// What lets this task fetch the project from the store and deliver its result.
    pub access: Access,
    /// The cluster's networks, which the guest must not reach.
    pub networks: Vec<String>,
}

/// The environment variables of a task's container.
pub fn variables(has_kvm: bool) -> [(&'static str, String); 10] {
    [
        ("HOME", format!("{SCRATCH}/home")),
        ("XDG_DATA_HOME", MEMORY.into()),
        ("DOCKER_CONFIG", REGISTRY.into()),
        ("SSL_CERT_FILE", format!("{UNPACKED}/{CERTIFICATES}")),
        ("BRIG_PROFILE_DIR", format!("{UNPACKED}/{PROFILES}")),
        ("BRIG_POLICY_DIR", format!("{UNPACKED}/{POLICIES}")),
        ("BRIG_SECRET_STORE", "file".into()),
        // The pod need not verify the image, since it is named by the digest that the client verified.
        ("BRIG_VERIFY", "off".into()),
        // A template saves time only from the second boot on, and a pod boots once.
        ("BRIG_COLD_BOOT", "1".into()),
        ("BRIG_ACCEL", if has_kvm { "kvm" } else { "tcg" }.into()),
    ]
}

/// The entry of the project's archive that holds the [`Description`]. The constants below name its other entries.
pub const DESCRIPTION: &str = "batch.json";
pub const PROFILES: &str = "profiles";
pub const POLICIES: &str = "policies";
pub const HOME: &str = "home";
pub const CERTIFICATES: &str = "ca.pem";
pub const WORK: &str = "work";

/// What every pod needs to know of the batch to make its task's session.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    /// The batch's name.
    pub name: String,
    /// The name of the project's directory in [`WORK`].
    pub directory: PathBuf,
    /// The patterns of the paths that are hidden from the guest.
    pub hide: Vec<String>,
    /// The names of the policies in [`POLICIES`].
    pub policies: Vec<String>,
    /// What the tasks may and may not reach where no policy decides, the oldest first.
    pub answers: Vec<brig_egress::Answer>,
    /// The record from which the task's record is made.
    pub record: Record,
}
