//! The connection to the supervisor, which sends a [`Setup`] and then lists of [`Change`]s, each as a line of JSON. A
//! list is answered with an empty line once it is in force, or else with what went wrong.

use std::io::{self, BufRead, BufReader, Write};

use brig_egress::{Access, Answer, Filter, Proxies, Subject};
use mio::net::UnixStream;
use mio::{Interest, Registry};
use serde::{Deserialize, Serialize};

use crate::poll::{CONTROL, transferred};
use crate::ports::Forward;
use crate::setup::Setup;

/// A change to the gateway's settings. Until the first `Policy`, nothing leaves.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Replaces the rules for where the guest may connect. Open connections that they refuse are cut.
    Policy(Filter),
    /// Sets what the guest may reach where no policy and no answer decides.
    Access(Access),
    /// Replaces the user's answers, the oldest first.
    Answers(Vec<Answer>),
    /// Ends the wait of the connections that have asked about `subject`. Each question gets one of these.
    EndWait { subject: Subject, allows: bool },
    /// Sets the ports of the host's loopback that the guest may reach.
    HostPorts(Vec<u16>),
    /// Sets the host's HTTP proxies, through which connections are dialled.
    Proxies(Proxies),
    /// Publishes exactly these ports. On a failure, those that were open before stay.
    Publish(Vec<Forward>),
    /// Writes the traffic counts to disk at once.
    SaveTraffic,
    /// Adds hosts whose connections go through the secret proxy, each on one port or on all.
    Granted(Vec<(String, Option<u16>)>),
    /// Like `Publish`, for ports of the loopback that the record does not keep: a link's callback, and those that are
    /// open only while the guest listens.
    Temporary(Vec<u16>),
}

/// The gateway's end of the connection to the supervisor.
pub struct Control {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
}

impl Control {
    /// Waits for the [`Setup`], and then registers the stream with the event loop.
    pub fn new(
        stream: std::os::unix::net::UnixStream,
        registry: &Registry,
    ) -> io::Result<(Control, Setup)> {
        let mut setup = String::new();
        // The line is read a byte at a time, so that the first change stays in the socket and wakes the loop.
        BufReader::with_capacity(1, &stream).read_line(&mut setup)?;
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream);
        registry.register(&mut stream, CONTROL, Interest::READABLE)?;
        Ok((
            Control { stream: BufReader::new(stream), line: Vec::new() },
            serde_json::from_str(&setup)?,
        ))
    }

    /// Returns the next list of changes, or `None` if no whole line has come yet.
    pub fn receive(&mut self) -> io::Result<Option<Vec<Change>>> {
        if transferred(self.stream.read_until(b'\n', &mut self.line))?.is_none() {
            return Ok(None);
        }
        Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?))
    }

    pub fn reply(&mut self, outcome: Result<(), String>) -> io::Result<()> {
        self.stream.get_mut().write_all((outcome.err().unwrap_or_default() + "\n").as_bytes())
    }
}
