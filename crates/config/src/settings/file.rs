//! The two files of defaults: the user's, and the administrator's, which can also restrict.

use std::path::Path;

use brig_base::{Context, Failure, Result, files};
use serde::{Deserialize, Deserializer};

use super::keys::{layer_in, with_settings};
use super::property::Place;
use super::table::{Layer, protects_nothing};
use crate::document::{Document, Problem, invalid};

/// The settings of the administrator's config and of the user's. A file that is not there gives empty layers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigFiles {
    /// The administrator's defaults.
    pub system: Layer,
    pub restrictions: Layer,
    pub user: Layer,
}

/// The settings of the user's config.
#[derive(Debug, Default, PartialEq)]
pub struct ConfigFile(pub Layer);

#[derive(Default, Deserialize)]
#[serde(remote = "Self", default)]
struct SystemFile {
    #[serde(skip)]
    defaults: Layer,
    #[serde(deserialize_with = "restrictions")]
    restrictions: Layer,
}

impl ConfigFiles {
    /// Loads both files. One that does not load is a failure, since a sandbox would run without what it restricts.
    pub fn load(context: &Context) -> Result<ConfigFiles> {
        let SystemFile { defaults, restrictions } =
            read(&context.dirs.system_config, SystemFile::load).map_err(|failure| {
                failure.action("ask this machine's administrator to correct it")
            })?;
        let ConfigFile(user) = read(&context.dirs.user_config(), ConfigFile::load)
            .map_err(|failure| failure.action("correct it with `brig config edit`"))?;
        Ok(ConfigFiles { system: defaults, restrictions, user })
    }
}

impl ConfigFile {
    pub fn load(document: &Document) -> Result<ConfigFile, Problem> {
        document.parse().map(Option::unwrap_or_default)
    }
}

impl SystemFile {
    fn load(document: &Document) -> Result<SystemFile, Problem> {
        let file: SystemFile = document.parse().map(Option::unwrap_or_default)?;
        if file.restrictions.protect.as_deref().is_some_and(protects_nothing) {
            let cause = "none restricts nothing; `protect: []` keeps protection on";
            return Err(document.explain(invalid("restrictions.protect", cause)));
        }
        Ok(file)
    }
}

/// The document at `path`, if there is one. A link that leads nowhere is an error.
pub(super) fn document_at(path: &Path) -> Result<Option<Document>, Problem> {
    Ok(files::optional(path.symlink_metadata())?.map(|_| Document::read(path)).transpose()?)
}

pub(super) fn does_not_load(path: &Path, problem: Problem) -> Failure {
    Failure::general(format!("{} does not load: {problem}", path.display()))
}

fn read<T: Default>(path: &Path, load: fn(&Document) -> Result<T, Problem>) -> Result<T> {
    let loaded = document_at(path).and_then(|document| document.as_ref().map(load).transpose());
    loaded.map(Option::unwrap_or_default).map_err(|problem| does_not_load(path, problem))
}

fn restrictions<'de, D: Deserializer<'de>>(from: D) -> Result<Layer, D::Error> {
    layer_in(from, Place::Restrictions)
}

impl<'de> Deserialize<'de> for ConfigFile {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<ConfigFile, D::Error> {
        layer_in(from, Place::Config).map(ConfigFile)
    }
}

impl<'de> Deserialize<'de> for SystemFile {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<SystemFile, D::Error> {
        let (file, defaults) =
            with_settings(from, Place::Config, |keys| SystemFile::deserialize(keys))?;
        Ok(SystemFile { defaults, ..file })
    }
}
