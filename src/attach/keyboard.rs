//! Passes what the user types to the guest's terminal, or to an open dialog, and handles pasted images.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use brig_base::{Context, Notice, Result};
use brig_runtime::exec::{CHUNK, Control, ProcessInput};
use brig_sandbox::requests::{Images, Server, dropped_paths};
use brig_screen::input::{self, Paste};

use super::dialog::Dialogs;
use super::stdio::Input;

/// How many reads of stdin may queue up for a guest that takes no input. Until the queue is full, a dialog still
/// gets its keys.
const TYPE_AHEAD: usize = 64;

struct Pastes {
    dialogs: Arc<Dialogs>,
    images: Images,
    failures: Sender<Notice>,
}

/// Starts copying stdin to the command. Only an agent gets images, since Ctrl-V means other things to an editor or
/// a shell. Returns a channel of notices about failed pastes, to be shown once the command has left the screen.
pub fn start(
    context: &Context,
    (stdin, command): (Input, Arc<dyn ProcessInput>),
    dialogs: Arc<Dialogs>,
    server: &Server,
    is_agent: bool,
) -> Receiver<Notice> {
    let (typed, queue) = mpsc::sync_channel::<Vec<u8>>(TYPE_AHEAD);
    let (failures, failed) = mpsc::channel();
    let pastes = is_agent.then(|| Pastes {
        dialogs: Arc::clone(&dialogs),
        images: server.images(context),
        failures,
    });
    let on_typing = server.on_typing();
    thread::spawn(move || {
        stdin.read(|bytes| {
            input::has_keys(bytes).then(&on_typing);
            dialogs.take(bytes) || typed.send(bytes.into()).is_ok()
        });
    });
    thread::spawn(move || {
        // A write fails once the command has ended, or the user has detached.
        let _ = queue.iter().try_for_each(|bytes| {
            let bytes = input::replace_pastes(&bytes, |paste| pastes.as_ref()?.replace(paste));
            bytes.chunks(CHUNK).try_for_each(|chunk| command.write(chunk))
        });
        command.control(Control::CloseStdin);
    });
    failed
}

impl Pastes {
    fn replace(&self, paste: Paste<'_>) -> Option<String> {
        let is_wanted = || {
            self.dialogs.with_screen(|screen| screen.takes_pastes()) && self.images.are_accepted()
        };
        let given = match paste {
            Paste::Key => is_wanted().then(|| self.images.give_clipboard())?,
            Paste::Text(text) => {
                let paths = dropped_paths(text)
                    .filter(|paths| paths.iter().all(|path| path.exists()) && is_wanted())?;
                self.give_files(&paths)
            }
        };
        given.map_err(|failure| self.failures.send(failure.notice)).ok()?
    }

    fn give_files(&self, paths: &[PathBuf]) -> Result<Option<String>> {
        // The user must agree first: a dropped file looks like a paste, and any guest that has had a terminal may
        // have put a path in the clipboard.
        if !self.dialogs.agrees_to_give(paths) {
            return Ok(None);
        }
        let given =
            paths.iter().map(|path| self.images.give_file(path)).collect::<Result<Vec<_>>>()?;
        Ok(Some(given.join(" ")))
    }
}
