//! The one record of a sandbox: whose it is, and the settings that belong to it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use brig_base::Format;
use brig_base::json::is_default;
use brig_base::{Context, Failure, Result, ResultExt, files};
use brig_config::brigfile::Documents;
use brig_config::reference::{Ref, slug};
use brig_config::settings::Layer;
use serde::{Deserialize, Serialize};

use crate::project::Project;

pub const FORMAT: Format = Format {
    version: 1,
    advice: "mend the file; or remove the sandbox with `brig rm`, which then keeps its home",
};
pub(crate) const FILE: &str = "record.json";

/// A sandbox's record. An unknown field is an error: a newer brig wrote it, and it may be one that
/// restricts the guest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub runtime: String,
    pub sandbox: String,
    pub agent: String,
    /// The session's name as it was first typed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<String>,
    pub home: PathBuf,
    /// Whether brig made the home, and deletes it with the sandbox.
    pub ephemeral: bool,
    /// A home that brig made, before the session was given another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_home: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: Option<PathBuf>,
    /// An image that was found to lack the agent, so that the sandbox gets the host's agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_without_agent: Option<String>,
    /// The directory of a project session. It stays when that directory has gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub project_root: Option<PathBuf>,
    /// The repositories of `--git-scope`. It is `None` until they have been read or named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git_remotes: Option<Vec<String>>,
    /// Whether the sandbox has run under `--internet ask`, and so has offered its project's hosts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_asked: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signing: Option<Signing>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<TargetRecord>,
    /// The batch that made the sandbox for one of its tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_fork: bool,
    /// The project's [`Project::id`](crate::project::Project), which it keeps when it moves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub project_id: Option<String>,
    /// Where the project first was, if it has moved. The names of the session and its directories come from that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved_from: Option<PathBuf>,
    /// The hosts for which the proxy also adds `GH_TOKEN`, from `BRIG_GIT_HOSTS` as it was last set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git_hosts: Vec<String>,
    /// The servers of the user's provider and registries, from each command since the sandbox's boot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub account_origins: Vec<String>,
    /// The names of the user's variables that each command of a project session gets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env_names: Vec<String>,
    /// The settings that the sandbox remembers. Its network is as it was asked for, before a policy tightened it.
    #[serde(flatten, with = "stored_settings")]
    pub settings: Layer,
}

/// The settings' keys in a record. They take every key that is not the record's own, and so refuse an unknown one.
mod stored_settings {
    use brig_config::settings::Layer;
    use serde::{Deserialize, Deserializer, Serializer, de};
    use serde_json::{Map, Value, json};

    /// The keys that a record spells differently. Each pair has the setting's key, and then the record's.
    const RENAMED: [(&str, &str); 2] = [("network", "posture"), ("publish", "ports")];

    pub fn serialize<S: Serializer>(settings: &Layer, to: S) -> Result<S::Ok, S::Error> {
        let stored = |key: String| {
            RENAMED
                .iter()
                .find(|(own, _)| *own == key)
                .map_or(key, |(_, stored)| stored.to_string())
        };
        let Value::Object(fields) = json!(settings) else { unreachable!("a layer is a struct") };
        to.collect_map(fields.into_iter().map(|(key, value)| (stored(key), value)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Layer, D::Error> {
        let mut fields = Map::deserialize(from)?;
        // A record inside another file may have a version of its own.
        fields.remove("version");
        for (own, stored) in RENAMED {
            let value = fields.remove(stored);
            fields.extend(value.map(|value| (own.to_owned(), value)));
        }
        serde_json::from_value(fields.into()).map_err(de::Error::custom)
    }
}

/// The Brigfile's target that a sandbox was made for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TargetRecord {
    pub name: String,
    /// The label of a further session of the target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session: Option<String>,
    /// The Brigfile's path.
    pub file: PathBuf,
    /// The text of the Brigfile and of the files that it names, as last approved. Only a command with `--target` reads
    /// them from the project.
    pub documents: Documents,
}

/// What a sandbox remembers of how the user's git signs commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Signing {
    /// The files that the user's settings came from. A guest can make an `includeIf` bring in others.
    pub files: BTreeSet<PathBuf>,
    /// Whether the sandbox's commits are signed.
    pub is_on: bool,
}

impl Record {
    /// Reads a sandbox's record. One that cannot be read is a failure, never an empty record.
    pub fn load(context: &Context, sandbox: &str) -> Result<Option<Record>> {
        Record::load_in(&directory(context, sandbox))
    }

    /// Reads the record in `directory`, which is or was a sandbox's.
    pub fn load_in(directory: &Path) -> Result<Option<Record>> {
        let path = directory.join(FILE);
        FORMAT.read(&path)
    }

    pub fn save(&self, context: &Context) -> Result<()> {
        self.save_in(&directory(context, &self.sandbox))
    }

    /// Writes the record into `directory`, which is or is to become the sandbox's.
    pub fn save_in(&self, directory: &Path) -> Result<()> {
        FORMAT.write(&directory.join(FILE), self)
    }

    /// The ref that names the session. A target's ref is its sandbox's name, since its profile may change and need not
    /// be the user's.
    pub fn reference(&self) -> Ref {
        match self.target {
            Some(_) => Ref { agent: self.sandbox.clone(), label: None },
            None => Ref { agent: self.agent.clone(), label: self.label() },
        }
    }

    /// Where the sandbox's project is, or was when a project session last had it.
    pub fn project_path(&self) -> Option<&PathBuf> {
        self.project.as_ref().or(self.project_root.as_ref())
    }

    /// Whether the sandbox's project is the one at `directory` now, and not an earlier project at that path.
    pub fn is_of(&self, context: &Context, directory: &Path) -> bool {
        let project = self.project_id.as_ref().and_then(|id| Project::load(context, id).ok()?);
        project.is_none_or(|project| project.is_at(directory))
    }

    /// The session's label, as it appears in refs and in the attachments of policies.
    pub fn label(&self) -> Option<String> {
        self.session.as_deref().map(slug)
    }

    /// The home that is brig's to delete. Only a direct child of `homes/` ever is.
    pub fn made_home(&self, context: &Context) -> Option<&PathBuf> {
        let home = if self.ephemeral { &self.home } else { self.earlier_home.as_ref()? };
        let parent = home.parent().map(brig_base::paths::real_prefix);
        (home.file_name().is_some() && parent == Some(context.dirs.homes())).then_some(home)
    }

    /// The ports that the sandbox publishes.
    pub fn ports(&self) -> &[brig_config::port::Port] {
        self.settings.publish.as_deref().unwrap_or_default()
    }

    /// The host's side of each `--mount`.
    pub fn mounted(&self) -> impl Iterator<Item = PathBuf> {
        self.settings.mounts.iter().flatten().map(|text| brig_config::mount::split(text).0.into())
    }

    /// Finds any sandbox's project, mount or home that lies inside `home`, and so would be deleted with it. The home
    /// that brig made for this sandbox does not count.
    pub fn mount_inside(&self, context: &Context, home: &Path) -> Option<PathBuf> {
        let records = readable(context).into_iter().chain([self.clone()]);
        let mut mounted = records.flat_map(|record| {
            let is_named = !record.ephemeral || record.sandbox != self.sandbox;
            let mounts: Vec<_> = record.mounted().collect();
            record.project.into_iter().chain(is_named.then_some(record.home)).chain(mounts)
        });
        mounted.find(|directory| directory.starts_with(home))
    }
}

/// The sandbox's directory, which holds the record and whatever its runtime keeps.
pub fn directory(context: &Context, sandbox: &str) -> PathBuf {
    context.dirs.sandboxes().join(sandbox)
}

pub fn path(context: &Context, sandbox: &str) -> PathBuf {
    directory(context, sandbox).join(FILE)
}

pub fn lock_path(context: &Context, sandbox: &str) -> PathBuf {
    context.dirs.state.join("locks").join(sandbox)
}

/// The file on which each command in the sandbox holds a shared lock.
pub fn attached_path(context: &Context, sandbox: &str) -> PathBuf {
    context.dirs.state.join("attached").join(sandbox)
}

/// The sorted names of the sandboxes that have a directory.
pub fn sandboxes(context: &Context) -> Result<Vec<String>> {
    names_in(&context.dirs.sandboxes())
}

/// The names of all sandboxes that have a lock file. That includes those that a command is making at this moment, and
/// some that are gone.
pub fn ever_locked(context: &Context) -> Result<Vec<String>> {
    names_in(&context.dirs.state.join("locks"))
}

fn names_in(top: &Path) -> Result<Vec<String>> {
    let entries =
        files::optional(fs::read_dir(top)).or_cannot(format_args!("list {}", top.display()))?;
    let names =
        entries.into_iter().flatten().flatten().filter_map(|e| e.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.starts_with("brig-")).collect();
    names.sort();
    Ok(names)
}

/// The records of all sandboxes, less those that cannot be read.
pub fn readable(context: &Context) -> Vec<Record> {
    let names = sandboxes(context).unwrap_or_default();
    names.iter().filter_map(|sandbox| Record::load(context, sandbox).ok()?).collect()
}

/// Deletes the sandbox's directory, with its record and all else in it.
pub fn forget(context: &Context, sandbox: &str) -> Result<()> {
    let directory = directory(context, sandbox);
    files::remove_tree(&directory).or_cannot(format_args!("remove {}", directory.display()))
}

/// Takes the sandbox's lock, which serialises the commands that change it. `waiting` is called if another command has
/// it. The lock file outlives the sandbox, since waiting commands hold it open.
pub fn lock(context: &Context, sandbox: &str, waiting: impl FnOnce()) -> Result<File> {
    files::lock(&lock_path(context, sandbox), waiting)
}

/// Takes the sandbox's lock, unless another command has it.
pub fn try_lock(context: &Context, sandbox: &str) -> Option<File> {
    files::try_lock(&lock_path(context, sandbox))
}

pub fn is_locked(context: &Context, sandbox: &str) -> bool {
    files::is_locked(&lock_path(context, sandbox))
}

/// Marks a home whose session has ended, for the next run to delete. A home that merely lacks a
/// record is never deleted: it may be someone's only copy.
pub struct Discarded(PathBuf);

impl Discarded {
    /// The marker for `home`, whether or not it has been set.
    pub fn of(context: &Context, home: &Path) -> Discarded {
        Discarded(context.dirs.state.join("discarded").join(home.file_name().unwrap_or_default()))
    }

    pub fn mark(&self) -> Result<()> {
        files::replace(&self.0, b"", 0o600)
    }

    pub fn unmark(&self) -> Result<()> {
        files::optional(fs::remove_file(&self.0))
            .map(drop)
            .or_cannot(format_args!("remove {}", self.0.display()))
    }

    /// Deletes the home if it is marked.
    pub fn sweep(&self, home: &Path) -> Result<()> {
        if !self.0.exists() {
            return Ok(());
        }
        files::remove_tree(home).map_err(|error| {
            Failure::general(format!("cannot delete the guest home {}: {error}", home.display()))
                .note("the next run of this session tries again")
        })?;
        self.unmark()
    }
}
