//! `brig agent`.

mod list;

use std::path::{Path, PathBuf};

use brig_base::{Context, Failure, Notice, Result, ResultExt, files, json};
use brig_config::document::{self, Document, EXTENSIONS, Named};
use brig_config::profile::{ALIASES, Agent, Catalog, Profile};
use brig_sandbox::inventory::Inventory;
use brig_sandbox::{RuntimeSelection, live};

pub use self::list::ls;
use crate::console::Spinner;
use crate::grammar::{Line, flags};
use crate::{console, editor};

const FIELD_GUIDE: &str = include_str!("field-guide.txt");
const GUIDE_OPENING: &str = "# A brig profile.";

/// `brig agent export`, and `brig agent show`, which is the same with no destination.
pub fn export(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let agent = catalog.find(line.operand(0))?;
    match line.operands.get(1) {
        Some(name) => {
            copy(context, line, &catalog, &agent, name)?;
            return live::after_profile(context, name, &Spinner).map(console::errors);
        }
        None if line.has(&flags::JSON) => console::print_document(&agent.profile)?,
        None => drop(console::write(with_guide(&agent.document.text).as_bytes())?),
    }
    Ok(0)
}

pub fn new(context: &Context, line: &Line) -> Result<u8> {
    let name = line.operand(0);
    let from = line.value(&flags::FROM_AGENT).ok_or_else(|| {
        Failure::usage("agent new needs an agent to copy")
            .action(format!("for example: brig agent new {name} --from claude"))
    })?;
    let catalog = Catalog::load(context);
    copy(context, line, &catalog, &catalog.find(from)?, name)?;
    live::after_profile(context, name, &Spinner).map(console::errors)
}

fn with_guide(text: &str) -> String {
    let guide = if text.trim_start().starts_with(GUIDE_OPENING) { "" } else { FIELD_GUIDE };
    format!("{guide}{text}{}", if text.ends_with('\n') { "" } else { "\n" })
}

fn copy(
    context: &Context,
    line: &Line,
    catalog: &Catalog,
    agent: &Agent,
    name: &str,
) -> Result<()> {
    if name.contains('/') {
        let redirect =
            format!("to write a file elsewhere: brig agent show {} > {name}", agent.profile.name);
        return Err(
            Failure::general(format!("{name:?} is a path, and a name is needed")).action(redirect)
        );
    } else if let Some((_, owner)) = ALIASES.iter().find(|(alias, _)| *alias == name) {
        return Err(Failure::general(format!("the name {name} is an alias of {owner}"))
            .action("choose another"));
    }
    catalog.check_available(name)?;
    let in_the_way =
        files_named(context, name).into_iter().find(|path| path.symlink_metadata().is_ok());
    let in_the_way =
        in_the_way.or_else(|| catalog.directory.get(name).map(|file| file.path.clone()));
    if let Some(path) = in_the_way.filter(|_| !line.has(&flags::FORCE)) {
        return Err(Failure::general(format!("{} exists", path.display()))
            .action("pass --force to overwrite it"));
    }

    let mut profile = agent.profile.clone();
    profile.name = name.into();
    if line.has(&flags::JSON) {
        let path =
            store(context, catalog, name, "json", (json::indented(&profile) + "\n").as_bytes())?;
        context.warn(Notice::new(format!("{} created", path.display())));
        return console::print_document(&profile);
    }
    // A YAML anchor on the name would carry the change to other fields, so the result is read back and compared.
    let is_faithful = |text: &String| {
        let copy = Profile::load(&Document::new(text.clone().into()));
        copy.ok().zip(Profile::load(&agent.document).ok()).is_some_and(|(copy, mut original)| {
            original.name = name.into();
            copy == original
        })
    };
    let text =
        agent.document.renamed(name).map(|text| with_guide(&text)).filter(is_faithful).ok_or_else(
            || {
                Failure::general(format!(
                    "cannot change only the name in the profile {}",
                    agent.profile.name
                ))
                .action("copy it with --json")
            },
        )?;
    let path = store(context, catalog, name, "yaml", text.as_bytes())?;
    console::print(format!("{} created", path.display()))
}

pub fn import(context: &Context, line: &Line) -> Result<u8> {
    let (source, read) = match line.operand(0) {
        "-" => {
            ("stdin", files::read_limited(std::io::stdin(), document::MAX_SIZE).map(Document::new))
        }
        path => (path, Document::read(Path::new(path))),
    };
    let mut document = read.or_cannot(format_args!("read {source}"))?;
    let profile = Profile::load(&document).or_cannot(format_args!("import {source}"))?;
    let name = &profile.name;
    let catalog = Catalog::load(context);
    catalog.complete(&profile, &document)?;
    catalog.check_available(name)?;
    let extension = if document.is_json() { "json" } else { "yaml" };
    let destination = context.dirs.profiles.join(format!("{name}.{extension}"));
    if let Some(other) = catalog
        .directory
        .files
        .iter()
        .find(|file| file.path == destination && file.value.name != *name)
    {
        let text = format!("{} holds another profile, {}", destination.display(), other.value.name);
        return Err(Failure::general(text).action("rename that file first"));
    }
    if !document.text.ends_with('\n') && str::from_utf8(&document.bytes).is_ok() {
        document.bytes.push(b'\n');
    }
    let path = store(context, &catalog, name, extension, &document.bytes)?;
    console::print(format!("imported {name} to {}", path.display()))?;
    live::after_profile(context, name, &Spinner).map(console::errors)
}

fn files_named(context: &Context, name: &str) -> [PathBuf; 3] {
    EXTENSIONS.map(|extension| context.dirs.profiles.join(format!("{name}.{extension}")))
}

/// Writes `<name>.<extension>`, in place of that profile's files with other extensions.
fn store(
    context: &Context,
    catalog: &Catalog,
    name: &str,
    extension: &str,
    bytes: &[u8],
) -> Result<PathBuf> {
    let path = context.dirs.profiles.join(format!("{name}.{extension}"));
    files::replace(&path, bytes, 0o644)?;
    let holds_another = |path: &PathBuf| {
        catalog.directory.files.iter().any(|file| file.path == *path && file.value.name != name)
    };
    for old in files_named(context, name).iter().filter(|old| **old != path && !holds_another(old))
    {
        files::optional(std::fs::remove_file(old))
            .or_cannot(format_args!("remove {}", old.display()))?;
    }
    // Loading the catalog prints a warning if yet another file declares the name.
    Catalog::load(context);
    Ok(path)
}

pub fn edit(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let name = catalog.canonical(line.operand(0));
    let Some(path) = catalog.directory.path_to_edit(name) else {
        catalog.find(line.operand(0))?;
        return Err(Failure::general(format!("{name} is built in, and has no file to edit"))
            .action(format!("copy it: brig agent new mine --from {name}"))
            .action(format!("or override it: brig agent export {name} {name}")));
    };
    let document = Document::read(path).or_cannot(format_args!("read {}", path.display()))?;
    editor::edit(context, path, &document.bytes, |edited: &Profile| match edited.name == name {
        true => Ok(()),
        false => catalog
            .check_available(&edited.name)
            .and_then(|()| check_unused(context, &catalog, name)),
    })?;
    console::print(format!("{} updated", path.display()))?;
    let edited = Catalog::load_quietly(context);
    edited.has(name).then(|| edited.find(name)).transpose()?;
    live::after_profile(context, name, &Spinner).map(console::errors)
}

pub fn rm(context: &Context, line: &Line) -> Result<u8> {
    let catalog = Catalog::load(context);
    let typed = line.operand(0);
    let name = catalog.canonical(typed);
    let paths = catalog.directory.paths(name);
    if paths.is_empty() {
        catalog.find(typed)?;
        return Err(Failure::general(format!("{name} is built in, so there is no file to remove")));
    }
    check_unused(context, &catalog, name)?;
    // brig asks only about the files whose name is not what the user typed.
    let unnamed = paths.iter().filter(|path| path.file_stem().is_some_and(|stem| stem != typed));
    let unnamed: Vec<_> = unnamed.map(|path| path.display().to_string()).collect();
    if !unnamed.is_empty() {
        console::require_consent(
            line,
            "removed",
            &format!("delete {}, where {name} is declared?", unnamed.join(" and ")),
        )?;
    }
    for path in paths {
        std::fs::remove_file(path).or_cannot(format_args!("remove {}", path.display()))?;
        console::print(format!("removed {}", path.display()))?;
    }
    live::after_profile(context, name, &Spinner).map(console::errors)
}

/// Refuses to remove an agent that has a sandbox, which would then have no ref to remove it by. An
/// override may go, since its built-in stays.
fn check_unused(context: &Context, catalog: &Catalog, name: &str) -> Result<()> {
    if Catalog::built_in(name).is_some() {
        return Ok(());
    }
    let descendants = catalog.descendants(name).join(", ");
    if !descendants.is_empty() {
        return Err(Failure::general(format!("{name} is extended by {descendants}"))
            .action("remove those first, or change what they extend"));
    }
    RuntimeSelection::make(context, catalog.directory.get(name).map(|file| &file.value), None)?;
    let inventory = Inventory::take(context, catalog)?;
    let records = inventory.entries.iter().flat_map(|entry| &entry.record);
    let refs: Vec<_> =
        records.filter(|record| record.agent == name).map(|record| record.reference()).collect();
    if refs.is_empty() {
        return inventory.failures.first().map_or(Ok(()), |failure| {
            Err(failure.clone().note(format!("so {name} may still have a sandbox")))
        });
    }
    let failure = Failure::general(format!("{name} still has a sandbox; remove it first"));
    Err(refs
        .into_iter()
        .fold(failure, |failure, reference| failure.action(format!("brig rm {reference}"))))
}
