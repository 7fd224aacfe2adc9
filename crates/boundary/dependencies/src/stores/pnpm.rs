//! pnpm's store. It has a directory for each version of its layout, in which a file is named after its hash, and
//! an index says which files each package has. That is a JSON file for each up to `v10`, and one SQLite database from `v11` on.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::{Result, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use brig_base::ResultExt;
use brig_base::paths::normal;
use brig_unix::descriptors::path_of;
use brig_versions::directory::{self, list_at};
use brig_versions::state::find;
use rusqlite::{Connection, MAIN_DB, OpenFlags};
use rustix::fs::Mode;

use super::{Source, read};

pub(super) const INDEX: &str = "index.db";
const SHA512_DIGITS: usize = 128;

/// Whether `name` is that of the directory for one version of the store's layout, such as `v10`.
pub fn is_pnpm_version(name: &OsStr) -> bool {
    name.to_str().and_then(|name| name.strip_prefix('v')?.parse::<u32>().ok()).is_some()
}

/// Finds each hash in `text` that has the form of Subresource Integrity, as in lock files and the JSON index.
fn integrities(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || "+/=-".contains(c)));
    words.filter(|word| word.starts_with("sha512-") || word.starts_with("sha1-"))
}

fn in_hex(integrity: &str) -> Option<String> {
    Some(hex::encode(BASE64_STANDARD.decode(integrity.split_once('-')?.1).ok()?))
        .filter(|digits| digits.len() >= 40)
}

/// Finds the hashes in a row of the database. The row is MessagePack, in which a string of a hash's length begins with
/// `0xd9` and that length.
fn digests(row: &[u8]) -> impl Iterator<Item = &str> {
    let strings = row
        .windows(SHA512_DIGITS + 2)
        .filter_map(|window| window.strip_prefix(&[0xd9, SHA512_DIGITS as u8]));
    strings
        .filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))
        .filter_map(|digits| str::from_utf8(digits).ok())
}

/// Adds the files of the installs' packages to `paths`. Returns each version of the store, with a database of
/// only those packages if it has one.
pub(super) fn contents(
    sources: &[Source<'_>],
    store: &OwnedFd,
    paths: &mut Vec<PathBuf>,
) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let locks =
        Vec::from_iter(sources.iter().filter_map(|source| read(source.file, ".pnpm/lock.yaml")));
    let packages = BTreeSet::from_iter(locks.iter().flat_map(|lock| integrities(lock)));
    let versions = list_at(store, "".as_ref())
        .unwrap_or_default()
        .into_keys()
        .filter(|name| is_pnpm_version(name));
    let of_version = |version: PathBuf| {
        let mut files = Vec::new();
        let database =
            find(store, &version.join(INDEX)).ok().flatten().filter(|_| !packages.is_empty());
        let has_log =
            find(store, &version.join(format!("{INDEX}-wal"))).is_ok_and(|log| log.is_some());
        let index = database.and_then(|file| {
            filter_database((&file, has_log), &packages, &mut files).or_log("read pnpm's index")
        });
        for index in json_indexes(store, &version, &packages) {
            files.extend(
                read(store, &index).iter().flat_map(|text| integrities(text)).filter_map(in_hex),
            );
            paths.push(index);
        }
        let names = |digits: String| {
            ["", "-exec"]
                .map(|end| version.join(format!("files/{}/{}{end}", &digits[..2], &digits[2..])))
        };
        paths.extend(files.into_iter().flat_map(names));
        (version, index)
    };
    versions.map(PathBuf::from).map(of_version).collect()
}

fn json_indexes(store: &OwnedFd, version: &Path, packages: &BTreeSet<&str>) -> Vec<PathBuf> {
    let hashes = BTreeSet::from_iter(packages.iter().filter_map(|package| in_hex(package)));
    let of_v3 = hashes
        .iter()
        .map(|digits| version.join(format!("files/{}/{}-index.json", &digits[..2], &digits[2..])));
    let mut indexes =
        Vec::from_iter(of_v3.filter(|path| find(store, path).is_ok_and(|found| found.is_some())));
    // From `v10` on, the name has a part of the hash, and then the package's name.
    let starts =
        HashSet::<_>::from_iter(hashes.iter().map(|digits| &digits[..digits.len().min(64)]));
    for first in BTreeSet::from_iter(hashes.iter().map(|digits| &digits[..2])) {
        let parent = version.join("index").join(first);
        let is_ours = |name: &OsStr| {
            let rest = name.to_str().and_then(|name| name.split('-').next());
            rest.is_some_and(|rest| starts.contains(&*format!("{first}{rest}")))
        };
        indexes.extend(
            list_at(store, &parent)
                .unwrap_or_default()
                .keys()
                .filter(|name| is_ours(name))
                .map(|name| parent.join(name)),
        );
    }
    indexes
}

/// Returns a database with the same tables, and only the rows of `packages`. Their files' hashes are added to `files`.
fn filter_database(
    (file, has_log): (&OwnedFd, bool),
    packages: &BTreeSet<&str>,
    files: &mut Vec<String>,
) -> rusqlite::Result<Vec<u8>> {
    // pnpm leaves its newest rows in the write-ahead log. Where there is none, SQLite must not try to make one.
    let options = if has_log { "readonly_shm=1" } else { "immutable=1" };
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let whole = Connection::open_with_flags(format!("file:{}?{options}", path_of(file)), flags)?;
    let mut part = Connection::open_in_memory()?;
    let mut tables = whole.prepare(
        "SELECT sql FROM sqlite_master WHERE type = 'table' AND name LIKE 'package_index%'",
    )?;
    for table in tables.query_map([], |row| row.get::<_, String>(0))? {
        part.execute(&table?, [])?;
    }
    // A key is the package's hash, a tab and its name.
    let mut rows = whole.prepare(
        "SELECT key, data FROM package_index WHERE key >= ?1 || char(9) AND key < ?1 || char(10)",
    )?;
    for package in packages {
        for row in rows
            .query_map([package], |row| Ok((row.get::<_, String>(0)?, row.get::<_, Vec<u8>>(1)?)))?
        {
            let (key, data) = row?;
            files.extend(digests(&data).map(String::from));
            part.execute("INSERT INTO package_index (key, data) VALUES (?1, ?2)", (key, data))?;
        }
    }
    Ok(part.serialize(MAIN_DB)?.to_vec())
}

pub(super) fn save_index(directory: &OwnedFd, name: &str, bytes: &[u8]) -> Result<OwnedFd> {
    let mut file = directory::create_file(directory, name, Mode::from_raw_mode(0o644))?;
    file.write_all(bytes).map(|()| file.into())
}

/// Returns the directories of the store that `source` reaches by links. With a global virtual store, `node_modules` has
/// links to such directories, and those to one another. `place` is the store's path on the host.
pub(super) fn linked_packages(
    source: &Source<'_>,
    store: &OwnedFd,
    place: &Path,
) -> HashSet<PathBuf> {
    let mut found = HashSet::new();
    let mut waiting = Vec::from(
        ["", ".pnpm/node_modules"]
            .map(|inner| (source.file, source.path.as_path(), PathBuf::from(inner))),
    );
    while let Some((top, top_path, directory)) = waiting.pop() {
        for (name, kind) in list_at(top, &directory).unwrap_or_default() {
            let path = directory.join(&name);
            if kind.is_dir() && name.as_bytes().starts_with(b"@") {
                waiting.push((top, top_path, path));
                continue;
            }
            let link = kind
                .is_symlink()
                .then(|| rustix::fs::readlinkat(find(top, &path).ok()??, c"", Vec::new()).ok());
            let Some(link) = link.flatten() else { continue };
            let target =
                normal(&top_path.join(&directory).join(OsStr::from_bytes(link.as_bytes())));
            let inner = target
                .strip_prefix(place)
                .ok()
                .filter(|inner| inner.iter().nth(1).is_some_and(|name| name == "links"));
            let modules = inner
                .and_then(|inner| inner.ancestors().find(|above| above.ends_with("node_modules")));
            if let Some(modules) = modules.filter(|modules| found.insert(modules.to_path_buf())) {
                waiting.push((store, place, modules.to_owned()));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_hash_is_found_in_a_lock_file_and_in_a_row(hash in prop::collection::vec(any::<u8>(), 64), noise in "[ -r\n]{0,30}") {
            let lock = format!("{noise}{{integrity: sha512-{}}}{noise}", BASE64_STANDARD.encode(&hash));
            prop_assert_eq!(Vec::from_iter(integrities(&lock).filter_map(in_hex)), [hex::encode(&hash)]);
            let row = [noise.as_bytes(), b"\xd9\x80", hex::encode(&hash).as_bytes(), noise.as_bytes()].concat();
            prop_assert_eq!(Vec::from_iter(digests(&row)), [hex::encode(&hash)]);
        }
    }
}
