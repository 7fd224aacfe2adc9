//! `brig secret`. A value is never an argument, so it is in neither `ps` nor a shell's history.

mod import;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use brig_base::json::is_default;
use brig_base::secret::{Secret, check_name};
use brig_base::{Context, Failure, Notice, Result, ResultExt};
use brig_sandbox::live;
use brig_secrets::{Item, Provenance, Store, Vault, value};
use serde::Serialize;

pub use self::import::import;
use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};

pub fn create(context: &Context, line: &Line) -> Result<u8> {
    store(context, line, |store, name| match store.has(name)? {
        true => Err(Failure::general(format!("the secret {name} exists"))
            .action(format!("`brig secret update {name}` replaces it"))),
        false => Ok(()),
    })
}

pub fn update(context: &Context, line: &Line) -> Result<u8> {
    store(context, line, check_present)
}

fn store(context: &Context, line: &Line, check: fn(&dyn Store, &str) -> Result<()>) -> Result<u8> {
    if line.operands.len() > 1 {
        // The stray word is most likely the secret's value, so the message does not quote it.
        let failure = Failure::usage("a secret's value is never an argument");
        return Err(
            failure.action(format!("pipe it in, or use -f FILE; see `brig help {}`", line.topic))
        );
    }
    let name = name(line)?;
    let vault = Vault::new(context);
    let file = line.value(&flags::VALUE_FILE).filter(|path| *path != "-");
    if file.is_some() && line.has(&flags::STDIN) {
        return Err(Failure::general("--stdin and -f FILE cannot both be given"));
    }
    let store = vault.required()?;
    // The check runs twice: before the value is read, to fail early, and under the lock, to rule out a race.
    check(store, name)?;
    let value = read_value(line, file)?;
    let lock = vault.lock()?;
    check(store, name)?;
    store.write(name, &Item { value, provenance: Provenance::default() })?;
    drop(lock);
    live::after_secret(context, &vault, name, &Spinner).map(console::errors)
}

fn read_value(line: &Line, file: Option<&str>) -> Result<Secret> {
    let value = match file {
        Some(path) => {
            File::open(path).and_then(value::exact).or_cannot(format_args!("store {path}"))?
        }
        None if io::stdin().is_terminal() => {
            let piped = format!(
                "read -rs value; printf %s \"$value\" | brig {} {}",
                line.topic,
                line.operand(0)
            );
            let failure = Failure::general("stdin is a terminal, which would show the value");
            return Err(failure.action(format!("pipe it in: {piped}")).action("or use -f FILE"));
        }
        // The value is not read through `Stdin`, whose buffer would keep a copy of it.
        None => io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .map(File::from)
            .and_then(value::piped)
            .or_cannot("store the value")?,
    };
    match value.expose() {
        [] => Err(Failure::general("the value is empty, so nothing was stored")),
        _ => Ok(value),
    }
}

pub fn read(context: &Context, line: &Line) -> Result<u8> {
    let name = name(line)?;
    let vault = Vault::new(context);
    let item = vault.required()?.read(name)?.ok_or_else(|| absent(name))?;
    console::write(item.value.expose())?;
    if io::stdout().is_terminal() {
        console::write(b"\n")?;
        context.warn(Notice::new("that value is now in this terminal's scrollback"));
    }
    Ok(0)
}

pub fn delete(context: &Context, line: &Line) -> Result<u8> {
    let name = name(line)?;
    let vault = Vault::new(context);
    let store = vault.required()?;
    check_present(store, name)?;
    console::require_consent(line, "removed", &format!("delete the secret {name}?"))?;
    vault.lock().and_then(|_lock| store.delete(name))?;
    let status = live::after_secret(context, &vault, name, &Spinner).map(console::errors);
    console::print(format!("deleted {name}")).and(status)
}

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    #[derive(Serialize)]
    struct Entry {
        name: String,
        #[serde(skip_serializing_if = "is_default")]
        modified: Option<String>,
        #[serde(skip_serializing_if = "is_default")]
        provenance: Option<String>,
    }

    let mut listed = Vault::new(context).required()?.list()?;
    listed.sort_by(|one, other| one.name.cmp(&other.name));
    listed.dedup_by(|one, other| one.name == other.name);
    if line.has(&flags::JSON) {
        let entries = listed.into_iter().map(|listed| Entry {
            name: listed.name,
            modified: listed.modified.map(|time| time.to_string()),
            provenance: listed.provenance.from,
        });
        console::print_report("SecretList", entries.collect::<Vec<_>>())?;
    } else if listed.is_empty() {
        console::print(
            "no secrets; `brig secret import <agent>` or `brig secret create <name>` stores one",
        )?;
    } else {
        let mut rows = vec![["NAME", "UPDATED", "FROM"].map(String::from).to_vec()];
        rows.extend(listed.into_iter().map(|listed| {
            vec![
                listed.name,
                listed.modified.map_or("-".into(), console::local_time),
                listed.provenance.from.unwrap_or("-".into()),
            ]
        }));
        console::print(console::table(&rows, "  ", &[]))?;
    }
    Ok(0)
}

fn name(line: &Line) -> Result<&str> {
    check_name(line.operand(0)).map(|()| line.operand(0)).map_err(Failure::general)
}

fn check_present(store: &dyn Store, name: &str) -> Result<()> {
    if store.has(name)? { Ok(()) } else { Err(absent(name)) }
}

fn absent(name: &str) -> Failure {
    Failure::general(format!("there is no secret {name}"))
        .action(format!("`brig secret create {name}` stores it"))
}
