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
    pub is_project: bool,
    pub has_walked: bool,
    /// What the guest has made most recently.
    pub made: VecDeque<Identity>,
    /// By object: the ticket of its latest mount.
    pub mounting: HashMap<String, u64>,
    /// The objects that PID 1 has found empty, and those that it cannot mount in this boot.
    pub empty: HashSet<String>,
    pub in_use: HashSet<String>,
    /// The directories that have become entries by a rename, and that the guest's kernel has not looked up since.
    pub absorbed: HashSet<NodeId>,
    /// The object that a thread must find unmounted once, as when it is about to move it.
    pub exempt: Option<(String, i32)>,
    /// The garbage that PID 1 has been told of.
    pub deleting: HashSet<String>,
    /// The generations of git's indexes at which the host's directories, and the guest's, were last checked.
    pub checked_at: Option<u64>,
    pub exported_at: Option<u64>,
    pub failures: HashMap<PathBuf, String>,
    /// The entries that PID 1 has been told to move to the host.
    pub exported: Vec<PathBuf>,
    /// The directories that hold entries and are no longer at these paths.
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

    pub fn forget(&mut self, id: NodeId) {
        self.absorbed.remove(&id);
    }
}

/// What the stores' references were last made from.
#[derive(Default)]
pub struct Sources {
    /// Nothing until the guest first looks into a store.
    pub paths: Option<BTreeSet<PathBuf>>,
    /// For each store, its own stamp and those of the sources' records.
    pub stamps: Vec<Vec<Option<Stamp>>>,
    /// The guest may remember that a store lacks what it has now.
    pub have_grown: bool,
}
