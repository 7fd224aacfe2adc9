//! Carries the requests of the guest's programs to the host, and its answers back.

pub mod programs;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use brig_protocol::{
    Answer, FromGuest, INIT, MAX_GUEST_FRAME, OPENER, OPENER_BIN, Request, RequestKind, SIGNER,
    read_frame, write_frame,
};
use rustix::mount::MountFlags;

use crate::port::Port;

/// Where the socket and the programs are until the root is built.
pub const DIRECTORY: &str = "/requests";
const SOCKET: &str = "socket";

/// Where the host's answers go, for each kind.
pub struct Answers(Vec<Sender<Answer>>);

impl Answers {
    pub fn deliver(&self, kind: RequestKind, answer: Answer) {
        // Sending cannot fail, since the receiver lasts as long as this process.
        let _ = self.0[kind as usize].send(answer);
    }
}

/// Installs the programs that make requests, and starts to serve their socket. This runs before the boot
/// message arrives, so that a template has it done.
pub fn start(port: Port) -> io::Result<Answers> {
    fs::create_dir_all(DIRECTORY)?;
    rustix::mount::mount("tmpfs", DIRECTORY, "tmpfs", MountFlags::NOSUID, c"mode=0755")?;
    // The program is copied, since only root, and only outside a PID namespace, can follow a link to `INIT`.
    fs::copy(INIT, format!("{DIRECTORY}/{OPENER}"))?;
    symlink(OPENER, format!("{DIRECTORY}/{SIGNER}"))?;
    fs::create_dir(format!("{DIRECTORY}/{OPENER_BIN}"))?;
    symlink(format!("../{OPENER}"), format!("{DIRECTORY}/{OPENER_BIN}/xdg-open"))?;
    let listener = UnixListener::bind(format!("{DIRECTORY}/{SOCKET}"))?;
    fs::set_permissions(format!("{DIRECTORY}/{SOCKET}"), Permissions::from_mode(0o666))?;

    let (senders, receivers): (_, Vec<_>) =
        RequestKind::ALL.iter().map(|_| mpsc::channel()).unzip();
    let turns: Arc<[_]> = receivers.into_iter().map(Mutex::new).collect();
    thread::spawn(move || {
        for program in listener.incoming().flatten() {
            let port = port.clone();
            let turns = Arc::clone(&turns);
            // If no thread can be started, the connection is dropped, which its program sees.
            let _ = thread::Builder::new().spawn(move || carry(&program, &port, &turns));
        }
    });
    Ok(Answers(senders))
}

fn carry(program: &UnixStream, port: &Port, turns: &[Mutex<Receiver<Answer>>]) -> io::Result<()> {
    let request: Request = read_frame(program, MAX_GUEST_FRAME - 64)?;
    let answers = turns[request.kind as usize].lock().expect("panics abort");
    port.send(&FromGuest::Request(request))?;
    write_frame(program, &answers.recv().map_err(io::Error::other)?)
}
