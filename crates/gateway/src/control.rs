//! The line to the supervisor.

use std::io::{self, BufRead, BufReader, Write};

use mio::net::UnixStream;
use mio::{Interest, Registry};

use crate::{CONTROL, Settings, transferred};

pub struct Control {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
}

impl Control {
    pub fn new(stream: std::os::unix::net::UnixStream, registry: &Registry) -> io::Result<Control> {
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream);
        registry.register(&mut stream, CONTROL, Interest::READABLE)?;
        Ok(Control { stream: BufReader::new(stream), line: Vec::new() })
    }

    pub fn receive(&mut self) -> io::Result<Option<Settings>> {
        if transferred(self.stream.read_until(b'\n', &mut self.line))?.is_none() {
            return Ok(None);
        }
        Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?))
    }

    pub fn acknowledge(&mut self) -> io::Result<()> {
        self.stream.get_mut().write_all(b"\n")
    }
}
