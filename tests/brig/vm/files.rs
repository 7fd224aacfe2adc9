use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::{Started, World, eventually};

#[test]
fn a_read_does_not_wait_for_another_processs_sync() {
    let world = World::booted();
    world.write("demo/file", "text");
    let server = world.processes("__share")[0].to_string();
    let log = world.top.join("trace");
    let mut tracing = std::process::Command::new("strace");
    tracing
        .args([
            "-f",
            "-e",
            "trace=fsync",
            "-e",
            "inject=fsync:delay_enter=900s",
            "-p",
            &server,
            "-o",
        ])
        .arg(&log);
    let mut tracer = Started(tracing.stderr(std::process::Stdio::piped()).spawn().unwrap());
    // It says so when it has attached.
    std::io::Read::read_exact(tracer.0.stderr.as_mut().unwrap(), &mut [0]).unwrap();
    let mut syncing = world.start("brig sh host sync file");
    eventually("the sync", || {
        std::fs::read_to_string(&log).unwrap().contains("fsync(").then_some(())
    });
    assert_eq!(world.guest("echo more > other; cat file other").ok(), "textmore\n");
    assert!(syncing.0.try_wait().unwrap().is_none());
    drop(tracer);
    assert_eq!(syncing.status(), 0);
}

#[test]
fn the_next_command_reads_what_the_host_last_wrote() {
    let world = World::booted();
    world.write("demo/held", "first");
    // An open file keeps its name and size in the guest's caches.
    let mut holder = world.start("brig sh host -c 'exec 3<held; echo open; read'");
    assert_eq!(holder.first_line(), "open");
    for content in ["first", "grown much longer", "cut", "CUT"] {
        world.write("demo/file", content);
        world.write("demo/held", content);
        let said = world.brig("-q exec host -- sh -c 'stat -c %s file; cat file held'").ok();
        assert_eq!(said, format!("{}\n{content}{content}", content.len()));
    }
    for name in ["file", "held"] {
        fs::rename(world.write("demo/draft", "renamed over"), world.path("demo").join(name))
            .unwrap();
        assert_eq!(world.brig(&format!("-q exec host -- cat {name}")).ok(), "renamed over");
    }
    world.guest("mkdir dir; echo old > dir/file; cat dir/file").ok();
    world.shell("cd demo; rm -r dir file; mkdir dir; echo new > dir/file").ok();
    assert_eq!(world.guest("cat dir/file; test ! -e file").ok(), "new\n");
}

#[test]
fn files_are_the_host_users_with_the_guests_modes() {
    let world = World::booted();
    world.script("demo/script", "#!/bin/sh\necho ran\n");
    world.shell("cd demo; git init -q; git add .; git -c user.name=a -c user.email=a@example.test commit -qm one").ok();
    let said = world.guest(
        "echo broken > script; git reset -q --hard; ./script; git status --short
         echo new > made; chown 7:7 made; mkdir ~/dir
         echo old > locked; chmod 444 locked; echo new > locked
         mkdir sealed; touch sealed/a; chmod 555 sealed; rm sealed/a; touch sealed/b
         cp script suid; chmod 6755 suid; touch -d 2001-01-01T00:00:00Z made
         mkdir -p ~/cache/deep; touch ~/cache/deep/file; chmod -R a-w ~/cache",
    );
    assert_eq!(said.ok(), "ran\n");
    for (path, mode) in
        [("script", 0o755), ("made", 0o644), ("locked", 0o444), ("sealed", 0o555), ("suid", 0o755)]
    {
        let metadata = world.path("demo").join(path).metadata().unwrap();
        assert_eq!((metadata.mode() & 0o7777, metadata.uid()), (mode, world.uid), "{path}");
    }
    assert_eq!(world.read("demo/locked"), "new\n");
    assert_eq!(world.path("demo/made").metadata().unwrap().mtime(), 978_307_200);
    assert_eq!(world.path(".brig/homes/brig-host/dir").metadata().unwrap().uid(), world.uid);
    // A home with read-only directories, as Go's module cache has, can still be deleted.
    world.brig("rm host").ok();
    assert!(!world.path(".brig/homes/brig-host").exists());
    world.shell("chmod u+w demo/sealed").ok();
}

#[test]
fn links_maps_and_locks_work_as_on_a_local_disk() {
    let world = World::booted();
    let private = world.write("private", "mine");
    world.link(&private, "demo/out");
    world.link("/etc/hostname", "demo/name");
    world.write(
        "demo/check.py",
        "import mmap, os, socket, sqlite3, tempfile
with open('mapped', 'w+b') as f:
    f.truncate(8192)
    with mmap.mmap(f.fileno(), 0) as m:
        m[4096:4098] = b'hi'
with tempfile.TemporaryFile(dir='.') as f:
    f.write(b'gone'); f.flush(); os.fchmod(f.fileno(), 0o600)
    assert os.fstat(f.fileno()).st_nlink == 0 and open(f'/proc/self/fd/{f.fileno()}').read() == 'gone'
db = sqlite3.connect('db')
assert db.execute('pragma journal_mode=wal').fetchone() == ('wal',)
db.execute('create table t as select 7'); db.commit()
assert sqlite3.connect('db').execute('select * from t').fetchone() == (7,)
server = socket.socket(socket.AF_UNIX); server.bind('socket'); server.listen()
socket.socket(socket.AF_UNIX).connect('socket')
for _ in range(25):
    os.mkdir('d' * 200); os.chdir('d' * 200)
open('deep', 'w').close()
",
    );
    let said = world.guest(
        "cat name; cat out 2>/dev/null || echo unseen
         echo one > a; ln a b; echo two >> b; rm a; ln -s b c; cat c
         mkdir d; (cd d; mv ../d ../e; touch here); ls e
         mkfifo pipe; echo through > pipe & cat pipe
         flock b sh -c 'flock -n b true || echo locked'
         /usr/bin/python3 check.py; /usr/bin/python3 -m venv --without-pip venv; venv/bin/python -c 'import sys; print(sys.prefix)'",
    );
    assert_eq!(said.ok(), "brig-host\nunseen\none\ntwo\nhere\nthrough\nlocked\n/work/demo/venv\n");
    assert_eq!(&fs::read(world.path("demo/mapped")).unwrap()[4096..4098], b"hi");
}

#[test]
fn awkward_paths_work() {
    let world = World::with_home(&format!("{}/a b,c:d é", "long".repeat(50))).with_kernel();
    world.mkdir("my, app: é=1");
    let said = world
        .brig("run host 'my, app: é=1' --home 'a, home' -c 'pwd; echo p > made; echo h > ~/made'");
    assert_eq!(said.ok(), "/work/my, app: é=1\n");
    assert_eq!(
        (world.read("my, app: é=1/made"), world.read("a, home/made")),
        ("p\n".into(), "h\n".into())
    );
}

#[test]
fn brigs_own_directories_are_hidden_when_the_project_is_the_home() {
    let world = World::new().with_kernel();
    world.profile("mine", "kind: shell\n");
    world.write(".config/other", "");
    world.brig("run host . -d").ok();
    assert_eq!(world.guest("find . -path '*brig*'; ls .config").ok(), "other\n");
    for attempt in [
        "ls .brig",
        "cat .config/brig/mine.yaml",
        "mkdir .local/share/brig",
        "mv .config aside",
        "mv -T demo .brig",
    ] {
        assert_ne!(world.guest(attempt).status, 0, "{attempt}");
    }
    world.shell("mv .config renamed").ok();
    assert_eq!(world.guest("ls renamed").ok(), "other\n");
}

mod slow {
    use super::*;

    #[test]
    fn open_files_follow_the_changes_that_inotify_has_not_reported() {
        let world = World::booted();
        world.shell("cd demo; echo old | tee linked replaced gone").ok();
        let script = "exec 3<linked 4<replaced 5<gone; echo open
        until [ $(stat --printf %s linked replaced) = 77 ] && [ ! -e gone ]; do sleep 2; done";
        let mut waiting = world.start(&format!("brig sh host -c '{script}'"));
        assert_eq!(waiting.first_line(), "open");
        // The server takes only so many events at once.
        let server = world.processes("__share")[0];
        world.shell(&format!("kill -STOP {server}; cd demo; touch $(seq 600); echo longer > new; mv new replaced; rm gone
        ln linked ../outside; echo longer > ../outside; rm ../outside; kill -CONT {server}")).ok();
        assert_eq!(waiting.status(), 0);
        assert!(!world.path("demo/gone").exists());
    }

    #[test]
    fn the_host_gets_every_byte_of_many_writers() {
        let world = World::booted();
        world
        .guest(
            "for i in {1..200}; do (for j in {1..20}; do echo $i $j >> log; echo $i $j; done > file-$i) & done; wait
             git init -q; git add .; git -c user.name=a -c user.email=a@example.test commit -qm all; git gc -q",
        )
        .ok();
        assert_eq!(
            world.shell("cd demo; sort -u log | wc -l; sort log | cmp - <(sort file-*)").ok(),
            "4000\n"
        );
        assert_eq!(world.shell("cd demo; git fsck --strict 2>&1; git status --short").ok(), "");

        world.shell("head -c 200M /dev/urandom > demo/large").ok();
        world.guest("cp large copy").ok();
        world.shell("cmp demo/large demo/copy").ok();
    }

    #[test]
    fn a_tree_with_more_files_than_descriptors_is_served() {
        let world = World::new().with_kernel();
        world.shell("cd demo; for d in {1..300}; do mkdir $d; touch $d/{1..10}; done; cd; ulimit -n 128; brig run host demo -d").ok();
        assert_eq!(world.guest("find . -type f -size 0 | wc -l; cat */*; rm -r *").ok(), "3000\n");
        assert_eq!(fs::read_dir(world.path("demo")).unwrap().count(), 0);
    }

    #[test]
    fn each_read_has_one_whole_version_while_the_host_saves_by_rename() {
        let world = World::booted();
        let version = |number: usize| format!("{}\n", number % 10).repeat(100 + number % 10);
        let path = world.write("demo/saved", version(0));
        let draft = world.path("demo/draft");
        let is_done = AtomicBool::new(false);
        let reads = std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    fs::write(&draft, version(number))
                        .and_then(|()| fs::rename(&draft, &path))
                        .unwrap();
                    std::thread::sleep(Duration::from_millis(5));
                }
            });
            let reads = world.guest(r#"for _ in {1..300}; do mapfile -t all < saved; echo ${all[0]} $((${#all[@]} - 100)); done"#);
            is_done.store(true, Ordering::Relaxed);
            reads
        });
        let reads: HashSet<_> = reads.ok().lines().map(String::from).collect();
        assert!(
            reads.len() > 1
                && reads
                    .iter()
                    .all(|read| read.split_once(' ').is_some_and(|(one, other)| one == other)),
            "{reads:?}"
        );
    }
}
