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
pub enum RemovalKind {
    Deleted,
    Kept,
}

impl RemovalKind {
    pub const ALL: [RemovalKind; 2] = [RemovalKind::Deleted, RemovalKind::Kept];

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
        RemovalKind::ALL.iter().find_map(|fate| name.strip_prefix(fate.prefix())).map(String::from)
    };
    names(&context.dirs.sandboxes()).filter_map(sandbox).collect()
}

/// The directory for the removed sandboxes of one name.
pub fn directory_for(context: &Context, sandbox: &str) -> PathBuf {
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
        let target =
            directory_for(context, sandbox).join(Timestamp::now().as_microsecond().to_string());
        files::make_private_directory(&directory_for(context, sandbox))?;
        fs::rename(directory, &target).or_cannot(format_args!("write {}", target.display()))
    }

    /// All the removed sandboxes, the oldest first.
    pub fn all(context: &Context) -> Result<Vec<Removed>> {
        Removed::each(context).into_iter().collect()
    }

    /// The records of the removed sandboxes that can still be brought back. One that cannot be read is left out.
    pub fn records(context: &Context) -> Vec<Record> {
        let readable = Removed::each(context)
            .into_iter()
            .filter_map(|each| each.or_log("read a removed sandbox"));
        readable.filter(|removed| !removed.is_expired()).map(|removed| removed.record).collect()
    }

    fn each(context: &Context) -> Vec<Result<Removed>> {
        let mut all = Vec::new();
        for sandbox in names(&context.dirs.state.join(DIRECTORY)) {
            let parent = directory_for(context, &sandbox);
            all.extend(
                names(&parent).map(|name| Removed::read(&sandbox, parent.join(&name), &name)),
            );
        }
        all.sort_by_key(|each| each.as_ref().ok().map(|removed| removed.time));
        all
    }

    /// `name` is that of `directory`: the time of the removal, in microseconds.
    fn read(sandbox: &str, directory: PathBuf, name: &str) -> Result<Removed> {
        let time = name.parse().ok().and_then(|time| Timestamp::from_microsecond(time).ok());
        // A sandbox whose deletion was cut short has no record, and counts as expired.
        let record = Record::load_in(&directory)?;
        let time = time.filter(|_| record.is_some()).unwrap_or_default();
        let record = record.unwrap_or(Record { sandbox: sandbox.into(), ..Record::default() });
        Ok(Removed { record, time, directory })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_record_hides_no_other_removed_sandbox() {
        let home = tempfile::tempdir().unwrap();
        let variables = [("HOME".into(), home.path().into())];
        let context =
            Context::new(variables, home.path().into(), Box::new(drop), |_| Default::default())
                .unwrap();
        let record = Record { sandbox: "brig-a".into(), ..Record::default() };
        record.save(&context).unwrap();
        let now = Timestamp::now().as_microsecond().to_string();
        let [whole, damaged] =
            ["brig-a", "brig-b"].map(|name| directory_for(&context, name).join(&now));
        [&whole, &damaged].iter().for_each(|directory| std::fs::create_dir_all(directory).unwrap());
        std::fs::rename(crate::record::directory(&context, "brig-a"), whole).unwrap();
        std::fs::write(damaged.join("record.json"), "{").unwrap();
        assert_eq!(
            Vec::from_iter(Removed::records(&context).into_iter().map(|each| each.sandbox)),
            ["brig-a"]
        );
        assert!(Removed::all(&context).is_err());
    }
}
