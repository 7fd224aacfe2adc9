//! Reading a hostile tar.

use std::cell::RefCell;
use std::io::{self, Read};

use tar::{Archive, Entry, EntryType};

use crate::{Kind, Member, XATTR_PREFIX};

const BLOCK: usize = 512;
/// The limit on one member's headers, which the `tar` crate holds in memory whatever their size.
const MAX_HEADERS: usize = 1 << 20;

/// A reader that copies what it reads into `headers`, while that is `Some`.
struct Recorder<'a, R> {
    source: R,
    position: u64,
    headers: &'a RefCell<Option<Vec<u8>>>,
}

impl<R: Read> Read for Recorder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.source.read(buffer)?;
        let mut headers = self.headers.borrow_mut();
        // `umoci insert` leaves out the padding of the last member.
        let missing = (self.position.next_multiple_of(BLOCK as u64) - self.position) as usize;
        if count == 0 && headers.as_ref().is_some_and(|headers| headers.len() + missing < BLOCK) {
            count = (&[0; BLOCK][..missing]).read(buffer)?;
        }
        self.position += count as u64;
        match &mut *headers {
            Some(headers) if headers.len() > MAX_HEADERS => {
                return Err(invalid("a file's headers are over the limit of 1 MiB"));
            }
            Some(headers) => headers.extend_from_slice(&buffer[..count]),
            None => {}
        }
        Ok(count)
    }
}

/// Calls `visit` with each member of a hostile stream, and a reader of its content.
pub fn read(
    source: impl Read,
    mut visit: impl FnMut(Member, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let headers = RefCell::new(Some(Vec::new()));
    for entry in Archive::new(Recorder { source, position: 0, headers: &headers }).entries()? {
        let mut entry = entry?;
        if let Some(member) = describe(&entry, &headers.take().unwrap_or_default())? {
            visit(member, &mut entry)?;
        }
        io::copy(&mut entry, &mut io::sink())?;
        headers.replace(Some(Vec::new()));
    }
    Ok(())
}

fn describe(entry: &Entry<'_, impl Read>, headers: &[u8]) -> io::Result<Option<Member>> {
    let header = entry.header();
    let narrow = |number: io::Result<u64>| u32::try_from(number.unwrap_or(0)).unwrap_or(0);
    let mut member = Member {
        path: entry.path_bytes().into(),
        mode: header.mode().unwrap_or(0) & 0o7777,
        uid: narrow(header.uid()),
        gid: narrow(header.gid()),
        modified: narrow(header.mtime()),
        ..Member::default()
    };
    let mut link = entry.link_name_bytes().unwrap_or_default().into_owned();
    for (key, value) in records(&extended_header(headers)?)? {
        let malformed = || invalid(format!("the PAX record {key} cannot be used"));
        match key {
            "path" => member.path = value.into(),
            "linkpath" => link = value.into(),
            "uid" => member.uid = number(value).ok_or_else(malformed)?,
            "gid" => member.gid = number(value).ok_or_else(malformed)?,
            "size" if number(value) != Some(entry.size()) => return Err(malformed()),
            _ if key.starts_with("GNU.sparse.") => return Err(malformed()),
            _ => {
                let name = key.strip_prefix(XATTR_PREFIX);
                member.xattrs.extend(name.map(|name| (name.to_owned(), value.to_vec())));
            }
        }
    }
    let major = || Ok::<_, io::Error>(header.device_major()?.unwrap_or(0));
    let minor = || Ok::<_, io::Error>(header.device_minor()?.unwrap_or(0));
    member.kind = match header.entry_type() {
        EntryType::Directory => Kind::Directory,
        EntryType::Regular if member.path.ends_with(b"/") => Kind::Directory,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::File(entry.size())
        }
        EntryType::Symlink => Kind::Symlink(link),
        EntryType::Link => Kind::HardLink(link),
        EntryType::Fifo => Kind::Fifo,
        EntryType::Char => Kind::CharacterDevice(major()?, minor()?),
        EntryType::Block => Kind::BlockDevice(major()?, minor()?),
        _ => return Ok(None),
    };
    Ok(Some(member))
}

/// The body of the PAX header among a member's headers, which follow the last member's padding.
fn extended_header(headers: &[u8]) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    for entry in Archive::new(&headers[headers.len() % BLOCK..]).entries()?.raw(true) {
        let mut entry = entry?;
        match entry.header().entry_type() {
            EntryType::XHeader => drop(entry.read_to_end(&mut body)?),
            EntryType::GNULongName | EntryType::GNULongLink => continue,
            _ => {}
        }
        break;
    }
    Ok(body)
}

/// Splits PAX records by their lengths. The `tar` crate splits at newlines, which a binary value
/// may hold.
fn records(mut body: &[u8]) -> io::Result<Vec<(&str, &[u8])>> {
    let mut records = Vec::new();
    while !body.is_empty() {
        records.push(take_record(&mut body).ok_or_else(|| invalid("a PAX header is malformed"))?);
    }
    Ok(records)
}

fn take_record<'a>(body: &mut &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let space = body.iter().position(|byte| *byte == b' ')?;
    let length: usize = number(&body[..space])?;
    let pair = body.split_off(..length)?.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = pair.iter().position(|byte| *byte == b'=')?;
    Some((str::from_utf8(&pair[..equals]).ok()?, &pair[equals + 1..]))
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
