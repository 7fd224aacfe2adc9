//! What the client and the pods agree on: paths, variables, and the files that a pod is given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use brig_base::secret::Secret;
use brig_batch_server::Access;
use brig_config::batch::Task;
use brig_state::record::Record;
use serde::{Deserialize, Serialize};

pub type SecretData = BTreeMap<String, Secret>;

/// brig's first argument in a pod.
pub const ROLE: &str = "__pod";
pub const PORT: u16 = 7443;
pub const NODE_ADDRESS: &str = "NODE_ADDRESS";
/// Where the volumes are mounted.
pub const VOLUME: &str = "/store";
pub const KEYS: &str = "/run/brig/keys";
pub const SCRATCH: &str = "/scratch";
pub const MEMORY: &str = "/run/brig/data";
pub const ASSIGNMENT: &str = "/run/brig/assignment";
pub const CREDENTIALS: &str = "/run/brig/credentials";
pub const REGISTRY: &str = "/run/brig/registry";
/// The one key of the Secrets at [`KEYS`] and [`ASSIGNMENT`].
pub const FILE: &str = "data.json";
/// The client's answer to a result that is on its disk.
pub const KEPT: &[u8] = b"kept";
pub const UNPACKED: &str = "/scratch/batch";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    pub task: Task,
    pub store: SocketAddr,
    pub access: Access,
    /// The cluster's, which the guest must not reach.
    pub networks: Vec<String>,
}

/// Those of a task's container.
pub fn variables(has_kvm: bool) -> [(&'static str, String); 10] {
    [
        ("HOME", format!("{SCRATCH}/home")),
        ("XDG_DATA_HOME", MEMORY.into()),
        ("DOCKER_CONFIG", REGISTRY.into()),
        ("SSL_CERT_FILE", format!("{UNPACKED}/{CERTIFICATES}")),
        ("BRIG_PROFILE_DIR", format!("{UNPACKED}/{PROFILES}")),
        ("BRIG_POLICY_DIR", format!("{UNPACKED}/{POLICIES}")),
        ("BRIG_SECRET_STORE", "file".into()),
        // The image is named by the digest that the client verified.
        ("BRIG_VERIFY", "off".into()),
        // A template pays from the second boot on.
        ("BRIG_COLD_BOOT", "1".into()),
        ("BRIG_ACCEL", if has_kvm { "kvm" } else { "tcg" }.into()),
    ]
}

/// The entries of the project's archive.
pub const DESCRIPTION: &str = "batch.json";
pub const PROFILES: &str = "profiles";
pub const POLICIES: &str = "policies";
pub const HOME: &str = "home";
pub const CERTIFICATES: &str = "ca.pem";
pub const WORK: &str = "work";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub name: String,
    /// The project's name in [`WORK`].
    pub directory: PathBuf,
    pub hide: Vec<String>,
    /// Those in [`POLICIES`].
    pub policies: Vec<String>,
    pub record: Record,
}
