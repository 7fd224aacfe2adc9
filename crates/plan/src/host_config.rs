//! `--host-config`: which of the agent's own files are copied, and where to.

use std::path::Path;

use brig_base::Context;
use brig_config::mount::MountMode;
use brig_config::place;
use brig_config::profile::Profile;

use crate::mount::Mount;

/// Lists what this machine has of the profile's `configFiles`, with their paths in the guest home. It also gives the
/// profile a volume for each that would otherwise lie on a tmpfs, and be lost at `stop`.
pub fn find(context: &Context, profile: &mut Profile) -> Vec<Mount> {
    let mut copies = Vec::new();
    for source in profile.config_files.clone() {
        let Some(top) = place::expand(context, &source.from).next() else { continue };
        for entry in &source.copy {
            let name = entry.trim_end_matches('/');
            let host = top.join(name);
            let path = format!("{}/{name}", source.to);
            let exists = host.exists() && host.to_str().is_some();
            if profile.files.iter().any(|secret| Path::new(&secret.path).starts_with(&path)) {
                continue;
            } else if exists || entry.ends_with('/') {
                profile.keep(&path, exists && !host.is_dir());
            }
            let guest = format!("{}/{path}", profile.guest_home.trim_end_matches('/'));
            copies.extend(exists.then_some(Mount { host, guest, mode: MountMode::Copy }));
        }
    }
    copies
}
