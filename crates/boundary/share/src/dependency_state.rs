//! What the tree remembers of dependency directories for one boot.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::PathBuf;

use brig_dependencies::Key;
use brig_dependencies::classifier::Classifier;
use brig_versions::version::Stamp;

use crate::host::Identity;
use crate::nodes::NodeId;

/// What the server knows of one share's dependency directories, beside its table.
pub struct Dependencies {
    pub classifier: RefCell<Classifier>,
    /// Each `--guest-dir`, with its fixed name on the guest's disk.
    pub guest_dirs: HashMap<PathBuf, String>,
    /// Whether the share is the project, and not the guest home.
    pub is_project: bool,
    /// The whole project has been classified, which happens before the guest's first change.
    pub has_walked: bool,
    /// The files and directories that the guest has made most recently, the newest first.
    pub made: VecDeque<Identity>,
    /// The ticket of the latest order to mount each object.
    pub mounting: HashMap<String, u64>,
    /// The objects that PID 1 has found empty, so that the guest may remove or replace them.
    pub empty: HashSet<String>,
    /// The objects that PID 1 cannot mount in this boot, since a program works inside them.
    pub in_use: HashSet<String>,
    /// The directories that a rename has moved into the table, and that the guest's kernel has not looked up since.
    pub absorbed: HashSet<NodeId>,
    /// An object and a thread whose next access to it must not mount it, as when the thread is about to move it.
    pub exempt: Option<(String, i32)>,
    /// The directories on the guest's disk that PID 1 has been ordered to delete, and has not yet reported deleted.
    pub deleting: HashSet<String>,
    /// The generation of git's indexes at which the host's directories were last checked for tracked files.
    pub checked_at: Option<u64>,
    /// The generation of git's indexes at which the guest's directories were last checked for tracked files.
    pub exported_at: Option<u64>,
    /// What has gone wrong with each dependency directory, until a command tells the user.
    pub failures: HashMap<PathBuf, String>,
    /// The entries that PID 1 has been told to move to the host.
    pub exported: Vec<PathBuf>,
    /// The host's directories that hold entries of the table and have left their paths, each with its old path. If
    /// one turns up elsewhere, its entries follow it.
    pub missing: HashMap<Key, PathBuf>,
}

impl Dependencies {
    pub fn new(
        classifier: Classifier,
        guest_dirs: HashMap<PathBuf, String>,
        is_project: bool,
    ) -> Dependencies {
        Dependencies {
            classifier: classifier.into(),
            guest_dirs,
            is_project,
            has_walked: false,
            made: VecDeque::new(),
            mounting: HashMap::new(),
            empty: HashSet::new(),
            in_use: HashSet::new(),
            absorbed: HashSet::new(),
            exempt: None,
            deleting: HashSet::new(),
            checked_at: None,
            exported_at: None,
            failures: HashMap::new(),
            exported: Vec::new(),
            missing: HashMap::new(),
        }
    }

    /// Drops what is known of a node that the guest has forgotten.
    pub fn forget(&mut self, id: NodeId) {
        self.absorbed.remove(&id);
    }
}

/// The host's installs that decide what the guest sees of the package managers' stores, as they were last read.
#[derive(Default)]
pub struct Sources {
    /// The paths of the installs in the project. It is `None` until the guest first looks into a store.
    pub paths: Option<BTreeSet<PathBuf>>,
    /// For each store, its own stamp and those of the files that change with each install.
    pub stamps: Vec<Vec<Option<Stamp>>>,
    /// A store shows more than it did, so the guest may have cached that something is missing which is there.
    pub have_grown: bool,
}
