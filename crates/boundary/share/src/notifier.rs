//! Tells the supervisor of the host's edits: when they come, and at once when it asks.
//! It also takes the supervisor's instructions for the history.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use brig_protocol::{MAX_HOST_FRAME, read_frame, write_frame};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::control::{FromServer, ToServer};
use crate::device::Counts;
use crate::server::Server;

/// How long to wait after an event, so that an editor's several steps make one edit.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: Duration::from_millis(50).as_nanos() as _ };

pub fn run(server: &Server, counts: &Counts, supervisor: &UnixStream) -> io::Result<()> {
    let wakeups = server.tree().watch.wakeups();
    loop {
        let mut waits = vec![PollFd::new(&supervisor, PollFlags::IN)];
        waits.extend(wakeups.iter().map(|wakeup| PollFd::new(wakeup, PollFlags::IN)));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut waits, None))?;
        let is_asked = rustix::event::poll(&mut waits[..1], Some(&PAUSE)) == Ok(1);
        match is_asked.then(|| read_frame(supervisor, MAX_HOST_FRAME)).transpose()? {
            Some(ToServer::History(instruction)) => {
                let refusals = server.tree().instruct_recorder(instruction);
                write_frame(supervisor, &FromServer::Done(refusals))?;
                continue;
            }
            Some(ToServer::Present(kind, is_present)) => {
                server.tree().set_present(kind, is_present);
                write_frame(supervisor, &FromServer::Done(None))?;
                continue;
            }
            Some(ToServer::Edits(discards)) => {
                counts.log();
                server.tree().tidy_layers(&discards);
            }
            None => {}
        }
        let edits = server.tree().edits(is_asked);
        if is_asked || edits.is_stale || !edits.edits.is_empty() {
            write_frame(supervisor, &FromServer::Edits(edits))?;
        }
    }
}
