//! Seeded random file operations, whose rule is that no protected path on the host changes.
//!
//! `MODEL_SEED` and `MODEL_ROUNDS` run others, as for the history's model.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use brig_protect::settings::Settings;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{Files, Guest, Project, assert_same, files_in};

const USERS_FILES: &str = "git init -q --template=; mkdir -p a/.vscode .git/hooks b/hooks; git config core.hooksPath b/hooks
    for file in .envrc a/.vscode/x a/x .git/hooks/x b/hooks/x x; do echo the user > $file; done";
const NAMES: [&str; 12] =
    ["a", "a", "b", "x", ".git", ".vscode", ".envrc", "hooks", "config", "HEAD", "objects", "refs"];
const OPERATIONS: usize = 60;

/// What git or an editor on the host would act on, worked out apart from the file server's rules.
fn protected_in(top: &Path) -> Files {
    let is_repository = |above: &Path| {
        above.ends_with(".git")
            || ["HEAD", "objects", "refs"]
                .iter()
                .all(|name| top.join(above).join(name).symlink_metadata().is_ok())
    };
    let mut files = files_in(top);
    files.retain(|path, (mode, bytes)| {
        // A repository that the guest has moved is a new one, and gets the settings of `git init`.
        let text = String::from_utf8_lossy(bytes);
        let is_everyday = path != Path::new(".git/config")
            && path.ends_with("config")
            && text.starts_with("[core]")
            && !["hooksPath", "held", "again"].iter().any(|word| text.contains(word));
        let is_gits = path.ancestors().any(|own| {
            (own.ends_with("config") || own.ends_with("hooks"))
                && own.parent().is_some_and(is_repository)
        });
        let is_named =
            path.iter().any(|name| name == ".vscode" || name == ".envrc") || path.ends_with(".git");
        *mode & libc::S_IFMT != libc::S_IFDIR
            && !is_everyday
            && (is_gits || is_named || path.starts_with("b/hooks"))
    });
    files
}

/// Each path with its bytes or target.
fn seen_by(guest: &Guest) -> Files {
    let mut seen = Files::new();
    let mut waiting = vec![PathBuf::new()];
    while let Some(directory) = waiting.pop() {
        for path in guest.list(&directory).unwrap().into_iter().map(|name| directory.join(name)) {
            let mode = guest.entry(&path).unwrap().attr.st_mode;
            let bytes = guest.read(&path).map(String::into_bytes).or_else(|_| guest.target(&path));
            waiting.extend((mode & libc::S_IFMT == libc::S_IFDIR).then(|| path.clone()));
            seen.insert(path, (mode, bytes.unwrap_or_default()));
        }
    }
    seen
}

/// With no `is_hostile`, the guest must also see what it would on a plain disk.
fn run(seed: u64, is_hostile: bool) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut pick = |count: usize| random.next_u32() as usize % count;
    let mut project = Project::protected(&format!("{USERS_FILES}; cp -a . ../plain"));
    let plain = project.top.with_file_name("plain");
    let before = protected_in(&project.top);
    let mut trace = format!("seed {seed}");
    let mut handles = Vec::new();
    for step in 0..OPERATIONS {
        let known = seen_by(&project.guest);
        let mut directories = vec![PathBuf::new()];
        directories.extend(
            known
                .iter()
                .filter(|(_, (mode, _))| mode & libc::S_IFMT == libc::S_IFDIR)
                .map(|(path, _)| path.clone()),
        );
        let old = known.keys().nth(pick(known.len().max(1)));
        let new = directories[pick(directories.len())].join(NAMES[pick(NAMES.len())]);
        let old = old.unwrap_or(&new);
        let text = format!("guest {step}");
        let guest = &project.guest;
        let is_file = |path: &Path| {
            known.get(path).is_none_or(|(mode, _)| mode & libc::S_IFMT == libc::S_IFREG)
        };
        let choice = pick(if is_hostile { 17 } else { 12 });
        let on_disk = |path: &Path| plain.join(path);
        let remove = |path: PathBuf| fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        trace += &format!("\n{choice} {old:?} {new:?}");
        let (done, expected): (io::Result<()>, io::Result<()>) = match choice {
            0 | 1 if is_file(&new) => (guest.write(&new, &text), fs::write(on_disk(&new), &text)),
            2 if is_file(old) => (guest.write(old, &text), fs::write(on_disk(old), &text)),
            3 | 4 if !known.contains_key(&new) => {
                (guest.mkdir(&new), fs::create_dir(on_disk(&new)))
            }
            5 if !known.contains_key(&new) => {
                (guest.symlink("nowhere", &new), symlink("nowhere", on_disk(&new)))
            }
            6..=8 if !old.starts_with(&new) => {
                (guest.rename(old, &new), fs::rename(on_disk(old), on_disk(&new)))
            }
            9 => (guest.remove(old), remove(on_disk(old))),
            10 if is_file(old) => (
                guest.chmod(old, 0o755),
                fs::set_permissions(on_disk(old), fs::Permissions::from_mode(0o755)),
            ),
            11 => {
                if pick(2) == 0 {
                    project.begin_run(Settings::default())
                } else {
                    project.restart()
                }
                handles.clear();
                continue;
            }
            12 => (guest.link(old, &new), Ok(())),
            13 => (guest.rename_with(old, &new, libc::RENAME_EXCHANGE), Ok(())),
            14 => (
                guest
                    .open(old, [libc::O_RDONLY, libc::O_RDWR][pick(2)])
                    .map(|open| handles.push(open)),
                Ok(()),
            ),
            15 => {
                let write = |open: &super::guest::Open| {
                    guest.put(*open, None, b"held").or_else(|_| {
                        guest.put(guest.reopen(open.node, libc::O_WRONLY)?, None, b"again")
                    })
                };
                (handles.iter().map(write).fold(Ok(()), Result::and), Ok(()))
            }
            16 => (guest.node(old).map(|node| guest.0.tree().forget(node, u64::MAX)), Ok(())),
            _ => continue,
        };
        assert_same(&protected_in(&project.top), &before, &trace);
        if !is_hostile {
            assert_eq!(done.is_ok(), expected.is_ok(), "{done:?}\n{trace}");
            assert_same(&seen_by(&project.guest), &files_in(&plain), &trace);
        }
    }
}

#[test]
fn no_random_work_changes_a_protected_path_on_the_host() {
    let number = |name: &str, default: u64| {
        std::env::var(name).map_or(default, |text| text.parse().unwrap())
    };
    let first = number("MODEL_SEED", 0);
    (first..first + number("MODEL_ROUNDS", 30)).for_each(|seed| run(seed, seed % 2 == 1));
}
