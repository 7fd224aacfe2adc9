//! An SFTP server on stdin and stdout, so that no image needs one: version 3, with OpenSSH's extensions.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions, ReadDir};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use brig_protocol::CHUNK;
use bytes::Bytes;
use russh_sftp::extensions::{FsyncExtension, HardlinkExtension, LimitsExtension};
use russh_sftp::protocol::{self as sftp, FileAttributes, Packet, StatusCode};
use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps};

use crate::copy::real_path;

/// The packet size that clients are told to stay within, which is OpenSSH's own limit.
const MAX_PACKET: usize = 256 << 10;
const MAX_DATA: usize = MAX_PACKET - 1024;
const NAMES_AT_ONCE: usize = 100;
const EXTENSIONS: [&str; 4] =
    ["posix-rename@openssh.com", "hardlink@openssh.com", "fsync@openssh.com", "limits@openssh.com"];

#[derive(Default)]
struct Server {
    files: HashMap<String, File>,
    directories: HashMap<String, ReadDir>,
    opened: u64,
}

pub fn main() -> io::Result<()> {
    // Clients drop the `~/` of a path, and take the rest to be in the home.
    std::env::home_dir().map(std::env::set_current_dir).transpose()?;
    let mut input = BufReader::with_capacity(CHUNK, io::stdin());
    let mut server = Server::default();
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut size = [0; 4];
    while input.read_exact(&mut size).is_ok() {
        let size = Some(u32::from_be_bytes(size) as usize).filter(|size| *size <= 2 * MAX_PACKET);
        let mut body = vec![0; size.ok_or(io::ErrorKind::InvalidData)?];
        input.read_exact(&mut body)?;
        let request = Packet::try_from(&mut Bytes::from(body)).map_err(io::Error::other)?;
        let id = request.get_request_id();
        let reply = server.answer(id, request).unwrap_or_else(|error| {
            let code = match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => StatusCode::NoSuchFile,
                io::ErrorKind::PermissionDenied => StatusCode::PermissionDenied,
                io::ErrorKind::UnexpectedEof => StatusCode::Eof,
                io::ErrorKind::Unsupported => StatusCode::OpUnsupported,
                _ => StatusCode::Failure,
            };
            Packet::status(id, code, &error.to_string(), "en")
        });
        output.write_all(&Bytes::try_from(reply).map_err(io::Error::other)?)?;
    }
    Ok(())
}

impl Server {
    fn answer(&mut self, id: u32, request: Packet) -> io::Result<Packet> {
        let attrs =
            |metadata: Metadata| Packet::Attrs(sftp::Attrs { id, attrs: attributes(&metadata) });
        let name = |path: PathBuf| {
            Packet::Name(sftp::Name { id, files: vec![sftp::File::dummy(path.to_string_lossy())] })
        };
        let mode = |attrs: &FileAttributes, usual| attrs.permissions.unwrap_or(usual) & 0o7777;
        match request {
            Packet::Init(_) => {
                let extensions =
                    EXTENSIONS.iter().map(|name| (name.to_string(), "1".into())).collect();
                return Ok(Packet::Version(sftp::Version { extensions, ..sftp::Version::new() }));
            }
            Packet::Open(open) => {
                let file = OpenOptions::from(open.pflags)
                    .mode(mode(&open.attrs, 0o666))
                    .open(open.filename)?;
                let handle = self.new_handle();
                self.files.insert(handle.clone(), file);
                return Ok(Packet::Handle(sftp::Handle { id, handle }));
            }
            Packet::OpenDir(open) => {
                let entries = fs::read_dir(open.path)?;
                let handle = self.new_handle();
                self.directories.insert(handle.clone(), entries);
                return Ok(Packet::Handle(sftp::Handle { id, handle }));
            }
            Packet::Read(read) => {
                let mut data = vec![0; MAX_DATA.min(read.len as usize)];
                let count = self.file(&read.handle)?.read_at(&mut data, read.offset)?;
                data.truncate(count);
                return (count > 0)
                    .then_some(Packet::Data(sftp::Data { id, data }))
                    .ok_or(io::ErrorKind::UnexpectedEof.into());
            }
            Packet::ReadDir(read) => return self.list(id, &read.handle),
            Packet::Stat(stat) => return fs::metadata(stat.path).map(attrs),
            Packet::Lstat(stat) => return fs::symlink_metadata(stat.path).map(attrs),
            Packet::Fstat(stat) => return self.file(&stat.handle)?.metadata().map(attrs),
            Packet::RealPath(asked) => {
                return real_path(&Path::new(".").join(asked.path)).map(name);
            }
            Packet::ReadLink(link) => return fs::read_link(link.path).map(name),
            Packet::Extended(request) => return self.extension(id, request),
            Packet::Close(close) => {
                drop((self.files.remove(&close.handle), self.directories.remove(&close.handle)))
            }
            Packet::Write(write) => {
                self.file(&write.handle)?.write_all_at(&write.data, write.offset)?
            }
            Packet::SetStat(set) => set_attributes(&set.path, &set.attrs)?,
            Packet::FSetStat(set) => set_attributes(
                &format!("/proc/self/fd/{}", self.file(&set.handle)?.as_raw_fd()),
                &set.attrs,
            )?,
            Packet::Remove(remove) => fs::remove_file(remove.filename)?,
            Packet::MkDir(make) => {
                DirBuilder::new().mode(mode(&make.attrs, 0o777)).create(make.path)?
            }
            Packet::RmDir(remove) => fs::remove_dir(remove.path)?,
            Packet::Rename(rename) => rustix::fs::renameat_with(
                CWD,
                rename.oldpath,
                CWD,
                rename.newpath,
                RenameFlags::NOREPLACE,
            )?,
            // OpenSSH sends these two the other way round, and every client follows it.
            Packet::Symlink(link) => std::os::unix::fs::symlink(link.linkpath, link.targetpath)?,
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Packet::error(id, StatusCode::Ok))
    }

    fn extension(&self, id: u32, request: sftp::Extended) -> io::Result<Packet> {
        let mut data = Bytes::from(request.data);
        let mut pair =
            || russh_sftp::de::from_bytes::<HardlinkExtension>(&mut data).map_err(io::Error::other);
        match request.request.trim_end_matches("@openssh.com") {
            "posix-rename" => pair().and_then(|paths| fs::rename(paths.oldpath, paths.newpath))?,
            "hardlink" => pair().and_then(|paths| fs::hard_link(paths.oldpath, paths.newpath))?,
            "fsync" => {
                let asked: FsyncExtension =
                    russh_sftp::de::from_bytes(&mut data).map_err(io::Error::other)?;
                self.file(&asked.handle)?.sync_all()?;
            }
            "limits" => {
                let max_packet_len = MAX_PACKET as u64;
                let most = MAX_DATA as u64;
                let limits = LimitsExtension {
                    max_packet_len,
                    max_read_len: most,
                    max_write_len: most,
                    max_open_handles: 0,
                };
                let data = russh_sftp::ser::to_bytes(&limits).map_err(io::Error::other)?.into();
                return Ok(Packet::ExtendedReply(sftp::ExtendedReply { id, data }));
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Packet::error(id, StatusCode::Ok))
    }

    fn new_handle(&mut self) -> String {
        self.opened += 1;
        self.opened.to_string()
    }

    fn file(&self, handle: &str) -> io::Result<&File> {
        self.files.get(handle).ok_or(io::ErrorKind::InvalidInput.into())
    }

    fn list(&mut self, id: u32, handle: &str) -> io::Result<Packet> {
        let entries = self.directories.get_mut(handle).ok_or(io::ErrorKind::InvalidInput)?;
        // An entry that has gone since it was listed is left out.
        let described = entries.flatten().filter_map(|entry| {
            Some(describe(entry.file_name().to_string_lossy().into(), &entry.metadata().ok()?))
        });
        let files = Vec::from_iter(described.take(NAMES_AT_ONCE));
        (!files.is_empty())
            .then_some(Packet::Name(sftp::Name { id, files }))
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

/// Describes a directory entry. Its long name is corrected, since some clients parse that as a line of `ls -l`,
/// and the library's has a field too many.
fn describe(name: String, metadata: &Metadata) -> sftp::File {
    let mut file = sftp::File::new(name, attributes(metadata));
    let mut fields = Vec::from_iter(file.longname.splitn(10, ' '));
    fields.remove(7);
    let kind = if metadata.is_symlink() { "l" } else { &fields[0][..1] };
    file.longname =
        format!("{kind}{} {} {}", &fields[0][1..], metadata.nlink(), fields[2..].join(" "));
    file
}

/// Converts a file's metadata. The mode is set here, since the library's own conversion marks a link as a file too.
fn attributes(metadata: &Metadata) -> FileAttributes {
    FileAttributes { permissions: Some(metadata.mode()), ..metadata.into() }
}

fn set_attributes(path: &str, attrs: &FileAttributes) -> io::Result<()> {
    if let Some(size) = attrs.size {
        File::options().write(true).open(path)?.set_len(size)?;
    }
    if attrs.uid.or(attrs.gid).is_some() {
        std::os::unix::fs::chown(path, attrs.uid, attrs.gid)?;
    }
    if let Some(mode) = attrs.permissions {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7777))?;
    }
    if let Some((accessed, modified)) = attrs.atime.zip(attrs.mtime) {
        let [last_access, last_modification] =
            [accessed, modified].map(|time| Timespec { tv_sec: time.into(), tv_nsec: 0 });
        rustix::fs::utimensat(
            CWD,
            path,
            &Timestamps { last_access, last_modification },
            AtFlags::empty(),
        )?;
    }
    Ok(())
}
