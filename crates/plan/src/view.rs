//! What the guest sees beyond its project and home, and what it does not see of them.

use std::path::{Path, PathBuf};

use brig_base::paths::utf8;
use brig_base::{Context, Failure, Result};
use brig_config::mount::{MountMode, split};
use brig_config::settings::{self, Layer, Values};

use crate::directory::real_path;
use crate::mount::{Mount, is_mountable};
use crate::{Plan, layout, patterns};

/// The flags' settings, with each path as text that means the same from any directory.
pub(crate) fn anchor_flags(
    context: &Context,
    flags: &Layer,
    project: Option<&Mount>,
) -> Result<Layer> {
    let top = project.map(|project| project.host.as_path());
    let lines = |flag: &str, typed: &Option<Vec<String>>| {
        typed.as_ref().map(|typed| patterns::of_flag(context, flag, top, typed)).transpose()
    };
    let mounts = |texts: &Vec<String>| {
        texts.iter().map(|text| Ok(written(&mount(context, text)?))).collect::<Result<_>>()
    };
    let forgets_protect = flags.protect.as_ref().is_some_and(|typed| *typed == [settings::DEFAULT]);
    Ok(Layer {
        guest_dirs: flags
            .guest_dirs
            .as_ref()
            .map(|typed| layout::guest_dirs(typed, project))
            .transpose()?,
        hide: lines("--hide", &flags.hide)?,
        protect: if forgets_protect {
            flags.protect.clone()
        } else {
            lines("--protect", &flags.protect)?
        },
        live_dirs: lines("--live-dir", &flags.live_dirs)?,
        mounts: flags.mounts.as_ref().map(mounts).transpose()?,
        ..flags.clone()
    })
}

/// Brings the merged lists of the project's files into the form that the runtime gets.
pub(crate) fn anchor_lists(values: &mut Values, project: Option<&Path>) -> Result<()> {
    if settings::protects_nothing(&values.protect) {
        values.protect = vec![settings::NONE.into()];
    }
    patterns::anchor("--hide", project, &mut values.hide)?;
    patterns::anchor("--protect", project, &mut values.protect)?;
    patterns::anchor("--live-dir", project, &mut values.live_dirs)?;
    values.guest_dirs = layout::guest_dirs(&values.guest_dirs, None)?;
    values.guest_dirs.retain(|_| project.is_some());
    Ok(())
}

/// Resolves the values of `--mount`. One whose host path has gone is a failure, which refuses a run but not
/// `brig plan`.
pub(crate) fn mounts(context: &Context, texts: &[String]) -> Result<Vec<Mount>> {
    let mut mounts: Vec<_> =
        texts.iter().map(|text| mount(context, text)).collect::<Result<_>>()?;
    mounts.sort_by(|one, other| one.guest.cmp(&other.guest));
    mounts.dedup();
    let writable = mounts.iter().filter(|mount| mount.mode == MountMode::ReadWrite);
    writable.for_each(|mount| context.mark_shared(&mount.host));
    Ok(mounts)
}

fn mount(context: &Context, text: &str) -> Result<Mount> {
    let (host, guest, mode) = split(text);
    let real = real_path(context, &context.expand_home(host), "mount")?;
    if host.is_empty() || !real.is_dir() && !real.is_file() {
        let failure =
            Failure::general(format!("the mount {host:?} is not an existing directory or file"));
        return Err(failure.action(
            "write HOST[:/GUEST][:ro]; `--mount none` drops those that the sandbox remembers",
        ));
    }
    let guest: PathBuf = guest
        .map_or_else(|| Path::new("/work").join(real.file_name().unwrap_or_default()), Into::into)
        .components()
        .collect();
    if !is_mountable(&guest) {
        return Err(Failure::general(format!("nothing can be mounted at {}", guest.display()))
            .action("name a place such as /mnt/data"));
    }
    Ok(Mount { guest: utf8(&guest)?.into(), host: real, mode })
}

/// A mount as text that means the same from any directory.
pub(crate) fn written(mount: &Mount) -> String {
    format!(
        "{}:{}:{}",
        mount.host.display(),
        mount.guest,
        if mount.mode == MountMode::ReadOnly { "ro" } else { "rw" }
    )
}

pub(crate) fn refusal(context: &Context, plan: &Plan) -> Option<Failure> {
    let nested = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
    for (at, mount) in plan.mounts.iter().enumerate() {
        let mut others = plan.mounts[..at]
            .iter()
            .chain(&plan.project)
            .chain(plan.git_directory.iter().map(|git| &git.mount));
        let covered =
            Some(&plan.home).filter(|home| Path::new(&home.guest).starts_with(&mount.guest));
        if let Some(other) =
            others.find(|other| nested(other.guest.as_ref(), mount.guest.as_ref())).or(covered)
        {
            let text = format!(
                "{} cannot be mounted at {}: {} is at {}",
                mount.host.display(),
                mount.guest,
                other.host.display(),
                other.guest
            );
            return Some(
                Failure::general(text).action("name another place, as in --mount HOST:/mnt/name"),
            );
        }
    }
    // brig's own homes are hidden from a project that holds them.
    let home = Some(&plan.home).filter(|home| !home.host.starts_with(context.dirs.homes()));
    let reviewed = plan
        .project
        .iter()
        .chain(plan.git_directory.iter().map(|git| &git.mount))
        .filter(|_| plan.settings.review || plan.protects_files());
    let writable =
        plan.mounts.iter().chain(home).filter(|mount| mount.mode == MountMode::ReadWrite);
    let bypass = writable
        .into_iter()
        .find(|mount| reviewed.clone().any(|project| nested(&mount.host, &project.host)))?;
    let (what, or_else) = match plan.settings.review {
        true => ("--review does not cover", ""),
        false => ("its hooks and settings are not protected from", ", or pass --protect none"),
    };
    let text = format!(
        "the guest could change the project through {}, which {what}",
        bypass.host.display()
    );
    Some(
        Failure::general(text).action(format!(
            "mount it with :ro, or name a directory apart from the project{or_else}"
        )),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_written_mount_reads_back(host in "(/[a: ,é]{1,4}|:ro){1,3}", guest in "(/[a-z ]{1,4}){1,2}", is_read_only: bool) {
            let mode = if is_read_only { MountMode::ReadOnly } else { MountMode::ReadWrite };
            let text = written(&Mount { host: host.clone().into(), guest: guest.clone(), mode });
            prop_assert_eq!(split(&text), (&*host, Some(&*guest), mode));
        }
    }
}
