//! The sandbox's own disk: the upper layer of its root. The host formats it once and never reads it.
//!
//! A disk that starts from a cached set-up is a qcow2 image over hard links to that set-up's disks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use brig_base::{Context, Failure, Result, ResultExt, files};

use crate::process::output_of;

/// The raw ext4 disk of a sandbox that did not start from a set-up.
pub const FILE: &str = "root.ext4";
/// The qcow2 image that a sandbox has in place of [`FILE`] if it started from a set-up. It lies over the disks
/// in [`LOWER`].
pub const OVERLAY: &str = "root.qcow2";
/// The directory of the read-only disks below [`OVERLAY`], named `0`, `1` and so on. Only the first is raw.
pub const LOWER: &str = "lower";
/// The disk's size. It is sparse, so this is only the most that a guest can take of the host's
/// disk.
pub const SIZE: u64 = 64 << 30;

/// The file that the guest writes.
pub fn top(directory: &Path) -> PathBuf {
    directory.join(if directory.join(LOWER).exists() { OVERLAY } else { FILE })
}

/// Opens the disks below [`top`], the lowest first.
pub fn open_lower(directory: &Path) -> io::Result<Vec<File>> {
    let lower = directory.join(LOWER);
    let count = files::optional(lower.read_dir())?.map_or(0, Iterator::count);
    (0..count).map(|index| File::open(lower.join(index.to_string()))).collect()
}

/// Creates an empty disk in `directory` that lies over `layers`, which are given lowest first.
pub fn create_over(directory: &Path, layers: &[PathBuf]) -> io::Result<()> {
    let lower = directory.join(LOWER);
    let overlay = File::create(directory.join(OVERLAY))?;
    fs::create_dir(&lower)?;
    for (index, layer) in layers.iter().enumerate() {
        fs::hard_link(layer, lower.join(index.to_string()))?;
    }
    crate::qcow2::write_empty(&overlay, SIZE).and_then(|()| overlay.sync_all())
}

/// Finds `mke2fs`, which formats a new disk.
pub fn formatter(context: &Context) -> Result<PathBuf> {
    context.system_tool("mke2fs").ok_or_else(|| {
        Failure::runtime("mke2fs is not installed").action("run `sudo apt-get install e2fsprogs`")
    })
}

#[tracing::instrument(name = "disk", level = "debug", skip_all)]
pub fn create_if_absent(context: &Context, directory: &Path) -> Result<()> {
    let disk = top(directory);
    let draft = directory.join("root.draft");
    if disk.exists() || !disk.ends_with(FILE) {
        return Ok(());
    }
    let mut command = Command::new(formatter(context)?);
    // The features are all named, so that a newer mke2fs makes nothing that the guest cannot mount.
    let features = "none,has_journal,extent,huge_file,flex_bg,metadata_csum,dir_nlink,extra_isize,\
                    ext_attr,dir_index,filetype,large_file,sparse_super,sparse_super2";
    let extended =
        "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,root_owner=0:0";
    command.args([
        "-q",
        "-F",
        "-m0",
        "-b4096",
        "-I256",
        "-Jsize=32",
        "-O",
        features,
        "-E",
        extended,
    ]);
    command.arg(&draft);
    let mut create = || {
        File::create(&draft)?.set_len(SIZE)?;
        output_of(&mut command)?;
        fs::rename(&draft, &disk)
    };
    create().or_cannot(format_args!("create the sandbox's disk {}", disk.display()))
}
