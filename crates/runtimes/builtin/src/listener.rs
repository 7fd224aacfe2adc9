//! The connection on which an attached command receives the guest's requests, such as to open a link.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use brig_base::sync::locked;
use brig_base::{Failure, Result, ResultExt};
use brig_protocol::{Answer, MAX_HOST_FRAME, read_frame, write_frame};
use brig_runtime::requests::{Handled, Link, Listener, Prompt, Requests};
use jiff::Timestamp;

use crate::builtin::Builtin;
use crate::client::Client;
use crate::journal;
use crate::request::{FromListener, Request, ToListener};

/// The journal of the links and signatures that the guest asked for, and of the images pasted into it.
pub const JOURNAL: &str = "guest-requests.jsonl";

struct Connection {
    client: Client,
    stream: UnixStream,
    /// Keeps two threads' frames apart.
    writing: Mutex<()>,
}

impl Requests for Builtin {
    fn listen(&self, sandbox: &str, has_terminal: bool) -> Result<Option<Arc<dyn Listener>>> {
        let client = self.client(sandbox);
        let stream = client.open(&Request::Listen { has_terminal })?;
        read_frame::<()>(&stream, 0).or_cannot("take the sandbox's requests")?;
        Ok(Some(Arc::new(Connection { client, stream, writing: Mutex::default() })))
    }

    fn handled(&self, sandbox: &str, since: Timestamp) -> Result<Vec<(Timestamp, Handled)>> {
        journal::read(&self.directory(sandbox).join(JOURNAL), since)
    }
}

impl Connection {
    fn send(&self, message: &FromListener) -> io::Result<()> {
        let _turn = locked(&self.writing);
        write_frame(&self.stream, message)
    }
}

impl Listener for Connection {
    fn serve(&self, handle: &dyn Fn(Prompt) -> Answer) {
        while let Ok(message) = read_frame(&self.stream, MAX_HOST_FRAME) {
            // The error can be ignored: on a failed connection the next read ends the loop.
            let _ = self.send(&match message {
                ToListener::Ready(number) => FromListener::Ready(number),
                ToListener::Prompt(prompt) => FromListener::Answer(handle(prompt)),
            });
        }
    }

    fn mark_active(&self) {
        // Sending fails only if the sandbox has stopped.
        let _ = self.send(&FromListener::Active);
    }

    fn ask_queued(&self) {
        self.client.open(&Request::AskQueued).or_log("have the open questions asked");
    }

    fn check_link(&self, link: &Link) -> Result<()> {
        let checked = self.client.ask::<Result<(), String>>(&Request::CheckLink(link.clone()))?;
        checked.map_err(Failure::general)
    }

    fn open_callback(&self, port: u16) -> Result<()> {
        self.client.change(&Request::Callback(port), "open the link's callback")
    }

    fn takes_images(&self) -> bool {
        self.client.ask(&Request::TakesImages).unwrap_or(false)
    }

    fn paste(&self, name: &str, image: Vec<u8>) -> Result<String> {
        self.client.change(&Request::Paste(name.into(), image.into()), "give the sandbox the image")
    }

    fn close(&self) {
        // Only the reading side is shut down, so that a request in progress can still be answered. The shutdown
        // fails if the sandbox has stopped.
        let _ = self.stream.shutdown(Shutdown::Read);
    }
}
