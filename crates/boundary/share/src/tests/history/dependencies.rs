//! Dependency directories, as the file server sees them. Nothing mounts here, so the guest gets what a hostile one would.

use std::ffi::CString;
use std::fs;

use std::path::Path;
use std::time::SystemTime;

use brig_dependencies::rules::{Kind, Rule, Settings};
use brig_dependencies::table::{Entry, MAX_ENTRIES};
use brig_protocol::dependencies::{REPORT_ATTRIBUTE, Report, Task};
use fuse_backend_rs::api::filesystem::FileSystem;

use super::super::{errno, guest};
use super::{Guest, Project, boot_share, share_of};
use crate::install_service::Service;
use crate::mounting::{INSTALLS_ROOT, Queues};
use crate::quota::Quota;
use crate::spec::{DependencySpec, Graft, Patterns, Selection, ShareSpec};

const INSTALLED: &str = "git init -q; mkdir -p node_modules/a target web/node_modules env build notes
    echo 1 | tee node_modules/a/index.js target/out web/node_modules/b env/pyvenv.cfg build/mine notes/mine .pnp.cjs > /dev/null
    touch Cargo.toml web/app; git add Cargo.toml web/app; git commit -qm first";

fn settings() -> Settings {
    let list = |names: &str| Vec::from_iter(names.split_whitespace().map(String::from));
    let rule = |kind, [directories, files, inside, beside]: [&str; 4]| Rule {
        kind,
        directories: list(directories),
        files: list(files),
        inside: list(inside),
        beside: list(beside),
    };
    Settings {
        rules: vec![
            rule(Kind::Install, ["node_modules .yarn/unplugged", ".pnp.cjs", "", ""]),
            rule(Kind::Install, ["", "", "pyvenv.cfg CACHEDIR.TAG", ""]),
            rule(Kind::Build, ["target", "", "", "Cargo.toml"]),
            rule(Kind::Build, ["build", "", "", "build.gradle"]),
            rule(Kind::Cache, ["__pycache__", "", "", ""]),
        ],
        ignored: [".cache".into()].into(),
        lock_files: [("yarn.lock".into(), "yarn install".into())].into(),
        live: Vec::new(),
    }
}

impl Project {
    fn installed(more: &str) -> (Project, Queues) {
        let mut project = Project::protected(&format!("{INSTALLED}; {more}"));
        let queues = project.start_sandbox("first", Quota::of_host(), |_| {});
        (project, queues)
    }

    /// Sandboxes of one name have one table.
    fn start_sandbox(
        &mut self,
        name: &str,
        quota: Quota,
        adjust: impl FnOnce(&mut Vec<ShareSpec>),
    ) -> Queues {
        let [table, verdicts] = [name, "verdicts"].map(|name| self.state.join(name));
        [&table, &verdicts].into_iter().try_for_each(fs::create_dir_all).unwrap();
        let dependencies = Some(DependencySpec {
            settings: settings(),
            table,
            verdicts,
            is_project: true,
            guest_dirs: Vec::new(),
        });
        let mut specs = vec![ShareSpec {
            dependencies,
            ..share_of(&self.top, Some(self.review().project_layer()))
        }];
        adjust(&mut specs);
        let (server, queues) = boot_share(&specs, &self.state, None, quota);
        self.guest = Guest(server);
        queues
    }

    /// Touches an install as a program would, and returns the root of its snapshot with its name on the disk.
    fn mount(&self, queues: &Queues, path: &str) -> (u64, String) {
        let server = &self.guest.0;
        assert_eq!(
            errno(server.getattr(&guest(), self.guest.node(path).unwrap(), None)),
            libc::ESTALE
        );
        server.mount_when_ready(queues.jobs.try_recv().unwrap());
        let is_mount = |order: brig_protocol::dependencies::Order| {
            if let Task::Mount(mount) = order.task { Some(mount) } else { None }
        };
        let mount = queues.orders.try_iter().find_map(is_mount).unwrap();
        server.take_report(Report::Filled(mount.directory.clone())).unwrap();
        let root = Service(server.clone()).lookup(
            &guest(),
            INSTALLS_ROOT,
            &CString::new(mount.lower.unwrap()).unwrap(),
        );
        (root.unwrap().inode, mount.directory)
    }

    fn read_below(&self, root: u64, path: &str) -> Result<String, i32> {
        let service = Service(self.guest.0.clone());
        let node = path.split('/').fold(root, |parent, name| {
            service.lookup(&guest(), parent, &CString::new(name).unwrap()).unwrap().inode
        });
        let bytes =
            self.guest.0.mounting.installs.read(node, 0, 4).map_err(|error| {
                if node == 0 { libc::ENOENT } else { error.raw_os_error().unwrap() }
            });
        bytes.map(|bytes| String::from_utf8(bytes).unwrap())
    }
}

#[test]
fn no_request_reaches_a_dependency_directory_of_the_hosts() {
    let (project, _queues) = Project::installed("mkdir __pycache__; touch __pycache__/a.pyc");
    let before = project.files();
    let root = project.guest.node("").unwrap();
    let server = &project.guest.0;
    // With no lookup first.
    assert_eq!(errno(server.rmdir(&guest(), root, c"node_modules")), libc::ENOTEMPTY);
    server.rename(&guest(), root, c"env", root, c"moved", 0).unwrap();
    server.unlink(&guest(), root, c".pnp.cjs").unwrap();
    assert_eq!(errno(project.guest.write("node_modules/x", "")), libc::EROFS);
    assert_eq!(errno(project.guest.node("node_modules/a")), libc::ENOENT);
    for path in ["target/out", "__pycache__/a.pyc", ".pnp.cjs"] {
        project.guest.write(path, "guest").unwrap();
        assert_eq!(project.guest.read(path).unwrap(), "guest");
    }
    project.guest.chmod("node_modules", 0o777).unwrap();
    assert_eq!(errno(project.guest.link("target/out", "linked")), libc::EXDEV);
    project.guest.mkdir("notes/node_modules").unwrap();
    project.guest.symlink("../notes", "build/node_modules").unwrap();
    assert_eq!(project.files(), before);
}

#[test]
fn a_directory_that_the_host_marks_later_takes_no_more_writes() {
    let (project, _queues) = Project::installed("mkdir -p later/bin");
    let held = project.guest.node("later/bin").unwrap();
    project.guest.write("later/bin/early", "").unwrap();
    project.host("touch later/pyvenv.cfg");
    project.guest.0.follow_host(true).unwrap();
    assert_eq!(errno(project.guest.0.mkdir(&guest(), held, c"late", 0o755, 0)), libc::ESTALE);
    assert_eq!(project.host("ls later/bin"), "early");
}

#[test]
fn neither_a_removed_marker_nor_a_staged_file_opens_the_hosts_directory() {
    let (mut project, _queues) = Project::installed(
        "cp .git/index ../index; GIT_INDEX_FILE=../index git add -f web/node_modules",
    );
    project.guest.replace(".git/index", fs::read(project.top.join("../index")).unwrap()).unwrap();
    project.guest.remove("Cargo.toml").unwrap();
    let before = project.files();
    let _queues = project.start_sandbox("second", Quota::of_host(), |_| {});
    project.guest.write("target/out", "guest").unwrap();
    assert_eq!(errno(project.guest.write("web/node_modules/b", "guest")), libc::EROFS);
    assert_eq!(project.files(), before);

    project.host("mv web/node_modules ../old; cp -r ../old web/node_modules");
    project.guest.0.follow_host(true).unwrap();
    assert_eq!(errno(project.guest.write("web/node_modules/b", "guest")), libc::EROFS);

    // A commit of the user's does.
    project.begin_run(Default::default());
    project.host("git commit -qm vendored");
    project.begin_run(Default::default());
    project.guest.0.follow_host(true).unwrap();
    project.guest.write("web/node_modules/b", "guest").unwrap();
    assert_eq!(project.host("cat web/node_modules/b"), "guest");
}

#[test]
fn a_marker_that_the_guest_plants_hides_no_file_of_the_users() {
    let (mut project, _queues) = Project::installed(
        "mkdir -p web/build; touch web/build{.gradle,/page}; cp .git/index ..; git add web/build; git commit -qm page",
    );
    project.guest.write("notes/CACHEDIR.TAG", "").unwrap();
    project.guest.write("build.gradle", "").unwrap();
    project.guest.replace(".git/index", fs::read(project.top.join("../index")).unwrap()).unwrap();
    project.guest.mkdir("new").unwrap();
    project.host("touch new/mine");
    project.guest.replace("new/pyvenv.cfg", "").unwrap();
    let _queues = project.start_sandbox("second", Quota::of_host(), |_| {});
    for path in ["notes/mine", "build/mine", "web/build/page", "new/mine"] {
        project.guest.write(path, "guest").unwrap();
        assert_eq!(project.host(&format!("cat {path}")), "guest");
    }
}

#[test]
fn what_the_guest_moves_to_such_a_name_is_deleted_for_undo() {
    let (project, _queues) = Project::installed("");
    project.round_trip(|guest| {
        guest.rename("notes", "build/node_modules").unwrap();
        guest.rename("build/mine", ".pnp.cjs").unwrap();
        assert_eq!(
            [guest.read("build/node_modules/mine").unwrap(), guest.read(".pnp.cjs").unwrap()],
            ["1\n"; 2]
        );
        assert_eq!(project.host("ls -A build; test ! -e notes"), "");
    });
}

#[test]
fn a_parent_can_be_removed_replaced_and_moved_with_its_protected_files() {
    let (project, _queues) = Project::installed(
        "mkdir -p lib/{__pycache__,.vscode} app/__pycache__; touch lib/{a,.vscode/tasks.json} app/b",
    );
    let guest = &project.guest;
    guest.write("lib/__pycache__/a.pyc", "own").unwrap();
    guest.remove("app").unwrap();
    assert!(!guest.list("".as_ref()).unwrap().contains(&"app".into()));
    assert_eq!(errno(guest.write("app", "")), libc::EBUSY);
    guest.rename("lib", "app").unwrap();
    assert_eq!(guest.list("app".as_ref()).unwrap(), [".vscode", "__pycache__", "a"]);
    assert_eq!(
        (guest.read("app/__pycache__/a.pyc").unwrap(), errno(guest.node("lib"))),
        ("own".into(), libc::ENOENT)
    );
    assert_eq!(
        project.host("ls -A app lib | xargs"),
        "app: __pycache__ a lib: .vscode __pycache__"
    );
    project.host("touch lib/new");
    guest.0.follow_host(true).unwrap();
    assert_eq!(guest.list("lib".as_ref()).unwrap(), ["new"]);
}

#[test]
fn every_kind_of_index_keeps_a_tracked_directory_live() {
    for make in [
        "git init -q --object-format=sha256 x; cd x",
        "git init -q x; cd x; git config index.version 4; git config core.splitIndex true",
        "git worktree add -q x; cd x",
        "git init -q --separate-git-dir ../project/store x; cd x",
    ] {
        let (project, _queues) = Project::installed(&format!(
            "{make}; mkdir -p node_modules node_modules.d/node_modules; touch node_modules/a node_modules.d/b; git add -f node_modules/a node_modules.d/b; git update-index --refresh"
        ));
        project.guest.write("x/node_modules/a", "guest").unwrap();
        assert_eq!(project.host("cat x/node_modules/a"), "guest", "{make}");
        assert_eq!(
            errno(project.guest.write("x/node_modules.d/node_modules/c", "")),
            libc::EROFS,
            "{make}"
        );
    }
}

#[test]
fn a_snapshot_has_the_old_bytes_or_refuses() {
    let make = "cd node_modules/a; for name in held rewritten huge; do yes old | head -c 99999 > $name; done; yes old | head -c 2M > huge; touch secret.pem";
    for held in [1000, 0] {
        let (mut project, _) = Project::installed(make);
        let hide = |specs: &mut Vec<ShareSpec>, line: &str| {
            specs[0].hidden_patterns =
                Some(Patterns { top: specs[0].path.clone(), lines: vec![line.into()] })
        };
        let queues = project.start_sandbox("first", Quota { held, ..Quota::of_host() }, |specs| {
            hide(specs, "*.pem")
        });
        let (root, disk) = project.mount(&queues, "node_modules");
        let read = |project: &Project, root| {
            ["index.js", "held", "huge", "rewritten", "secret.pem"]
                .map(|name| project.read_below(root, &format!("a/{name}")))
        };
        assert!(read(&project, root)[..4].iter().all(Result::is_ok));
        project.host("cd node_modules/a; echo 2 > index.js; echo new > rewritten; cd ..; rm -r a");
        // With no descriptor to spare, it has been copied.
        let rewritten = if held == 0 { Ok("old\n".into()) } else { Err(libc::EIO) };
        let mut expected = [
            Ok("1\n".into()),
            Ok("old\n".into()),
            Ok("old\n".into()),
            rewritten,
            Err(libc::ENOENT),
        ];
        assert_eq!(read(&project, root), expected);

        project.guest.0.take_report(Report::Changed(disk)).unwrap();
        project.guest.0.answer_request(brig_dependencies::request::Request::Store).unwrap();
        let queues = project.start_sandbox("first", Quota::of_host(), |specs| hide(specs, "held"));
        expected[1] = Err(libc::ENOENT);
        assert_eq!(read(&project, project.mount(&queues, "node_modules").0), expected);
    }
}

#[test]
fn changes_that_outlive_their_snapshot_lie_over_no_other_install() {
    let (mut project, queues) = Project::installed("");
    let disk = project.mount(&queues, "node_modules").1;
    project.host("echo 2 > node_modules/a/index.js");
    let Queues { orders, jobs } = project.start_sandbox("first", Quota::of_host(), |_| {});
    let server = &project.guest.0;
    assert_eq!(
        errno(server.getattr(&guest(), project.guest.node("node_modules").unwrap(), None)),
        libc::ESTALE
    );
    let job = jobs.recv().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| server.mount_when_ready(job));
        let check = orders.recv().unwrap();
        [Report::Changed(disk), Report::Done(check.ticket)]
            .into_iter()
            .try_for_each(|report| server.take_report(report))
            .unwrap();
    });
    assert_eq!(project.read_below(INSTALLS_ROOT | 1 << 32, "a"), Err(libc::ENOENT));
    assert!(
        server.tree().take_news(SystemTime::now()).unwrap().failures[0]
            .1
            .contains("only its own changes")
    );
}

#[test]
fn a_snapshot_takes_no_write_and_a_false_report_changes_nothing_of_the_hosts() {
    let (project, queues) = Project::installed("");
    let before = project.files();
    let (root, disk) = project.mount(&queues, "node_modules");
    let service = Service(project.guest.0.clone());
    assert_eq!(errno(service.open(&guest(), root + 2, libc::O_RDWR as u32, 0)), libc::EROFS);
    for made_up in [root + 99, root + (1 << 32), u64::MAX] {
        assert_eq!(errno(service.getattr(&guest(), made_up, None)), libc::ESTALE);
    }
    let report = |report: Report| {
        let mut frame = Vec::new();
        brig_protocol::write_frame(&mut frame, &report).unwrap();
        errno(service.setxattr(
            &guest(),
            INSTALLS_ROOT,
            &CString::new(REPORT_ATTRIBUTE).unwrap(),
            &frame,
            0,
        ))
    };
    assert_eq!(report(Report::Filled("../../project".into())), libc::ENOENT);
    assert_eq!(
        [
            report(Report::Deleted("..".into())),
            report(Report::Done(9)),
            report(Report::Empty(disk))
        ],
        [0; 3]
    );
    project.guest.0.rmdir(&guest(), project.guest.node("").unwrap(), c"node_modules").unwrap();
    assert_eq!(project.files(), before);
}

#[test]
fn past_its_limits_the_server_refuses() {
    let (project, _queues) = Project::installed("");
    let target = project.guest.node("target").unwrap();
    let errors =
        Vec::from_iter((0..513).map(|_| errno(project.guest.0.getattr(&guest(), target, None))));
    assert_eq!(errors[511..], [libc::ESTALE, libc::ENFILE]);
    let before = project.files();
    let mut tree = project.guest.0.tree();
    (0..MAX_ENTRIES).for_each(|number| {
        tree.table_mut(0).set(Path::new(&format!("gone/{number}")), Some(Entry::default())).unwrap()
    });
    drop(tree);
    assert_eq!(
        [errno(project.guest.mkdir("notes/node_modules")), errno(project.guest.write("env/x", ""))],
        [libc::EDQUOT; 2]
    );
    assert_eq!(project.files(), before);
}

#[test]
fn a_lock_file_is_named_only_when_it_differs() {
    let (project, _queues) = Project::installed("echo old | tee yarn.lock web/yarn.lock");
    project.guest.write("yarn.lock", "old\n").unwrap();
    project.guest.replace("web/yarn.lock", "new").unwrap();
    let named = || project.guest.0.tree().take_news(SystemTime::now()).unwrap().lock_files;
    assert_eq!(named(), [("web/yarn.lock".into(), "yarn install".into())]);
    assert_eq!(named(), []);
}

#[test]
fn a_guest_cannot_name_more_of_a_store_than_the_hosts_install_does() {
    let make = "mkdir -p ../cache ../tools/cache; touch ../cache/{used,private}.zip; echo '\"../cache/used.zip/a\"' > .pnp.cjs
        cp .git/index ../clean; cp .git/index ../staged; touch web/.pnp.cjs; GIT_INDEX_FILE=../staged git add web/.pnp.cjs; rm web/.pnp.cjs";
    let (mut project, _queues) = Project::installed(make);
    let index = |name: &str| {
        project
            .guest
            .replace(".git/index", fs::read(project.top.with_file_name(name)).unwrap())
            .unwrap()
    };
    index("staged");
    ["web/.pnp.cjs", ".pnp.cjs"]
        .iter()
        .try_for_each(|path| project.guest.write(path, "\"private.zip/\""))
        .unwrap();
    index("clean");
    let host = project.top.with_file_name("cache");
    let tools = project.top.with_file_name("tools");
    let graft = Graft {
        path: "cache".into(),
        selection: Selection::Referred(brig_dependencies::stores::Manager::Yarn, host.clone()),
        host,
    };
    let store = ShareSpec {
        name: "tools".into(),
        path: tools,
        is_fixed: true,
        grafts: vec![graft],
        ..ShareSpec::default()
    };
    let _queues = project.start_sandbox("second", Quota::of_host(), |specs| specs.push(store));
    let find = |name| {
        [c"tools", c"cache", name]
            .iter()
            .fold(1, |parent, name| project.guest.0.lookup(&guest(), parent, name).unwrap().inode)
    };
    assert_eq!([c"used.zip", c"private.zip"].map(|name| find(name) != 0), [true, false]);
}

#[test]
fn renaming_a_parent_neither_frees_a_directory_nor_plants_one_nor_shows_what_is_hidden() {
    let (mut project, _) =
        Project::installed("mkdir -p .yarn/unplugged; echo 1 > .yarn/unplugged/a");
    let hidden =
        Some(Patterns { top: project.top.clone(), lines: vec!["/web/node_modules/b".into()] });
    let _queues =
        project.start_sandbox("first", Quota::of_host(), |specs| specs[0].hidden_patterns = hidden);
    let guest = &project.guest;
    guest.rename(".yarn", "x").unwrap();
    project.guest.0.follow_host(true).unwrap();
    assert_eq!(errno(guest.write("x/unplugged/a", "guest")), libc::EROFS);
    guest.mkdir("build/unplugged").and_then(|()| guest.rename("build", "notes/.yarn")).unwrap();
    assert_eq!(
        project.host("find . -name unplugged; cat .yarn/unplugged/a"),
        "./.yarn/unplugged\n1"
    );
    assert_eq!(
        errno(guest.node("web/node_modules").and_then(|_| guest.rename("web", "site"))),
        libc::EBUSY
    );
}

#[test]
fn the_guests_own_follows_a_parent_that_the_host_renames() {
    let (project, _queues) = Project::installed("");
    project
        .guest
        .mkdir("notes/node_modules")
        .and_then(|()| project.guest.write("notes/node_modules/a", "own"))
        .unwrap();
    project.host("mv notes moved");
    project.guest.0.follow_host(true).unwrap();
    assert_eq!(project.guest.read("moved/node_modules/a").unwrap(), "own");
}
