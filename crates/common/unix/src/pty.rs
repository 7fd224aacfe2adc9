//! A pseudo-terminal, for a host program that may have something to ask.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::FdFlags;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

pub struct Pty {
    pub master: File,
    pub slave: File,
    /// The path of the slave's device.
    pub path: OsString,
}

impl Pty {
    /// Opens a new pseudo-terminal of `ws_row` rows and `ws_col` columns.
    pub fn open(ws_row: u16, ws_col: u16) -> io::Result<Pty> {
        let master = File::from(rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
        rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        rustix::pty::grantpt(&master)?;
        rustix::pty::unlockpt(&master)?;
        let path = OsString::from_vec(rustix::pty::ptsname(&master, Vec::new())?.into_bytes());
        let slave =
            File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&path)?;
        rustix::termios::tcsetwinsize(
            &slave,
            Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 },
        )?;
        Ok(Pty { master, slave, path })
    }

    /// Makes this the controlling terminal of `command`. The command must be [detached](crate::process::detach), and be
    /// started while this is open.
    #[allow(unsafe_code)]
    pub fn control(&self, command: &mut Command) {
        let slave = self.slave.as_raw_fd();
        // SAFETY: one async-signal-safe system call, on a descriptor that is open until the exec.
        unsafe {
            command.pre_exec(move || {
                Ok(rustix::process::ioctl_tiocsctty(BorrowedFd::borrow_raw(slave))?)
            });
        }
    }
}

/// Waits up to `timeout` for something to read.
pub fn has_output(master: &File, timeout: Duration) -> bool {
    let mut waits = [PollFd::new(master, PollFlags::IN)];
    rustix::event::poll(&mut waits, timeout.try_into().ok().as_ref()) == Ok(1)
}
