//! A plan, turned into everything that a supervisor needs to boot it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use brig_base::{Context, Result, ResultExt};
use brig_config::mount::MountMode;
use brig_config::profile::VolumeKind;
use brig_host_files::Snapshot;
use brig_image::Stored;
use brig_plan::Plan;
use brig_protocol::{Boot, INIT, MODULE_INDEX, Mount, MountSource};
use brig_review::Review;
use brig_share::{Patterns, ShareSpec};
use serde::{Deserialize, Serialize};

use crate::accelerator::Accelerator;
use crate::booted::Booted;
use crate::kernel::{self, Kernel};
use crate::network::Network;
use crate::time_zone::TimeZone;
use crate::{environment, host_image, skeleton, terminal, trust};

const MAX_HOSTNAME: usize = 63;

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
    pub network: Option<Network>,
    /// The directory of the host's files that the guest reads, which the supervisor holds.
    pub host_files: Option<PathBuf>,
    pub boot: Boot,
    pub ready_timeout: Duration,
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
        let hostname: String = plan.sandbox.chars().take(MAX_HOSTNAME).collect();
        let network = Network::prepare(context, plan, &directory)?;
        let (mut shares, mounts) = layout(context, plan, kernel)?;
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
            shares.extend(host_image::shares(context, snapshot));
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
            docker: plan.docker.then(|| environment::of_machine(booted)),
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
            mem: plan.limits.mem,
            cpus: plan.limits.cpus,
            shares,
            network,
            boot,
            ready_timeout: context.ready_timeout(&plan.profile.name),
        })
    }
}

fn layout(context: &Context, plan: &Plan, kernel: &Kernel) -> Result<(Vec<ShareSpec>, Vec<Mount>)> {
    let git = plan.git_directory.as_ref();
    let given = || {
        plan.project.iter().chain([&plan.home]).chain(git.map(|git| &git.mount)).chain(&plan.mounts)
    };
    let project = plan.project.as_ref().filter(|_| !plan.hide.is_empty());
    let common = ShareSpec {
        hidden: context
            .dirs
            .concealed(&given().map(|mount| mount.host.as_path()).collect::<Vec<_>>())?,
        hidden_patterns: project
            .map(|project| Patterns { top: project.host.clone(), lines: plan.hide.clone() }),
        frozen_patterns: git
            .map(|git| Patterns { top: git.mount.host.clone(), lines: git.frozen.clone() }),
        ..ShareSpec::default()
    };
    let writable =
        |path: &Path| ShareSpec { path: path.to_owned(), writable: true, ..common.clone() };
    let fixed = |path: &Path| ShareSpec { path: path.to_owned(), is_fixed: true, ..common.clone() };
    let (mut shares, mut mounts) = (Vec::new(), Vec::new());
    let mut share = |spec: ShareSpec| {
        let (name, is_fixed) = (shares.len().to_string(), spec.is_fixed);
        shares.push(ShareSpec { name: name.clone(), ..spec });
        MountSource::Share { name, is_fixed }
    };
    let mut mount = |source: MountSource, target: String| mounts.push(Mount { source, target });
    mount(share(writable(&plan.home.host)), plan.home.guest.clone());
    let review = brig_runtime::review::planned(context, plan);
    if let Some(project) = &plan.project {
        let layer = review.as_ref().map(Review::project_layer);
        mount(share(ShareSpec { layer, ..writable(&project.host) }), project.guest.clone());
    }
    if let Some(git) = git {
        let layer = review.as_ref().map(Review::git_layer);
        mount(share(ShareSpec { layer, ..writable(&git.mount.host) }), git.mount.guest.clone());
    }
    for extra in &plan.mounts {
        mount(
            share(ShareSpec {
                writable: extra.mode == MountMode::ReadWrite,
                ..writable(&extra.host)
            }),
            extra.guest.clone(),
        );
    }
    let mut volumes: Vec<_> = plan.profile.volumes.iter().collect();
    volumes.sort_by_key(|volume| volume.path.matches('/').count());
    for volume in volumes {
        let source = match volume.kind {
            VolumeKind::Hostmount => share(ShareSpec {
                member: Some(volume.path.clone().into()),
                ..writable(&plan.home.host)
            }),
            _ => MountSource::Tmpfs { size: volume.size().into() },
        };
        mount(source, plan.profile.guest_path(&volume.path));
    }
    for agent in &plan.agent_mounts.shares {
        mount(share(fixed(&agent.host)), agent.guest.clone());
    }
    mount(share(fixed(&kernel.modules)), format!("/lib/modules/{}", kernel.version));
    Ok((shares, mounts))
}
