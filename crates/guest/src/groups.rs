//! The groups as which PID 1 tells the file server that a request is its own.

use std::ffi::OsStr;
use std::os::fd::AsFd;

use brig_protocol::dependencies::DETACHING_GROUP;
use rustix::fs::Mode;

/// Returns the group before.
#[allow(unsafe_code)]
pub fn act_as(group: u32) -> u32 {
    // SAFETY: it takes a number, and changes only this thread.
    unsafe { libc::setfsgid(group) as u32 }
}

/// Drops every mount on the entry, in every namespace. `umount` would reach only one, and none that a sandbox
/// inside the guest has locked. To make a name, the kernel always asks the server for it, and on being told that
/// there is none it forgets the old one, with its mounts.
pub fn detach(parent: impl AsFd, name: &OsStr) {
    let group = act_as(DETACHING_GROUP);
    // The server makes nothing for this group.
    let _ = rustix::fs::mkdirat(parent, name, Mode::empty());
    act_as(group);
}
