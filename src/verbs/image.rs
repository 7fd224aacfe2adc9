//! `brig image`.

use brig_base::digest::Digest;
use brig_base::json::is_default;
use brig_base::{Context, Failure, Notice, Result, text};
use brig_config::profile::Catalog;
use brig_image::source::{Pull, Source};
use brig_image::trust::Verify;
use brig_image::{Library, Name, Stored};
use brig_plan::request::Request;
use brig_sandbox::images::{Users, of_agent, users};
use serde::Serialize;

use crate::console::{self, Spinner};
use crate::grammar::{Line, flags};
use crate::request;

const SHORT_ID: usize = 12;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    reference: Option<String>,
    id: Digest,
    #[serde(skip_serializing_if = "is_default")]
    digest: Option<Digest>,
    size: u64,
    added: String,
    used_by: Vec<String>,
}

impl Row {
    fn new(stored: &Stored, name: Option<&Name>, users: &Users) -> Row {
        Row {
            reference: name.map(|name| name.reference.clone()),
            id: stored.id.clone(),
            digest: name.map(|name| name.digest.clone()),
            size: stored.size,
            added: stored.added.clone(),
            used_by: users.get(&stored.id).cloned().unwrap_or_default(),
        }
    }

    /// A row for each of the image's names, or one row if it has none.
    fn all(stored: &Stored, users: &Users) -> Vec<Row> {
        let nameless = stored.names.is_empty().then_some(None);
        stored
            .names
            .iter()
            .map(Some)
            .chain(nameless)
            .map(|name| Row::new(stored, name, users))
            .collect()
    }

    fn short_id(&self) -> String {
        self.id.hex()[..SHORT_ID].into()
    }

    fn title(&self) -> String {
        format!("{} ({})", self.reference.clone().unwrap_or(self.short_id()), text::size(self.size))
    }
}

pub fn ls(context: &Context, line: &Line) -> Result<u8> {
    let users = users(context)?;
    let stored = Library::new(context).list()?;
    let mut rows: Vec<_> = stored.iter().flat_map(|stored| Row::all(stored, &users)).collect();
    rows.sort_by_key(|row| (row.reference.is_none(), row.reference.clone(), row.short_id()));
    if line.has(&flags::JSON) {
        console::print_report("ImageList", rows)?;
    } else if rows.is_empty() {
        console::print("no images; `brig run` or `brig image pull` fetches one")?;
    } else {
        let mut cells = vec![["IMAGE", "ID", "SIZE", "USED BY"].map(String::from).to_vec()];
        cells.extend(rows.iter().map(|row| {
            let users = if row.used_by.is_empty() { "-".into() } else { row.used_by.join(", ") };
            vec![
                row.reference.clone().unwrap_or("-".into()),
                row.short_id(),
                text::size(row.size),
                users,
            ]
        }));
        console::print(console::table(&cells, "  ", &[]))?;
    }
    Ok(0)
}

pub fn pull(context: &Context, line: &Line) -> Result<u8> {
    let (source, agent) = named(context, line.operand(0))?;
    let verify = Verify::read(context, &agent)?;
    if matches!(source, Source::Host | Source::Saved(_)) {
        return Err(Failure::general(format!(
            "{source} is on this machine, so there is nothing to pull"
        )));
    }
    let image = Library::new(context).obtain(&source, Pull::Always, &verify, None, &Spinner)?;
    image.map_or(Ok(0), |image| report_one(context, line, "pulled", &image.stored, &source))
}

pub fn save(context: &Context, line: &Line) -> Result<u8> {
    let name = line.operand(1);
    let source = Source::saved(name.strip_prefix("local:").unwrap_or(name))?;
    let sandbox = request::sandbox(context, line, &Request::default())?;
    let id = sandbox.save_image(&source, line.has(&flags::REPLACE_IMAGE), &Spinner)?;
    let stored = Library::new(context).list()?.into_iter().find(|stored| stored.id == id);
    stored.map_or(Ok(0), |stored| report_one(context, line, "saved", &stored, &source))
}

pub fn rm(context: &Context, line: &Line) -> Result<u8> {
    let library = Library::new(context);
    let removal = library.for_removal(&Spinner)?;
    let typed = line.operand(0);
    let users = users(context)?;
    let all = library.list()?;
    let hex = typed.strip_prefix("sha256:").unwrap_or(typed);
    let by_id =
        all.into_iter().find(|stored| hex.len() >= SHORT_ID && stored.id.hex().starts_with(hex));
    let (stored, reference) = match by_id {
        Some(stored) => (stored, None),
        None => {
            let source = named(context, typed)?.0;
            let missing = || {
                Failure::not_found(format!("there is no image {source}"))
                    .action("`brig image ls` lists them")
            };
            let stored = library.find(&source)?.ok_or_else(missing)?.0;
            let reference = source.to_string();
            let is_listed = stored.names.iter().any(|name| name.reference == reference);
            (stored, is_listed.then_some(reference))
        }
    };
    if let Some(users) = users.get(&stored.id) {
        let failure = Failure::general(format!("{typed} is in use"));
        return Err(users
            .iter()
            .fold(failure, |failure, user| failure.action(format!("first run `brig rm {user}`"))));
    }
    removal.remove(&stored, reference.as_deref())?;
    let mut rows = Row::all(&stored, &users);
    rows.retain(|row| reference.is_none() || row.reference == reference);
    report_removed(line, &rows)
}

pub fn prune(context: &Context, line: &Line) -> Result<u8> {
    // The set-up steps are pruned before the images' lock is taken, since a running set-up takes that lock while it
    // holds its own.
    let steps = brig_sandbox::setup::prune(context, line.has(&flags::DRY_RUN), &Spinner)?;
    let library = Library::new(context);
    let removal = library.for_removal(&Spinner)?;
    let users = users(context)?;
    let mut unused = library.list()?;
    unused.retain(|stored| {
        !users.contains_key(&stored.id) && (stored.names.is_empty() || !removal.is_saved(stored))
    });
    let layers = removal.size_of_layers();
    if !line.has(&flags::DRY_RUN) {
        unused.iter().try_for_each(|stored| removal.remove(stored, None))?;
        removal.sweep()?;
    }
    let mut rows: Vec<_> = unused.iter().flat_map(|stored| Row::all(stored, &users)).collect();
    rows.sort_by_key(Row::title);
    if layers > 0 {
        let done = if line.has(&flags::DRY_RUN) { "would free" } else { "freed" };
        context.warn(Notice::new(format!("{done} {} of downloaded layers", text::size(layers))));
    }
    if steps > 0 {
        let done = if line.has(&flags::DRY_RUN) { "would clear" } else { "cleared" };
        context.warn(Notice::new(format!("{done} {} of cached set-up steps", text::size(steps))));
    }
    report_removed(line, &rows)
}

/// The image that `typed` names, and the agent whose settings apply. An agent's name stands for its
/// image.
fn named(context: &Context, typed: &str) -> Result<(Source, String)> {
    match Catalog::load(context).find(typed) {
        Ok(agent) => Ok((of_agent(context, &agent.profile)?, agent.profile.name)),
        Err(_) => Ok((Source::parse(context, typed)?, String::new())),
    }
}

fn report_one(
    context: &Context,
    line: &Line,
    done: &str,
    stored: &Stored,
    source: &Source,
) -> Result<u8> {
    let name = stored.names.iter().find(|name| name.reference == source.to_string());
    let row = Row::new(stored, name, &users(context)?);
    match line.has(&flags::JSON) {
        true => console::print_report("Image", row)?,
        false => console::print(format!("{done} {}", row.title()))?,
    }
    Ok(0)
}

fn report_removed(line: &Line, rows: &[Row]) -> Result<u8> {
    let done = if line.has(&flags::DRY_RUN) { "would remove" } else { "removed" };
    match rows {
        _ if line.has(&flags::JSON) => console::print_report("ImageList", rows)?,
        [] => console::print("no images to remove")?,
        _ => rows.iter().try_for_each(|row| console::print(format!("{done} {}", row.title())))?,
    }
    Ok(0)
}
