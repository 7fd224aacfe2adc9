//! The `BRIG_KUBE_*` variables.

use std::time::Duration;

use brig_base::{Context, Failure, Result};
use brig_config::duration;
use brig_egress::address::network;

/// The private ranges, where clusters have their nodes, pods and services.
const DEFAULT_NETWORKS: &str = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7";

/// How a batch runs on a cluster, as the `BRIG_KUBE_*` variables say.
pub struct Settings {
    /// The image of the pods, which holds brig. It is not the guest's image.
    pub image: String,
    /// The resource that gives a pod `/dev/kvm`. `None` under emulation.
    pub kvm_resource: Option<String>,
    /// A group that the pods join so that they may open `/dev/kvm`.
    pub kvm_group: Option<u32>,
    /// The size of the store's volume.
    pub storage: String,
    /// The most that a task's pod may write to its scratch disk.
    pub disk: String,
    /// The storage class of the store's volume.
    pub storage_class: Option<String>,
    /// The name of the Secret with which images are pulled.
    pub pull_secret: Option<String>,
    /// How long the cluster keeps the batch.
    pub keep: Duration,
    /// `keep` as the user wrote it, for messages.
    pub keep_text: String,
    /// The cluster's networks, which no guest may reach.
    pub networks: Vec<String>,
}

impl Settings {
    pub fn read(context: &Context) -> Result<Settings> {
        let var = |key: &str| {
            context.var(&format!("BRIG_KUBE_{key}")).map(|value| value.trim().to_owned())
        };
        let invalid = |key: &str, cause: String| {
            Failure::general(format!("BRIG_KUBE_{key}: {cause}")).action("correct it, or unset it")
        };
        let image = var("IMAGE").ok_or_else(|| {
            Failure::general("BRIG_KUBE_IMAGE is not set, so the pods have no image")
                .action("build one with `make image`, push it to a registry that the cluster reaches, and name it there")
        })?;
        let is_emulated =
            context.var("BRIG_ACCEL").is_some_and(|value| value.trim().eq_ignore_ascii_case("tcg"));
        let group = |text: String| {
            text.parse()
                .map_err(|_| invalid("KVM_GROUP", format!("{text:?} is not a group's number")))
        };
        let networks = var("NETWORKS").unwrap_or(DEFAULT_NETWORKS.into());
        let networks = networks.split([' ', ',']).filter(|word| !word.is_empty()).map(|word| {
            network(word)
                .map(|_| word.into())
                .ok_or_else(|| invalid("NETWORKS", format!("{word:?} is not an address or a CIDR")))
        });
        let keep_text = var("KEEP").unwrap_or("7d".into());
        Ok(Settings {
            image,
            kvm_resource: (!is_emulated)
                .then(|| var("KVM_RESOURCE").unwrap_or("devices.kubevirt.io/kvm".into())),
            kvm_group: var("KVM_GROUP").map(group).transpose()?,
            storage: var("STORAGE").unwrap_or("10Gi".into()),
            disk: var("DISK").unwrap_or("30Gi".into()),
            storage_class: var("STORAGE_CLASS"),
            pull_secret: var("PULL_SECRET"),
            keep: duration::parse(&keep_text).map_err(|cause| invalid("KEEP", cause))?,
            keep_text,
            networks: networks.collect::<Result<_>>()?,
        })
    }
}
