//! The sandboxes that `rm` has moved aside, and those that it is in the middle of.
//!
//! A removal begins with one rename of the sandbox's directory, to a name that says how it is to end. So
//! whoever comes next can finish one that was killed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use brig_base::{Context, Result, ResultExt, files};
use jiff::Timestamp;

use crate::record::{self, Record};

/// How long a removed sandbox can be brought back.
pub const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
/// The directory of the removed sandboxes. The number is the version of its layout.
const DIRECTORY: &str = "removed/1";
/// The name under which a removed sandbox's directory holds its guest home.
pub const HOME: &str = "removed-home";
/// The name under which a removed sandbox's directory holds its approval.
pub const APPROVAL: &str = "approval.json";
/// A sparse file in that directory, whose length records how many bytes the sandbox takes.
const SIZE: &str = "size";

/// How a removal ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Deleted,
    Kept,
}

impl Fate {
    pub const ALL: [Fate; 2] = [Fate::Deleted, Fate::Kept];

    fn prefix(self) -> &'static str {
        [".delete-", ".keep-"][self as usize]
    }

    /// The path of the sandbox's directory while its removal is under way. It has the same parent as before, since a
    /// rename within one directory needs no free space.
    pub fn path(self, context: &Context, sandbox: &str) -> PathBuf {
        context.dirs.sandboxes().join(format!("{}{sandbox}", self.prefix()))
    }
}

fn names(directory: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

/// The sandboxes whose removal has begun and not ended.
pub fn under_way(context: &Context) -> Vec<String> {
    let sandbox = |name: String| {
        Fate::ALL.iter().find_map(|fate| name.strip_prefix(fate.prefix())).map(String::from)
    };
    names(&context.dirs.sandboxes()).filter_map(sandbox).collect()
}

/// The directory for the removed sandboxes of one name.
pub fn shelf(context: &Context, sandbox: &str) -> PathBuf {
    context.dirs.state.join(DIRECTORY).join(sandbox)
}

/// A sandbox that `rm` has moved aside, and that can be brought back until it expires.
#[derive(Clone)]
pub struct Removed {
    pub record: Record,
    /// When the sandbox was removed.
    pub time: Timestamp,
    /// The directory that holds it, laid out as the sandbox's own was.
    pub directory: PathBuf,
}

impl Removed {
    /// Moves a sandbox's directory among the removed ones. The directory must hold the guest home already, and takes
    /// `size` bytes.
    pub fn add(context: &Context, sandbox: &str, directory: &Path, size: u64) -> Result<()> {
        File::create(directory.join(SIZE))
            .and_then(|note| note.set_len(size))
            .or_log("note a sandbox's size");
        let target = shelf(context, sandbox).join(Timestamp::now().as_microsecond().to_string());
        files::make_private_directory(&shelf(context, sandbox))?;
        fs::rename(directory, &target).or_cannot(format_args!("write {}", target.display()))
    }

    /// All the removed sandboxes, the oldest first.
    pub fn all(context: &Context) -> Result<Vec<Removed>> {
        let mut all = Vec::new();
        for sandbox in names(&context.dirs.state.join(DIRECTORY)) {
            for name in names(&shelf(context, &sandbox)) {
                let directory = shelf(context, &sandbox).join(&name);
                let time =
                    name.parse().ok().and_then(|time| Timestamp::from_microsecond(time).ok());
                // A sandbox whose deletion was cut short has no record, and counts as expired.
                let record = Record::load_in(&directory)?;
                let time = time.filter(|_| record.is_some()).unwrap_or_default();
                all.push(Removed {
                    record: record
                        .unwrap_or(Record { sandbox: sandbox.clone(), ..Record::default() }),
                    time,
                    directory,
                });
            }
        }
        all.sort_by_key(|removed| removed.time);
        Ok(all)
    }

    /// The records of the removed sandboxes that can still be brought back.
    pub fn records(context: &Context) -> Vec<Record> {
        let all = Removed::all(context).or_log("read the removed sandboxes").unwrap_or_default();
        all.into_iter()
            .filter(|removed| !removed.is_expired())
            .map(|removed| removed.record)
            .collect()
    }

    /// The bytes that the sandbox took when it was removed, or 0 if that was not noted.
    pub fn size(&self) -> u64 {
        self.directory.join(SIZE).metadata().map_or(0, |note| note.len())
    }

    pub fn is_expired(&self) -> bool {
        self.time < Timestamp::now().saturating_sub(KEPT_FOR).unwrap_or_default()
    }

    /// Deletes the sandbox for good. Its record goes first, so that a half-deleted one is never brought back.
    pub fn delete(&self) -> Result<()> {
        let deleted = files::remove_tree(&self.directory.join(record::FILE))
            .and_then(|()| files::remove_tree(&self.directory));
        // An error is ignored: the parent stays if it holds other removed sandboxes of this name.
        let _ = self.directory.parent().map(fs::remove_dir);
        deleted.or_cannot(format_args!("remove {}", self.directory.display()))
    }
}
