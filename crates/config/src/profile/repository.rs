//! A profile that a repository brings. It may describe the guest, and may name nothing on the host
//! to run, read or forward.

use super::extend::extend;
use super::schema::REPOSITORY_PREFIX;
use super::{Catalog, Profile, ValueRef, VolumeKind, validate};
use crate::document::{Invalid, Outline, invalid, require};
use crate::posture::Posture;
use crate::settings::{self, Place};

/// Each key that is refused, and what to do in its place.
const REFUSED: [(&[&str], &str); 5] = [
    (&["allowTokens", "connectors"], USERS_OWN),
    (&["runtimeBin", "hypervisor"], "the user chooses the runtime"),
    (
        &[
            "hostConfigDir",
            "projectPaths",
            "configFiles",
            "safeKeys",
            "whenAsking",
            "instructions",
            "providers",
            "managedSettings",
        ],
        "extend a built-in for its config",
    ),
    (&["login", "connectorUrls", "withoutConnectors"], "extend a built-in for its login"),
    (&["forward", "proxies"], "declare a secret, and bind it with ref: secrets.<name>"),
];
const SECRET_SOURCES: [&str; 8] =
    ["sources", "from", "service", "path", "var", "hint", "field", "expiryField"];
const USERS_OWN: &str = "each user sets that in a profile of their own";
const STORE_IT: &str = "each user stores the secret with `brig secret create`";

/// Checks and completes a profile as it was parsed. `written` is the outline of its text.
pub fn from_repository(mut profile: Profile, written: &Outline) -> Result<Profile, Invalid> {
    check_keys(written)?;
    check_values(&profile)?;
    match profile.extends.clone() {
        None => validate::normalise(&mut profile)?,
        Some(typed) => {
            let parent = Catalog::built_in(typed.strip_prefix("builtin:").unwrap_or(&typed));
            let cause = format!(
                "a repository's profile extends only a built-in: {}",
                Catalog::built_in_names().join(", ")
            );
            let parent = parent.ok_or_else(|| invalid("extends", cause))?.profile;
            validate::fold(&mut profile)?;
            let whole =
                extend(&parent, &profile, written).map_err(|problem| invalid("", problem.cause))?;
            profile = Profile { name: profile.name, extends: Some(parent.name), ..whole };
        }
    }
    profile.name.insert_str(0, REPOSITORY_PREFIX);
    Ok(profile)
}

fn refuse_if(is_there: bool, at: &str, what: &str, instead: &str) -> Result<(), Invalid> {
    require(!is_there, at, format!("a repository's profile may not have {what}; {instead}"))
}

fn check_keys(written: &Outline) -> Result<(), Invalid> {
    for setting in
        settings::ALL.iter().filter(|setting| !setting.is_allowed_in(Place::RepositoryProfile))
    {
        refuse_if(written.has(setting.key()), setting.key(), setting.key(), USERS_OWN)?;
    }
    for (keys, instead) in REFUSED {
        keys.iter().try_for_each(|key| refuse_if(written.has(key), key, key, instead))?;
    }
    for (index, secret) in written.get("secrets").into_iter().flat_map(Outline::children) {
        for key in SECRET_SOURCES {
            refuse_if(
                secret.has(key),
                &format!("secrets.{index}.{key}"),
                &format!("a secret's {key}"),
                STORE_IT,
            )?;
        }
    }
    Ok(())
}

fn check_values(profile: &Profile) -> Result<(), Invalid> {
    for (index, binding) in profile.env.iter().enumerate() {
        let forwarded = binding.chain().find(|link| matches!(link, ValueRef::Env(_)));
        let what = forwarded.map(|link| format!("the ref {link}")).unwrap_or_default();
        refuse_if(
            forwarded.is_some(),
            &format!("env.{index}"),
            &what,
            "bind secrets.<name>, or give a value",
        )?;
    }
    for (index, file) in profile.files.iter().enumerate() {
        let refreshes = file.proxy.as_ref().is_some_and(|proxy| proxy.refresh.is_some());
        refuse_if(
            refreshes,
            &format!("files.{index}.proxy.refresh"),
            "refresh",
            "extend a built-in for its login",
        )?;
    }
    for (index, volume) in profile.volumes.iter().enumerate() {
        refuse_if(
            volume.kind == VolumeKind::Hostmount || volume.keep,
            &format!("volumes.{index}"),
            if volume.keep { "keep" } else { "a hostmount" },
            "keep that path out of any tmpfs",
        )?;
    }
    if !profile.secrets.is_empty() {
        // A stored login holds the refresh token, which no guest gets.
        let built_in = Catalog::built_in_names().into_iter().filter_map(Catalog::built_in);
        for login in built_in.filter_map(|agent| agent.profile.login) {
            let what = format!("the secret {}", login.secret);
            refuse_if(
                profile.secret(&login.secret).is_some(),
                "secrets",
                &what,
                "extend a built-in for its login",
            )?;
        }
    }
    refuse_if(
        profile.network == Some(Posture::Shared),
        "network",
        "network: shared",
        "write isolated or offline",
    )?;
    refuse_if(
        profile.image.starts_with('-'),
        "image",
        "an image that starts with -",
        "name an image",
    )
}
