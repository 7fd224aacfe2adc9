//! Credentials delivered as files. They may rest in memory and nowhere else.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;

use brig_protocol::SecretFile;

use crate::Doing;

static DELIVERED: Mutex<Vec<SecretFile>> = Mutex::new(Vec::new());

/// A file is written only when its value has changed or it is missing: the agent may have refreshed
/// its login, and then holds the only live token. One whose secret has gone is taken back, unless
/// the agent has changed it.
pub fn deliver(files: Vec<SecretFile>) -> io::Result<()> {
    let mut delivered = DELIVERED.lock().expect("panics abort");
    for old in delivered.iter().filter(|old| files.iter().all(|file| file.path != old.path)) {
        if Path::new(&old.path).is_file()
            && fs::read(&old.path).is_ok_and(|now| now == old.content.0)
        {
            fs::remove_file(&old.path).doing(format_args!("remove {}", old.path))?;
        }
    }
    for file in files {
        if fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1) {
            return Err(io::Error::other(format!(
                "the guest has swap, which would put {} on disk",
                file.path
            )));
        }
        let is_same = |old: &SecretFile| {
            (&old.path, old.mode, &old.content.0) == (&file.path, file.mode, &file.content.0)
        };
        if !delivered.iter().any(is_same) || !Path::new(&file.path).exists() {
            write(&file).doing(format_args!("deliver {}", file.path))?;
            delivered.retain(|old| old.path != file.path);
            delivered.push(file);
        }
    }
    Ok(())
}

fn write(file: &SecretFile) -> io::Result<()> {
    let directory = Path::new(&file.path).parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(directory)?;
    // Renamed into place, so that a running agent never reads half of it.
    let draft = directory.join(".brig-secret");
    let _ = fs::remove_file(&draft);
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
