//! Credentials delivered as files. They may rest in memory and nowhere else.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;

use brig_protocol::SecretFile;

use crate::Doing;

static DELIVERED: Mutex<Vec<SecretFile>> = Mutex::new(Vec::new());

/// Also takes back a file whose secret has gone, unless the agent has put its own login there.
pub fn deliver(files: Vec<SecretFile>) -> io::Result<()> {
    let mut delivered = DELIVERED.lock().expect("panics abort");
    for old in delivered.iter().filter(|old| files.iter().all(|file| file.path != old.path)) {
        if Path::new(&old.path).is_file()
            && fs::read(&old.path).is_ok_and(|now| now == old.content.0)
        {
            fs::remove_file(&old.path).doing(format_args!("remove {}", old.path))?;
        }
    }
    *delivered = files;
    delivered.iter().try_for_each(|file| write(file).doing(format_args!("deliver {}", file.path)))
}

fn write(file: &SecretFile) -> io::Result<()> {
    let directory = Path::new(&file.path).parent().ok_or(io::ErrorKind::InvalidInput)?;
    if fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1) {
        return Err(io::Error::other("the guest has swap, which would put it on disk"));
    }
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
