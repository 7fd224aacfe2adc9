//! Credentials delivered as files. They may rest in memory and nowhere else.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use brig_protocol::SecretFile;

use crate::Doing;

pub fn deliver(files: &[SecretFile], nonce: u64) -> io::Result<()> {
    for file in files {
        write(file, nonce).doing(format_args!("deliver {}", file.path))?;
    }
    Ok(())
}

fn write(file: &SecretFile, nonce: u64) -> io::Result<()> {
    let directory = Path::new(&file.path).parent().ok_or(io::ErrorKind::InvalidInput)?;
    if fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1) {
        return Err(io::Error::other("the guest has swap, which would put it on disk"));
    }
    fs::create_dir_all(directory)?;
    // Renamed into place, so that a running agent never reads half of it.
    let draft = directory.join(format!(".brig-secret-{nonce}"));
    let mut output = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let mut fill = || {
        if rustix::fs::fstatfs(&output)?.f_type != libc::TMPFS_MAGIC {
            return Err(io::Error::other("its directory is not on tmpfs"));
        }
        output.write_all(&file.content.0)?;
        output.set_permissions(Permissions::from_mode(file.mode))?;
        fs::rename(&draft, &file.path)
    };
    fill().inspect_err(|_| drop(fs::remove_file(&draft)))
}
