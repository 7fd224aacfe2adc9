//! The guest's end of `brig cp`. Links in the path that the user typed are followed here, where they
//! lead nowhere but into the guest.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use brig_archive::tree::{Source, Target};
use brig_protocol::{CHUNK, PACK};

/// Packs a path to stdout, or unpacks stdin to one. The arguments are [`PACK`] or `UNPACK`, the path, and for
/// unpacking the name of what arrives, if it has one.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let path = arguments.get(1).map_or("".as_ref(), Path::new);
    let result = match arguments[0] == PACK {
        true => pack(path),
        false => unpack(path, arguments.get(2).map(OsString::as_os_str)),
    };
    // The message goes out in one write, since the host shows only the last.
    let say = |error: &io::Error| {
        drop(io::Write::write_all(&mut io::stderr(), error.to_string().as_bytes()))
    };
    result.inspect_err(say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn pack(path: &Path) -> io::Result<()> {
    let stdout = File::from(rustix::io::dup(io::stdout())?);
    Source::open(&path.canonicalize()?)?
        .pack(&mut BufWriter::with_capacity(CHUNK, stdout))
        .map(drop)
}

fn unpack(path: &Path, name: Option<&OsStr>) -> io::Result<()> {
    let real = real_path(path)?;
    let mut stdin = BufReader::with_capacity(CHUNK, io::stdin());
    Target::open(&real, name)?.unpack(&mut stdin, |_, _| {})?;
    // The rest of the stream is drained, since the host is still writing it.
    io::copy(&mut stdin, &mut io::sink()).map(drop)
}

/// Resolves a path whose last component need not exist yet. A trailing `/` is kept.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let (parent, last) = path.parent().zip(path.file_name()).ok_or(error)?;
        let real = Path::new(".").join(parent).canonicalize()?.join(last);
        let is_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        Ok(if is_directory { real.join("") } else { real })
    })
}
