//! The guards, against requests that only a hostile kernel would send.

mod history;

use std::ffi::{CStr, CString};
use std::fs;
use std::io::Result;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use brig_protocol::Action;
use fuse_backend_rs::abi::fuse_abi::{CreateIn, SetattrIn};
use fuse_backend_rs::api::filesystem::{
    Context, FileSystem, ListxattrReply, ROOT_ID, SetattrValid,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::name::Name;
use crate::quota::Quota;
use crate::server::Server;
use crate::share::Share;
use crate::spec::{Graft, Patterns, Selection, ShareSpec};

struct Fixture {
    _scratch: tempfile::TempDir,
    top: PathBuf,
    server: Server,
}

fn guest() -> Context {
    Context { uid: 0, gid: 0, pid: 7 }
}

fn creating(mode: u32, flags: u32) -> CreateIn {
    CreateIn { mode, flags, ..CreateIn::default() }
}

/// The names in an open directory, sorted.
fn names(server: &Server, node: u64, handle: u64) -> Result<Vec<String>> {
    let mut names = Vec::new();
    server.readdir(&guest(), node, handle, 1 << 20, 0, &mut |entry| {
        names.push(String::from_utf8(entry.name.to_vec()).unwrap());
        Ok(1)
    })?;
    names.sort();
    Ok(names)
}

fn errno<T>(result: Result<T>) -> i32 {
    result.err().and_then(|error| error.raw_os_error()).unwrap_or(0)
}

impl Fixture {
    fn new() -> Fixture {
        Fixture::within(Quota::of_host())
    }

    fn within(quota: Quota) -> Fixture {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for file in ["rw/file", "rw/sub/file", "rw/config/brig/file", "ro/file", "outside/file"] {
            fs::create_dir_all(top.join(file).parent().unwrap()).unwrap();
            fs::write(top.join(file), file).unwrap();
        }
        let share = |name: &str| ShareSpec {
            name: name.into(),
            path: top.join(name),
            writable: name == "rw",
            hidden: vec![top.join("rw/config/brig")],
            ..ShareSpec::default()
        };
        let layered =
            ShareSpec { name: "layered".into(), layer: Some(top.join("layer")), ..share("rw") };
        let hooks = Patterns { top: top.join("rw"), lines: vec!["/sub".into()] };
        let frozen =
            ShareSpec { name: "frozen".into(), frozen_patterns: Some(hooks), ..share("rw") };
        let grafts = vec![Graft {
            path: "sub".into(),
            host: top.join("outside"),
            selection: Selection::Public,
        }];
        let grafted = ShareSpec { name: "grafted".into(), writable: false, grafts, ..share("rw") };
        let shares = [share("rw"), share("ro"), layered, frozen, grafted]
            .map(|spec| Share::open(&spec).unwrap());
        let server = Server::new(shares.into(), quota, None).unwrap().0;
        Fixture { _scratch: scratch, top, server }
    }

    fn find(&self, path: &str) -> Result<u64> {
        path.split('/').try_fold(ROOT_ID, |parent, name| {
            match self.server.lookup(&guest(), parent, &CString::new(name).unwrap())?.inode {
                0 => Err(rustix::io::Errno::NOENT.into()),
                node => Ok(node),
            }
        })
    }

    fn list(&self, path: &str) -> Vec<String> {
        let node = self.find(path).unwrap();
        let handle = self.server.opendir(&guest(), node, 0).unwrap().0.unwrap();
        names(&self.server, node, handle).unwrap()
    }

    /// The error of every request that takes a name and changes something.
    fn changes(&self, parent: u64, name: &CStr, file: u64) -> Vec<i32> {
        let server = &self.server;
        vec![
            errno(server.mkdir(&guest(), parent, name, 0o755, 0)),
            errno(server.mknod(&guest(), parent, name, libc::S_IFREG, 0, 0)),
            errno(server.symlink(&guest(), c"x", parent, name)),
            errno(server.create(&guest(), parent, name, creating(0o644, 1))),
            errno(server.link(&guest(), file, parent, name)),
            errno(server.rename(&guest(), parent, c"file", parent, name, 0)),
            errno(server.rename(&guest(), parent, name, parent, c"new", 0)),
            errno(server.unlink(&guest(), parent, name)),
            errno(server.rmdir(&guest(), parent, name)),
        ]
    }

    fn assert_intact(&self, file: &str) {
        assert_eq!(fs::read_to_string(self.top.join(file)).unwrap(), file);
    }
}

#[test]
fn every_request_refuses_a_name_that_is_not_one_component() {
    let fixture = Fixture::new();
    let share = fixture.find("rw").unwrap();
    let file = fixture.find("rw/file").unwrap();
    let absolute = CString::new(fixture.top.join("outside/file").to_str().unwrap()).unwrap();
    for name in [c"", c".", c"..", c"../outside/file", c"sub/file", c"file/", &absolute] {
        assert_eq!(errno(fixture.server.lookup(&guest(), share, name)), libc::EINVAL);
        assert_eq!(fixture.changes(share, name, file), [libc::EINVAL; 9], "{name:?}");
    }
    fixture.assert_intact("outside/file");
}

#[test]
fn what_is_hidden_cannot_be_made_after_the_host_deletes_it() {
    let fixture = Fixture::new();
    let share = fixture.find("rw").unwrap();
    let file = fixture.find("rw/file").unwrap();
    let closed = SetattrIn { mode: 0, ..SetattrIn::default() };
    let config = fixture.find("rw/config").unwrap();
    let chmod = fixture.server.setattr(&guest(), config, closed.into(), None, SetattrValid::MODE);
    assert_eq!(errno(chmod), libc::EBUSY);

    fs::remove_dir_all(fixture.top.join("rw/config")).unwrap();
    let attempts = fixture.changes(share, c"config", file);
    assert_eq!((attempts[0], &attempts[1..]), (0, &[libc::EBUSY; 8][..]), "only mkdir may");
    let config = fixture.find("rw/config").unwrap();
    assert_eq!(fixture.changes(config, c"brig", file), [libc::EBUSY; 9]);

    fs::create_dir(fixture.top.join("rw/config/brig")).unwrap();
    assert_eq!(errno(fixture.find("rw/config/brig")), libc::ENOENT);
    assert_eq!(fixture.list("rw/config"), [".", ".."]);
}

#[test]
fn a_read_only_share_refuses_every_change() {
    let fixture = Fixture::new();
    let share = fixture.find("ro").unwrap();
    let file = fixture.find("ro/file").unwrap();
    let server = &fixture.server;
    assert_eq!(fixture.changes(share, c"file", file), [libc::EROFS; 9]);
    for flags in [libc::O_WRONLY, libc::O_RDWR, libc::O_RDONLY | libc::O_TRUNC] {
        assert_eq!(errno(server.open(&guest(), file, flags as u32, 0)), libc::EROFS);
    }
    for valid in [SetattrValid::MODE, SetattrValid::SIZE, SetattrValid::MTIME] {
        let result = server.setattr(&guest(), file, SetattrIn::default().into(), None, valid);
        assert_eq!(errno(result), libc::EROFS);
    }
    let handle = server.open(&guest(), file, 0, 0).unwrap().0.unwrap();
    assert_eq!(errno(server.fallocate(&guest(), file, handle, 0, 0, 99)), libc::EROFS);
    fixture.assert_intact("ro/file");
}

#[test]
fn a_read_only_file_gains_no_name_in_a_writable_share() {
    let fixture = Fixture::new();
    let [rw, ro, file] = ["rw", "ro", "ro/file"].map(|path| fixture.find(path).unwrap());
    assert_eq!(errno(fixture.server.link(&guest(), file, rw, c"new")), libc::EXDEV);
    assert_eq!(errno(fixture.server.rename(&guest(), ro, c"file", rw, c"new", 0)), libc::EXDEV);
}

#[test]
fn a_frozen_file_that_is_held_open_stays_so_wherever_the_host_moves_it() {
    let fixture = Fixture::new();
    let server = &fixture.server;
    let [hook, own] = ["frozen/sub/file", "frozen/file"].map(|path| fixture.find(path).unwrap());
    let open = |node: u64, flags: i32| server.open(&guest(), node, flags as u32, 0);
    let [_, writing] =
        [(hook, 0), (own, libc::O_RDWR)].map(|(node, flags)| open(node, flags).unwrap().0.unwrap());
    for (from, to) in
        [("rw/sub/file", "rw/away"), ("rw/away", "rw/sub/file"), ("rw/file", "rw/sub/new")]
    {
        fs::rename(fixture.top.join(from), fixture.top.join(to)).unwrap();
        server.tree().edits(true);
    }
    for node in [hook, own] {
        let truncating = [0; 2].map(|_| errno(open(node, libc::O_WRONLY | libc::O_TRUNC)));
        assert_eq!(truncating, [libc::EROFS; 2]);
        for valid in [SetattrValid::MODE, SetattrValid::SIZE] {
            assert_eq!(
                errno(server.setattr(&guest(), node, SetattrIn::default().into(), None, valid)),
                libc::EROFS
            );
        }
    }
    assert_eq!(errno(server.fallocate(&guest(), own, writing, 0, 0, 99)), libc::EROFS);
    fixture.assert_intact("rw/sub/file");
}

#[test]
fn a_symlink_is_never_followed_on_the_host() {
    let fixture = Fixture::new();
    let server = &fixture.server;
    symlink("../outside", fixture.top.join("rw/to-directory")).unwrap();
    symlink("../outside/file", fixture.top.join("rw/to-file")).unwrap();
    let [share, directory, file] =
        ["rw", "rw/to-directory", "rw/to-file"].map(|path| fixture.find(path).unwrap());
    let before = fs::metadata(fixture.top.join("outside/file")).unwrap();

    assert_eq!(errno(fixture.find("rw/to-directory/file")), libc::ENOTDIR);
    assert_eq!(errno(server.opendir(&guest(), directory, 0)), libc::ENOTDIR);
    assert!(!fixture.changes(directory, c"file", file).contains(&0));
    assert_eq!(errno(server.open(&guest(), file, 0, 0)), libc::EPERM);
    let truncate = (libc::O_WRONLY | libc::O_TRUNC) as u32;
    assert_eq!(
        errno(server.create(&guest(), share, c"to-file", creating(0, truncate))),
        libc::ESTALE
    );
    for valid in [SetattrValid::MODE, SetattrValid::SIZE, SetattrValid::MTIME] {
        let _ = server.setattr(&guest(), file, SetattrIn::default().into(), None, valid);
    }
    server.link(&guest(), file, share, c"second").unwrap();

    let after = fs::metadata(fixture.top.join("outside/file")).unwrap();
    assert_eq!((after.mode(), after.mtime(), after.nlink()), (before.mode(), before.mtime(), 1));
    fixture.assert_intact("outside/file");
}

#[test]
fn a_directory_swapped_for_a_symlink_leads_nowhere() {
    let fixture = Fixture::new();
    let directory = fixture.find("rw/sub").unwrap();
    let file = fixture.find("rw/sub/file").unwrap();
    fs::rename(fixture.top.join("rw/sub"), fixture.top.join("moved-out")).unwrap();
    // The second leads to the very file that was looked up, which has left the share.
    for target in ["../outside", "../moved-out"] {
        symlink(target, fixture.top.join("rw/sub")).unwrap();
        for _retry in 0..2 {
            assert_eq!(errno(fixture.server.open(&guest(), file, 0, 0)), libc::ESTALE);
        }
        assert_eq!(fixture.changes(directory, c"file", file), [libc::ESTALE; 9]);
        fs::remove_file(fixture.top.join("rw/sub")).unwrap();
    }
    fixture.assert_intact("outside/file");
}

#[test]
fn a_hidden_directory_cannot_be_seen_or_displaced() {
    let fixture = Fixture::new();
    let server = &fixture.server;
    let [share, parent, file] =
        ["rw", "rw/config", "rw/file"].map(|path| fixture.find(path).unwrap());
    assert_eq!(errno(fixture.find("rw/config/brig")), libc::ENOENT);
    assert_eq!(fixture.list("rw/config"), [".", ".."]);
    assert!(!fixture.changes(parent, c"brig", file).contains(&0));
    assert_eq!(errno(server.rename(&guest(), share, c"config", share, c"aside", 0)), libc::EBUSY);
    let exchange = libc::RENAME_EXCHANGE;
    assert_eq!(
        errno(server.rename(&guest(), share, c"sub", parent, c"brig", exchange)),
        libc::EBUSY
    );
    fixture.assert_intact("rw/config/brig/file");

    fs::rename(fixture.top.join("rw/config"), fixture.top.join("rw/renamed")).unwrap();
    assert_eq!(errno(fixture.find("rw/renamed/brig")), libc::ENOENT);
}

#[test]
fn no_device_or_set_id_file_is_made_and_no_host_fifo_is_opened() {
    let fixture = Fixture::new();
    let server = &fixture.server;
    let share = fixture.find("rw").unwrap();
    let device = server.mknod(&guest(), share, c"null", libc::S_IFCHR | 0o666, 0x103, 0);
    assert_eq!(errno(device), libc::EPERM);
    let fifo = server.mknod(&guest(), share, c"fifo", libc::S_IFIFO | 0o666, 0, 0).unwrap();
    assert_eq!(errno(server.open(&guest(), fifo.inode, 0, 0)), libc::EPERM);

    let (made, ..) = server.create(&guest(), share, c"suid", creating(0o6700, 1)).unwrap();
    let on_host = || fixture.top.join("rw/suid").metadata().unwrap().mode() & 0o7777;
    assert_eq!((made.attr.st_mode & 0o7777, on_host()), (0o6700, 0o700));
    let wanted = SetattrIn { mode: 0o6755, ..SetattrIn::default() };
    let (changed, _) =
        server.setattr(&guest(), made.inode, wanted.into(), None, SetattrValid::MODE).unwrap();
    assert_eq!((changed.st_mode & 0o7777, on_host()), (0o6755, 0o755));
}

#[test]
fn the_guest_reaches_neither_the_record_of_owners_nor_the_hosts_attributes() {
    let fixture = Fixture::new();
    let server = &fixture.server;
    let path = fixture.top.join("rw/file");
    let file = fixture.find("rw/file").unwrap();
    rustix::fs::setxattr(&path, "user.origin", b"private", rustix::fs::XattrFlags::empty())
        .unwrap();
    let wanted = SetattrIn { uid: 7, ..SetattrIn::default() };
    server.setattr(&guest(), file, wanted.into(), None, SetattrValid::UID).unwrap();
    let set = |node, name| errno(server.setxattr(&guest(), node, name, b"x", 0));

    assert!(matches!(server.listxattr(&guest(), file, 0), Ok(ListxattrReply::Count(0))));
    for name in [c"user.origin", c"user.brig.1.owner=7:0:0"] {
        assert_eq!(errno(server.getxattr(&guest(), file, name, 99)), libc::ENODATA);
        assert_eq!(errno(server.removexattr(&guest(), file, name)), libc::ENODATA);
    }
    for name in [c"owner=0:0:4000", c"entries", c"security.capability", c"system.posix_acl_access"]
    {
        assert_eq!(set(file, name), libc::EOPNOTSUPP);
    }
    assert_eq!(set(file, c"user.brig.1.owner=9:9:4000"), 0);
    assert_eq!(server.getattr(&guest(), file, None).unwrap().0.st_uid, 7);
    for path in ["ro/file", "frozen/sub/file"] {
        let node = fixture.find(path).unwrap();
        assert_eq!(set(node, c"user.k"), libc::EROFS);
        assert_eq!(
            errno(server.setattr(&guest(), node, wanted.into(), None, SetattrValid::UID)),
            libc::EROFS
        );
    }
}

#[test]
fn a_graft_shows_only_what_every_user_may_read() {
    let fixture = Fixture::new();
    fs::write(fixture.top.join("outside/private"), "").unwrap();
    fs::set_permissions(fixture.top.join("outside/private"), fs::Permissions::from_mode(0o640))
        .unwrap();
    assert_eq!(errno(fixture.find("grafted/sub/private")), libc::ENOENT);
    let file = fixture.find("grafted/sub/file").unwrap();
    assert_eq!(
        fixture.server.getattr(&guest(), file, None).unwrap().0.st_size as u64,
        "outside/file".len() as u64
    );
}

#[test]
fn a_second_open_gets_the_version_that_it_looked_up() {
    let fixture = Fixture::new();
    let save = |text: &str| {
        fs::write(fixture.top.join("draft"), text).unwrap();
        fs::rename(fixture.top.join("draft"), fixture.top.join("rw/file")).unwrap();
    };
    let first = fixture.find("rw/file").unwrap();
    save("second");
    assert_eq!(errno(fixture.server.open(&guest(), first, 0, 0)), libc::ESTALE);
    let second = fixture.find("rw/file").unwrap();
    save("the third");
    let handle = fixture.server.open(&guest(), second, 0, 0).unwrap().0;
    assert_eq!(fixture.server.getattr(&guest(), second, handle).unwrap().0.st_size, 6);
}

#[test]
fn an_open_after_a_host_write_is_sent_back_once() {
    let fixture = Fixture::new();
    let file = fixture.find("rw/file").unwrap();
    fs::write(fixture.top.join("rw/file"), "longer than it was").unwrap();
    assert_eq!(errno(fixture.server.open(&guest(), file, 0, 0)), libc::ESTALE);
    assert_eq!(errno(fixture.server.open(&guest(), file, 0, 0)), 0);
}

#[test]
fn a_change_that_inotify_misses_reaches_the_guest_within_a_minute() {
    let fixture = Fixture::within(Quota { leased: 2, ..Quota::of_host() });
    let at = |path: &str| fixture.top.join(path);
    let timeout = |path: &str| {
        fixture.server.getattr(&guest(), fixture.find(path).unwrap(), None).unwrap().1.as_secs()
    };
    fs::write(at("rw/third"), "").unwrap();
    let timeouts = ["rw/sub", "rw/file", "rw/sub/file", "rw/third", "rw/file"].map(timeout);
    assert_eq!(timeouts, [60, 900, 900, 60, 900]);
    fs::hard_link(at("rw/sub/file"), at("outside/link")).unwrap();
    fs::write(at("outside/link"), "through another name").unwrap();
    fs::remove_file(at("outside/link")).unwrap();

    let after = |seconds: u64| {
        let edits =
            fixture.server.tree().check_leases(Instant::now() + Duration::from_secs(seconds));
        Vec::from_iter(
            edits.iter().map(|edit| ([&edit.directory[..], &edit.name].concat(), edit.action)),
        )
    };
    assert_eq!(after(30), []);
    assert_eq!(after(60), [(b"sub/.file".to_vec(), Action::Outdated)]);
    timeout("rw/sub/file");
    assert_eq!(after(120), []);
    fs::rename(at("rw/file"), at("rw/moved")).unwrap();
    timeout("rw/moved");
    assert_eq!(after(180), [(b".file".to_vec(), Action::Outdated)]);
    // The leases have ended, which makes room.
    assert_eq!((after(1000), timeout("rw/third")), (vec![], 900));
}

#[test]
fn no_name_is_leased_that_the_server_could_not_check() {
    let fixture = Fixture::new();
    let name = |number: usize| format!("rw/{number}");
    fs::write(fixture.top.join(name(0)), "").unwrap();
    let timeouts = Vec::from_iter((0..10).map(|number| {
        let node = fixture.find(&name(number)).unwrap();
        let timeout = fixture.server.getattr(&guest(), node, None).unwrap().1.as_secs();
        fs::rename(fixture.top.join(name(number)), fixture.top.join(name(number + 1))).unwrap();
        timeout
    }));
    assert_eq!(timeouts, [900, 900, 900, 900, 900, 900, 900, 900, 60, 60]);
    let edits = fixture.server.tree().check_leases(Instant::now() + Duration::from_secs(60));
    assert_eq!(edits.iter().map(|edit| edit.name[0] as char).collect::<String>(), "012345679");
}

#[test]
fn a_share_behind_a_symlink_is_refused() {
    let fixture = Fixture::new();
    symlink("outside", fixture.top.join("link")).unwrap();
    let spec = ShareSpec { path: fixture.top.join("link"), ..ShareSpec::default() };
    assert!(Share::open(&spec).err().unwrap().to_string().contains("behind a symlink"));
}

#[test]
fn open_files_meet_a_cap_which_changes_nothing() {
    let fixture = Fixture::within(Quota { open: 2, ..Quota::of_host() });
    let server = &fixture.server;
    let [share, file] = ["rw", "rw/file"].map(|path| fixture.find(path).unwrap());
    let open = |flags: i32| server.open(&guest(), file, flags as u32, 0);
    let [first, _] = [0, 0].map(|flags| open(flags).unwrap().0.unwrap());

    assert_eq!(errno(open(libc::O_WRONLY | libc::O_TRUNC)), libc::ENFILE);
    assert_eq!(errno(server.opendir(&guest(), share, 0)), libc::ENFILE);
    assert_eq!(errno(server.create(&guest(), share, c"new", creating(0o644, 1))), libc::ENFILE);
    fixture.assert_intact("rw/file");
    assert!(!fixture.top.join("rw/new").exists());

    server.release(&guest(), file, 0, first, false, false, None).unwrap();
    assert_eq!(errno(open(0)), 0);
}

#[test]
fn the_listings_that_a_guest_holds_open_meet_a_cap() {
    let fixture = Fixture::within(Quota { listed: 3, ..Quota::of_host() });
    let server = &fixture.server;
    let top = fixture.find("layered").unwrap();
    let [first, second] =
        [0, 0].map(|flags| server.opendir(&guest(), top, flags).unwrap().0.unwrap());
    let list = |handle: u64| errno(names(server, top, handle));
    assert_eq!([first, first, second].map(list), [0, 0, libc::ENFILE]);
    server.releasedir(&guest(), top, 0, first).unwrap();
    assert_eq!(list(second), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn an_accepted_name_is_one_normal_component(text in "[./a]{0,5}") {
        let parts: Vec<_> = std::path::Path::new(&text).components().collect();
        let normal = parts == [std::path::Component::Normal(text.as_ref())];
        prop_assert_eq!(Name::new(&CString::new(text.as_str()).unwrap()).is_ok(), normal);
    }
}
