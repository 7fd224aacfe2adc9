//! The guest's owners and `user.*` attributes, recorded in extended attributes of the host's file.
//!
//! Each name starts with [`PREFIX`]. The guest's own names are nested below that, so it can reach
//! neither the record of owners nor an attribute that a host program reads.

use std::os::fd::AsFd;

use brig_unix::descriptors::path_of;
use rustix::fs::{Mode, XattrFlags};
use rustix::io::{Errno, Result};
use sha2::{Digest, Sha256};

/// The prefix of every attribute that brig writes. The number is the version of the format.
const PREFIX: &[u8] = b"user.brig.1.";
/// The start of the name of the owner's record, which goes on with `uid:gid:bits`, the last in octal.
/// That is in the name, since a value can be read only by who may read the file.
const OWNER: &[u8] = b"owner=";
/// A directory's attribute for the owners of its links, FIFOs and sockets, which can have no
/// attributes. Each entry is a hash of the name, a uid and a gid, as little-endian `u32`s.
const ENTRIES: &[u8] = b"entries";
/// The most owners that `ENTRIES` holds, since ext4 has 4 KiB for all of a file's attributes.
const MAX_ENTRIES: usize = 200;
const GUESTS: &[u8] = b"user.";
const SET_ID: u32 = 0o6000;

/// A file's recorded attributes: each name, less the prefix, with its value.
pub type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

/// A file's owner as the guest sees it. A file with no record is root's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    /// The set-id bits that only the guest sees, and the permissions that only the host does.
    bits: u32,
}

impl Owner {
    pub fn new(uid: u32, gid: u32) -> Owner {
        Owner { uid, gid, bits: 0 }
    }

    /// The same owner, for a file of `host_mode` that the guest is to see with `mode`.
    pub fn showing(self, mode: u32, host_mode: u32) -> Owner {
        Owner { bits: mode & !host_mode & SET_ID | host_mode & !mode & 0o777, ..self }
    }

    /// The mode that the guest sees for a file that has `host_mode` on the host.
    pub fn mode(self, host_mode: u32) -> u32 {
        host_mode & !(self.bits & 0o777) | self.bits & SET_ID
    }

    /// Reads the recorded owner of a regular file or a directory.
    pub fn of(file: impl AsFd) -> Owner {
        names(file).iter().find_map(|name| Owner::parse(name)).unwrap_or_default()
    }

    /// Records this as the owner of a regular file or a directory, in place of any other.
    pub fn record(self, file: impl AsFd) -> Result<()> {
        let new = [OWNER, format!("{}:{}:{:o}", self.uid, self.gid, self.bits).as_bytes()].concat();
        if self != Owner::default() {
            write(&file, &new, Some(b""), XattrFlags::empty())?;
        }
        let mut old =
            names(&file).into_iter().filter(|name| name.starts_with(OWNER) && *name != new);
        old.try_for_each(|name| write(&file, &name, None, XattrFlags::empty()))
    }

    /// Reads the recorded owner of the link, FIFO or socket `name` in `directory`.
    pub fn of_entry(directory: impl AsFd, name: &[u8]) -> Owner {
        let found = entries(directory).into_iter().find(|[key, ..]| *key == hash(name));
        found.map(|[_, uid, gid]| Owner::new(uid, gid)).unwrap_or_default()
    }

    /// Records this as the owner of the link, FIFO or socket `name`. Past `MAX_ENTRIES`, the oldest are forgotten.
    pub fn record_entry(self, directory: impl AsFd, name: &[u8]) -> Result<()> {
        let before = entries(&directory);
        let key = hash(name);
        let mut after: Vec<_> = before.iter().copied().filter(|entry| entry[0] != key).collect();
        after.extend((self != Owner::default()).then_some([key, self.uid, self.gid]));
        after.drain(..after.len().saturating_sub(MAX_ENTRIES));
        if after == before {
            return Ok(());
        }
        let value: Vec<_> = after.into_iter().flatten().flat_map(u32::to_le_bytes).collect();
        write(
            directory,
            ENTRIES,
            Some(&value[..]).filter(|value| !value.is_empty()),
            XattrFlags::empty(),
        )
    }

    fn parse(name: &[u8]) -> Option<Owner> {
        let (uid, rest) = str::from_utf8(name.strip_prefix(OWNER)?).ok()?.split_once(':')?;
        let (gid, bits) = rest.split_once(':')?;
        Some(Owner {
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            bits: u32::from_str_radix(bits, 8).ok()?,
        })
    }
}

/// Fails unless the guest may have an attribute of this name.
pub fn check_name(name: &[u8]) -> Result<()> {
    if name.starts_with(GUESTS) { Ok(()) } else { Err(Errno::OPNOTSUPP) }
}

/// The names of the guest's attributes.
pub fn list(file: impl AsFd) -> Vec<Vec<u8>> {
    names(file).into_iter().filter(|name| check_name(name).is_ok()).collect()
}

/// Reads one of the guest's attributes.
pub fn get(file: impl AsFd, name: &[u8]) -> Result<Vec<u8>> {
    check_name(name).and_then(|()| read(file, name))
}

/// Sets one of the guest's attributes, or removes it.
pub fn set(file: impl AsFd, name: &[u8], value: Option<&[u8]>, flags: XattrFlags) -> Result<()> {
    check_name(name).and_then(|()| write(file, name, value, flags))
}

/// Everything that is recorded on a file, in order.
pub fn all(file: impl AsFd) -> Attributes {
    let mut names = names(&file);
    names.sort();
    names.into_iter().map(|name| (name.clone(), read(&file, &name).unwrap_or_default())).collect()
}

/// Gives a new file all that is recorded on `from`, if its file system can hold that.
pub fn copy(from: impl AsFd, to: impl AsFd) -> Result<()> {
    replace(to, &all(from))
}

/// Makes `wanted` all that is recorded on a file, if its file system can hold that.
pub fn replace(file: impl AsFd, wanted: &Attributes) -> Result<()> {
    let is_unwanted = |name: &Vec<u8>| wanted.iter().all(|(kept, _)| kept != name);
    let removed = names(&file).into_iter().filter(is_unwanted).map(|name| (name, None));
    let mut all =
        removed.chain(wanted.iter().map(|(name, value)| (name.clone(), Some(&value[..]))));
    where_possible(
        all.try_for_each(|(name, value)| write(&file, &name, value, XattrFlags::empty())),
    )
    .map(drop)
}

/// Whether a record was written. It is no fault that a file system has no attributes, or that a
/// file is another host user's.
pub fn where_possible(written: Result<()>) -> Result<bool> {
    match written {
        Err(Errno::OPNOTSUPP | Errno::PERM | Errno::ACCESS) => Ok(false),
        other => other.map(|()| true),
    }
}

/// The names of brig's attributes on a file, less the prefix. The list is empty if they cannot be listed.
fn names(file: impl AsFd) -> Vec<Vec<u8>> {
    let listed = sized(|buffer| rustix::fs::listxattr(path_of(&file), buffer)).unwrap_or_default();
    listed
        .split(|byte| *byte == 0)
        .filter_map(|name| name.strip_prefix(PREFIX))
        .map(Vec::from)
        .collect()
}

fn read(file: impl AsFd, name: &[u8]) -> Result<Vec<u8>> {
    sized(|buffer| rustix::fs::getxattr(path_of(&file), [PREFIX, name].concat(), buffer))
}

/// Makes the call with a buffer that nearly always fits, and else with one as large as Linux allows.
fn sized(call: impl Fn(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    let with = |buffer: &mut [u8]| call(buffer).map(|size| buffer[..size].to_vec());
    match with(&mut [0; 512]) {
        Err(Errno::RANGE) => with(&mut vec![0; 64 << 10]),
        result => result,
    }
}

/// Sets or removes an attribute. A read-only file takes none, so it is made writable for the moment.
fn write(file: impl AsFd, name: &[u8], value: Option<&[u8]>, flags: XattrFlags) -> Result<()> {
    let path = path_of(&file);
    let name = [PREFIX, name].concat();
    let attempt = || match value {
        Some(value) => rustix::fs::setxattr(&path, &name[..], value, flags),
        None => rustix::fs::removexattr(&path, &name[..]),
    };
    match attempt() {
        Err(Errno::ACCESS) => {
            let mode = Mode::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
            rustix::fs::chmod(&path, mode | Mode::WUSR)?;
            attempt().and(rustix::fs::chmod(&path, mode))
        }
        result => result,
    }
}

fn entries(directory: impl AsFd) -> Vec<[u32; 3]> {
    let value = read(directory, ENTRIES).unwrap_or_default();
    let numbers: Vec<_> = value.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    numbers.as_chunks().0.to_vec()
}

fn hash(name: &[u8]) -> u32 {
    u32::from_le_bytes(Sha256::digest(name).as_chunks().0[0])
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_directory_keeps_the_owners_of_its_newest_links() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = File::open(&scratch).unwrap();
        for number in 1..=MAX_ENTRIES as u32 + 1 {
            Owner::new(number, 7).record_entry(&directory, &number.to_le_bytes()).unwrap();
        }
        Owner::new(5, 5).record(&directory).unwrap();
        let uids =
            [1u32, 2, 201].map(|number| Owner::of_entry(&directory, &number.to_le_bytes()).uid);
        assert_eq!((uids, Owner::of(&directory).uid), ([0, 2, 201], 5));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn the_last_owner_and_mode_are_read_back(changes in any::<[(u32, u32, u16); 3]>()) {
            let file = tempfile::tempfile().unwrap();
            for (uid, gid, mode) in changes {
                let mode = u32::from(mode) & 0o7777;
                let host_mode = mode & 0o1777 | 0o700;
                Owner::new(uid, gid).showing(mode, host_mode).record(&file).unwrap();
                let read = Owner::of(&file);
                prop_assert_eq!((read.uid, read.gid, read.mode(host_mode)), (uid, gid, mode));
            }
            prop_assert!(list(&file).is_empty());
        }
    }
}
