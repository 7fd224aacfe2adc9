//! The attached commands that carry out the guest's requests.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use brig_base::sync::locked;
use brig_protocol::{Answer, MAX_HOST_FRAME, read_frame, write_frame};
use brig_runtime::requests::{ANSWER_TIME, Prompt};

use crate::request::{FromListener, ToListener};

/// A command that has been suspended is passed over after this long.
const READY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Listeners(Mutex<Vec<Arc<Listener>>>);

struct Listener {
    has_terminal: bool,
    last_active: Mutex<Instant>,
    /// The connection, and the messages that were read from it. It is locked for the whole of a request.
    line: Mutex<(UnixStream, Receiver<FromListener>)>,
}

impl Listeners {
    /// Offers the guest's requests to the command on `connection`, and returns when that command has left.
    pub fn serve(&self, connection: &UnixStream, has_terminal: bool) -> io::Result<()> {
        let (messages, received) = mpsc::channel();
        let line = Mutex::new((connection.try_clone()?, received));
        let listener =
            Arc::new(Listener { has_terminal, last_active: Instant::now().into(), line });
        {
            let mut all = locked(&self.0);
            write_frame(connection, &())?;
            all.push(Arc::clone(&listener));
        }
        while let Ok(message) = read_frame(connection, MAX_HOST_FRAME) {
            match message {
                FromListener::Active => *locked(&listener.last_active) = Instant::now(),
                other => messages.send(other).expect("the listener holds the other end"),
            }
        }
        locked(&self.0).retain(|other| !Arc::ptr_eq(other, &listener));
        Ok(())
    }

    /// Has an attached command carry out `prompt`. Commands with a terminal are preferred, and among those the
    /// one in which the user typed last.
    pub fn ask(&self, prompt: &Prompt) -> Answer {
        let mut all = locked(&self.0).clone();
        // A commit need not wait for a terminal that is asking about a link.
        let is_free = |listener: &Listener| {
            matches!(prompt, Prompt::Link(_)) || listener.line.try_lock().is_ok()
        };
        all.sort_by_cached_key(|listener| {
            (is_free(listener), listener.has_terminal, *locked(&listener.last_active))
        });
        all.iter().rev().find_map(|listener| listener.ask(prompt)).unwrap_or_else(|| {
            Err(match prompt {
                Prompt::Link(_) => "no terminal is attached, so the user cannot be asked",
                Prompt::Signature(..) => {
                    "the host signs only while a brig command runs in the sandbox"
                }
            }
            .into())
        })
    }
}

impl Listener {
    /// Has this command carry out `prompt`. Returns `None` if the command is suspended, or leaves.
    fn ask(&self, prompt: &Prompt) -> Option<Answer> {
        let (connection, messages) = &*locked(&self.line);
        let number = getrandom::u64().ok()?;
        write_frame(connection, &ToListener::Ready(number)).ok()?;
        // Messages that come before the echoed number are late answers to an earlier request, and are dropped.
        while messages.recv_timeout(READY_TIMEOUT).ok()? != FromListener::Ready(number) {}
        write_frame(connection, &ToListener::Prompt(prompt.clone())).ok()?;
        match messages.recv_timeout(2 * ANSWER_TIME) {
            Ok(FromListener::Answer(answer)) => Some(answer),
            Err(RecvTimeoutError::Timeout) => Some(Err("the host gave no answer".into())),
            _ => None,
        }
    }
}
