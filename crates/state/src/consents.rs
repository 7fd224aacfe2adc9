//! The user's answers to the questions that are asked once for a project, such as whether to use a billed key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use brig_base::{Context, Format, Result, files};
use serde::{Deserialize, Serialize};

use crate::project;

const FORMAT: Format = Format { version: 1, advice: "delete that file, to be asked again" };

/// One project's answers, by the keys of their questions.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Consents {
    answers: BTreeMap<String, bool>,
}

fn path(context: &Context, project_id: &str) -> PathBuf {
    project::directory(context, project_id).join("consents.json")
}

impl Consents {
    pub fn load(context: &Context, project_id: &str) -> Result<Consents> {
        Ok(FORMAT.read(&path(context, project_id))?.unwrap_or_default())
    }

    pub fn get(&self, key: &str) -> Option<bool> {
        self.answers.get(key).copied()
    }

    /// Stores one answer.
    pub fn set(context: &Context, project_id: &str, key: &str, is_yes: bool) -> Result<()> {
        let _lock = files::lock(&context.dirs.state.join("answers.lock"), || {})?;
        let mut consents = Consents::load(context, project_id)?;
        consents.answers.insert(key.into(), is_yes);
        FORMAT.write(&path(context, project_id), &consents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_of_version_1_opens() {
        let consents: Consents =
            FORMAT.parse(include_bytes!("../../../tests/formats/consents.json")).unwrap();
        assert_eq!(consents.get("bill ANTHROPIC_API_KEY for claude-code"), Some(false));
        assert_eq!(
            consents.get("send your variable NPM_TOKEN to https://npm.example.com/"),
            Some(true)
        );
    }
}
