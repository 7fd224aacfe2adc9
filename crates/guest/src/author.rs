//! Tells for whom a process works, so that the history keeps the user's own edits apart from a run's.
//!
//! The mark is the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4. Every descendant
//! inherits it, also one that leaves its session or its cgroup, as an editor's server does.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use brig_protocol::Author;
use rustix::process::{Resource, Rlimit};

const FIRST_MARK: u64 = 1 << 40;

/// Marks `process` and its descendants as working for `author`. Call this before `process` is spawned. The
/// processes of [`Author::Run`] get no mark.
pub fn mark(process: &mut Command, author: Author) {
    let limit = Rlimit { current: Some(FIRST_MARK + author as u64), maximum: None };
    if author != Author::Run {
        // SAFETY: the closure makes one system call.
        unsafe {
            process.pre_exec(move || Ok(rustix::process::setrlimit(Resource::Locks, limit)?))
        };
    }
}

/// Reads a thread's author from its mark. A thread that has none, or has ended, counts as the run's.
pub fn of_thread(thread: i32) -> Author {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: with no new limit the call only fills `limit`, or fails and leaves it as it is.
    unsafe { libc::prlimit64(thread, libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) };
    let is_marked = |author: &Author| limit.rlim_cur == FIRST_MARK + *author as u64;
    Author::ALL.into_iter().find(is_marked).unwrap_or_default()
}
