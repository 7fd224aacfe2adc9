//! What the user has approved for a target's session. It is kept apart from the sandbox's directory,
//! which a first start that fails takes back.

use std::path::PathBuf;

use brig_base::digest::Digest;
use brig_base::{Context, Result, ResultExt, files, json};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// Each subject of an approval, with its lines.
pub type Terms = IndexMap<String, Vec<String>>;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    terms: Terms,
}

pub fn digest(terms: &Terms) -> Digest {
    Digest::of(json::compact(terms))
}

pub fn load(context: &Context, sandbox: &str) -> Result<Option<Terms>> {
    let path = path(context, sandbox);
    let stored = files::read_versioned::<Stored>(&path, VERSION);
    let stored = stored.or_cannot(format_args!("read the approval {}", path.display()));
    Ok(stored
        .map_err(|failure| failure.action("upgrade brig, or delete that file and approve again"))?
        .map(|stored| stored.terms))
}

pub fn save(context: &Context, sandbox: &str, terms: &Terms) -> Result<()> {
    let text = json::indented(&Stored { version: VERSION, terms: terms.clone() }) + "\n";
    files::replace(&path(context, sandbox), text.as_bytes(), 0o600)
}

pub fn forget(context: &Context, sandbox: &str) -> Result<()> {
    let path = path(context, sandbox);
    files::remove_tree(&path).or_cannot(format_args!("remove {}", path.display()))
}

pub fn path(context: &Context, sandbox: &str) -> PathBuf {
    context.dirs.state.join("approvals").join(format!("{sandbox}.json"))
}
