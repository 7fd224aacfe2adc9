//! A target, with its profile and policies looked up.

use std::path::Path;

use super::schema::TargetSpec;
use crate::policy::Policy;
use crate::profile::Profile;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub spec: TargetSpec,
    /// The profile as its source gives it, before the target's settings are applied.
    pub profile: Profile,
    /// The target's policies, then its profile's. Each is named by its alias.
    pub policies: Vec<Policy>,
}

impl Target {
    /// Whether the two targets differ at most in the agent's arguments, so that a sandbox made for one serves the
    /// other.
    pub fn has_configuration_of(&self, other: &Target) -> bool {
        let spec = TargetSpec { args: other.spec.args.clone(), ..self.spec.clone() };
        (&spec, &self.profile, &self.policies) == (&other.spec, &other.profile, &other.policies)
    }

    /// The same target, with each relative path of the host starting from `project`.
    pub fn anchored(&self, project: &Path) -> Target {
        let anchor = |path: &str| match path.starts_with(['/', '~']) {
            true => path.to_owned(),
            false => format!("{}/{path}", project.display()),
        };
        let mut target = self.clone();
        for image in target.spec.overrides.image.iter_mut().chain([&mut target.profile.image]) {
            if let Some((format @ ("oci" | "oci-archive" | "docker-archive"), path)) =
                image.split_once(':')
            {
                *image = format!("{format}:{}", anchor(path));
            }
        }
        target.spec.settings.mounts.iter_mut().flatten().for_each(|mount| *mount = anchor(mount));
        target
    }

    /// The profile of the target's sessions. It lists no policies, since [`Target::policies`] has them already.
    pub fn session_profile(&self) -> Profile {
        let mut profile = self.profile.clone();
        profile.policy.clear();
        profile.unpublished &= self.spec.overrides.image.is_none();
        profile
    }
}
