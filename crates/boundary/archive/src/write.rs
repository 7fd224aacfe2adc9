//! Writing a tar that `sqfstar` takes.

use std::io::{self, Read, Write};

use tar::{Builder, EntryType, Header};

use crate::{Kind, Member, XATTR_PREFIX};

pub struct Writer<W: Write>(Builder<W>);

impl<W: Write> Writer<W> {
    pub fn new(to: W) -> Writer<W> {
        Writer(Builder::new(to))
    }

    /// Adds a member, with its names unchanged. `content` is cut or padded to the member's size.
    pub fn add(&mut self, member: &Member, content: impl Read) -> io::Result<()> {
        let (kind, size, link, device) = match &member.kind {
            Kind::Directory => (EntryType::Directory, 0, None, None),
            Kind::File(size) => (EntryType::Regular, *size, None, None),
            Kind::Symlink(target) => (EntryType::Symlink, 0, Some(target), None),
            Kind::HardLink(target) => (EntryType::Link, 0, Some(target), None),
            Kind::Fifo => (EntryType::Fifo, 0, None, None),
            Kind::CharacterDevice(major, minor) => (EntryType::Char, 0, None, Some((major, minor))),
            Kind::BlockDevice(major, minor) => (EntryType::Block, 0, None, Some((major, minor))),
        };
        let mut header = Header::new_gnu();
        let keys: Vec<_> =
            member.xattrs.iter().map(|(name, _)| format!("{XATTR_PREFIX}{name}")).collect();
        let values = member.xattrs.iter().map(|(_, value)| &value[..]);
        self.0.append_pax_extensions(keys.iter().map(String::as_str).zip(values))?;
        self.name(EntryType::GNULongName, &member.path, &mut header.as_old_mut().name)?;
        if let Some(link) = link {
            self.name(EntryType::GNULongLink, link, &mut header.as_old_mut().linkname)?;
        }

        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(member.mode & 0o7777);
        header.set_uid(member.uid.into());
        header.set_gid(member.gid.into());
        header.set_mtime(member.modified.into());
        if let Some((major, minor)) = device {
            header.set_device_major(*major)?;
            header.set_device_minor(*minor)?;
        }
        header.set_cksum();
        self.0.append(&header, content.chain(io::repeat(0)).take(size))
    }

    /// Writes a name. A long one goes in GNU's form: `sqfstar` 4.5 strips `/` and `../` from a PAX
    /// link's target.
    fn name(&mut self, kind: EntryType, name: &[u8], field: &mut [u8]) -> io::Result<()> {
        let fitting = name.len().min(field.len());
        field[..fitting].copy_from_slice(&name[..fitting]);
        if name.len() < field.len() {
            return Ok(());
        }
        let mut header = Header::new_gnu();
        header.set_path("LongName")?;
        header.set_entry_type(kind);
        header.set_size(name.len() as u64 + 1);
        header.set_mode(0);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        self.0.append(&header, name.chain(&[0][..]))
    }

    /// Writes the end of the archive, and flushes it.
    pub fn finish(self) -> io::Result<()> {
        self.0.into_inner()?.flush()
    }
}
