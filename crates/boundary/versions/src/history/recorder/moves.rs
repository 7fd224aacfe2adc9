//! Records renames. One record stands for a file or a whole directory, and nothing is copied.

use std::io::Result;
use std::path::Path;

use brig_base::ResultExt;

use super::keeping::{Need, SMALL};
use super::{Recorder, Writer};
use crate::directory;
use crate::history::open_step::Progress;
use crate::history::record::Record;
use crate::history::step::Kind;
use crate::version::Stamp;

/// A name that no file has, by which an exchange is recorded as three moves.
const ASIDE: &str = "\0";
const TABLES: &str = "reftable/tables.list";

impl Recorder {
    /// Runs a change that renames `from` to `to`. `is_open` says that the guest has the file open
    /// which that replaces.
    pub fn rename<T>(
        &mut self,
        writer: Writer,
        (from, to): (&Path, &Path),
        is_open: bool,
        change: impl FnOnce() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let replaced = self.stamp(writer, to);
        let is_another =
            |moved: &Stamp| replaced.is_none_or(|replaced| replaced.inode != moved.inode);
        // No file system moves a directory into itself, or in place of one that holds it.
        let can_move = !to.starts_with(from) && !from.starts_with(to);
        let Some(moved) = self.stamp(writer, from).filter(|moved| can_move && is_another(moved))
        else {
            return change();
        };
        // A file that is written aside and renamed into place is an edit of that place, and git's
        // files mean something only at their paths.
        let is_gits =
            self.is_in_git(writer, from) && self.is_in_git(writer, to) && moved.size <= SMALL;
        if moved.kind().is_dir() || !is_gits && !self.is_new(writer, from) {
            let prepare = |recorder: &mut Recorder| {
                replaced.map_or(Ok(()), |_| recorder.begin_removal(writer, to, is_open))
            };
            self.prepare(writer, to, prepare)?;
            let changed = self.record_moves(writer, &[(from, to, moved)], change);
            if changed.is_err() && replaced.is_some() {
                self.settle(writer, to, Progress::Recorded);
            }
            self.forget(writer, to);
            return changed;
        }
        let prepare = |recorder: &mut Recorder| {
            to.ends_with(TABLES).then(|| recorder.keep_tables(writer, to)).transpose()?;
            recorder.begin(writer, from, &Need::Copy)?;
            recorder.begin(writer, to, &Need::Unlink { is_open })
        };
        self.prepare(writer, to, prepare)?;
        let changed = change();
        self.settle(writer, to, Progress::Recorded);
        self.settle(writer, from, Progress::Recorded);
        if changed.is_ok() {
            self.forget(writer, from);
            self.note_marker(writer, to);
        }
        changed
    }

    /// Runs a change by which two files or directories swap their names.
    pub fn exchange<T>(
        &mut self,
        writer: Writer,
        (one, other): (&Path, &Path),
        change: impl FnOnce() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let Some((first, second)) = self.stamp(writer, one).zip(self.stamp(writer, other)) else {
            return change();
        };
        let aside = Path::new(ASIDE);
        self.record_moves(
            writer,
            &[(one, aside, first), (other, one, second), (aside, other, first)],
            change,
        )
    }

    fn record_moves<T>(
        &mut self,
        writer: Writer,
        moves: &[(&Path, &Path, Stamp)],
        change: impl FnOnce() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        let mut recorded = 0;
        let mut guests = Vec::new();
        let changed = moves.iter().try_for_each(|(from, to, stamp)| {
            self.prepare(writer, from, |recorder| {
                recorder.close_below(writer.tree, from);
                match recorder.judge.is_made(&recorder.steps, stamp) {
                    true => guests.push(*to),
                    false => recorder.judge.note_placed(&recorder.steps, stamp.inode)?,
                }
                let time = recorder.step(writer.kind).time();
                recorder.append(
                    writer,
                    &Record::Moved { from: from.into(), to: to.into(), inode: stamp.inode, time },
                )
            })
            .map(|()| recorded += 1)
        });
        let changed = changed.and_then(|()| change());
        if changed.is_err() {
            (0..recorded)
                .try_for_each(|_| self.append(writer, &Record::NotMoved))
                .or_log("record a failed rename");
            return changed;
        }
        for (from, to, stamp) in moves {
            self.note_marker(writer, to);
            self.step(writer.kind).note_removed(writer.tree, from);
            self.follow_links(writer.tree, (from, to), stamp);
        }
        // A rename changes a file's stamp, so the guest's own files are noted again under their new ones.
        for stamp in Vec::from_iter(guests.into_iter().filter_map(|path| self.stamp(writer, path)))
        {
            let step = self.open[writer.kind as usize].as_mut();
            step.into_iter()
                .for_each(|step| self.judge.note_made(&self.steps, &stamp, &mut step.made));
        }
        changed
    }

    /// Ends every segment at or below `top`, since a segment's records all have one path.
    fn close_below(&mut self, tree: usize, top: &Path) {
        for kind in Kind::RECORDED {
            let steps = self.open[kind as usize].iter();
            let keys = steps
                .flat_map(|step| step.segments.range((tree, top.to_owned())..))
                .map(|(key, _)| key);
            let below = keys.take_while(|key| key.0 == tree && key.1.starts_with(top));
            for (_, path) in Vec::from_iter(below.cloned()) {
                self.close(Writer { kind, tree }, &path);
            }
        }
    }

    fn follow_links(&mut self, tree: usize, (from, to): (&Path, &Path), moved: &Stamp) {
        let follow = |key: &mut (usize, std::path::PathBuf)| {
            if let (true, Ok(rest)) = (key.0 == tree, key.1.strip_prefix(from)) {
                key.1 = to.iter().chain(rest).collect();
            }
        };
        if moved.kind().is_dir() {
            self.judge.forget_directories();
            self.linked.values_mut().for_each(follow);
        } else {
            self.linked.get_mut(&moved.inode).into_iter().for_each(follow);
        }
    }

    /// Keeps the tables beside git's `list` of them. They say where each ref was, and the user's next
    /// git command may merge them away.
    fn keep_tables(&mut self, writer: Writer, list: &Path) -> Result<()> {
        let directory = list.parent().unwrap_or(list);
        let names = directory::list_at(&self.trees[writer.tree].top, directory)?.into_keys();
        for path in names
            .map(|name| directory.join(name))
            .filter(|path| path.extension().is_some_and(|end| end == "ref"))
        {
            if self.segment(writer, &path).is_none_or(|segment| segment.is_new) {
                self.close(writer, &path);
                self.begin(writer, &path, &Need::Copy)?;
                self.settle(writer, &path, Progress::Recorded);
            }
        }
        Ok(())
    }
}
