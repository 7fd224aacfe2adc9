//! The rules that a Brigfile's shape does not express.

use std::path::{Component, Path};

use brig_base::json::API_VERSION;

use super::schema::{Spec, TargetSpec};
use crate::document::{Invalid, check_text, invalid, require};
use crate::port;
use crate::posture::Posture;
use crate::profile::check_variable;
use crate::reference::check_name;

type Checked = Result<(), Invalid>;

/// The most profiles, policies or targets in a file, and the most steps or services in a target.
const MAX_ITEMS: usize = 64;
const MAX_NAME: usize = 64;

pub(super) fn check(spec: &Spec) -> Checked {
    require(
        spec.api_version == API_VERSION,
        "apiVersion",
        format!("apiVersion must be {API_VERSION}"),
    )?;
    require(
        !spec.targets.is_empty(),
        "targets",
        "targets needs at least one target; `brig init` writes an example",
    )?;
    check_names(spec.profiles.keys(), "profiles")?;
    check_names(spec.policies.keys(), "policies")?;
    check_names(spec.targets.keys(), "targets")?;
    check_text(&spec.name, "name", &[])?;
    if let Some(default) = &spec.default_target {
        check_known(default, spec.targets.keys(), "target", "defaultTarget")?;
    }
    for (name, target) in &spec.targets {
        let at = &format!("targets.{name}");
        require(!target.profile.is_empty(), at, "profile is required, as an alias of profiles")?;
        check_known(&target.profile, spec.profiles.keys(), "profile", &format!("{at}.profile"))?;
        for (index, alias) in target.policies.iter().enumerate() {
            let at = &format!("{at}.policies.{index}");
            check_known(alias, spec.policies.keys(), "policy", at)?;
            require(
                !target.policies[..index].contains(alias),
                at,
                format!("{alias} is listed twice"),
            )?;
        }
        check_target(target).map_err(|broken| broken.within(at))?;
    }
    Ok(())
}

pub(super) fn check_target(target: &TargetSpec) -> Checked {
    check_text(target, "", &['\n', '\t'])?;
    let settings = &target.settings;
    require(
        settings.network != Some(Posture::Shared),
        "network",
        "a Brigfile may not ask for the shared network; write isolated or offline",
    )?;
    // An approval shows each of these on one line, so a newline in one could pass for another line of the approval.
    check_text(&settings.mounts, "mounts", &[])?;
    check_text(&settings.guest_dirs, "guestDirs", &[])?;
    check_text(&target.overrides.image, "overrides.image", &[])?;
    for (index, path) in settings.guest_dirs.iter().flatten().enumerate() {
        check_below(path, &format!("guestDirs.{index}"))?;
    }
    // A target that `brig init` puts together has not been through the parser, which checks these too.
    let image = target.overrides.image.as_deref().unwrap_or_default();
    require(!image.starts_with('-'), "overrides.image", "an image cannot start with -")?;
    let ports = settings.publish.as_deref().unwrap_or_default();
    port::merge(&mut Vec::new(), ports).map_err(|cause| invalid("publish", cause))?;
    for (name, value) in &target.env {
        let at = &format!("env.{name}");
        check_variable(name, at)?;
        let names_itself = [format!("${name}"), format!("${{{name}}}")]
            .iter()
            .any(|own| value.split(':').any(|part| part == own));
        require(
            !names_itself,
            at,
            "nothing in a value is expanded; write all of it, or have a step link the programs into /usr/local/bin",
        )?;
    }
    require(
        target.setup.len() <= MAX_ITEMS,
        "setup",
        format!("the limit is {MAX_ITEMS} steps; join some"),
    )?;
    for (index, step) in target.setup.iter().enumerate() {
        require(!step.run.trim().is_empty(), &format!("setup.{index}"), "run needs a command")?;
        for (number, input) in step.inputs.iter().enumerate() {
            let at = &format!("setup.{index}.inputs.{number}");
            check_below(input, at)?;
            globset::Glob::new(input).map_err(|error| invalid(at, error))?;
        }
    }
    check_names(target.services.keys(), "services")?;
    target.services.iter().try_for_each(|(name, service)| {
        require(!service.run.trim().is_empty(), &format!("services.{name}"), "run needs a command")
    })
}

fn check_names<'a>(mut names: impl ExactSizeIterator<Item = &'a String>, at: &str) -> Checked {
    require(names.len() <= MAX_ITEMS, at, format!("the limit is {MAX_ITEMS}"))?;
    names.try_for_each(|name| {
        require(name.len() <= MAX_NAME, at, format!("a name has at most {MAX_NAME} characters"))?;
        check_name(name).map_err(|cause| invalid(&format!("{at}.{name}"), cause))
    })
}

pub(super) fn check_known<'a>(
    name: &str,
    known: impl Iterator<Item = &'a String>,
    noun: &str,
    at: &str,
) -> Checked {
    let known = Vec::from_iter(known.map(String::as_str));
    let list = if known.is_empty() { "none".into() } else { known.join(", ") };
    require(
        known.contains(&name),
        at,
        format!("there is no {noun} {name:?} in this file, which has {list}"),
    )
}

pub(super) fn check_below(path: &str, at: &str) -> Checked {
    let is_plain = |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
    require(
        !path.is_empty() && !path.starts_with('~') && Path::new(path).components().all(is_plain),
        at,
        format!("{path:?} must be a path below the Brigfile, with no .. and no leading / or ~"),
    )
}
