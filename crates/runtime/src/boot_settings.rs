//! The settings that no runtime can change without booting the sandbox again.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use brig_base::digest::Digest;
use brig_base::json;
use brig_config::posture::Posture;
use brig_config::profile::Proxying;
use brig_config::settings;
use brig_plan::Plan;
use brig_plan::mount::Mount;
use serde::{Deserialize, Serialize};

/// What a sandbox was booted with, kept so that a later plan can be compared with it.
#[derive(Serialize, Deserialize)]
pub struct BootSettings {
    /// The posture that was asked for, before any policy tightened it.
    pub posture: Posture,
    home: Directory,
    project: Option<Directory>,
    /// The other settings that are fixed at boot and in use, each by its name in messages, with its value in JSON.
    #[serde(default)]
    additions: BTreeMap<String, String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Directory {
    host: PathBuf,
    guest: String,
    /// The directory's device and inode. One that was deleted and made again is not the one that the guest holds.
    inode: Option<(u64, u64)>,
}

impl Directory {
    fn of(mount: &Mount) -> Directory {
        let inode = mount.host.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        Directory { host: mount.host.clone(), guest: mount.guest.clone(), inode }
    }
}

impl BootSettings {
    pub fn of(plan: &Plan) -> BootSettings {
        let mounts: Vec<_> =
            plan.mounts.iter().map(|mount| (Directory::of(mount), mount.mode)).collect();
        let declared = settings::ALL.iter().filter_map(|setting| {
            // The network has a field of its own, since a policy can tighten it with no boot.
            let value =
                setting.fixed_at_boot(&plan.settings).filter(|_| setting.key() != "network")?;
            Some((setting.flags()[0].flag.name, json::compact(&value)))
        });
        // These entries hold what the settings resolve to on the host. Each replaces a declared entry of the same name.
        let found = [
            ("proxying of secrets", json::compact(&(plan.proxying == Proxying::WithRule))),
            (
                "--git-scope",
                json::compact(
                    &plan.record.git_remotes.as_ref().filter(|_| plan.settings.git_scope),
                ),
            ),
            (
                "list of dependency directories",
                json::compact(
                    &plan.dependencies.settings.as_ref().map(|all| Digest::of(json::compact(all))),
                ),
            ),
            ("protection of files", json::compact(&plan.protects_files())),
            ("--mount", json::compact(&mounts)),
            ("git directory", json::compact(&plan.git_directory)),
        ];
        let used =
            declared.chain(found).filter(|(_, value)| !["false", "[]", "null"].contains(&&**value));
        BootSettings {
            additions: used.map(|(name, value)| (name.to_owned(), value)).collect(),
            posture: plan.record.settings.network.unwrap_or(plan.settings.network),
            home: Directory::of(&plan.home),
            project: plan.project.as_ref().map(Directory::of),
        }
    }

    /// Describes the first way in which `plan` differs from these settings, as a reason to restart. Returns
    /// `None` if there is no difference.
    pub fn drift(&self, plan: &Plan) -> Option<String> {
        let wanted = BootSettings::of(plan);
        if self.posture != wanted.posture {
            Some(format!("its network changes from {} to {}", self.posture, plan.settings.network))
        } else if self.home != wanted.home {
            Some("its guest home has changed".into())
        } else if self.project != wanted.project {
            Some("its project has changed".into())
        } else {
            let differs = |name: &&String| self.additions.get(*name) != wanted.additions.get(*name);
            self.additions
                .keys()
                .chain(wanted.additions.keys())
                .find(differs)
                .map(|name| format!("its {name} has changed"))
        }
    }
}
