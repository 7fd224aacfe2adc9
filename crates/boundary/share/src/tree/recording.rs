//! Runs each change of a recorded share through the history's recorder, which may refuse it.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brig_versions::history::recorder::{self, Edit, Instruction, Recorder, Refusals, Writer};
use brig_versions::history::step::Kind;
use rustix::fs::{FileType, RenameFlags};
use rustix::io::{Errno, Result};

use super::{HandleId, Tree};
use crate::authors::Authors;
use crate::control::{Question, Store};
use crate::hiding::Visibility;
use crate::name::Name;
use crate::nodes::NodeId;
use crate::share::Share;
use crate::spec::HistorySpec;

/// An entry of a directory: the directory's node, and a name that has not been checked yet.
pub type Entry<'a> = (NodeId, &'a CStr);

/// What a request does to the entries of directories.
#[derive(Clone, Copy)]
pub enum NameChange<'a> {
    Create { entry: Entry<'a>, kind: FileType, is_open: bool },
    Link { source: NodeId, entry: Entry<'a> },
    Remove(Entry<'a>),
    Rename { from: Entry<'a>, to: Entry<'a>, flags: RenameFlags },
}

impl<'a> NameChange<'a> {
    /// The entries that the change names. For a rename, the source comes first.
    pub fn entries(self) -> Vec<Entry<'a>> {
        match self {
            NameChange::Create { entry, .. }
            | NameChange::Link { entry, .. }
            | NameChange::Remove(entry) => vec![entry],
            NameChange::Rename { from, to, .. } => vec![from, to],
        }
    }
}

/// Who makes a request. The handle is needed too, since the kernel writes back a mapped file on a thread that is
/// not the program's.
#[derive(Clone, Copy)]
pub struct Requester {
    pub thread: i32,
    pub handle: Option<HandleId>,
}

/// The history's recorder, with what the tree needs to find the author of each change.
pub struct Recording {
    recorder: Recorder,
    /// The shares that are recorded, in the order of the recorder's trees.
    shares: Vec<usize>,
    authors: Authors,
    supervisor: Arc<UnixStream>,
    /// The author of each handle that has been written through.
    handles: HashMap<HandleId, Kind>,
}

impl Recording {
    /// Starts recording the shares that have a name in the history. `steps` is the spec's directory, opened, and
    /// `supervisor` is the socket for [`Question`]s.
    pub fn new(
        spec: &HistorySpec,
        steps: OwnedFd,
        shares: &[Share],
        supervisor: UnixStream,
    ) -> io::Result<Recording> {
        let recorded = shares
            .iter()
            .enumerate()
            .filter_map(|(at, share)| Some((at, share, share.history.clone()?)));
        let tree = |(at, share, name): (usize, &Share, String)| {
            Ok((at, recorder::Tree { top: share.open_root()?, name }))
        };
        let (shares, trees) = recorded.map(tree).collect::<io::Result<(Vec<_>, Vec<_>)>>()?;
        let supervisor = Arc::new(supervisor);
        let authors = Authors::new(Arc::clone(&supervisor));
        let asked = Arc::clone(&supervisor);
        let link = move |tree: usize, from: &Path, to: &Path| {
            Question::Link { tree, from: from.into(), store: Store::Steps, to: to.into() }
                .ask(&asked)
                .map(drop)
        };
        let recorder =
            Recorder::new(steps, spec.sandbox.clone(), trees, spec.limit, Box::new(link));
        Ok(Recording { recorder, shares, authors, supervisor, handles: HashMap::new() })
    }

    /// The socket for questions to the supervisor.
    pub fn supervisor(&self) -> Arc<UnixStream> {
        Arc::clone(&self.supervisor)
    }
}

impl Tree {
    pub fn instruct_recorder(&mut self, instruction: Instruction) -> Option<Refusals> {
        self.recording.as_mut()?.recorder.follow(instruction)
    }

    /// Notes that a `brig cp` or an SSH session has begun or ended, and ends that author's step.
    pub fn set_present(&mut self, kind: Kind, is_present: bool) {
        if let Some(Recording { recorder, authors, .. }) = &mut self.recording {
            recorder.follow(Instruction::EndStep(kind));
            authors.set_present(kind, is_present);
        }
    }

    /// Has the history free some space, for a change that has found the disk full. Returns whether it did.
    pub fn evict(&mut self) -> bool {
        self.recording.as_mut().is_some_and(|recording| recording.recorder.evict())
    }

    /// The number of the node's share among those that are recorded.
    pub(super) fn recorded_tree(&self, id: NodeId) -> Option<usize> {
        self.recorded_share(self.nodes.get(id).ok().filter(|node| !node.is_local)?.share)
    }

    /// The share's number among those that are recorded, or `None` if it has no history.
    pub fn recorded_share(&self, share: usize) -> Option<usize> {
        self.recording.as_ref()?.shares.iter().position(|recorded| *recorded == share)
    }

    /// The path of an entry, unless the guest may change neither a file nor a directory there.
    fn recorded_path(&self, (parent, name): Entry<'_>) -> Option<PathBuf> {
        let is_free = |is_directory: bool| {
            let visibility = self.nodes.visibility(parent, name, is_directory);
            matches!(visibility, Ok(Visibility::Normal | Visibility::Anchor))
        };
        (Name::new(name).is_ok() && (is_free(false) || is_free(true)))
            .then(|| self.nodes.path(parent, name).ok())?
    }

    fn recorded_paths(&self, id: NodeId) -> Vec<PathBuf> {
        let places = self.nodes.get(id).into_iter().flat_map(|node| node.places());
        places.filter_map(|(parent, name)| self.recorded_path((*parent, name))).collect()
    }

    fn is_open_at(&self, (parent, name): Entry<'_>) -> bool {
        let is_open = |name: Name<'_>| {
            let id = self.nodes.known((parent, name), &self.status_at(parent, name).ok()?)?;
            Some(self.nodes.get(id).ok()?.open_file().is_some())
        };
        Name::new(name).ok().and_then(is_open).unwrap_or(false)
    }

    /// Takes the recorder out of the tree while `action` runs, so that `action` can borrow both.
    pub(super) fn with_recorder<T>(
        &mut self,
        tree: usize,
        Requester { thread, handle }: Requester,
        action: impl FnOnce(&mut Tree, &mut Recorder, Writer) -> T,
    ) -> T {
        let mut recording = self.recording.take().expect("the share is recorded");
        let kind = match handle.filter(|handle| self.handles.contains_key(handle)) {
            Some(handle) => {
                *recording.handles.entry(handle).or_insert_with(|| recording.authors.of(thread))
            }
            None => recording.authors.of(thread),
        };
        let outcome = action(self, &mut recording.recorder, Writer { kind, tree });
        self.recording = Some(recording);
        outcome
    }

    /// Runs a change of entries through the recorder, if its share has a history. A change across shares, or at a
    /// name that the guest may not change, runs unrecorded, since the tree refuses it anyway.
    pub fn recording_names<T>(
        &mut self,
        thread: i32,
        names: NameChange<'_>,
        change: impl FnOnce(&mut Tree) -> Result<T>,
    ) -> Result<T> {
        let entries = names.entries();
        let tree = self.recorded_tree(entries[0].0);
        let Some(tree) =
            tree.filter(|_| entries.iter().all(|(parent, _)| self.recorded_tree(*parent) == tree))
        else {
            return change(self);
        };
        let Some(paths) =
            entries.iter().map(|entry| self.recorded_path(*entry)).collect::<Option<Vec<_>>>()
        else {
            return change(self);
        };
        self.with_recorder(tree, Requester { thread, handle: None }, |tree, recorder, writer| {
            match names {
                NameChange::Create { is_open, .. } => {
                    recorder.create(writer, &paths[0], is_open, || change(tree))
                }
                NameChange::Link { source, .. } => {
                    let file = tree.nodes.open_path(source)?.0;
                    let sources = tree.recorded_paths(source);
                    recorder.link(writer, (&file, sources), &paths[0], || change(tree))
                }
                NameChange::Remove(entry) => {
                    recorder.remove(writer, &paths[0], tree.is_open_at(entry), || change(tree))
                }
                NameChange::Rename { flags, .. } if flags.contains(RenameFlags::EXCHANGE) => {
                    recorder.exchange(writer, (&paths[0], &paths[1]), || change(tree))
                }
                NameChange::Rename { to, .. } => {
                    recorder.rename(writer, (&paths[0], &paths[1]), tree.is_open_at(to), || {
                        change(tree)
                    })
                }
            }
        })
    }

    /// Runs an edit of a file through the recorder, which logs it under each name that the file is known by.
    pub fn recording_edit<T, E: From<Errno>>(
        &mut self,
        (id, requester): (NodeId, Requester),
        edit: &Edit,
        change: impl FnOnce(&mut Tree) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let is_left_out =
            self.nodes.get(id).is_ok_and(|node| node.is_share_root() || node.is_copied_up);
        let Some(tree) = self.recorded_tree(id).filter(|_| !is_left_out) else {
            return change(self);
        };
        let file = match requester.handle.and_then(|handle| self.file(id, handle).ok()) {
            Some(open) => rustix::io::fcntl_dupfd_cloexec(open, 0)?,
            None => self.nodes.open_path_or_file(id)?.0,
        };
        let paths = self.recorded_paths(id);
        if paths.is_empty() && !self.nodes.get(id)?.places().is_empty() {
            self.nodes.check_changeable(id)?;
        }
        self.with_recorder(tree, requester, |tree, recorder, writer| {
            recorder.edit(writer, (&file, paths), edit, || change(tree))
        })
    }

    /// Closes a handle, and has the recorder complete what was written through it.
    pub fn release_file(&mut self, id: NodeId, handle: HandleId) {
        let inode = self
            .file(id, handle)
            .ok()
            .and_then(|file| rustix::fs::fstat(file).ok())
            .map(|status| status.st_ino);
        self.release(handle);
        let Some((tree, inode)) = self.recorded_tree(id).zip(inode) else { return };
        let is_last = self.nodes.get(id).is_ok_and(|node| node.open_file().is_none());
        let paths = self.recorded_paths(id);
        if let Some(Recording { recorder, handles, .. }) = &mut self.recording {
            handles.remove(&handle);
            recorder.closed(tree, &paths, is_last.then_some(inode));
        }
    }
}
