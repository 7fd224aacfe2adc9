//! Turns a plan into what its guest home must hold.

use std::cell::RefCell;
use std::fs::File;
use std::path::Path;

use brig_base::{Context, Notice, Result, ResultExt, tokens};
use brig_config::profile::{Onboarding, VolumeKind};
use brig_home::{GitHelper, HomeSetup, StateFile};
use brig_plan::Plan;
use brig_plan::mount::Mount;
use brig_protocol::{REQUESTS_DIR, SIGNER};

use crate::git_access::GitAccess;

/// Writes what the plan needs into the guest home: the agent's state file, its skills and git's helpers.
#[tracing::instrument(name = "home", level = "debug", skip_all)]
pub fn prepare(context: &Context, plan: &Plan, git: &GitAccess) -> Result<()> {
    let profile = &plan.profile;
    let hostmounts = |is_file: bool| {
        let volumes = profile.volumes.iter().filter(|volume| volume.kind == VolumeKind::Hostmount);
        volumes.filter(|volume| volume.file == is_file).map(|volume| volume.path.clone()).collect()
    };
    let skill = |mount: &Mount| {
        let place =
            Path::new(&mount.guest).strip_prefix(&plan.home.guest).or_cannot("place the skills")?;
        Ok((mount.host.clone(), place.to_owned()))
    };
    let onboarding = profile.onboarding.as_ref().filter(|onboarding| !onboarding.file.is_empty());
    let mut setup = HomeSetup {
        path: plan.home.host.clone(),
        state_file: onboarding.map(|onboarding| state_file(plan, onboarding)),
        directories: hostmounts(false),
        files: hostmounts(true),
        skills: plan.skills.iter().map(skill).collect::<Result<_>>()?,
        git_helper: git
            .user
            .as_ref()
            .map(|_| GitHelper { guest_home: plan.home.guest.clone(), hosts: git.hosts.clone() }),
        signer: plan.sign.as_ref().map(|_| format!("{REQUESTS_DIR}/{SIGNER}")),
        stale_credentials: profile.stale_credential_files.clone(),
    };
    if plan.host_config.is_some() {
        // This file must exist, or `git config --global` would write into the copy of the host's settings.
        setup.files.push(".gitconfig".into());
    }
    let left_out = RefCell::new(Vec::new());
    let admits = |path: &Path| {
        let held = File::open(path).ok().and_then(|file| tokens::find_in_script(&file));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let held = held.or(crate::host_config::is_private(&name).then_some("a login, by its name"));
        let held = held.filter(|_| !profile.allows_tokens_in(context, path));
        left_out
            .borrow_mut()
            .extend(held.map(|held| format!("{}: it holds {held}", path.display())));
        held.is_none()
    };
    setup.apply(&admits, &|notice| context.warn(notice))?;
    if !left_out.borrow().is_empty() {
        let notice = left_out
            .take()
            .iter()
            .fold(Notice::new("--skills leaves these on this machine:"), Notice::note);
        context.warn(notice.action("to let one in, list its path under allowTokens in a profile"));
    }
    Ok(())
}

fn state_file(plan: &Plan, onboarding: &Onboarding) -> StateFile {
    StateFile {
        path: onboarding.file.clone(),
        // Claude Code kept its state at the top of the home before it was given a config directory.
        former_path: (onboarding.file == ".claude/.claude.json").then(|| ".claude.json".into()),
        seed: onboarding.seed.clone(),
        trust_flag: match &onboarding.trust_key[..] {
            [section, key] if plan.trust_workspace => {
                Some([section.clone(), trusted_directory(plan), key.clone()])
            }
            _ => None,
        },
    }
}

/// The guest directory that the agent is told to trust: the top of the repository that the command starts in,
/// if that lies within the mount, and otherwise the start directory itself.
fn trusted_directory(plan: &Plan) -> String {
    let mount = plan.project.as_ref().unwrap_or(&plan.home);
    let below = Path::new(&plan.directory).strip_prefix(&mount.guest).unwrap_or(Path::new(""));
    match below.ancestors().find(|top| mount.host.join(top).join(".git").symlink_metadata().is_ok())
    {
        Some(top) if top.as_os_str().is_empty() => mount.guest.clone(),
        Some(top) => format!("{}/{}", mount.guest, top.display()),
        None => plan.directory.clone(),
    }
}
