//! What the user has approved for a target's session. It is kept apart from the sandbox's directory, since that is
//! deleted if the first start fails.

use std::path::PathBuf;

use brig_base::Format;
use brig_base::digest::Digest;
use brig_base::{Context, Result, ResultExt, files, json};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format { version: 1, advice: "delete that file and approve again" };

/// Each subject of an approval, with its lines.
pub type Terms = IndexMap<String, Vec<String>>;

#[derive(Serialize, Deserialize)]
struct Stored {
    terms: Terms,
}

pub fn digest(terms: &Terms) -> Digest {
    Digest::of(json::compact(terms))
}

pub fn load(context: &Context, sandbox: &str) -> Result<Option<Terms>> {
    let path = path(context, sandbox);
    let stored = FORMAT.read::<Stored>(&path);
    let stored = stored.or_cannot(format_args!("read the approval {}", path.display()));
    Ok(stored?.map(|stored| stored.terms))
}

pub fn save(context: &Context, sandbox: &str, terms: &Terms) -> Result<()> {
    FORMAT.write(&path(context, sandbox), &Stored { terms: terms.clone() })
}

pub fn forget(context: &Context, sandbox: &str) -> Result<()> {
    let path = path(context, sandbox);
    files::remove_tree(&path).or_cannot(format_args!("remove {}", path.display()))
}

pub fn path(context: &Context, sandbox: &str) -> PathBuf {
    context.dirs.state.join("approvals").join(format!("{sandbox}.json"))
}
