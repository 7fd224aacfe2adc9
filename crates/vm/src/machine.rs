//! A plan, turned into everything that a supervisor needs to boot it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use brig_image::Stored;
use brig_plan::profile::VolumeKind;
use brig_plan::{Attempt, Context, Plan, Result};
use brig_protocol::{Boot, Mount, MountSource};
use brig_share::ShareSpec;
use serde::{Deserialize, Serialize};

use crate::accelerator::Accelerator;
use crate::kernel::{self, Kernel};
use crate::network::Network;
use crate::{host_image, skeleton, trust};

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
    pub boot: Boot,
    pub ready_timeout: Duration,
}

impl Machine {
    pub fn describe(
        context: &Context,
        plan: &Plan,
        kernel: &Kernel,
        image: Option<&Stored>,
        qemu: PathBuf,
        accelerator: Accelerator,
        directory: PathBuf,
    ) -> Result<Machine> {
        let hostname: String = plan.sandbox.chars().take(MAX_HOSTNAME).collect();
        let network = Network::prepare(context, plan, &directory)?;
        let (mut shares, mounts) = layout(context, plan, kernel)?;
        let interface = network.as_ref().map(Network::interface);
        let certificates =
            if network.is_some() { trust::certificates(context) } else { Vec::new() };
        let mut skeleton = skeleton::common(plan, &hostname, network.is_some());
        let foreign = image.filter(|image| !image.over_host);
        if let Some(image) = foreign {
            skeleton.extend(skeleton::keep_path(&image.environment));
            skeleton.extend(skeleton::anchors(&certificates));
        } else {
            shares.push(host_image::usr_share(context));
            skeleton.extend(host_image::skeleton(plan)?);
        }
        let mut entropy = [0; 32];
        getrandom::fill(&mut entropy).or_cannot("draw random bytes")?;
        let boot = Boot {
            since_epoch: Duration::ZERO,
            entropy,
            usr_share: foreign.is_none().then(|| host_image::USR_SHARE.into()),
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
            accelerator,
            kernel: kernel.image.clone(),
            initramfs: kernel::initramfs(context, kernel)?,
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
    let writable: Vec<_> =
        plan.project.iter().chain([&plan.home]).map(|m| m.host.as_path()).collect();
    let hidden = context.dirs.concealed(&writable)?;
    let (mut shares, mut mounts) = (Vec::new(), Vec::new());
    let mut share = |path: &Path, member: Option<&str>, writable: bool| {
        let name = shares.len().to_string();
        let (path, member, hidden) = (path.to_owned(), member.map(PathBuf::from), hidden.clone());
        let is_fixed = !writable;
        shares.push(ShareSpec { name: name.clone(), path, member, writable, is_fixed, hidden });
        MountSource::Share { name, is_fixed }
    };
    let mut mount = |source: MountSource, target: String| mounts.push(Mount { source, target });
    mount(share(&plan.home.host, None, true), plan.home.guest.clone());
    if let Some(project) = &plan.project {
        mount(share(&project.host, None, true), project.guest.clone());
    }
    let mut volumes: Vec<_> = plan.profile.volumes.iter().collect();
    volumes.sort_by_key(|volume| volume.path.matches('/').count());
    for volume in volumes {
        let source = match volume.kind {
            VolumeKind::Hostmount => share(&plan.home.host, Some(&volume.path), true),
            _ => MountSource::Tmpfs { size: volume.size().into() },
        };
        mount(source, plan.profile.guest_path(&volume.path));
    }
    for agent in &plan.agent_mounts.shares {
        mount(share(&agent.host, None, false), agent.guest.clone());
    }
    mount(share(&kernel.modules, None, false), format!("/lib/modules/{}", kernel.version));
    Ok((shares, mounts))
}
