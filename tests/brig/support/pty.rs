//! A program on a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};

use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use super::{Started, World, eventually};

pub struct Pty {
    pub process: Started,
    master: File,
    screen: Arc<Mutex<String>>,
    seen: usize,
}

impl World {
    pub fn terminal(&self, line: &str) -> Pty {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(rustix::pty::openpt(flags).unwrap());
        rustix::pty::unlockpt(&master).unwrap();
        set_size(&master, 30, 100);
        let slave = File::from(rustix::pty::ioctl_tiocgptpeer(&master, flags).unwrap());
        let mut command = self.command(line);
        command
            .env("TERM", "xterm")
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave);
        // SAFETY: two async-signal-safe system calls.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
            })
        };
        let process = Started(command.spawn().unwrap());
        let screen = Arc::new(Mutex::new(String::new()));
        let mut reader = master.try_clone().unwrap();
        let shown = Arc::clone(&screen);
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..count]));
                // Newer fish waits for the terminal to name itself.
                if buffer[..count].windows(4).any(|window| window == b"\x1b[0c") {
                    let _ = reader.write_all(b"\x1b[?1;0c");
                }
            }
        });
        Pty { process, master, screen, seen: 0 }
    }
}

fn set_size(master: &File, ws_row: u16, ws_col: u16) {
    rustix::termios::tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
}

impl Pty {
    pub fn send(&mut self, keys: &str) -> &mut Pty {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for `text`, after whatever was last waited for.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Pty {
        let mut checks_since_exit = 0;
        self.seen += eventually(text, || {
            checks_since_exit += usize::from(self.process.0.try_wait().unwrap().is_some());
            assert!(checks_since_exit < 100, "it ended without printing {text:?}");
            self.screen.lock().unwrap()[self.seen..].find(text)
        }) + text.len();
        self
    }

    /// Waits for `end`, and returns what came before it, after whatever was last waited for.
    #[track_caller]
    pub fn read_until(&mut self, end: &str) -> String {
        let start = self.seen;
        self.expect(end);
        self.screen.lock().unwrap()[start..self.seen - end.len()].into()
    }

    /// Waits for the first of `ends`, and returns all up to its end, after whatever was last waited for.
    #[track_caller]
    pub fn read_until_any(&mut self, ends: &[&str]) -> String {
        let first = eventually(ends[0], || {
            let screen = self.screen.lock().unwrap();
            ends.iter().filter_map(|end| Some((screen[self.seen..].find(end)?, *end))).min()
        });
        self.read_until(first.1) + first.1
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Pty {
        set_size(&self.master, rows, columns);
        self
    }

    pub fn modes(&self) -> String {
        format!("{:?}", rustix::termios::tcgetattr(&self.master).unwrap())
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if super::checks::has_failed() {
            eprintln!(
                "the terminal showed: {:?}",
                self.screen.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
            );
        }
    }
}
