//! Writes the root as a tar, for `brig image save`.
//!
//! The archive is read from the overlay's layers and not from the mounted overlay, so it holds nothing of the
//! mounts or of the skeleton.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use brig_archive::{Kind, Member, Writer};
use brig_protocol::CHUNK;
use rustix::fs::FileType;

use crate::errors::ResultExt;

/// The first argument that makes this program the archiver.
pub const FLAG: &str = "--archive";
const OPAQUE: &str = "trusted.overlay.opaque";
const MAX_XATTRS: usize = 64 << 10;

struct Archiver<W: Write> {
    writer: Writer<W>,
    /// The upper layer of `/usr`, for a root that lies over the host's. If it is set, whiteouts are archived
    /// too, since the saved image will have the host's files below it.
    usr: Option<PathBuf>,
    /// The first path that was archived for each file with several hard links, by device and inode.
    linked: HashMap<(u64, u64), Vec<u8>>,
    buffer: Vec<u8>,
}

/// Writes the archive to stdout. The first argument is the upper layer of `/usr`, or empty if there is none.
/// The rest are the layers of `/`, top first.
pub fn main(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let mut paths = arguments.map(PathBuf::from);
    let usr = paths.next().filter(|path| path.is_absolute());
    let run = || {
        let stdout = File::from(rustix::io::dup(io::stdout())?);
        let writer = Writer::new(BufWriter::with_capacity(CHUNK, stdout));
        let mut archiver =
            Archiver { writer, usr, linked: HashMap::new(), buffer: vec![0; MAX_XATTRS] };
        archiver.add_children(Path::new(""), &paths.collect::<Vec<_>>())?;
        archiver.writer.finish()
    };
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

impl<W: Write> Archiver<W> {
    fn add_children(&mut self, path: &Path, layers: &[PathBuf]) -> io::Result<()> {
        let mut children = BTreeMap::<OsString, Vec<PathBuf>>::new();
        if let Some(usr) = self.usr.clone().filter(|_| path.as_os_str().is_empty()) {
            children.insert("usr".into(), vec![usr]);
        }
        for layer in layers {
            for entry in fs::read_dir(layer)? {
                let entry = entry?;
                children.entry(entry.file_name()).or_default().push(entry.path());
            }
        }
        for (name, stack) in children {
            match self.add(&path.join(&name), &stack) {
                // The sandbox still runs, and has deleted the file since it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Adds one path. `stack` is the same name in each layer that has it, the top first.
    fn add(&mut self, path: &Path, stack: &[PathBuf]) -> io::Result<()> {
        let top = &stack[0];
        let name = path.as_os_str().to_owned().into_vec();
        let metadata =
            top.symlink_metadata().or_cannot(format_args!("read /{}", path.display()))?;
        let Some(mut kind) = kind_of(top, &metadata)? else { return Ok(()) };
        let is_whiteout = kind == Kind::CharacterDevice(0, 0);
        if is_whiteout && self.usr.is_none() {
            return Ok(());
        }
        let content = matches!(kind, Kind::File(_)).then(|| File::open(top)).transpose()?;
        if content.is_some() && metadata.nlink() > 1 {
            let first = self.linked.entry((metadata.dev(), metadata.ino())).or_insert(name.clone());
            if *first != name {
                kind = Kind::HardLink(first.clone());
            }
        }
        let mut member = Member {
            path: name,
            kind,
            mode: metadata.mode(),
            uid: metadata.uid(),
            gid: metadata.gid(),
            modified: metadata.mtime().try_into().unwrap_or(0),
            xattrs: self.xattrs(top),
        };
        if let Some(content) = content {
            return self.writer.add(&member, content);
        }
        let is_opaque = |path: &PathBuf| rustix::fs::lgetxattr(path, OPAQUE, &mut [0; 1]).is_ok();
        let directories =
            stack.iter().take_while(|path| path.symlink_metadata().is_ok_and(|m| m.is_dir()));
        let mut merged = Vec::new();
        let covered = directories.inspect(|path| merged.push((*path).clone())).any(is_opaque);
        if metadata.is_dir() && (covered || merged.len() < stack.len()) && self.usr.is_some() {
            member.xattrs.push((OPAQUE.into(), b"y".into()));
        }
        self.writer.add(&member, io::empty())?;
        self.add_children(path, &merged)
    }

    fn xattrs(&mut self, path: &Path) -> Vec<(String, Vec<u8>)> {
        let size = rustix::fs::llistxattr(path, &mut self.buffer[..]).unwrap_or(0);
        let names = String::from_utf8_lossy(&self.buffer[..size]).into_owned();
        let own = names.split_terminator('\0').filter(|name| !name.starts_with("trusted.overlay."));
        own.filter_map(|name| {
            let size = rustix::fs::lgetxattr(path, name, &mut self.buffer[..]).ok()?;
            Some((name.to_owned(), self.buffer[..size].to_vec()))
        })
        .collect()
    }
}

/// The kind of archive member for a file. Returns `None` for a socket, which a tar cannot hold.
fn kind_of(path: &Path, metadata: &Metadata) -> io::Result<Option<Kind>> {
    let major = rustix::fs::major(metadata.rdev());
    let minor = rustix::fs::minor(metadata.rdev());
    Ok(Some(match FileType::from_raw_mode(metadata.mode()) {
        FileType::Directory => Kind::Directory,
        FileType::RegularFile => Kind::File(metadata.len()),
        FileType::Symlink => Kind::Symlink(path.read_link()?.into_os_string().into_vec()),
        FileType::Fifo => Kind::Fifo,
        FileType::CharacterDevice => Kind::CharacterDevice(major, minor),
        FileType::BlockDevice => Kind::BlockDevice(major, minor),
        FileType::Socket | FileType::Unknown => return Ok(None),
    }))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn layers_merge_with_the_top_one_winning() {
        let scratch = tempfile::tempdir().unwrap();
        let [upper, lower] = ["upper", "lower"].map(|name| scratch.path().join(name));
        for (path, text) in [
            (lower.join("dir/both"), "old"),
            (lower.join("dir/kept"), "kept"),
            (lower.join("replaced/inner"), "hidden"),
            (upper.join("dir/both"), "new"),
            (upper.join("replaced"), "file"),
        ] {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        fs::hard_link(upper.join("replaced"), upper.join("twin")).unwrap();
        std::os::unix::net::UnixListener::bind(upper.join("socket")).unwrap();

        let tar = scratch.path().join("root.tar");
        let writer = Writer::new(File::create(&tar).unwrap());
        let buffer = vec![0; MAX_XATTRS];
        let mut archiver = Archiver { writer, usr: None, linked: HashMap::new(), buffer };
        archiver.add_children("".as_ref(), &[upper, lower]).unwrap();
        archiver.writer.finish().unwrap();

        let mut archive = tar::Archive::new(File::open(tar).unwrap());
        let members = archive.entries().unwrap().map(Result::unwrap).map(|mut member| {
            let mut line = format!("{}:", member.path().unwrap().components().as_path().display());
            line += &String::from_utf8_lossy(&member.link_name_bytes().unwrap_or_default());
            member.read_to_string(&mut line).unwrap();
            line
        });
        assert_eq!(
            members.collect::<Vec<_>>(),
            ["dir:", "dir/both:new", "dir/kept:kept", "replaced:file", "twin:replaced"]
        );
    }
}
