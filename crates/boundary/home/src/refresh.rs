//! Keeps the host's config files current in the guest home, and keeps what the guest adds to them.

use std::collections::BTreeMap;
use std::path::Path;

use brig_base::digest::Digest;
use brig_base::{Failure, Notice, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::handle::GuestHome;
use crate::instructions::without_own;
use crate::settings;

/// The suffix of the backup that keeps the guest's version of a file when the host's replaces it.
const BACKUP: &str = ".sandbox";

/// What the host wants the guest to have at a path.
pub enum Content {
    /// A plain file. What the guest has appended to its copy is kept.
    File { bytes: Vec<u8>, is_executable: bool },
    /// A settings file, which is merged with the guest's key by key.
    Settings(Value),
}

/// What the guest was last given at a path.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LastCopy {
    File { digest: Digest, size: usize },
    Settings(Value),
}

/// Updates the home at `path` from `last` to `wanted`, and returns what it has then been given. A file that cannot be
/// written only causes a warning, or the guest could block every later run.
pub fn refresh(
    path: &Path,
    last: &BTreeMap<String, LastCopy>,
    wanted: &BTreeMap<String, Content>,
    warn: &dyn Fn(Notice),
) -> Result<BTreeMap<String, LastCopy>> {
    let home = GuestHome::open(path)?;
    let mut given = BTreeMap::new();
    for path in wanted.keys().chain(last.keys().filter(|path| !wanted.contains_key(*path))) {
        let file = File { home: &home, path, warn };
        let last = last.get(path);
        let now = match (wanted.get(path), last) {
            (Some(Content::File { bytes, is_executable }), _) => {
                file.update(last, bytes, *is_executable).map(Some)
            }
            (Some(Content::Settings(new)), _) => {
                file.merge(last, Some(new)).map(|()| Some(LastCopy::Settings(new.clone())))
            }
            (None, Some(LastCopy::Settings(_))) => file.merge(last, None).map(|()| None),
            (None, _) => file.withdraw(last).map(|()| None),
        };
        given.extend(
            now.map_err(|failure| warn(failure.notice))
                .unwrap_or(last.cloned())
                .map(|now| (path.clone(), now)),
        );
    }
    Ok(given)
}

struct File<'a> {
    home: &'a GuestHome,
    path: &'a str,
    warn: &'a dyn Fn(Notice),
}

fn given(bytes: &[u8]) -> LastCopy {
    LastCopy::File { digest: Digest::of(bytes), size: bytes.len() }
}

impl File<'_> {
    fn update(&self, last: Option<&LastCopy>, new: &[u8], is_executable: bool) -> Result<LastCopy> {
        let now = given(new);
        if last == Some(&now) && self.home.has_content(self.path) {
            return Ok(now);
        }
        let own = without_own(&self.home.read(self.path)?.unwrap_or_default());
        let appended = match last {
            Some(LastCopy::File { size, .. }) => {
                own.split_at_checked(*size).filter(|(start, _)| Some(&given(start)) == last)
            }
            _ => None,
        };
        if appended.is_none() && !own.is_empty() && own != new {
            self.set_aside(&own)?;
        }
        let bytes = [new, appended.unwrap_or_default().1].concat();
        self.home.write(self.path, &bytes, if is_executable { 0o755 } else { 0o644 }).map(|()| now)
    }

    fn withdraw(&self, last: Option<&LastCopy>) -> Result<()> {
        match self.home.read(self.path)? {
            Some(own) if Some(&given(&without_own(&own))) == last => self.home.remove(self.path),
            _ => Ok(()),
        }
    }

    fn merge(&self, last: Option<&LastCopy>, new: Option<&Value>) -> Result<()> {
        let bytes = self.home.read(self.path)?.unwrap_or_default();
        let own = settings::parse(self.path, &bytes).ok();
        if own.is_none() {
            self.set_aside(&bytes)?;
        }
        let last = if let Some(LastCopy::Settings(last)) = last { Some(last) } else { None };
        let merged =
            settings::merge(last, new, own.clone()).unwrap_or(Value::Object(Default::default()));
        if own.as_ref() == Some(&merged) {
            return Ok(());
        }
        let text = settings::print(self.path, &merged)
            .map_err(|cause| Failure::general(format!("cannot write {}: {cause}", self.path)))?;
        self.home.write(self.path, text.as_bytes(), 0o600)
    }

    fn set_aside(&self, own: &[u8]) -> Result<()> {
        let backup = format!("{}{BACKUP}", self.path);
        self.home.write(&backup, own, 0o600)?;
        let notice = Notice::new(format!("your {} replaces the sandbox's own version", self.path));
        (self.warn)(
            notice.note(format!("that is kept as {}", self.home.path.join(backup).display())),
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_follows_the_host_and_nothing_of_the_guests_is_lost() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let path = home.join("a/notes");
        let mut last = BTreeMap::new();
        let mut run = |host: Option<&str>| {
            let content = |text: &str| {
                ("a/notes".into(), Content::File { bytes: text.into(), is_executable: false })
            };
            last = refresh(&home, &last, &host.map(content).into_iter().collect(), &drop).unwrap();
            fs::read_to_string(&path).unwrap_or("missing".into())
        };
        assert_eq!(
            [Some("1"), Some("2"), None, Some("3")].map(&mut run),
            ["1", "2", "missing", "3"]
        );
        fs::write(&path, "3 and more").unwrap();
        assert_eq!(run(Some("44")), "44 and more");
        fs::write(&path, "rewritten").unwrap();
        assert_eq!([Some("44"), Some("5")].map(&mut run), ["rewritten", "5"]);
        assert_eq!(fs::read_to_string(home.join("a/notes.sandbox")).unwrap(), "rewritten");
        fs::write(&path, "").unwrap();
        assert_eq!(run(Some("5")), "5");
    }
}
