//! A thread's table of mounts, as proc_pid_mountinfo(5) describes it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub id: u64,
    pub device: u64,
    /// The directory of the file system that the mount shows.
    pub root: PathBuf,
    /// The mount point, relative to the thread's root.
    pub target: PathBuf,
    pub is_read_only: bool,
    pub source: PathBuf,
}

/// Reads a thread's mounts. The result is empty for a thread that has ended.
pub fn of_thread(thread: i32) -> Vec<Mount> {
    let table = std::fs::read(format!("/proc/{thread}/mountinfo")).unwrap_or_default();
    table.split(|byte| *byte == b'\n').filter_map(parse).collect()
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let id = text()?.parse().ok()?;
    let _parent = text()?;
    let (major, minor) = text()?.split_once(':')?;
    let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
    let root = unescape(fields.next()?);
    let target = unescape(fields.next()?);
    let is_read_only = fields.next()?.starts_with(b"ro");
    let source = unescape(fields.skip_while(|field| *field != b"-").nth(2)?);
    Some(Mount { id, device, root, target, is_read_only, source })
}

/// Decodes a field, in which a space, a tab, a newline or a backslash is written as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(
            str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()),
        );
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_line_gives_back_its_paths(path in "(/[a0 \t\n\\\\é-]{1,5}){1,3}", tags in "(shared:1 )?(master:2 )?", is_read_only: bool) {
            let escape = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u8) } else { c.into() };
            let field = String::from_iter(path.chars().map(escape));
            let mode = if is_read_only { "ro" } else { "rw" };
            let line = format!("36 35 0:29 {field} {field} {mode},noatime {tags}- virtiofs brig rw");
            let expected = Mount { id: 36, device: 29, root: path.clone().into(), target: path.into(), is_read_only, source: "brig".into() };
            prop_assert_eq!(parse(line.as_bytes()), Some(expected));
        }
    }
}
