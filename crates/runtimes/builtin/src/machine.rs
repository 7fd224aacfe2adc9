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
/// In MB. Less does not hold the kernel, and is most likely meant as GB.
const MIN_MEMORY: u32 = 64;

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub directory: PathBuf,
    pub qemu: PathBuf,
    pub accelerator: Accelerator,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub image: Option<PathBuf>,
    /// Absent for a cold boot.
    pub template: Option<PathBuf>,
    pub mem: u32,
    pub cpus: u32,
    pub shares: Vec<ShareSpec>,
    pub history: Option<HistorySpec>,
    pub network: Option<Network>,
    /// The directory of the host's files that the guest reads, which the supervisor holds.
    pub host_files: Option<PathBuf>,
    pub boot: Boot,
    pub ready_timeout: Duration,
    pub idle: Idle,
    pub allowed: Allowed,
}

/// When the sandbox stops by itself, and the files that tell whether it is in use.
#[derive(Clone, Serialize, Deserialize)]
pub struct Idle {
    pub limit: Option<Duration>,
    /// Absent for a sandbox that is of no use once its lock is free.
    pub record: Option<PathBuf>,
    pub lock: PathBuf,
    pub attached: PathBuf,
}

impl Machine {
    /// Notes in `booted` what the guest is given of the host.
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
        let mut certificates =
            if network.is_some() { trust::certificates(context) } else { Vec::new() };
        let proxy = network.iter().flat_map(|network| &network.secret_proxy);
        certificates.extend(proxy.map(|proxy| trust::pem(&proxy.authority.certificate)));
        let mut skeleton = skeleton::common(plan, &hostname, network.is_some());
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
