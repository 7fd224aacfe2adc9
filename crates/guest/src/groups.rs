//! PID 1 tells the file server that a request is its own by making the request under a special group id.

use std::ffi::OsStr;
use std::os::fd::AsFd;

use brig_protocol::dependencies::DETACHING_GROUP;
use rustix::fs::Mode;

/// Sets the group as which this thread accesses files, and returns the previous one.
#[allow(unsafe_code)]
pub fn act_as(group: u32) -> u32 {
    // SAFETY: it takes a number, and changes only this thread.
    unsafe { libc::setfsgid(group) as u32 }
}

/// Drops every mount on the entry `name`, in every namespace. `umount` would reach only one namespace, and no
/// mount that a sandbox inside the guest has locked. So this calls `mkdir`, for which the kernel always looks
/// the name up afresh. The file server says that there is no such name, and the kernel forgets the old entry
/// with its mounts.
pub fn detach(parent: impl AsFd, name: &OsStr) {
    let group = act_as(DETACHING_GROUP);
    // The server makes nothing for this group.
    let _ = rustix::fs::mkdirat(parent, name, Mode::empty());
    act_as(group);
}
