//! Copies files and trees between the host and a guest.

use std::ffi::OsStr;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use brig_archive::tree::{Copied, Source, Target};
use brig_base::progress::Progress;
use brig_base::text::counted;
use brig_base::{Failure, Notice, Result, ResultExt};
use brig_plan::Plan;
use brig_review::patch::quoted;
use brig_review::risk::leads_outside;
use brig_runtime::State;
use brig_runtime::exec::{CHUNK, Control, ProcessInput};
use brig_runtime::files::Files;

use crate::attached;
use crate::sandbox::Sandbox;

/// How long the guest may send nothing during a copy. This is long, since it sends nothing for as long as it
/// lists or writes a tree.
const SILENCE: Duration = Duration::from_secs(24 * 3600);
const MAX_NAMED: usize = 10;

impl Sandbox {
    /// Copies the guest's file or tree at `from` to `to` on the host. Warns of links that lead out of the copy.
    pub fn copy_out(&self, from: &Path, to: &Path, progress: &dyn Progress) -> Result<()> {
        let what = format!("copy {}:{}", self.reference, from.display());
        let target = Target::open(to, last_name(from)).or_cannot(&what)?;
        let top = target.path.clone();
        let mut leaving = Vec::new();
        let mut count = 0;
        let note_link = |path: &Path, target: &Path| {
            if leads_outside(path, target) {
                count += 1;
                let line = format!("{} -> {}", quoted("", &top.join(path)), quoted("", target));
                leaving.extend((count <= MAX_NAMED).then_some(line));
            }
        };
        let copied = self.with_files(progress, |files, plan| {
            let process = files.pack(plan, &from_home(plan, from))?;
            let (reader, mut writer) = io::pipe().or_cannot(&what)?;
            let (sender, ended) = mpsc::channel();
            // The thread sends its result before it closes the pipe, so a reader that meets the end can see why.
            thread::spawn(move || sender.send(process.capture(&mut writer, SILENCE)));
            let mut reader = BufReader::with_capacity(CHUNK, reader);
            let finish = || match target.unpack(&mut reader, note_link) {
                Ok(copied) => {
                    io::copy(&mut reader.take(CHUNK as u64), &mut io::sink())?;
                    ended.recv().map_err(io::Error::other)?.map(|()| copied)
                }
                Err(own) => Err(ended.try_recv().ok().and_then(io::Result::err).unwrap_or(own)),
            };
            finish().or_cannot(&what)
        });
        if count > 0 {
            let notice = Notice::new(format!("the copy has {} out of it", counted(count, "link")));
            let notice = leaving.into_iter().fold(notice, Notice::note);
            self.context
                .warn(notice.action("other programs will follow them on this machine").essential());
        }
        copied.map(|copied| self.warn_of_skipped(&copied))
    }

    /// Copies the host's file or tree at `from` to `to` in the guest.
    pub fn copy_in(&self, from: &Path, to: &Path, progress: &dyn Progress) -> Result<()> {
        let source = Source::open(from).or_cannot(format_args!("copy {}", from.display()))?;
        if to.starts_with("/tmp") && self.state()? == State::Stopped {
            let text =
                format!("{} is stopped, and its /tmp is emptied when it starts", self.reference);
            return Err(Failure::general(text).action("copy to /var/tmp, which stays"));
        }
        let copied = self.with_files(progress, |files, plan| {
            let process = files.unpack(plan, &from_home(plan, to), last_name(from))?;
            let input = Arc::clone(&process.input);
            let (sender, packed) = mpsc::channel();
            thread::spawn(move || {
                let result = source.pack(&mut BufWriter::with_capacity(CHUNK, Stdin(&*input)));
                let sent = sender.send(result);
                input.control(Control::CloseStdin);
                sent
            });
            let copied = match (process.finish(&mut io::sink(), SILENCE), packed.try_recv()) {
                (_, Ok(Err(own))) if own.kind() != io::ErrorKind::BrokenPipe => Err(own),
                (Err(theirs), _) => Err(theirs),
                (Ok(()), own) => own.unwrap_or(Err(io::ErrorKind::BrokenPipe.into())),
            };
            copied.or_cannot(format_args!("copy to {}:{}", self.reference, to.display()))
        });
        copied.map(|copied| self.warn_of_skipped(&copied))
    }

    /// Runs `action` with the sandbox running. A stopped sandbox is booted for it, and stopped again.
    fn with_files<T>(
        &self,
        progress: &dyn Progress,
        action: impl FnOnce(&dyn Files, &Plan) -> Result<T>,
    ) -> Result<T> {
        let runtime = self.runtime()?;
        let files = runtime.files().ok_or_else(|| runtime.cannot("copy files"))?;
        self.check_exists()?;
        let mut locked = Some(self.lock(progress)?);
        let was_running = self.state()? == State::Running;
        self.while_running(progress, |plan| {
            // The lock is released so that a long copy keeps no other command waiting. It is kept if the
            // sandbox runs only for this copy.
            let _attached = attached::join(&self.context, self.name())?;
            locked.take_if(|_| was_running);
            progress.stage("copying");
            action(files, plan)
        })
    }

    fn warn_of_skipped(&self, copied: &Copied) {
        if copied.skipped > 0 {
            let text = format!("left out {}", counted(copied.skipped, "special file"));
            self.context.warn(Notice::new(text).note("sockets, FIFOs and devices are not copied"));
        }
    }
}

/// Expands a leading `~` to the guest's home, and keeps any trailing `/`.
fn from_home(plan: &Plan, path: &Path) -> PathBuf {
    match path.as_os_str().as_bytes() {
        [b'~', rest @ ..] if path.starts_with("~") => {
            OsStr::from_bytes(&[plan.home.guest.as_bytes(), rest].concat()).into()
        }
        _ => path.into(),
    }
}

/// The name that a copy gets in a directory. It comes from what the user typed, never from the guest.
fn last_name(path: &Path) -> Option<&OsStr> {
    let means_contents = path.as_os_str().as_bytes().ends_with(b"/.") || path == Path::new("~");
    path.file_name().filter(|_| !means_contents)
}

/// A guest command's stdin, as a [`Write`].
struct Stdin<'a>(&'a dyn ProcessInput);

impl Write for Stdin<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(CHUNK)];
        self.0.write(part).map(|()| part.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
