//! The seccomp filter that stops a few system calls for PID 1 to look at, as seccomp_unotify(2) describes.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter,
};

/// This architecture's `AUDIT_ARCH_*` value. The calls of another ABI, such as a 32-bit program's, are let through.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
const RECEIVE: libc::Ioctl = 0xc050_2100_u32 as _;
const SEND: libc::Ioctl = 0xc018_2101_u32 as _;
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SMALLEST_PAGE: u64 = 4096;

/// A test of a call's flags: the index of the argument that holds them, a mask, and the value that the masked
/// flags must have.
type Flags = (u32, i32, i32);

/// The calls that the filter stops, each with the test that its flags must pass, if any.
const STOPPED: &[(c_long, Option<Flags>)] = &[
    (libc::SYS_openat, Some((2, OPEN_PATH_DIRECTORY, OPEN_PATH_DIRECTORY))),
    // `O_PATH` opens with `O_NOFOLLOW` are let through, since `lchmod` makes one, and `tar` calls that for each
    // directory.
    (libc::SYS_openat, Some((2, libc::O_PATH | libc::O_NOFOLLOW, libc::O_PATH))),
    (libc::SYS_unlinkat, Some((2, libc::AT_REMOVEDIR, libc::AT_REMOVEDIR))),
    (libc::SYS_renameat2, None),
    (RENAMEAT, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Some((1, libc::O_PATH, libc::O_PATH))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, None),
];
const OPEN_PATH_DIRECTORY: i32 = libc::O_PATH | libc::O_DIRECTORY;
#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
const RENAMEAT: c_long = 38;

/// A path as a program has passed it, with the descriptor that it starts from.
pub struct Argument {
    pub directory: i32,
    pub path: PathBuf,
}

/// A stopped system call, with its arguments.
pub enum Call {
    /// An `O_PATH` open. It checks no permission, and so would not by itself cause the directory to be mounted.
    OpenPath(Argument),
    RemoveDirectory(Argument),
    /// A rename: the old path, the new path, and the flags of `renameat2`.
    Rename(Argument, Argument, u32),
}

/// A thread that the filter has stopped, and that waits for an answer.
pub struct Notification {
    id: u64,
    pub thread: i32,
    /// The call, or `None` if its paths cannot be read. Such a call is let through, for the kernel to report the error.
    pub call: Option<Call>,
}

/// The descriptor on which the filter's notifications arrive.
pub struct Listener(OwnedFd);

fn program() -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: u32| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let [allow, stop] = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF]
        .map(|action| step(BPF_RET | BPF_K, action, 0, 0));
    // `seccomp_data` has the call's number at 0, the architecture at 4, and the arguments from 16 on.
    let mut program =
        vec![load(4), step(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0), allow, load(0)];
    for (number, flag) in STOPPED {
        let verdict = match flag {
            Some((at, counted, wanted)) => vec![
                load(16 + 8 * at),
                step(BPF_ALU | BPF_AND | BPF_K, *counted as u32, 0, 0),
                step(BPF_JMP | BPF_JEQ | BPF_K, *wanted as u32, 0, 1),
                stop,
                load(0),
            ],
            None => vec![stop],
        };
        program.push(step(BPF_JMP | BPF_JEQ | BPF_K, *number as u32, 0, verdict.len() as u8));
        program.extend(verdict);
    }
    program.push(allow);
    program
}

/// Reads a C string of a thread's, a page at a time, since the next one may not be mapped.
fn read_path(thread: i32, mut address: u64) -> Option<PathBuf> {
    let mut path = Vec::new();
    let mut page = [0u8; SMALLEST_PAGE as usize];
    while path.len() < libc::PATH_MAX as usize {
        let size = (SMALLEST_PAGE - address % SMALLEST_PAGE).min(if path.is_empty() {
            256
        } else {
            SMALLEST_PAGE
        }) as usize;
        let own = libc::iovec { iov_base: page.as_mut_ptr().cast(), iov_len: size };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: size };
        // SAFETY: `own` lies within `page`. The kernel checks the other address.
        if unsafe { libc::process_vm_readv(thread, &own, 1, &theirs, 1, 0) } != size as isize {
            return None;
        }
        let end = page[..size].iter().position(|byte| *byte == 0);
        path.extend(&page[..end.unwrap_or(size)]);
        if end.is_some() {
            return Some(OsString::from_vec(path).into());
        }
        address += size as u64;
    }
    None
}

fn decode(thread: i32, data: &libc::seccomp_data) -> Option<Call> {
    let at = |directory: i32, index: usize| {
        Some(Argument { directory, path: read_path(thread, data.args[index])? })
    };
    let relative = |index: usize| at(data.args[index] as i32, index + 1);
    Some(match c_long::from(data.nr) {
        libc::SYS_openat => Call::OpenPath(relative(0)?),
        libc::SYS_unlinkat => Call::RemoveDirectory(relative(0)?),
        libc::SYS_renameat2 => Call::Rename(relative(0)?, relative(2)?, data.args[4] as u32),
        RENAMEAT => Call::Rename(relative(0)?, relative(2)?, 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => Call::OpenPath(at(libc::AT_FDCWD, 0)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rmdir => Call::RemoveDirectory(at(libc::AT_FDCWD, 0)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => Call::Rename(at(libc::AT_FDCWD, 0)?, at(libc::AT_FDCWD, 1)?, 0),
        _ => return None,
    })
}

impl Listener {
    /// Filters the calling thread, and all that it starts from here on.
    pub fn install() -> io::Result<Listener> {
        let mut program = program();
        let whole = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        let install = |more: libc::c_ulong| {
            // The filter guards nothing, so it must not turn on the slow defences against speculation.
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
                | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW
                | more;
            // SAFETY: `whole` describes `program`, which the kernel copies.
            match unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &whole)
            } {
                -1 => Err(io::Error::last_os_error()),
                // SAFETY: the call has just returned this descriptor, and nothing else owns it.
                listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
            }
        };
        // From Linux 5.19, a signal does not interrupt a call that has been taken up.
        let listener =
            install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
        // SAFETY: this request takes a number. From Linux 6.6 it has both threads run on one CPU, and before that it fails.
        unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, 1) };
        Ok(Listener(listener))
    }

    /// Waits for the next stopped call. Returns `None` if its thread was interrupted meanwhile.
    pub fn receive(&self) -> Option<Notification> {
        // SAFETY: it is made of numbers, and the kernel wants them zero.
        let mut received: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request fills a `seccomp_notif`.
        let is_filled = unsafe { libc::ioctl(self.0.as_raw_fd(), RECEIVE, &mut received) } == 0;
        let thread = received.pid as i32;
        is_filled.then(|| Notification {
            id: received.id,
            thread,
            call: decode(thread, &received.data),
        })
    }

    /// Lets the stopped thread go on, with `outcome` as its call's result. With `None`, the kernel makes the
    /// call itself.
    pub fn answer(&self, notification: &Notification, outcome: Option<io::Result<()>>) {
        let flags =
            if outcome.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let error = outcome
            .and_then(Result::err)
            .map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EIO));
        let response = libc::seccomp_notif_resp { id: notification.id, val: 0, error, flags };
        // SAFETY: the request reads a `seccomp_notif_resp`. It fails only if the thread has been killed.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SEND, &response) };
    }
}
