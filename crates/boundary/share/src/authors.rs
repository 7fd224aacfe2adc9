//! Finds the author of a change, which decides its step in the history: the run, or the user's `brig cp` or SSH
//! session.
//!
//! Only the guest knows whose thread made a change, and it may lie. A lie can at most move the change to another step.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brig_versions::history::step::Kind;

use crate::control::Question;

/// How long the guest's answer about a thread is cached. No thread id is reused in that time.
const MEMORY: Duration = Duration::from_secs(2);
const MAX_KNOWN: usize = 4096;

/// Asks the guest, through the supervisor, for the author of each of its threads, and caches the answers.
pub struct Authors {
    supervisor: Arc<UnixStream>,
    /// The authors besides the run that are active: a `brig cp`, an SSH session, or both.
    present: Vec<Kind>,
    known: HashMap<i32, (Kind, Instant)>,
}

impl Authors {
    pub fn new(supervisor: Arc<UnixStream>) -> Authors {
        Authors { supervisor, present: Vec::new(), known: HashMap::new() }
    }

    /// Notes that an author of this kind has become active, or is no longer.
    pub fn set_present(&mut self, kind: Kind, is_present: bool) {
        self.present.retain(|other| *other != kind);
        self.present.extend(is_present.then_some(kind));
        self.known.clear();
    }

    /// The author of a guest thread's changes. It is the run, unless the guest names another author that is active.
    pub fn of(&mut self, thread: i32) -> Kind {
        match self.known.get(&thread) {
            _ if self.present.is_empty() => return Kind::Run,
            Some((kind, asked)) if asked.elapsed() < MEMORY => return *kind,
            _ if self.known.len() > MAX_KNOWN => self.known.clear(),
            _ => {}
        }
        let answer = Question::Author(thread).ask(&self.supervisor).ok();
        let claimed = answer.and_then(|place| Kind::RECORDED.get(usize::from(place)).copied());
        let kind = claimed.filter(|kind| self.present.contains(kind)).unwrap_or(Kind::Run);
        self.known.insert(thread, (kind, Instant::now()));
        kind
    }
}

#[cfg(test)]
mod tests {
    use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};

    use super::*;

    #[test]
    fn a_guest_cannot_name_an_author_who_is_not_there() {
        let (own, guest) = UnixStream::pair().unwrap();
        // Each thread claims the author of its own number.
        std::thread::spawn(move || {
            while let Ok(Question::Author(thread)) = read_frame(&guest, MAX_HOST_FRAME) {
                write_frame(&guest, &Ok::<u8, i32>(thread as u8)).unwrap();
            }
        });
        let mut authors = Authors::new(own.into());
        assert!([0, 1, 2, 9].iter().all(|thread| authors.of(*thread) == Kind::Run));
        authors.set_present(Kind::RECORDED[1], true);
        assert!(
            [0, 1, 2, 9].map(|thread| authors.of(thread))
                == [Kind::Run, Kind::RECORDED[1], Kind::Run, Kind::Run]
        );
    }
}
