//! Writes the selected files to a directory, which all sandboxes share until the host changes.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use brig_base::Format;
use brig_base::digest::Digest;
use brig_base::{Context, Notice, Result, ResultExt, files};
use brig_versions::attributes::{Owner, where_possible};
use serde::{Deserialize, Serialize};

use crate::packages::{self, Packages, within};
use crate::select::{APT_SOURCES, GENERATED, Item, LINK_DIRECTORIES, Selection, select};

/// The version of `snapshot.json`, and of the rules for selecting. A snapshot of another version is made again.
const FORMAT: Format = Format { version: 2, advice: "delete that file" };
const FILE: &str = "snapshot.json";
/// How long a snapshot is kept after its last use. This is far longer than the time from [`Snapshot::obtain`]
/// until the supervisor calls [`hold`].
const SPARED: Duration = Duration::from_secs(3600);

/// A copy of what the `host` image takes from the host's `/etc` and `/var`.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// A digest that changes when a package is installed, upgraded or removed.
    pub packages: Digest,
    /// The host's directories that are too large to copy. The file server serves each at its own path in the copy.
    pub grafts: Vec<PathBuf>,
    /// The directory that holds this snapshot.
    #[serde(skip)]
    pub directory: PathBuf,
}

impl Snapshot {
    /// Returns the current snapshot. A new one is made if the host has changed since the last.
    #[tracing::instrument(name = "host files", level = "debug", skip_all)]
    pub fn obtain(context: &Context) -> Result<Snapshot> {
        let store = context.dirs.state.join("host-files");
        files::make_private_directory(&store)?;
        let store = store.canonicalize().or_cannot(format_args!("find {}", store.display()))?;
        let directory = store.join(&stamp().hex()[..24]);
        if let Some(found) = Snapshot::load(&directory) {
            return Ok(found);
        }
        let _lock = files::lock(&store.join("lock"), || {})?;
        if let Some(found) = Snapshot::load(&directory) {
            return Ok(found);
        }
        remove_unused(&store);
        let packages = read_packages(context);
        let selection = select("/".as_ref(), &packages, rustix::process::getuid().as_raw());
        for path in selection.with_tokens.iter().map(|path| path.display()) {
            let notice = Notice::new(format!(
                "{path} stays on this machine, since an address in it holds a token"
            ));
            context
                .warn(notice.action(format!("to give it to a sandbox: brig cp {path} REF:{path}")));
        }
        let packages = packages.fingerprint();
        let grafts = selection.grafts.clone();
        let snapshot = Snapshot { packages, grafts, directory };
        files::remove_tree(&snapshot.directory)
            .and_then(|()| write(&selection, &snapshot.root()))
            .or_cannot(format_args!("write {}", snapshot.directory.display()))?;
        FORMAT.write(&snapshot.directory.join(FILE), &snapshot)?;
        Ok(snapshot)
    }

    /// Lists each file, link and graft that the guest gets, with the reason, and then the files that are left out.
    pub fn listing(context: &Context) -> Vec<(PathBuf, &'static str)> {
        let selection =
            select("/".as_ref(), &read_packages(context), rustix::process::getuid().as_raw());
        let listed = selection.items.iter().filter(|(path, (item, _))| {
            !matches!(item, Item::Directory { .. }) || selection.grafts.contains(path)
        });
        let left_out =
            selection.left_out.iter().filter(|path| !selection.items.contains_key(*path));
        listed
            .map(|(path, (_, why))| (path.clone(), *why))
            .chain(left_out.map(|path| (path.clone(), "omitted")))
            .collect()
    }

    /// The directory that holds the copies of `etc` and `var`.
    pub fn root(&self) -> PathBuf {
        self.directory.join("root")
    }

    fn load(directory: &Path) -> Option<Snapshot> {
        let snapshot = FORMAT.read(&directory.join(FILE)).ok()??;
        File::open(directory).and_then(|used| used.set_modified(SystemTime::now())).ok()?;
        Some(Snapshot { directory: directory.into(), ..snapshot })
    }
}

/// Keeps a snapshot's directory from being removed, until the result is dropped.
pub fn hold(directory: &Path) -> io::Result<File> {
    File::open(directory).and_then(|held| held.lock_shared().map(|()| held))
}

fn read_packages(context: &Context) -> Packages {
    Packages::read(context, "/".as_ref()).unwrap_or_else(|failure| {
        context.warn(failure.notice.note("the host image gets no package's files from /etc"));
        Packages::default()
    })
}

/// A digest that changes with the package database, and with the selected files that belong to no package.
fn stamp() -> Digest {
    let listed = GENERATED
        .iter()
        .chain(&APT_SOURCES)
        .chain(&LINK_DIRECTORIES)
        .chain(&brig_protocol::CA_BUNDLES);
    let sources =
        APT_SOURCES.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let paths = listed
        .chain(&["/etc/passwd", "/etc/group"])
        .map(PathBuf::from)
        .chain(sources)
        .chain(packages::databases());
    let changed = |path: PathBuf| {
        path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    };
    Digest::of(format!(
        "{:?}",
        (FORMAT.version, env!("CARGO_PKG_VERSION"), paths.map(changed).collect::<Vec<_>>())
    ))
}

fn remove_unused(store: &Path) {
    for path in fs::read_dir(store).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let age = path.metadata().ok().and_then(|status| status.modified().ok()?.elapsed().ok());
        if path.is_dir() && age > Some(SPARED) && files::try_lock(&path).is_some() {
            files::remove_tree(&path).or_log("remove an old copy of the host's files");
        }
    }
}

pub(crate) fn write(selection: &Selection, root: &Path) -> io::Result<()> {
    // Modes are set explicitly, whatever the umask, since the guest has users of its own.
    let set_mode = |path: &Path, mode: u32| fs::set_permissions(path, Permissions::from_mode(mode));
    fs::create_dir_all(root)?;
    for (path, (item, _)) in &selection.items {
        let place = within(root, path);
        let missing: Vec<_> =
            place.ancestors().skip(1).take_while(|parent| !parent.exists()).collect();
        missing
            .iter()
            .rev()
            .try_for_each(|parent| fs::create_dir(parent).and_then(|()| set_mode(parent, 0o755)))?;
        match item {
            Item::File { mode, bytes } => {
                fs::write(&place, bytes).and_then(|()| set_mode(&place, *mode))?
            }
            Item::Link(target) => symlink(target, place)?,
            &Item::Directory { mode, uid, gid } => {
                let host_mode = mode & 0o1777 | 0o700;
                fs::create_dir(&place).and_then(|()| set_mode(&place, host_mode))?;
                where_possible(
                    Owner::new(uid, gid).showing(mode, host_mode).record(File::open(place)?),
                )?;
            }
        }
    }
    Ok(rustix::fs::syncfs(File::open(root)?)?)
}
