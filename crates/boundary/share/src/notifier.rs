//! Tells the supervisor of the host's edits: when they come, and at once when it asks.
//! It also takes the supervisor's instructions for the history and for dependency directories.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use brig_base::ResultExt;
use brig_base::sync::locked;
use brig_protocol::{Edits, MAX_HOST_FRAME, read_frame, write_frame};
use brig_versions::history::recorder::Instruction;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::control::{FromServer, ToServer};
use crate::device::Counts;
use crate::server::Server;

/// How long to wait after an event, so that an editor's several steps make one edit.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: Duration::from_millis(50).as_nanos() as _ };

/// The socket to the supervisor, which several threads write.
pub struct Replies(Mutex<UnixStream>);

impl Replies {
    pub fn new(supervisor: UnixStream) -> Replies {
        Replies(Mutex::new(supervisor))
    }

    pub fn send(&self, message: &FromServer) -> io::Result<()> {
        write_frame(&*locked(&self.0), message)
    }
}

/// The loop of the thread that listens to the supervisor, reports the host's edits and checks leases. It returns
/// only on an error, as when the supervisor has gone.
pub fn run(
    server: &Server,
    counts: &Counts,
    supervisor: &UnixStream,
    replies: &Replies,
) -> io::Result<()> {
    let wakeups = server.tree().watch.wakeups();
    let follow_host =
        |is_thorough| server.follow_host(is_thorough).or_log("follow the host's installs");
    // The scans that the first command needs are made while the guest boots.
    follow_host(true);
    loop {
        let mut waits = vec![PollFd::new(&supervisor, PollFlags::IN)];
        waits.extend(wakeups.iter().map(|wakeup| PollFd::new(wakeup, PollFlags::IN)));
        let outdated =
            Edits { edits: server.tree().check_leases(Instant::now()), ..Edits::default() };
        (!outdated.is_empty()).then(|| replies.send(&FromServer::Edits(outdated))).transpose()?;
        let patience =
            Timespec::try_from(server.tree().until_next_check()).unwrap_or(PAUSE).max(PAUSE);
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut waits, Some(&patience)))? == 0 {
            continue;
        }
        let is_asked = rustix::event::poll(&mut waits[..1], Some(&PAUSE)) == Ok(1);
        let reply = match is_asked.then(|| read_frame(supervisor, MAX_HOST_FRAME)).transpose()? {
            Some(ToServer::History(instruction)) => {
                matches!(instruction, Instruction::EndStep(_)).then(|| follow_host(false));
                Some(FromServer::Done(server.tree().instruct_recorder(instruction)))
            }
            Some(ToServer::Present(kind, is_present)) => {
                server.tree().set_present(kind, is_present);
                Some(FromServer::Done(None))
            }
            Some(ToServer::Dependencies(request)) => {
                Some(FromServer::Dependencies(server.answer_request(request)))
            }
            Some(ToServer::Edits(discards)) => {
                counts.log();
                server.tree().tidy_layers(&discards);
                follow_host(true);
                None
            }
            None => None,
        };
        if reply.is_none() || server.tree().has_announcements() {
            let edits = server.tree().edits(is_asked && reply.is_none());
            (edits.is_answer || !edits.is_empty())
                .then(|| replies.send(&FromServer::Edits(edits)))
                .transpose()?;
        }
        reply.iter().try_for_each(|reply| replies.send(reply))?;
    }
}
