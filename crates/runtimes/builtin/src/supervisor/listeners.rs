//! The attached commands that carry out the guest's requests.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use brig_base::sync::locked;
use brig_protocol::{Answer, ByteBuf, MAX_HOST_FRAME, read_frame, write_frame};
use brig_runtime::requests::{ANSWER_TIME, Prompt};

use crate::request::{FromListener, ToListener};

/// A command that has been suspended is passed over after this long.
const READY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Listeners(Mutex<Vec<Arc<Listener>>>);

struct Listener {
    has_terminal: bool,
    last_active: Mutex<Instant>,
    /// Whether a question here went unanswered, and the user has not typed since. The guest then need not wait for them.
    is_away: AtomicBool,
    /// The connection, and the messages that were read from it. It is locked for the whole of a request.
    line: Mutex<(UnixStream, Receiver<FromListener>)>,
}

impl Listeners {
    /// Offers the guest's requests to the command on `connection`, and returns when that command has left.
    pub fn serve(&self, connection: &UnixStream, has_terminal: bool) -> io::Result<()> {
        let (messages, received) = mpsc::channel();
        let line = Mutex::new((connection.try_clone()?, received));
        let listener = Arc::new(Listener {
            has_terminal,
            last_active: Instant::now().into(),
            is_away: false.into(),
            line,
        });
        {
            let mut all = locked(&self.0);
            write_frame(connection, &())?;
            all.push(Arc::clone(&listener));
        }
        while let Ok(message) = read_frame(connection, MAX_HOST_FRAME) {
            match message {
                FromListener::Active => {
                    *locked(&listener.last_active) = Instant::now();
                    listener.is_away.store(false, Ordering::Relaxed);
                }
                other => messages.send(other).expect("the listener holds the other end"),
            }
        }
        locked(&self.0).retain(|other| !Arc::ptr_eq(other, &listener));
        Ok(())
    }

    fn with_user(&self) -> Vec<Arc<Listener>> {
        let mut all = locked(&self.0).clone();
        all.retain(|listener| listener.has_terminal && !listener.is_away.load(Ordering::Relaxed));
        all.sort_by_cached_key(|listener| std::cmp::Reverse(*locked(&listener.last_active)));
        all
    }

    /// Whether any terminal is attached at which the user may be.
    pub fn have_user(&self) -> bool {
        !self.with_user().is_empty()
    }

    /// Puts `prompt` to the terminal in which the user typed last. Returns `None` if nobody answers.
    pub fn ask_user(&self, prompt: &Prompt) -> Option<ByteBuf> {
        let all = self.with_user();
        let answer = all.iter().find_map(|listener| listener.ask(prompt)).and_then(Result::ok);
        all.iter()
            .filter(|_| answer.is_none())
            .for_each(|listener| listener.is_away.store(true, Ordering::Relaxed));
        answer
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
                Prompt::Link(_) | Prompt::Questions { .. } => {
                    "no terminal is attached, so the user cannot be asked"
                }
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
