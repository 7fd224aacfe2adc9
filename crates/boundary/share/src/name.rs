//! Checks the file names that the guest sends.

use std::ffi::CStr;

use rustix::io::{Errno, Result};

const NAME_MAX: usize = 255;

/// A name that is exactly one path component. Nothing else from the guest is ever used as a path.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a CStr);

impl<'a> Name<'a> {
    pub fn new(name: &'a CStr) -> Result<Name<'a>> {
        match name.to_bytes() {
            b"" | b"." | b".." => Err(Errno::INVAL),
            bytes if bytes.contains(&b'/') => Err(Errno::INVAL),
            bytes if bytes.len() > NAME_MAX => Err(Errno::NAMETOOLONG),
            _ => Ok(Name(name)),
        }
    }

    pub fn as_c_str(self) -> &'a CStr {
        self.0
    }
}
