//! Tells a share's recorder of each change, so that `undo` can take it back.

use std::ffi::CStr;
use std::path::PathBuf;

use brig_versions::recorder::Recorder;

use super::Tree;
use crate::name::Name;
use crate::nodes::NodeId;
use crate::share::Visibility;

/// What a request does to a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    None,
    /// Only its times change, for which no content is kept.
    Times,
    /// One of many, which end with `Close`.
    Write,
    Close,
    Whole,
}

impl Tree {
    pub fn flush_records(&mut self) {
        self.recorders.iter_mut().flatten().for_each(Recorder::flush);
    }

    fn recorder(&mut self, id: NodeId) -> Option<&mut Recorder> {
        let share = self.nodes.get(id).ok()?.share;
        self.recorders[share].as_mut().filter(|recorder| recorder.is_recording())
    }

    /// The path of an entry that the guest may change.
    fn recorded_path(&self, parent: NodeId, name: &CStr) -> Option<PathBuf> {
        let is_free = matches!(
            self.nodes.visibility(parent, name, false),
            Ok(Visibility::Normal | Visibility::Anchor)
        );
        (Name::new(name).is_ok() && is_free).then(|| self.nodes.path(parent, name).ok())?
    }

    /// Runs a change of these entries. Two are the ends of a rename, which takes along all below them.
    pub fn recording_names<T>(
        &mut self,
        names: &[(NodeId, &CStr)],
        change: impl FnOnce(&mut Tree) -> T,
    ) -> T {
        let (id, share) = (names[0].0, |id: NodeId| self.nodes.get(id).ok().map(|node| node.share));
        let is_one_share = names.iter().all(|(parent, _)| share(*parent) == share(id));
        if !is_one_share || self.recorder(id).is_none() {
            return change(self);
        }
        let mut paths: Vec<_> =
            names.iter().filter_map(|(parent, name)| self.recorded_path(*parent, name)).collect();
        if let ([from, to], Some(recorder)) = (&paths.clone()[..], self.recorder(id)) {
            let below = [recorder.below(from), recorder.below(to)].concat();
            paths.extend(below.iter().flat_map(|inner| [from.join(inner), to.join(inner)]));
        }
        self.recording(id, &paths, false, change)
    }

    /// Runs a change of a file, under each name that it is known by.
    pub fn recording_node<T>(
        &mut self,
        id: NodeId,
        kind: Change,
        change: impl FnOnce(&mut Tree) -> T,
    ) -> T {
        if kind == Change::None || self.recorder(id).is_none() {
            return change(self);
        }
        let places = self.nodes.get(id).into_iter().flat_map(|node| node.places());
        let mut paths: Vec<_> =
            places.filter_map(|(parent, name)| self.recorded_path(*parent, name)).collect();
        match (kind, self.recorder(id)) {
            (Change::Times, Some(recorder)) => paths.retain(|path| recorder.has_begun(path)),
            (Change::Close, Some(recorder)) => {
                paths.drain(..).for_each(|path| recorder.closed(&path))
            }
            _ => {}
        }
        self.recording(id, &paths, kind == Change::Write, change)
    }

    fn recording<T>(
        &mut self,
        id: NodeId,
        paths: &[PathBuf],
        is_open: bool,
        change: impl FnOnce(&mut Tree) -> T,
    ) -> T {
        self.recorder(id)
            .into_iter()
            .for_each(|recorder| paths.iter().for_each(|path| recorder.before(path)));
        let changed = change(self);
        self.recorder(id)
            .into_iter()
            .for_each(|recorder| paths.iter().for_each(|path| recorder.after(path, is_open)));
        changed
    }
}
