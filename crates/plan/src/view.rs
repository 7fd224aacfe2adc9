//! What the guest sees beyond its project and home, and what it does not see of them.

use std::path::{Path, PathBuf};

use brig_base::paths::utf8;
use brig_base::{Context, Failure, Result};
use brig_config::mount::{MountMode, split};
use brig_config::profile::Profile;
use brig_state::record::Record;

use crate::Plan;
use crate::directory::real_path;
use crate::mount::{Mount, is_mountable};
use crate::patterns::{Patterns, Sources};
use crate::plan::Protect;
use crate::request::Request;

/// The value of `--protect` that forgets the sandbox's own lines, or its `none`.
const DEFAULT: &str = "default";

/// `--hide`, `--protect`, `--live-dir` and `--mount`: as the sandbox remembers them, and joined with the profile's.
pub(crate) struct View {
    pub hide: Patterns,
    pub protect: Patterns,
    pub live_dirs: Patterns,
    pub asked_mounts: Option<Vec<String>>,
    pub mounts: Vec<Mount>,
    /// Why a run is refused: a remembered mount has gone. `plan` still works.
    pub refused: Option<Failure>,
}

impl View {
    pub fn resolve(
        context: &Context,
        profile: &Profile,
        record: &Record,
        request: &Request,
        project: Option<&Path>,
    ) -> Result<View> {
        let sources = Sources {
            profile: &profile.hide,
            remembered: record.hide.as_ref(),
            typed: request.hide.as_ref(),
        };
        let hide = Patterns::resolve(context, "--hide", project, sources)?;
        let resets = request.protect.as_ref().is_some_and(|typed| *typed == [DEFAULT]);
        let sources = Sources {
            profile: &profile.protect,
            remembered: record.protect.as_ref().filter(|_| !resets),
            typed: request.protect.as_ref().filter(|_| !resets),
        };
        let mut protect = Patterns::resolve(context, "--protect", project, sources)?;
        let is_off = |line: &String| line.eq_ignore_ascii_case(Protect::OFF);
        if protect.asked.as_ref().map_or(protect.all.iter().any(is_off), Vec::is_empty) {
            protect.all = vec![Protect::OFF.into()];
        } else {
            protect.all.retain(|line| !is_off(line));
        }

        let sources = Sources {
            profile: &profile.live_dirs,
            remembered: record.live_dirs.as_ref(),
            typed: request.live_dirs.as_ref(),
        };
        let live_dirs = Patterns::resolve(context, "--live-dir", project, sources)?;

        let anchored = |texts: &Vec<String>| {
            texts.iter().map(|text| Ok(written(&mount(context, text)?))).collect::<Result<_>>()
        };
        let asked_mounts =
            request.mounts.as_ref().map(anchored).transpose()?.or(record.mounts.clone());
        let mounts: Result<Vec<_>> = joined(&profile.mounts, asked_mounts.as_ref())
            .iter()
            .map(|text| mount(context, text))
            .collect();
        let (refused, mut mounts) = (mounts.clone().err(), mounts.unwrap_or_default());
        mounts.sort_by(|one, other| one.guest.cmp(&other.guest));
        mounts.dedup();

        let view = View { hide, protect, live_dirs, asked_mounts, mounts, refused };
        view.writable().for_each(|mount| context.mark_shared(&mount.host));
        Ok(view)
    }

    pub fn writable(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| mount.mode == MountMode::ReadWrite)
    }
}

/// The profile's list and the flags', unless those said `none`.
pub(crate) fn joined(of_profile: &[String], of_flags: Option<&Vec<String>>) -> Vec<String> {
    match of_flags {
        Some(none) if none.is_empty() => Vec::new(),
        _ => of_profile.iter().chain(of_flags.into_iter().flatten()).cloned().collect(),
    }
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
        .filter(|_| plan.review || plan.protects_files());
    let writable =
        plan.mounts.iter().chain(home).filter(|mount| mount.mode == MountMode::ReadWrite);
    let bypass = writable
        .into_iter()
        .find(|mount| reviewed.clone().any(|project| nested(&mount.host, &project.host)))?;
    let (what, or_else) = match plan.review {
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
