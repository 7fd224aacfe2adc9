//! `brig secret import`.

use brig_base::{Context, Failure, Notice, Result};
use brig_config::profile::{Catalog, Profile, SecretSpec};
use brig_sandbox::live;
use brig_secrets::{Vault, import};

use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};

const UNCHANGED: &str = "unchanged";

pub fn import(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let typed = line.operand(0);
    let agents = catalog.agents();
    let declaring = |secret: &str| -> Vec<&str> {
        agents
            .iter()
            .filter(|agent| agent.profile.secret(secret).is_some())
            .map(|agent| agent.profile.name.as_str())
            .collect()
    };
    let profile = &catalog
        .find(typed)
        .map_err(|unknown| match declaring(typed).first() {
            Some(agent) => {
                Failure::general(format!("{typed} is a secret, and import takes an agent first"))
                    .action(format!("brig secret import {agent} {typed}"))
            }
            None => unknown,
        })?
        .profile;
    let selected = select(profile, line)?;
    if profile.secrets.is_empty() {
        return console::print(format!("{} declares no secrets", profile.name)).map(|()| 0);
    }
    let vault = Vault::new(context);
    vault.required()?;

    let dry_run = if line.has(&flags::DRY_RUN) { " (dry run)" } else { "" };
    console::print(format!("importing the secrets of {}{dry_run}", profile.name))?;
    let mut status = 0;
    let mut notes = Vec::new();
    for spec in selected {
        let name = &spec.name;
        if !is_importable(spec, line) {
            console::print(format!(
                "  {name}: has no source; `brig secret create {name}` stores it by hand"
            ))?;
            continue;
        }
        match import_one(context, &vault, spec, line) {
            Ok(outcome) => {
                if dry_run.is_empty() && outcome != UNCHANGED {
                    status = status.max(
                        live::after_secret(context, &vault, name, &Spinner).map(console::errors)?,
                    );
                }
                console::print(format!("  {name}: {outcome}"))?;
                if let Some(login) = &profile.login
                    && profile.replaced_by_login().any(|replaced| replaced == name)
                    && vault.required()?.has(&login.secret)?
                {
                    notes.push(format!(
                        "note: {} is used in place of {name}, until `brig logout {}`",
                        login.secret, profile.name
                    ));
                }
                let others: Vec<_> =
                    declaring(name).into_iter().filter(|other| *other != profile.name).collect();
                notes.extend(
                    (!others.is_empty())
                        .then(|| format!("note: {name} also reaches {}", others.join(", "))),
                );
            }
            Err(failure) => {
                console::error(&Notice {
                    text: format!("{name}: {}", failure.notice.text),
                    ..failure.notice
                });
                status = status.max(failure.kind as u8);
            }
        }
    }
    notes.iter().try_for_each(console::print).map(|()| status)
}

fn is_importable(spec: &SecretSpec, line: &Line) -> bool {
    !spec.sources().is_empty() || line.has(&flags::FROM_COMMAND)
}

fn select<'a>(profile: &'a Profile, line: &Line) -> Result<Vec<&'a SecretSpec>> {
    let agent = &profile.name;
    let names = &line.operands[1..];
    if line.has(&flags::FROM_COMMAND) && names.len() != 1 {
        return Err(Failure::usage("--from-command fills one secret")
            .action(format!("name it: brig secret import {agent} <name>")));
    } else if names.is_empty() {
        return Ok(profile.secrets.iter().collect());
    }
    let find = |name: &String| match profile.secret(name) {
        Some(spec) if is_importable(spec, line) => Ok(spec),
        Some(_) => Err(Failure::general(format!("{name} has no source to import from")).action(
            format!("store it with `brig secret create {name}`, or add --from-command '<command>'"),
        )),
        None => Err(Failure::general(format!("{agent} declares no secret {name:?}"))
            .suggest(name, profile.secrets.iter().map(|spec| spec.name.as_str()))),
    };
    names.iter().map(find).collect()
}

fn import_one(context: &Context, vault: &Vault, spec: &SecretSpec, line: &Line) -> Result<String> {
    let item = match line.value(&flags::FROM_COMMAND) {
        Some(script) => import::from_command(context, spec, script)?,
        None => import::from_sources(context, spec)?,
    };
    let store = vault.required()?;
    let dry_run = line.has(&flags::DRY_RUN);
    let consented = line.has(&flags::YES);
    let _lock = (!dry_run).then(|| vault.lock()).transpose()?;
    let verb = match store.read(&spec.name) {
        Ok(None) => "stored",
        Ok(Some(old)) if old.value == item.value => return Ok(UNCHANGED.into()),
        Ok(Some(old)) if old.provenance.from.is_none() && !consented => {
            return Err(Failure::general(
                "the stored value was made by hand, and may be the only copy",
            )
            .action("pass -y to replace it"));
        }
        Err(failure) if !consented => return Err(failure),
        _ => "replaced",
    };
    if !dry_run {
        store.write(&spec.name, &item)?;
    }
    let expiry = item
        .provenance
        .expires
        .map(|time| format!(", expires {}", console::local_time(time)))
        .unwrap_or_default();
    Ok(format!(
        "{}{verb} from {}{expiry}",
        if dry_run { "would be " } else { "" },
        item.provenance.from.unwrap_or_default()
    ))
}
