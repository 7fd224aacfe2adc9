//! The sandbox's own disk: the upper layer of its root. The host formats it once and never reads it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use brig_base::{Context, Failure, Result, ResultExt};

use crate::process::output_of;

pub const FILE: &str = "root.ext4";
/// The disk's size. It is sparse, so this is only the most that a guest can take of the host's
/// disk.
pub const SIZE: u64 = 64 << 30;

pub fn formatter(context: &Context) -> Result<PathBuf> {
    context.system_tool("mke2fs").ok_or_else(|| {
        Failure::runtime("mke2fs is not installed").action("run `sudo apt-get install e2fsprogs`")
    })
}

#[tracing::instrument(name = "disk", level = "debug", skip_all)]
pub fn create_if_absent(context: &Context, directory: &Path) -> Result<()> {
    let (disk, draft) = (directory.join(FILE), directory.join("root.draft"));
    if disk.exists() {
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
