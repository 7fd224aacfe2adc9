//! brig's own lines in an agent's file of instructions.
//!
//! They stand between two marks, so that they are found again however the rest of the file is edited, and by whom.

use std::path::Path;

use brig_base::Result;
use memchr::memmem;

use crate::handle::GuestHome;

const BEGIN: &str = "\n<!-- brig writes the lines from here -->\n";
const END: &str = "<!-- to here -->\n";

/// A file's bytes less brig's lines.
pub(crate) fn without_own(bytes: &[u8]) -> Vec<u8> {
    let split = || {
        let end = memmem::find(bytes, END.as_bytes())?;
        Some([&bytes[..memmem::rfind(&bytes[..end], BEGIN.as_bytes())?], &bytes[end + END.len()..]])
    };
    split().map_or(bytes.to_vec(), |parts| parts.concat())
}

/// Makes `lines` brig's part of the file at `path` in the home, or with `None` takes that part out.
pub fn set_instructions(home: &Path, path: &str, lines: Option<&str>) -> Result<()> {
    let home = GuestHome::open(home)?;
    // A file that cannot be read has nothing to take out, since brig could not have written there.
    let old = if lines.is_some() { home.read(path)? } else { home.read(path).unwrap_or_default() };
    let old = old.unwrap_or_default();
    let own = lines.map_or(String::new(), |lines| format!("{BEGIN}{lines}{END}"));
    let new = [without_own(&old), own.into()].concat();
    match new.is_empty() {
        _ if new == old => Ok(()),
        true => home.remove(path),
        false => home.write(path, &new, 0o644),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;

    use super::*;
    use crate::{Content, refresh};

    #[test]
    fn brigs_lines_come_and_go_and_the_rest_of_the_file_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        let path = home.join("notes");
        let set = |lines| {
            set_instructions(&home, "notes", lines).unwrap();
            fs::read_to_string(&path).unwrap_or("missing".into())
        };
        let first = set(Some("one\n"));
        assert_eq!([set(Some("one\n")), set(None)], [&*first, "missing"]);
        fs::write(&path, format!("above\n{first}below\n")).unwrap();
        assert_eq!(set(Some("two\n")), format!("above\nbelow\n{BEGIN}two\n{END}"));
        assert_eq!(set(None), "above\nbelow\n");

        fs::write(&path, &first).unwrap();
        let hosts = Content::File { bytes: "host\n".into(), is_executable: false };
        let wanted = BTreeMap::from([("notes".into(), hosts)]);
        let last =
            refresh(&home, &BTreeMap::new(), &wanted, &|notice| panic!("{notice:?}")).unwrap();
        assert_eq!(set(Some("one\n")), format!("host\n{first}"));
        refresh(&home, &last, &BTreeMap::new(), &drop).unwrap();
        assert!(!path.exists());
    }
}
