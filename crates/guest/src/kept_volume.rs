//! A tmpfs volume with `keep`. Everything in it except the login is saved to the guest home, and so outlives a stop.
//!
//! A directory that the home has already is bound into the tmpfs, and so is written at once. The rest
//! is copied to the home every few seconds, and before a checkpoint or a stop. A single file is not
//! bound, since nothing can be renamed over a mount.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use brig_protocol::Kept;

const PERIOD: Duration = Duration::from_secs(3);
const DRAFT: &str = ".brig-draft";

static VOLUMES: Mutex<Vec<Volume>> = Mutex::new(Vec::new());

pub struct Volume {
    /// The volume's directory in the guest home. It is held open, since the tmpfs may cover it.
    home: File,
    tmpfs: PathBuf,
    kept: Kept,
    /// The files that the home has a copy of, each with its `ctime` in the tmpfs when it was copied.
    saved: BTreeMap<PathBuf, (i64, i64)>,
}

/// Saves every volume now.
pub fn save_all() {
    for volume in VOLUMES.lock().expect("panics abort").iter_mut() {
        volume.save().unwrap_or_else(|error| {
            eprintln!("brig-init: cannot keep {}: {error}", volume.tmpfs.display())
        });
    }
}

fn changed(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

impl Volume {
    /// Opens the volume's directory in the guest home. Call this before the tmpfs is mounted, which may cover it.
    pub fn open(kept: &Kept, tmpfs: &str) -> io::Result<Volume> {
        fs::create_dir_all(&kept.home)?;
        Ok(Volume {
            home: File::open(&kept.home)?,
            tmpfs: tmpfs.into(),
            kept: kept.clone(),
            saved: BTreeMap::new(),
        })
    }

    /// Fills the tmpfs, and saves it from now on.
    pub fn start(mut self) -> io::Result<()> {
        self.load("".as_ref())?;
        let mut volumes = VOLUMES.lock().expect("panics abort");
        if volumes.is_empty() {
            std::thread::Builder::new().spawn(|| {
                loop {
                    std::thread::sleep(PERIOD);
                    for volume in VOLUMES.lock().expect("panics abort").iter_mut() {
                        // What fails is tried again, and `save_all` reports it.
                        let _ = volume.save();
                    }
                }
            })?;
        }
        volumes.push(self);
        Ok(())
    }

    fn in_home(&self, path: &Path) -> PathBuf {
        Path::new("/proc/self/fd").join(self.home.as_raw_fd().to_string()).join(path)
    }

    /// Whether `path` is neither loaded nor saved: a draft, a login, or another mount. Logins match by prefix,
    /// since an agent writes its login under a longer name first, and then renames it.
    fn is_excepted(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        path.ends_with(DRAFT)
            || self.kept.logins.iter().any(|login| path.starts_with(login))
            || self.kept.mounted.iter().any(|mounted| path == *mounted)
    }

    fn load(&mut self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(self.in_home(directory))? {
            let (entry, path) =
                entry.map(|entry| (entry.path(), directory.join(entry.file_name())))?;
            let target = self.tmpfs.join(&path);
            if self.is_excepted(&path) {
                continue;
            } else if !entry.symlink_metadata()?.is_dir() {
                // A file that does not fit stays in the home, and must not keep the guest from booting.
                match copy(&entry, &target) {
                    Ok(()) => drop(self.saved.insert(path, changed(&target.symlink_metadata()?))),
                    Err(error) => eprintln!("brig-init: cannot load {}: {error}", path.display()),
                }
            } else if self.kept.logins.iter().any(|inner| Path::new(inner).starts_with(&path)) {
                fs::create_dir(&target).and_then(|()| self.load(&path))?;
            } else if fs::read_dir(&entry)?.next().is_some() {
                // An empty directory is not bound, since it may be a lock, and a mount point can never be removed.
                fs::create_dir(&target)?;
                rustix::mount::mount_bind(&entry, &target)?;
            }
        }
        Ok(())
    }

    fn save(&mut self) -> io::Result<()> {
        let mut present = BTreeMap::new();
        self.list("".as_ref(), self.tmpfs.metadata()?.dev(), &mut present)?;
        let gone = Vec::from_iter(self.saved.extract_if(.., |path, _| !present.contains_key(path)));
        for (path, _) in gone {
            // Errors are expected: the file may be gone already, and removing its parents stops at the first
            // one that is not empty.
            let _ = fs::remove_file(self.in_home(&path));
            let mut above = path.ancestors().skip(1).filter(|above| above.file_name().is_some());
            let _ = above.try_for_each(|above| fs::remove_dir(self.in_home(above)));
        }
        let mut outcome = Ok(());
        for (path, time) in present {
            if self.saved.get(&path) != Some(&time) {
                match copy(&self.tmpfs.join(&path), &self.in_home(&path)) {
                    Ok(()) => drop(self.saved.insert(path, time)),
                    Err(error) => outcome = Err(error),
                }
            }
        }
        outcome
    }

    /// Adds the files and links that lie on the tmpfs itself, which is `device`.
    fn list(
        &self,
        directory: &Path,
        device: u64,
        found: &mut BTreeMap<PathBuf, (i64, i64)>,
    ) -> io::Result<()> {
        for entry in fs::read_dir(self.tmpfs.join(directory))?.flatten() {
            let path = directory.join(entry.file_name());
            let metadata = (!self.is_excepted(&path)).then(|| entry.metadata().ok()).flatten();
            match metadata {
                // What a mount covers has not been deleted.
                Some(metadata) if metadata.dev() != device => {
                    found.extend(self.saved.get(&path).map(|time| (path, *time)))
                }
                Some(metadata) if metadata.is_dir() => match self.list(&path, device, found) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    listed => listed?,
                },
                Some(metadata) if metadata.is_file() || metadata.is_symlink() => {
                    found.insert(path, changed(&metadata));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Replaces `to` atomically with a copy of `from`. A file keeps its time of modification, since an agent clears
/// out its files by their age.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    let draft = to.with_file_name(DRAFT);
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Usually there is no old draft. If one cannot be removed, the call below fails or writes over it.
    let _ = fs::remove_file(&draft);
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, &draft)?;
    } else if metadata.is_file() {
        fs::copy(from, &draft)?;
        File::open(&draft)?.set_modified(metadata.modified()?)?;
    } else {
        return Err(io::Error::other("it is no regular file"));
    }
    fs::rename(draft, to)
}
