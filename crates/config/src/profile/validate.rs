//! The rules that a profile's shape does not express. Retired and inline forms are rewritten into the current ones
//! here.

use std::collections::HashSet;

use brig_base::secret;

use super::{
    Binding, Kind, Profile, SecretSpec, Source, SourceKind, Volume, VolumeKind, suffix_under,
};
use crate::document::{Invalid, invalid, require};
use crate::reference;

type Checked = Result<(), Invalid>;

/// The directories that a tmpfs may not cover or be inside, as that would break the guest.
const SYSTEM_DIRECTORIES: [&str; 12] =
    ["proc", "sys", "dev", "run", "tmp", "etc", "usr", "bin", "sbin", "boot", "var", "work"];

/// Rewrites a profile's retired and inline forms into the current ones, and checks all of its rules.
pub fn normalise(profile: &mut Profile) -> Checked {
    fold_kind(profile)?;
    check_basics(profile)?;
    let mut names = HashSet::new();
    for (index, spec) in profile.secrets.iter_mut().enumerate() {
        let at = &format!("secrets.{index}");
        secret::check_name(&spec.name).map_err(|cause| invalid(at, cause))?;
        require(
            names.insert(spec.name.clone()),
            at,
            format!("the secret {} is declared twice", spec.name),
        )?;
        fold_sources(spec, at)?;
    }
    fold_forward(profile)?;
    check_env(profile)?;
    profile.proxies.values().try_for_each(|proxy| proxy.check("proxies", false))?;
    check_login(profile)?;
    profile.check_network()?;
    profile.providers.check()?;
    for path in &profile.managed_settings {
        require(path.starts_with('/'), "managedSettings", format!("{path:?} is not a full path"))?;
    }
    check_volumes(profile)?;
    check_files(profile)?;
    check_home_paths(profile)
}

/// As much of [`normalise`] as needs no parent, for a profile that extends one.
pub fn fold(profile: &mut Profile) -> Checked {
    require(!profile.name.is_empty(), "name", "name is required")?;
    reference::check_name(&profile.name).map_err(|cause| invalid("name", cause))?;
    fold_kind(profile)?;
    for (index, spec) in profile.secrets.iter_mut().enumerate() {
        fold_sources(spec, &format!("secrets.{index}"))?;
    }
    fold_forward(profile)
}

fn fold_kind(profile: &mut Profile) -> Checked {
    require(!(profile.shell && profile.gui), "gui", "shell and gui are both set; use kind")?;
    let retired = [(profile.shell, Kind::Shell), (profile.gui, Kind::Gui)];
    if let Some((_, kind)) = retired.into_iter().find(|(set, _)| *set) {
        let agrees = profile.kind.is_none_or(|named| named == kind);
        require(agrees, "kind", format!("kind disagrees with {kind}: true; keep only kind"))?;
        profile.kind = Some(kind);
    }
    (profile.kind, profile.shell, profile.gui) = (Some(profile.kind()), false, false);
    Ok(())
}

fn check_basics(profile: &Profile) -> Checked {
    require(!profile.name.is_empty(), "name", "name is required")?;
    reference::check_name(&profile.name).map_err(|cause| invalid("name", cause))?;
    require(!profile.image.is_empty(), "image", "image is required")?;
    require(
        profile.guest_home.starts_with('/'),
        "guestHome",
        "guestHome must be an absolute path",
    )?;
    let runnable = profile.binary.is_some() || profile.kind() != Kind::Agent;
    require(
        runnable,
        "binary",
        "binary is required for an agent; for a plain shell, set kind: shell",
    )?;
    require(profile.mem > 0, "mem", "mem must be a positive number of MB")?;
    require(profile.cpus > 0, "cpus", "cpus must be a positive number")?;
    let bindable = profile.policy.is_empty() || profile.kind() != Kind::Gui;
    require(bindable, "policy", "a gui profile takes no policy")?;
    for (index, name) in profile.policy.iter().enumerate() {
        reference::check_name(name).map_err(|cause| invalid(&format!("policy.{index}"), cause))?;
    }
    let one_scheme = profile.state_paths.is_empty() || profile.volumes.is_empty();
    require(one_scheme, "statePaths", "volumes replace statePaths; remove statePaths")
}

fn fold_sources(spec: &mut SecretSpec, at: &str) -> Checked {
    let service = spec.service.take();
    let path = spec.path.take();
    let var = spec.var.take();
    if let Some(from) = spec.from.take() {
        require(spec.sources.is_none(), at, "from and sources are both set; keep one")?;
        spec.sources = Some(vec![Source { from, service, path, var, hint: None }]);
    } else {
        require(service.or(path).or(var).is_none(), at, "service, path and var each need a from")?;
    }
    let listed = spec.sources.as_ref().is_none_or(|sources| !sources.is_empty());
    require(
        listed,
        &format!("{at}.sources"),
        "sources is empty; leave it out for a secret made by hand",
    )?;
    for (index, source) in spec.sources().iter().enumerate() {
        let key = match source.from {
            SourceKind::Keychain => "service",
            SourceKind::File => "path",
            SourceKind::Env => "var",
        };
        let locators = [&source.service, &source.path, &source.var].into_iter().flatten().count();
        let cause = format!("from: {} takes {key} and no other locator", source.from);
        require(
            locators == 1 && !source.locator().is_empty(),
            &format!("{at}.sources.{index}"),
            cause,
        )?;
    }
    Ok(())
}

fn fold_forward(profile: &mut Profile) -> Checked {
    let written = profile.env.len();
    for name in std::mem::take(&mut profile.forward) {
        match profile.env.iter().position(|binding| binding.name == name) {
            Some(index) => {
                require(index >= written, "forward", format!("{name} is in both forward and env"))?
            }
            None => profile.env.push(Binding::forwarding(&name)),
        }
    }
    Ok(())
}

fn check_env(profile: &Profile) -> Checked {
    let mut names = HashSet::new();
    for (index, binding) in profile.env.iter().enumerate() {
        let at = &format!("env.{index}");
        let name = &binding.name;
        check_variable(name, at)?;
        require(names.insert(name), at, format!("{name} is bound twice"))?;
        require(!profile.deny.contains(name), at, format!("{name} is both bound and in deny"))?;
        binding.proxy.iter().try_for_each(|proxy| proxy.check(&format!("{at}.proxy"), false))?;
        let forms = [binding.value.is_some(), binding.single.is_some(), !binding.refs.is_empty()];
        let single = forms.into_iter().filter(|set| *set).count() == 1;
        require(single, at, format!("{name} needs exactly one of value, ref and refs"))?;
        for secret in binding.chain().filter_map(|link| link.secret()) {
            check_declared(profile, secret, at)?;
        }
    }
    for (at, variables) in
        [("trustEnv", &profile.trust_env), ("hostImageEnv", &profile.host_image_env)]
    {
        for (name, value) in variables {
            check_variable(name, at)?;
            require(!value.contains('\0'), at, format!("the value of {name} has a NUL byte"))?;
        }
    }
    Ok(())
}

/// Checks that `name` can be the name of an environment variable. `at` is the key to blame.
pub fn check_variable(name: &str, at: &str) -> Checked {
    let usable = !name.is_empty() && !name.contains(['=', ' ', '\t', '\n', '\0']);
    require(usable, at, format!("{name:?} is not a variable's name"))
}

fn check_declared(profile: &Profile, secret: &str, at: &str) -> Checked {
    require(
        profile.secret(secret).is_some(),
        at,
        format!("the secret {secret} is not declared in secrets"),
    )
}

fn check_login(profile: &Profile) -> Checked {
    let Some(login) = &profile.login else { return Ok(()) };
    require(profile.binary.is_some(), "login", "login needs a binary to run")?;
    require(
        profile.secret(&login.secret).is_none(),
        "login.secret",
        format!(
            "{} is in secrets too, where a guest could be given its tokens; rename one",
            login.secret
        ),
    )?;
    check_guest_path(&login.file, "login.file")?;
    login.check()
}

fn check_volumes(profile: &Profile) -> Checked {
    let mut paths = HashSet::new();
    for (index, volume) in profile.volumes.iter().enumerate() {
        let at = &format!("volumes.{index}");
        let path = &volume.path;
        check_guest_path(path, at)?;
        require(paths.insert(path), at, format!("{path} has two volumes"))?;
        require(
            volume.source.is_none(),
            at,
            "a volume takes no source: only the guest home backs it",
        )?;
        match volume.kind {
            VolumeKind::Volume => {
                return Err(invalid(at, "named volumes are not supported; use tmpfs or hostmount"));
            }
            VolumeKind::Tmpfs => check_tmpfs(profile, volume, at)?,
            VolumeKind::Hostmount => {
                require(
                    volume.size.is_none() && volume.at.is_none(),
                    at,
                    "size and at are for a tmpfs",
                )?;
                require(!volume.keep, at, "keep is for a tmpfs; a hostmount is kept anyway")?;
                let cause = format!("the hostmount {path} must be below a tmpfs volume");
                require(is_covered(profile, path, VolumeKind::Tmpfs), at, cause)?;
            }
        }
    }
    Ok(())
}

fn check_tmpfs(profile: &Profile, volume: &Volume, at: &str) -> Checked {
    require(!volume.file, at, "file is for a hostmount")?;
    let size = volume.size();
    let digits = size.strip_suffix(['k', 'K', 'm', 'M', 'g', 'G']).unwrap_or(size);
    let ok = digits.starts_with(|c| c != '0') && digits.bytes().all(|byte| byte.is_ascii_digit());
    require(ok, at, format!("{size:?} is not a size, such as 64m or 1g"))?;

    let Some(place) = &volume.at else { return Ok(()) };
    let relative = place.strip_prefix('/').filter(|relative| is_clean(relative));
    let relative =
        relative.ok_or_else(|| invalid(at, "at must be a clean absolute path below /"))?;
    let top = relative.split('/').next().unwrap_or_default();
    let system = SYSTEM_DIRECTORIES.contains(&top) || top.starts_with("lib");
    require(!system, at, format!("at cannot be inside /{top}"))?;
    require(!nested(place, profile.guest_home.trim_end_matches('/')), at, "at overlaps guestHome")?;
    let others =
        profile.volumes.iter().filter(|v| v.kind == VolumeKind::Tmpfs && v.path != volume.path);
    for other in others {
        let apart = !nested(&other.path, &volume.path)
            && other.at.as_ref().is_none_or(|at| !nested(at, place));
        require(apart, at, format!("this tmpfs overlaps the one for {}", other.path))?;
    }
    Ok(())
}

fn check_files(profile: &Profile) -> Checked {
    let mut paths = HashSet::new();
    for (index, file) in profile.files.iter().enumerate() {
        let at = &format!("files.{index}");
        let path = &file.path;
        let secret = file
            .source
            .secret()
            .ok_or_else(|| invalid(at, "a file's ref must be secrets.<name>"))?;
        check_declared(profile, secret, at)?;
        check_guest_path(path, at)?;
        file.proxy.iter().try_for_each(|proxy| proxy.check(&format!("{at}.proxy"), true))?;
        require(paths.insert(path), at, format!("{path} is delivered twice"))?;
        require(
            file.mode().is_some(),
            &format!("{at}.mode"),
            "mode must be octal, at most \"0777\"",
        )?;
        let in_memory = is_covered(profile, path, VolumeKind::Tmpfs)
            && !is_covered(profile, path, VolumeKind::Hostmount);
        require(
            in_memory,
            at,
            format!("{path} would reach a disk; put it under a tmpfs volume and no hostmount"),
        )?;
    }
    Ok(())
}

fn check_home_paths(profile: &Profile) -> Checked {
    for path in &profile.stale_credential_files {
        check_guest_path(path, "staleCredentialFiles")?;
    }
    for (index, files) in profile.config_files.iter().enumerate() {
        let at = &format!("configFiles.{index}");
        require(!files.from.is_empty(), at, "from is required")?;
        files.from.iter().try_for_each(|from| crate::place::check(from, at))?;
        let mut paths =
            files.copy.iter().map(|path| path.trim_end_matches('/')).chain([&*files.to]);
        paths.try_for_each(|path| check_guest_path(path, at))?;
    }
    profile.instructions.iter().try_for_each(|path| check_guest_path(path, "instructions"))?;
    for (settings, at) in
        [(&profile.when_asking, "whenAsking"), (&profile.without_connectors, "withoutConnectors")]
    {
        settings.files.keys().try_for_each(|path| check_guest_path(path, at))?;
    }
    profile.safe_keys.keys().try_for_each(|path| check_guest_path(path, "safeKeys"))?;
    for path in &profile.project_paths {
        let cause = format!("{path:?} must be a subdirectory of hostConfigDir");
        require(is_clean(path.trim_end_matches('/')), "projectPaths", cause)?;
    }
    let Some(onboarding) = profile.onboarding.as_ref().filter(|o| !o.file.is_empty()) else {
        return Ok(());
    };
    check_guest_path(&onboarding.file, "onboarding.file")?;
    require(
        matches!(onboarding.trust_key.len(), 0 | 2),
        "onboarding.trustKey",
        "trustKey takes two strings",
    )
}

fn check_guest_path(path: &str, at: &str) -> Checked {
    let cause =
        format!("{path:?} must be a clean path relative to guestHome, such as .config/tool");
    require(is_clean(path) && !path.starts_with('~'), at, cause)
}

fn is_clean(relative: &str) -> bool {
    !relative.contains('\0') && relative.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Whether a path of the guest home is at or below a volume of this kind.
pub fn is_covered(profile: &Profile, path: &str, kind: VolumeKind) -> bool {
    profile
        .volumes
        .iter()
        .any(|volume| volume.kind == kind && suffix_under(path, &volume.path).is_some())
}

fn nested(one: &str, other: &str) -> bool {
    suffix_under(one, other).or(suffix_under(other, one)).is_some()
}
