//! One host directory or file that the guest may see, and the rules that go with it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use brig_confine::{Access, Confinement};
use brig_dependencies::stores::References;
use brig_dependencies::table::Table;
use brig_overlay::layer::Layer;
use brig_protect::Protection;
use brig_unix::descriptors::{open_path_absolute, open_path_beneath};
use rustix::fs::{FileType, Mode};
use rustix::io::{Errno, Result};

use crate::hiding::{Hiding, Visibility};
use crate::host::{Inode, Status, errno};
use crate::spec::{DependencySpec, Graft, Selection, ShareSpec};

/// A share that has been opened from its [`ShareSpec`].
pub struct Share {
    /// The share's entry in the device's root.
    pub name: CString,
    /// The path descriptor of the spec's `path`, from which the host's files are reached.
    pub base: OwnedFd,
    pub writable: bool,
    /// The share is taken not to change, so it is not watched and the guest may cache it for long.
    pub is_fixed: bool,
    /// Under review, the directory of the layer that takes the guest's changes, and that layer.
    pub layer: Option<(PathBuf, Layer)>,
    /// The directory of the layer that takes only the changes to protected files, and that layer.
    pub protected: Option<(PathBuf, Layer)>,
    pub only_public: bool,
    /// The share's name in the history, if its changes are recorded.
    pub history: Option<String>,
    /// The grafts with their host files, the deepest first.
    grafts: Vec<(Graft, OwnedFd)>,
    /// What the guest sees of each package manager's store, by the path of the store's graft.
    pub references: HashMap<PathBuf, References>,
    /// The host path of the share's root.
    pub top: PathBuf,
    /// The guest path of the share's root, if a `.git` file that the guest writes can name it.
    pub guest_top: Option<PathBuf>,
    /// The spec for dependency directories, with the directories of its table and its verdicts. The tree takes it
    /// when it opens the table.
    pub dependencies: Option<(DependencySpec, [OwnedFd; 2])>,
    /// What the guest has in place of the host's dependency directories.
    pub table: Option<Table>,
    pub hiding: Hiding,
    member: Option<PathBuf>,
    device: u64,
    /// A value that is mixed into inode numbers to keep the shares' apart, since they are one device in the guest.
    pub inode_salt: u64,
}

impl Share {
    pub fn open(spec: &ShareSpec) -> io::Result<Share> {
        let base = open_path_absolute(&spec.path).map_err(|error| {
            let cause = match error {
                Errno::LOOP => "it is behind a symlink".to_owned(),
                other => other.to_string(),
            };
            io::Error::other(format!("cannot share {}: {cause}", spec.path.display()))
        })?;
        let top: PathBuf = [&spec.path].into_iter().chain(&spec.member).collect();
        let open_layer = |directory: &PathBuf| {
            Ok::<_, io::Error>((directory.clone(), Layer::open(directory, &top)?))
        };
        // A graft whose host file has gone is left out, so the guest sees the empty directory that it would cover.
        let path_fd = |graft: &Graft| Some((graft.clone(), open_path_absolute(&graft.host).ok()?));
        let mut grafts: Vec<_> = spec.grafts.iter().filter_map(path_fd).collect();
        grafts.sort_by(|(one, _), (other, _)| other.path.cmp(&one.path));
        let open_both = |own: &DependencySpec| {
            io::Result::Ok((
                own.clone(),
                [open_path_absolute(&own.table)?, open_path_absolute(&own.verdicts)?],
            ))
        };
        Ok(Share {
            hiding: Hiding::new(spec, &top)?,
            guest_top: spec.guest_path.clone(),
            dependencies: spec.dependencies.as_ref().map(open_both).transpose()?,
            table: None,
            references: HashMap::new(),
            grafts,
            layer: spec.layer.as_ref().map(open_layer).transpose()?,
            protected: spec.protected.as_ref().map(open_layer).transpose()?,
            only_public: spec.only_public,
            history: spec.history.clone(),
            top,
            name: CString::new(spec.name.as_str())?,
            device: Status::of(&base)?.inode().0,
            inode_salt: 0,
            base,
            writable: spec.writable,
            is_fixed: spec.is_fixed,
            member: spec.member.clone(),
        })
    }

    /// Registers the share's directories with `confinement`, and returns the share with the descriptors that the
    /// confined process must use.
    pub fn admitted(mut self, confinement: &mut Confinement) -> io::Result<Share> {
        let access =
            if self.writable && self.layer.is_none() { Access::Change } else { Access::Read };
        self.base = confinement.admit(self.base, access)?;
        for (_, directory) in &mut self.grafts {
            *directory = confinement.admit(directory.try_clone()?, Access::Read)?;
        }
        for directory in self.dependencies.iter_mut().flat_map(|(_, directories)| directories) {
            *directory = confinement.admit(directory.try_clone()?, Access::Change)?;
        }
        for (_, layer) in self.layer.iter_mut().chain(&mut self.protected) {
            *layer = Layer::over(
                confinement.admit(layer.top.try_clone()?, Access::Change)?,
                confinement.admit(layer.base_directory.try_clone()?, Access::Read)?,
                self.base.try_clone()?,
            )?;
        }
        Ok(self)
    }

    /// Opens a path descriptor for the share's root, as the guest sees it.
    pub fn open_root(&self) -> Result<OwnedFd> {
        match &self.member {
            _ if self.layer.is_some() => self.open_path("".as_ref()),
            Some(member) => open_path_beneath(&self.base, member),
            None => rustix::io::fcntl_dupfd_cloexec(&self.base, 0),
        }
    }

    /// The review's layer, if the share is under review.
    pub fn layer(&self) -> Option<&Layer> {
        self.layer.as_ref().map(|(_, layer)| layer)
    }

    /// The layer that takes the changes to protected files, if the share has one.
    pub fn protected(&self) -> Option<&Layer> {
        self.protected.as_ref().map(|(_, layer)| layer)
    }

    /// Opens a path descriptor for what the guest would find at `path`, if nothing were hidden.
    pub fn open_path(&self, path: &Path) -> Result<OwnedFd> {
        let local = self.table.as_ref().and_then(|table| table.open_path(path));
        local.unwrap_or_else(|| self.open_underlying(path))
    }

    /// Whether the table of dependency directories says what is at `path`.
    pub fn is_local(&self, path: &Path) -> bool {
        self.table.as_ref().is_some_and(|table| table.decides(path))
    }

    /// As [`Share::open_path`], but as if the guest had no dependency directories of its own.
    pub fn open_underlying(&self, path: &Path) -> Result<OwnedFd> {
        let Some((graft, top, below)) = self.graft_of(path) else {
            return match (self.layer(), self.protected()) {
                (Some(layer), _) => layer.open_path(path).map_err(errno),
                (_, Some(layer)) => brig_protect::view(layer, path).map_err(errno),
                _ => open_path_beneath(self.open_root()?, path),
            };
        };
        if below.as_os_str().is_empty() {
            return rustix::io::fcntl_dupfd_cloexec(top, 0);
        }
        graft.selection.open_path(top, below, self.references.get(&graft.path))
    }

    /// The grafts that are package managers' stores.
    pub fn stores(&self) -> impl Iterator<Item = &(Graft, OwnedFd)> {
        self.grafts.iter().filter(|(graft, _)| matches!(graft.selection, Selection::Referred(..)))
    }

    fn graft_of<'a>(&'a self, path: &'a Path) -> Option<(&'a Graft, &'a OwnedFd, &'a Path)> {
        self.grafts
            .iter()
            .find_map(|(graft, top)| Some((graft, top, path.strip_prefix(&graft.path).ok()?)))
    }

    /// Whether `path` is at or below a graft, which covers the share's own entry there.
    pub fn is_grafted(&self, path: &Path) -> bool {
        self.graft_of(path).is_some()
    }

    /// The names in a directory, hidden ones among them.
    pub fn list(&self, path: &Path) -> Result<BTreeSet<OsString>> {
        if self.is_local(path) {
            return Ok(brig_versions::directory::list(&self.open_path(path)?)
                .map_err(errno)?
                .into_keys()
                .collect());
        }
        let mut names = self.list_underlying(path)?;
        for (name, exists) in self.table.iter().flat_map(|table| table.names_in(path)) {
            if exists {
                names.insert(name)
            } else {
                names.remove(&name)
            };
        }
        Ok(names)
    }

    /// As [`Share::list`], but as if the guest had no dependency directories of its own.
    pub fn list_underlying(&self, path: &Path) -> Result<BTreeSet<OsString>> {
        let listed = match self.layer().or(self.protected()).filter(|_| !self.is_grafted(path)) {
            Some(layer) => layer.list(path),
            None => brig_versions::directory::list(&self.open_underlying(path)?),
        };
        let grafted = self.grafts.iter().filter(|(graft, _)| graft.path.parent() == Some(path));
        let grafted = grafted.filter_map(|(graft, _)| graft.path.file_name()).map(Into::into);
        Ok(listed.map_err(errno)?.into_keys().chain(grafted).collect())
    }

    /// Whether the share is made of several directories, so that a file is found only by its whole path.
    pub fn is_composed(&self) -> bool {
        self.layer.is_some() || !self.grafts.is_empty()
    }

    /// Whether the layer of protected files adds an entry to the host's directory, or takes one from it.
    pub fn differs_in(&self, directory: &Path) -> bool {
        self.protected().is_some_and(|layer| {
            let is_hosts_too = |name: &OsString| {
                layer
                    .open_host_path(&directory.join(name))
                    .is_ok_and(|found| Status::of(found).is_ok_and(|found| found.kind().is_dir()))
            };
            let own =
                brig_versions::directory::list_at(&layer.upper, directory).unwrap_or_default();
            own.iter().any(|(name, kind)| !kind.is_dir() || !is_hosts_too(name))
        })
    }

    /// Whether the table of dependency directories adds an entry to the directory, takes one from it, or gives one another type.
    pub fn table_differs_in(&self, directory: &Path) -> bool {
        let kind =
            |found: Result<OwnedFd>| found.and_then(Status::of).ok().map(|status| status.kind());
        let mut paths = self
            .table
            .iter()
            .flat_map(|table| table.names_in(directory))
            .map(|(name, _)| directory.join(name));
        paths.any(|path| kind(self.open_path(&path)) != kind(self.open_underlying(&path)))
    }

    /// Fails with `EBUSY` if renaming the directory would change the visibility of anything in it. Otherwise the
    /// guest could move a hidden or frozen file out from under its rule.
    pub fn check_contents_movable(&self, from: &Path, to: &Path) -> Result<()> {
        if !self.hiding.has_patterns() && self.layer.is_none() {
            return Ok(());
        }
        let listed = self.layer().or(self.protected()).map_or_else(
            || brig_versions::directory::list(&self.open_underlying(from)?),
            |layer| layer.list(from),
        );
        for (name, kind) in listed.map_err(errno)? {
            let from = from.join(&name);
            let to = to.join(&name);
            let before = self.hiding.visibility(&from, kind.is_dir());
            let after = self.hiding.visibility(&to, kind.is_dir());
            // In a layer a rename copies the entry, and only what the guest can read may be copied.
            let is_copied = self.layer.is_some()
                && (before == Visibility::Hidden
                    || self.hides(&Status::of(self.open_underlying(&from)?)?));
            if before != after || is_copied {
                return Err(Errno::BUSY);
            } else if kind.is_dir() {
                self.check_contents_movable(&from, &to)?;
            }
        }
        Ok(())
    }

    /// The mode to give a host file for which the guest asks `mode`. The file must not become set-id to the host's
    /// user. Under review, or with `stays_open`, its owner keeps access to it, so that `brig diff` can read it.
    pub fn safe_mode(&self, mode: u32, kind: FileType, stays_open: bool) -> Mode {
        let (dropped, kept) = if kind.is_dir() {
            (Mode::SUID, Mode::RWXU)
        } else {
            (Mode::SUID | Mode::SGID, if kind.is_file() { Mode::RUSR } else { Mode::empty() })
        };
        (Mode::from_raw_mode(mode) - dropped)
            | if self.layer.is_some() || stays_open { kept } else { Mode::empty() }
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.writable { Ok(()) } else { Err(Errno::ROFS) }
    }

    /// Whether the file is hidden whatever its path: by its inode, or because it is not public in a share of public
    /// files.
    pub fn hides(&self, status: &Status) -> bool {
        self.hiding.hides_inode(status.inode()) || self.only_public && !status.is_public()
    }

    /// The visibility of the entry `name`. `path` gives the entry's path below the share, and is called only if the
    /// name could matter.
    pub fn visibility(
        &self,
        name: &CStr,
        is_directory: bool,
        path: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Visibility> {
        let name = OsStr::from_bytes(name.to_bytes());
        if !self.hiding.may_concern(name) {
            return Ok(Visibility::Normal);
        }
        Ok(self.hiding.visibility(&path()?, is_directory))
    }

    /// Fails with `EBUSY` unless the file may be removed, renamed or replaced, or have its mode changed.
    pub fn check_movable(&self, status: &Status) -> Result<()> {
        if self.hiding.is_anchored(status.inode()) { Err(Errno::BUSY) } else { Ok(()) }
    }

    /// Whether inotify can report all of the share's changes. It cannot for a `member` or under review, where a
    /// path may lead to another directory from one moment to the next.
    pub fn is_watchable(&self) -> bool {
        self.member.is_none() && self.layer.is_none()
    }

    /// The inode number that the guest sees. A share can span filesystems, whose numbers collide.
    pub fn guest_inode(&self, (device, inode): Inode) -> u64 {
        inode ^ ((device ^ self.device) << 44) ^ self.inode_salt
    }
}

/// Opens the protection of each share that has one, by the share's index. Under review all changes go to the layer
/// anyway, so there it only keeps git's logins from the guest.
pub fn protections(shares: &[Share]) -> io::Result<HashMap<usize, RefCell<Protection>>> {
    let mut all = Vec::new();
    for (at, share) in shares.iter().enumerate() {
        let Some(layer) = share.layer().or(share.protected()) else { continue };
        match Protection::open(layer.try_clone()?)? {
            None if share.layer.is_none() => return Err(io::ErrorKind::NotFound.into()),
            opened => all.extend(opened.map(|protection| (at, protection))),
        }
    }
    let outer = all.iter().find(|(_, protection)| protection.rules().settings.is_git_directory());
    let outer = outer.map(|(_, protection)| protection.layer.host.clone());
    all.iter_mut().for_each(|(_, protection)| protection.git_directory.clone_from(&outer));
    Ok(all.into_iter().map(|(at, protection)| (at, protection.into())).collect())
}
