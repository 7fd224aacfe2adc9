//! The line to the supervisor: a [`Setup`], then lists of [`Change`]s, each a line of JSON. A list
//! is answered with an empty line once it is in force, or with what went wrong.

use std::io::{self, BufRead, BufReader, Write};

use brig_egress::{Filter, Proxies};
use mio::net::UnixStream;
use mio::{Interest, Registry};
use serde::{Deserialize, Serialize};

use crate::poll::{CONTROL, transferred};
use crate::ports::Forward;
use crate::setup::Setup;

/// A change to the gateway's settings. Until the first `Policy`, nothing leaves.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Policy(Filter),
    HostPorts(Vec<u16>),
    Proxies(Proxies),
    /// Publishes exactly these ports. On a failure, those that were open before stay.
    Publish(Vec<Forward>),
    SaveTraffic,
    /// More hosts whose connections go through the secret proxy.
    Granted(Vec<String>),
    /// As `Publish`, for ports of the loopback that no record keeps: a link's callback, and those that are open while the guest listens.
    Temporary(Vec<u16>),
}

pub struct Control {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
}

impl Control {
    pub fn new(
        stream: std::os::unix::net::UnixStream,
        registry: &Registry,
    ) -> io::Result<(Control, Setup)> {
        let mut setup = String::new();
        // A byte at a time, so that the first change is left to wake the loop.
        BufReader::with_capacity(1, &stream).read_line(&mut setup)?;
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream);
        registry.register(&mut stream, CONTROL, Interest::READABLE)?;
        Ok((
            Control { stream: BufReader::new(stream), line: Vec::new() },
            serde_json::from_str(&setup)?,
        ))
    }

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
