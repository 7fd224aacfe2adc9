//! `brigd`: starts and stops sandboxes for other programs, over a socket. No verb needs it.

mod protocol;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use brig_base::{Context, Failure, Result, ResultExt, files};
use rustix::fs::Mode;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::protocol::{Inventory, Response};
use crate::console;

/// The hidden first argument that makes `brig` run as `brigd`.
pub const ROLE: &str = "__daemon";
const USAGE: &str = "usage: brigd [--socket PATH]";
const MAX_LINE: usize = 1 << 20;
const MAX_CLIENTS: usize = 256;
const IDLE: Duration = Duration::from_secs(300);
const DELIVERY: Duration = Duration::from_secs(30);

/// Where `brigd` listens without `--socket`.
pub fn default_socket(context: &Context) -> PathBuf {
    context
        .path("XDG_RUNTIME_DIR")
        .unwrap_or_else(|| context.dirs.home.join(".brig"))
        .join("brigd.sock")
}

/// Serves clients until SIGINT or SIGTERM. `words` are the arguments of `brigd`.
pub fn run(context: &Context, words: &[OsString]) -> Result<u8> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let socket = match &words.iter().flat_map(|word| split_flag(word)).collect::<Vec<_>>()[..] {
        [] => default_socket(context),
        ["--socket" | "-socket", path] if !path.is_empty() => context.cwd.join(path),
        ["--help" | "-h"] => return console::print(USAGE).map(|()| 0),
        _ => return Err(Failure::usage(USAGE)),
    };
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"brigd").or_log("name the process");
    console::set_unattended();
    files::make_private_directory(socket.parent().unwrap_or(&socket))?;
    let _lock = claim(&socket)?;
    let mut signals =
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM]).or_cannot("handle signals")?;
    let listener = listen(&socket).or_cannot(format_args!("listen on {}", socket.display()))?;
    console::write_stderr(&format!("brigd: listening on {}\n", socket.display()));
    thread::spawn(move || accept(&listener));
    // A signal ends only the daemon. The sandboxes that it started go on running.
    signals.forever().next();
    fs::remove_file(&socket).or_cannot(format_args!("remove {}", socket.display())).map(|()| 0)
}

fn split_flag(word: &str) -> impl Iterator<Item = &str> {
    word.splitn(if word.starts_with('-') { 2 } else { 1 }, '=')
}

/// Takes the lock file beside the socket, so that only one `brigd` serves it.
fn claim(socket: &Path) -> Result<File> {
    let path = socket.with_added_extension("lock");
    let opened = File::options().read(true).append(true).create(true).mode(0o600).open(&path);
    let mut lock = opened.or_cannot(format_args!("open {}", path.display()))?;
    if lock.try_lock().is_err() {
        let pid = io::read_to_string(&lock).unwrap_or_default();
        let failure = Failure::general(format!(
            "another brigd, pid {}, serves {}",
            pid.trim(),
            socket.display()
        ));
        return Err(failure.action("stop it, or name another socket with --socket"));
    }
    let written = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
    written.or_cannot(format_args!("write {}", path.display())).map(|()| lock)
}

fn listen(socket: &Path) -> io::Result<UnixListener> {
    if socket.symlink_metadata().is_ok_and(|old| old.file_type().is_socket()) {
        fs::remove_file(socket)?;
    }
    // The socket gets its mode from the umask, so that it is never open to other users, even for a moment.
    let usual = rustix::process::umask(Mode::from_raw_mode(0o177));
    let listener = UnixListener::bind(socket);
    rustix::process::umask(usual);
    listener
}

fn accept(listener: &UnixListener) {
    let inventory = Arc::new(Inventory::default());
    for client in brig_unix::sockets::connections(listener) {
        let inventory = Arc::clone(&inventory);
        thread::Builder::new().spawn(move || serve(&client, &inventory)).or_log("serve a client");
    }
}

fn serve(mut client: &UnixStream, inventory: &Arc<Inventory>) -> io::Result<()> {
    client.set_read_timeout(Some(IDLE))?;
    client.set_write_timeout(Some(DELIVERY))?;
    let mut lines = BufReader::new(client);
    let mut send = |response: Response| client.write_all(response.line().as_bytes());
    if !is_ours(lines.get_ref())? {
        return send(Response::refusal(Failure::general("this brigd serves another user")));
    } else if Arc::strong_count(inventory) > MAX_CLIENTS + 1 {
        return send(Response::refusal(Failure::general(format!(
            "{MAX_CLIENTS} clients are connected; try again"
        ))));
    }
    loop {
        let mut line = Vec::new();
        match lines.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            size if size > MAX_LINE => {
                return send(Response::refusal(Failure::usage(
                    "the line is over the limit of 1 MiB",
                )));
            }
            _ if line.trim_ascii().is_empty() => {}
            _ => send(inventory.answer(&line))?,
        }
    }
}

#[cfg(target_os = "linux")]
fn is_ours(client: &UnixStream) -> io::Result<bool> {
    Ok(rustix::net::sockopt::socket_peercred(client)?.uid == rustix::process::geteuid())
}

#[cfg(target_os = "macos")]
fn is_ours(client: &UnixStream) -> io::Result<bool> {
    Ok(nix::unistd::getpeereid(client)?.0 == nix::unistd::geteuid())
}
