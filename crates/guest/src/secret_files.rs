//! Credentials delivered as files. They may rest in memory and nowhere else.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Mutex;

use brig_protocol::SecretFile;

use crate::errors::ResultExt;

static DELIVERED: Mutex<Vec<SecretFile>> = Mutex::new(Vec::new());

/// Makes `files` the delivered credentials. A file is written only when its value has changed or it is missing,
/// since the agent may have refreshed its login, and then holds the only live token. A file whose secret has
/// gone is removed, unless the agent has changed it.
pub fn deliver(files: Vec<SecretFile>) -> io::Result<()> {
    update(&mut DELIVERED.lock().expect("panics abort"), files, has_swap())
}

fn has_swap() -> bool {
    fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1)
}

fn update(
    delivered: &mut Vec<SecretFile>,
    files: Vec<SecretFile>,
    has_swap: bool,
) -> io::Result<()> {
    for old in delivered.iter().filter(|old| files.iter().all(|file| file.path != old.path)) {
        if Path::new(&old.path).is_file()
            && fs::read(&old.path).is_ok_and(|now| now == old.content.0)
        {
            fs::remove_file(&old.path).or_cannot(format_args!("remove {}", old.path))?;
        }
    }
    for file in files {
        if has_swap {
            return Err(io::Error::other(format!(
                "the guest has swap, which would put {} on disk",
                file.path
            )));
        }
        let is_same = |old: &SecretFile| {
            (&old.path, old.mode, &old.content.0) == (&file.path, file.mode, &file.content.0)
        };
        if !delivered.iter().any(is_same) || !Path::new(&file.path).exists() {
            write(&file).or_cannot(format_args!("deliver {}", file.path))?;
            delivered.retain(|old| old.path != file.path);
            delivered.push(file);
        }
    }
    Ok(())
}

fn write(file: &SecretFile) -> io::Result<()> {
    let directory = Path::new(&file.path).parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(directory)?;
    // The file is renamed into place, so that a running agent never reads half of it.
    let draft = directory.join(".brig-secret");
    // An old draft exists only after a failure. If it cannot be removed, creating the new one fails.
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
    // An error in removing the draft is ignored, so that the first error is the one that is reported.
    fill().inspect_err(|_| drop(fs::remove_file(&draft)))
}

#[cfg(test)]
mod tests {
    use brig_protocol::Sensitive;

    use super::*;

    fn files(path: &Path, content: &str) -> Vec<SecretFile> {
        let path = path.display().to_string();
        let content = Sensitive(content.into());
        vec![SecretFile { path, mode: 0o640, content }]
    }

    #[test]
    fn what_the_agent_wrote_gives_way_only_to_a_new_value() {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = scratch.path().join("tool/login");
        let mut delivered = Vec::new();
        let mut deliver = |files| {
            update(&mut delivered, files, false).unwrap();
            fs::read_to_string(&path).unwrap_or("missing".into())
        };
        assert_eq!(deliver(files(&path, "one")), "one");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        fs::write(&path, "refreshed").unwrap();
        assert_eq!(deliver(files(&path, "one")), "refreshed");
        assert_eq!(deliver(Vec::new()), "refreshed");
        assert_eq!(deliver(files(&path, "two")), "two");
        assert_eq!(deliver(Vec::new()), "missing");
    }

    #[test]
    fn nothing_is_delivered_to_a_guest_with_swap() {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = scratch.path().join("login");
        let refusal = update(&mut Vec::new(), files(&path, "one"), true).unwrap_err();
        assert!(refusal.to_string().contains("has swap") && !path.exists());
    }
}
