//! A plan, turned into everything that a supervisor needs to boot it.

use std::path::PathBuf;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt};
use brig_host_files::Snapshot;
use brig_image::Stored;
use brig_plan::Plan;
use brig_protocol::{Boot, INIT, MODULE_INDEX};
use brig_share::{HistorySpec, ShareSpec};
use brig_state::record;
use serde::{Deserialize, Serialize};

use crate::accelerator::Accelerator;
use crate::booted::Booted;
use crate::kernel::{self, Kernel};
use crate::network::Network;
use crate::request::Allowed;
use crate::time_zone::TimeZone;
use crate::{environment, host_image, skeleton, terminal, trust};

const MAX_HOSTNAME: usize = 63;
/// The least memory that a guest may have, in MB. Less does not hold the kernel, and was most likely meant as GB.
const MIN_MEMORY: u32 = 64;

/// Everything that a supervisor needs to boot a sandbox. It is the first frame that the supervisor reads.
#[derive(Serialize, Deserialize)]
pub struct Machine {
    /// The directory that holds this runtime's files for the sandbox.
    pub directory: PathBuf,
    pub qemu: PathBuf,
    pub accelerator: Accelerator,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    /// The image's disk file. The `host` image has none.
    pub image: Option<PathBuf>,
    /// The template to restore the guest from, or `None` for a cold boot.
    pub template: Option<PathBuf>,
    /// The guest's memory, in MB.
    pub mem: u32,
    pub cpus: u32,
    pub shares: Vec<ShareSpec>,
    pub history: Option<HistorySpec>,
    /// The guest's network, or `None` for an offline sandbox.
    pub network: Option<Network>,
    /// The copy of the host's `/etc` and `/var` that the guest reads. The supervisor locks it against removal.
    pub host_files: Option<PathBuf>,
    /// The message that tells PID 1 how to build the guest's root.
    pub boot: Boot,
    pub ready_timeout: Duration,
    pub idle: Idle,
    pub allowed: Allowed,
}

/// When the sandbox stops by itself, and the files that tell whether it is in use.
#[derive(Clone, Serialize, Deserialize)]
pub struct Idle {
    /// How long the sandbox may be idle before it stops. With `None` it never stops by itself.
    pub limit: Option<Duration>,
    /// The path of the sandbox's record. It is `None` for a sandbox that has no record, such as a set-up
    /// step's, which counts as idle and stops once `lock` is free.
    pub record: Option<PathBuf>,
    /// The sandbox's lock file. The supervisor takes the lock before it stops an idle sandbox.
    pub lock: PathBuf,
    /// The file on which each command in the sandbox holds a shared lock.
    pub attached: PathBuf,
}

impl Machine {
    /// Builds the machine for `plan`. It also records in `booted` what the guest gets from the host: the CAs,
    /// the packages, the time zone and the terminal's description.
    #[tracing::instrument(name = "machine", level = "debug", skip_all)]
    pub fn describe(
        context: &Context,
        plan: &Plan,
        kernel: &Kernel,
        image: Option<&Stored>,
        qemu: PathBuf,
        booted: &mut Booted,
        directory: PathBuf,
    ) -> Result<Machine> {
        if let mem @ ..MIN_MEMORY = plan.settings.mem {
            return Err(Failure::general(format!("no guest boots in {mem} MB of memory"))
                .action(format!("mem is in MB: for {mem} GB, give {}", mem * 1024)));
        }
        let hostname: String = plan.sandbox.chars().take(MAX_HOSTNAME).collect();
        let network = Network::prepare(context, plan, &directory)?;
        let (mut shares, mounts) = crate::shares::of(context, plan, kernel, &directory)?;
        crate::dependencies::configure_pnpm(plan)?;
        let interface = network.as_ref().map(Network::interface);
        let mut certificates = if network.is_some() {
            trust::certificates(context, &trust::files_of(plan))
        } else {
            Vec::new()
        };
        let proxy = network.iter().flat_map(|network| &network.secret_proxy);
        certificates.extend(proxy.map(|proxy| trust::pem(&proxy.authority.certificate)));
        let mut skeleton = skeleton::common(plan, &hostname, network.is_some());
        if let Some(proxy) = network
            .as_ref()
            .and_then(|own| own.secret_proxy.as_ref())
            .filter(|_| booted.has_java_trust)
        {
            let trusted =
                [&proxy.roots[..], &[proxy.authority.certificate.clone().into()]].concat();
            skeleton.push(skeleton::file(trust::JAVA_STORE, trust::java_store(&trusted)));
        }
        skeleton.extend(skeleton::of_accounts(plan));
        booted.has_host_cas = !certificates.is_empty();
        let snapshot = booted.over_host.then(|| Snapshot::obtain(context)).transpose()?;
        if let Some(snapshot) = &snapshot {
            booted.packages = Some(snapshot.packages.clone());
            shares.extend(host_image::shares(context, plan, snapshot));
            skeleton.extend(host_image::skeleton(plan, snapshot, booted.has_host_cas)?);
        } else {
            skeleton.extend(skeleton::keep_path(&booted.environment));
            skeleton.extend(skeleton::anchors(&certificates));
            skeleton.push(skeleton::link("/usr/local/sbin/modprobe", INIT));
        }
        booted.time_zone = TimeZone::of_host(context);
        skeleton.extend(booted.time_zone.entries());
        if let Some((name, description)) = terminal::description(context) {
            booted.terminal = Some(name);
            skeleton.push(description);
        }
        let initramfs = kernel::initramfs(context, kernel)?;
        skeleton.extend(
            kernel::module_index(&kernel.modules, &initramfs)?
                .map(|index| skeleton::file(MODULE_INDEX, index)),
        );
        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).or_cannot("draw random bytes")?;
        let boot = Boot {
            since_epoch: Duration::ZERO,
            entropy,
            over_host: booted.over_host,
            has_tools: !booted.tools.is_empty(),
            keeps_tmp: plan.keeps_tmp,
            docker: plan.settings.docker.then(|| environment::of_machine(booted)),
            dependencies: crate::dependencies::for_guest(&shares, &mounts),
            has_image: image.is_some(),
            skeleton,
            mounts,
            interface,
            certificates,
            hostname,
        };
        Ok(Machine {
            directory,
            qemu,
            accelerator: booted.accelerator,
            kernel: kernel::loadable_image(context, kernel)?,
            initramfs,
            host_files: snapshot.map(|snapshot| snapshot.directory),
            image: image.map(|image| image.disk.clone()),
            template: None,
            mem: plan.settings.mem,
            cpus: plan.settings.cpus,
            shares,
            history: crate::shares::history(context, plan)?,
            network,
            boot,
            allowed: Allowed::of(plan),
            ready_timeout: context.ready_timeout(&plan.profile.name),
            idle: Idle {
                limit: plan.settings.idle_stop.0,
                record: (!plan.ends_with_lock).then(|| record::path(context, &plan.sandbox)),
                lock: record::lock_path(context, &plan.sandbox),
                attached: record::attached_path(context, &plan.sandbox),
            },
        })
    }
}
