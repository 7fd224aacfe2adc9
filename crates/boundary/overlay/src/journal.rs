//! What the host had at each path when the guest first changed it. A path with no entry was absent,
//! and of two entries the later counts.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use brig_protocol::{read_frame, write_frame};
use brig_versions::state::State;
use rustix::fs::{Mode, OFlags};

const NAME: &str = "bases";
const DRAFT: &str = "bases.draft";
const MAX_ENTRY: usize = 8192;

/// For each path, the state that the guest's change was made to.
pub type Bases = HashMap<PathBuf, State>;

fn open(top: &OwnedFd, name: &str, flags: OFlags) -> io::Result<File> {
    Ok(rustix::fs::openat(
        top,
        name,
        flags | OFlags::CREATE | OFlags::CLOEXEC,
        Mode::RUSR | Mode::WUSR,
    )?
    .into())
}

/// Adds an entry to the journal in the layer's directory `top`.
pub fn append(top: &OwnedFd, path: &Path, base: State) -> io::Result<()> {
    write_frame(open(top, NAME, OFlags::WRONLY | OFlags::APPEND)?, &(path.as_os_str(), base))
}

/// Reads the journal. An entry that a crash has lost shows as a conflict, so it can cost no edit of
/// the host's.
pub fn read(top: &OwnedFd) -> io::Result<Bases> {
    let mut file = BufReader::new(open(top, NAME, OFlags::RDONLY)?);
    let entries = std::iter::from_fn(|| read_frame::<(OsString, State)>(&mut file, MAX_ENTRY).ok());
    Ok(entries.map(|(path, base)| (path.into(), base)).collect())
}

/// Replaces the whole journal with `bases`, in one rename.
pub fn replace(top: &OwnedFd, bases: &Bases) -> io::Result<()> {
    let mut draft = BufWriter::new(open(top, DRAFT, OFlags::WRONLY | OFlags::TRUNC)?);
    bases.iter().try_for_each(|(path, base)| write_frame(&mut draft, &(path.as_os_str(), base)))?;
    draft.into_inner()?.sync_all()?;
    Ok(rustix::fs::renameat(top, DRAFT, top, NAME)?)
}
