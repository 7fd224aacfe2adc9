//! QEMU's monitor.

use std::io::{self, BufRead, BufReader, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde_json::{Value, json};

const MAX_LINE: u64 = 1 << 20;

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn open(stream: UnixStream, patience: Duration) -> io::Result<Monitor> {
        stream.set_read_timeout(Some(patience))?;
        let mut monitor = Monitor(BufReader::new(stream));
        monitor.wait_for(|message| message.get("QMP").is_some())?;
        monitor.run("qmp_capabilities", json!({})).map(|()| monitor)
    }

    pub fn run(&mut self, command: &str, arguments: Value) -> io::Result<()> {
        self.send(command, arguments, &[])?;
        self.wait_for(|message| message.get("return").is_some())
    }

    /// Runs `migrate` or `migrate-incoming` on `channel`, for all of the machine but its memory.
    pub fn migrate(&mut self, command: &str, channel: impl AsFd) -> io::Result<()> {
        let on =
            ["events", "x-ignore-shared"].map(|name| json!({"capability": name, "state": true}));
        self.run("migrate-set-capabilities", json!({"capabilities": on}))?;
        self.send("getfd", json!({"fdname": "state"}), &[channel.as_fd()])?;
        self.wait_for(|message| message.get("return").is_some())?;
        drop(channel);
        // The event may come before the reply, so both are waited for.
        self.send(command, json!({"uri": "fd:state"}), &[])?;
        let (mut replied, mut completed) = (false, false);
        self.wait_for(|message| {
            replied |= message.get("return").is_some();
            completed |= message["data"]["status"] == "completed";
            replied && completed
        })
    }

    fn send(
        &mut self,
        command: &str,
        arguments: Value,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let line = json!({"execute": command, "arguments": arguments}).to_string();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            rights.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        rustix::net::sendmsg(
            self.0.get_ref(),
            &[IoSlice::new(line.as_bytes())],
            &mut rights,
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }

    fn wait_for(&mut self, mut is_awaited: impl FnMut(&Value) -> bool) -> io::Result<()> {
        loop {
            let mut line = String::new();
            self.0.by_ref().take(MAX_LINE).read_line(&mut line)?;
            let message: Value =
                serde_json::from_str(&line).map_err(|_| io::Error::other("QEMU ended"))?;
            if message.get("error").is_some() || message["data"]["status"] == "failed" {
                return Err(io::Error::other(format!("QEMU said {}", line.trim())));
            } else if is_awaited(&message) {
                return Ok(());
            }
        }
    }
}
